import { type JsonObject, sha256Hex, toCanonicalJson } from "../../format/canonical.ts";
import { DECISION_V1, type DecisionBody, signDecision } from "../../format/decision.ts";
import type { PendingSignature } from "../../format/keys.ts";
import { collectObligations } from "../../format/obligations.ts";
import { POLICY_VERSION, REASONS } from "../../format/reasons.ts";
import type { VerifyRequest } from "../../format/request.ts";
import { VOCABULARY_VERSION } from "../../format/vocabulary.ts";
import type { RequestCredentials } from "../callers.ts";
import { generateId, generateNonce } from "../ids.ts";
import { formatActor, type Subject } from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { getVisibleRules } from "../subjects.ts";
import type { DecisionContext } from "./context.ts";
import { evaluateRequest, getVerifiedLink, isAllow, isCommercial, isHighRisk, type Verdict } from "./evaluate.ts";
import { addUse, isMetered } from "./limits.ts";

interface DecisionInput {
  readonly presented: RequestCredentials;
  readonly request: VerifyRequest;
  /** `intended_use` as received, with defaults for absent members. */
  readonly echoedUse: JsonObject;
}

export const ANONYMOUS = "anonymous";

const LIFETIME_SECONDS = 300;
const CACHE_SECONDS = { routine: 60, highRisk: 10 };

/** Evaluates, signs and audits one request. */
export async function issueDecision(
  tx: Transaction,
  input: DecisionInput,
  context: DecisionContext,
): Promise<PendingSignature> {
  const evaluated = await evaluateRequest(context, tx);
  const verdict = isAllow(evaluated) && needsReview(context) ? await applyReview(tx, context, evaluated) : evaluated;
  const body = createDecisionBody(input, context, verdict, tx.now);
  const decision = signDecision(body, await tx.vault.getSigner(context.config.current_key));
  const { decision_id, expires_at, allowed, subject_id, licensee_id, provider_id, license_id, reason } = body;

  const { license } = verdict;
  if (allowed && license && isMetered(license.signed.signed_body)) {
    tx.put("license", license.signed.license_id, addUse(license, { decision_id, expires_at }, tx.now));
  }
  tx.addAuditEvent({
    action: allowed ? "verify_allowed" : "verify_refused",
    actor: context.caller ? formatActor(context.caller) : ANONYMOUS,
    entity: ["decision", decision_id],
    metadata: {
      decision_hash: decision.hash,
      license_id,
      licensee_id,
      policy_version: POLICY_VERSION,
      provider_id,
      reason,
      subject_id,
    },
    decisionId: decision_id,
    subjectId: context.subject?.subject_id,
    decision: decision.json,
  });
  return decision;
}

function isHighRiskCommerce({ subject, request }: DecisionContext): boolean {
  return subject !== undefined && isHighRisk(subject) && isCommercial(request);
}

function needsReview(context: DecisionContext): boolean {
  return context.config.policy.review_high_risk && isHighRiskCommerce(context);
}

/** Defers an allow for review. An approval applies only to an identical later request. */
async function applyReview(tx: Transaction, context: DecisionContext, verdict: Verdict): Promise<Verdict> {
  const { prompt_hash, model, modality, intended_use } = context.request;
  const reviewedRequest = {
    subject_id: (context.subject as Subject).subject_id,
    licensee_id: context.licenseeId,
    provider_id: context.caller?.id as string,
    license_id: verdict.license?.signed.license_id ?? null,
    ...{ prompt_hash, model, modality, intended_use },
  };
  const review_id = `rev_${sha256Hex(toCanonicalJson(reviewedRequest)).slice(0, 32)}`;
  const review =
    (await tx.get("review", review_id)) ??
    tx.put("review", review_id, { review_id, ...reviewedRequest, status: "pending" });
  return review.status === "approved" ? verdict : { ...verdict, reason: "PG_HELD_FOR_REVIEW" };
}

function createDecisionBody(
  { presented, request, echoedUse }: DecisionInput,
  context: DecisionContext,
  verdict: Verdict,
  now: number,
): DecisionBody {
  const { reason, license } = verdict;
  const { subject } = context;
  const allowed = isAllow(verdict);
  const decision_id = generateId("dec");
  const terms = allowed ? license?.signed.signed_body : undefined;
  const rules_text = terms?.rules_text || (subject ? getVisibleRules(subject, context.caller !== undefined) : "");
  const cacheSeconds = getCacheSeconds(context, verdict, now);
  const link = getVerifiedLink(context);
  const identifiesUser = request.provider_user_id || request.provider_identity_link_id;
  return {
    schema_version: DECISION_V1,
    decision_id,
    nonce: generateNonce(),
    allowed,
    disposition: reason ? REASONS[reason].disposition : "allow",
    policy_version: POLICY_VERSION,
    vocabulary_version: VOCABULARY_VERSION,
    reason,
    subject_id: request.subject_id,
    licensee_id: presented.licenseeId,
    provider_id: presented.providerId,
    license_id: license?.signed.license_id ?? null,
    prompt_hash: request.prompt_hash,
    model: request.model,
    modality: request.modality,
    intended_use: echoedUse,
    obligations: terms ? collectObligations(terms) : {},
    rules_text,
    rules_text_hash: rules_text && sha256Hex(rules_text),
    subject_authority: subject?.authority ?? "self",
    watermark_payload: allowed ? sha256Hex(decision_id) : null,
    is_hard_refusal: reason !== null && REASONS[reason].hard,
    issued_at: now,
    expires_at: now + LIFETIME_SECONDS,
    revocation_epoch: subject?.revocation_epoch ?? 0,
    max_cache_age_seconds: cacheSeconds,
    cache_scope: cacheSeconds > 0 ? "exact_request" : "not_cacheable",
    provider_user_binding: link ? "verified" : identifiesUser ? "invalid" : "unbound",
    provider_identity_link_id: link?.provider_identity_link_id ?? request.provider_identity_link_id,
    generation_id: request.generation_id,
    detection_id: request.detection_id,
    idempotency_key: request.idempotency_key || undefined,
    remediation: reason === "PG_NO_LICENSE" ? createRemediation(context) : null,
    operator_key_id: context.config.current_key.key_id,
  };
}

/**
 * Returns the cache lifetime. A cached allow must not bypass a limit, or outlive the license or a pending
 * opt-out.
 */
function getCacheSeconds(context: DecisionContext, { reason, license }: Verdict, now: number): number {
  const terms = license?.signed.signed_body;
  if (reason !== null || !terms || isMetered(terms) || terms.extensions.length > 0) return 0;
  const deadlines = [
    terms.expires_at,
    ...(context.subject as Subject).opt_outs.map(({ effective_from }) => effective_from),
  ];
  const maxSeconds = isHighRiskCommerce(context) ? CACHE_SECONDS.highRisk : CACHE_SECONDS.routine;
  return Math.min(maxSeconds, ...deadlines.filter((end) => end > now).map((end) => end - now));
}

function createRemediation({ config, request }: DecisionContext): JsonObject {
  const { subject_id, return_url } = request;
  const query = new URLSearchParams({ subject_id, ...(return_url && { return_url }) });
  return { action: "request_license", url: `${config.api}/v1/license-requests?${query}` };
}
