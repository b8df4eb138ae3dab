import { expect, test, vi } from "vitest";
import { matchBeforehandError } from "../../test/support/matchers.ts";
import { generateLogKeys, openService } from "../../test/support/service.ts";
import { createTestSigner, signSealedStatements } from "../../test/support/statements.ts";
import { verifyPolicyChain } from "../core/scitt/policy-chain.ts";
import { parseStatement, signStatement } from "../core/scitt/statement.ts";
import { attachReceipts, getReceipts } from "../core/scitt/transparent.ts";
import { verifyStatement } from "../core/scitt/verify-statement.ts";
import { joinBytes } from "../util/bytes.ts";
import { Client } from "./client.ts";
import { Connection } from "./connection.ts";
import { signNextChange } from "./policy.ts";

const [trustedService, otherService] = [await openService(), await openService()];
const { fingerprint } = trustedService.log;
const openConnection = (options, client = trustedService.client) => Connection.open(client, options);
const createPinnedTrust = ({ trust }, ...urls) => ({ services: [{ ...trust.services[0], urls }] });
const [statement, other] = await signSealedStatements(await createTestSigner(), 2);

/** Returns a client for `trustedService` whose requests to `path` receive `body` instead. */
function createMockService(path, body) {
  const fetch = (url, init) => (url.endsWith(path) ? new Response(body) : trustedService.app.request(url, init));
  return new Client(trustedService.client.url, { fetch });
}

test("an unknown service is rejected, unless the confirm callback accepts it", async () => {
  await expect(openConnection({})).rejects.toEqual(matchBeforehandError("untrusted", fingerprint));
  await expect(openConnection({ trust: otherService.trust, confirm: async () => false })).rejects.toEqual(
    matchBeforehandError("untrusted"),
  );
  const confirm = vi.fn(() => true);
  expect((await openConnection({ confirm })).service).toMatchObject({ fingerprint, urls: [trustedService.client.url] });
  expect(confirm.mock.calls).toMatchObject([[{ fingerprint }]]);
});

test.each([
  ["its fingerprint", { fingerprint: fingerprint.toUpperCase() }],
  ["a pin at this address", { trust: createPinnedTrust(trustedService, trustedService.client.url) }],
  ["a pin at another address", { trust: createPinnedTrust(trustedService, "https://old.example") }],
  [
    "its receipt key alone",
    { trust: { services: [{ urls: [], keys: [{ purpose: "receipt", key: trustedService.keys.receipt.publicKey }] }] } },
  ],
])("a service is identified by %s", async (_, options) => {
  expect((await openConnection(options)).service.fingerprint).toBe(fingerprint);
});

test.each([
  [
    "another fingerprint",
    { fingerprint: otherService.log.fingerprint },
    matchBeforehandError("untrusted", `not ${otherService.log.fingerprint}`),
  ],
  ["an empty fingerprint", { fingerprint: "" }, matchBeforehandError("usage", "not a fingerprint")],
  [
    "a changed fingerprint",
    { trust: createPinnedTrust(otherService, trustedService.client.url) },
    matchBeforehandError("untrusted", "was pinned as"),
  ],
])("no confirmation overrides %s", (_, options, expected) => {
  return expect(openConnection({ ...options, confirm: () => true })).rejects.toEqual(expected);
});

test("a service that returns a trusted policy under its own receipt is rejected", async () => {
  const [[policy], [otherPolicy]] = [
    await trustedService.client.getPolicyStatements(),
    await otherService.client.getPolicyStatements(),
  ];
  const client = createMockService("/policy", attachReceipts(policy, getReceipts(parseStatement(otherPolicy))));
  await expect(openConnection({ fingerprint }, client)).rejects.toEqual(matchBeforehandError("untrusted"));
});

test("registering returns a Transparent Statement, and the history then contains it", async () => {
  const connection = await openConnection({ fingerprint });
  const registered = await connection.register(statement);
  const { index } = await verifyStatement(registered.statement, trustedService.trust);
  expect((await connection.getHistory(statement)).entries).toMatchObject([{ inclusion: { index } }]);
});

test("a receipt is checked before it is returned, against this service alone", async () => {
  const trust = { services: [...trustedService.trust.services, ...otherService.trust.services] };
  const [foreign, mismatchedReceipt] = [
    await otherService.client.register(statement.bytes),
    await trustedService.client.register(other.bytes),
  ];
  for (const [receipt, code] of [
    [foreign, "untrusted"],
    [mismatchedReceipt, "bad-proof"],
  ]) {
    await expect(
      (await openConnection({ trust }, createMockService("/entries", receipt))).register(statement),
    ).rejects.toEqual(matchBeforehandError(code));
  }
  const batchConnection = await openConnection(
    { trust },
    createMockService("/entries/batch", joinBytes([mismatchedReceipt, mismatchedReceipt])),
  );
  const [rejection, { inclusion }] = await batchConnection.registerBatch([statement, other]);
  expect([rejection, inclusion.receipt]).toEqual([
    matchBeforehandError("bad-proof"),
    new Uint8Array(mismatchedReceipt),
  ]);
});

test("a slow policy chain verification does not revert a concurrently applied key rotation", async () => {
  const next = await createTestSigner();
  const service = await openService({ keys: { ...(await generateLogKeys()), find: async () => next } });
  const connect = () => openConnection({ trust: service.trust }, service.client);
  const [operator, connection] = [await connect(), await connect()];
  const registerChange = async (action) => operator.register(await signNextChange(operator, action, service.keys.root));
  const iss = "https://evals.example";
  for (let i = 0; i < 10; i++)
    await registerChange({ action: "add-key", iss, key: (await createTestSigner()).publicKey });
  const longChain = await service.client.getPolicyStatements({ iss });
  await registerChange({ action: "rotate-service-key", purpose: "history", key: next.publicKey });
  const freshChain = await service.client.getPolicyStatements();

  await Promise.all([connection.applyPolicyStatements(longChain), connection.applyPolicyStatements(freshChain)]);
  expect(connection.service.keys.filter(({ purpose }) => purpose === "history")).toHaveLength(2);
});

test("a policy chain that could not be fetched is fetched again", async () => {
  const [service, issuer] = [await openService(), { signer: await createTestSigner(), iss: "https://evals.example" }];
  let isDown = true;
  const fetch = (url, init) => (isDown && url.includes("iss=") ? Response.error() : service.app.request(url, init));
  const connection = await openConnection({ trust: service.trust }, new Client(service.client.url, { fetch }));
  const enrollment = { action: "add-key", iss: issuer.iss, key: issuer.signer.publicKey };
  await connection.register(await signNextChange(connection, enrollment, service.keys.root));
  const claim = await signStatement(issuer, { sub: "s", payload: new Uint8Array(32) });
  await expect(connection.register(claim)).rejects.toEqual(matchBeforehandError("unavailable"));
  isDown = false;
  expect((await connection.register(claim)).inclusion.vouchedBy).toBe("enrolment");
});

test("a policy chain of more than 4096 statements is rejected", async () => {
  const [genesis] = await trustedService.client.getPolicyStatements();
  await expect(verifyPolicyChain(Array(4097).fill(genesis))).rejects.toEqual(
    matchBeforehandError("bad-proof", "more than 4096"),
  );
});
