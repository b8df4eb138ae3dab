import type { Span } from "../../../../src/core/merkle/spans.ts";
import type { StoredHashReader } from "../../../../src/core/merkle/tree.ts";
import { extendsHead } from "../../../../src/service/log/rollback-guard.ts";
import { appendChecksum } from "../../../../src/service/store/checksum.ts";
import { type Database, type Row, selectRows, type Write } from "../../../../src/service/store/database.ts";
import { migrate } from "../../../../src/service/store/migrations.ts";
import { FAIL_IF_MOVED } from "../../../../src/service/store/signing-block.ts";
import { toHex } from "../../../../src/util/bytes.ts";
import { BeforehandError } from "../../../../src/util/errors.ts";
import type { AuditRoot } from "../../format/anchor.ts";
import { type AuditEvent, GENESIS } from "../../format/audit.ts";
import type { Decision } from "../../format/decision.ts";
import { MIGRATIONS } from "./migrations.ts";
import { type Loss, type RecordKind, type RecordSource, type Records, SINGLETON_ID } from "./records.ts";

export interface Head {
  readonly size: number;
  /** The event count at the last commit that changed a record. */
  readonly revision: number;
  readonly timeMs: number;
  readonly hash: string;
}

export interface RecordKey {
  readonly kind: RecordKind;
  readonly id: string;
}

export interface StoredRecord extends RecordKey {
  readonly record: unknown;
  readonly parent: string | null;
  readonly body: string;
}

export interface NewEvent {
  readonly hash: string;
  readonly json: string;
  readonly hashes: Uint8Array;
  readonly decisionId: string | undefined;
  readonly subjectId: string | undefined;
  /** The JSON of the decision that the event records. */
  readonly decision: string | undefined;
}

export interface StoredEvent {
  readonly index: number;
  readonly subjectId: string | null;
  readonly event: AuditEvent;
  readonly decision: Decision | null;
}

export interface Anchor {
  /** The number of events that the anchor's root covers. */
  readonly size: number;
  readonly logIndex: number;
}

const EMPTY_HEAD: Head = { size: 0, revision: 0, timeMs: 0, hash: GENESIS };
/** The number of events in one partition (column `stretch`) of `pregen_usage`. Part of the stored format. */
const PARTITION_SIZE = 16_384;
const PARTITION_BATCH_SIZE = 128;
const SELECT_EVENTS = "SELECT idx, subject_id, event, decision FROM pregen_events";

/** All SQL queries of the registry. */
export class RegistryStore implements RecordSource {
  readonly #database: Database;

  static async open(database: Database): Promise<RegistryStore> {
    await migrate(database, MIGRATIONS, "pregen_migrations");
    return new RegistryStore(database);
  }

  /** Returns `undefined`, and creates no table, if `database` contains no registry. */
  static async find(database: Database): Promise<RegistryStore | undefined> {
    const config = await new RegistryStore(database).get("config", SINGLETON_ID).catch(ignoreMissingTable);
    return config && RegistryStore.open(database);
  }

  private constructor(database: Database) {
    this.#database = database;
  }

  /** Runs `operation` under the writer lock, which its `append` releases. */
  withWriterLock<T>(operation: (store: RegistryStore) => Promise<T>): Promise<T> {
    return this.#database.withWriterLock?.((locked) => operation(new RegistryStore(locked))) ?? operation(this);
  }

  /** Returns the clock that all nodes share, in milliseconds. */
  async getTime(): Promise<number> {
    return this.#database.now?.() ?? Date.now();
  }

  async getHead(): Promise<Head> {
    const [row] = await selectRows(
      this.#database,
      "SELECT idx, revision, time_ms, event_hash FROM pregen_events ORDER BY idx DESC LIMIT 1",
    );
    if (!row) return EMPTY_HEAD;
    const [index, revision, timeMs, hash] = row as [number, number, number, string];
    return { size: index + 1, revision, timeMs, hash };
  }

