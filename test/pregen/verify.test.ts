import { buildSync } from "esbuild";
import { describe, expect, test } from "vitest";
import {
  createAuditEvent,
  createDecision,
  createDirectory,
  createEvidenceBundle,
  createKeySet,
  createLicense,
  DENIAL,
  directory,
  directoryTrust,
  NOW,
  operator,
  origin,
  pinnedTrust,
  SENT,
  SUBJECT_CODE,
  steward,
  untrustedKey,
} from "../../profiles/pregen/fixtures.ts";
import { createAnchorProof, createAuditRootContent, hashAuditLeaf } from "../../profiles/pregen/format/anchor.ts";
import { createLicenseId, formatSubjectCode, verifyEvidence } from "../../profiles/pregen/index.ts";
import { parseWitnessAddress } from "../../src/apps/shared/service.ts";
import { Client } from "../../src/client/client.ts";
import { Connection, fetchWitnessProofs } from "../../src/client/connection.ts";
import { hashChildren } from "../../src/core/merkle/hash.ts";
import { verifyPolicyChain } from "../../src/core/scitt/policy-chain.ts";
import { parseStatement } from "../../src/core/scitt/statement.ts";
import { attachEvidence, encodeTransparentStatement, getReceipts } from "../../src/core/scitt/transparent.ts";
import { CosignatureCollector } from "../../src/service/log/cosignature-collector.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { startLoopbackLog, startLoopbackWitness } from "../support/witness.ts";

const OPERATOR_KEY_FLAGS = ["--operator-key", operator.hex];
const server = await startLoopbackLog();
const client = new Client(server.url);
const trust = { services: [(await verifyPolicyChain(await client.getPolicyStatements())).service] };

function createWorkspace(files) {
  const workspace = new CliWorkspace();
  for (const [name, value] of Object.entries(files)) workspace.write(name, JSON.stringify(value, null, 2));
  return workspace;
}

/** Registers a tree of two events, of which `event` is the second. */
async function anchorEvent({ event_hash }, content = {}) {
  const sibling = hashAuditLeaf((await createAuditEvent()).event_hash);
  const root = hashChildren(sibling, hashAuditLeaf(event_hash));
  const { index } = await server.log.registerServiceStatement({
    ...createAuditRootContent({ size: 2, root }),
    ...content,
  });
  const statement = parseStatement(await client.get(`/entries/${index}/statement`, "*/*"));
  const transparent = encodeTransparentStatement(
    attachEvidence(statement, getReceipts(statement), [await client.getPolicyStatements()]),
  );
  const buildProofWithWitnesses = (witnessProofs) =>
    createAnchorProof(event_hash, { index: 1, size: 2, path: [sibling] }, transparent, witnessProofs);
  return { index, buildProofWithWitnesses };
}

async function createAnchoredParts(changes = {}, content = {}) {
  const { decision, decision_event } = await createEvidenceBundle(changes);
  return {
    decision,
    decision_event,
    inclusion_proof: (await anchorEvent(decision_event, content)).buildProofWithWitnesses(),
  };
}

