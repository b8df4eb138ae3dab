import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { openDatabase } from "../../src/apps/server/database.ts";
import { loadServiceKeys } from "../../src/apps/server/service-keys.ts";
import { PROFILES } from "../../src/apps/shared/profiles.ts";
import { Log } from "../../src/service/log/log.ts";
import { openPostgres } from "../../src/service/store/drivers/postgres/database.ts";
import { FAIL_IF_MOVED } from "../../src/service/store/signing-block.ts";
import { SqlStore } from "../../src/service/store/sql-store.ts";
import { BeforehandError } from "../../src/util/errors.ts";
import { expectAcknowledgedEntriesDurable, RETRYABLE_RESPONSE, sendRequest, startLoad } from "../support/load.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { createPostgresDatabase, describePostgres, getPostgresServer } from "../support/postgres.ts";
import { createTempDirectory, spawnCluster, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement, signSealedStatements } from "../support/statements.ts";

const signer = await createTestSigner();

describePostgres("a cluster loses no acknowledged entry", () => {
  test("when its nodes are killed one after another under load", async () => {
    const { nodes, spawnNode } = await spawnCluster(3);
    const traffic = startLoad(nodes);
    for (const [i, node] of nodes.entries()) {
      await traffic.waitForReceipts();
      await node.stop("SIGKILL");
      await traffic.waitForReceipts();
      nodes[i] = await spawnNode();
    }
    await traffic.stop();
    await expectAcknowledgedEntriesDurable(nodes[0], traffic.acknowledged);
    await Promise.all(nodes.map((node) => node.stop()));
  });

  test("when a node is paused while it has the writer lock, and resumed", async () => {
    const { nodes, databaseUrl } = await spawnCluster(2);
    const [paused, other] = nodes;
    const [stale, concurrent] = await signSealedStatements(signer, 2);
    const database = await openPostgres(databaseUrl);
    // The node is stopped while it waits for this lock, so it acquires the lock next.
    const { response } = await database.withWriterLock(async (transaction) => {
      await transaction.now();
      const response = sendRequest(paused, "/entries", stale);
      const countLockWaiters = async () => {
        await transaction.select("SELECT pg_stat_clear_snapshot()", [[]]);
        const sql = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory' AND query LIKE '%subject_key%'";
        return (await transaction.select(sql, [[]])).flat().length;
      };
      await expect.poll(countLockWaiters, { timeout: 30_000 }).toBeGreaterThan(0);
      process.kill(paused.pid, "SIGSTOP");
      return { response };
    });
    await database.close();

    const first = await sendRequest(other, "/entries", concurrent);
    expect(first.status).toBe(201);
    process.kill(paused.pid, "SIGCONT");
    expect(await response).toMatchObject(RETRYABLE_RESPONSE);
    const second = await sendRequest(paused, "/entries", stale);
    await expectAcknowledgedEntriesDurable(paused, [
      { statement: concurrent, receipt: first.body },
      { statement: stale, receipt: second.body },
    ]);
    await Promise.all(nodes.map((node) => node.stop()));
  });

  test("when connections are dropped, and PostgreSQL crashes", async () => {
    const [server, { nodes }] = [await getPostgresServer(), await spawnCluster(2)];
    const traffic = startLoad(nodes);
    for (let disconnectCount = 0; disconnectCount < 5; disconnectCount++) {
      await traffic.waitForReceipts();
      await server.query(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'beforehand'",
      );
    }
    await traffic.waitForReceipts();
    await server.crash();
    for (const path of ["/entries/0", "/entries/0/statement", "/history?iss=x", "/checkpoint", "/policy"]) {
      expect(await sendRequest(nodes[0], path), path).toMatchObject(RETRYABLE_RESPONSE);
    }
    await server.start();
    await traffic.waitForReceipts();
    await traffic.stop();
    expect(traffic.failures.filter(({ status }) => status === 0)).toEqual([]);
    await expectAcknowledgedEntriesDurable(nodes[1], traffic.acknowledged);
    expect(await Promise.all(nodes.map((node) => node.stop()))).toEqual([0, 0]);
  });
});

// prlimit is Linux-only. The file size limit simulates a full disk, and affects only this process.
test.runIf(process.platform === "linux")("a full disk causes 503, and SQLite recovers without a restart", async () => {
  const service = await spawnService(undefined, "--rate-limit", "off");
  const limitFileSize = (bytes) => execFileSync("prlimit", [`--pid=${service.pid}`, `--fsize=${bytes}:`]);
  const traffic = startLoad([service]);
  await traffic.waitForReceipts();
  limitFileSize(0);
  await expect.poll(() => traffic.failures.length, { timeout: 30_000 }).toBeGreaterThan(20);
  expect(await sendRequest(service, "/entries", await signSealedStatement(signer))).toMatchObject(RETRYABLE_RESPONSE);
  expect(await sendRequest(service, "/entries/1")).toMatchObject({ status: 200 });
  await traffic.stop();
  expect(await sendRequest(service, "/readyz")).toMatchObject(RETRYABLE_RESPONSE);
  limitFileSize("unlimited");
  expect(await sendRequest(service, "/readyz")).toMatchObject({ status: 200 });
  expect(await sendRequest(service, "/entries", await signSealedStatement(signer))).toMatchObject({ status: 201 });
  await expectAcknowledgedEntriesDurable(service, traffic.acknowledged);
});

