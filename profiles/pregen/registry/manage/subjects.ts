import * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import type { JsonObject } from "../../format/canonical.ts";
import { formatSubjectCode } from "../../format/code.ts";
import {
  createTermSchema,
  createTextSchema,
  idSchema,
  publicKeySchema,
  shortTextListSchema,
} from "../../format/fields.ts";
import { ALL_MODALITIES, foldTerm, MODALITIES } from "../../format/term-matching.ts";
import { createConflictError, createInvalidRequestError, createNotFoundError } from "../errors.ts";
import { generateId } from "../ids.ts";
import { findLookAlikes, indexSubject, screenAliases } from "../look-alikes.ts";
import { allocateSerial } from "../serials.ts";
import {
  AUTHORITIES,
  type Caller,
  type Counters,
  formatActor,
  getConfig,
  RESTRICTED_STANDINGS,
  type RecordSource,
  SINGLETON_ID,
  STATUSES,
  SUBJECT_KINDS,
  type Subject,
} from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { getCustody, toOwnerView } from "../subjects.ts";
import { requireParty } from "./parties.ts";

const MAX_OPT_OUTS = 64;
const flagSchema = v.optional(v.boolean(), false);
const visibilitySchema = v.picklist(["public", "private"]);
const rulesTextSchema = createTextSchema(4000);

export const newSubjectSchema = v.strictObject({
  subject_id: v.pipe(
    idSchema,
    v.check((name) => !/^(pg-|index$)/i.test(name), "expected neither `index` nor an id that begins with PG-"),
  ),
  kind: v.optional(v.picklist(SUBJECT_KINDS), "person"),
  aliases: v.optional(shortTextListSchema, []),
  visibility: v.optional(visibilitySchema, "public"),
  rules_text: v.optional(rulesTextSchema, ""),
  /** If set, custody is `self`. */
  public_key_hex: v.optional(publicKeySchema),
  minor: flagSchema,
  high_risk: flagSchema,
  reference_only: flagSchema,
});

export const descriptionSchema = v.strictObject({
  aliases: v.exactOptional(shortTextListSchema),
  visibility: v.exactOptional(visibilitySchema),
  rules_text: v.exactOptional(rulesTextSchema),
});

export const standingSchema = v.strictObject({
  status: v.exactOptional(v.picklist(STATUSES)),
  authority: v.exactOptional(v.picklist(AUTHORITIES)),
  restriction: v.exactOptional(v.nullable(v.picklist(RESTRICTED_STANDINGS))),
  minor: v.exactOptional(v.boolean()),
  high_risk: v.exactOptional(v.boolean()),
  reference_only: v.exactOptional(v.boolean()),
  /** The held aliases to publish. Any other held alias is declined. */
  approve_aliases: v.exactOptional(shortTextListSchema),
});

export const optOutSchema = v.strictObject({
  scope: v.optional(v.pipe(createTermSchema([ALL_MODALITIES, ...MODALITIES]), v.transform(foldTerm)), ALL_MODALITIES),
  reason_class: v.optional(v.picklist(["personal", "estate", "safety", "legal"]), "personal"),
});

/** A subject, and a caller that is authorized to manage it. */
export interface ManagedSubject {
  readonly caller: Caller;
  readonly subject: Subject;
}

export async function registerSubject(
  tx: Transaction,
  caller: Caller,
  input: v.InferOutput<typeof newSubjectSchema>,
): Promise<object> {
  const { public_key_hex, ...described } = input;
  const { subject_id } = described;
  if (await tx.get("subject", subject_id)) throw createConflictError(`the subject id ${quote(subject_id)} is taken`);
  const { prefix, policy } = await getConfig(tx);
  const serial = await allocateSerial(tx);
  const screened = await screenAliases(tx, { subject_id, aliases: [] }, described.aliases);
  const isLookAlike = screened.held_aliases.length > 0 || (await findLookAlikes(tx, subject_id, subject_id)).length > 0;
  const subject: Subject = {
    ...described,
    ...screened,
    ...(await createSubjectKey(tx, public_key_hex)),
    pg_code: formatSubjectCode(prefix, serial),
    serial,
    owner: caller.id,
    registered_at: tx.now,
    status: policy.review_registrations || isLookAlike ? "pending" : "active",
    paused_by_owner: false,
    authority: "self",
    restriction: null,
    vetoed_providers: [],
    opt_outs: [],
    revocation_epoch: 0,
  };
  tx.put("code", subject.pg_code, { subject_id });
  const metadata = {
    pg_code: subject.pg_code,
    public_key_hex: subject.public_key_hex,
    key_custody: getCustody(subject),
    ...(isLookAlike && { look_alike: true }),
  };
  return saveSubject(tx, { caller, subject }, "subject_registered", metadata);
}

/** Custody is `self` with `publicKeyHex`, and otherwise `managed`. */
export async function createSubjectKey(
  tx: Transaction,
  publicKeyHex: string | undefined,
): Promise<Pick<Subject, "public_key_hex" | "sealed_key">> {
  const key = publicKeyHex ? { publicKeyHex, sealed: null } : await tx.vault.generateEncryptedKey();
  return { public_key_hex: key.publicKeyHex, sealed_key: key.sealed };
}

