import * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import { createLicenseId, normalizeCode } from "../../format/code.ts";
import { idSchema, modalitySchema, shortTextSchema } from "../../format/fields.ts";
import { isSignatureHex } from "../../format/keys.ts";
import { countersignLicense, type LicenseBody, signLicenseBody } from "../../format/license.ts";
import { createLicenseBody, termsSchema } from "../../format/license-terms.ts";
import { includesTerm } from "../../format/term-matching.ts";
import { computeLicenseMac, hasValidSignatures } from "../decide/license-integrity.ts";
import { isFullRevocation } from "../decide/license-rules.ts";
import { INITIAL_USAGE } from "../decide/limits.ts";
import { findCountryCode } from "../decide/territories.ts";
import { createConflictError, createInvalidRequestError, createNotFoundError } from "../errors.ts";
import { toCompositeKey } from "../ids.ts";
import {
  type Caller,
  formatActor,
  getConfig,
  type License,
  type RecordSource,
  type Subject,
} from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { canManage, getCustody } from "../subjects.ts";
import { requireParty } from "./parties.ts";
import { resolveLicenseRequest } from "./requests.ts";
import { changeSubject, type ManagedSubject } from "./subjects.ts";
import { requireKnownTerm, requireKnownTerms } from "./vocabulary.ts";

/** Limits the unexpired licenses of one subject and licensee, all of which a decision reads. */
const MAX_LICENSES_PER_PAIR = 100;
const MAX_REVOCATIONS = 256;

export const newLicenseSchema = v.strictObject({
  terms: termsSchema,
  /** The subject's signature over the complete body. Required under self custody. */
  subject_signature: v.optional(
    v.pipe(v.string(), v.check(isSignatureHex, "expected 128 hex digits"), v.toLowerCase()),
  ),
  /** The license request that this license approves. */
  request_id: v.optional(shortTextSchema),
});

export const revocationSchema = v.strictObject({
  provider_id: v.optional(idSchema),
  modality: v.optional(modalitySchema),
  channel: v.optional(shortTextSchema),
  territory: v.optional(shortTextSchema),
});

type RevocationScope = v.InferOutput<typeof revocationSchema>;

export const entitlementSchema = v.strictObject({ active: v.boolean() });

interface ManagedLicense extends ManagedSubject {
  readonly license: License;
}

export async function issueLicense(
  tx: Transaction,
  managed: ManagedSubject,
  input: v.InferOutput<typeof newLicenseSchema>,
): Promise<object> {
  const { caller, subject } = managed;
  const body = createLicenseBody(input.terms, subject.subject_id, tx.now);
  if (body.subject_id !== subject.subject_id)
    throw createInvalidRequestError(
      `the terms name another subject: ${quote(body.subject_id)}, expected ${quote(subject.subject_id)}`,
    );
  if (body.expires_at <= body.contract_start)
    throw createInvalidRequestError(
      `expires_at must be later than contract_start, but they are ${body.expires_at} and ${body.contract_start}`,
    );
  if (subject.status === "withdrawn")
    throw createConflictError(`the subject ${quote(subject.subject_id)} has been withdrawn`);
  await requireParty(tx, "account", body.licensee_id);
  // A misspelled provider id would match no provider.
  for (const providerId of [...(body.blocked_providers ?? []), ...(body.allowed_providers ?? [])]) {
    await requireParty(tx, "provider", providerId);
  }
  const config = await getConfig(tx);
  requireKnownTerms(body, config.policy);

  const license_id = await generateUnusedId(tx, config.prefix, body.license_class, subject.serial);
  const subject_signature = await getSubjectSignature(tx, subject, body, input.subject_signature);
  const operator = await tx.getOperatorKey();
  const signed = {
    license_id,
    signed_body: body,
    subject_public_key_hex: subject.public_key_hex,
    subject_signature,
    operator_signature: await countersignLicense(body, subject_signature, license_id, operator),
    signing_key_fingerprint: operator.id,
    key_custody: getCustody(subject),
  };
  if (!(await hasValidSignatures(signed, config)))
    throw createInvalidRequestError("subject_signature is not the subject's signature over the complete terms");

  await addToGrant(tx, body, license_id, input.subject_signature);
  if (input.request_id)
    await resolveLicenseRequest(tx, managed, input.request_id, { license_id, licensee_id: body.licensee_id });
  // Under managed custody this event is the evidence that the rights-holder agreed to these terms (§1.2).
  const metadata = { signed_body: body, key_custody: signed.key_custody };
  tx.addAuditEvent({
    action: "license_issued",
    actor: formatActor(caller),
    entity: ["license", license_id],
    metadata,
    subjectId: subject.subject_id,
  });
  const license = {
    signed,
    stamp: computeLicenseMac(tx.vault, signed),
    issued_at: tx.now,
    revocations: [],
    entitlement_active: true,
    usage: INITIAL_USAGE,
  };
  return toLicenseView(tx.put("license", license_id, license), tx.now);
}

export async function revokeLicense(tx: Transaction, managed: ManagedLicense, scope: RevocationScope): Promise<object> {
  await requireEffect(tx, scope, managed.license.signed.signed_body);
  const revocation = { ...scope, revoked_at: tx.now };
  const existing = isFullRevocation(revocation) ? [] : managed.license.revocations;
  if (existing.length >= MAX_REVOCATIONS)
    throw createInvalidRequestError(`a license may have ${MAX_REVOCATIONS} partial revocations at most`);
  return changeLicense(tx, managed, "license_revoked", { revocations: [...existing, revocation] }, scope);
}

