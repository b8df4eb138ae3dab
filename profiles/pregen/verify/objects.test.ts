import { describe, expect, test } from "vitest";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import {
  createAuditEvent,
  createDecision,
  createDirectory,
  createDirectoryEntry,
  createEvidenceBundle,
  createKeySet,
  createLicense,
  directory,
  directoryTrust,
  generateSigningKey,
  operator,
  origin,
  pinnedTrust,
  SENT,
  SMALL_ORDER_KEY,
  steward,
  subject,
  untrustedKey,
} from "../fixtures.ts";
import { signAssertion } from "../format/assertion.ts";
import { encodeDirectory } from "../format/directory.ts";
import { encodeReceipt, hashReceipt } from "../format/receipt.ts";
import {
  acceptDirectory,
  createLicenseId,
  verifyAuditChain,
  verifyDocument,
  verifyKeySet,
  verifyLicense,
  verifyProviderReceipt,
} from "../index.ts";

const getVerdict = async (value, options = pinnedTrust) =>
  (await verifyDocument(JSON.stringify(value), options)).verdict;

describe("V-9: a license", () => {
  test("verifies with the current marker or with none", async () => {
    expect(await getVerdict(await createLicense(), directoryTrust)).toBe("verified");
    expect(await getVerdict(await createLicense({ v: undefined, purpose: "promo" }))).toBe("verified");
  });

  test("is invalid if any part is changed, or its marker is unknown", async () => {
    const license = await createLicense();
    for (const forgery of [
      { ...license, signed_body: { ...license.signed_body, scope: ["video"] } },
      { ...license, signed_body: null },
      { ...license, license_id: createLicenseId("TEST", "PRM", 2) },
      { ...license, subject_public_key_hex: untrustedKey.hex },
      { ...license, subject_signature: "zz" },
      { ...license, operator_signature: license.subject_signature },
      await createLicense({ v: "pg.license.v3" }),
      await createLicense({ v: null }),
    ]) {
      await expect(verifyLicense(forgery, pinnedTrust)).rejects.toMatchObject({ pgCode: "PG_INVALID_SIGNATURE" });
    }
  });

  test("requires the expected subject and operator keys", async () => {
    const license = await createLicense();
    expect(await getVerdict(license, { ...pinnedTrust, subjectKey: subject.hex })).toBe("verified");
    await expect(verifyLicense(license, { ...pinnedTrust, subjectKey: untrustedKey.hex })).rejects.toEqual(
      matchBeforehandError("untrusted"),
    );
    await expect(verifyLicense({ ...license, subject_public_key_hex: SMALL_ORDER_KEY }, pinnedTrust)).rejects.toEqual(
      matchBeforehandError("bad-key"),
    );
    await expect(verifyLicense(await createLicense({}, { key: origin }), directoryTrust)).rejects.toMatchObject({
      pgCode: "PG_ISSUER_MISMATCH",
    });
  });
});

describe("V-12: a directory", () => {
  const stewardKeys = [steward.hex];
  const createSignedDirectory = async (changes) => {
    const content = { ...directory, ...changes };
    return { ...content, signature: await steward.sign(encodeDirectory(content)) };
  };
  const overrideEntry = (changes) => ({
    registries: [createDirectoryEntry("", origin), { ...createDirectoryEntry("TEST", operator), ...changes }],
  });

  test("requires a trusted steward key", async () => {
    await expect(acceptDirectory(directory)).rejects.toEqual(matchBeforehandError("untrusted", "steward"));
    const forgedDirectory = await createDirectory({}, { ...untrustedKey, id: steward.id });
    await expect(acceptDirectory(forgedDirectory, { stewardKeys })).rejects.toEqual(
      matchBeforehandError("bad-signature"),
    );
  });

  test.each([
    { sequence: 0 },
    { registries: [createDirectoryEntry("TEST", operator)] },
    ...[{ prefix: "TESI" }, { name: " " }, { key_fingerprints: [] }, { key_fingerprints: ["x"] }].map(overrideEntry),
    ...["http://localhost", "https://u@a.example", "https://a.example/?", "https://a.example#"].flatMap((url) => [
      overrideEntry({ api: url }),
      overrideEntry({ keys: url }),
    ]),
  ])("is rejected if it violates an invariant, case %#", async (changes) => {
    await expect(acceptDirectory(await createSignedDirectory(changes), { stewardKeys })).rejects.toEqual(
      matchBeforehandError("malformed"),
    );
  });

  test("is append-only", async () => {
    const acceptNextDirectory = async (changes) =>
      acceptDirectory(await createSignedDirectory(changes), { stewardKeys, previous: directory });
    await expect(acceptNextDirectory({})).resolves.toEqual(directory);
    await expect(acceptNextDirectory({ sequence: 3, note: "more" })).resolves.toMatchObject({ sequence: 3 });
    await expect(acceptNextDirectory({ sequence: 1 })).rejects.toThrow("accepted already");
    await expect(acceptNextDirectory({ note: "other" })).rejects.toThrow("differs");
    await expect(acceptNextDirectory({ sequence: 3, registries: [createDirectoryEntry("", origin)] })).rejects.toThrow(
      "no longer lists",
    );
    await expect(
      acceptNextDirectory({ sequence: 3, ...overrideEntry({ key_fingerprints: [untrustedKey.id] }) }),
    ).rejects.toThrow("no longer lists");
  });

  test("switches to the successor key permanently", async () => {
    const successor = await generateSigningKey();
    const options = { stewardKeys: [steward.hex, successor.hex] };
    const previous = await acceptDirectory(await createDirectory({ sequence: 1 }, successor), {
      ...options,
      previous: directory,
    });
    await expect(
      acceptDirectory(await createSignedDirectory({ sequence: 99 }), { ...options, previous }),
    ).rejects.toThrow("succeeded");
  });
});

