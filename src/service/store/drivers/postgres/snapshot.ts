import pg from "pg";
import type { Row } from "../../database.ts";
import { SNAPSHOT_BATCH_SIZE, type Snapshot } from "../../snapshot.ts";
import { createClientConfig, createConnectionError } from "./address.ts";
import { COUNTER_TABLE } from "./replication.ts";

const BEGIN = [
  "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
  // A copy may take an hour, and is idle between reads while its target writes.
  "SET LOCAL statement_timeout = 0",
  "SET LOCAL idle_in_transaction_session_timeout = 0",
  // A row security policy then fails the copy, instead of silently omitting rows.
  "SET LOCAL row_security = off",
].join(";");

/** Opens a snapshot on a dedicated connection, since pooled connections time out when idle in a transaction. */
export async function openPostgresSnapshot(url: string): Promise<Snapshot> {
  const client = new pg.Client(createClientConfig(url));
  // A broken connection fails its next query, where the error is handled.
  client.on("error", () => undefined);
  const rejectWithConnectionError = (error: unknown): Promise<never> => Promise.reject(createConnectionError(error));
  const query = async (text: string): Promise<Row[]> =>
    (await client.query({ text, rowMode: "array" }).catch(rejectWithConnectionError)).rows;

  await client.connect().catch(rejectWithConnectionError);
  await query(BEGIN);
  const tables = await query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()");
  return {
    listTables: async () => (tables.flat() as string[]).filter((table) => table !== COUNTER_TABLE),
    async *readRows(table) {
      await query(`DECLARE copying NO SCROLL CURSOR FOR SELECT * FROM ${table}`);
      for (let batch: Row[] | undefined; batch?.length !== 0; yield batch)
        batch = await query(`FETCH ${SNAPSHOT_BATCH_SIZE} FROM copying`);
      await query("CLOSE copying");
    },
    close: () => client.end(),
  };
}
