// Queries with which an audit compares the derived columns and tables with a replay of the log.

import type { Span } from "../../core/merkle/spans.ts";
import type { NewEntry } from "../log/store.ts";
import { computeChecksum } from "./checksum.ts";
import { type Database, selectRows } from "./database.ts";

const DERIVED_COLUMNS = ["issuer_key", "subject_key", "digest", "entry", "hashes"];

/** Returns the first row from index `start` that differs from `entries`, and its column, or "row" if it is missing. */
export async function findMismatchedEntry(
  database: Database,
  start: number,
  entries: readonly NewEntry[],
): Promise<{ index: number; column: string } | undefined> {
  // Compared in SQL, since the driver would allocate a buffer for each returned value.
  const cases = DERIVED_COLUMNS.map((column) => `WHEN ${column} <> ? THEN '${column}'`).join(" ");
  const results = await database.select(
    `SELECT CASE ${cases} WHEN COALESCE(side_checksum, -1) <> ? THEN 'side_data' END FROM entries WHERE idx = ?`,
    entries.map(({ keys, hashes, sideData }, i) => [
      ...[keys.issuerKey, keys.subjectKey, keys.digest, keys.entry, hashes],
      sideData ? computeChecksum([sideData]) : -1,
      start + i,
    ]),
  );
  for (const [i, [[column] = ["row"]]] of results.entries()) {
    if (column) return { index: start + i, column: column as string };
  }
  return undefined;
}

/** Maps the index of each policy change in the span to the first index of its commit. */
export async function readPolicyChangeRows(database: Database, { start, end }: Span): Promise<Map<number, number>> {
  const sql = "SELECT idx, first FROM policy_changes WHERE idx >= ? AND idx < ?";
  return new Map(await selectRows<[number, number]>(database, sql, start, end));
}

/** Returns the first problem that SQLite's `integrity_check` reports, or `undefined` if there is none. */
export async function findSqliteCorruption(database: Database): Promise<string | undefined> {
  const [[result] = []] = await selectRows(database, "SELECT * FROM pragma_integrity_check LIMIT 1");
  return result === "ok" ? undefined : `${result}`;
}
