import { chmodSync, closeSync, existsSync, fsyncSync, openSync, realpathSync } from "node:fs";
import Sqlite from "better-sqlite3";
import { PRIVATE_FILE_MODE } from "../../../../platform/files.ts";
import { Conflict, type Row, type Write } from "../../database.ts";
import { openSqliteReader } from "./reader.ts";

/** The cause of a failed write, as a value that can be sent between threads. */
export interface WriteFailure {
  readonly kind: "conflict" | "storage";
  readonly message: string;
}

export interface SqliteConnection {
  select(sql: string, parameters: readonly Row[]): Row[][];
  write(writes: readonly Write[]): WriteFailure | null;
  close(): void;
}

const LOCK_TIMEOUT_MS = 5000;
/** A full checkpoint blocks every writer while it waits for readers, and a backup may read for an hour. */
const CHECKPOINT_TIMEOUT_MS = 100;
/** The WAL grows while a backup reads, and is truncated to this size afterwards. */
const WAL_SIZE_LIMIT_BYTES = 64 * 1024 * 1024;

export function connectSqlite(path: string, cacheKib?: number): SqliteConnection {
  const isNew = !existsSync(path);
  const db = new Sqlite(path, { timeout: LOCK_TIMEOUT_MS });
  try {
    // SQLite creates a world-readable file, and copies the file's mode to the WAL.
    if (isNew && !db.memory) chmodSync(path, PRIVATE_FILE_MODE);
    // It takes effect only in a new file. With half as many pages, a commit makes half as many system calls.
    db.pragma("page_size = 8192");
    db.pragma("journal_mode = WAL");
    // Neither is stored in the file. better-sqlite3 would default to NORMAL, which can lose a commit on power loss,
    // and on macOS a plain fsync stops at the drive's cache.
    db.pragma("synchronous = FULL");
    db.pragma("fullfsync = ON");
    if (cacheKib) db.pragma(`cache_size = -${cacheKib}`);
    db.pragma("wal_autocheckpoint = 2048");
    db.pragma(`journal_size_limit = ${WAL_SIZE_LIMIT_BYTES}`);
    db.pragma(`busy_timeout = ${CHECKPOINT_TIMEOUT_MS}`);
    // A process killed between its write and its sync leaves a commit that is readable but not durable. Such a commit
    // appears only on recovery of a WAL that no process has open, so no reader is old enough to block this sync.
    db.pragma("wal_checkpoint(FULL)");
    db.pragma(`busy_timeout = ${LOCK_TIMEOUT_MS}`);
  } catch (error) {
    db.close();
    throw error;
  }

  const prepareStatement = createStatementCache(db);
  const writeTransaction = db.transaction((writes: readonly Write[]) => {
    for (const { sql, rows, orFail } of writes) {
      const statement = prepareStatement(sql);
      for (const row of rows) if (statement.run(row).changes === 0 && orFail) throw new Conflict(orFail);
    }
  });
  return {
    select: createSelect(db),
    write(writes) {
      try {
        writeTransaction.immediate(writes);
        return null;
      } catch (error) {
        return toWriteFailure(error);
      }
    },
    close: () => void db.close(),
  };
}

/** Opens a connection that never writes. It reconnects when a writer starts on a database that had none. */
export function connectReadOnly(path: string): Omit<SqliteConnection, "write"> {
  let reader = openSqliteReader(path);
  let select = createSelect(reader.db);
  return {
    select(sql, parameters) {
      for (;;) {
        try {
          const rows = select(sql, parameters);
          if (!reader.isStale()) return rows;
        } catch (error) {
          if (!reader.isStale()) throw error;
        }
        reader.close();
        reader = openSqliteReader(path);
        select = createSelect(reader.db);
      }
    },
    close: () => reader.close(),
  };
}

/** Makes a killed writer's last commit durable without a checkpoint. SQLite has no lock on the WAL that a close drops. */
export function syncWal(path: string): void {
  const walPath = `${realpathSync(path)}-wal`;
  if (!existsSync(walPath)) return;
  const descriptor = openSync(walPath, "r+");
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

function createSelect(db: Sqlite.Database): SqliteConnection["select"] {
  const prepareStatement = createStatementCache(db);
  const selectEach = (sql: string, parameters: readonly Row[]): Row[][] => {
    const statement = prepareStatement(sql).raw();
    return parameters.map((row) => statement.all(row) as Row[]);
  };
  // One transaction takes the read lock once, instead of once per row.
  const selectInTransaction = db.transaction(selectEach);
  return (sql, parameters) => (parameters.length > 1 ? selectInTransaction : selectEach)(sql, parameters);
}

function createStatementCache(db: Sqlite.Database): (sql: string) => Sqlite.Statement {
  const statements = new Map<string, Sqlite.Statement>();
  return (sql) => {
    const statement = statements.get(sql) ?? db.prepare(sql);
    statements.set(sql, statement);
    return statement;
  };
}

function toWriteFailure(error: unknown): WriteFailure {
  if (error instanceof Conflict) return { kind: "conflict", message: error.message };
  if (!(error instanceof Sqlite.SqliteError)) throw error;
  const { code, message } = error;
  if (/^SQLITE_CONSTRAINT_(UNIQUE|PRIMARYKEY)/.test(code)) return { kind: "conflict", message };
  if (/^SQLITE_(FULL|IOERR|BUSY|READONLY|CANTOPEN)/.test(code)) return { kind: "storage", message };
  throw error;
}
