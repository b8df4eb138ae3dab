import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import { sha256Hex } from "../format/canonical.ts";
import { type Decision, decisionSchema, encodeDecision } from "../format/decision.ts";
import { requireSignature } from "../format/keys.ts";
import { type Disposition, getReason, REASONS } from "../format/reasons.ts";
import { validateShape } from "../format/schema.ts";
import { requireMatchingRequest, type SentRequest } from "./echo.ts";
import { type Operator, type OperatorTrust, requireTrustedOperator } from "./operators.ts";

/** How far a registry's clock may be ahead of the verifier's or the log's. */
export const CLOCK_SKEW_SECONDS = 60;

export interface VerifiedDecision {
  readonly decision: Decision;
  readonly operator: Operator;
  /** The SHA-256 of the decision's signed bytes. */
  readonly hash: string;
  /** The effective disposition. It is `deny` for an unknown reason, whatever the decision states (P-6). */
  readonly disposition: Disposition;
  readonly hard: boolean;
}

/**
 * Verifies the decision `value` for immediate use: it is signed by a key in `trust`, matches the request `sent`, and is
 * current.
 * @param now The time in milliseconds.
 * @returns The decision, which may be a refusal.
 * @throws BeforehandError if a check fails.
 * @example const { disposition } = await verifyDecision(parseStrictJson(bytes, "the decision"), sent, { operatorKeys });
 */
export async function verifyDecision(
  value: unknown,
  sent: SentRequest,
  trust: OperatorTrust,
  now: number = Date.now(),
): Promise<VerifiedDecision> {
  const verified = await verifyPastDecision(value, trust);
  requireMatchingRequest(verified.decision, sent);
  const validityProblem = findValidityProblem(verified.decision, now);
  if (validityProblem) throw createDecisionError(`the decision ${validityProblem}`);
  return verified;
}

/**
 * Verifies the decision `value` as evidence, which never expires (§6.3). It authorizes nothing.
 * @returns The decision, its signer and its effective disposition.
 * @throws BeforehandError if it is malformed, inconsistent or not validly signed by a key in `trust`.
 */
export async function verifyPastDecision(value: unknown, trust: OperatorTrust): Promise<VerifiedDecision> {
  const decision = validateShape(value, decisionSchema, "the decision");
  const operator = requireTrustedOperator(decision.operator_key_id, trust, decision);
  const bytes = encodeDecision(decision);
  await requireSignature(operator.key, bytes, decision.operator_signature, "the decision's signature");
  checkConsistency(decision);
  return { decision, operator, hash: sha256Hex(bytes), ...getEffectiveDisposition(decision) };
}

/**
 * Returns why a decision is not current (V-3), or `undefined` if it is.
 * @param now The time in milliseconds.
 */
export function findValidityProblem({ issued_at, expires_at }: Decision, now: number): string | undefined {
  const seconds = now / 1000;
  if (!(seconds < expires_at)) return `expired ${Math.floor(seconds - expires_at)} s ago`;
  if (issued_at > seconds + CLOCK_SKEW_SECONDS) return `is dated ${Math.ceil(issued_at - seconds)} s in the future`;
  return undefined;
}

function checkConsistency(decision: Decision): void {
  const { allowed, reason, issued_at, expires_at, rules_text = "", rules_text_hash = "" } = decision;
  const stated = getStatedDisposition(decision);
  if (expires_at <= 0) throw createDecisionError(`the decision has no positive expires_at: it is ${expires_at}`);
  if (issued_at >= expires_at)
    throw createDecisionError(
      `the decision expires no later than it was issued: expires_at is ${expires_at}, issued_at is ${issued_at}`,
    );
  if (allowed !== (stated === "allow"))
    throw createDecisionError(`the decision has allowed: ${allowed} with the disposition ${stated}`);
  if (rules_text_hash !== (rules_text && sha256Hex(rules_text)))
    throw createDecisionError(
      `the decision has rules_text_hash ${quote(rules_text_hash)}, which does not match its rules_text`,
    );
  if (allowed && decision.is_hard_refusal)
    throw createDecisionError("the decision is both an allow and a hard refusal");
  if (!reason && !allowed) throw createDecisionError("the decision refuses without a reason");
  if (!reason && !decision.license_id)
    throw createDecisionError("the decision allows with neither a license nor a reason");
  if (reason && Object.hasOwn(REASONS, reason) && getReason(reason).disposition !== stated) {
    throw createDecisionError(`the decision has the disposition ${stated} with the reason ${quote(reason)}`);
  }
  if (stated === "not_blocked" && decision.intended_use.use_case !== "personal") {
    throw createDecisionError(
      `the decision is not_blocked for the use_case ${quote(decision.intended_use.use_case)}, expected "personal"`,
    );
  }
}

/** A decision that predates `disposition` has only `allowed` and `reason`. */
function getStatedDisposition({ disposition, allowed, reason }: Decision): Disposition {
  return disposition ?? (allowed ? "allow" : getReason(reason ?? "").disposition);
}

function getEffectiveDisposition({
  reason,
  is_hard_refusal,
}: Decision): Pick<VerifiedDecision, "disposition" | "hard"> {
  if (!reason) return { disposition: "allow", hard: false };
  const { disposition, hard } = getReason(reason);
  return { disposition, hard: hard || is_hard_refusal };
}

function createDecisionError(message: string): BeforehandError {
  return new BeforehandError("off-profile", message);
}
