import * as fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { computeIssuerKey } from "../../src/core/scitt/index/keys.ts";
import { Conflict } from "../../src/service/store/database.ts";
import { MIGRATIONS, migrate } from "../../src/service/store/migrations.ts";
import { SqlStore } from "../../src/service/store/sql-store.ts";
import { toHex } from "../../src/util/bytes.ts";
import { matchBeforehandError } from "./matchers.ts";

const createFilledBytes = (n, length = 32) => new Uint8Array(length).fill(n);
const createEntryKeys = (n) => ({
  issuerKey: computeIssuerKey(`${n % 3}`),
  subjectKey: createFilledBytes(n),
  digest: createFilledBytes(n),
  entry: createFilledBytes(n),
});
const createWrite = (sql, ...row) => ({ sql, rows: [row] });
const createRange = (length) => Array.from({ length }, (_, i) => i);

function appendEntries(store, first, ...entries) {
  const commit = { first, size: first + entries.length, time: 2 ** 41, root: createFilledBytes(0) };
  return store.append(
    { ...commit, protectedBytes: createFilledBytes(0), signature: createFilledBytes(0) },
    entries.map((n) => ({
      keys: createEntryKeys(n),
      statement: createFilledBytes(n),
      hashes: createFilledBytes(n),
      changesPolicy: n === 1,
    })),
  );
}

/**
 * Declares the tests that every database driver must pass.
 * @param createDatabase Creates an empty database, and returns a function that opens a new connection to it.
 */
