import * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import { normalizeCode } from "../../format/code.ts";
import { idSchema, publicKeySchema, shortTextSchema } from "../../format/fields.ts";
import { unsignedSchema } from "../../format/schema.ts";
import { isFullRevocation } from "../decide/license-rules.ts";
import { getExhaustedPeriods } from "../decide/limits.ts";
import { createConflictError, createInvalidRequestError } from "../errors.ts";
import { toCompositeKey } from "../ids.ts";
import { formatActor, type License, type PreviousKey, type Subject } from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { getCustody } from "../subjects.ts";
import { requireParty } from "./parties.ts";
import { changeSubject, createSubjectKey, type ManagedSubject } from "./subjects.ts";

// Changes after which a subject's licenses can no longer be presumed valid: a new key, a new owner, and a restore.

/** Bounds `previous_keys`, which is public and is read with every decision. */
const MAX_PREVIOUS_KEYS = 64;

export const keyReplacementSchema = v.strictObject({
  /** Without it, the registry generates and keeps the new key. */
  public_key_hex: v.optional(publicKeySchema),
});
export const transferSchema = v.strictObject({ owner: idSchema });
export const confirmationSchema = v.strictObject({
  /** The licenses that remain valid. `uses` is required for one that has `max_uses`. */
  licenses: v.array(v.strictObject({ license_id: shortTextSchema, uses: v.optional(unsignedSchema) })),
});

/**
 * A lost key cannot sign its successor, so only a token authorizes this request, and a token may be stolen or issued by
 * the operator to itself. Under self custody the change therefore awaits the operator's review, which stops a stolen
 * token, and is published in `previous_keys`, which makes misuse by the operator detectable.
 */
export async function replaceSubjectKey(
  tx: Transaction,
  managed: ManagedSubject,
  { public_key_hex }: v.InferOutput<typeof keyReplacementSchema>,
): Promise<object> {
  const { subject } = managed;
  const previousKeys = subject.previous_keys ?? [];
  const isSelfCustody = getCustody(subject) === "self";
  if (isSelfCustody && !public_key_hex)
    throw createInvalidRequestError("public_key_hex is required for a subject under self custody");
  if ([subject, ...previousKeys].some((key) => key.public_key_hex === public_key_hex)) {
    throw createConflictError(`public_key_hex ${public_key_hex} is this subject's current key or a previous one`);
  }
  if (previousKeys.length >= MAX_PREVIOUS_KEYS) {
    throw createConflictError(`a subject's key can be replaced at most ${MAX_PREVIOUS_KEYS} times`);
  }
  const status = isSelfCustody && subject.status === "active" ? "pending" : subject.status;
  return changeKey(tx, managed, "replaced", { status }, public_key_hex);
}

/** Keeps the id, PG code and restrictions. The new key is managed, so the operator never supplies a holder's key. */
export async function transferSubject(tx: Transaction, managed: ManagedSubject, owner: string): Promise<object> {
  await requireParty(tx, "account", owner);
  if (owner === managed.subject.owner)
    throw createConflictError(`the account ${quote(owner)} already owns this subject`);
  return changeKey(tx, managed, "transferred", { owner, authority: "self", rules_text: "", held_aliases: [] });
}

/** Ends the pause that loss recovery imposed. Every license that `licenses` omits is revoked. */
export async function confirmSubject(
  tx: Transaction,
  managed: ManagedSubject,
  { licenses }: v.InferOutput<typeof confirmationSchema>,
): Promise<object> {
  const { subject_id, unconfirmed_since } = managed.subject;
  if (unconfirmed_since === undefined)
    throw createConflictError(`the subject ${quote(subject_id)} needs no confirmation`);
  const unconfirmed = await listUnexpiredLicenses(tx, subject_id);
  for (const { license_id, uses } of licenses) {
    const license = unconfirmed.get(normalizeCode(license_id));
    if (!license)
      throw createInvalidRequestError(
        `license ${quote(license_id)} is repeated, expired, revoked or not this subject's`,
      );
    unconfirmed.delete(license.signed.license_id);
    tx.put("license", license.signed.license_id, applyConfirmedUsage(license, uses, unconfirmed_since));
  }
  for (const license of unconfirmed.values()) revokeWholeLicense(tx, managed, license, "unconfirmed");
  return changeSubject(tx, managed, "subject_confirmed", { unconfirmed_since: undefined }, { licenses });
}

async function changeKey(
  tx: Transaction,
  managed: ManagedSubject,
  reason: PreviousKey["reason"],
  changes: Partial<Subject>,
  publicKeyHex?: string,
): Promise<object> {
  const { subject } = managed;
  const { subject_id, public_key_hex, previous_keys = [] } = subject;
  const action = reason === "replaced" ? "subject_key_replaced" : "subject_transferred";
  for (const license of (await listUnexpiredLicenses(tx, subject_id)).values()) {
    revokeWholeLicense(tx, managed, license, action);
  }
  // A decision would report any license under the previous key as forged, so none remains a candidate.
  for await (const { signed } of tx.listAll("license", subject_id)) {
    tx.put("grant", toCompositeKey(subject_id, signed.signed_body.licensee_id), { license_ids: [] });
  }
  const previous = { public_key_hex, key_custody: getCustody(subject), replaced_at: tx.now, reason };
  const changed = { ...subject, ...changes, ...(await createSubjectKey(tx, publicKeyHex)) };
  const metadata = {
    owner: changed.owner,
    public_key_hex: changed.public_key_hex,
    key_custody: getCustody(changed),
    previous_owner: subject.owner,
    previous_public_key_hex: public_key_hex,
  };
  return changeSubject(tx, managed, action, { ...changed, previous_keys: [...previous_keys, previous] }, metadata);
}

/** Returns the unexpired, unrevoked licenses by id, including those whose term has not begun. */
async function listUnexpiredLicenses(tx: Transaction, subjectId: string): Promise<Map<string, License>> {
  const licenses = new Map<string, License>();
  for await (const license of tx.listAll("license", subjectId)) {
    const { signed, revocations } = license;
    if (tx.now < signed.signed_body.expires_at && !revocations.some(isFullRevocation))
      licenses.set(signed.license_id, license);
  }
  return licenses;
}

function revokeWholeLicense(
  tx: Transaction,
  { caller, subject }: ManagedSubject,
  license: License,
  cause: string,
): void {
  const { subject_id: subjectId } = subject;
  const { license_id } = license.signed;
  tx.put("license", license_id, { ...license, revocations: [{ revoked_at: tx.now }] });
  const metadata = { license_id, cause };
  tx.addAuditEvent({
    action: "license_revoked",
    actor: formatActor(caller),
    entity: ["subject", subjectId],
    metadata,
    subjectId,
  });
}

/** Lost allows were not counted. The owner states the total, and each volume cap is exhausted for the period of the loss. */
function applyConfirmedUsage(license: License, uses: number | undefined, lossTime: number): License {
  const { signed, usage } = license;
  const { max_uses } = signed.signed_body;
  if (max_uses !== undefined && (uses === undefined || uses < usage.uses)) {
    throw createInvalidRequestError(
      `license ${signed.license_id} has max_uses, so "uses" is required and must be at least ${usage.uses}`,
    );
  }
  const periods = getExhaustedPeriods(signed.signed_body, lossTime);
  return { ...license, usage: { ...usage, uses: uses ?? usage.uses, periods } };
}
