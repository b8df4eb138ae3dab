import { constants, copyFileSync, mkdtempDisposableSync, realpathSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import Sqlite from "better-sqlite3";
import { getErrorCode } from "../../../../platform/files.ts";

// Opens a WAL-mode database without creating or modifying a file in its directory (sqlite.org/wal.html#readonly).
// SQLITE_OPEN_READONLY is not enough: it creates -wal and -shm if they are missing, and rebuilds -shm after a crash.

// better-sqlite3 accepts URI parameters only if this is set before the process opens its first database.
process.env.SQLITE_USE_URI = "1";

export interface SqliteReader {
  readonly db: Sqlite.Database;
  /** Whether a writer has modified files that `db` reads without locks. If so, results from `db` must be discarded. */
  isStale(): boolean;
  close(): void;
}

/** Opens a read-only connection that sees every committed transaction, including those that are only in the WAL. */
export function openSqliteReader(pathOrLink: string): SqliteReader {
  // SQLite keeps -wal and -shm beside the target of a symbolic link.
  const path = realpathSync(pathOrLink);
  const version = getFileVersion(path);
  const isStale = (): boolean => getFileVersion(path) !== version;

  if (statFile(`${path}-wal`) && statFile(`${path}-shm`)) {
    // Served, or crashed. SQLite takes part in locking, and builds the WAL index in memory if no writer maintains it.
    const db = openWithParameter(path, "readonly_shm=1");
    return { db, isStale: () => false, close: () => void db.close() };
  }
  if (!statFile(`${path}-wal`)?.size) {
    // Stopped cleanly, so the main file is complete.
    const db = openWithParameter(path, "immutable=1");
    return { db, isStale, close: () => void db.close() };
  }
  // Copied without -shm. `immutable` would ignore the WAL, and SQLite cannot read a WAL without creating that file.
  return { ...openTemporaryCopy(path), isStale };
}

function openWithParameter(path: string, parameter: string): Sqlite.Database {
  try {
    return new Sqlite(`${pathToFileURL(path)}?${parameter}`, { readonly: true });
  } catch (error) {
    if (getErrorCode(error) !== "SQLITE_CANTOPEN") throw error;
    // A host program loaded better-sqlite3 with URIs disabled. This reads the same data, but may create -wal and -shm.
    return new Sqlite(path, { readonly: true });
  }
}

function openTemporaryCopy(path: string): Omit<SqliteReader, "isStale"> {
  using cleanup = new DisposableStack();
  const directory = cleanup.use(mkdtempDisposableSync(join(tmpdir(), "beforehand-read-")));
  const copy = join(directory.path, "copy.sqlite");
  for (const suffix of ["", "-wal"]) copyFileSync(path + suffix, copy + suffix, constants.COPYFILE_FICLONE);
  const db = cleanup.adopt(new Sqlite(copy, { readonly: true }), (db) => db.close());
  const resources = cleanup.move();
  return { db, close: () => resources.dispose() };
}

/** Returns a string that changes whenever a writer commits or checkpoints. */
function getFileVersion(path: string): string {
  const main = statFile(path);
  return `${main?.size} ${main?.mtimeNs} ${statFile(`${path}-wal`)?.size ?? 0}`;
}

function statFile(path: string): { size: bigint; mtimeNs: bigint } | undefined {
  return statSync(path, { bigint: true, throwIfNoEntry: false });
}
