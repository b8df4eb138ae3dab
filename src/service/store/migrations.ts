import { BeforehandError } from "../../util/errors.ts";
import type { ChecksummedTable } from "./checksum.ts";
import { Conflict, type Database, selectRows } from "./database.ts";

/** Migration n takes a store from format n - 1 to format n. Once released, one is never edited. */
export const MIGRATIONS: readonly (readonly string[])[] = [
  [
    `CREATE TABLE entries (
      idx INTEGER PRIMARY KEY,
      issuer_key BLOB NOT NULL,
      subject_key BLOB NOT NULL,
      digest BLOB NOT NULL,
      entry BLOB NOT NULL,
      hashes BLOB NOT NULL,
      statement BLOB NOT NULL,
      side_data BLOB,
      side_checksum INTEGER
    )`,
    "CREATE TABLE index_epochs (size INTEGER PRIMARY KEY, root BLOB NOT NULL, time_s INTEGER NOT NULL, top INTEGER NOT NULL, checksum INTEGER NOT NULL, idx INTEGER)",
    "CREATE TABLE index_pages (page INTEGER PRIMARY KEY, items BLOB NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE index_litter (page INTEGER PRIMARY KEY, size INTEGER NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE index_issuers (issuer_key BLOB NOT NULL, idx INTEGER NOT NULL, PRIMARY KEY (issuer_key, idx)) WITHOUT ROWID",
    "CREATE TABLE policy_changes (idx INTEGER PRIMARY KEY, first INTEGER NOT NULL)",
    // No index starts with the entry hash: its random writes would cost most of the insert rate.
    "CREATE UNIQUE INDEX entries_by_content ON entries (subject_key, digest, entry)",
    "CREATE INDEX entries_by_subject ON entries (subject_key, idx)",
    "CREATE TABLE digests (run INTEGER NOT NULL, prefix BLOB NOT NULL, idx INTEGER NOT NULL, PRIMARY KEY (run, prefix, idx))",
    "CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT NOT NULL, rate_limit INTEGER, created_ms INTEGER NOT NULL, checksum INTEGER NOT NULL)",
    `CREATE TABLE commits (
      first INTEGER PRIMARY KEY,
      size INTEGER NOT NULL,
      root BLOB NOT NULL,
      time_ms INTEGER NOT NULL,
      protected BLOB NOT NULL,
      signature BLOB NOT NULL,
      checksum INTEGER NOT NULL
    )`,
    "CREATE TABLE hold (reason TEXT PRIMARY KEY)",
    "CREATE TABLE witnesses (vkey TEXT PRIMARY KEY, checksum INTEGER NOT NULL)",
    "CREATE TABLE cosigned (vkey TEXT NOT NULL, size INTEGER NOT NULL, note TEXT NOT NULL, checksum INTEGER NOT NULL, PRIMARY KEY (vkey, size))",
  ],
];

export const CHECKSUMMED_TABLES: readonly ChecksummedTable[] = [
  { name: "commits", key: ["first"], getEntryIndex: ([first]) => first as number },
  { name: "index_epochs", key: ["size"], columns: "size, root, time_s, top, checksum" },
  { name: "index_pages", key: ["page"] },
  { name: "index_litter", key: ["page"] },
  { name: "tokens", key: ["name"] },
  { name: "witnesses", key: ["vkey"] },
  { name: "cosigned", key: ["vkey", "size"] },
];

/**
 * Applies the missing migrations, one transaction each, and writes nothing if there are none. A read-only database
 * keeps its schema version. A store from a newer release is rejected unmodified.
 */
export async function migrate(database: Database, migrations = MIGRATIONS, table = "migrations"): Promise<void> {
  const currentVersion = await getSchemaVersion(database, table).catch(async (error: unknown) => {
    if (database.readOnly) throw error;
    await database.write([{ sql: `CREATE TABLE IF NOT EXISTS ${table} (version INTEGER PRIMARY KEY)`, rows: [[]] }]);
    return getSchemaVersion(database, table);
  });
  if (currentVersion > migrations.length) {
    throw new BeforehandError(
      "usage",
      `this log is stored in format ${currentVersion}, and this release reads up to format ${migrations.length}; upgrade Beforehand`,
    );
  }
  if (database.readOnly) return;
  for (const [appliedCount, steps] of migrations.entries()) {
    if (appliedCount < currentVersion) continue;
    const record = { sql: `INSERT INTO ${table} VALUES (?)`, rows: [[appliedCount + 1]] };
    try {
      await database.write([record, ...steps.map((sql) => ({ sql, rows: [[]] }))]);
    } catch (error) {
      const appliedByOtherNode = error instanceof Conflict && (await getSchemaVersion(database, table)) > appliedCount;
      if (!appliedByOtherNode) throw error;
    }
  }
}

/** Returns the number of migrations that `database` has applied. */
export async function getSchemaVersion(database: Database, table = "migrations"): Promise<number> {
  const [row] = await selectRows<[number | null]>(database, `SELECT MAX(version) FROM ${table}`);
  return row?.[0] ?? 0;
}

export type Dialect = "sqlite" | "postgres";

export async function hasTable(database: Database, dialect: Dialect, table: string): Promise<boolean> {
  const sql =
    dialect === "postgres" ? "SELECT 1 WHERE to_regclass(?) IS NOT NULL" : "SELECT 1 FROM sqlite_schema WHERE name = ?";
  return (await selectRows(database, sql, table)).length > 0;
}

/** Drops the index that serves subject histories, from a database that will never be served. */
export function dropSubjectIndex(database: Database): Promise<void> {
  return database.write([{ sql: "DROP INDEX IF EXISTS entries_by_subject", rows: [[]] }]);
}
