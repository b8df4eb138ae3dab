import { NO_TRUST, type Trust } from "../../../src/core/scitt/trust.ts";
import { mapConcurrently } from "../../../src/util/async.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import type { AuditEvent } from "../format/audit.ts";
import { sha256Hex } from "../format/canonical.ts";
import { type Evidence, encodeEvidence, evidenceSchema } from "../format/evidence.ts";
import { requireSignature } from "../format/keys.ts";
import { validateShape } from "../format/schema.ts";
import { type VerifiedAnchor, verifyAnchor } from "./anchor.ts";
import { verifyAuditEvent } from "./audit.ts";
import { findCoverageProblem } from "./coverage.ts";
import { CLOCK_SKEW_SECONDS, type VerifiedDecision, verifyPastDecision } from "./decision.ts";
import type { Finding } from "./failure.ts";
import { type LicenseTrust, type VerifiedLicense, verifyLicense } from "./license.ts";
import { type Operator, parseKeySet, requireTrustedOperator, restrictTrust } from "./operators.ts";

export interface EvidenceTrust extends LicenseTrust {
  /** The logs and witnesses that are trusted for timestamps. */
  readonly trust?: Trust | undefined;
}

/** A part is `undefined` if the bundle does not contain it. */
export interface VerifiedEvidence {
  readonly evidence: Evidence;
  readonly operator: Operator;
  readonly decision: VerifiedDecision | undefined;
  readonly license: VerifiedLicense | undefined;
  /** Whether the decision is an allow that the license's signed terms cover. */
  readonly restsOnLicense: boolean;
  /** Whether the subject also signed that license itself, under self custody (§1.2). */
  readonly subjectsOwnAct: boolean;
  readonly events: { readonly verified: number; readonly incomplete: number };
  /** When the decision was recorded, or why that is not proven. */
  readonly recorded: VerifiedAnchor | { readonly notChecked: string };
  readonly findings: readonly Finding[];
}

/**
 * Verifies the evidence bundle `value` (§1.4) offline, with the keys and logs in `options`.
 * @returns The verified parts. The caller must also check `findings`.
 * @throws BeforehandError if any part is malformed, untrusted or invalid.
 * @example const { restsOnLicense, recorded } = await verifyEvidence(bundle, { directory, trust });
 */
export async function verifyEvidence(value: unknown, options: EvidenceTrust): Promise<VerifiedEvidence> {
  const evidence = validateShape(value, evidenceSchema, "the evidence bundle");
  const keys = { ...options, keySet: await parseKeySet(evidence.operator_keys) };
  const operator = await checkEnvelope(evidence, keys);
  const trust = restrictTrust(operator, keys);

  const decision = evidence.decision && (await verifyPastDecision(evidence.decision, trust));
  const license = evidence.license ? await verifyLicense(evidence.license, trust) : undefined;
  const { decisionEvent, ...events } = await verifyEvents(evidence, trust);
  checkSameDecision(evidence, decision, license);
  const recorded = await verifyRecordingTime(evidence, decisionEvent, options.trust ?? NO_TRUST);

  const findings = decision ? listFindings(decision, license, recorded) : [];
  const restsOnLicense =
    decision?.disposition === "allow" && !!license && !findings.some(({ code }) => code === "unsupported-allow");
  const subjectsOwnAct = restsOnLicense && license?.license.key_custody === "self";
  return { evidence, operator, decision, license, restsOnLicense, subjectsOwnAct, events, recorded, findings };
}

async function checkEnvelope(evidence: Evidence, trust: EvidenceTrust): Promise<Operator> {
  const codes = { license_id: evidence.license?.license_id, subject_id: evidence.decision?.subject_id };
  const operator = requireTrustedOperator(evidence.operator_key_id, trust, codes);
  const bytes = encodeEvidence(evidence);
  await requireSignature(operator.key, bytes, evidence.operator_signature, "the bundle's signature");
  if (sha256Hex(bytes) !== evidence.evidence_hash)
    throw createBundleError(`the evidence bundle does not match its evidence_hash ${evidence.evidence_hash}`);
  return operator;
}

