import { BeforehandError } from "../../../../util/errors.ts";
import { escapeControlCharacters } from "../../../../util/text.ts";
import type { Row } from "../../database.ts";
import { SNAPSHOT_BATCH_SIZE, type Snapshot } from "../../snapshot.ts";
import { openSqliteReader } from "./reader.ts";

/** In WAL mode a transaction keeps the view of its first read, and blocks no writer. Writes nothing beside `path`. */
export function openSqliteSnapshot(path: string): Snapshot {
  const { db, isStale, close } = openSqliteReader(path);
  const rejectIfStale = (): void => {
    if (isStale())
      throw new BeforehandError(
        "unavailable",
        `a writer opened ${escapeControlCharacters(path)} during the read; retry`,
      );
  };
  let tables: unknown[];
  try {
    db.exec("BEGIN");
    tables = db
      .prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'")
      .pluck()
      .all();
  } catch (error) {
    close();
    throw error;
  }
  return {
    listTables: async () => tables as string[],
    async *readRows(table) {
      const batch: Row[] = [];
      try {
        for (const row of db.prepare(`SELECT * FROM ${table}`).raw().iterate()) {
          if (batch.push(row as Row) === SNAPSHOT_BATCH_SIZE) yield batch.splice(0);
        }
      } finally {
        // Also after an error: a concurrent checkpoint looks like corruption.
        rejectIfStale();
      }
      yield batch;
    },
    close: async () => close(),
  };
}
