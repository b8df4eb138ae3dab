import type { HistoryScope } from "../../core/scitt/history-page.ts";
import { computeScopeKey } from "../../core/scitt/index/keys.ts";
import type { Commit } from "../../core/scitt/receipt.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { Clock } from "../log/clock.ts";
import type { EntryKeys, EntrySummary, NewEntry, Store, StoredChange, StoredStatement } from "../log/store.ts";
import { appendChecksum } from "./checksum.ts";
import { type Database, type Row, selectRows, type Write } from "./database.ts";
import { type EntryFilter, listEntries } from "./entry-filter.ts";
import { migrate } from "./migrations.ts";
import { FAIL_IF_MOVED } from "./signing-block.ts";
import { SqlIndexStore } from "./sql-index-store.ts";

export const SELECT_COMMITS = "SELECT first, size, root, time_ms, protected, signature FROM commits";

/** The log's queries, written once for every SQL engine. */
export class SqlStore implements Store {
  readonly index: SqlIndexStore;
  readonly #database: Database;

  /** Migrates `database` and takes ownership of it: it is closed with the store, or immediately if migration fails. */
  static async open(database: Database): Promise<SqlStore> {
    try {
      await migrate(database);
    } catch (error) {
      await database.close();
      throw error;
    }
    return new SqlStore(database);
  }

  private constructor(database: Database) {
    this.#database = database;
    this.index = new SqlIndexStore(database);
  }

  readonly clock: Clock = () => this.#database.now?.() ?? Date.now();

  withWriterLock<T>(work: (store: Store) => Promise<T>): Promise<T> {
    return this.#database.withWriterLock?.((database) => work(new SqlStore(database))) ?? work(this);
  }