describe("an evidence bundle's time", () => {
  test("is shown under a trusted log, and not without one", async () => {
    const workspace = createWorkspace({ "e.json": await createEvidenceBundle(await createAnchoredParts()) });
    const verifyArgs = ["pregen", "verify", "e.json", ...OPERATOR_KEY_FLAGS];
    expect(await workspace.runExpectingExit(0, ...verifyArgs)).toMatch(/recorded +not checked/);
    expect(await workspace.runJson(11, ...verifyArgs, "--anchored")).toMatchObject({ recordedNoLaterThan: null });
    expect(await workspace.runExpectingExit(3, ...verifyArgs, "--fingerprint", "0".repeat(64))).not.toContain(
      "no later than",
    );

    await workspace.runExpectingExit(0, "trust", "add", server.url, "--fingerprint", server.log.fingerprint);
    expect(await workspace.runExpectingExit(0, ...verifyArgs, "--anchored")).toMatch(/recorded +no later than \d{4}-/);
    const { recordedNoLaterThan } = await workspace.runJson(0, ...verifyArgs);
    expect(Date.parse(recordedNoLaterThan) / 1000).toBeGreaterThanOrEqual(NOW);
  });

  test("is the witnesses' time once they have cosigned", async () => {
    const witness = await startLoopbackWitness([server]);
    const { decision, decision_event } = await createEvidenceBundle();
    const { index, buildProofWithWitnesses } = await anchorEvent(decision_event);
    await new CosignatureCollector(server.tlog, [parseWitnessAddress(witness.address)]).step();
    const proofs = await fetchWitnessProofs(await Connection.open(client, { trust }), { index });
    const workspace = createWorkspace({
      "with.json": await createEvidenceBundle({
        decision,
        decision_event,
        inclusion_proof: buildProofWithWitnesses(proofs),
      }),
      "without.json": await createEvidenceBundle({
        decision,
        decision_event,
        inclusion_proof: buildProofWithWitnesses(),
      }),
    });
    await workspace.runExpectingExit(0, "trust", "add", server.url, "--fingerprint", server.log.fingerprint);
    await workspace.runExpectingExit(0, "trust", "witness", "add", witness.vkey);
    await workspace.runExpectingExit(0, "trust", "witness", "require", "1");
    expect(await workspace.runExpectingExit(0, "pregen", "verify", "with.json", ...OPERATOR_KEY_FLAGS)).toMatch(
      /witnessed +no later than/,
    );
    expect(await workspace.runExpectingExit(3, "pregen", "verify", "without.json", ...OPERATOR_KEY_FLAGS)).toMatch(
      /^CANNOT CHECK[\s\S]*requires 1 witness/,
    );
  });

  test("cannot be reused by an attacker who steals the operator key", async () => {
    const originalParts = await createAnchoredParts();
    const { decision, decision_event } = await createEvidenceBundle({
      decision: await createDecision({ model: "forged" }),
    });
    const { buildProofWithWitnesses } = await anchorEvent(decision_event);
    const { transparent_statement } = originalParts.inclusion_proof;
    for (const parts of [
      { ...originalParts, decision },
      { ...originalParts, decision, decision_event },
      {
        ...originalParts,
        decision,
        decision_event: { ...decision_event, event_hash: originalParts.decision_event.event_hash },
      },
      {
        decision,
        decision_event,
        inclusion_proof: { ...originalParts.inclusion_proof, event_hash: decision_event.event_hash },
      },
      { decision, decision_event, inclusion_proof: { ...buildProofWithWitnesses(), transparent_statement } },
      { ...originalParts, inclusion_proof: { ...originalParts.inclusion_proof, leaf_index: 0 } },
      await createAnchoredParts({}, { contentType: "application/vnd.beforehand.other+cbor" }),
    ]) {
      await expect(verifyEvidence(await createEvidenceBundle(parts), { ...pinnedTrust, trust })).rejects.toEqual(
        matchBeforehandError("bad-proof"),
      );
    }
  });

  test("is not claimed for a decision that the event names but does not commit to", async () => {
    const parts = await createAnchoredParts({
      decision_event: await createAuditEvent({ metadata: { decision_id: "dec_1" } }),
    });
    const { recorded } = await verifyEvidence(await createEvidenceBundle(parts), { ...pinnedTrust, trust });
    expect(recorded).toEqual({ notChecked: expect.stringContaining("does not commit") });
  });

  test("exposes a decision dated after it", async () => {
    const parts = await createAnchoredParts({
      decision: await createDecision({ issued_at: NOW + 900, expires_at: NOW + 990 }),
    });
    const { findings } = await verifyEvidence(await createEvidenceBundle(parts), { ...pinnedTrust, trust });
    expect(findings.map(({ code }) => code)).toEqual(["dated-after-recording"]);
  });
});

