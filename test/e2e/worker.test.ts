import { generateKeyPairSync, randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import Sqlite from "better-sqlite3";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { getLocalKeyVariables, startWranglerDev } from "../../scripts/wrangler.ts";
import { HEADER } from "../../src/core/cose/labels.ts";
import { ALGORITHMS } from "../../src/core/crypto/algorithms.ts";
import { MAX_STATEMENT_BYTES } from "../../src/core/scitt/statement.ts";
import { verifyReceipt } from "../../src/core/scitt/verify-receipt.ts";
import { Client, Connection, importSigner, signNextChange, signStatement, verifyStatement } from "../../src/index.ts";
import { readKeyFile } from "../../src/platform/key-file.ts";
import { toHex } from "../../src/util/bytes.ts";
import { sleep } from "../../src/util/time.ts";
import { CliWorkspace, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { readProblemDetails } from "../support/http.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { createCa, createLeafCertificate } from "../support/pki.ts";
import { TestRegistry } from "../support/registry.ts";
import { createTempDirectory, spawnWorker } from "../support/service.ts";
import {
  createTestSigner,
  flipBit,
  resignWithHeader,
  signSealedStatement,
  signSealedStatements,
} from "../support/statements.ts";
import { testStoreContract } from "../support/store-contract.ts";
import { startLoopbackWitness } from "../support/witness.ts";
import { createDurableDatabaseFactory } from "../support/workerd.ts";

const POLL_OPTIONS = { timeout: 30_000, interval: 200 };
const signer = await createTestSigner();

const openConnection = ({ url, fingerprint }) =>
  Connection.open(new Client(url, { retryTimeoutMs: 0 }), { fingerprint });
const createOperator = (worker) => new CliWorkspace(worker, { BEFOREHAND_KEYS: join(worker.data, "keys") });
const postBody = ({ url }, body, headers = {}, path = "/entries") =>
  fetch(url + path, {
    method: "POST",
    body,
    duplex: "half",
    headers: { "content-type": "application/cose", ...headers },
  });
const createExpectedProblem = (status, detailText) => ({ status, detail: expect.stringContaining(detailText) });

const getLogDirectory = ({ data }) => join(data, "state/v3/do/beforehand-LogObject");

/** Returns the time of the object's next alarm, read from a copy of the file in which workerd stores it. */
function readAlarmTime(worker) {
  const copy = createTempDirectory();
  cpSync(getLogDirectory(worker), copy, { recursive: true });
  const database = new Sqlite(
    join(
      copy,
      readdirSync(copy).find((name) => /^[0-9a-f]{64}\.sqlite$/.test(name)),
    ),
  );
  const alarmTime = database.prepare("SELECT value FROM _cf_METADATA WHERE key = 1").pluck().get();
  database.close();
  return alarmTime;
}

describe("a Durable Object satisfies the store contract", async () =>
  testStoreContract(await createDurableDatabaseFactory()));

describe("on workerd", async () => {
  const worker = await spawnWorker();
  const connection = await openConnection(worker);
  const { client, trust } = connection;
  const operator = createOperator(worker);

  test("a claim is registered, amended and bundled, and verifies offline", async () => {
    const workspace = await CliWorkspace.createForEvaluator(worker, undefined, "P-256");
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    workspace.edit("0.75", "0.7");
    await workspace.runExpectingExit(0, "amend", MANIFEST_FILE);
    expect(await workspace.runJson(0, "history", MANIFEST_FILE)).toMatchObject({ complete: true, entries: [{}, {}] });
    await workspace.runExpectingExit(0, "bundle", MANIFEST_FILE);
    const auditor = await workspace.copy([`${MANIFEST_FILE}.bundle`], { BEFOREHAND_FINGERPRINT: worker.fingerprint });
    expect(await auditor.runExpectingExit(0, "verify", `${MANIFEST_FILE}.bundle`, "--observed", "0.72")).toContain(
      "PASS",
    );
  });

  test("a batch gets an outcome for each statement, and a duplicate gets its original receipt", async () => {
    const statements = (await signSealedStatements(signer, 999)).map(({ bytes }) => bytes);
    const [rejected, ...receipts] = await client.registerBatch([
      flipBit(statements[0], statements[0].length - 1),
      ...statements,
    ]);
    expect(rejected).toEqual(matchBeforehandError("rejected", "signature"));
    expect(receipts.filter((receipt) => receipt instanceof Uint8Array)).toHaveLength(999);
    expect(toHex(await client.register(statements[5]))).toBe(toHex(receipts[5]));
  });

  test("the largest statements fit in a row, and the largest batch fits in one RPC", async () => {
    const admissionRules = { profiles: ["prml"], contentTypes: ["text/plain"], didKey: true };
    const root = await readKeyFile(join(worker.data, "keys/root.jwk"));
    await connection.register(await signNextChange(connection, { action: "admit", admits: admissionRules }, root));
    const content = {
      payload: new Uint8Array(MAX_STATEMENT_BYTES - 1000),
      header: new Map([[HEADER.contentType, "text/plain"]]),
    };
    const largeStatements = await Promise.all(
      Array.from({ length: 8 }, async (_, i) => (await signStatement({ signer }, { ...content, sub: `${i}` })).bytes),
    );
    expect(await client.registerBatch(largeStatements)).toEqual(Array(8).fill(expect.any(Uint8Array)));
    expect((await postBody(worker, new Blob([largeStatements[0]]).stream())).status).toBe(201);
  });

  test("invalid requests are rejected with a specific error, and add no entry", async () => {
    const { bytes, iss } = await signSealedStatement(await createTestSigner());
    const forged = flipBit(bytes, bytes.length - 1);
    for (const path of ["/entries", "/%65ntries"]) {
      expect(await readProblemDetails(postBody(worker, forged, {}, path))).toMatchObject(
        createExpectedProblem(400, "signature"),
      );
    }
    expect(await readProblemDetails(postBody(worker, new Uint8Array(0)))).toMatchObject(
      createExpectedProblem(400, "truncated"),
    );
    expect(await readProblemDetails(postBody(worker, bytes, { "content-type": "a/b" }))).toMatchObject(
      createExpectedProblem(415, "Content-Type"),
    );
    const oversized = new Blob([new Uint8Array(3 * MAX_STATEMENT_BYTES)]);
    expect(await readProblemDetails(postBody(worker, oversized))).toMatchObject(
      createExpectedProblem(413, "bytes at most"),
    );
    expect(await readProblemDetails(postBody(worker, oversized, {}, "/nowhere"))).toMatchObject(
      createExpectedProblem(404, "no route"),
    );
    expect((await client.getHistory({ iss }, trust)).entries).toEqual([]);
    expect((await fetch(`${worker.url}/operator/tokens`)).status).toBe(404);
  });

  test("plain HTTP is rejected for any host other than loopback", async () => {
    const [response] = await once(get(`${worker.url}/healthz`, { headers: { host: "log.example" } }), "response");
    expect([response.statusCode, await text(response)]).toEqual([400, expect.stringContaining("must use https")]);
  });

  test("a named issuer registers from when its key is enrolled until it is retired", async () => {
    const workspace = await CliWorkspace.createForEvaluator(worker);
    const name = "https://named.example";
    expect(await workspace.runExpectingExit(1, "register", MANIFEST_FILE, "--issuer", name)).toContain("not enrolled");
    await operator.runExpectingExit(0, "policy", "enrol", name, workspace.resolvePath("home/key.jwk"));
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--issuer", name);
    await operator.runExpectingExit(0, "policy", "retire-key", name, "--all");
    workspace.edit("0.75", "0.7");
    expect(await workspace.runExpectingExit(1, "amend", MANIFEST_FILE, "--issuer", name)).toContain("retired");
  });

  test("a valid signature under an RSA key that workerd cannot import is not reported as invalid", async () => {
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048, publicExponent: 5 });
    const issuer = { iss: "https://rsa.example", signer: await importSigner(privateKey.export({ format: "jwk" })) };
    operator.write("rsa.pem", privateKey.export({ format: "pem", type: "pkcs8" }));
    await operator.runExpectingExit(0, "policy", "enrol", issuer.iss, "rsa.pem");
    const { bytes } = await signStatement(issuer, { sub: "s", payload: randomBytes(32) });
    expect(await readProblemDetails(postBody(worker, bytes))).toMatchObject(
      createExpectedProblem(400, "not support this RSA key"),
    );
  });

  test("an X.509 issuer may use every algorithm but Ed448, under every kind of CA", async () => {
    const iss = "https://evals.example";
    const root = await readKeyFile(join(worker.data, "keys/root.jwk"));
    const ca = await createCa({ keyType: "RSA" });
    const anchor = { action: "add-anchor", certificate: ca.der, names: [iss] };
    await connection.register(await signNextChange(connection, anchor, root));
    const issuingCa = await createCa({ keyType: "P-384" }, await createCa({ keyType: "Ed25519" }, ca));
    for (const algorithm of ALGORITHMS) {
      const { jwk, chain } = await createLeafCertificate(issuingCa, {
        dns: ["evals.example"],
        keyType: algorithm.keyType,
      });
      const issuer = { iss, chain, signer: await importSigner(jwk, algorithm) };
      const registrationPromise = connection.register(
        await signStatement(issuer, { sub: "s", payload: randomBytes(32) }),
      );
      if (algorithm.name === "Ed448")
        await expect(registrationPromise).rejects.toEqual(matchBeforehandError("rejected", "not support Ed448"));
      else
        expect(await verifyStatement((await registrationPromise).statement, trust)).toMatchObject({
          vouchedBy: "anchor",
        });
    }
  });
});

