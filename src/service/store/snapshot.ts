import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { Database, Row } from "./database.ts";

/** A consistent, read-only view of a database, unaffected by concurrent writes. */
export interface Snapshot {
  listTables(): Promise<string[]>;
  /** Yields the rows of `table` in batches, with the columns in schema order. */
  readRows(table: string): AsyncIterable<Row[]>;
  close(): Promise<void>;
}

/** A statement has at most 1 MiB, so this also bounds the memory of a batch. */
export const SNAPSHOT_BATCH_SIZE = 200;
const WRITE_THRESHOLD = { rows: 5000, bytes: 16 * 1024 * 1024 };

/** Replaces the rows of `tables` in `target` with those in `snapshot`. The tables must already exist in `target`. */
export async function copyTables(snapshot: Snapshot, target: Database, tables: readonly string[]): Promise<void> {
  for (const table of tables) {
    if (!/^[a-z_]+$/.test(table))
      throw new BeforehandError("usage", `the table ${quote(table)} has an invalid name, expected only a-z and _`);
    await target.write([{ sql: `DELETE FROM ${table}`, rows: [[]] }]);
    let [rows, byteCount]: [Row[], number] = [[], 0];
    const flushRows = async (): Promise<void> => {
      const placeholders = rows[0]?.map(() => "?").join(", ");
      if (placeholders) await target.write([{ sql: `INSERT INTO ${table} VALUES (${placeholders})`, rows }]);
      [rows, byteCount] = [[], 0];
    };
    for await (const batch of snapshot.readRows(table)) {
      rows.push(...batch);
      for (const value of batch.flat()) byteCount += typeof value === "number" ? 8 : (value?.length ?? 0);
      if (rows.length >= WRITE_THRESHOLD.rows || byteCount >= WRITE_THRESHOLD.bytes) await flushRows();
    }
    await flushRows();
  }
}