describe("an allow's license", () => {
  test("is attributed to the subject only under self custody", async () => {
    for (const custody of ["self", "managed", null]) {
      const workspace = createWorkspace({
        "e.json": await createEvidenceBundle({ license: await createLicense({}, { custody }) }),
      });
      const isSelfCustody = custody === "self";
      expect(
        (await workspace.runExpectingExit(0, "pregen", "verify", "e.json", ...OPERATOR_KEY_FLAGS)).includes("own act"),
      ).toBe(isSelfCustody);
      const report = await workspace.runJson(
        isSelfCustody ? 0 : 11,
        "pregen",
        "verify",
        "e.json",
        ...OPERATOR_KEY_FLAGS,
        "--self-custody",
      );
      expect(report).toMatchObject({ restsOnLicense: true, subjectsOwnAct: isSelfCustody });
    }
  });

  test.each([
    null,
    { subject_id: "bob" },
    { licensee_id: "other" },
    { expires_at: NOW },
    { contract_start: NOW + 1 },
    { scope: ["video"] },
    { scope: [] },
    { license_class: "RND" },
    { immutable_denials: ["Drama"] },
    { deny_categories: ["History"] },
    { extensions: [{ type: "pg.temporal_window.v1", not_before: 0, not_after: NOW }] },
    { extensions: [{ type: "pg.geo_fence.v1", territories: ["FR"] }] },
    { extensions: [{ type: "pg.geo_fence.v1", countries: [""] }] },
    { extensions: [{ type: "other" }] },
    { v: undefined, extensions: { type: "other" } },
    { product_name: "B" },
    { allowed_territories: ["EU"] },
    { blocked_providers: ["studio"] },
    { allowed_providers: ["Studio"] },
    { allowed_channels: [] },
    { allowed_regions_v2: ["EU"] },
    { allowed_regions_v2: { include: ["EU"] } },
    { provider_identity_link_id: "pil_other" },
    { product_name: "a" },
    { license_class: "XYZ" },
    { immutable_denials: ["ｄｒａｍａ"] },
    { required_obligations: { disclosure: "ai-generated" } },
  ])("does not support it with the terms %j", async (terms) => {
    expect(
      await verifyEvidence(
        await createEvidenceBundle({ license: terms && (await createLicense(terms)) }),
        directoryTrust,
      ),
    ).toMatchObject({
      restsOnLicense: false,
      subjectsOwnAct: false,
      findings: [{ code: "unsupported-allow" }],
    });
  });

  test.each([
    { deny_categories: ["alcohol"] },
    { extensions: [{ type: "pg.temporal_window.v1", not_before: NOW, not_after: NOW + 1 }] },
    { extensions: [{ type: "pg.volume_cap.v1", max_uses: 1, period_seconds: 60 }] },
    { v: undefined, purpose: "promo", extensions: {} },
  ])("supports it with the terms %j", async (terms) => {
    const bundle = await createEvidenceBundle({ license: await createLicense(terms) });
    expect(await verifyEvidence(bundle, directoryTrust)).toMatchObject({ restsOnLicense: true, findings: [] });
  });

  test("is bound to an end user only by a verified link", async () => {
    const bound = { provider_identity_link_id: "pil_1" };
    const checkLicenseSupport = async (provider_user_binding) => {
      const decision = await createDecision({ ...bound, provider_user_binding });
      return (
        await verifyEvidence(
          await createEvidenceBundle({ decision, license: await createLicense(bound) }),
          directoryTrust,
        )
      ).restsOnLicense;
    };
    expect([await checkLicenseSupport("verified"), await checkLicenseSupport("invalid")]).toEqual([true, false]);
  });

  test.each(["", "Commercial", "advertising"])("needs the class PRM for the use case %j", async (use_case) => {
    const decision = await createDecision({ intended_use: { use_case } });
    const checkLicenseSupport = async (license_class) =>
      (
        await verifyEvidence(
          await createEvidenceBundle({ decision, license: await createLicense({ license_class }) }),
          directoryTrust,
        )
      ).restsOnLicense;
    expect([await checkLicenseSupport("PRM"), await checkLicenseSupport("RND")]).toEqual([true, false]);
  });

  test("is found by the subject's code too", async () => {
    const checkLicenseSupport = async (subject_id) =>
      (
        await verifyEvidence(
          await createEvidenceBundle({ decision: await createDecision({ subject_id }) }),
          directoryTrust,
        )
      ).restsOnLicense;
    expect([await checkLicenseSupport(SUBJECT_CODE), await checkLicenseSupport(formatSubjectCode("TEST", 7))]).toEqual([
      true,
      false,
    ]);
  });
});

