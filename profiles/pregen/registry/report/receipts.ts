import type * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import { ASSERTION_V1, type Assertion, signAssertion } from "../../format/assertion.ts";
import { formatAuditTimestamp } from "../../format/audit.ts";
import { type JsonObject, sha256Hex, toCanonicalJson } from "../../format/canonical.ts";
import type { Decision } from "../../format/decision.ts";
import { isSignatureValid, parseVerifyingKey } from "../../format/keys.ts";
import { listUnmetObligations } from "../../format/obligations.ts";
import {
  createReceiptBody,
  encodeReceipt,
  hashReceipt,
  type lifecycleRequestSchema,
  RECEIPT_V3,
  type ReceiptBody,
  type ReceiptRequest,
} from "../../format/receipt.ts";
import { endAllow, isMetered } from "../decide/limits.ts";
import { createConflictError, createNotFoundError, RegistryHttpError } from "../errors.ts";
import { generateId } from "../ids.ts";
import { type Caller, formatActor, type License, type Outcome, type Provider } from "../state/records.ts";
import type { StoredEvent } from "../state/store.ts";
import type { Transaction } from "../state/transaction.ts";

/** The context of a provider's report on a decision. `recorded` is `undefined` if no decision has that id. */
export interface DecisionReport {
  readonly caller: Caller;
  readonly licenseeId: string;
  readonly recorded: StoredEvent | undefined;
}

const RELEASE_WINDOW_SECONDS = 24 * 3600;

/** Validates and records a receipt. */
export async function fileReceipt(tx: Transaction, report: DecisionReport, request: ReceiptRequest): Promise<object> {
  const decision = report.recorded?.decision;
  if (!decision?.allowed)
    throw createBadRequestError(
      "decision_not_allowed",
      `${quote(request.decision_id)} is not an allow of this registry`,
    );
  // Checked before `prompt_hash`, so that a caller cannot test guesses against another caller's decision.
  requireSamePair(decision, report);
  if (request.prompt_hash !== decision.prompt_hash)
    throw createBadRequestError(
      "prompt_hash_mismatch",
      `prompt_hash does not match that of decision ${decision.decision_id}`,
    );
  if (request.output_hash.trim() === "")
    throw createBadRequestError("missing_output_hash", "output_hash is required in a receipt");
  const body = createReceiptBody(request, decision);
  const isSigned = await checkSignature(tx, body, request.provider_signature);

  const { decision_id } = decision;
  const existing = await tx.get("outcome", decision_id);
  if (existing?.released) throw createConflictError(`decision ${decision_id} was released, so it accepts no receipt`);
  if (existing) {
    const members = { receipt_hash: existing.receipt.receipt_hash };
    throw new RegistryHttpError(409, "receipt_conflict", `decision ${decision_id} already has a receipt`, members);
  }

  const receipt = {
    receipt_body: body,
    receipt_hash: hashReceipt(body),
    provider_signature: isSigned ? request.provider_signature : "",
  };
  tx.put("outcome", decision_id, { receipt, stages: [request.event_type], observations: 0 });
  const license = await findLicense(tx, decision);
  if (license && isMetered(license.signed.signed_body))
    tx.put("license", license.signed.license_id, endAllow(license, decision_id, 0));

  const applied = { watermark: body.watermark_embedded, ...body.obligations_applied };
  const obligation_violations = listUnmetObligations(decision.obligations, applied);
  const summary = {
    receipt_hash: receipt.receipt_hash,
    compliant: obligation_violations.length === 0,
    obligation_violations,
    provider_signature_verified: isSigned,
    provider_signed_event_type: isSigned && body.v === RECEIPT_V3,
  };
  auditReport(tx, report, "receipt_recorded", { ...summary, ...receipt, event_type: request.event_type });
  return { schema_version: body.v, status: "recorded", decision_id, ...summary };
}

/** Records a lifecycle event of a receipted output (§5.5). */
export async function recordStage(
  tx: Transaction,
  report: DecisionReport,
  { event_type, output_hash }: v.InferOutput<typeof lifecycleRequestSchema>,
): Promise<object> {
  const [{ decision_id }, outcome] = await requireReceipt(tx, report);
  if (output_hash && output_hash !== outcome.receipt.receipt_body.output_hash)
    throw createConflictError(
      `output_hash is ${quote(output_hash)}, but the receipt has ${outcome.receipt.receipt_body.output_hash}`,
    );
  if (outcome.stages.includes(event_type)) return { status: "already_recorded", decision_id, event_type };
  tx.put("outcome", decision_id, { ...outcome, stages: [...outcome.stages, event_type] });
  auditReport(tx, report, "receipt_event_recorded", { event_type });
  return { status: "recorded", decision_id, event_type };
}

