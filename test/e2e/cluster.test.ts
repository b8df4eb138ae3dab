import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { Client } from "../../src/client/client.ts";
import { Connection } from "../../src/client/connection.ts";
import { signNextChange } from "../../src/client/policy.ts";
import { readKeyFile } from "../../src/platform/key-file.ts";
import { openPostgres } from "../../src/service/store/drivers/postgres/database.ts";
import { SqlStore } from "../../src/service/store/sql-store.ts";
import { toHex } from "../../src/util/bytes.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { expectAcknowledgedEntriesDurable, startLoad } from "../support/load.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { createPostgresDatabase, describePostgres, getPostgresServer } from "../support/postgres.ts";
import { generateLogKeys, openService, spawnCluster, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement, signSealedStatements } from "../support/statements.ts";

const signer = await createTestSigner();
const PASSWORD = "hunter2";

describePostgres("three nodes that start together", () => {
  let [cluster, nodeA, nodeB, nodeC] = [];
  beforeAll(async () => {
    cluster = await spawnCluster(3, `?password=${PASSWORD}`);
    const [{ fingerprint }] = cluster.nodes;
    [nodeA, nodeB, nodeC] = await Promise.all(
      cluster.nodes.map(({ url }) => Connection.open(new Client(url, { retryTimeoutMs: 0 }), { fingerprint })),
    );
  });

  test("a receipt from one node resolves immediately on another, and a duplicate gets that receipt on any node", async () => {
    const statement = await signSealedStatement(signer);
    const registered = await Promise.all([nodeA, nodeB, nodeC].map((node) => node.register(statement)));
    const fetched = await nodeC.client.getReceipt(`${registered[0].inclusion.index}`);
    expect(registered.map(({ inclusion }) => toHex(inclusion.receipt))).toEqual(Array(3).fill(toHex(fetched)));
  });

  test("a predecessor is recognized on every node, and each node proves the complete history", async () => {
    const first = await signSealedStatement(signer, { sub: "chain" });
    const second = await signSealedStatement(signer, { sub: "chain", after: first });
    await expect(nodeB.register(second)).rejects.toEqual(matchBeforehandError("rejected"));
    await nodeA.register(first);
    await nodeB.register(second);
    for (const node of [nodeC, nodeA, nodeB]) expect((await node.getHistory(first)).entries).toHaveLength(2);
  });

  test("a policy change through one node applies to the next statement on the others", async () => {
    const root = await readKeyFile(join(cluster.data, "keys/root.jwk"));
    const admissionRules = { profiles: ["prml"], contentTypes: [] };
    for (const didKey of [false, true]) {
      await nodeA.register(
        await signNextChange(nodeA, { action: "admit", admits: { ...admissionRules, didKey } }, root),
      );
      for (const node of [nodeB, nodeC]) {
        const outcome = await node.register(await signSealedStatement(signer)).catch((error) => error);
        expect(outcome).toEqual(
          didKey ? expect.objectContaining({ inclusion: expect.anything() }) : matchBeforehandError("rejected"),
        );
      }
    }
  });

  test("a token is valid on every node until it is revoked", async () => {
    const workspace = new CliWorkspace(undefined, { BEFOREHAND_DATABASE_URL: cluster.databaseUrl });
    const { token } = await workspace.runJson(0, "token", "create", "platform");
    const getStatuses = () =>
      Promise.all(
        cluster.nodes.map(async ({ url }) => {
          const { status } = await fetch(`${url}/entries/0`, { headers: { authorization: `Bearer ${token}` } });
          return status;
        }),
      );
    expect(await getStatuses()).toEqual([200, 200, 200]);
    await workspace.runExpectingExit(0, "token", "revoke", "platform");
    expect(await getStatuses()).toEqual([401, 401, 401]);
    expect(
      await workspace.runExpectingExit(2, "token", "list", "--database-url", await createPostgresDatabase()),
    ).toContain("there is no log");
  });

  test("lock contention delays requests and rejects none", async () => {
    const traffic = startLoad(cluster.nodes);
    await traffic.waitForReceipts(300);
    await traffic.stop();
    expect(traffic.failures).toEqual([]);
    await expectAcknowledgedEntriesDurable(cluster.nodes[1], traffic.acknowledged);
  });

  test("the database passes audit", async () => {
    const flags = ["--database-url", cluster.databaseUrl, "--fingerprint", cluster.nodes[0].fingerprint];
    expect(await new CliWorkspace().runJson(0, "audit", ...flags)).toMatchObject({ ok: true });
  });

  test("a node with different keys is rejected", async () => {
    await expect(spawnService(undefined, "--database-url", cluster.databaseUrl)).rejects.toThrow("lacks the");
  });

  test("nodes write the latest head to their head file, and no password to their logs", async () => {
    await Promise.all(cluster.nodes.map((node) => node.stop()));
    const [[size]] = await (await getPostgresServer()).query("SELECT MAX(size)::int FROM commits", cluster.databaseUrl);
    expect(JSON.parse(readFileSync(join(cluster.data, "keys/head.json"), "utf8"))).toMatchObject({ size });
    for (const node of cluster.nodes) expect(node.getOutput()).not.toContain(PASSWORD);
    await expect(spawnService(cluster.data, "--database-url", await createPostgresDatabase())).rejects.toThrow(
      "would fork",
    );
  });
});

describePostgres("a node", () => {
  async function openNode(url, keys) {
    const store = await SqlStore.open(await openPostgres(url));
    onTestFinished(() => store.close());
    return openService({ store, keys });
  }

  test("that loses the race for entry 0 joins the other node's log", async () => {
    const [url, keys] = [await createPostgresDatabase(), await generateLogKeys()];
    const nodes = await Promise.all([1, 2, 3].map(() => openNode(url, keys)));
    expect(await Promise.all(nodes.map(({ getLogSize }) => getLogSize()))).toEqual([1, 1, 1]);
  });

  test("timestamps commits with the database's clock, not its own", async () => {
    const startedAt = Date.now();
    vi.useFakeTimers({ now: startedAt - 3_600_000, toFake: ["Date"] });
    onTestFinished(() => vi.useRealTimers());
    const { log } = await openNode(await createPostgresDatabase());
    await log.register((await signSealedStatement(signer)).bytes);
    expect((await log.reader.getHead()).time).toBeGreaterThanOrEqual(startedAt);
  });

  test("stops signing after a database rollback, even once the log has regrown", async () => {
    const url = await createPostgresDatabase();
    const { log, keys } = await openNode(url);
    const [lost, next, ...others] = await signSealedStatements(signer, 4);
    await log.register(lost.bytes);
    await (await getPostgresServer()).query(
      "DELETE FROM entries WHERE idx > 0; DELETE FROM commits WHERE first > 0",
      url,
    );
    await expect(log.register(next.bytes)).rejects.toEqual(matchBeforehandError("storage", "would fork"));
    await (await openNode(url, keys)).log.registerAll(others.map(({ bytes }) => bytes));
    await expect(log.register(next.bytes)).rejects.toEqual(matchBeforehandError("storage", "would fork"));
  });
});