test("tokens are managed by the operator, and rate limits apply per address and per token", async () => {
  const secret = randomBytes(24).toString("hex");
  const worker = await spawnWorker({
    BEFOREHAND_OPERATOR_TOKEN: secret,
    BEFOREHAND_REQUIRE_TOKEN: "writes",
    BEFOREHAND_RATE_LIMIT: "1",
  });
  const createBearerHeader = (token) => ({ authorization: `Bearer ${token}` });
  const createAddressHeader = (n) => ({ "cf-connecting-ip": `192.0.2.${n}` });
  const callTokenRoute = (method, path, token = secret) =>
    fetch(`${worker.url}/operator/tokens${path}`, { method, headers: createBearerHeader(token) });
  const { bytes } = await signSealedStatement(signer);
  const postConcurrently = async (headers) =>
    new Set(
      (await Promise.all(Array.from({ length: 8 }, () => postBody(worker, bytes, headers)))).map(
        ({ status }) => status,
      ),
    );

  expect((await callTokenRoute("POST", "/ci", "wrong")).status).toBe(401);
  expect(await readProblemDetails(callTokenRoute("POST", "/ci?rate-limit=0"))).toMatchObject(
    createExpectedProblem(400, "positive integer"),
  );
  const { token } = await (await callTokenRoute("POST", "/ci?rate-limit=off")).json();
  expect(await (await callTokenRoute("GET", "")).json()).toMatchObject({ tokens: [{ name: "ci", rateLimit: "off" }] });
  expect((await callTokenRoute("GET", "", token)).status).toBe(401);

  expect(await postConcurrently(createAddressHeader(1))).toEqual(new Set([401, 429]));
  expect((await postBody(worker, bytes, createAddressHeader(2))).status).toBe(401);
  expect(await postConcurrently({ ...createAddressHeader(1), ...createBearerHeader(token) })).toEqual(new Set([201]));
  await callTokenRoute("DELETE", "/ci");
  expect(
    await readProblemDetails(postBody(worker, bytes, { ...createAddressHeader(3), ...createBearerHeader(token) })),
  ).toMatchObject(createExpectedProblem(401, "revoked"));
});

