import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { generateMasterKey, Vault } from "../../profiles/pregen/format/vault.ts";
import { acceptDirectory, verifyEvidence } from "../../profiles/pregen/index.ts";
import { computeLicenseMac } from "../../profiles/pregen/registry/decide/license-integrity.ts";
import { markRegistryLoss } from "../../profiles/pregen/registry/loss.ts";
import { RegistryStore } from "../../profiles/pregen/registry/state/store.ts";
import { mountRegistry } from "../../src/apps/shared/registry.ts";
import { assembleService } from "../../src/apps/shared/service.ts";
import { Client } from "../../src/client/client.ts";
import { DAY_MS } from "../../src/service/log/clock.ts";
import { Log } from "../../src/service/log/log.ts";
import { selectRows } from "../../src/service/store/database.ts";
import { SqlStore } from "../../src/service/store/sql-store.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { withDatabase } from "../support/database.ts";
import { PROMPT_HASH } from "../support/registry.ts";
import { describeDeployments, describeNodeDeployments } from "../support/registry-deployments.ts";
import { createTempDirectory, generateLogKeys, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement } from "../support/statements.ts";

vi.setConfig({ testTimeout: 180_000 });
const POLL_OPTIONS = { timeout: 30_000, interval: 250 };
const REGISTRY_TABLES = ["pregen_events", "pregen_records", "pregen_anchors", "pregen_usage"];

async function listActions(registry) {
  const actions = [];
  for (let after = ""; after !== null;) {
    const { items, next } = await registry.callAdminApi("GET", after === "" ? "events" : `events?after=${after}`);
    actions.push(...items.map(({ action }) => action));
    after = next;
  }
  return actions;
}

/** Evidence is served only once the log contains a root over its decision. */
async function anchorEvents(fixture) {
  const { decision_id } = await fixture.requestDecision();
  return fixture.registry.callApi(fixture.registry.operatorToken, `GET /v1/audit/evidence/${decision_id}`);
}

async function expectOnlyRegistryUnavailable(registry, cause) {
  for (const route of ["GET /keys", "POST /v1/verify"]) {
    const { status, body } = await registry.send(registry.operatorToken, route);
    expect([status, body.detail]).toEqual([503, expect.stringContaining(cause)]);
  }
  await new Client(registry.service.url).register((await signSealedStatement(await createTestSigner())).bytes);
  expect((await registry.send(undefined, "GET /openapi.json")).status).toBe(200);
}

async function reissueCredentials(registry, fixture) {
  registry.operatorToken = (await registry.runPrivileged("operator-token")).token;
  for (const party of [fixture.provider, fixture.holder, fixture.licensee]) {
    const holder = party.provider_id ? `provider:${party.provider_id}` : `account:${party.account_id}`;
    party.token = (await registry.callAdminApi("POST", "credentials", { holder })).token;
  }
}

/** After a loss, the next serial may be unavailable for up to one second. */
function registerSubject(fixture, subject_id) {
  return vi.waitFor(
    () => fixture.registry.callApi(fixture.holder.token, "POST /v1/subjects", { subject_id }),
    POLL_OPTIONS,
  );
}

