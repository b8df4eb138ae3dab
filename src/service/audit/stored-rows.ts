// Checks the data that a store derives from its statements. It is unsigned, but histories and proofs are read from it.

import { quote } from "../../util/text.ts";
import type { NewEntry } from "../log/store.ts";
import { type ChecksummedTable, findCorruptRow } from "../store/checksum.ts";
import type { Database } from "../store/database.ts";
import { findUnindexedIssuerEntry, isIssuerIndexCountValid } from "../store/entry-filter.ts";
import { EntrySearch } from "../store/entry-search.ts";
import { findMismatchedEntry, findSqliteCorruption, readPolicyChangeRows } from "../store/integrity-queries.ts";
import { CHECKSUMMED_TABLES } from "../store/migrations.ts";
import { getSigningBlock } from "../store/signing-block.ts";
import { AuditFault, createCorruptionError } from "./fault.ts";
import type { Batch } from "./source.ts";

/** Throws an `AuditFault` unless the rows that `database` stores for `batch` match the replayed `entries`. */
export async function checkStoredRows(database: Database, batch: Batch, entries: readonly NewEntry[]): Promise<void> {
  const mismatch = await findMismatchedEntry(database, batch.start, entries);
  if (mismatch)
    throw new AuditFault(mismatch.index, `the store's ${mismatch.column} does not match the registered entry`);

  const unindexedEntry = await findUnindexedIssuerEntry(database, batch);
  if (unindexedEntry !== undefined)
    throw new AuditFault(unindexedEntry, "the store's index_issuers does not list this entry");

  const changes = await readPolicyChangeRows(database, batch);
  for (const { first, size } of batch.commits) {
    for (let index = first; index < size; index++) {
      const [actual, expected] = [changes.get(index), entries[index - batch.start]?.changesPolicy ? first : undefined];
      if (actual === expected) continue;
      throw new AuditFault(
        index,
        `the store's policy_changes.first is ${actual ?? "absent"}, expected ${expected ?? "no row"}`,
      );
    }
  }
}

/** Checks the tables that the replay does not read. */
export async function checkOtherTables(database: Database): Promise<void> {
  await verifyChecksums(database, CHECKSUMMED_TABLES);
  await getSigningBlock(database);
  // `checkStoredRows` has found every expected row, so a wrong count means extra rows.
  if (!(await isIssuerIndexCountValid(database)))
    throw createCorruptionError("index_issuers has more rows than there are indexed entries");
  const unindexedEntry = await new EntrySearch(database).findUnindexedDigest();
  if (unindexedEntry !== undefined) throw new AuditFault(unindexedEntry, "the store's digests do not list this entry");
}

/** Throws `bad-proof` for the first row of `tables` that does not match its checksum. */
export async function verifyChecksums(database: Database, tables: readonly ChecksummedTable[]): Promise<void> {
  for (const table of tables) {
    const row = await findCorruptRow(database, table);
    if (!row) continue;
    const key = row.slice(0, table.key.length).map(quote).join(", ");
    const cause = `the row of ${table.name} under ${key} does not match its checksum`;
    throw table.getEntryIndex ? new AuditFault(table.getEntryIndex(row), cause) : createCorruptionError(cause);
  }
}

/** Checks SQLite's own indexes. They serve histories and duplicate detection, and no query of the replay reads them. */
export async function checkSqliteFile(database: Database): Promise<void> {
  const problem = await findSqliteCorruption(database);
  if (problem === undefined) return;
  // SQLite numbers a table's rows from 1, and the replay has shown that the entries have no gap.
  const [, row, index] = /row (\d+) missing from index (entries_\w+)/.exec(problem) ?? [];
  throw row
    ? new AuditFault(Number(row) - 1, `the store's ${index} does not list this entry`)
    : createCorruptionError(problem);
}