test("the object limits a PRML header, and charges a read by its cost", async () => {
  const worker = await spawnWorker({ BEFOREHAND_RATE_LIMIT: "4" });
  const createAddressHeader = (n) => ({ "cf-connecting-ip": `192.0.2.${n}` });
  const statements = await signSealedStatements(signer, 1000);
  const padded = await resignWithHeader(statements[0].bytes, signer, [["padding", new Uint8Array(9000)]]);
  expect(await readProblemDetails(postBody(worker, padded, createAddressHeader(1)))).toMatchObject(
    createExpectedProblem(413, "protected header"),
  );

  const batch = new Blob(statements.map(({ bytes }) => bytes));
  await (
    await postBody(
      worker,
      batch,
      { ...createAddressHeader(2), "content-type": "application/cbor-seq" },
      "/entries/batch",
    )
  ).bytes();
  const readHistory = () =>
    fetch(`${worker.url}/history?iss=${statements[0].iss}`, { headers: createAddressHeader(3) });
  expect((await (await readHistory()).bytes()).length).toBeGreaterThan(500_000);
  expect(await readProblemDetails(readHistory())).toMatchObject(createExpectedProblem(429, "cost units"));
});

test("a key is rotated through the secret, and alarms index and collect cosignatures, then stop", async () => {
  const initialWorker = await spawnWorker();
  const operator = createOperator(initialWorker);
  await operator.runExpectingExit(0, "policy", "rotate-service-key", "--out", "change.cose");
  expect(await readProblemDetails(postBody(initialWorker, operator.readBytes("change.cose")))).toMatchObject(
    createExpectedProblem(400, "does not have the private"),
  );
  const vkey = (await (await fetch(`${initialWorker.url}/checkpoint/key`)).text()).trim();
  await initialWorker.stop();

  const secret = await operator.runExpectingExit(0, "policy", "export-keys", "--no-genesis");
  const rootKey = JSON.parse(readFileSync(join(initialWorker.data, "keys/root.jwk"), "utf8"));
  expect(secret).not.toContain(rootKey.d);
  const witness = await startLoopbackWitness([{ vkey }]);
  const variables = { BEFOREHAND_SERVICE_KEYS: secret.trim(), BEFOREHAND_WITNESS: witness.address };
  const worker = await spawnWorker(variables, initialWorker.data);
  expect((await postBody(worker, operator.readBytes("change.cose"))).status).toBe(201);
  const connection = await openConnection(worker);
  const statement = await signSealedStatement(signer);
  const { index } = await verifyReceipt(
    await connection.client.register(statement.bytes),
    statement.entry,
    connection.trust,
  );

  // The entry after this test's entry is the index's epoch.
  await vi.waitFor(async () => {
    const response = await fetch(`${worker.url}/entries/${index + 1}/witnesses`);
    expect([response.status, (await response.arrayBuffer()).byteLength > 0]).toEqual([200, true]);
  }, POLL_OPTIONS);
  await vi.waitFor(() => expect(readAlarmTime(worker)).toBeNull(), POLL_OPTIONS);

  const emptyWorker = await spawnWorker(variables);
  expect(await readProblemDetails(fetch(`${emptyWorker.url}/healthz`))).toMatchObject(
    createExpectedProblem(503, "contains no log"),
  );
});

