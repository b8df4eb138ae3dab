import { statSync } from "node:fs";
import { getErrorCode } from "../../../../platform/files.ts";
import { Thread } from "../../../../platform/thread.ts";
import { BeforehandError, getErrorMessage } from "../../../../util/errors.ts";
import { escapeControlCharacters } from "../../../../util/text.ts";
import { Conflict, createReadOnlyDatabase, type Database, type Write } from "../../database.ts";
import { SqlStore } from "../../sql-store.ts";
import { connectReadOnly, connectSqlite, type SqliteConnection, syncWal, type WriteFailure } from "./connection.ts";

/**
 * Opens the log in a SQLite file.
 * @param path The file, which is created if it is missing.
 * @returns The migrated store, which the caller must close.
 * @throws BeforehandError `storage` if the file cannot be opened, or `usage` if it is from a newer release.
 */
export async function openSqliteStore(path: string): Promise<SqlStore> {
  return SqlStore.open(await openSqlite(path));
}

/** A write of this many rows, such as a one-entry commit, takes less time than a round trip to the writer thread. */
const MAX_LOCAL_WRITE_ROWS = 3;

/** Each commit of the writer invalidates the reader's page cache, so a larger cache would only waste memory. */
const READER_CACHE_KIB = 1024;

/** Opening a database can read its whole WAL, so rejected writes must not each cause an attempt. */
const REOPEN_INTERVAL_MS = 1000;

/** Opens a file, creating it if it is missing. On a full disk an existing database is readable, and writes reject. */
export async function openSqlite(path: string): Promise<Database> {
  const opened = await openWritableOrReadOnly(path);
  return opened.readOnly ? reopenOnWrite(path, opened) : opened;
}

/** Opens an existing file, served or not, without creating or modifying any file in its directory. */
export function openSqliteReadOnly(path: string): Database {
  try {
    const { select, close } = connectReadOnly(path);
    return createReadOnlyDatabase({
      select: async (sql, parameters) => select(sql, parameters),
      close: async () => close(),
    });
  } catch (cause) {
    throw createOpenError(path, cause);
  }
}

/** Opens an empty database that needs no disk. Writes reject once it would exceed `maxBytes`. */
export function openSqliteInMemory(maxBytes: number): Database {
  const { select, write, close } = connectSqlite(":memory:");
  const pageSize = select("PRAGMA page_size", [[]]).flat(2)[0] as number;
  select(`PRAGMA max_page_count = ${Math.ceil(maxBytes / pageSize)}`, [[]]);
  return {
    select: async (sql, parameters) => select(sql, parameters),
    write: async (writes) => throwIfFailed(write(writes)),
    close: async () => close(),
  };
}

/** A writable connection needs disk space: it creates the -shm file, and checkpoints the WAL that a crash left. */
async function openWritableOrReadOnly(path: string): Promise<Database> {
  try {
    return await startWriter(path, connectSqlite(path, READER_CACHE_KIB));
  } catch (cause) {
    // SQLite reports a full disk as SQLITE_IOERR_SHMSIZE or SQLITE_IOERR_WRITE too.
    const isDiskFailure = /^SQLITE_(FULL|IOERR)/.test(getErrorCode(cause) ?? "");
    if (!isDiskFailure || statSync(path).size === 0) throw createOpenError(path, cause);
    syncWal(path);
    const failure: WriteFailure = { kind: "storage", message: getErrorMessage(cause) };
    return { ...openSqliteReadOnly(path), write: async () => throwIfFailed(failure) };
  }
}

/** Reads from `readOnly` until a write finds that the file can be opened for writing. */
function reopenOnWrite(path: string, readOnly: Database): Database {
  let current = Promise.resolve(readOnly);
  let lastAttemptTime = performance.now();
  async function reopen(previous: Database | undefined): Promise<Database> {
    if (previous && !previous.readOnly) return previous;
    // A process has one mapping of the -shm file, which stays read-only while this connection is open.
    await previous?.close();
    return openWritableOrReadOnly(path);
  }
  return {
    select: async (sql, parameters) => (await current).select(sql, parameters),
    async write(writes) {
      if (performance.now() - lastAttemptTime >= REOPEN_INTERVAL_MS) {
        lastAttemptTime = performance.now();
        current = current.then(reopen, () => reopen(undefined));
      }
      return (await current).write(writes);
    },
    close: async () => (await current).close(),
  };
}

/** Starts the writer thread. Reads use `connection` on this thread: in WAL mode they see a commit once it is synced. */
async function startWriter(path: string, connection: SqliteConnection): Promise<Database> {
  const writer = await Thread.start<readonly Write[], WriteFailure | null>("#sqlite-writer", path).catch((error) => {
    connection.close();
    throw error;
  });
  const isSmall = (writes: readonly Write[]): boolean =>
    writes.reduce((sum, { rows }) => sum + rows.length, 0) <= MAX_LOCAL_WRITE_ROWS;
  return {
    select: async (sql, parameters) => connection.select(sql, parameters),
    async write(writes) {
      const failure =
        writer.pendingCallCount === 0 && isSmall(writes)
          ? connection.write(writes)
          : await writer.call(writes, writes.some(hasText));
      throwIfFailed(failure);
    },
    async close() {
      connection.close();
      await writer.stop();
    },
  };
}

function hasText({ rows }: Write): boolean {
  return rows[0]?.some((value) => typeof value === "string") ?? false;
}

function throwIfFailed(failure: WriteFailure | null): void {
  if (!failure) return;
  const { kind, message } = failure;
  if (kind === "conflict") throw new Conflict(message);
  const cause = new Error(message);
  throw new BeforehandError("storage", `the database could not be written: ${message}`, { cause, retryAfter: 1 });
}

function createOpenError(path: string, cause: unknown): BeforehandError {
  return new BeforehandError(
    "storage",
    `cannot open the log at ${escapeControlCharacters(path)}: ${getErrorMessage(cause)}`,
    { cause },
  );
}
