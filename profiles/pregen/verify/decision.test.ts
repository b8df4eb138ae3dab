import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import {
  createDecision,
  DENIAL,
  directory,
  directoryTrust,
  LICENSE_ID,
  NOW,
  operator,
  origin,
  pinnedTrust,
  SENT,
  SUBJECT_CODE,
  untrustedKey,
} from "../fixtures.ts";
import {
  createLicenseId,
  parseStrictJson,
  toCanonicalJson,
  verifyDecision,
  verifyDocument,
  verifyPastDecision,
} from "../index.ts";

const verifyVariant = async (changes = {}, sent = {}, trust = pinnedTrust, key = operator) =>
  verifyDecision(await createDecision(changes, key), { ...SENT, ...sent }, trust, 1000 * NOW);
const overrideIntendedUse = (changes) => ({ intended_use: { ...SENT.intended_use, ...changes } });

describe("V-1: the key is trusted out of band", () => {
  test("a pin or a directory makes it trusted", async () => {
    for (const trust of [pinnedTrust, directoryTrust, { ...pinnedTrust, directory }]) {
      expect(await verifyVariant({}, {}, trust)).toMatchObject({ disposition: "allow", hard: false });
    }
  });

  test.each([
    ["an empty trust configuration", {}, operator],
    ["a key set alone", { keySet: directoryTrust.keySet }, operator],
    ["another pin", pinnedTrust, untrustedKey],
    ["a key set that adds to the directory", directoryTrust, untrustedKey],
    ["a directory entry that is not pinned", { ...directoryTrust, ...pinnedTrust }, origin],
    ["a pin that the directory does not list", { directory, operatorKeys: [untrustedKey.hex] }, untrustedKey],
  ])("%s does not make it trusted", async (_, trust, key) => {
    await expect(verifyVariant(DENIAL, {}, trust, key)).rejects.toEqual(matchBeforehandError("untrusted"));
  });

  test("a key set cannot substitute another key for a listed fingerprint", async () => {
    const keySet = { ...directoryTrust.keySet, keys: [{ key_id: operator.id, public_key_hex: untrustedKey.hex }] };
    const keyWithForgedId = { ...untrustedKey, id: operator.id };
    await expect(verifyVariant({}, {}, { directory, keySet }, keyWithForgedId)).rejects.toEqual(
      matchBeforehandError("bad-key"),
    );
  });
});

describe("V-2: the signature covers the decision as received", () => {
  test.each(["later", "__proto__", "constructor", "toJSON"])("including the unknown member %s", async (name) => {
    const extra = parseStrictJson(`{"${name}":{"a":1}}`, "it");
    await expect(verifyVariant(extra)).resolves.toMatchObject({ disposition: "allow" });
    await expect(verifyPastDecision({ ...(await createDecision()), ...extra }, pinnedTrust)).rejects.toEqual(
      matchBeforehandError("bad-signature"),
    );
  });

  test("a mutated text verifies only if it parses to the same value", async () => {
    const decision = await createDecision();
    await fc.assert(
      fc.asyncProperty(createMutationArbitrary(encodeUtf8(JSON.stringify(decision))), async (bytes) => {
        const { verdict } = await verifyDocument(bytes, pinnedTrust);
        if (verdict === "invalid") return;
        const { operator_signature } = decision;
        expect(toCanonicalJson({ ...parseStrictJson(bytes, "it"), operator_signature })).toBe(
          toCanonicalJson(decision),
        );
      }),
      { numRuns: 500 },
    );
  });
});

describe("V-3: the decision is current", () => {
  test.each([
    { expires_at: 0, issued_at: -1 },
    { expires_at: -5 },
    { expires_at: undefined },
    { expires_at: `${NOW + 300}` },
    { expires_at: NOW + 5, issued_at: NOW + 5 },
    { expires_at: NOW, issued_at: NOW - 300 },
    { issued_at: NOW + 61 },
  ])("%j is rejected", async (times) => {
    await expect(verifyVariant(times)).rejects.toThrow(/expire|future/);
  });

  test("an expired decision is still evidence", async () => {
    const expiredDecision = await createDecision({ issued_at: 1, expires_at: 301 });
    expect((await verifyPastDecision(expiredDecision, pinnedTrust)).decision).toBe(expiredDecision);
  });
});