test("an object that is restored to an earlier time signs nothing until that specific loss is accepted", async () => {
  let worker = await spawnWorker();
  const [snapshotDirectory, statement] = [createTempDirectory(), await signSealedStatement(signer)];
  const restartWorker = async (variables) => (worker = await spawnWorker(variables, worker.data));
  async function appendEntry() {
    expect((await postBody(worker, (await signSealedStatement(signer)).bytes)).status).toBe(201);
    await vi.waitFor(() => expect(readAlarmTime(worker)).toBeNull(), POLL_OPTIONS);
  }
  async function restoreSnapshot(variables) {
    await worker.stop("SIGKILL");
    rmSync(getLogDirectory(worker), { recursive: true });
    cpSync(snapshotDirectory, getLogDirectory(worker), { recursive: true });
    await restartWorker(variables);
    const problem = await readProblemDetails(postBody(worker, statement.bytes));
    expect(problem).toMatchObject(createExpectedProblem(503, "would fork"));
    return problem.detail.match(/BEFOREHAND_ACCEPT_LOSS=(\w+)/)[1];
  }

  await appendEntry();
  cpSync(getLogDirectory(worker), snapshotDirectory, { recursive: true });
  await appendEntry();
  const acceptLossVariables = { BEFOREHAND_ACCEPT_LOSS: await restoreSnapshot() };
  await worker.stop("SIGKILL");
  await restartWorker(acceptLossVariables);
  await appendEntry();
  expect(await restoreSnapshot(acceptLossVariables)).not.toBe(acceptLossVariables.BEFOREHAND_ACCEPT_LOSS);
});