test("a bundle's parts must belong to one decision and one trusted registry", async () => {
  const validBundle = await createEvidenceBundle();
  for (const [bundle, code] of [
    [{ ...validBundle, policy_version: "other" }, "bad-signature"],
    [{ ...validBundle, evidence_hash: "0".repeat(64) }, "bad-proof"],
    [await createEvidenceBundle({}, untrustedKey), "untrusted"],
    [await createEvidenceBundle({ decision_id: "dec_2" }), "bad-proof"],
    [
      await createEvidenceBundle({ license: await createLicense({}, { id: createLicenseId("TEST", "PRM", 2) }) }),
      "bad-proof",
    ],
    [await createEvidenceBundle({ related_events: [await createAuditEvent({}, origin)] }), "untrusted"],
  ]) {
    await expect(verifyEvidence(bundle, directoryTrust)).rejects.toEqual(matchBeforehandError(code));
  }
});

test("a bundle with only the standard's members verifies, and claims less", async () => {
  const { event_id, action, metadata, timestamp, signature, signing_key_id } = await createAuditEvent();
  const decision_event = { event_id, action, metadata, timestamp, signature, signing_key_id };
  const workspace = createWorkspace({
    "e.json": await createEvidenceBundle({ decision: undefined, decision_event, inclusion_proof: { proof: [] } }),
  });
  const { steps, restsOnLicense } = await workspace.runJson(0, "pregen", "verify", "e.json", ...OPERATOR_KEY_FLAGS);
  expect(restsOnLicense).toBe(false);
  expect(steps.filter(({ outcome }) => outcome === "ok").map(({ step }) => step)).toEqual(["signed by", "license"]);
});

