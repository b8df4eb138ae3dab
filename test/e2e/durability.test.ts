import { expect, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { Connection } from "../../src/client/connection.ts";
import { parseStatement } from "../../src/core/scitt/statement.ts";
import { verifyConsistency, verifyReceipt } from "../../src/core/scitt/verify-receipt.ts";
import { toHex } from "../../src/util/bytes.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { computeNaiveRoot } from "../support/naive-tree.ts";
import { createTempDirectory, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement } from "../support/statements.ts";

/** In each round, the service is killed after it has issued this many receipts. */
const KILL_AFTER_RECEIPT_COUNTS = [1, 60, 7, 90, 25];
const SENDER_COUNT = 24;

test("repeated kills under load lose no acknowledged entry", async () => {
  const [data, signer] = [createTempDirectory(), await createTestSigner()];
  const [acknowledged, unacknowledged] = [[], []];
  let fingerprint = null;
  async function startService() {
    const service = await spawnService(data, "--rate-limit", "off");
    fingerprint ??= service.fingerprint;
    return { service, connection: await Connection.open(new Client(service.url), { fingerprint }) };
  }

  for (const receiptCount of KILL_AFTER_RECEIPT_COUNTS) {
    const { service, connection } = await startService();
    const targetCount = acknowledged.length + receiptCount;
    async function sendStatements() {
      for (;;) {
        const statement = await signSealedStatement(signer);
        const receipt = await connection.client.register(statement.bytes).catch((error) => error);
        if (receipt instanceof Error) {
          expect(receipt).toEqual(matchBeforehandError("unavailable", "no response"));
          return unacknowledged.push(statement);
        }
        if (acknowledged.push({ statement, receipt }) === targetCount) service.stop("SIGKILL");
      }
    }
    await Promise.all(Array.from({ length: SENDER_COUNT }, sendStatements));
    expect(await service.stop("SIGKILL")).toBeNull();
    expect(acknowledged.length).toBeGreaterThanOrEqual(targetCount);
  }

  // A statement that got no response is sent again, and is logged exactly once.
  const { service, connection } = await startService();
  const { client, trust } = connection;
  await connection.registerBatch(unacknowledged);
  const { entries, head: lastHead } = await connection.getHistory(unacknowledged[0]);
  expect(entries).toHaveLength(acknowledged.length + unacknowledged.length);
  const entriesByIndex = new Map(entries.map((entry) => [entry.inclusion.index, entry]));
  const leaves = [];
  for (let i = 0; i < lastHead.size; i++)
    leaves.push(entriesByIndex.get(i)?.statement ?? parseStatement(await client.getTransparentStatement(`${i}`)));
  const finalRoot = toHex(computeNaiveRoot(leaves.map(({ entry }) => entry)));

  const heads = new Map();
  for (const { statement, receipt } of acknowledged) {
    const inclusion = await verifyReceipt(receipt, statement.entry, trust);
    expect(toHex(entriesByIndex.get(inclusion.index).inclusion.receipt)).toBe(toHex(receipt));
    heads.set(inclusion.size, inclusion);
  }
  for (const head of heads.values()) {
    const { root } = await verifyConsistency(await client.getConsistencyReceipt(head.size, lastHead.size), head, trust);
    expect(toHex(root)).toBe(finalRoot);
  }
  const times = entries.map(({ inclusion }) => inclusion.time.getTime());
  expect(times).toEqual(times.toSorted((a, b) => a - b));

  for (const target of [service.url, data]) {
    const { from, size } = await new CliWorkspace().runJson(0, "audit", target, "--fingerprint", fingerprint);
    expect([from, size >= lastHead.size]).toEqual([0, true]);
  }
});
