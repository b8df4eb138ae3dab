import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { prmlProfile } from "../../profiles/prml/profile.ts";
import { openDatabase } from "../../src/apps/server/database.ts";
import { startServer } from "../../src/apps/server/server.ts";
import { loadServiceKeys } from "../../src/apps/server/service-keys.ts";
import { getClaimPath } from "../../src/apps/web/paths.ts";
import { Client } from "../../src/client/client.ts";
import { Connection } from "../../src/client/connection.ts";
import { signNextChange } from "../../src/client/policy.ts";
import { sha256Hex } from "../../src/core/crypto/primitives.ts";
import { readChange, signChange } from "../../src/core/scitt/policy/change.ts";
import { isSameKey } from "../../src/core/scitt/service-key.ts";
import { parseStatement, signStatement } from "../../src/core/scitt/statement.ts";
import { createAdmitter } from "../../src/service/log/admission.ts";
import { Log } from "../../src/service/log/log.ts";
import { SqlStore } from "../../src/service/store/sql-store.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { postToApp, readProblemDetails } from "../support/http.ts";
import { expectAcknowledgedEntriesDurable, sendRequest } from "../support/load.ts";
import { createCa, createLeafCertificate } from "../support/pki.ts";
import { createTempDirectory, generateLogKeys, openService, spawnService } from "../support/service.ts";
import {
  createTestSigner,
  resignWithHeader,
  signSealedStatement,
  signSealedStatements,
} from "../support/statements.ts";

afterEach(() => void vi.useRealTimers());

const signer = await createTestSigner();
const UNKNOWN_LABEL = -70_000;

async function createPaddedStatement(byteCount) {
  return resignWithHeader((await signSealedStatement(signer)).bytes, signer, [
    [UNKNOWN_LABEL, new Uint8Array(byteCount)],
  ]);
}

test("a padded PRML header is rejected, alone and in a batch", async () => {
  const service = await spawnService();
  const padded = await createPaddedStatement(9000);
  expect(await sendRequest(service, "/entries", { bytes: padded })).toMatchObject({ status: 413 });
  const outcomes = await new Client(service.url).registerBatch([padded, await createPaddedStatement(7000)]);
  const rejection = { message: expect.stringContaining("the limit is 8192") };
  expect(outcomes).toMatchObject([rejection, expect.any(Uint8Array)]);
});

test("a certificate chain and long names do not count against the header limit", async () => {
  const dns = Array.from({ length: 250 }, (_, i) => `${"a".repeat(50)}${i}.example`);
  const leaf = await createLeafCertificate(await createCa(), { dns, uris: ["https://lab.example"] });
  const issuer = { signer: leaf.signer, iss: "https://lab.example", chain: leaf.chain };
  const statement = await signStatement(issuer, { sub: "é".repeat(8000), payload: new Uint8Array(32) });
  expect(statement.message.protectedBytes.length).toBeGreaterThan(28_000);
  expect(await createAdmitter([prmlProfile])([statement.bytes])).toMatchObject([{ exceededLimit: undefined }]);
});

test("a padded entry that predates the limit can be resubmitted, and passes audit", async () => {
  const data = createTempDirectory();
  const store = await SqlStore.open(await openDatabase({ data }));
  const keys = await loadServiceKeys(join(data, "keys"), false);
  const validateWithoutLimit = (statement) => ({
    ...prmlProfile.validateStatement(statement),
    exceededLimit: undefined,
  });
  const log = await Log.open({ store, keys, profiles: [{ ...prmlProfile, validateStatement: validateWithoutLimit }] });
  const statement = parseStatement(await createPaddedStatement(500_000));
  const { receipt } = await log.register(statement.bytes);
  await store.close();

  await expectAcknowledgedEntriesDurable(await spawnService(data), [{ statement, receipt }]);
});

test("a statement's bytes count against the rate limit, even if it is rejected", async () => {
  const service = await openService({ rateLimit: 200 });
  vi.useFakeTimers({ toFake: ["Date"] });
  const body = new Uint8Array(1_000_000);
  const responses = await Promise.all(Array.from({ length: 5 }, () => postToApp(service, body)));
  expect(responses.map(({ status }) => status)).toEqual([400, 400, 429, 429, 429]);
  vi.advanceTimersByTime(1000);
  expect((await postToApp(service, (await signSealedStatement(signer)).bytes)).status).toBe(201);
});

