import { execFile, execFileSync, spawnSync } from "node:child_process";
import { cpSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { Connection } from "../../src/client/connection.ts";
import { sha256Hex } from "../../src/core/crypto/primitives.ts";
import { selectRows } from "../../src/service/store/database.ts";
import { openSqlite, openSqliteReadOnly } from "../../src/service/store/drivers/sqlite/database.ts";
import { openSqliteSnapshot } from "../../src/service/store/drivers/sqlite/snapshot.ts";
import { getSchemaVersion, MIGRATIONS, migrate } from "../../src/service/store/migrations.ts";
import { SqlStore } from "../../src/service/store/sql-store.ts";
import { BeforehandError } from "../../src/util/errors.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { expectAcknowledgedEntriesDurable, RETRYABLE_RESPONSE, sendRequest } from "../support/load.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { CLI_PATH, createTempDirectory, openService, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement, signSealedStatements } from "../support/statements.ts";

const signer = await createTestSigner();
const isLinux = process.platform === "linux";
const POLL_OPTIONS = { timeout: 30_000 };

/** Returns the name, modification time and hash of each file in `directory`. */
function describeFiles(directory) {
  return readdirSync(directory, { withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ name }) => [name, statSync(join(directory, name)).mtimeMs, sha256Hex(readFileSync(join(directory, name)))]);
}

function copyDirectory(source) {
  const copy = join(createTempDirectory(), "a #name? with 100%");
  cpSync(source, copy, { recursive: true });
  return copy;
}

describe("a log", () => {
  const directories = {};
  let [fingerprint, size] = [];
  const acknowledged = [];
  beforeAll(async () => {
    const service = await spawnService();
    ({ fingerprint } = service);
    for (const statement of await signSealedStatements(signer, 3)) {
      acknowledged.push({ statement, receipt: (await sendRequest(service, "/entries", statement)).body });
    }
    // Reading a history indexes every entry, so the log then stops growing.
    await sendRequest(service, `/history?iss=${acknowledged[0].statement.iss}`);
    ({ size } = await (await fetch(`${service.url}/healthz`)).json());
    await service.stop("SIGKILL");
    directories.crashed = copyDirectory(service.data);
    directories["copied without -shm"] = copyDirectory(service.data);
    rmSync(join(directories["copied without -shm"], "log.sqlite-shm"));
    await (await openSqlite(join(service.data, "log.sqlite"))).close();
    directories.stopped = service.data;
  });
  const STATES = ["stopped", "crashed", "copied without -shm"];

  test.each(STATES)("that is %s passes a full audit, and no file changes", async (state) => {
    const directory = directories[state];
    const before = describeFiles(directory);
    expect(before.some(([name]) => name.endsWith("-wal"))).toBe(state !== "stopped");
    expect(await new CliWorkspace().runJson(0, "audit", directory, "--fingerprint", fingerprint)).toMatchObject({
      ok: true,
      size,
    });
    const snapshot = openSqliteSnapshot(join(directory, "log.sqlite"));
    expect((await Array.fromAsync(snapshot.readRows("entries")).finally(snapshot.close)).flat()).toHaveLength(size);
    expect(describeFiles(directory)).toEqual(before);
  });

  // prlimit is Linux-only. A file size limit of 0 fails every write, including in the temporary directory.
  test.runIf(isLinux).each(["stopped", "crashed"])("that is %s audits when no file can be written", async (state) => {
    const command = ["--fsize=0", process.execPath, CLI_PATH, "audit", directories[state], "--json"];
    const { stdout } = await promisify(execFile)("prlimit", command, { env: new CliWorkspace().env });
    expect(JSON.parse(stdout)).toMatchObject({ ok: true, size });
  });

  const canMount = isLinux && spawnSync("unshare", ["-rm", "true"]).status === 0;
  test.runIf(canMount).each(STATES)("that is %s audits on a read-only mount", async (state) => {
    const script = 'mount --bind -o ro "$0" "$0" && ! test -w "$0" && exec "$@" "$0"';
    const command = ["-rm", "sh", "-c", script, directories[state], process.execPath, CLI_PATH, "audit", "--json"];
    const { stdout } = await promisify(execFile)("unshare", command, { env: new CliWorkspace().env });
    expect(JSON.parse(stdout)).toMatchObject({ ok: true, size });
  });

  test.runIf(isLinux).each(["stopped", "crashed"])(
    "that is %s starts on a full disk, serves reads, and accepts writes once there is space",
    async (state) => {
      const data = copyDirectory(directories[state]);
      // The service inherits this process's limit, which is large enough for the head files but not for a database
      // page.
      const limitFileSize = (pid, bytes) => execFileSync("prlimit", [`--pid=${pid}`, `--fsize=${bytes}:`]);
      limitFileSize(process.pid, 1024);
      const service = await spawnService(data).finally(() => limitFileSize(process.pid, "unlimited"));

      const connection = await Connection.open(new Client(service.url, { retryTimeoutMs: 0 }), { fingerprint });
      expect((await connection.getHistory(acknowledged[0].statement)).entries).toHaveLength(3);
      expect(await sendRequest(service, "/checkpoint")).toMatchObject({ status: 200 });
      await expectAcknowledgedEntriesDurable(service, acknowledged);
      const statement = await signSealedStatement(signer);
      expect(await sendRequest(service, "/entries", statement)).toMatchObject(RETRYABLE_RESPONSE);

      limitFileSize(service.pid, "unlimited");
      await expect.poll(async () => (await sendRequest(service, "/entries", statement)).status, POLL_OPTIONS).toBe(201);
      await expectAcknowledgedEntriesDurable(service, acknowledged);
      expect(await service.stop()).toBe(0);
      expect(await new CliWorkspace().runJson(0, "audit", data)).toMatchObject({ ok: true });
    },
  );
});