describeDeployments((createDeployment) => {
  test("after a restore nothing is allowed until the owner confirms, and no serial is reused (§6.3)", async () => {
    const registry = await createDeployment();
    const fixture = await registry.createFixture();
    const { subject_id } = fixture.subject;
    const countedLicense = await fixture.issueLicense({ scope: ["video"], max_uses: 3 });
    const cappedLicense = await fixture.issueLicense({
      scope: ["audio"],
      extensions: [{ type: "pg.volume_cap.v1", max_uses: 5, period_seconds: 1e9 }],
    });
    const { code } = await registry.callApi(fixture.licensee.token, "POST /v1/connection-codes", {
      provider_id: fixture.provider.provider_id,
    });
    const backup = await registry.backUp();

    await fixture.callLicenseApi("POST", "revoke");
    await fixture.callSubjectApi("POST", "opt-outs", { scope: "text" });
    expect([
      await fixture.requestReason({ modality: "video" }),
      await fixture.requestReason({ modality: "video" }),
    ]).toEqual([null, null]);
    const codes = [fixture.subject.pg_code, (await registerSubject(fixture, "lost")).pg_code];
    const lostEpoch = (await anchorEvents(fixture)).decision.revocation_epoch;
    await registry.restore(backup);

    expect(await fixture.requestReason()).toBe("PG_NO_PAIR");
    for (const token of [registry.operatorToken, fixture.holder.token]) {
      expect((await registry.send(token, "GET /v1/subjects")).status).toBe(401);
    }
    await reissueCredentials(registry, fixture);
    expect((await fixture.sendAsProvider("POST /v1/connections", { code, provider_user_id: "user" })).status).toBe(400);
    expect(await fixture.requestReason()).toBe("PG_NO_PAIR");
    await fixture.connectAccount(fixture.licensee, "user");
    await fixture.updateSubjectStatus({ status: "active" });
    await fixture.callSubjectApi("POST", "resume");
    for (const use_case of ["commercial", "personal"]) {
      expect(await fixture.requestReason({ use: { use_case } })).toBe("PG_SUBJECT_PAUSED");
    }
    expect((await fixture.requestDecision()).revocation_epoch).toBeGreaterThan(lostEpoch);

    expect(await fixture.callSubjectApi("POST", "opt-outs", { scope: "text" })).toMatchObject({ status: "in_effect" });
    const confirmLicenses = (token, licenses) =>
      registry.send(token, `POST /v1/subjects/${subject_id}/confirm`, { licenses });
    expect((await confirmLicenses(registry.operatorToken, [])).status).toBe(403);
    expect(
      (await confirmLicenses(fixture.holder.token, [{ license_id: countedLicense.license_id }])).body.detail,
    ).toContain("uses");
    const confirmedLicenses = `${countedLicense.license_id}:2,${cappedLicense.license_id}`;
    await registry.runAs(fixture.holder.token, "subject", "confirm", subject_id, "--licenses", confirmedLicenses);
    const getReason = (modality, { license_id }) => fixture.requestReason({ modality, license_id });
    expect(await getReason("image", fixture.license)).toBe("PG_LICENSE_REVOKED");
    expect([await getReason("video", countedLicense), await getReason("video", countedLicense)]).toEqual([
      null,
      "PG_USAGE_LIMIT",
    ]);
    expect(await getReason("audio", cappedLicense)).toBe("PG_EXTENSION_REFUSED");

    const successor = await registerSubject(fixture, "lost");
    expect(successor.status).toBe("pending");
    codes.push(successor.pg_code, (await registerSubject(fixture, "second")).pg_code);
    await anchorEvents(fixture);
    await registry.restore(backup);
    await reissueCredentials(registry, fixture);
    for (const id of ["third", "fourth"]) codes.push((await registerSubject(fixture, id)).pg_code);
    expect(new Set(codes).size).toBe(6);

    await registry.restart();
    expect((await listActions(registry)).filter((action) => action === "loss_recovery_completed")).toHaveLength(1);
    await registry.expectAuditClean();
  });

  test("a stolen master key is rotated, and the previous one is then not needed", async () => {
    const registry = await createDeployment();
    const fixture = await registry.createFixture();
    await registry.callAdminApi("POST", "keys");
    await registry.runAs(undefined, "rotate-master-key", "--keys", registry.keys);
    await registry.restart();
    expect(await listActions(registry)).toContain("master_key_rotation_completed");

    writeFileSync(registry.masterKeyFile, readFileSync(registry.masterKeyFile, "utf8").split("\n")[0]);
    await registry.restart();
    expect(await fixture.requestReason()).toBeNull();
    await fixture.issueLicense({ scope: ["video"] });
    Object.assign(registry, await registry.runAs(registry.operatorToken, "rotate-key", "--keys", registry.keys));
    expect(await fixture.requestReason({ modality: "video" })).toBeNull();
    await registry.expectAuditClean();
  });

  test("the log serves without the master key, and lost master and steward keys are replaced", async () => {
    const registry = await createDeployment();
    const fixture = await registry.createFixture();
    const { decision } = await anchorEvents(fixture);
    for (const path of [registry.masterKeyFile, registry.stewardKeyFile]) rmSync(path);
    await registry.restart();
    await expectOnlyRegistryUnavailable(registry, "master key is missing");
    writeFileSync(registry.masterKeyFile, generateMasterKey());
    await registry.restart();
    await expectOnlyRegistryUnavailable(registry, "master key does not decrypt");

    const { stewardPublicKeyHex } = await registry.runPrivileged("replace-keys", "--master", "--steward");
    expect(await fixture.requestReason()).toBeNull();
    const directory = await acceptDirectory(await registry.callApi(undefined, "GET /.well-known/pg-registries.json"), {
      stewardKeys: [stewardPublicKeyHex],
    });
    const evidence = await registry.callApi(fixture.holder.token, `GET /v1/audit/evidence/${decision.decision_id}`);
    expect(await verifyEvidence(evidence, { directory })).toMatchObject({ restsOnLicense: true });

    await expect(fixture.issueLicense({})).rejects.toThrow("master key does not decrypt");
    await registry.runAs(fixture.holder.token, "subject", "replace-key", fixture.subject.subject_id);
    await fixture.issueLicense({});
    expect(await fixture.requestReason()).toBeNull();
    await registry.expectAuditClean();
  });

  test("a stolen steward key and a stolen operator token are replaced while the service runs", async () => {
    const registry = await createDeployment();
    const fixture = await registry.createFixture();
    await expect(registry.runPrivileged("replace-keys", "--steward")).rejects.toThrow("move it away first");
    await expect(registry.runPrivileged("replace-keys", "--master")).rejects.toThrow("master key is not lost");
    const stolenSteward = `${registry.stewardKeyFile}.stolen`;
    renameSync(registry.stewardKeyFile, stolenSteward);
    await registry.runPrivileged("replace-keys", "--steward");
    const rotateKey = (...flags) => registry.runAs(registry.operatorToken, "rotate-key", ...flags);
    await expect(rotateKey("--steward-key-file", stolenSteward)).rejects.toThrow("not a trusted steward key");
    Object.assign(registry, await rotateKey("--keys", registry.keys));

    const { token } = await registry.callAdminApi("POST", "credentials", { holder: "operator" });
    const stolenTokens = [registry.operatorToken, token];
    registry.operatorToken = (await registry.runPrivileged("operator-token", "--revoke-others")).token;
    for (const stolen of stolenTokens) expect((await registry.send(stolen, "GET /v1/admin/events")).status).toBe(401);
    expect(await fixture.requestReason()).toBeNull();
    expect(await listActions(registry)).toContain("steward_replaced");
    await registry.expectAuditClean();
  });
});