  /**
   * Throws a `Conflict` and writes nothing if another node has appended first: the events' primary key detects that.
   */
  append(head: Head, events: readonly NewEvent[], records: readonly StoredRecord[]): Promise<void> {
    const firstIndex = head.size - events.length;
    const eventRows = events.map(({ hash, json, hashes, decisionId, subjectId, decision }, i) => [
      firstIndex + i,
      head.revision,
      head.timeMs,
      decisionId ?? null,
      subjectId ?? null,
      hashes,
      hash,
      json,
      decision ?? null,
    ]);
    return this.#database.write([
      FAIL_IF_MOVED,
      { sql: "INSERT INTO pregen_events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows: eventRows.map(appendChecksum) },
      createRecordUpsert(records),
    ]);
  }

  /** The only write to a record that has no audit event, so no node may be running: its cache would become stale. */
  saveLoss(record: Loss): Promise<void> {
    const body = JSON.stringify(record);
    return this.#database.write([createRecordUpsert([{ kind: "loss", id: SINGLETON_ID, parent: null, record, body }])]);
  }

  async get<K extends RecordKind>(kind: K, id: string): Promise<Records[K] | undefined> {
    const [body] = await this.getBodies([{ kind, id }]);
    return body && JSON.parse(body);
  }

  async getBodies(keys: readonly RecordKey[]): Promise<(string | undefined)[]> {
    const sql = "SELECT body FROM pregen_records WHERE kind = ? AND id = ?";
    const results = await this.#database.select(
      sql,
      keys.map(({ kind, id }) => [kind, id]),
    );
    return results.map(([row]) => row?.[0] as string | undefined);
  }

  /** Returns records in id order: all of `kind`, or those under `parent`. */
  async list<K extends RecordKind>(
    kind: K,
    parent: string | null,
    after: string,
    limit: number,
  ): Promise<[string, Records[K]][]> {
    const [filter, parentParameters] = parent === null ? ["", []] : ["AND parent = ?", [parent]];
    const sql = `SELECT id, body FROM pregen_records WHERE kind = ? ${filter} AND id > ? ORDER BY id LIMIT ${limit}`;
    return (await selectRows<[string, string]>(this.#database, sql, kind, ...parentParameters, after)).map(
      ([id, body]) => [id, JSON.parse(body)],
    );
  }

  readonly readStoredHashes: StoredHashReader = async (leaves) => {
    const sql = "SELECT hashes FROM pregen_events WHERE idx = ?";
    const results = await this.#database.select(
      sql,
      leaves.map((leaf) => [leaf]),
    );
    return results.map(([row]) => row?.[0] as Uint8Array);
  };

  /**
   * Throws unless the stored events begin with those that `expected` covers.
   * @param origin Where `expected` comes from, for the error message.
   */
  async requireExtends(expected: AuditRoot, origin: string): Promise<void> {
    if (await extendsHead({ readStoredHashes: this.readStoredHashes, getLastCommit: () => this.getHead() }, expected))
      return;
    const { size } = await this.getHead();
    throw new BeforehandError(
      "storage",
      `registry rollback detected: the stored audit tree (size ${size}) does not extend the tree ${origin} (size ${expected.size}, root ${toHex(expected.root)}); signing is disabled`,
      { retryAfter: 60 },
    );
  }

  listEvents(from: number, limit: number): Promise<StoredEvent[]> {
    return this.#selectEvents(`${SELECT_EVENTS} WHERE idx >= ? ORDER BY idx LIMIT ${limit}`, [from]);
  }

  /** Returns a decision's events, starting with the one that records the decision. */
  listDecisionEvents(decisionId: string, limit?: number): Promise<StoredEvent[]> {
    return this.#selectEvents(`${SELECT_EVENTS} WHERE decision_id = ? ORDER BY idx ${limit ? `LIMIT ${limit}` : ""}`, [
      decisionId,
    ]);
  }

  /** Looks up anchored events in `pregen_usage`, and scans the few later ones. */
  async listSubjectEvents(subjectId: string, from: number, limit: number): Promise<StoredEvent[]> {
    const anchoredSize = (await this.getLastAnchor())?.size ?? 0;
    const indexes = await this.#listSubjectIndexes(subjectId, from, anchoredSize, limit);
    const anchoredEvents = await this.#selectEvents(
      `${SELECT_EVENTS} WHERE idx = ?`,
      ...indexes.map((index) => [index]),
    );
    if (anchoredEvents.length === limit) return anchoredEvents;
    const recentEventsSql = `${SELECT_EVENTS} WHERE idx >= ? AND subject_id = ? ORDER BY idx LIMIT ${limit}`;
    return [
      ...anchoredEvents,
      ...(await this.#selectEvents(recentEventsSql, [Math.max(from, anchoredSize), subjectId])),
    ].slice(0, limit);
  }

  getLastAnchor(): Promise<Anchor | undefined> {
    return this.#selectAnchor("SELECT size, log_index FROM pregen_anchors ORDER BY size DESC LIMIT 1", []);
  }

  /** Returns the earliest anchor that covers event `index`, which is the tightest bound on its time. */
  findCoveringAnchor(index: number): Promise<Anchor | undefined> {
    return this.#selectAnchor("SELECT size, log_index FROM pregen_anchors WHERE size > ? ORDER BY size LIMIT 1", [
      index,
    ]);
  }

  /** Idempotent, so nodes need not coordinate anchoring. */
  saveAnchor({ size, logIndex }: Anchor, previousSize: number): Promise<void> {
    return this.#database.write([
      {
        sql: "INSERT INTO pregen_anchors VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        rows: [appendChecksum([size, logIndex])],
      },
      {
        sql: `INSERT INTO pregen_usage SELECT idx / ${PARTITION_SIZE}, subject_id, idx FROM pregen_events
          WHERE idx >= ? AND idx < ? AND subject_id IS NOT NULL ON CONFLICT DO NOTHING`,
        rows: [[previousSize, size]],
      },
    ]);
  }

  /** Returns the first anchored event in the span that `pregen_usage` lacks, which indicates corruption. */
  async findUnindexedEvent({ start, end }: Span): Promise<number | undefined> {
    const sql = `SELECT idx FROM pregen_events e WHERE idx >= ? AND idx < ? AND subject_id IS NOT NULL AND NOT EXISTS (
      SELECT 1 FROM pregen_usage u WHERE stretch = e.idx / ${PARTITION_SIZE} AND u.subject_id = e.subject_id AND u.idx = e.idx
    ) ORDER BY idx LIMIT 1`;
    const [row] = await selectRows(this.#database, sql, start, Math.min(end, (await this.getLastAnchor())?.size ?? 0));
    return row?.[0] as number | undefined;
  }

  async #listSubjectIndexes(subjectId: string, from: number, end: number, limit: number): Promise<number[]> {
    const sql = `SELECT idx FROM pregen_usage WHERE stretch = ? AND subject_id = ? AND idx >= ? AND idx < ? ORDER BY idx LIMIT ${limit}`;
    const [indexes, partitionCount]: [number[], number] = [[], Math.ceil(end / PARTITION_SIZE)];
    for (
      let next = Math.floor(from / PARTITION_SIZE);
      next < partitionCount && indexes.length < limit;
      next += PARTITION_BATCH_SIZE
    ) {
      const parameters = Array.from({ length: Math.min(PARTITION_BATCH_SIZE, partitionCount - next) }, (_, i) => [
        next + i,
        subjectId,
        from,
        end,
      ]);
      indexes.push(...((await this.#database.select(sql, parameters)).flat(2) as number[]));
    }
    return indexes.sort((a, b) => a - b).slice(0, limit);
  }

  async #selectAnchor(sql: string, parameters: Row): Promise<Anchor | undefined> {
    const [row] = await selectRows(this.#database, sql, ...parameters);
    return row && { size: row[0] as number, logIndex: row[1] as number };
  }

  async #selectEvents(sql: string, ...parameters: Row[]): Promise<StoredEvent[]> {
    const rows = (await this.#database.select(sql, parameters)).flat() as [
      number,
      string | null,
      string,
      string | null,
    ][];
    return rows.map(([index, subjectId, event, decision]) => ({
      index,
      subjectId,
      event: JSON.parse(event),
      decision: decision && JSON.parse(decision),
    }));
  }
}

function createRecordUpsert(records: readonly StoredRecord[]): Write {
  return {
    sql: `INSERT INTO pregen_records VALUES (?, ?, ?, ?, ?) ON CONFLICT (kind, id)
      DO UPDATE SET parent = excluded.parent, body = excluded.body, checksum = excluded.checksum`,
    rows: records.map(({ kind, id, parent, body }) => appendChecksum([kind, id, parent, body])),
  };
}

/** The engines share no catalog query. PostgreSQL reports `undefined_table` by code, and SQLite only in its message. */
function ignoreMissingTable(error: Error & { code?: string }): undefined {
  if (error.code !== "42P01" && !error.message.includes("no such table")) throw error;
}