export function setEntitlement(tx: Transaction, managed: ManagedLicense, active: boolean): Promise<object> {
  if (!managed.license.signed.signed_body.entitlement_id)
    throw createConflictError(`license ${managed.license.signed.license_id} has no entitlement_id`);
  return changeLicense(tx, managed, "entitlement_changed", { entitlement_active: active }, { active });
}

/** Returns a license whose subject `caller` manages or, with `allowLicensee`, one that was issued to `caller`. */
export async function requireManagedLicense(
  records: RecordSource,
  caller: Caller,
  id: string,
  allowLicensee = false,
): Promise<ManagedLicense> {
  const license = await records.get("license", normalizeCode(id));
  const subject = license && (await records.get("subject", license.signed.signed_body.subject_id));
  const isLicensee =
    allowLicensee && caller.role === "account" && caller.id === license?.signed.signed_body.licensee_id;
  if (!license || !subject || !(isLicensee || canManage(caller, subject)))
    throw createNotFoundError(`there is no license ${quote(id)} that the caller can access`);
  return { caller, subject, license };
}

export function getLicenseStatus({ signed, revocations }: License, now: number): string {
  const { contract_start, expires_at } = signed.signed_body;
  if (revocations.some(isFullRevocation)) return "revoked";
  return now >= expires_at ? "expired" : now < contract_start ? "pending" : "active";
}

export function toLicenseView(license: License, now: number): object {
  const { signed, issued_at, revocations, entitlement_active, usage } = license;
  const uses = signed.signed_body.max_uses === undefined ? undefined : usage.uses;
  return { ...signed, status: getLicenseStatus(license, now), issued_at, revocations, entitlement_active, uses };
}

/** Rejects a partial revocation that could match no allow, which is a user error and must not be acknowledged. */
async function requireEffect(records: RecordSource, scope: RevocationScope, body: LicenseBody): Promise<void> {
  if (scope.provider_id) await requireParty(records, "provider", scope.provider_id);
  const granted = { modality: body.scope, channel: body.allowed_channels, territory: body.allowed_territories };
  for (const [name, grantedTerms] of Object.entries(granted)) {
    const revokedTerm = scope[name as keyof typeof granted];
    if (revokedTerm && grantedTerms && !includesTerm(grantedTerms, revokedTerm)) {
      throw createInvalidRequestError(
        `${name} ${quote(revokedTerm)} would revoke nothing: the license's ${name} is one of ${grantedTerms.map(quote).join(", ")}`,
      );
    }
  }
  const { policy } = await getConfig(records);
  if (scope.channel && !granted.channel) requireKnownTerm("channel", "channel", scope.channel, policy);
  // The operator's territories are not accepted here, since the registry has no mapping from them to countries.
  if (scope.territory && !granted.territory && !findCountryCode(scope.territory)) {
    throw createInvalidRequestError(
      `territory is ${quote(scope.territory)}, expected an ISO 3166-1 country code such as "DE"`,
    );
  }
}

async function changeLicense(
  tx: Transaction,
  managed: ManagedLicense,
  action: string,
  changes: Partial<License>,
  metadata: object,
): Promise<object> {
  const { license_id } = managed.license.signed;
  await changeSubject(tx, managed, action, {}, { ...metadata, license_id });
  return toLicenseView(tx.put("license", license_id, { ...managed.license, ...changes }), tx.now);
}

async function getSubjectSignature(
  tx: Transaction,
  subject: Subject,
  body: LicenseBody,
  input: string | undefined,
): Promise<string> {
  const { sealed_key: encryptedKey, public_key_hex: publicKeyHex } = subject;
  if (input !== undefined) return input;
  if (encryptedKey === null)
    throw createInvalidRequestError(
      `the subject ${quote(subject.subject_id)} is under self custody, so a license needs subject_signature`,
    );
  return signLicenseBody(body, await tx.vault.getSigner({ publicKeyHex, sealed: encryptedKey }));
}

async function generateUnusedId(
  records: RecordSource,
  prefix: string,
  licenseClass: string,
  serial: number,
): Promise<string> {
  const id = createLicenseId(prefix, licenseClass, serial);
  return (await records.get("license", id)) ? generateUnusedId(records, prefix, licenseClass, serial) : id;
}

async function addToGrant(
  tx: Transaction,
  { subject_id, licensee_id }: LicenseBody,
  licenseId: string,
  subjectSignature: string | undefined,
): Promise<void> {
  const grantKey = toCompositeKey(subject_id, licensee_id);
  const existing = (await tx.get("grant", grantKey))?.license_ids ?? [];
  const licenses = (await Promise.all(existing.map((id) => tx.get("license", id)))) as License[];
  const unexpiredLicenses = licenses.filter(({ signed }) => signed.signed_body.expires_at > tx.now);
  // Otherwise a token alone could replay the subject's signature to restore a revoked license or reset its use count.
  const duplicate = unexpiredLicenses.find(({ signed }) => signed.subject_signature === subjectSignature);
  if (duplicate)
    throw createConflictError(`the subject's signature has been used already, for ${duplicate.signed.license_id}`);
  if (unexpiredLicenses.length >= MAX_LICENSES_PER_PAIR) {
    throw createConflictError(`a licensee may have ${MAX_LICENSES_PER_PAIR} unexpired licenses of one subject at most`);
  }
  tx.put("grant", grantKey, { license_ids: [...unexpiredLicenses.map(({ signed }) => signed.license_id), licenseId] });
}
