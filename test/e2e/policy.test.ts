import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { CliWorkspace, createClaimYaml, getFindingCodes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { createTempDirectory, spawnService } from "../support/service.ts";

const ISSUER = "https://evals.example";
const SCITT = `${MANIFEST_FILE}.scitt`;

/** Starts a service, and returns it with its operator and an evaluator who is enrolled by name. */
async function createOrganization() {
  const service = await spawnService(undefined, "--rate-limit", "off");
  const operator = new CliWorkspace(service, { BEFOREHAND_KEYS: join(service.data, "keys") });
  const evaluator = await CliWorkspace.createForEvaluator(service);
  evaluator.env.BEFOREHAND_ISSUER = ISSUER;
  await operator.runExpectingExit(0, "policy", "enrol", ISSUER, evaluator.iss);
  return { service, operator, evaluator };
}

describe.concurrent("a named issuer", () => {
  test("verifies offline from its enrollment, and keeps one history across a key rotation", async () => {
    const { service, operator, evaluator } = await createOrganization();
    await evaluator.runExpectingExit(0, "register", MANIFEST_FILE);
    const auditor = await evaluator.copy([MANIFEST_FILE, SCITT], { BEFOREHAND_FINGERPRINT: service.fingerprint });
    expect(await auditor.runJson(0, "verify", MANIFEST_FILE, "--issuer", ISSUER)).toMatchObject({ iss: ISSUER });

    await evaluator.runExpectingExit(0, "keygen", "--alg", "ES256", "--out", "new.jwk");
    const { index } = await evaluator.runJson(0, "policy", "rotate-key", "new.jwk");
    evaluator.edit("0.75", "0.7");
    expect(await evaluator.runExpectingExit(1, "amend", MANIFEST_FILE)).toContain("was retired");
    await evaluator.runExpectingExit(0, "amend", MANIFEST_FILE, "--key", "new.jwk");
    await evaluator.runExpectingExit(0, "bundle", MANIFEST_FILE);
    const policy = await operator.runJson(0, "policy", "show", "--fingerprint", service.fingerprint);
    expect(policy.issuers).toMatchObject([{ iss: ISSUER, keys: [{ retired: index }, { added: index }] }]);
    await service.stop();

    await auditor.runExpectingExit(0, "verify", MANIFEST_FILE);
    auditor.write("claim.bundle", evaluator.readBytes(`${MANIFEST_FILE}.bundle`));
    expect((await auditor.runJson(0, "verify", "claim.bundle")).history.revisions).toHaveLength(2);
  });

  test("has each entry reported as registered before or after a key compromise", async () => {
    const { operator, evaluator } = await createOrganization();
    evaluator.write("stolen.yaml", createClaimYaml());
    await evaluator.runExpectingExit(0, "register", MANIFEST_FILE);
    const { index } = await evaluator.runJson(0, "register", "stolen.yaml");
    await operator.runExpectingExit(0, "policy", "compromise-key", ISSUER, evaluator.iss, "--since", `${index}`);

    expect(await evaluator.runExpectingExit(0, "verify", MANIFEST_FILE, "--online")).toContain(
      "is before the compromise",
    );
    expect(getFindingCodes(await evaluator.runJson(11, "verify", "stolen.yaml", "--online"))).toEqual([
      "compromised-key",
    ]);
    evaluator.write("later.yaml", createClaimYaml());
    expect(await evaluator.runExpectingExit(1, "register", "later.yaml")).toContain("marked compromised");
  });
});

describe.concurrent("an enrolled key without --issuer", () => {
  async function createEnrolledWorkspace() {
    const { operator, evaluator } = await createOrganization();
    delete evaluator.env.BEFOREHAND_ISSUER;
    return { operator, evaluator };
  }

  test("signs claims and general statements as its name, and as its did:key only on request", async () => {
    const { operator, evaluator } = await createEnrolledWorkspace();
    expect((await evaluator.runJson(0, "register", MANIFEST_FILE)).iss).toBe(ISSUER);
    evaluator.edit("0.75", "0.7");
    const checkout = await evaluator.copy([MANIFEST_FILE, "home"]);
    expect((await checkout.runJson(0, "amend", MANIFEST_FILE, "--dry-run")).iss).toBe(ISSUER);
    await evaluator.runExpectingExit(0, "amend", MANIFEST_FILE, "--prepare");
    expect((await evaluator.runJson(0, "sign", MANIFEST_FILE)).iss).toBe(ISSUER);

    await operator.runExpectingExit(0, "policy", "admit", "text/plain");
    evaluator.write("note.txt", "hello");
    expect((await evaluator.runJson(0, "register", "note.txt", "--content-type", "text/plain", "--sub", "n")).iss).toBe(
      ISSUER,
    );

    evaluator.write("own.yaml", createClaimYaml());
    expect((await evaluator.runJson(0, "register", "own.yaml", "--issuer", evaluator.iss)).iss).toBe(evaluator.iss);
    evaluator.edit("0.75", "0.7", "own.yaml");
    const isolatedCopy = await evaluator.copy(["own.yaml", "home"]);
    expect((await isolatedCopy.runJson(0, "amend", "own.yaml")).iss).toBe(evaluator.iss);
  });

  test("must choose among several names, and cannot fall back from a retired one", async () => {
    const { operator, evaluator } = await createEnrolledWorkspace();
    const otherName = "https://other.example";
    await operator.runExpectingExit(0, "policy", "enrol", otherName, evaluator.iss);
    expect(await evaluator.runExpectingExit(2, "register", MANIFEST_FILE)).toContain(
      `"${ISSUER}", "${otherName}"; choose one with --issuer`,
    );
    await operator.runExpectingExit(0, "policy", "retire-key", ISSUER, evaluator.iss);
    expect((await evaluator.runJson(0, "register", MANIFEST_FILE)).iss).toBe(otherName);

    await operator.runExpectingExit(0, "policy", "retire-key", otherName, evaluator.iss);
    evaluator.write("later.yaml", createClaimYaml());
    expect(await evaluator.runExpectingExit(2, "register", "later.yaml")).toContain("was retired");
  });

  test("signs offline as its did:key, which `submit` does not send for a new claim", async () => {
    const { evaluator } = await createEnrolledWorkspace();
    await evaluator.runExpectingExit(0, "sign", MANIFEST_FILE);
    expect(await evaluator.runExpectingExit(2, "submit", `${MANIFEST_FILE}.cose`)).toContain(`enrolled as "${ISSUER}"`);
    await evaluator.runExpectingExit(0, "submit", `${MANIFEST_FILE}.cose`, "--allow-did-key");
    evaluator.edit("0.75", "0.7");
    await evaluator.runExpectingExit(0, "amend", MANIFEST_FILE, "--prepare");
    await evaluator.runExpectingExit(0, "sign", MANIFEST_FILE);
    await evaluator.runExpectingExit(0, "submit", `${MANIFEST_FILE}.cose`);
  });
});

describe.concurrent("an operator", () => {
  test("disables and enables did:key issuers, and reads the policy's history", async () => {
    const { service, operator } = await createOrganization();
    const unenrolledIssuer = await CliWorkspace.createForEvaluator(service);
    await operator.runExpectingExit(0, "policy", "did-key", "off");
    expect(await unenrolledIssuer.runExpectingExit(1, "register", MANIFEST_FILE)).toContain("does not admit did:key");
    expect(await unenrolledIssuer.runExpectingExit(2, "policy", "did-key", "on", "--key", "home/key.jwk")).toContain(
      "not the service's root",
    );
    await operator.runExpectingExit(0, "policy", "did-key", "on");
    await operator.runExpectingExit(0, "policy", "admit", "Application/JSON", "text/plain");
    await operator.runExpectingExit(0, "policy", "refuse", "text/plain");
    await operator.runExpectingExit(2, "policy", "admit", "json");
    await unenrolledIssuer.runExpectingExit(0, "register", MANIFEST_FILE);

    expect((await unenrolledIssuer.runJson(0, "policy", "show")).admits).toEqual({
      profiles: ["prml"],
      contentTypes: ["application/json"],
      didKey: true,
    });
    const { changes } = await unenrolledIssuer.runJson(0, "policy", "history");
    expect(changes.map(({ action }) => action)).toEqual(["begin", "add-key", "admit", "admit", "admit", "admit"]);
  });

  test("keeps the root key off the server, and a stale change has no effect", async () => {
    const [workstation, keys] = [new CliWorkspace(), createTempDirectory()];
    await workstation.runExpectingExit(0, "keygen", "--out", "root.jwk");
    workstation.env.BEFOREHAND_KEY = "root.jwk";
    const { fingerprint } = await workstation.runJson(0, "policy", "init", "--keys", keys);
    const service = await spawnService(undefined, "--keys", keys);
    expect(service.fingerprint).toBe(fingerprint);
    expect(() => statSync(join(keys, "root.jwk"))).toThrow();

    workstation.env.BEFOREHAND_SERVICE = service.url;
    await workstation.runExpectingExit(0, "policy", "did-key", "off", "--out", "off.cose");
    await workstation.runExpectingExit(0, "policy", "admit", "text/plain", "--out", "text.cose");
    await workstation.runExpectingExit(0, "submit", "text.cose");
    expect(await workstation.runExpectingExit(1, "submit", "off.cose")).toContain("out of date");
    expect((await workstation.runJson(0, "policy", "show")).admits).toMatchObject({
      didKey: true,
      contentTypes: ["text/plain"],
    });
  });

  test("rotates the service's keys for a verifier who pinned only the old ones, then voids one", async () => {
    const service = await spawnService(undefined, "--log-level", "debug");
    const keys = join(service.data, "keys");
    const operator = new CliWorkspace(service, { BEFOREHAND_KEYS: keys });
    const evaluator = await CliWorkspace.createForEvaluator(service);
    await evaluator.runExpectingExit(0, "register", MANIFEST_FILE);
    await evaluator.runExpectingExit(0, "bundle", MANIFEST_FILE, "--out", "old.bundle");
    const auditor = await evaluator.copy(["home/trust.json", "old.bundle"]);

    for (const purpose of ["receipt", "history"])
      await operator.runExpectingExit(0, "policy", "rotate-service-key", "--purpose", purpose);
    evaluator.write("next.yaml", createClaimYaml());
    await evaluator.runExpectingExit(0, "register", "next.yaml");
    await evaluator.runExpectingExit(0, "bundle", "next.yaml", "--out", "next.bundle");
    for (const name of [SCITT, "next.yaml.scitt", "old.bundle", "next.bundle"]) {
      auditor.write(name, evaluator.readBytes(name));
      await auditor.runExpectingExit(0, "verify", name);
      await evaluator.runExpectingExit(0, "verify", name);
    }

    const before = await evaluator.runJson(0, "verify", MANIFEST_FILE);
    await operator.runExpectingExit(0, "policy", "compromise-service-key", join(keys, "receipt.jwk"));
    await auditor.runExpectingExit(0, "trust", "add", service.url);
    for (const name of [SCITT, "old.bundle"])
      expect(await auditor.runExpectingExit(3, "verify", name)).toContain("compromised");
    await evaluator.runExpectingExit(0, "verify", MANIFEST_FILE, "--online");
    await evaluator.runExpectingExit(0, "register", MANIFEST_FILE);
    auditor.write(SCITT, evaluator.readBytes(SCITT));
    expect(await auditor.runJson(0, "verify", SCITT)).toMatchObject({
      index: before.index,
      registeredNoLaterThan: before.registeredNoLaterThan,
    });

    await service.stop();
    const restarted = await spawnService(service.data);
    await auditor.runExpectingExit(0, "verify", SCITT, "--online", "--service", restarted.url);
    const published = await (await fetch(`${restarted.url}/policy/changes`)).text();
    for (const name of readdirSync(keys)) {
      if (!name.endsWith(".jwk")) continue;
      expect(statSync(join(keys, name)).mode & 0o077).toBe(0);
      expect(published + service.getOutput()).not.toContain(JSON.parse(readFileSync(join(keys, name), "utf8")).d);
    }
  });
});
