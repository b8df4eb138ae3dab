import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { BeforehandError, getErrorMessage } from "../util/errors.ts";
import { getErrorCode } from "./files.ts";

/**
 * Locks `directory` for this process, and returns the function that unlocks it. Node has no file locks, so this uses
 * SQLite's. The kernel releases them when the process exits, so a crash leaves no stale lock.
 */
export function lockDirectory(directory: string): () => void {
  let lock: Sqlite.Database | undefined;
  try {
    lock = new Sqlite(join(directory, "lock"), { timeout: 0 });
    lock.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
  } catch (cause) {
    lock?.close();
    const message =
      getErrorCode(cause) === "SQLITE_BUSY"
        ? `another process is already using the directory ${directory}`
        : `cannot lock the directory ${directory}: ${getErrorMessage(cause)}`;
    throw new BeforehandError("storage", message, { cause });
  }
  return () => lock.close();
}
