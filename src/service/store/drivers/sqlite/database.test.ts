import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { matchBeforehandError } from "../../../../../test/support/matchers.ts";
import { createTempDirectory } from "../../../../../test/support/service.ts";
import { testStoreContract } from "../../../../../test/support/store-contract.ts";
import { MIGRATIONS, migrate } from "../../migrations.ts";
import { openSqlite, openSqliteStore } from "./database.ts";
import { openSqliteSnapshot } from "./snapshot.ts";

const createTempPath = () => join(createTempDirectory(), "log.sqlite");

async function openTempDatabase(path = createTempPath()) {
  const database = await openSqlite(path);
  onTestFinished(() => database.close());
  return { database, selectValues: async (sql) => (await database.select(sql, [[]])).flat(2) };
}

testStoreContract(() => {
  const path = createTempPath();
  return () => openSqlite(path);
});

test("the writer syncs every commit, each time that it is opened", async () => {
  const path = createTempPath();
  await (await openSqliteStore(path)).close();
  const { database, selectValues } = await openTempDatabase(path);
  await database.write([{ sql: "CREATE TABLE seen AS SELECT * FROM pragma_synchronous", rows: [[]] }]);
  const FULL = 2;
  expect(await selectValues("SELECT * FROM seen")).toEqual([FULL]);
});

test("the database opens during a snapshot, and the WAL that grew meanwhile shrinks afterwards", async () => {
  const path = createTempPath();
  const { database } = await openTempDatabase(path);
  const runSql = (sql) => database.write([{ sql, rows: [[]] }]);
  const getWalMiB = () => statSync(`${path}-wal`).size / 2 ** 20;
  await runSql("CREATE TABLE t (bytes BLOB)");
  const snapshot = openSqliteSnapshot(path);
  await runSql("INSERT INTO t VALUES (zeroblob(70000000))");
  const concurrent = await openTempDatabase(path);
  expect(await concurrent.selectValues("PRAGMA busy_timeout")).toEqual([5000]);
  expect(getWalMiB()).toBeGreaterThan(64);
  await snapshot.close();
  // One commit's checkpoint empties the WAL, and the next restarts it.
  await runSql("INSERT INTO t VALUES (NULL)");
  await runSql("INSERT INTO t VALUES (NULL)");
  expect(getWalMiB()).toBeLessThanOrEqual(64);
});

test("a store from a newer release is rejected unmodified", async () => {
  const path = createTempPath();
  const database = await openSqlite(path);
  await migrate(database, [...MIGRATIONS, ["CREATE TABLE later (n)"]]);
  await database.close();
  const before = readFileSync(path);
  await expect(openSqliteStore(path)).rejects.toEqual(matchBeforehandError("usage", "upgrade Beforehand"));
  expect(readFileSync(path).equals(before)).toBe(true);
});

test("the error for a file that cannot be opened contains its path and the cause", async () => {
  const path = createTempPath();
  writeFileSync(path, "not SQLite ".repeat(100));
  await expect(openSqliteStore(path)).rejects.toEqual(
    matchBeforehandError("storage", `${path}: file is not a database`),
  );
  await expect(openSqliteStore(createTempDirectory())).rejects.toEqual(
    matchBeforehandError("storage", "unable to open"),
  );
});
