import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { startServer } from "../../src/apps/server/server.ts";
import { parseWitnessAddress } from "../../src/apps/shared/service.ts";
import { parseReceipt } from "../../src/core/scitt/receipt.ts";
import { formatCheckpoint } from "../../src/core/tlog/checkpoint.ts";
import { encodeNote, signNote } from "../../src/core/tlog/note.ts";
import { CosignatureCollector } from "../../src/service/log/cosignature-collector.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { expectAcknowledgedEntriesDurable, sendRequest } from "../support/load.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { startRecordingProxy } from "../support/proxy.ts";
import { createTempDirectory, getServiceHome, spawnService, spawnWorker } from "../support/service.ts";
import { createTestSigner, signSealedStatement } from "../support/statements.ts";
import { startLoopbackLog, startLoopbackWitness } from "../support/witness.ts";

const ROLLBACK_ERROR = matchBeforehandError("storage", "rollback detected");
const POLL_OPTIONS = { timeout: 30_000 };
const signer = await createTestSigner();

function copyDirectory(source, target = createTempDirectory()) {
  rmSync(target, { recursive: true });
  cpSync(source, target, { recursive: true });
  return target;
}

async function startLog(options) {
  const server = await startServer({ port: 0, rateLimit: "off", ...options });
  onTestFinished(server.close);
  return server;
}

async function registerStatement(service) {
  const statement = await signSealedStatement(signer);
  const { status, body } = await sendRequest(service, "/entries", statement);
  return { statement, status, receipt: body };
}

async function expectSigningDisabled(service) {
  expect((await registerStatement(service)).status).toBe(503);
  for (const path of ["/head", "/checkpoint", "/consistency?from=1", "/readyz"]) {
    expect((await sendRequest(service, path)).status, path).toBe(503);
  }
}

describe("the head records", () => {
  test("reject a snapshot of the data directory, even after kill -9 immediately after a receipt", async () => {
    const service = await spawnService();
    const { data } = service;
    const snapshot = copyDirectory(data);
    const acknowledged = await registerStatement(service);
    await service.stop("SIGKILL");
    const newest = copyDirectory(data);

    copyDirectory(snapshot, data);
    await expect(spawnService(data)).rejects.toThrow(/rollback detected.*--accept-loss/);
    copyDirectory(newest, data);
    await expectAcknowledgedEntriesDurable(await spawnService(data), [acknowledged]);
  });

  test("let a snapshot sign once the loss is accepted, and then reject the original", async () => {
    const service = await spawnService();
    const { data } = service;
    const snapshot = copyDirectory(data);
    await registerStatement(service);
    await service.stop();
    const original = copyDirectory(data);

    copyDirectory(snapshot, data);
    await new CliWorkspace(undefined, { BEFOREHAND_HOME: getServiceHome(data) }).runExpectingExit(
      0,
      "restore",
      "--data",
      data,
      "--accept-loss",
    );
    const restored = await spawnService(data);
    await expectAcknowledgedEntriesDurable(restored, [await registerStatement(restored)]);
    await restored.stop();
    await expect(spawnService(copyDirectory(original, data))).rejects.toThrow("rollback detected");
  });

  test("stop the second of two running copies, also after a restart without the shared record", async () => {
    const data = createTempDirectory();
    await (await startLog({ data })).close();
    const copy = copyDirectory(data);
    const [first, second] = [await startLog({ data }), await startLog({ data: copy })];
    const acknowledged = await registerStatement(first);
    await expectSigningDisabled(second);
    await second.close();
    await expect(startLog({ data: copy, heads: createTempDirectory() })).rejects.toEqual(ROLLBACK_ERROR);
    await expectAcknowledgedEntriesDurable({ ...first, fingerprint: first.log.fingerprint }, [acknowledged]);
  });

  test("withhold receipts while a record is unreadable", async () => {
    const [data, heads] = [createTempDirectory(), createTempDirectory()];
    const server = await startLog({ data, heads });
    const path = join(heads, `${server.log.fingerprint}.json`);
    const record = readFileSync(path);
    writeFileSync(path, "{");
    expect((await registerStatement(server)).status).toBe(503);
    writeFileSync(path, record);
    expect((await registerStatement(server)).status).toBe(201);
  });

  test("need one directory outside the data directory", async () => {
    const [data, file] = [createTempDirectory(), join(createTempDirectory(), "file")];
    writeFileSync(file, "");
    const noHeadRecordError = matchBeforehandError("usage", "cannot record the log's head outside");
    await expect(startLog({ data, heads: join(data, "heads") })).rejects.toEqual(noHeadRecordError);
    vi.stubEnv("BEFOREHAND_HOME", join(file, "home"));
    onTestFinished(() => vi.unstubAllEnvs());
    await expect(startLog({ data })).rejects.toEqual(noHeadRecordError);
    expect((await registerStatement(await startLog({ data, keys: createTempDirectory() }))).status).toBe(201);
  });
});