test("an empty file is not a log, and stays empty", async () => {
  const directory = createTempDirectory();
  writeFileSync(join(directory, "log.sqlite"), "");
  const before = describeFiles(directory);
  expect(await new CliWorkspace().runExpectingExit(2, "audit", directory)).toContain("there is no log");
  expect(describeFiles(directory)).toEqual(before);
});

test.each(readdirSync("test/fixtures"))("a log from release %s audits without being migrated", async (release) => {
  const directory = copyDirectory(`test/fixtures/${release}/log`);
  const before = describeFiles(directory);
  expect(await new CliWorkspace().runJson(0, "audit", directory)).toMatchObject({
    ok: true,
    registryEvents: expect.any(Number),
  });
  const database = openSqliteReadOnly(join(directory, "log.sqlite"));
  onTestFinished(() => database.close());
  const version = await getSchemaVersion(database);
  await migrate(database, [...MIGRATIONS, ["CREATE TABLE later (n)"]]);
  expect(await getSchemaVersion(database)).toBe(version);
  expect(describeFiles(directory)).toEqual(before);
});

test("when a writer starts on a stopped database, a reader follows it and a snapshot fails", async () => {
  const path = join(createTempDirectory(), "log.sqlite");
  async function writeAndClose(sql) {
    const writer = await openSqlite(path);
    await writer.write([{ sql, rows: [[]] }]).finally(writer.close);
  }
  await writeAndClose("CREATE TABLE t AS SELECT 1");
  const [reader, snapshot] = [openSqliteReadOnly(path), openSqliteSnapshot(path)];
  onTestFinished(() => Promise.all([reader.close(), snapshot.close()]));
  expect(await selectRows(reader, "SELECT * FROM t")).toEqual([[1]]);
  await writeAndClose("INSERT INTO t VALUES (2)");
  expect(await selectRows(reader, "SELECT * FROM t")).toEqual([[1], [2]]);
  await expect(Array.fromAsync(snapshot.readRows("t"))).rejects.toEqual(
    matchBeforehandError("unavailable", "during the read"),
  );
});

test("when the index cannot be written, a history is served only if it is complete and correctly dated", async () => {
  const database = await openSqlite(join(createTempDirectory(), "log.sqlite"));
  onTestFinished(() => database.close());
  const diskFull = new BeforehandError("storage", "database or disk is full");
  let [now, isFull] = [Date.now(), false];
  const write = (writes) => (isFull ? Promise.reject(diskFull) : database.write(writes));
  const store = await SqlStore.open({ ...database, write });
  const { log, client, trust } = await openService({ store, clock: () => now });
  const getHistory = ({ iss, sub }) => client.getHistory({ iss, sub }, trust);
  const [indexed, unindexed] = [
    await signSealedStatement(signer, { sub: "a" }),
    await signSealedStatement(signer, { sub: "b" }),
  ];
  await log.register(indexed.bytes);
  await log.indexer.step();
  const indexTime = new Date(now - (now % 1000));
  await log.register(unindexed.bytes);

  isFull = true;
  now += 60_000;
  const { entries, asOf, head } = await getHistory(indexed);
  expect([entries.length, asOf, head.time]).toEqual([1, { size: 2, time: indexTime }, indexTime]);
  await expect(getHistory(unindexed)).rejects.toEqual(
    matchBeforehandError("unavailable", "index could not be written"),
  );
  now += 200_000;
  await expect(getHistory(indexed)).rejects.toEqual(matchBeforehandError("unavailable", "index could not be written"));
  isFull = false;
  expect((await getHistory(unindexed)).entries).toHaveLength(1);
});