test("§2.2: an audit chain is complete, in order, and of one registry", async () => {
  const firstEvent = await createAuditEvent();
  const secondEvent = await createAuditEvent({ prev_hash: firstEvent.event_hash });
  const thirdEvent = await createAuditEvent({ prev_hash: secondEvent.event_hash });
  for (const document of [[firstEvent, secondEvent, thirdEvent], { events: [firstEvent, secondEvent] }, firstEvent])
    expect(await getVerdict(document, directoryTrust)).toBe("verified");
  expect((await verifyDocument(JSON.stringify([secondEvent, thirdEvent]), pinnedTrust)).steps).toContainEqual(
    expect.objectContaining({ step: "start", outcome: "not-checked" }),
  );
  for (const [events, code] of [
    [[], "malformed"],
    [[firstEvent, thirdEvent], "bad-proof"],
    [[secondEvent, firstEvent], "bad-proof"],
    [[firstEvent, { ...secondEvent, actor: "other" }], "bad-proof"],
    [[firstEvent, { ...secondEvent, signature: thirdEvent.signature }], "bad-signature"],
    [[firstEvent, await createAuditEvent({ prev_hash: firstEvent.event_hash }, origin)], "untrusted"],
  ]) {
    await expect(verifyAuditChain(events, directoryTrust)).rejects.toEqual(matchBeforehandError(code));
  }
});

test("§2.3: a key set is not trusted on its self-signature", async () => {
  const keySet = await createKeySet(operator, untrustedKey);
  expect(await getVerdict(keySet)).toBe("verified");
  await expect(verifyKeySet(await createKeySet(untrustedKey, operator), pinnedTrust)).rejects.toEqual(
    matchBeforehandError("untrusted"),
  );
  await expect(verifyKeySet({ ...keySet, keys: keySet.keys.slice(0, 1) }, pinnedTrust)).rejects.toEqual(
    matchBeforehandError("bad-signature"),
  );
});

test("§1.5: an assertion is signed by its license's registry", async () => {
  const body = {
    schema_version: "pg.assertion.v1",
    assertion_id: "a",
    decision_id: "d",
    subject_id: "ada",
    license_id: createLicenseId("TEST", "PRM", 1),
    provider_id: "p",
    model_id: "m",
    decision: "allow",
    purpose: "",
    rules_snapshot_hash: "",
    output_hash: "ab",
    issued_at: "2027-01-01T00:00:00+00:00",
  };
  const assertion = await signAssertion(body, operator);
  expect(await getVerdict(assertion, directoryTrust)).toBe("verified");
  expect(await getVerdict({ ...assertion, output_hash: "cd" }, directoryTrust)).toBe("invalid");
  expect(await getVerdict(await signAssertion(body, origin), directoryTrust)).toBe("invalid");
  // The document is valid, but is not the expected decision.
  expect(await getVerdict(assertion, { ...directoryTrust, request: SENT })).toBe("invalid");
});

test("§1.3: a v3 receipt with a v2 signature is rejected", async () => {
  const v2 = {
    v: "pg.receipt.v2",
    decision_id: "d",
    subject_id: "s",
    licensee_id: "l",
    provider_id: "p",
    prompt_hash: "h",
    output_hash: "o",
    model: "",
    obligations_applied: {},
    watermark_embedded: false,
    generated_at: 0,
  };
  const provider_signature = await untrustedKey.sign(encodeReceipt(v2));
  const toSignedReceipt = (body) => ({ receipt_body: body, receipt_hash: hashReceipt(body), provider_signature });
  expect(await getVerdict(toSignedReceipt(v2), { providerKey: untrustedKey.hex })).toBe("verified");
  expect(await getVerdict(toSignedReceipt(v2), {})).toBe("invalid");
  const v3 = toSignedReceipt({ ...v2, v: "pg.receipt.v3", event_type: "preview" });
  await expect(verifyProviderReceipt(v3, untrustedKey.hex)).rejects.toEqual(matchBeforehandError("bad-signature"));
});

test("an allow without a license does not satisfy a pinned subject key", async () => {
  const decision = await createDecision({ license_id: null, reason: "PG_ORG_INTERNAL_USE" });
  const [unlicensed, options] = [
    await createEvidenceBundle({ decision, license: null }),
    { ...pinnedTrust, subjectKey: subject.hex },
  ];
  expect(await getVerdict(unlicensed)).toBe("verified");
  expect(await getVerdict(unlicensed, options)).toBe("guard-failed");
  expect(await getVerdict(await createEvidenceBundle(), options)).toBe("verified");
});

test("a mistyped key is a usage error, not a verdict on the document", async () => {
  for (const keys of [{ operatorKeys: ["abc"] }, { ...pinnedTrust, subjectKey: SMALL_ORDER_KEY }]) {
    await expect(getVerdict(await createLicense(), keys)).rejects.toEqual(matchBeforehandError("usage"));
  }
});