describeNodeDeployments((createDeployment) => {
  const readTables = (registry) =>
    withDatabase(registry, (database) =>
      Promise.all(REGISTRY_TABLES.map((table) => selectRows(database, `SELECT * FROM ${table}`))),
    );
  const writeTables = (registry, tables) =>
    withDatabase(registry, (database) =>
      database.write(
        REGISTRY_TABLES.flatMap((table, i) => [
          { sql: `DELETE FROM ${table}`, rows: [[]] },
          { sql: `INSERT INTO ${table} VALUES (${tables[i][0].map(() => "?")})`, rows: tables[i] },
        ]),
      ),
    );

  test("a registry that is rolled back and exceeds its previous size signs nothing, running or restarted", async () => {
    const registry = await createDeployment();
    const fixture = await registry.createFixture();
    await anchorEvents(fixture);
    await registry.service.stop();
    // Creates a second history, longer than the one that the log will anchor.
    const common = await readTables(registry);
    for (let i = 0; i < 3; i++) await registry.runPrivileged("operator-token");
    const fork = await readTables(registry);
    await writeTables(registry, common);
    await registry.start();
    await fixture.callLicenseApi("POST", "revoke");
    await anchorEvents(fixture);

    await writeTables(registry, fork);
    const request = { subject_id: fixture.subject.subject_id, prompt_hash: PROMPT_HASH };
    const { status, body } = await fixture.sendAsProvider("POST /v1/verify", request);
    expect([status, body.detail]).toEqual([503, expect.stringContaining("that this node committed")]);
    await registry.restart();
    await expectOnlyRegistryUnavailable(registry, "anchored in entry");

    await registry.restore(await registry.backUp());
    await reissueCredentials(registry, fixture);
    await anchorEvents(fixture);
    await registry.restart();
    expect(await registry.callApi(undefined, `GET /v1/subjects/${request.subject_id}`)).toMatchObject({
      status: "paused",
    });
  });

  test("a master key rotation that fails midway resumes, and covers every key and license", async () => {
    const registry = await createDeployment();
    const fixture = await registry.createFixture();
    await Promise.all(Array.from({ length: 450 }, (_, i) => registerSubject(fixture, `bulk-${i}`)));
    await registry.runAs(undefined, "rotate-master-key", "--keys", registry.keys);
    await registry.service.stop();
    // Rejecting the write of one subject stops the job exactly as a crash before that page's commit does.
    const executeSql = (sql) => withDatabase(registry, (database) => database.write([{ sql, rows: [[]] }]));
    const condition = `id = '${fixture.subject.subject_id}' AND kind = 'subject'`;
    await executeSql(
      registry.databaseUrl
        ? `ALTER TABLE pregen_records ADD CONSTRAINT fault CHECK (NOT (${condition})) NOT VALID`
        : `CREATE TRIGGER fault BEFORE UPDATE ON pregen_records WHEN old.${condition.replace("kind", "old.kind")} BEGIN SELECT RAISE(ABORT, 'fault'); END`,
    );
    await registry.start();
    await expectOnlyRegistryUnavailable(registry, "cannot write");
    await registry.service.stop("SIGKILL");
    await executeSql(registry.databaseUrl ? "ALTER TABLE pregen_records DROP CONSTRAINT fault" : "DROP TRIGGER fault");
    await registry.start();

    const stages = (await listActions(registry)).flatMap(
      (action) => action.match(/(?<=^master_key_rotation_).*/) ?? [],
    );
    expect(stages).toEqual(["started", "continued", "continued", "completed"]);
    const vault = new Vault(readFileSync(registry.masterKeyFile, "utf8").split("\n")[0]);
    await withDatabase(registry, async (database) => {
      const store = await RegistryStore.open(database);
      const subjects = await store.list("subject", null, "", 1000);
      const decryptable = subjects.map(([, subject]) =>
        vault.canDecrypt({ publicKeyHex: subject.public_key_hex, sealed: subject.sealed_key }),
      );
      expect(await Promise.all(decryptable)).toEqual(Array(451).fill(true));
      const { signed, stamp } = await store.get("license", fixture.license.license_id);
      expect(stamp).toBe(computeLicenseMac(vault, signed));
    });
    await registry.expectAuditClean();
  });

  test("a running node that lacks the new master key stores nothing under the old one", async () => {
    const registry = await createDeployment();
    const fixture = await registry.createFixture();
    await registry.runAs(undefined, "rotate-master-key", "--keys", registry.keys);
    // This command starts the registry with the new key, as the first restarted node of several would.
    await registry.runPrivileged("operator-token");
    expect((await registry.send(fixture.holder.token, "POST /v1/subjects", { subject_id: "late" })).status).toBe(503);
    await registry.restart();
    expect(await fixture.requestReason()).toBeNull();
  });
});

