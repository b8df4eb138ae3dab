import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { selectRows } from "../../src/service/store/database.ts";
import { openPostgres } from "../../src/service/store/drivers/postgres/database.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { expectAcknowledgedEntriesDurable, RETRYABLE_RESPONSE, sendRequest, startLoad } from "../support/load.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { describePostgres } from "../support/postgres.ts";
import { PostgresServer } from "../support/postgres-server.ts";
import { spawnRegistry } from "../support/registry.ts";
import { createTempDirectory, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement } from "../support/statements.ts";

const signer = await createTestSigner();
const POLL_OPTIONS = { timeout: 30_000 };
const SYNC_REP_WAITERS_SQL = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

const servers = [];
afterAll(() => Promise.all(servers.map((server) => server.remove())));

/** Starts a primary and a synchronous standby. `url` is for an unprivileged role that hides warnings by default. */
async function startPair() {
  const primary = await PostgresServer.create();
  servers.push(primary);
  await primary.query("CREATE ROLE service LOGIN; ALTER ROLE service SET client_min_messages = error");
  await primary.query("CREATE DATABASE log OWNER service");
  const standby = await primary.createStandby();
  servers.push(standby);
  await primary.setSetting("synchronous_standby_names", "*");
  await vi.waitUntil(
    async () => (await primary.query("SELECT FROM pg_stat_replication WHERE sync_state = 'sync'")).length,
    POLL_OPTIONS,
  );
  return {
    primary,
    standby,
    url: primary.getDatabaseUrl("log").replace("postgres@", "service@"),

    /** Waits until a COMMIT is waiting for the standby, then ends that wait. */
    async interruptCommit(method) {
      await expect.poll(() => primary.query(`SELECT 1 ${SYNC_REP_WAITERS_SQL}`), POLL_OPTIONS).not.toEqual([]);
      if (method !== "restart") return primary.query(`SELECT ${method}(pid) ${SYNC_REP_WAITERS_SQL}`);
      await primary.crash();
      await primary.start();
    },

    /** The promoted standby takes the primary's port, as it would take a virtual IP address. */
    async failOver() {
      await Promise.all([primary.crash(), standby.crash()]);
      await standby.start();
      await standby.query("SELECT pg_promote()");
      await standby.crash();
      await standby.start(`port=${primary.port}`);
    },
  };
}

async function expectCleanAudit(databaseUrl, { fingerprint }) {
  const report = await new CliWorkspace().runJson(
    0,
    "audit",
    "--database-url",
    databaseUrl,
    "--fingerprint",
    fingerprint,
  );
  expect(report).toMatchObject({ ok: true });
  return report;
}

/** Waits until the indexer has registered an epoch over the whole log, after which no background write occurs. */
function waitUntilIdle({ primary }) {
  const sql = "SELECT 1 FROM index_epochs WHERE idx = size AND idx = (SELECT MAX(idx) FROM entries)";
  return expect.poll(() => primary.query(sql, primary.getDatabaseUrl("log")), POLL_OPTIONS).toHaveLength(1);
}