test("a batch with a statement that must be sent again gets Retry-After, and the client retries it", async () => {
  const [initialKeys, nextKeys] = [await generateLogKeys(), [await createTestSigner(), await createTestSigner()]];
  const findKey = async (key) => nextKeys.find(({ publicKey }) => isSameKey(publicKey, key));
  const service = await openService({ keys: { ...initialKeys, find: findKey } });
  const onWait = vi.fn();
  const client = new Client("http://localhost", { fetch: service.app.request, onWait });
  const connection = await Connection.open(client, { fingerprint: service.log.fingerprint });
  // A service key can change only once in a commit.
  const [action, nextAction] = nextKeys.map(({ publicKey: key }) => ({
    action: "rotate-service-key",
    purpose: "history",
    key,
  }));
  const first = await signNextChange(connection, action, initialKeys.root);
  const change = { ...readChange(first), ...nextAction, previous: sha256Hex(first.payload) };
  const rotations = [first, await signChange(change, { signer: initialKeys.root })];
  const outcomes = await client.registerBatch(
    [...rotations, await signSealedStatement(signer)].map(({ bytes }) => bytes),
  );
  expect(outcomes).toEqual(Array(3).fill(expect.any(Uint8Array)));
  expect([onWait.mock.calls, await service.getLogSize()]).toEqual([[[1, expect.stringContaining("again")]], 4]);
});

/** Starts a server whose log has one claim of 1,001 entries, which is one more than a bundle may have. */
async function startServerWithLongClaim(options) {
  const server = await startServer({ data: createTempDirectory(), port: 0, ...options });
  onTestFinished(server.close);
  const statements = await signSealedStatements(signer, 1001);
  await server.log.registerAll(statements.map(({ bytes }) => bytes));
  const { iss, sub } = statements[0];
  return { ...server, scope: { iss, sub } };
}

test("an oversized bundle is rejected without building a history", async () => {
  const { app, log, scope } = await startServerWithLongClaim();
  const shortClaim = await signSealedStatement(signer, { sub: "short" });
  await log.register(shortClaim.bytes);
  const getPageSpy = vi.spyOn(log.histories, "getPage");
  for (const path of [`/${getClaimPath(scope)}/bundle`, `/${getClaimPath(shortClaim)}/bundle?related=true`]) {
    expect((await app.request(path)).status).toBe(413);
  }
  expect(getPageSpy).not.toHaveBeenCalled();
  expect((await app.request(`/${getClaimPath(shortClaim)}/bundle`)).status).toBe(200);
  expect(getPageSpy).toHaveBeenCalledExactlyOnceWith({ iss: scope.iss, sub: "short" });
});

test("expensive reads exhaust only their own client's read quota", async () => {
  const { app, scope } = await startServerWithLongClaim({ rateLimit: 4, clientAddressHeader: "x-from" });
  vi.useFakeTimers({ toFake: ["Date"] });
  const getFromAddress = (address, path) => app.request(path, { headers: { "x-from": address } });
  const historyPath = `/history?${new URLSearchParams(scope)}`;
  const responses = await Promise.all([1, 2, 3].map(() => getFromAddress("192.0.2.1", historyPath)));
  expect(responses.map(({ status }) => status)).toEqual([200, 429, 429]);
  expect(await readProblemDetails(responses[1])).toMatchObject({ detail: expect.stringContaining("4 cost units") });

  expect((await postToApp({ app }, (await signSealedStatement(signer)).bytes, { "x-from": "192.0.2.1" })).status).toBe(
    201,
  );
  expect((await getFromAddress("192.0.2.2", "/entries/1")).status).toBe(200);
  vi.advanceTimersByTime(1000 * Number(responses[1].headers.get("retry-after")));
  expect((await getFromAddress("192.0.2.1", "/entries/1")).status).toBe(200);
});

test("under the default limit, a client that exceeds the read quota is throttled and not rejected", async () => {
  const { url, log, scope } = await startServerWithLongClaim();
  const client = new Client(url, { retryTimeoutMs: 0 });
  for (let i = 0; i < 25; i++) expect((await client.createHistoryPageSource(scope)()).length).toBeGreaterThan(500_000);
  expect(await new CliWorkspace().runJson(0, "audit", url, "--fingerprint", log.fingerprint)).toMatchObject({
    ok: true,
  });
});
