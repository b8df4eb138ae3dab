import { cpSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { verifyEvidence } from "../../profiles/pregen/verify/evidence.ts";
import { encodeEpochContent } from "../../src/core/scitt/index/epoch.ts";
import { signServiceStatement } from "../../src/core/scitt/service-statement.ts";
import { CliWorkspace, createClaimYaml, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { createPostgresDatabase, describePostgres } from "../support/postgres.ts";
import { spawnRegistry } from "../support/registry.ts";
import { createTempDirectory, getServiceHome, openService, spawnService, spawnWorker } from "../support/service.ts";
import { startLoopbackWitness } from "../support/witness.ts";

const PURPOSES = ["receipt", "history", "checkpoint", "statement"];
const REPLACE_KEYS_ARGS = ["policy", "replace-service-keys"];
const SCITT = `${MANIFEST_FILE}.scitt`;

const fetchVkey = async ({ url }) => (await (await fetch(`${url}/checkpoint/key`)).text()).trim();

/** Starts a service with one registered claim. The root key is in the operator's directory, not the keys directory. */
async function createLog(...storeFlags) {
  const service = await spawnService(undefined, ...storeFlags);
  const keys = join(service.data, "keys");
  const operator = new CliWorkspace(undefined, {
    BEFOREHAND_DATA: service.data,
    BEFOREHAND_HOME: getServiceHome(service.data),
    BEFOREHAND_KEY: "root.jwk",
  });
  cpSync(join(keys, "root.jwk"), operator.resolvePath("root.jwk"));
  rmSync(join(keys, "root.jwk"));
  const evaluator = await CliWorkspace.createForEvaluator(service);
  const registration = await evaluator.runJson(0, "register", MANIFEST_FILE);
  const restartService = async (...flags) => {
    const restarted = await spawnService(service.data, ...storeFlags, ...flags);
    expect(restarted.fingerprint).toBe(service.fingerprint);
    evaluator.env.BEFOREHAND_SERVICE = restarted.url;
    return restarted;
  };
  return { service, keys, operator, evaluator, registration, restartService };
}

/**
 * Checks that the first claim keeps its index, a new claim verifies from the fingerprint alone, and `audit` is clean.
 */
async function expectLogIntact({ url, fingerprint }, evaluator, { index, registeredNoLaterThan }) {
  evaluator.env.BEFOREHAND_SERVICE = url;
  expect(await evaluator.runJson(0, "register", MANIFEST_FILE)).toMatchObject({ index, registeredNoLaterThan });
  evaluator.write("next.yaml", createClaimYaml());
  await evaluator.runExpectingExit(0, "register", "next.yaml");
  await evaluator.runExpectingExit(0, "bundle", "next.yaml");
  const verifier = await evaluator.copy(["next.yaml.bundle"], { BEFOREHAND_FINGERPRINT: fingerprint });
  await verifier.runExpectingExit(0, "verify", "next.yaml.bundle", "--offline");
  await verifier.runExpectingExit(0, "audit", url);
}

describe("on SQLite", () => {
  test.each(PURPOSES)("a lost %s key is replaced, and old evidence still verifies", async (purpose) => {
    const { service, keys, operator, evaluator, registration, restartService } = await createLog();
    const verifier = await evaluator.copy([SCITT]);
    await service.stop();
    rmSync(join(keys, `${purpose}.jwk`));
    await expect(restartService()).rejects.toThrow(new RegExp(`lacks the ${purpose} key.*policy replace-service-keys`));

    const { changes } = await operator.runJson(0, ...REPLACE_KEYS_ARGS, "--lost", purpose);
    expect(changes).toMatchObject([{ action: "rotate-service-key", purpose }]);
    const restarted = await restartService();
    await verifier.runExpectingExit(0, "trust", "add", restarted.url);
    await verifier.runExpectingExit(0, "verify", SCITT, "--offline");
    await expectLogIntact(restarted, evaluator, registration);
  });

  test("stolen keys are voided together with retired ones, and a watch, a mirror and a witness follow the change", async () => {
    const { service, keys, operator, evaluator, registration, restartService } = await createLog();
    const auditor = await evaluator.copy(["home/trust.json", SCITT]);
    const followLog = async ({ url }, ...watchFlags) => {
      await auditor.runExpectingExit(0, "watch", url, "--once", "--state", "watch", ...watchFlags);
      await auditor.runExpectingExit(0, "audit", url, "--mirror", "mirror");
    };
    await operator.runExpectingExit(0, "policy", "rotate-service-key", "--keys", keys, "--service", service.url);
    await followLog(service, "--start");
    const oldVkey = await fetchVkey(service);
    await service.stop();

    const { changes } = await operator.runJson(0, ...REPLACE_KEYS_ARGS, "--stolen", "all");
    expect(changes.filter(({ action }) => action === "compromise-service-key")).toHaveLength(5);
    const temporaryService = await restartService();
    const vkey = await fetchVkey(temporaryService);
    await temporaryService.stop();
    expect(vkey).not.toBe(oldVkey);
    const witness = await startLoopbackWitness([{ vkey }]);
    const restarted = await restartService("--witness", witness.address);

    await followLog(restarted);
    await auditor.runExpectingExit(0, "audit", "mirror");
    await auditor.runExpectingExit(0, "trust", "add", restarted.url);
    expect(await auditor.runExpectingExit(3, "verify", SCITT, "--offline")).toContain("compromised");
    await expectLogIntact(restarted, evaluator, registration);
    await evaluator.runExpectingExit(0, "trust", "witness", "add", witness.vkey);
    await evaluator.runExpectingExit(0, "trust", "witness", "require", "1");
    await vi.waitFor(() => evaluator.runExpectingExit(0, "verify", MANIFEST_FILE, "--online"), { timeout: 30_000 });
  });

  test("nothing changes for a running log, a wrong root key, an unnamed missing key or a missing log", async () => {
    const { service, keys, operator, evaluator, registration, restartService } = await createLog();
    expect(await operator.runExpectingExit(1, ...REPLACE_KEYS_ARGS, "--lost", "all")).toContain(
      "another process is already using",
    );
    await service.stop();
    writeFileSync(join(keys, "history.jwk"), "{");
    await expect(restartService()).rejects.toThrow("policy replace-service-keys");
    const fileNames = readdirSync(keys);

    const rejections = {
      "specify the keys": [],
      "also lacks the history key": ["--lost", "receipt"],
      "not the service's root key": ["--lost", "history", "--key", evaluator.resolvePath("home/key.jwk")],
      [`expected ${"0".repeat(64)}`]: ["--lost", "history", "--fingerprint", "0".repeat(64)],
      "there is no log": ["--lost", "all", "--data", "typo"],
    };
    for (const [message, flags] of Object.entries(rejections)) {
      expect(await operator.runExpectingExit(2, ...REPLACE_KEYS_ARGS, ...flags)).toContain(message);
    }
    expect([readdirSync(keys), existsSync(operator.resolvePath("typo"))]).toEqual([fileNames, false]);
    await operator.runExpectingExit(0, ...REPLACE_KEYS_ARGS, "--lost", "history");
    await expectLogIntact(await restartService(), evaluator, registration);
  });

  test("new keys do not enable signing on a rolled-back database or a backup", async () => {
    const { service, operator, evaluator, registration, restartService } = await createLog();
    await service.stop();
    const snapshot = createTempDirectory();
    cpSync(service.data, snapshot, { recursive: true });
    await operator.runExpectingExit(0, "backup", "backup");
    const restarted = await restartService();
    await expectLogIntact(restarted, evaluator, registration);
    await restarted.stop();

    // The head file in the keys directory is lost with it, which leaves the one in the home directory.
    rmSync(join(snapshot, "keys"), { recursive: true });
    const flags = ["--lost", "all", "--data"];
    expect(await operator.runExpectingExit(1, ...REPLACE_KEYS_ARGS, ...flags, snapshot)).toMatch(/does not extend/);
    expect(await operator.runExpectingExit(1, ...REPLACE_KEYS_ARGS, ...flags, "backup")).toContain("is a backup");
  });
});

describe("a stolen statement key", () => {
  test("cannot register a forged epoch, although a real epoch can be resubmitted", async () => {
    const { log, keys } = await openService();
    const content = encodeEpochContent({ size: 1, root: new Uint8Array(32), time: 0 });
    const { bytes } = await signServiceStatement(content, keys.statement);
    await expect(log.register(bytes)).rejects.toEqual(
      matchBeforehandError("rejected", "only the service may register"),
    );
    const { index } = await log.registerServiceStatement(content);
    expect((await log.register(bytes)).index).toBe(index);
  });

  test("does not void the evidence of a PRE-GEN decision that is fetched again", async () => {
    const registry = await spawnRegistry();
    const { data, fingerprint } = registry.service;
    const fixture = await registry.createFixture();
    const route = `GET /v1/audit/evidence/${(await fixture.requestDecision()).decision_id}`;
    const fetchEvidence = async (node) => (await fixture.sendAsProvider(route, undefined, node)).body;
    await fetchEvidence();
    await registry.service.stop();
    const operator = new CliWorkspace();
    await operator.runExpectingExit(0, ...REPLACE_KEYS_ARGS, "--stolen", "statement", "--data", data);

    const node = await registry.spawnNode();
    const evidence = await fetchEvidence(node);
    const trust = { services: [{ fingerprint, urls: [], keys: [] }] };
    expect(await verifyEvidence(evidence, { operatorKeys: [registry.operatorPublicKeyHex], trust })).toMatchObject({
      recorded: { noLaterThan: expect.any(Date) },
    });
    expect((await fetchEvidence(node)).inclusion_proof).toEqual(evidence.inclusion_proof);
    await operator.runExpectingExit(0, "audit", data);
  });
});

describePostgres("on PostgreSQL", () => {
  test("the whole keys directory is replaced once every node has stopped", async () => {
    const storeFlags = ["--database-url", await createPostgresDatabase()];
    const { service, keys, operator, evaluator, registration, restartService } = await createLog(...storeFlags);
    const command = [...REPLACE_KEYS_ARGS, ...storeFlags, "--lost", "all", "--stolen", "receipt"];
    expect(await operator.runExpectingExit(2, ...command)).toContain("stop every node");
    await service.stop();
    rmSync(keys, { recursive: true });
    expect((await operator.runJson(0, ...command)).indexes).toHaveLength(5);
    await expectLogIntact(await restartService(), evaluator, registration);
  });
});

test("a Worker that lost its keys accepts new ones through the operator route, and then a new root key", async () => {
  const token = "t".repeat(32);
  let worker = await spawnWorker();
  const { data, fingerprint } = worker;
  const evaluator = await CliWorkspace.createForEvaluator(worker);
  const registration = await evaluator.runJson(0, "register", MANIFEST_FILE);
  const operator = new CliWorkspace(undefined, {
    BEFOREHAND_KEYS: "keys",
    BEFOREHAND_KEY: join(data, "keys/root.jwk"),
  });
  operator.write("keys/.keep", "");
  const putSecret = async () => {
    const secret = (await operator.runExpectingExit(0, "policy", "export-keys", "--no-genesis")).trim();
    await worker.stop();
    worker = await spawnWorker({ BEFOREHAND_SERVICE_KEYS: secret, BEFOREHAND_OPERATOR_TOKEN: token }, data);
    operator.env.BEFOREHAND_SERVICE = worker.url;
    return secret;
  };
  const postChanges = (bearerToken = token) =>
    fetch(`${worker.url}/operator/keys`, {
      method: "POST",
      headers: { authorization: `Bearer ${bearerToken}` },
      body: operator.readBytes("changes.cose"),
    });

  await putSecret();
  const health = await fetch(`${worker.url}/healthz`);
  expect([health.status, await health.text()]).toEqual([503, expect.stringContaining("replace-service-keys")]);
  operator.write("token", token);
  await operator.runExpectingExit(
    0,
    ...REPLACE_KEYS_ARGS,
    "--stolen",
    "all",
    "--worker",
    "--out",
    "changes.cose",
    "--token-file",
    "token",
  );
  expect([(await postChanges("wrong")).status, (await postChanges()).status]).toEqual([401, 400]);

  await putSecret();
  const result = await (await postChanges()).json();
  expect(result.indexes).toHaveLength(8);
  expect(await (await postChanges()).json()).toEqual(result);

  await operator.runExpectingExit(0, "keygen", "--out", "keys/successor.jwk");
  await operator.runExpectingExit(0, "policy", "rotate-root-key", "keys/successor.jwk", "--out", "handover.cose");
  expect(await operator.runExpectingExit(1, "submit", "handover.cose")).toContain("has not approved");
  expect(await putSecret()).not.toContain(
    JSON.parse(readFileSync(operator.resolvePath("keys/successor.jwk"), "utf8")).d,
  );
  await operator.runExpectingExit(0, "submit", "handover.cose");
  operator.remove("keys/root-successor");
  expect(await operator.runExpectingExit(2, "policy", "export-keys", "--no-genesis")).toContain("may be a root key");
  await expectLogIntact({ url: worker.url, fingerprint }, evaluator, registration);
}, 120_000);