test("markRegistryLoss does not modify a log without a registry", async () => {
  const service = await spawnService();
  await service.stop();
  await withDatabase(service, markRegistryLoss);
  expect(await new CliWorkspace().runExpectingExit(2, "pregen", "operator-token", "--data", service.data)).toContain(
    "has no registry",
  );
});

test("a clock that is a year ahead dates no decision, then or later", async () => {
  const data = createTempDirectory();
  const { masterKeyFile } = await new CliWorkspace().runJson(0, "pregen", "sandbox", "--data", data);
  await withDatabase({ data }, async (database) => {
    let clockErrorMs = 0;
    const store = await SqlStore.open(database);
    const options = { database, rateLimit: "off", getClientAddress: () => "", clock: () => Date.now() + clockErrorMs };
    const log = await Log.open({ ...options, store, keys: await generateLogKeys(), profiles: [] });
    const { app } = await mountRegistry(assembleService({ ...options, log, store, witnesses: [] }), {
      ...options,
      loadVault: async () => new Vault(readFileSync(masterKeyFile, "utf8")),
    });
    const requestDecision = async () => {
      const headers = { "content-type": "application/json" };
      return (
        await app.request("/v1/verify", { method: "POST", headers, body: '{"subject_id":"sbx-allowed"}' })
      ).json();
    };
    clockErrorMs = 365 * DAY_MS;
    expect((await requestDecision()).detail).toContain("clock stepped forward");
    clockErrorMs = 0;
    expect((await requestDecision()).issued_at).toBeLessThanOrEqual(Date.now() / 1000);
  });
});