describe("pregen verify", () => {
  test("has an exit code for each outcome", async () => {
    const workspace = createWorkspace({
      allow: await createDecision(),
      deny: await createDecision(DENIAL),
      sent: SENT,
      other: { ...SENT, model: "m2" },
      malformed: 7,
      bundle: await createEvidenceBundle(),
      license: await createLicense(),
    });
    const runVerify = (exit, ...args) => workspace.runExpectingExit(exit, "pregen", "verify", ...args);
    await runVerify(0, "allow", ...OPERATOR_KEY_FLAGS, "--request", "sent");
    expect(await runVerify(10, "deny", ...OPERATOR_KEY_FLAGS)).toContain("decision: deny");
    await runVerify(10, "deny", ...OPERATOR_KEY_FLAGS, "--request", "sent");
    expect(await runVerify(11, "allow", ...OPERATOR_KEY_FLAGS, "--at", `${NOW + 300}`)).toContain("not authority");
    expect(await runVerify(3, "allow", ...OPERATOR_KEY_FLAGS, "--request", "other")).toContain("model");
    expect(await runVerify(3, "allow")).toContain("has no source of trust");
    await runVerify(3, "malformed", ...OPERATOR_KEY_FLAGS);
    await runVerify(0, "bundle", ...OPERATOR_KEY_FLAGS, "--at", `${NOW + 299}`);
    expect(await runVerify(11, "bundle", ...OPERATOR_KEY_FLAGS, "--at", `${NOW + 300}`)).toContain("not authority");
    expect(await runVerify(3, "license", ...OPERATOR_KEY_FLAGS, "--at", `${NOW}`)).toContain("a time was given");
    await runVerify(2, "allow", "--operator-key", "abc");
    expect(await runVerify(2, "allow", "--operator-key", operator.id)).toContain("not its fingerprint");
    await runVerify(2, "allow", ...OPERATOR_KEY_FLAGS, "--request", "malformed");
    await runVerify(2, "absent", ...OPERATOR_KEY_FLAGS);
  });

  test("rejects a nonexistent time, and a repeated option", async () => {
    const workspace = createWorkspace({ allow: await createDecision() });
    const runVerify = (exit, ...args) =>
      workspace.runExpectingExit(exit, "pregen", "verify", "allow", ...OPERATOR_KEY_FLAGS, ...args);
    for (const time of ["2027-02-30T00:00:00Z", "2027-01-04T24:00:00Z", "2027-01-04T10:00:00"]) {
      expect(await runVerify(2, "--at", time)).toContain("valid date and time");
    }
    await runVerify(0, "--at", new Date(NOW * 1000).toISOString());
    expect(await runVerify(2, "--at", "0", "--at", `${NOW}`)).toContain("only once");
  });

  test("ignores no option silently", async () => {
    const workspace = createWorkspace({
      allow: await createDecision(),
      bundle: await createEvidenceBundle(),
      refusal: await createEvidenceBundle({ decision: await createDecision(DENIAL), license: null }),
      keys: await createKeySet(operator),
      receipt: { receipt_body: {} },
      directory,
    });
    const stewardKey = ["--steward-key", steward.hex];
    const providerKey = ["--provider-key", operator.hex];
    for (const [exit, expected, ...args] of [
      [2, "--key-set needs --directory", "allow", "--key-set", "keys"],
      [2, "--key-set needs --directory", "allow", ...OPERATOR_KEY_FLAGS, "--key-set", "keys"],
      [3, "--fingerprint was given", "allow", ...OPERATOR_KEY_FLAGS, "--fingerprint", "0".repeat(64)],
      [3, "--operator-key was given", "receipt", ...OPERATOR_KEY_FLAGS, ...providerKey],
      [3, "--steward-key was given", "receipt", ...stewardKey, ...providerKey],
      [3, "a provider key was given", "allow", ...OPERATOR_KEY_FLAGS, ...providerKey],
      [11, "no trusted log", "allow", ...OPERATOR_KEY_FLAGS, "--anchored"],
      [11, "self custody", "keys", ...OPERATOR_KEY_FLAGS, "--self-custody"],
      [0, "contains no license", "refusal", ...OPERATOR_KEY_FLAGS, "--subject-key", operator.hex],
      [0, "--key-set has no effect", "bundle", "--directory", "directory", ...stewardKey, "--key-set", "keys"],
      [3, "--operator-key was given", "directory", ...OPERATOR_KEY_FLAGS, ...stewardKey],
    ]) {
      expect(await workspace.runExpectingExit(exit, "pregen", "verify", ...args)).toContain(expected);
    }
  });

  test("V-4: parses a request as the registry does, keeping unknown members and rejecting duplicates", async () => {
    const withNote = { intended_use: { ...SENT.intended_use, note: "n" } };
    const workspace = createWorkspace({
      allow: await createDecision(withNote),
      sent: { ...SENT, ...withNote },
      other: SENT,
    });
    workspace.write("twice", workspace.read("sent").replace("{", '{"model":"m2",'));
    const runVerify = (exit, request) =>
      workspace.runExpectingExit(exit, "pregen", "verify", "allow", ...OPERATOR_KEY_FLAGS, "--request", request);
    await runVerify(0, "sent");
    expect(await runVerify(3, "other")).toContain("intended_use.note");
    expect(await runVerify(2, "twice")).toContain('"model" twice');
  });

  test("V-12: persists the newest directory", async () => {
    const workspace = createWorkspace({
      old: directory,
      new: await createDirectory({ sequence: 3 }),
      keys: await createKeySet(operator),
      allow: await createDecision(),
      bundle: await createEvidenceBundle(),
    });
    const runVerify = (exit, ...args) =>
      workspace.runExpectingExit(exit, "pregen", "verify", ...args, "--steward-key", steward.hex);
    expect(await workspace.runExpectingExit(3, "pregen", "verify", "bundle", "--directory", "old")).toContain(
      "not a trusted steward",
    );
    await runVerify(3, "bundle");
    await runVerify(0, "bundle", "--directory", "old");
    expect(await runVerify(3, "allow")).toContain("key set");
    await runVerify(0, "allow", "--key-set", "keys");
    await runVerify(0, "new");
    expect(await runVerify(3, "bundle", "--directory", "old")).toContain("3 has been accepted already");
    await runVerify(3, "old");
  });
});

test("beforehand/pregen bundles for a browser, without PRML", () => {
  const { metafile } = buildSync({
    entryPoints: ["profiles/pregen/index.ts"],
    bundle: true,
    platform: "browser",
    format: "esm",
    write: false,
    metafile: true,
  });
  expect(Object.keys(metafile.inputs).filter((path) => /prml|\/store\/|pregen\/registry\//.test(path))).toEqual([]);
});
