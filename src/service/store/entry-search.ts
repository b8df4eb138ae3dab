import { computeIssuerKey, computeSubjectKey, ORDERED_PREFIX_BYTES } from "../../core/scitt/index/keys.ts";
import { equalBytes, joinBytes } from "../../util/bytes.ts";
import type { EntrySummary } from "../log/store.ts";
import { type Database, type Row, selectRows } from "./database.ts";
import { ENTRY_LENGTH_SQL, type EntryFilter, listEntries } from "./entry-filter.ts";

export interface SearchResult {
  readonly entries: readonly EntrySummary[];
  /** Whether the search covered the whole log, and `entries` contains every match. */
  readonly complete: boolean;
}

const SUMMARY_COLUMNS = `idx, ${ENTRY_LENGTH_SQL}`;
const MAX_RESULTS = 20;

/** Subjects with a common prefix have adjacent keys. A search scans at most this many rows with that prefix. */
const PREFIX_SCAN = { batchSize: 256, maxBatches: 4 };

/**
 * Digests are random, so one index over them would scatter its writes. They are instead sorted in runs of this many
 * entries, each appended once it is full. A search does one lookup per run, and scans the entries after the last run.
 */
export const DIGEST_RUN_SIZE = 8192;
const DIGEST_PREFIX_BYTES = 6;
const MAX_RUNS_SEARCHED = 1024;
const MAX_RUNS_PER_STEP = 8;

/** Finds entries for the web pages. Every query is bounded, and no result is evidence. */
export class EntrySearch {
  readonly #database: Database;
  readonly #runSize: number;

  constructor(database: Database, runSize = DIGEST_RUN_SIZE) {
    this.#database = database;
    this.#runSize = runSize;
  }

  /** Returns the last `limit` entries that match `filter` and precede index `before`, newest first. */
  listNewest(filter: EntryFilter, before: number, limit: number): Promise<EntrySummary[]> {
    return listEntries(this.#database, filter, { start: 0, end: before }, "DESC", limit);
  }

  /** Returns the latest entry of each issuer that has used the subject `sub`. */
  async findBySubject(sub: string): Promise<SearchResult> {
    const prefix = computeSubjectKey(computeIssuerKey(""), sub).subarray(0, ORDERED_PREFIX_BYTES);
    const end = joinBytes([prefix, new Uint8Array(32).fill(0xff)]);
    const matches: Uint8Array[] = [];
    let [lastKey, complete] = [prefix, false];
    for (let batchIndex = 0; batchIndex < PREFIX_SCAN.maxBatches && !complete; batchIndex++) {
      const rows = await selectRows(
        this.#database,
        "SELECT subject_key, issuer_key FROM entries WHERE subject_key > ? AND subject_key < ? ORDER BY subject_key LIMIT ?",
        lastKey,
        end,
        PREFIX_SCAN.batchSize,
      );
      for (const [subject, issuer] of rows as [Uint8Array, Uint8Array][]) {
        if (!equalBytes(subject, lastKey) && equalBytes(subject, computeSubjectKey(issuer, sub))) matches.push(subject);
        lastKey = subject;
      }
      complete = rows.length < PREFIX_SCAN.batchSize;
    }
    const entries = await this.#selectEntries(
      `SELECT ${SUMMARY_COLUMNS} FROM entries WHERE subject_key = ? ORDER BY idx DESC LIMIT 1`,
      matches.slice(0, MAX_RESULTS).map((subject) => [subject]),
    );
    return { entries, complete: complete && matches.length <= MAX_RESULTS };
  }

  /** Returns the entries whose profile-defined digest is `digest`. */
  async findByDigest(digest: Uint8Array): Promise<SearchResult> {
    const { runCount, size } = await this.#readProgress();
    const searchedRuns = Array.from({ length: Math.min(runCount, MAX_RUNS_SEARCHED) }, (_, i) => runCount - 1 - i);
    const scanStart = Math.max(runCount * this.#runSize, size - 2 * this.#runSize);
    const entries = [
      ...(await this.#selectEntries(
        `SELECT ${SUMMARY_COLUMNS} FROM entries WHERE idx >= ? AND digest = ? ORDER BY idx LIMIT ?`,
        [[scanStart, digest, MAX_RESULTS + 1]],
      )),
      ...(await this.#selectEntries(
        `SELECT e.idx, ${ENTRY_LENGTH_SQL} FROM digests d JOIN entries e ON e.idx = d.idx
         WHERE d.run = ? AND d.prefix = ? AND e.digest = ? ORDER BY d.idx LIMIT ?`,
        searchedRuns.map((run) => [run, digest.subarray(0, DIGEST_PREFIX_BYTES), digest, MAX_RESULTS + 1]),
      )),
    ].sort((a, b) => a.index - b.index);
    const coversWholeLog = searchedRuns.length === runCount && scanStart === runCount * this.#runSize;
    return { entries: entries.slice(0, MAX_RESULTS), complete: coversWholeLog && entries.length <= MAX_RESULTS };
  }

  /** Indexes the digests of full runs, and returns whether there were any. Several nodes may call it concurrently. */
  async indexDigests(): Promise<boolean> {
    const { runCount, size } = await this.#readProgress();
    const pendingRunCount = Math.min(Math.floor(size / this.#runSize) - runCount, MAX_RUNS_PER_STEP);
    // One transaction per run, so that a commit waits for at most one run.
    for (let run = runCount; run < runCount + pendingRunCount; run++) {
      const sql = `INSERT INTO digests (run, prefix, idx) SELECT ?, SUBSTR(digest, 1, ${DIGEST_PREFIX_BYTES}), idx FROM entries
        WHERE idx >= ? AND idx < ? ORDER BY 2 ON CONFLICT DO NOTHING`;
      await this.#database.write([{ sql, rows: [[run, run * this.#runSize, (run + 1) * this.#runSize]] }]);
    }
    return pendingRunCount > 0;
  }

  /** Returns the index of the first entry that is missing from its sorted run, which indicates corruption. */
  async findUnindexedDigest(): Promise<number | undefined> {
    const { runCount, size } = await this.#readProgress();
    const sql = `SELECT idx FROM entries e WHERE idx >= ? AND idx < ? AND NOT EXISTS (
      SELECT 1 FROM digests d WHERE run = ? AND prefix = SUBSTR(e.digest, 1, ${DIGEST_PREFIX_BYTES}) AND d.idx = e.idx
    ) ORDER BY idx LIMIT 1`;
    for (let run = 0; run < Math.min(runCount, Math.floor(size / this.#runSize)); run++) {
      const [row] = await selectRows(this.#database, sql, run * this.#runSize, (run + 1) * this.#runSize, run);
      if (row) return row[0] as number;
    }
    return undefined;
  }

  async #readProgress(): Promise<{ runCount: number; size: number }> {
    const [[runCount, size] = [0, 0]] = await selectRows<[number, number]>(
      this.#database,
      "SELECT (SELECT COALESCE(MAX(run), -1) + 1 FROM digests), (SELECT COALESCE(MAX(idx), -1) + 1 FROM entries)",
    );
    return { runCount, size };
  }

  async #selectEntries(sql: string, parameters: readonly Row[]): Promise<EntrySummary[]> {
    const rows = parameters.length > 0 ? await this.#database.select(sql, parameters) : [];
    return rows.flat().map(([index, length]) => ({ index, length }) as EntrySummary);
  }
}