/** Defines tests that inject faults inside a node, then serve and audit the resulting store. */
function defineInjectedFaultTests(createDatabaseUrl) {
  async function expectRecovery(injectFault) {
    const [data, databaseUrl] = [createTempDirectory(), await createDatabaseUrl()];
    const database = await openDatabase({ data, databaseUrl });
    const keys = await loadServiceKeys(join(data, "keys"), false);
    const acknowledged = [];
    const register = async (log, statement) =>
      acknowledged.push({ statement, ...(await log.register(statement.bytes)) });
    await injectFault(database, { keys, profiles: PROFILES }, register);
    await database.close();
    const service = await spawnService(data, ...(databaseUrl ? ["--database-url", databaseUrl] : []));
    await expectAcknowledgedEntriesDurable(service, acknowledged);
    await service.stop();
  }

  test.each(["lost", "persisted despite the error"])("each write fails once, and is %s", (failureMode) =>
    expectRecovery(async (database, options, register) => {
      const failedWrites = new Set();
      const withWriteFailures = (healthyDatabase) => ({
        ...healthyDatabase,
        close: async () => {},
        withWriterLock:
          healthyDatabase.withWriterLock &&
          ((work) => healthyDatabase.withWriterLock((transaction) => work(withWriteFailures(transaction)))),
        async write(writes) {
          const { sql, rows } = writes.find((write) => write !== FAIL_IF_MOVED);
          const name = `${sql} ${rows[0]?.[0]}`;
          if (failedWrites.has(name)) return healthyDatabase.write(writes);
          failedWrites.add(name);
          if (failureMode !== "lost") await healthyDatabase.write(writes);
          throw new BeforehandError("storage", "the write failed");
        },
      });
      async function retryOnInjectedFailure(step) {
        const before = failedWrites.size;
        return step().catch((error) =>
          failedWrites.size > before ? retryOnInjectedFailure(step) : Promise.reject(error),
        );
      }

      const store = await retryOnInjectedFailure(() => SqlStore.open(withWriteFailures(database)));
      const log = await retryOnInjectedFailure(() => Log.open({ ...options, store }));
      for (const statement of await signSealedStatements(signer, 2)) {
        await retryOnInjectedFailure(() => register(log, statement));
        while (await retryOnInjectedFailure(() => log.indexer.step()));
      }
      // Two writes migrate and one initializes. Each statement adds a commit and an epoch's save, registration and
      // mark.
      expect([failedWrites.size, (await log.reader.getHead()).size]).toEqual([11, 5]);
    }),
  );

  test("a log is not ready while writes fail, and recovers without a registration", () =>
    expectRecovery(async (database, options, register) => {
      let isFull = false;
      const withFullDisk = (inner) => ({
        ...inner,
        withWriterLock:
          inner.withWriterLock && ((work) => inner.withWriterLock((transaction) => work(withFullDisk(transaction)))),
        write: (writes) => (isFull ? Promise.reject(new Error("the disk is full")) : inner.write(writes)),
      });
      const log = await Log.open({ ...options, store: await SqlStore.open(withFullDisk(database)) });
      const [first, second] = await signSealedStatements(signer, 2);
      for (const statement of [first, second]) {
        isFull = true;
        await expect(register(log, statement)).rejects.toMatchObject({ code: "storage" });
        await expect(log.checkReady()).rejects.toEqual(matchBeforehandError("storage", "rejecting writes"));
        isFull = false;
        await log.checkReady();
      }
      expect((await log.reader.getHead()).size).toBe(1);
      await register(log, first);
    }));

  test("the clock steps backward by a small and a large amount", () =>
    expectRecovery(async (database, options, register) => {
      const store = await SqlStore.open(database);
      let clockLagMs = 0;
      const log = await Log.open({ ...options, store, clock: async () => (await store.clock()) - clockLagMs });
      const [first, second, third] = await signSealedStatements(signer, 3);
      await register(log, first);
      const { time } = await log.reader.getHead();
      clockLagMs = 300;
      await register(log, second);
      expect((await log.reader.getHead()).time).toBeGreaterThanOrEqual(time);
      clockLagMs = 600_000;
      await expect(register(log, third)).rejects.toEqual(matchBeforehandError("unavailable", "behind its last commit"));
      clockLagMs = 0;
      await register(log, third);
    }));
}

describe("on SQLite", () => defineInjectedFaultTests(() => undefined));
describePostgres("on PostgreSQL", () => defineInjectedFaultTests(createPostgresDatabase));
