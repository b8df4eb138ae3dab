import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { setTimeout } from "node:timers/promises";
import { inspect } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { matchBeforehandError } from "../../../../../test/support/matchers.ts";
import { createPostgresDatabase, describePostgres, getPostgresServer } from "../../../../../test/support/postgres.ts";
import { testStoreContract } from "../../../../../test/support/store-contract.ts";
import { openPostgres } from "./database.ts";
import { openPostgresSnapshot } from "./snapshot.ts";

describePostgres("the contract", () => {
  testStoreContract(async () => {
    const url = await createPostgresDatabase();
    return () => openPostgres(url);
  });
});

describePostgres("safeguards", () => {
  const toWrites = (text) => [{ sql: text, rows: [[]] }];
  async function openTestDatabase(url) {
    const database = await openPostgres(url);
    onTestFinished(() => database.close());
    return database;
  }

  test.each(["off", "local", "remote_write"])("a commit is flushed despite synchronous_commit=%s", async (level) => {
    const database = await openTestDatabase(await createPostgresDatabase());
    // As a pooler would, assign the next transaction a session with another client's settings.
    await database.select(`SET synchronous_commit = ${level}`, [[]]);
    await database.write(toWrites("CREATE TABLE seen AS SELECT current_setting('synchronous_commit')"));
    expect(await database.select("SELECT * FROM seen", [[]])).toEqual([[["on"]]]);
  });

  test("values round-trip without standard_conforming_strings", async () => {
    const database = await openTestDatabase(await createPostgresDatabase());
    await database.select("SET standard_conforming_strings = off", [[]]);
    const row = [Buffer.from([0x41, 0, 0x5c, 0x27]), "\\'; \\x41"];
    await database.write([
      ...toWrites("CREATE TABLE t (bytes BLOB, label TEXT)"),
      { sql: "INSERT INTO t VALUES (?, ?)", rows: [row], orFail: "not written" },
    ]);
    expect(await database.select("SELECT * FROM t", [[]])).toEqual([[row]]);
  });

  test.each([openPostgres, openPostgresSnapshot])("%o needs TLS for a host that may be remote", async (open) => {
    // The test's own server, under a spelling that is not recognized as local.
    const url = (await createPostgresDatabase()).replace("127.0.0.1", "127.1");
    await expect(open(url)).rejects.toEqual(matchBeforehandError("storage", "does not support SSL"));
    await (await open(`${url}?sslmode=disable`)).close();
  });

  test("a snapshot is not subject to the server's idle transaction timeout", async () => {
    const url = await createPostgresDatabase();
    await (await openTestDatabase(url)).write(toWrites("CREATE TABLE t AS SELECT 7"));
    const snapshot = await openPostgresSnapshot(`${url}?idle_in_transaction_session_timeout=20`);
    onTestFinished(snapshot.close);
    await setTimeout(100);
    expect((await Readable.from(snapshot.readRows("t")).toArray()).flat()).toEqual([[7]]);
  });

  test("an encoding that cannot represent all text is rejected", async () => {
    const server = await getPostgresServer();
    await server.query("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
    await expect(openPostgres(server.getDatabaseUrl("latin"))).rejects.toEqual(matchBeforehandError("storage", "UTF8"));
  });

  test("an unlogged table is rejected", async () => {
    const url = await createPostgresDatabase();
    await (await getPostgresServer()).query("CREATE UNLOGGED TABLE entries (n int)", url);
    await expect(openPostgres(url)).rejects.toEqual(matchBeforehandError("storage", "unlogged"));
  });

  test("fsync=off is rejected, at the start or later", async () => {
    const [server, url] = [await getPostgresServer(), await createPostgresDatabase()];
    const database = await openTestDatabase(url);
    await server.setSetting("fsync", "off");
    await expect(database.write(toWrites("CREATE TABLE t (n INTEGER)"))).rejects.toEqual(
      matchBeforehandError("storage"),
    );
    await expect(openPostgres(url)).rejects.toEqual(matchBeforehandError("storage", "fsync=off"));
    await server.setSetting("fsync", "on");
    await database.write(toWrites("CREATE TABLE t (n INTEGER)"));
  });

  test("a standby is rejected", async () => {
    const server = await getPostgresServer();
    const signal = join(server.directory, "standby.signal");
    await server.crash();
    writeFileSync(signal, "");
    await server.start();
    await expect(openPostgres(server.getDatabaseUrl("postgres"))).rejects.toEqual(
      matchBeforehandError("storage", "standby"),
    );
    await server.crash();
    rmSync(signal);
    await server.start();
  });

  test("a node that stalls loses the writer lock and cannot write, although nothing else has changed", async () => {
    const database = await openTestDatabase(await createPostgresDatabase());
    const stalled = database.withWriterLock(async (locked) => {
      await locked.now();
      await database.withWriterLock((next) => next.now());
      await locked.write(toWrites("CREATE TABLE late (n INTEGER)"));
    });
    await expect(stalled).rejects.toEqual(matchBeforehandError("storage"));
    expect(await database.select("SELECT to_regclass('late')", [[]])).toEqual([[[null]]]);
  });

  test("a role that cannot create tables gets a permission error", async () => {
    const [server, url] = [await getPostgresServer(), await createPostgresDatabase()];
    await server.query("CREATE ROLE guest LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC", url);
    const database = await openTestDatabase(url.replace("postgres@", "guest@"));
    await expect(database.write(toWrites("CREATE TABLE t (n INTEGER)"))).rejects.toEqual(
      matchBeforehandError("storage", "permission denied"),
    );
  });

  test.each([openPostgres, openPostgresSnapshot])("no error of %o quotes the password", async (open) => {
    const address = `127.0.0.1:${(await getPostgresServer()).port}`;
    for (const url of [
      `postgres://unknown:hunter2@${address}/postgres`,
      `postgres://postgres:hunter2@${address}/absent`,
      `postgres://postgres:hunter2@${address}x/postgres`,
      `postgres://${address}/hunter2@${address}/postgres`,
      `postgres://${address}/absent?password=hunter2`,
      `mysql://postgres:hunter2@${address}/postgres`,
    ]) {
      const error = await open(url).catch((error) => error);
      expect(error.name).toBe("BeforehandError");
      expect(inspect(error, { depth: 9, showHidden: true })).not.toContain("hunter2");
    }
  });
});
