import { generateKey, importSigner } from "../../src/core/crypto/signature.ts";
import { signAuditEvent } from "./format/audit.ts";
import { sha256Hex } from "./format/canonical.ts";
import { createLicenseId, formatSubjectCode } from "./format/code.ts";
import { encodeDecision, signDecision } from "./format/decision.ts";
import { signDirectory } from "./format/directory.ts";
import { signEvidence } from "./format/evidence.ts";
import { signKeySet, toSigningKey } from "./format/keys.ts";
import { countersignLicense, signLicenseBody } from "./format/license.ts";
import { acceptDirectory } from "./verify/directory.ts";

// Test fixtures: a registry with the prefix TEST, an origin registry, and objects that the first signs. `changes`
// overrides any member.

export const generateSigningKey = async () => toSigningKey(await importSigner(await generateKey()));
export const [operator, origin, steward, subject, untrustedKey] = await Promise.all(
  Array.from({ length: 5 }, generateSigningKey),
);

export const NOW = Math.floor(Date.now() / 1000);
export const SUBJECT_CODE = formatSubjectCode("TEST", 900_000_001);
export const LICENSE_ID = createLicenseId("TEST", "PRM", 900_000_001, "ABC123");
export const SMALL_ORDER_KEY = `01${"0".repeat(62)}`;

export const createDirectoryEntry = (prefix, ...keys) => ({
  name: prefix || "Origin",
  prefix,
  api: `https://${prefix.toLowerCase() || "origin"}.example`,
  keys: `https://${prefix.toLowerCase() || "origin"}.example/keys`,
  key_fingerprints: keys.map(({ id }) => id),
});
export const createDirectory = (changes = {}, key = steward) =>
  signDirectory(
    { sequence: 2, registries: [createDirectoryEntry("", origin), createDirectoryEntry("TEST", operator)], ...changes },
    key,
  );
export const createKeySet = (...keys) =>
  signKeySet(
    keys.map(({ id, hex }) => ({ key_id: id, public_key_hex: hex })),
    keys[0],
  );

export const directory = await acceptDirectory(await createDirectory(), { stewardKeys: [steward.hex] });
export const pinnedTrust = { operatorKeys: [operator.hex] };
export const directoryTrust = { directory, keySet: await createKeySet(operator, origin, untrustedKey) };

export const SENT = {
  subject_id: "ada",
  provider_id: "studio",
  licensee_id: "acme",
  prompt_hash: sha256Hex("a portrait"),
  model: "m1",
  modality: "image",
  intended_use: { use_case: "commercial", product_name: "A", categories: ["drama", "history"] },
};

export const DENIAL = { allowed: false, disposition: "deny", reason: "PG_NO_LICENSE", license_id: null };

export async function createDecision(changes = {}, key = operator) {
  const body = {
    schema_version: "pg.decision.v1",
    decision_id: "dec_1",
    nonce: crypto.randomUUID(),
    allowed: true,
    disposition: "allow",
    reason: null,
    license_id: LICENSE_ID,
    obligations: { watermark: true },
    is_hard_refusal: false,
    issued_at: NOW,
    expires_at: NOW + 300,
    ...SENT,
    ...changes,
  };
  return JSON.parse(await signDecision({ ...body, operator_key_id: key.id }, key).json);
}

export async function createLicense(terms = {}, { id = LICENSE_ID, key = operator, custody = "self" } = {}) {
  const body = {
    v: "pg.license.v2",
    subject_id: "ada",
    licensee_id: "acme",
    license_class: "PRM",
    scope: ["image"],
    deny_categories: [],
    immutable_denials: ["adult"],
    required_obligations: { watermark: true },
    contract_start: NOW - 100,
    expires_at: NOW + 1000,
    product_name: "",
    project_name: "",
    purpose: {},
    extensions: [],
    rules_text: "",
    ...terms,
  };
  const signature = await signLicenseBody(body, subject);
  return JSON.parse(
    JSON.stringify({
      license_id: id,
      signed_body: body,
      subject_public_key_hex: subject.hex,
      subject_signature: signature,
      operator_signature: await countersignLicense(body, signature, id, key),
      signing_key_fingerprint: key.id,
      key_custody: custody,
    }),
  );
}

export function createAuditEvent(changes = {}, key = operator) {
  const body = {
    event_id: `evt_${crypto.randomUUID()}`,
    action: "verify_allowed",
    entity_type: "decision",
    entity_id: "dec_1",
    actor: "studio",
    timestamp: "2027-01-01T00:00:00+00:00",
    metadata: {},
    prev_hash: "genesis",
  };
  return signAuditEvent({ ...body, ...changes }, key).json.then(JSON.parse);
}

export async function createEvidenceBundle(changes = {}, key = operator) {
  const decision = changes.decision ?? (await createDecision());
  const metadata = { decision_id: decision.decision_id, decision_hash: sha256Hex(encodeDecision(decision)) };
  const body = {
    schema_version: "pg.evidence.v1",
    decision_id: decision.decision_id,
    policy_version: "2026-09-22",
    decision,
    decision_event: await createAuditEvent({ metadata }),
    license: await createLicense(),
    related_events: [],
    inclusion_proof: null,
    operator_keys: await createKeySet(key, ...[operator, origin].filter((other) => other !== key)),
  };
  return signEvidence({ ...body, ...changes }, key);
}
