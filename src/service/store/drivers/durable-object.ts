import type { DurableObjectStorage, SqlStorageValue } from "@cloudflare/workers-types";
import { BeforehandError, getErrorMessage } from "../../../util/errors.ts";
import { sleep } from "../../../util/time.ts";
import { Conflict, type Database, type Row, type Write } from "../database.ts";

/**
 * Returns the `Database` over a Durable Object's SQLite. A read may see an unconfirmed write, but no client can observe
 * it: the output gate delays outgoing messages until writes are confirmed, and the object is reset if one fails.
 */
export function createDurableObjectDatabase(storage: DurableObjectStorage): Database {
  const { sql: engine } = storage;
  const runWrite = ({ sql, rows, orFail }: Write): void => {
    for (const row of rows) if (engine.exec(sql, ...row).rowsWritten === 0 && orFail) throw new Conflict(orFail);
  };
  return {
    select: async (sql, parameters) =>
      parameters.map((row) => Array.from(engine.exec(sql, ...row).raw<SqlStorageValue[]>(), convertRow)),

    async write(writes) {
      try {
        // The platform rejects BEGIN and SAVEPOINT as SQL.
        storage.transactionSync(() => writes.forEach(runWrite));
      } catch (error) {
        throw translateError(error);
      }
      // The output gate delays messages, not this code, and `write` must resolve only once the data is durable.
      await storage.sync();
      // `sync` may resolve before queued requests are delivered. Yielding once lets them share the next commit.
      await sleep();
    },

    close: async () => {},
  };
}

/** The platform reports SQLite's result code only as text. */
function translateError(cause: unknown): unknown {
  const message = getErrorMessage(cause);
  if (message.startsWith("UNIQUE constraint failed")) return new Conflict(message);
  if (!message.includes("SQLITE_FULL")) return cause;
  return new BeforehandError("storage", "the Durable Object is full", { cause, retryAfter: 1 });
}

function convertRow(values: readonly SqlStorageValue[]): Row {
  return values.map((value) => (value instanceof ArrayBuffer ? new Uint8Array(value) : value));
}
