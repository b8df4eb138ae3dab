import { once } from "node:events";
import { request } from "node:http";
import { buffer } from "node:stream/consumers";
import { expect, test } from "vitest";
import { signManifest } from "../../profiles/prml/statement.ts";
import { Client } from "../../src/client/client.ts";
import { Connection } from "../../src/client/connection.ts";
import { MAX_STATEMENT_BYTES } from "../../src/core/scitt/statement.ts";
import { verifyReceipt } from "../../src/core/scitt/verify-receipt.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { createTempDirectory, spawnService } from "../support/service.ts";
import {
  createTestManifest,
  createTestSigner,
  flipBit,
  signSealedStatement,
  signSealedStatements,
} from "../support/statements.ts";

const signer = await createTestSigner();
const service = await spawnService(createTempDirectory(), "--rate-limit", "off");
const openConnection = ({ url, fingerprint }) =>
  Connection.open(new Client(url, { retryTimeoutMs: 0 }), { fingerprint });

/** Sends a POST's headers. The caller writes the body. */
function beginPost({ url }, headers) {
  const outgoing = request(`${url}/entries`, {
    method: "POST",
    headers: { "content-type": "application/cose", ...headers },
  });
  outgoing.flushHeaders();
  return outgoing;
}

test("a manifest and its amendment are registered, and returned as a history", async () => {
  const connection = await openConnection(service);
  const first = createTestManifest();
  const registered = [];
  for (const manifest of [first, createTestManifest({ prior_hash: first.digest, threshold: 0.5 })]) {
    registered.push(await connection.register(await signManifest(manifest, { signer }, { mode: "full" })));
  }
  const getIndexesAndTimes = (entries) => entries.map(({ inclusion: { index, time } }) => [index, time]);
  expect(getIndexesAndTimes((await connection.getHistory(registered[0].statement)).entries)).toEqual(
    getIndexesAndTimes(registered),
  );
});

test("among concurrent statements, only those with an invalid signature are rejected", async () => {
  const connection = await openConnection(service);
  const statements = [
    ...(await signSealedStatements(signer, 40)),
    ...(await signSealedStatements(await createTestSigner("P-256"), 40)),
  ];
  const sent = statements.map((s, i) => (i % 7 ? s : { ...s, bytes: flipBit(s.bytes, s.bytes.length - 10) }));
  const outcomes = await connection.registerBatch(sent);
  expect(outcomes).toMatchObject(
    sent.map((_, i) => (i % 7 ? { inclusion: {} } : matchBeforehandError("rejected", "signature"))),
  );
});

test("an oversized body is rejected before it is sent, and an aborted upload stores nothing", async () => {
  const client = new Client(service.url);
  const { size } = await client.getHealth();
  const oversized = beginPost(service, { "content-length": MAX_STATEMENT_BYTES + 1 });
  expect((await once(oversized, "response"))[0].statusCode).toBe(413);
  oversized.destroy();

  const { bytes } = await signSealedStatement(signer);
  const abortedRequest = beginPost(service, { "content-length": bytes.length + 1 });
  const rejected = service.waitForLogRecord("ended before its body");
  abortedRequest.on("error", () => undefined).write(bytes, () => abortedRequest.destroy());
  await rejected;
  expect((await client.getHealth()).size).toBe(size);
});

test("a chunked body is read, up to the same limit", async () => {
  const statuses = [];
  for (const body of [(await signSealedStatement(signer)).bytes, new Uint8Array(MAX_STATEMENT_BYTES + 1)]) {
    const [response] = await once(beginPost(service, {}).end(body), "response");
    statuses.push(response.resume().statusCode);
  }
  expect(statuses).toEqual([201, 413]);
});

test("a second process on the data directory is rejected, and the first keeps running", async () => {
  const rejected = await spawnService(service.data).catch((error) => error);
  expect(rejected).toMatchObject({ exit: 1, message: expect.stringContaining("another process is already using") });
  expect(
    (await (await openConnection(service)).register(await signSealedStatement(signer))).inclusion.index,
  ).toBeGreaterThan(0);
});

test("a shutdown completes the in-flight request, and the log persists across a restart", async () => {
  const first = await spawnService();
  const [{ trust }, { bytes, entry }] = [await openConnection(first), await signSealedStatement(signer)];
  const outgoing = beginPost(first, { "content-length": bytes.length, expect: "100-continue" });
  await once(outgoing, "continue");
  const [draining, exit] = [first.waitForLogRecord("draining"), first.stop()];
  await draining;
  const [response] = await once(outgoing.end(bytes), "response");
  const receipt = await buffer(response);
  expect([response.statusCode, await exit]).toEqual([201, 0]);

  const { index } = await verifyReceipt(receipt, entry, trust);
  const second = await spawnService(first.data);
  expect(receipt.equals(await new Client(second.url).getReceipt(`${index}`))).toBe(true);
});
