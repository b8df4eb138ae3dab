import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { Client } from "../../src/client/client.ts";
import { Connection } from "../../src/client/connection.ts";
import { verifyReceipt } from "../../src/core/scitt/verify-receipt.ts";
import { toHex } from "../../src/util/bytes.ts";
import { CliWorkspace } from "./cli-workspace.ts";
import { createTestSigner, signSealedStatement } from "./statements.ts";

const SENDER_COUNT = 12;
const signer = await createTestSigner();

/** Sends a GET, or a POST of `statement`, with no retries. The returned status is 0 on a network error. */
export async function sendRequest({ url }, path, statement) {
  const postOptions = statement && {
    method: "POST",
    headers: { "content-type": "application/cose" },
    body: statement.bytes,
  };
  try {
    const response = await fetch(url + path, postOptions);
    const body = new Uint8Array(await response.arrayBuffer());
    return { status: response.status, retryAfter: response.headers.get("retry-after"), body };
  } catch {
    return { status: 0 };
  }
}

export const RETRYABLE_RESPONSE = { status: 503, retryAfter: expect.stringMatching(/^\d+$/) };

/** Registers statements until `stop()`. A failed request is retried on the next of `nodes`, which the caller may mutate. */
export function startLoad(nodes) {
  const [acknowledged, failures] = [[], []];
  let isRunning = true;
  async function runSender(attempt) {
    for (let statement = await signSealedStatement(signer); isRunning; attempt++) {
      const result = await sendRequest(nodes[attempt % nodes.length], "/entries", statement);
      if (result.status === 201) {
        acknowledged.push({ statement, receipt: result.body });
        statement = await signSealedStatement(signer);
      } else {
        failures.push(result);
        await sleep(20);
      }
    }
  }
  const senders = Array.from({ length: SENDER_COUNT }, (_, i) => runSender(i));
  return {
    acknowledged,
    failures,
    /** Waits for `count` more receipts. The default exceeds the number of requests that can be in flight. */
    async waitForReceipts(count = 3 * SENDER_COUNT) {
      const targetCount = acknowledged.length + count;
      await expect.poll(() => acknowledged.length, { timeout: 30_000 }).toBeGreaterThanOrEqual(targetCount);
    },
    async stop() {
      isRunning = false;
      await Promise.all(senders);
      for (const failure of failures) if (failure.status !== 0) expect(failure).toMatchObject(RETRYABLE_RESPONSE);
    },
  };
}

/** Expects that no acknowledged entry is lost or moved, that each tree size has one root, and that `audit` passes. */
export async function expectAcknowledgedEntriesDurable({ url, fingerprint }, acknowledged) {
  const { client, trust } = await Connection.open(new Client(url), { fingerprint });
  const roots = new Map();
  for (const { statement, receipt } of acknowledged) {
    const { size, root } = await verifyReceipt(receipt, statement.entry, trust);
    expect(roots.get(size) ?? toHex(root)).toBe(toHex(root));
    roots.set(size, toHex(root));
  }
  for (let from = 0; from < acknowledged.length; from += 1000) {
    const batch = acknowledged.slice(from, from + 1000);
    const receipts = await client.registerBatch(batch.map(({ statement }) => statement.bytes));
    expect(receipts.map(toHex)).toEqual(batch.map(({ receipt }) => toHex(receipt)));
  }
  expect(await new CliWorkspace().runJson(0, "audit", url, "--fingerprint", fingerprint)).toMatchObject({ ok: true });
}