test("a commit is not dated before its statement arrived, even if the object's clock is frozen", async () => {
  const directory = createTempDirectory();
  const main = "test/support/stopped-clock-worker.ts";
  const worker = await startWranglerDev({ directory, main, variables: getLocalKeyVariables(directory) });
  onTestFinished(() => worker.stop("SIGKILL"));
  const connection = await Connection.open(new Client(worker.url), { confirm: () => true });
  // The first alarm is due in one second, which is more than rounding up would mask.
  await vi.waitFor(() => expect(readAlarmTime({ data: directory })).toBeNull(), POLL_OPTIONS);
  const sentAt = Date.now();
  const { inclusion } = await connection.register(await signSealedStatement(signer));
  expect(inclusion.time.getTime()).toBeGreaterThanOrEqual(sentAt);
});

test("a decision is not dated before its request arrived, so a license cannot outlast its expiry", async () => {
  const [directory, masterKey, token] = [createTempDirectory(), "ab".repeat(32), "t".repeat(32)];
  const workspace = new CliWorkspace(undefined, { BEFOREHAND_TOKEN: token });
  workspace.write("sandbox/keys/pregen/master.key", masterKey);
  const variables = {
    ...getLocalKeyVariables(directory),
    BEFOREHAND_PREGEN_KEY: masterKey,
    BEFOREHAND_OPERATOR_TOKEN: token,
  };
  const worker = await startWranglerDev({
    directory,
    main: "test/support/stopped-clock-worker.ts",
    variables,
  });
  onTestFinished(() => worker.stop("SIGKILL"));
  const sandbox = await workspace.runJson(0, "pregen", "sandbox", "--worker", "--service", worker.url);
  await sleep(2000);
  const sentAt = Math.floor(Date.now() / 1000);
  const decision = await new TestRegistry(worker, sandbox).callApi(sandbox.token, "POST /v1/verify", {
    subject_id: "sbx-allowed",
  });
  expect(decision.issued_at).toBeGreaterThanOrEqual(sentAt);
});

test("signatures also verify under Node compatibility, which newer Workers enable by default", async () => {
  const directory = createTempDirectory();
  const flags = ["--compatibility-flags", "nodejs_compat"];
  const worker = await startWranglerDev({ directory, flags, variables: getLocalKeyVariables(directory) });
  onTestFinished(() => worker.stop("SIGKILL"));
  const connection = await Connection.open(new Client(worker.url), { confirm: () => true });
  expect((await connection.register(await signSealedStatement(signer))).inclusion.index).toBeGreaterThan(0);
});

test("an invalid setting is reported by name, without its value", async () => {
  const { url } = await spawnWorker({ BEFOREHAND_OPERATOR_TOKEN: "hunter2" });
  const problem = await readProblemDetails(fetch(`${url}/healthz`));
  expect(problem).toMatchObject(createExpectedProblem(503, "BEFOREHAND_OPERATOR_TOKEN"));
  expect(problem.detail).not.toContain("hunter2");
});

test("workerd loses no acknowledged entry when killed under load", async () => {
  const [data, acknowledged] = [createTempDirectory(), []];
  for (const receipts of [5, 150, 60]) {
    const worker = await spawnWorker({}, data);
    const client = new Client(worker.url, { retryTimeoutMs: 0 });
    const targetCount = acknowledged.length + receipts;
    async function sendStatements() {
      for (;;) {
        const statement = await signSealedStatement(signer);
        const receipt = await client.register(statement.bytes).catch((error) => error);
        if (receipt instanceof Error) return expect(receipt.code).toBe("unavailable");
        if (acknowledged.push({ statement, receipt }) === targetCount) worker.stop("SIGKILL");
      }
    }
    await Promise.all(Array.from({ length: 24 }, sendStatements));
    expect(acknowledged.length).toBeGreaterThanOrEqual(targetCount);
    await worker.stop("SIGKILL");
  }

  const worker = await spawnWorker({}, data);
  const { client, trust } = await openConnection(worker);
  const { entries } = await client.getHistory(acknowledged[0].statement, trust);
  const receipts = new Set(entries.map(({ inclusion }) => toHex(inclusion.receipt)));
  expect(acknowledged.filter(({ receipt }) => !receipts.has(toHex(receipt)))).toEqual([]);
  const { size } = await new CliWorkspace().runJson(0, "audit", worker.url, "--fingerprint", worker.fingerprint);
  expect(size).toBeGreaterThan(acknowledged.length);
});