/** Refunds the use that an allow consumed, if nothing was generated under it. */
export async function releaseAllow(tx: Transaction, report: DecisionReport): Promise<object> {
  const decision = requireOwnDecision(report);
  const { decision_id, allowed, issued_at } = decision;
  const [outcome, license] = [await tx.get("outcome", decision_id), await findLicense(tx, decision)];
  if (outcome && !outcome.released)
    throw new RegistryHttpError(
      409,
      "already_receipted",
      `decision ${decision_id} has a receipt, so it cannot be released`,
      {},
    );
  if (
    outcome ||
    !allowed ||
    !license ||
    !isMetered(license.signed.signed_body) ||
    tx.now > issued_at + RELEASE_WINDOW_SECONDS
  ) {
    throw new RegistryHttpError(
      409,
      "nothing_to_release",
      `decision ${decision_id} has no use that can be released`,
      {},
    );
  }
  tx.put("outcome", decision_id, { released: true });
  tx.put("license", license.signed.license_id, endAllow(license, decision_id, 1));
  auditReport(tx, report, "allow_released", {});
  return { status: "released", decision_id };
}

/** Issues an assertion (§1.5). A repeated request returns the first one. */
export async function issueAssertion(tx: Transaction, report: DecisionReport): Promise<Assertion> {
  const [decision, { receipt }] = await requireReceipt(tx, report);
  const { decision_id, subject_id, provider_id, license_id = null } = decision;
  const existing = await tx.get("assertion", decision_id);
  if (existing) return existing;

  const { policy_version, revocation_epoch, rules_text_hash, subject_authority } = decision;
  const license = (await findLicense(tx, decision))?.signed.signed_body ?? null;
  const rules = { license, policy_version, revocation_epoch, rules_text_hash, subject_authority };
  const assertion = await signAssertion(
    {
      schema_version: ASSERTION_V1,
      assertion_id: generateId("ast"),
      ...{ decision_id, subject_id, license_id, provider_id },
      model_id: receipt.receipt_body.model || decision.model,
      decision: "allow",
      purpose: decision.intended_use.use_case as string,
      rules_snapshot_hash: sha256Hex(toCanonicalJson(rules)),
      output_hash: receipt.receipt_body.output_hash,
      issued_at: formatAuditTimestamp(tx.now * 1000),
    },
    await tx.getOperatorKey(),
  );
  auditReport(tx, report, "assertion_issued", { assertion_id: assertion.assertion_id });
  return tx.put("assertion", decision_id, assertion);
}

/** Returns whether the provider has a registered key. If it has, throws unless `signature` is valid. */
async function checkSignature(tx: Transaction, body: ReceiptBody, signature: string): Promise<boolean> {
  const { signing_public_key_hex: key } = (await tx.get("provider", body.provider_id)) as Provider;
  if (key === null) return false;
  if (await isSignatureValid(parseVerifyingKey(key), encodeReceipt(body), signature)) return true;
  throw createBadRequestError(
    "invalid_provider_signature",
    `provider_signature must be the provider's signature over the ${body.v} body`,
  );
}

async function requireReceipt(
  tx: Transaction,
  report: DecisionReport,
): Promise<[Decision, Exclude<Outcome, { released: true }>]> {
  const decision = requireOwnDecision(report);
  const outcome = await tx.get("outcome", decision.decision_id);
  if (!outcome || outcome.released)
    throw createNotFoundError(`there is no receipt for decision ${decision.decision_id}`);
  return [decision, outcome];
}

function requireOwnDecision(report: DecisionReport): Decision {
  const decision = report.recorded?.decision;
  if (!decision) throw createNotFoundError("there is no decision with the given id");
  requireSamePair(decision, report);
  return decision;
}

function requireSamePair({ provider_id, licensee_id }: Decision, { caller, licenseeId }: DecisionReport): void {
  if (provider_id === caller.id && licensee_id === licenseeId) return;
  throw new RegistryHttpError(403, "forbidden", "this decision was issued to another provider or licensee");
}

async function findLicense(tx: Transaction, { license_id }: Decision): Promise<License | undefined> {
  return license_id ? tx.get("license", license_id) : undefined;
}

function auditReport(
  tx: Transaction,
  { caller, recorded }: DecisionReport,
  action: string,
  metadata: JsonObject,
): void {
  const { event, subjectId } = recorded as StoredEvent;
  const decisionId = event.entity_id;
  tx.addAuditEvent({
    action,
    actor: formatActor(caller),
    entity: ["decision", decisionId],
    metadata,
    decisionId,
    subjectId: subjectId ?? undefined,
  });
}

function createBadRequestError(errorId: string, message: string): RegistryHttpError {
  return new RegistryHttpError(400, errorId, message);
}