  async append(
    { first, size, root, time, protectedBytes, signature }: Commit,
    entries: readonly NewEntry[],
  ): Promise<void> {
    try {
      await this.#database.write([
        FAIL_IF_MOVED,
        {
          sql: "INSERT INTO commits SELECT ?, ?, ?, ?, ?, ?, ? WHERE ? = (SELECT COALESCE(MAX(idx) + 1, 0) FROM entries)",
          rows: [[...appendChecksum([first, size, root, time, protectedBytes, signature]), first]],
          orFail: `the log no longer has ${first} entries`,
        },
        {
          sql: "INSERT INTO entries (idx, issuer_key, subject_key, digest, entry, hashes, statement) VALUES (?, ?, ?, ?, ?, ?, ?)",
          rows: entries.map(({ keys, hashes, statement }, i) => [
            first + i,
            keys.issuerKey,
            keys.subjectKey,
            keys.digest,
            keys.entry,
            hashes,
            statement,
          ]),
        },
        {
          sql: "UPDATE entries SET side_data = ?, side_checksum = ? WHERE idx = ?",
          rows: entries.flatMap(({ sideData }, i) => (sideData ? [[...appendChecksum([sideData]), first + i]] : [])),
        },
        {
          sql: "INSERT INTO policy_changes (idx, first) VALUES (?, ?)",
          rows: entries.flatMap(({ changesPolicy }, i) => (changesPolicy ? [[first + i, first]] : [])),
        },
      ]);
    } catch (cause) {
      const message = "the log could not be written, so there is no receipt; it is safe to send the statement again";
      throw new BeforehandError("storage", message, { cause, retryAfter: 1 });
    }
  }

  probeWrite(): Promise<void> {
    return probeWrite(this.#database);
  }

  async getLastCommit(): Promise<Commit | undefined> {
    const [row] = await this.#selectFirstRows(`${SELECT_COMMITS} ORDER BY first DESC LIMIT 1`, [[]]);
    return row && parseCommitRow(row);
  }

  async getCommits(indexes: readonly number[]): Promise<Commit[]> {
    const rows = await this.#selectByIndex(`${SELECT_COMMITS} WHERE first <= ? ORDER BY first DESC LIMIT 1`, indexes);
    return rows.map(parseCommitRow);
  }

  async getStatements(indexes: readonly number[]): Promise<StoredStatement[]> {
    const rows = await this.#selectByIndex("SELECT statement, side_data FROM entries WHERE idx = ?", indexes);
    return rows.map(([statement, sideData]) => ({ statement, sideData: sideData ?? undefined }) as StoredStatement);
  }

  async listPolicyChanges(from: number, limit: number): Promise<StoredChange[]> {
    const rows = await selectRows(
      this.#database,
      `SELECT p.idx, e.statement, p.first, c.time_ms
       FROM policy_changes p JOIN entries e ON e.idx = p.idx JOIN commits c ON c.first = p.first
       WHERE p.idx >= ? ORDER BY p.idx LIMIT ?`,
      from,
      limit,
    );
    return rows.map(([index, statement, first, time]) => ({ index, statement, first, time }) as StoredChange);
  }

  readonly readStoredHashes = async (leaves: readonly number[]): Promise<Uint8Array[]> => {
    const rows = await this.#selectByIndex("SELECT hashes FROM entries WHERE idx = ?", leaves);
    return rows.map(([hashes]) => hashes as Uint8Array);
  };

  async findIndexes(statements: readonly EntryKeys[]): Promise<(number | undefined)[]> {
    const rows = await this.#selectFirstRows(
      "SELECT idx FROM entries WHERE subject_key = ? AND digest = ? AND entry = ?",
      statements.map(({ subjectKey, digest, entry }) => [subjectKey, digest, entry]),
    );
    return rows.map((row) => row?.[0] as number | undefined);
  }

  async hasDigests(queries: readonly Pick<EntryKeys, "subjectKey" | "digest">[]): Promise<boolean[]> {
    const rows = await this.#selectFirstRows(
      "SELECT 1 FROM entries WHERE subject_key = ? AND digest = ? LIMIT 1",
      queries.map(({ subjectKey, digest }) => [subjectKey, digest]),
    );
    return rows.map((row) => row !== undefined);
  }

  listEntries(scope: HistoryScope, start: number, end: number, limit: number): Promise<EntrySummary[]> {
    return listEntries(this.#database, createFilter(scope), { start, end }, "ASC", limit);
  }

  async findLastIndex(scope: HistoryScope, end: number): Promise<number | undefined> {
    const [last] = await listEntries(this.#database, createFilter(scope), { start: 0, end }, "DESC", 1);
    return last?.index;
  }

  async listEntryKeys(from: number, to: number): Promise<Omit<EntryKeys, "digest">[]> {
    // Concatenated, since the driver allocates a buffer per value, which costs more than indexing the entry.
    const rows = await selectRows(
      this.#database,
      "SELECT CAST(issuer_key || subject_key || entry AS BLOB) FROM entries WHERE idx >= ? AND idx < ? ORDER BY idx",
      from,
      to,
    );
    if (rows.length !== to - from)
      throw new Error(`the store has ${rows.length} entries with ${from} <= index < ${to}, expected ${to - from}`);
    return (rows as [Uint8Array][]).map(([keys]) => ({
      issuerKey: keys.subarray(0, -64),
      subjectKey: keys.subarray(-64, -32),
      entry: keys.subarray(-32),
    }));
  }

  close(): Promise<void> {
    return this.#database.close();
  }

  async #selectFirstRows(sql: string, parameters: readonly Row[]): Promise<(Row | undefined)[]> {
    if (parameters.length === 0) return [];
    return (await this.#database.select(sql, parameters)).map(([row]) => row);
  }

  async #selectByIndex(sql: string, indexes: readonly number[]): Promise<Row[]> {
    const rows = await this.#selectFirstRows(
      sql,
      indexes.map((index) => [index]),
    );
    const missingOffset = rows.indexOf(undefined);
    if (missingOffset >= 0) throw new Error(`entry ${indexes[missingOffset]} is missing from the store`);
    return rows as Row[];
  }
}

function createFilter(scope: HistoryScope): EntryFilter {
  return scope.sub === undefined ? { issuer: computeScopeKey(scope) } : { subject: computeScopeKey(scope) };
}

function parseCommitRow(row: Row): Commit {
  const [first, size, root, time, protectedBytes, signature] = row;
  return { first, size, root, time, protectedBytes, signature } as Commit;
}

/** Larger than a one-entry commit, so that the probe cannot succeed on a disk where that commit would fail. */
const PROBE_BYTES = 256 * 1024;
const DROP_PROBE: Write = { sql: "DROP TABLE IF EXISTS write_probe", rows: [[]] };

/** Throws unless the database accepts a durable write. It uses a scratch table, and never changes the log. */
async function probeWrite(database: Database): Promise<void> {
  try {
    await database.write([
      FAIL_IF_MOVED,
      DROP_PROBE,
      { sql: "CREATE TABLE write_probe (padding BLOB)", rows: [[]] },
      { sql: "INSERT INTO write_probe (padding) VALUES (?)", rows: [[new Uint8Array(PROBE_BYTES)]] },
    ]);
    // In its own transaction, since SQLite skips writing pages that the same transaction frees.
    await database.write([DROP_PROBE]);
  } catch (cause) {
    throw new BeforehandError("storage", "the database is rejecting writes", { cause, retryAfter: 1 });
  }
}