export async function updateSubjectDescription(
  tx: Transaction,
  managed: ManagedSubject,
  description: v.InferOutput<typeof descriptionSchema>,
): Promise<object> {
  const screened = description.aliases && (await screenAliases(tx, managed.subject, description.aliases));
  return changeSubject(tx, managed, "subject_changed", { ...description, ...screened });
}

/** The operator names each approved alias, because the owner may have requested others since the review began. */
export function setStanding(
  tx: Transaction,
  managed: ManagedSubject,
  input: v.InferOutput<typeof standingSchema>,
): Promise<object> {
  const { approve_aliases: approved, ...standing } = input;
  const { aliases, held_aliases = [] } = managed.subject;
  const unknown = approved?.find((alias) => !held_aliases.includes(alias));
  if (unknown !== undefined)
    throw createInvalidRequestError(`approve_aliases contains ${quote(unknown)}, which is not a held alias`);
  const reviewed = approved && { aliases: [...new Set([...aliases, ...approved])], held_aliases: [] };
  return changeSubject(tx, managed, "subject_standing_changed", { ...standing, ...reviewed }, input);
}

/** Returns the review data of a subject. Only the operator may learn which subjects a name resembles. */
export async function getSubjectReview(records: RecordSource, subjectId: string): Promise<object> {
  const subject = (await records.get("subject", subjectId)) as Subject;
  const names = await Promise.all(
    [subjectId, ...(subject.held_aliases ?? [])].map(async (name) => ({
      name,
      resembles: await findLookAlikes(records, subjectId, name),
    })),
  );
  const { owner, status, held_aliases, public_key_hex, previous_keys } = subject;
  const look_alikes = names.filter(({ resembles }) => resembles.length > 0);
  return { subject_id: subjectId, owner, status, held_aliases, look_alikes, public_key_hex, previous_keys };
}

/** Any change may invalidate an earlier allow, so each one increments the revocation epoch. */
export function changeSubject(
  tx: Transaction,
  { caller, subject }: ManagedSubject,
  action: string,
  changes: Partial<Subject>,
  metadata: JsonObject = changes,
): Promise<object> {
  const changed = { ...subject, ...changes, revocation_epoch: subject.revocation_epoch + 1 };
  return saveSubject(tx, { caller, subject: changed }, action, metadata);
}

export function setPaused(tx: Transaction, managed: ManagedSubject, paused: boolean): Promise<object> {
  return changeSubject(tx, managed, paused ? "subject_paused" : "subject_resumed", { paused_by_owner: paused });
}

export async function setVeto(
  tx: Transaction,
  managed: ManagedSubject,
  providerId: string,
  vetoed: boolean,
): Promise<object> {
  await requireParty(tx, "provider", providerId);
  const others = managed.subject.vetoed_providers.filter((id) => id !== providerId);
  const vetoed_providers = vetoed ? [...others, providerId] : others;
  return changeSubject(
    tx,
    managed,
    vetoed ? "provider_vetoed" : "veto_lifted",
    { vetoed_providers },
    { provider_id: providerId },
  );
}

export async function fileOptOut(
  tx: Transaction,
  managed: ManagedSubject,
  input: v.InferOutput<typeof optOutSchema>,
): Promise<object> {
  const { opt_outs } = managed.subject;
  if (opt_outs.length >= MAX_OPT_OUTS)
    throw createInvalidRequestError(`a subject may have ${MAX_OPT_OUTS} opt-outs at most`);
  // After a loss this may repeat an opt-out whose cooling period was already over.
  const isUnconfirmed = managed.subject.unconfirmed_since !== undefined;
  const effective_from = tx.now + (isUnconfirmed ? 0 : (await getConfig(tx)).policy.opt_out_cooling_seconds);
  const newOptOut = { opt_out_id: generateId("opt"), ...input, filed_by: managed.caller.role, effective_from };
  await changeSubject(tx, managed, "opt_out_filed", { opt_outs: [...opt_outs, newOptOut] }, newOptOut);
  return { ...newOptOut, status: effective_from <= tx.now ? "in_effect" : "pending" };
}

/** Only the role that filed an opt-out can cancel it. */
export function cancelOptOut(tx: Transaction, managed: ManagedSubject, optOutId: string): Promise<object> {
  const { caller, subject } = managed;
  const opt_outs = subject.opt_outs.filter(
    (optOut) => optOut.opt_out_id !== optOutId || optOut.filed_by !== caller.role,
  );
  if (opt_outs.length === subject.opt_outs.length)
    throw createNotFoundError(`there is no opt-out ${quote(optOutId)} that the caller can access`);
  return changeSubject(tx, managed, "opt_out_cancelled", { opt_outs }, { opt_out_id: optOutId });
}

async function saveSubject(
  tx: Transaction,
  { caller, subject }: ManagedSubject,
  action: string,
  metadata: JsonObject,
): Promise<object> {
  const { subject_id } = subject;
  await indexSubject(tx, subject, await tx.get("subject", subject_id));
  const counters = (await tx.get("counters", SINGLETON_ID)) as Counters;
  tx.put("counters", SINGLETON_ID, { ...counters, index_version: counters.index_version + 1 });
  tx.addAuditEvent({
    action,
    actor: formatActor(caller),
    entity: ["subject", subject_id],
    metadata,
    subjectId: subject_id,
  });
  return toOwnerView(tx.put("subject", subject_id, subject));
}