/** An event with only the members that §1.4 lists cannot be verified, so only the bundle's signature covers it. */
async function verifyEvents(
  { decision_event, related_events }: Evidence,
  trust: EvidenceTrust,
): Promise<VerifiedEvidence["events"] & { decisionEvent: AuditEvent | undefined }> {
  const isComplete = (event: object): boolean => "event_hash" in event;
  const decisionEvent = isComplete(decision_event) ? (await verifyAuditEvent(decision_event, trust)).event : undefined;
  const hashes = new Set(decisionEvent && [decisionEvent.event_hash]);
  const related = await mapConcurrently(related_events.filter(isComplete), (event) => verifyAuditEvent(event, trust));
  for (const { event } of related) hashes.add(event.event_hash);
  const incomplete = [decision_event, ...related_events].filter((event) => !isComplete(event)).length;
  return { decisionEvent, verified: hashes.size, incomplete };
}

/** Individually valid parts may still belong to different decisions. */
function checkSameDecision(evidence: Evidence, verified?: VerifiedDecision, license?: VerifiedLicense): void {
  const { decision_id: namedId, decision_hash: namedHash } = evidence.decision_event.metadata;
  if (namedId !== undefined && namedId !== evidence.decision_id)
    throw createBundleError(
      `the evidence bundle contains another decision's audit event: its decision_id is ${quote(namedId)}, expected ${quote(evidence.decision_id)}`,
    );
  if (!verified) return;
  const { decision, hash } = verified;
  if (decision.decision_id !== evidence.decision_id)
    throw createBundleError(
      `the evidence bundle contains another decision than it names: ${quote(decision.decision_id)}, expected ${quote(evidence.decision_id)}`,
    );
  if (namedHash !== undefined && namedHash !== hash)
    throw createBundleError(
      `the evidence bundle contains another decision than its audit event records: its hash is ${hash}, expected ${quote(namedHash)}`,
    );
  if (license && decision.license_id && license.license.license_id !== decision.license_id) {
    throw createBundleError(
      `the evidence bundle contains another license than the decision names: ${quote(license.license.license_id)}, expected ${quote(decision.license_id)}`,
    );
  }
}

async function verifyRecordingTime(
  { decision, inclusion_proof: proof }: Evidence,
  event: AuditEvent | undefined,
  trust: Trust,
): Promise<VerifiedEvidence["recorded"]> {
  if (!proof || !("transparent_statement" in proof)) return { notChecked: "the bundle has no receipt from a log" };
  if (!event) return { notChecked: "the decision's audit event is incomplete" };
  const anchored = await verifyAnchor(event.event_hash, proof, trust);
  // An id does not bind the content: a stolen operator key can sign another decision under an old id.
  if (!decision || event.metadata.decision_hash === undefined) {
    return { notChecked: "the anchored audit event does not commit to a decision in this bundle" };
  }
  return anchored ?? { notChecked: "no log is trusted" };
}

function listFindings(
  { decision, disposition }: VerifiedDecision,
  license: VerifiedLicense | undefined,
  recorded: VerifiedEvidence["recorded"],
): Finding[] {
  const findings: Finding[] = [];
  if (disposition === "allow" && (decision.license_id || license)) {
    const problem =
      license && decision.license_id ? findCoverageProblem(decision, license) : "is not both named and given";
    if (problem) findings.push({ code: "unsupported-allow", detail: `the allow's license ${problem}` });
  }
  if ("noLaterThan" in recorded && decision.issued_at > recorded.noLaterThan.getTime() / 1000 + CLOCK_SKEW_SECONDS) {
    findings.push({ code: "dated-after-recording", detail: "the decision's issued_at is later than its recording" });
  }
  return findings;
}

function createBundleError(message: string): BeforehandError {
  return new BeforehandError("bad-proof", message);
}
