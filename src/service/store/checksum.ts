import { sha256Hex } from "../../core/crypto/primitives.ts";
import { type Database, type Row, selectRows } from "./database.ts";

// Every stored row is signed, derived from signed data, or ends in a checksum, so an audit detects any changed byte. A
// checksum detects corruption, not forgery: anyone who can write the row can also write its checksum.

/** A table whose rows end in a checksum of their other columns. */
export interface ChecksummedTable {
  readonly name: string;
  /** The columns of the primary key, which must be the first columns. */
  readonly key: readonly string[];
  /** The covered columns followed by the checksum, if the checksum does not cover every column. */
  readonly columns?: string;
  /** Returns the index of the log entry to which `row` belongs. */
  getEntryIndex?(row: Row): number;
}

const READ_BATCH_SIZE = 500;

/** Returns 48 bits of the SHA-256 of `values`, which every engine can store as a number. */
export function computeChecksum(values: Row): number {
  const serialized = values.map((value) => (value instanceof Uint8Array ? sha256Hex(value) : `${value}`));
  return Number.parseInt(sha256Hex(serialized.join("\0")).slice(0, 12), 16);
}

export function appendChecksum(values: Row): Row {
  return [...values, computeChecksum(values)];
}

export async function findCorruptRow(database: Database, table: ChecksummedTable): Promise<Row | undefined> {
  const { name, key, columns = "*" } = table;
  for (let lastKey: Row = []; ;) {
    const whereClause = lastKey.length > 0 ? `WHERE (${key}) > (${key.map(() => "?")})` : "";
    const sql = `SELECT ${columns} FROM ${name} ${whereClause} ORDER BY ${key} LIMIT ${READ_BATCH_SIZE}`;
    const rows = await selectRows(database, sql, ...lastKey);
    const corruptRow = rows.find((row) => computeChecksum(row.slice(0, -1)) !== row.at(-1));
    if (corruptRow || rows.length < READ_BATCH_SIZE) return corruptRow;
    lastKey = (rows.at(-1) as Row).slice(0, key.length);
  }
}