describe("a witness", () => {
  const createCollector = ({ tlog }, { vkey, url }) =>
    new CosignatureCollector(tlog, [parseWitnessAddress(`${vkey}=${url}`)]);

  /**
   * Creates a snapshot of a log, and a witness that has cosigned later entries. No head record covers those entries.
   */
  async function createRollback() {
    const initial = await startLoopbackLog();
    await initial.close();
    const snapshot = copyDirectory(initial.data);
    const original = await startLoopbackLog(initial.data);
    const witness = await startLoopbackWitness([original]);
    const acknowledged = await registerStatement(original);
    await createCollector(original, witness).step();
    await original.close();
    const options = { data: snapshot, heads: createTempDirectory(), witnesses: [witness.address] };
    return { original, witness, options, acknowledged };
  }

  test("stops a rolled-back log before its first commit, until the latest database is restored", async () => {
    const { original, witness, options, acknowledged } = await createRollback();
    await expect(startLog(options)).rejects.toEqual(matchBeforehandError("storage", "from the witness"));
    await witness.close();
    await expect(startLog(options)).rejects.toEqual(ROLLBACK_ERROR);
    copyDirectory(original.data, options.data);
    const server = await startLog(options);
    const fingerprint = server.log.fingerprint;
    await expectAcknowledgedEntriesDurable({ ...server, fingerprint }, [acknowledged, await registerStatement(server)]);
  });

  test("that is down at start-up stops the log when it returns, until the loss is accepted", async () => {
    const { witness, options } = await createRollback();
    const proxy = Object.assign(await startRecordingProxy(witness), { intercept: () => undefined });
    options.witnesses = [`${witness.vkey}=${proxy.url}`];
    const server = await startLog(options);
    for (let i = 0; i < 5; i++) expect((await registerStatement(server)).status).toBe(201);
    proxy.intercept = (_, forward) => forward();
    await expect.poll(async () => (await sendRequest(server, "/readyz")).status, POLL_OPTIONS).toBe(503);
    await expectSigningDisabled(server);
    await server.close();
    await expect(startLog({ ...options, witnesses: [] })).rejects.toEqual(ROLLBACK_ERROR);

    await new CliWorkspace().runExpectingExit(
      0,
      "restore",
      "--data",
      options.data,
      "--heads",
      options.heads,
      "--accept-loss",
    );
    expect((await registerStatement(await startLog(options))).status).toBe(201);
  });

  test("cannot stop a log without the log's own signature", async () => {
    const service = await startLoopbackLog();
    const witness = await startLoopbackWitness([service]);
    const proxy = Object.assign(await startRecordingProxy(witness), { vkey: witness.vkey });
    const { origin } = service.tlog;
    const text = formatCheckpoint({ origin, size: 999, root: new Uint8Array(32) });
    const { note } = await service.tlog.signCheckpoint();
    for (const body of ["999\n", encodeNote({ ...note, text }), encodeNote(await signNote(text, origin, signer))]) {
      proxy.intercept = ({ url }) =>
        url === "/add-checkpoint" ? new Response("999\n", { status: 409 }) : new Response(body);
      const collector = createCollector(service, proxy);
      await collector.checkCheckpoints();
      await collector.step();
      expect(await collector.getStatus()).toMatchObject([{ failures: 1 }]);
      expect((await registerStatement(service)).status).toBe(201);
    }
  });

  test("stops a Worker whose two objects were both restored, until the loss is accepted", async () => {
    const operatorToken = "0123456789abcdef".repeat(3);
    const callTokenRoute = ({ url }, path = "", method = "GET") =>
      fetch(`${url}/operator/tokens${path}`, { method, headers: { authorization: `Bearer ${operatorToken}` } });
    const initial = await spawnWorker({ BEFOREHAND_OPERATOR_TOKEN: operatorToken });
    expect((await callTokenRoute(initial, "/leaked", "POST")).ok).toBe(true);
    const vkey = await (await fetch(`${initial.url}/checkpoint/key`)).text();
    const witness = await startLoopbackWitness([{ vkey: vkey.trim() }]);
    await initial.stop("SIGKILL");
    const snapshot = copyDirectory(initial.data);
    const variables = { BEFOREHAND_WITNESS: witness.address, BEFOREHAND_OPERATOR_TOKEN: operatorToken };
    const original = await spawnWorker(variables, initial.data);
    const { receipt } = await registerStatement(original);
    const [{ index }] = parseReceipt(receipt).inclusion;
    const countProofBytes = async () => (await sendRequest(original, `/entries/${index}/witnesses`)).body.length;
    await expect.poll(countProofBytes, POLL_OPTIONS).toBeGreaterThan(0);
    await original.stop("SIGKILL");

    const restored = await spawnWorker(variables, snapshot);
    const { status, receipt: problem } = await registerStatement(restored);
    expect(status).toBe(503);
    const [, root] = /BEFOREHAND_ACCEPT_LOSS=([\da-f]{64})/.exec(Buffer.from(problem).toString());
    await restored.stop("SIGKILL");
    const accepted = await spawnWorker({ ...variables, BEFOREHAND_ACCEPT_LOSS: root }, snapshot);
    expect((await registerStatement(accepted)).status).toBe(201);
    expect(await (await callTokenRoute(accepted)).json()).toEqual({ tokens: [] });
  });
});