describe("V-4: the decision matches the request", () => {
  const members = [
    "subject_id",
    "provider_id",
    "licensee_id",
    "prompt_hash",
    "model",
    "modality",
    "generation_id",
    "detection_id",
  ];
  const intendedUseMembers = [
    "use_case",
    "channel",
    "product_name",
    "project_name",
    "territory",
    "modality",
    "campaign_id",
    "later",
  ];
  const mismatchedPairs = [
    ["A", ""],
    ["", "A"],
    ["A", "a"],
    ["A", "A "],
    [undefined, "A"],
  ];

  test.each(members)("%s", async (name) => {
    for (const [sent, echoed] of mismatchedPairs) {
      await expect(verifyVariant({ [name]: echoed }, { [name]: sent })).rejects.toEqual(
        matchBeforehandError("off-profile", name),
      );
    }
  });

  test.each(intendedUseMembers)("intended_use.%s", async (name) => {
    for (const [sent, echoed] of [...mismatchedPairs, ["A", undefined], ["", 0], ["", false]]) {
      await expect(
        verifyVariant(overrideIntendedUse({ [name]: echoed }), overrideIntendedUse({ [name]: sent })),
      ).rejects.toEqual(matchBeforehandError("off-profile", name));
    }
  });

  test.each([[[]], [["drama"]], [["history", "drama"]], [["drama,history"]]])(
    "categories echoed as %j",
    async (categories) => {
      await expect(verifyVariant(overrideIntendedUse({ categories }))).rejects.toEqual(
        matchBeforehandError("off-profile", "categories"),
      );
    },
  );

  test("a member that was not sent may be echoed as empty", async () => {
    await expect(
      verifyVariant(overrideIntendedUse({ channel: "", rights: [], campaign_id: null })),
    ).resolves.toBeDefined();
  });

  test("a hinted license is the one used, and an allow has a licensee", async () => {
    await expect(verifyVariant({}, { license_id: LICENSE_ID.toLowerCase() })).resolves.toBeDefined();
    await expect(verifyVariant({}, { license_id: createLicenseId("TEST", "PRM", 1) })).rejects.toThrow("license_id");
    await expect(verifyVariant({ licensee_id: "" }, { licensee_id: "" })).rejects.toThrow("no licensee");
  });
});

test("V-10: only a namespace's registry signs for its licenses", async () => {
  await expect(verifyVariant({}, {}, directoryTrust, origin)).rejects.toMatchObject({ pgCode: "PG_ISSUER_MISMATCH" });
  await expect(verifyVariant({ license_id: createLicenseId("", "PRM", 1) }, {}, directoryTrust)).rejects.toMatchObject({
    pgCode: "PG_ISSUER_MISMATCH",
  });
  for (const license_id of [createLicenseId("ZZZZ", "PRM", 1), "pgl_1"]) {
    await expect(verifyVariant({ license_id }, {}, directoryTrust)).rejects.toMatchObject({
      pgCode: "PG_ISSUER_UNKNOWN",
    });
  }
});

test("V-11: another registry's decision about a subject code is ignored", async () => {
  const subjectMembers = { subject_id: SUBJECT_CODE.toLowerCase() };
  await expect(verifyVariant(subjectMembers, subjectMembers, directoryTrust)).resolves.toBeDefined();
  const ownLicense = { ...subjectMembers, license_id: createLicenseId("", "PRM", 1) };
  await expect(verifyVariant(ownLicense, subjectMembers, directoryTrust, origin)).rejects.toMatchObject({
    pgCode: "PG_ISSUER_MISMATCH",
  });
});

describe("V-13: an allow is bound to the end user", () => {
  const verifiedBinding = { provider_user_binding: "verified", provider_identity_link_id: "link" };

  test.each([{ provider_user_id: "u" }, { provider_identity_link_id: "link" }])("given %j", async (sent) => {
    await expect(verifyVariant(verifiedBinding, sent)).resolves.toBeDefined();
    await expect(verifyVariant(DENIAL, sent)).resolves.toMatchObject({ disposition: "deny" });
    for (const provider_user_binding of ["unbound", "invalid", undefined]) {
      await expect(verifyVariant({ ...verifiedBinding, provider_user_binding }, sent)).rejects.toThrow("end user");
    }
    await expect(verifyVariant({ ...verifiedBinding, provider_identity_link_id: "" }, sent)).rejects.toThrow(
      "end user",
    );
  });

  test("an allow for another identity link is rejected", async () => {
    await expect(verifyVariant(verifiedBinding, { provider_identity_link_id: "mine" })).rejects.toThrow(
      "provider_identity_link_id",
    );
  });
});

test.each([
  { allowed: false },
  { disposition: "deny" },
  { is_hard_refusal: true },
  { reason: "PG_SUBJECT_OPTED_OUT" },
  { license_id: null },
  { rules_text: "other", rules_text_hash: "" },
  { ...DENIAL, reason: null },
  { ...DENIAL, reason: "PG_ORG_INTERNAL_USE" },
  { ...DENIAL, disposition: "not_blocked", reason: "PG_STD_TRACKING_ONLY" },
])("a decision that contradicts itself is rejected: %j", async (changes) => {
  await expect(verifyVariant(changes)).rejects.toEqual(matchBeforehandError("off-profile"));
});

test("an organization's own use needs no license", async () => {
  expect((await verifyVariant({ license_id: null, reason: "PG_ORG_INTERNAL_USE" })).disposition).toBe("allow");
});
