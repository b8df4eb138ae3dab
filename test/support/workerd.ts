import { randomUUID } from "node:crypto";
import { decode, encode } from "cborg";
import { afterAll } from "vitest";
import { startWranglerDev } from "../../scripts/wrangler.ts";
import { Conflict } from "../../src/service/store/database.ts";
import { createTempDirectory } from "./service.ts";

// A file-level hook, because a suite whose tests are all filtered out does not run its own hooks.
let worker = null;
afterAll(() => worker?.stop("SIGKILL"));

/** Returns a database factory for `testStoreContract`. Each database is a separate Durable Object, called over HTTP. */
export async function createDurableDatabaseFactory() {
  worker ??= await startWranglerDev({ directory: createTempDirectory(), main: "test/support/database-worker.ts" });
  return () => {
    const url = `${worker.url}/${randomUUID()}`;
    async function callDatabase(...request) {
      const response = await fetch(url, { method: "POST", body: encode(request) });
      if (response.ok) return decode(new Uint8Array(await response.arrayBuffer()));
      throw new (response.status === 409 ? Conflict : Error)(await response.text());
    }
    return async () => ({
      select: (sql, parameters) => callDatabase("select", sql, parameters),
      write: (writes) => callDatabase("write", writes),
      close: async () => {},
    });
  };
}
