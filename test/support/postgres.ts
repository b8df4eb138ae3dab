import { afterAll, describe, test } from "vitest";
import { POSTGRES_BIN, POSTGRES_MISSING_MESSAGE, PostgresServer } from "./postgres-server.ts";

let serverPromise = null;
afterAll(async () => (await serverPromise)?.remove());

/** Returns this test file's PostgreSQL server, starting it on the first call. */
export function getPostgresServer() {
  serverPromise ??= PostgresServer.create();
  return serverPromise;
}

/** Creates an empty database and returns its URL. */
export async function createPostgresDatabase() {
  return (await getPostgresServer()).createDatabase();
}

/** Declares a suite that needs PostgreSQL. If it is not installed the suite is skipped (fails in CI). */
export function describePostgres(title, suite) {
  describe(title, () => {
    if (POSTGRES_BIN) return suite();
    test("needs PostgreSQL", ({ skip }) => {
      if (process.env.CI) throw new Error(POSTGRES_MISSING_MESSAGE);
      skip(`skipped: ${POSTGRES_MISSING_MESSAGE}`);
    });
  });
}