export function testStoreContract(createDatabase) {
  async function openDatabase(...statements) {
    const connect = await createDatabase();
    const openConnection = async () => {
      const database = await connect();
      onTestFinished(() => database.close());
      return database;
    };
    const database = await openConnection();
    await database.write(statements.map((sql) => createWrite(sql)));
    return { database, openConnection, selectValues: async (sql) => (await database.select(sql, [[]])).flat(2) };
  }

  async function openStore() {
    return SqlStore.open((await openDatabase()).database);
  }

  test("values round-trip through each form of INSERT", async () => {
    const { database } = await openDatabase("CREATE TABLE t (n INTEGER PRIMARY KEY, s TEXT, b BLOB)");
    const rows = [
      [-1, "", createFilledBytes(0, 0)],
      [0, null, null],
      [1, "it's \\' ? $1 $$ $& BLOB; -- é😀\n", Uint8Array.from(createRange(256)).subarray(1)],
      [Number.MAX_SAFE_INTEGER, "\\", createFilledBytes(7, 2 ** 20)],
    ];
    const toComparableRow = (row) => row.map((value) => (value instanceof Uint8Array ? { hex: toHex(value) } : value));
    for (const write of [
      { sql: "INSERT INTO t VALUES (?, ?, ?)" },
      { sql: "INSERT INTO t VALUES (?, ?, ?) ON CONFLICT DO NOTHING" },
      { sql: "INSERT INTO t SELECT ?, ?, ? WHERE 'a?' <> 'BLOB'", orFail: "it's not ?" },
    ]) {
      await database.write([createWrite("DELETE FROM t"), { ...write, rows }]);
      const keys = rows.map(([n]) => [n]);
      const selectedRows = await database.select("SELECT n, s, b FROM t WHERE -n = 0-?", keys);
      expect(selectedRows.flat().map(toComparableRow)).toEqual(rows.map(toComparableRow));
    }
    expect(await database.select("SELECT n FROM t WHERE -n = 0-?", [[-1]])).toEqual([[[-1]]]);
  });

  test("a write probe can be repeated, and leaves no table", async () => {
    const { database, selectValues } = await openDatabase();
    const store = await SqlStore.open(database);
    await appendEntries(store, 0, 1);
    await Promise.all([store.probeWrite(), store.probeWrite()]);
    await expect(selectValues("SELECT 1 FROM write_probe")).rejects.toThrow();
    expect(await store.getLastCommit()).toMatchObject({ size: 1 });
  });

  test("select returns a result for each row of parameters, in order", async () => {
    const { database, selectValues } = await openDatabase("CREATE TABLE t (n INTEGER PRIMARY KEY, s TEXT)");
    const rows = createRange(2000).map((n) => [n, n % 2 ? "a" : "B"]);
    await database.write([{ sql: "INSERT INTO t (n, s) VALUES (?, ?)", rows }]);
    const sql = "SELECT n FROM t WHERE s = ? AND n < ? ORDER BY n DESC LIMIT ?";
    const parameterRows = [
      ["a", 9, 3],
      ["c", 9, 3],
      ["B", 9, 1],
    ];
    expect(await database.select(sql, parameterRows)).toEqual([[[7], [5], [3]], [], [[8]]]);
    expect(await database.select(sql, [])).toEqual([]);
    expect((await database.select("SELECT n, s FROM t WHERE n = ? AND s = ?", rows)).flat()).toEqual(rows);
    expect(await selectValues("SELECT COUNT(*), SUM(n), MIN(s) FROM t")).toEqual([2000, 1999000, "B"]);
  });

  test.each([0, 50])(
    "a failed orFail condition or a duplicate key throws Conflict, and rolls back %i earlier rows",
    async (count) => {
      const { database, selectValues } = await openDatabase("CREATE TABLE t (n INTEGER PRIMARY KEY, u TEXT UNIQUE)");
      await database.write([createWrite("INSERT INTO t VALUES (?, ?)", -1, "taken")]);
      const precedingWrite = { sql: "INSERT INTO t (n) VALUES (?)", rows: createRange(count).map((n) => [n]) };
      const getWriteError = (write) => database.write([precedingWrite, write]).catch((error) => error);
      const conditionError = await getWriteError({
        sql: "DELETE FROM t WHERE n = ?",
        rows: [[-1], [-2]],
        orFail: "it's gone",
      });
      expect([conditionError instanceof Conflict, conditionError.message]).toEqual([true, "it's gone"]);
      expect(await getWriteError(createWrite("INSERT INTO t VALUES (?, ?)", -1, "free"))).toBeInstanceOf(Conflict);
      expect(await getWriteError(createWrite("INSERT INTO t VALUES (?, ?)", -2, "taken"))).toBeInstanceOf(Conflict);
      const sqlError = await getWriteError(createWrite("DELETE FROM absent"));
      expect([sqlError instanceof Conflict, sqlError.message]).toEqual([false, expect.stringContaining("absent")]);
      expect(await selectValues("SELECT n FROM t")).toEqual([-1]);
    },
  );

  test("an orFail condition is enforced across concurrent writers", async () => {
    const { database, openConnection, selectValues } = await openDatabase("CREATE TABLE t (n INTEGER)");
    const writers = [database, await openConnection()];
    const sql = "INSERT INTO t SELECT ? WHERE (SELECT COUNT(*) FROM t) < 10";
    const outcomes = await Promise.allSettled(
      createRange(40).map((n) => writers[n % 2].write([{ sql, rows: createRange(5).map(() => [n]), orFail: "full" }])),
    );
    expect(outcomes.filter(({ reason }) => reason instanceof Conflict)).toHaveLength(38);
    expect(await selectValues("SELECT COUNT(*) FROM t")).toEqual([10]);
  });

  test("each migration runs once across concurrent nodes, and a failed migration rolls back", async () => {
    const { database, openConnection, selectValues } = await openDatabase();
    const [firstMigration, secondMigration] = [
      ["CREATE TABLE a (n INTEGER UNIQUE)", "INSERT INTO a VALUES (1)"],
      ["INSERT INTO a VALUES (2)"],
    ];
    await Promise.all(
      [database, await openConnection(), await openConnection()].map((node) => migrate(node, [firstMigration])),
    );
    await expect(
      migrate(database, [firstMigration, [...secondMigration, "INSERT INTO absent VALUES (0)"]]),
    ).rejects.toThrow("absent");
    await expect(migrate(database, [firstMigration, [...secondMigration, ...secondMigration]])).rejects.toThrow(
      Conflict,
    );
    expect(await selectValues("SELECT n FROM a")).toEqual([1]);
    await migrate(database, [firstMigration, secondMigration]);
    await migrate(database, [firstMigration, secondMigration]);
    expect(await selectValues("SELECT n FROM a ORDER BY n")).toEqual([1, 2]);
  });

  test("a store from a newer release is rejected", async () => {
    const { database } = await openDatabase();
    await migrate(database, [...MIGRATIONS, ["CREATE TABLE later (n INTEGER)"]]);
    await expect(migrate(database)).rejects.toEqual(matchBeforehandError("usage", "upgrade Beforehand"));
  });

  test("a commit is atomic, and is accepted only at the end of the log", async () => {
    const store = await openStore();
    await appendEntries(store, 0, 1, 2);
    for (const args of [
      [0, 3],
      [1, 3],
      [3, 3],
      [2, 3, 1],
    ]) {
      await expect(appendEntries(store, ...args)).rejects.toEqual(matchBeforehandError("storage", "no receipt"));
    }
    expect(await store.getLastCommit()).toMatchObject({ first: 0, size: 2, time: 2 ** 41 });
    expect(await store.findIndexes([2, 3, 1].map(createEntryKeys))).toEqual([1, undefined, 0]);
  });

  test("entries are found by index, digest and scope", async () => {
    const store = await openStore();
    await appendEntries(store, 0, 1, 2);
    await appendEntries(store, 2, 3);
    const toHexList = (...fillValues) => fillValues.map((n) => toHex(createFilledBytes(n)));
    expect((await store.getCommits([2, 0, 1])).map(({ first }) => first)).toEqual([2, 0, 0]);
    expect((await store.getStatements([2, 0])).map(({ statement }) => toHex(statement))).toEqual(toHexList(3, 1));
    expect((await store.readStoredHashes([1, 1, 0])).map(toHex)).toEqual(toHexList(2, 2, 1));
    expect((await store.listEntryKeys(1, 3)).map(({ entry }) => toHex(entry))).toEqual(toHexList(2, 3));
    expect(await store.hasDigests([3, 4].map(createEntryKeys))).toEqual([true, false]);
    expect(await store.listPolicyChanges(0, 10)).toMatchObject([{ index: 0, first: 0, time: 2 ** 41 }]);
    expect(await store.findLastIndex({ iss: "nobody" }, Number.MAX_SAFE_INTEGER)).toBeUndefined();
    expect(await store.listEntries({ iss: "nobody", sub: "nothing" }, 0, 3, 10)).toEqual([]);
  });

  test("an issuer's entries are listed identically before an epoch, after it and across it", async () => {
    const store = await openStore();
    await appendEntries(store, 0, ...createRange(20));
    const bound = fc.nat(22);
    const matchesNaiveListing = fc.asyncProperty(
      fc.nat(3),
      bound,
      bound,
      fc.integer({ min: 1, max: 8 }),
      async (n, from, to, limit) => {
        const issuerIndexes = createRange(Math.min(to, 20)).filter((index) => index % 3 === n);
        const expectedIndexes = issuerIndexes.filter((index) => index >= from).slice(0, limit);
        expect(await store.listEntries({ iss: `${n}` }, from, to, limit)).toEqual(
          expectedIndexes.map((index) => ({ index, length: 32 })),
        );
        expect(await store.findLastIndex({ iss: `${n}` }, to)).toBe(issuerIndexes.at(-1));
      },
    );
    for (const [after, size] of [
      [0, 7],
      [7, 12],
      [12, 20],
    ]) {
      await fc.assert(matchesNaiveListing, { numRuns: 30 });
      await store.index.saveEpoch(
        { size, root: createFilledBytes(1), time: 5, top: 1, pages: [], replaced: [] },
        after,
      );
    }
    await fc.assert(matchesNaiveListing, { numRuns: 30 });
  });

  test("of two epochs with the same predecessor, only the first is saved", async () => {
    const { index } = await openStore();
    const createEpoch = (size) => ({
      size,
      root: createFilledBytes(1),
      time: 5,
      top: 1,
      pages: [[1, createFilledBytes(size)]],
      replaced: [],
    });
    expect([await index.saveEpoch(createEpoch(2), 0), await index.saveEpoch(createEpoch(3), 0)]).toEqual([true, false]);
    expect(await index.getLatestEpoch(true)).toBeUndefined();
    await index.markRegistered(2, 7);
    expect(await index.getLatestEpoch(true)).toMatchObject({ size: 2, index: 7 });
    expect((await index.readPages([9, 1])).map((page) => page?.[0])).toEqual([undefined, 2]);
  });
}
