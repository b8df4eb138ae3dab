import { describe, expect, onTestFinished, test } from "vitest";
import { getLocalKeyVariables, startWranglerDev } from "../../scripts/wrangler.ts";
import { prepareHeadFiles } from "../../src/apps/server/head-files.ts";
import { listen } from "../../src/apps/server/listener.ts";
import { PROFILES } from "../../src/apps/shared/profiles.ts";
import { assembleService } from "../../src/apps/shared/service.ts";
import { DAY_MS } from "../../src/service/log/clock.ts";
import { Log } from "../../src/service/log/log.ts";
import { openPostgres } from "../../src/service/store/drivers/postgres/database.ts";
import { openSqlite } from "../../src/service/store/drivers/sqlite/database.ts";
import { SqlStore } from "../../src/service/store/sql-store.ts";
import { CliWorkspace, createClaimYaml, getFindingCodes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { sendRequest } from "../support/load.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { createPostgresDatabase, describePostgres } from "../support/postgres.ts";
import { createTempDirectory, generateLogKeys } from "../support/service.ts";
import { createTestSigner, signSealedStatement } from "../support/statements.ts";

const YEAR_MS = 365 * DAY_MS;
const FORWARD_STEP_ERROR = matchBeforehandError("unavailable", "clock stepped forward");
const signer = await createTestSigner();

/** Creates a database, keys and head files on a simulated machine whose clock and uptime the test controls. */
async function createMachine(openDatabase = () => openSqlite(`${createTempDirectory()}/log.sqlite`)) {
  const [database, keys] = [await openDatabase(), await generateLogKeys()];
  const store = await SqlStore.open(database);
  onTestFinished(() => store.close());
  const directories = { data: createTempDirectory(), keys: createTempDirectory(), heads: createTempDirectory() };
  const machine = {
    database,
    store,
    elapsedMs: 0,
    clockErrorMs: 0,
    clock: () => Date.now() + machine.elapsedMs + machine.clockErrorMs,
    openLog: (options) =>
      Log.open({
        store,
        keys,
        profiles: PROFILES,
        clock: machine.clock,
        uptime: () => performance.now() + machine.elapsedMs,
        openHeadStorages: (fingerprint) => prepareHeadFiles(directories, fingerprint, expect.unreachable),
        ...options,
      }),
  };
  return machine;
}

const registerStatement = async (log) => log.register((await signSealedStatement(signer)).bytes);

function defineClockTests(openDatabase) {
  test("a running log signs nothing while its clock is a year ahead, and resumes once it is corrected", async () => {
    const machine = await createMachine(openDatabase);
    const log = await machine.openLog();
    await registerStatement(log);
    machine.clockErrorMs = YEAR_MS;
    await log.syncHeadRecords();
    for (const sign of [
      () => registerStatement(log),
      () => log.histories.getSignedHead(),
      log.indexer.step,
      () => log.checkReady(),
    ]) {
      await expect(sign()).rejects.toEqual(FORWARD_STEP_ERROR);
    }
    await expect(registerStatement(await machine.openLog())).rejects.toEqual(FORWARD_STEP_ERROR);
    machine.clockErrorMs = 0;
    expect((await registerStatement(log)).index).toBe(2);
    expect((await log.reader.getHead()).time).toBeLessThanOrEqual(Date.now());
  });

  test("a long sleep, a long idle period and ordinary downtime need no confirmation", async () => {
    const machine = await createMachine(openDatabase);
    const log = await machine.openLog();
    machine.elapsedMs += 60 * DAY_MS;
    await registerStatement(log);
    machine.elapsedMs += YEAR_MS;
    await log.syncHeadRecords();
    machine.elapsedMs += 21 * DAY_MS;
    expect((await registerStatement(await machine.openLog())).index).toBe(2);
  });

  test("one confirmation covers a year's downtime on every node, but no later step", async () => {
    const machine = await createMachine(openDatabase);
    await machine.openLog();
    machine.elapsedMs += YEAR_MS;
    const unconfirmed = await machine.openLog();
    await expect(registerStatement(unconfirmed)).rejects.toEqual(FORWARD_STEP_ERROR);
    const confirmed = await machine.openLog({ confirmClock: true });
    await registerStatement(confirmed);
    await registerStatement(unconfirmed);
    machine.clockErrorMs = 10 * DAY_MS;
    await expect(registerStatement(confirmed)).rejects.toEqual(FORWARD_STEP_ERROR);
  });

  test("a clock that starts in 1970 and is then corrected does not count as a forward step", async () => {
    const machine = await createMachine(openDatabase);
    await machine.openLog();
    machine.clockErrorMs = -Date.now();
    const log = await machine.openLog();
    await log.syncHeadRecords();
    machine.clockErrorMs = 0;
    expect((await registerStatement(log)).index).toBe(1);
  });
}

describe("the clock guard on SQLite", () => defineClockTests());
describePostgres("the clock guard on PostgreSQL", () =>
  defineClockTests(async () => openPostgres(await createPostgresDatabase())),
);

test("a Worker signs nothing while its clock is a year ahead, running or restarted", async () => {
  const directory = createTempDirectory();
  async function startWorker(offsetMs) {
    const main = "test/support/shifted-clock-worker.ts";
    const worker = await startWranglerDev({
      directory,
      main,
      variables: { ...getLocalKeyVariables(directory), CLOCK_OFFSET_MS: `${offsetMs}` },
    });
    onTestFinished(() => worker.stop("SIGKILL"));
    return worker;
  }
  async function registerWithOffset(worker, offsetMs) {
    await sendRequest(worker, `/shift-clock?ms=${offsetMs}`);
    return (await sendRequest(worker, "/entries", await signSealedStatement(signer))).status;
  }

  const worker = await startWorker(0);
  expect(await registerWithOffset(worker, 0)).toBe(201);
  expect(await registerWithOffset(worker, YEAR_MS)).toBe(503);
  expect(await registerWithOffset(worker, 0)).toBe(201);
  await worker.stop("SIGKILL");
  const restarted = await startWorker(YEAR_MS);
  expect(await registerWithOffset(restarted, YEAR_MS)).toBe(503);
  expect(await registerWithOffset(restarted, 21 * DAY_MS)).toBe(201);
});

describe("a time in the future", () => {
  async function serveLog(machine, options) {
    const log = await machine.openLog(options);
    const { app } = assembleService({ ...machine, log, witnesses: [], rateLimit: "off", getClientAddress: () => "" });
    const { url, serve, close } = await listen({ host: "127.0.0.1", port: 0 }, "local");
    serve(app);
    onTestFinished(close);
    return { url, log };
  }

  test("on a receipt is reported by register, verify, watch and audit", async () => {
    const machine = await createMachine();
    const futureClockLog = await machine.openLog({ clock: () => Date.now() + YEAR_MS });
    const service = await serveLog(machine, { confirmClock: true });
    const workspace = await CliWorkspace.createForEvaluator(service);
    workspace.env.BEFOREHAND_FINGERPRINT = futureClockLog.fingerprint;
    const watchArgs = ["watch", service.url, "--once"];
    await workspace.runExpectingExit(0, ...watchArgs, "--start");

    expect(await workspace.runJson(0, "register", MANIFEST_FILE)).toMatchObject({ futureReceipt: true });
    expect(await workspace.runExpectingExit(0, ...watchArgs)).toMatch(
      /^FUTURE RECEIPT {2}entry \d+ is dated in the future/,
    );
    workspace.write("second.yaml", createClaimYaml());
    expect(await workspace.runExpectingExit(0, "register", "second.yaml")).toContain(
      "the receipt is dated in the future",
    );
    expect(await workspace.runExpectingExit(0, ...watchArgs, "--json")).toContain('"event":"future-receipt"');
    expect(await workspace.runJson(0, "verify", MANIFEST_FILE)).toMatchObject({
      current: true,
      futureReceipt: true,
      notes: [expect.stringContaining("the receipt is dated in the future")],
    });
    expect(await workspace.runJson(0, "audit", service.url)).toMatchObject({ ok: true, futureReceipt: true });
    expect(await workspace.runExpectingExit(0, "audit", service.url)).toContain(
      "the last receipt is dated in the future",
    );
  });

  test("on a history is reported, and does not hide an amendment", async () => {
    const machine = await createMachine();
    const service = await serveLog(machine);
    const evaluator = await CliWorkspace.createForEvaluator(service);
    expect(await evaluator.runJson(0, "register", MANIFEST_FILE)).toMatchObject({ futureReceipt: false });
    const verifier = await evaluator.copy([MANIFEST_FILE, `${MANIFEST_FILE}.scitt`, "home/trust.json"]);
    evaluator.edit("0.75", "0.99");
    await evaluator.runExpectingExit(0, "amend", MANIFEST_FILE);
    while (await service.log.indexer.step());
    machine.clockErrorMs = DAY_MS;

    const result = await verifier.runJson(11, "verify", MANIFEST_FILE);
    expect([getFindingCodes(result), result.current]).toEqual([["superseded"], false]);
    expect(result.notes[0]).toContain("the history is dated in the future");
    expect(await verifier.runExpectingExit(3, "verify", MANIFEST_FILE, "--online")).toContain(
      "the history is dated in the future",
    );
  });
});