describePostgres("two nodes on a primary with a synchronous standby", () => {
  let [pair, nodes] = [];
  const acknowledged = [];
  beforeAll(async () => {
    pair = await startPair();
    const data = createTempDirectory();
    const spawnNode = () => spawnService(data, "--database-url", pair.url, "--rate-limit", "off");
    nodes = await Promise.all([spawnNode(), spawnNode()]);
  }, 120_000);

  async function registerStatement(node, statement) {
    await expect.poll(async () => (await sendRequest(node, "/entries", statement)).status, POLL_OPTIONS).toBe(201);
    acknowledged.push({ statement, receipt: (await sendRequest(node, "/entries", statement)).body });
  }

  /** Leaves an entry that is committed on the primary only, and checks that no node discloses it. */
  async function commitWithoutStandby(method) {
    await waitUntilIdle(pair);
    await pair.standby.crash();
    const statement = await signSealedStatement(signer);
    const countEntries = async () =>
      (await pair.primary.query("SELECT COUNT(*)::int FROM entries", pair.primary.getDatabaseUrl("log")))[0][0];
    const index = await countEntries();
    const response = sendRequest(nodes[0], "/entries", statement);
    await pair.interruptCommit(method);
    expect(await response).toMatchObject(RETRYABLE_RESPONSE);
    await expect.poll(countEntries, POLL_OPTIONS).toBe(index + 1);

    const paths = [`/entries/${index}`, "/checkpoint", "/head", `/history?iss=${encodeURIComponent(statement.iss)}`];
    const requests = nodes.flatMap((node) => [
      sendRequest(node, "/entries", statement),
      ...paths.map((path) => sendRequest(node, path)),
    ]);
    for (const response of await Promise.all(requests)) expect(response).toMatchObject(RETRYABLE_RESPONSE);
    return statement;
  }

  test("contention causes no failed request", async () => {
    const traffic = startLoad(nodes);
    await traffic.waitForReceipts(100);
    await traffic.stop();
    expect(traffic.failures).toEqual([]);
    acknowledged.push(...traffic.acknowledged);
  });

  test("replicated entries stay readable while the standby is down", async () => {
    await waitUntilIdle(pair);
    const getStatuses = () => Promise.all(nodes.map(async (node) => (await sendRequest(node, "/entries/1")).status));
    expect(await getStatuses()).toEqual([200, 200]);
    await pair.standby.crash();
    expect(await getStatuses()).toEqual([200, 200]);
    await pair.standby.start();
  });

  test.each(["pg_cancel_backend", "pg_terminate_backend", "restart"])(
    "after %s, no signed data is returned until the standby has the commit",
    async (method) => {
      const statement = await commitWithoutStandby(method);
      await pair.standby.start();
      await registerStatement(nodes[1], statement);
    },
  );

  test("audit and backup read the standby, with a role that may only SELECT", async () => {
    const grant = "CREATE ROLE auditor LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO auditor";
    await pair.primary.query(grant, pair.primary.getDatabaseUrl("log"));
    await expect
      .poll(() => pair.standby.query("SELECT FROM pg_roles WHERE rolname = 'auditor'"), POLL_OPTIONS)
      .toHaveLength(1);
    const url = pair.standby.getDatabaseUrl("log").replace("postgres@", "auditor@");
    await expectCleanAudit(url, nodes[0]);
    const backup = createTempDirectory();
    await new CliWorkspace().runJson(0, "backup", backup, "--database-url", url, "--keys", join(nodes[0].data, "keys"));
    expect(await new CliWorkspace().runJson(0, "audit", backup)).toMatchObject({ ok: true });
  });

  test("a failover drops an unconfirmed commit, loses no acknowledged entry, and the nodes continue", async () => {
    const dropped = await commitWithoutStandby("pg_cancel_backend");
    await pair.failOver();
    // Another statement takes the dropped entry's index, so a receipt for that entry would have proved a fork.
    await registerStatement(nodes[0], await signSealedStatement(signer));
    await registerStatement(nodes[1], dropped);
    await expectAcknowledgedEntriesDurable(nodes[0], acknowledged);
    await expectCleanAudit(pair.url, nodes[0]);
    await Promise.all(nodes.map((node) => node.stop()));
  });
});

describePostgres("a synchronous standby", () => {
  let pair = null;
  beforeAll(async () => {
    pair = await startPair();
  }, 120_000);

  test("that is down leaves one waiting backend, and canceling it confirms nothing", async () => {
    const database = await openPostgres(pair.url);
    onTestFinished(() => database.close());
    const runSql = (sql) => database.write([{ sql, rows: [[]] }]);
    await runSql("CREATE TABLE t (n INTEGER)");
    await pair.standby.crash();
    const unconfirmed = matchBeforehandError("storage", "synchronous standby has not confirmed");
    await Promise.all([
      expect(runSql("INSERT INTO t VALUES (1)")).rejects.toEqual(unconfirmed),
      pair.interruptCommit("pg_cancel_backend"),
    ]);
    // Issues more reads than the pool has connections.
    const readConcurrently = () =>
      Promise.allSettled(Array.from({ length: 25 }, () => selectRows(database, "SELECT n FROM t")));
    const [results, canceled] = await Promise.all([readConcurrently(), pair.interruptCommit("pg_cancel_backend")]);
    expect(canceled).toHaveLength(1);
    expect(results.map(({ reason }) => reason)).toEqual(Array(25).fill(unconfirmed));
    await pair.standby.start();
    await expect.poll(() => selectRows(database, "SELECT n FROM t"), POLL_OPTIONS).toEqual([[1]]);
    await runSql("DROP TABLE t");
  });

  test("must confirm a PRE-GEN decision, which then survives a failover under load", async () => {
    const registry = await spawnRegistry({ store: ["--database-url", pair.url] });
    const fixture = await registry.createFixture();
    await pair.standby.crash();
    let responded = false;
    const decision = fixture.requestDecision().finally(() => {
      responded = true;
    });
    const rejection = expect(decision).rejects.toThrow("expected 503");
    const cancelWaits = async () =>
      (await pair.primary.query(`SELECT pg_cancel_backend(pid) ${SYNC_REP_WAITERS_SQL}`)) && responded;
    await expect.poll(cancelWaits, POLL_OPTIONS).toBe(true);
    await rejection;

    await pair.standby.start();
    const traffic = startLoad([registry.service]);
    await traffic.waitForReceipts();
    const { decision_id } = await fixture.requestDecision();
    await pair.failOver();
    await traffic.waitForReceipts();
    await traffic.stop();
    expect(await fixture.sendAsProvider(`GET /v1/audit/evidence/${decision_id}`)).toMatchObject({ status: 200 });
    await expectAcknowledgedEntriesDurable(registry.service, traffic.acknowledged);
    await expectCleanAudit(pair.url, registry.service);
    await registry.service.stop();
  });
});
