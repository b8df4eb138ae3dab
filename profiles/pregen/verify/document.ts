import type { Witnessed } from "../../../src/core/scitt/witnessed.ts";
import { BeforehandError, ERRORS, EXIT, InconclusiveError, toBeforehandError } from "../../../src/util/errors.ts";
import { formatCount, quote } from "../../../src/util/text.ts";
import { GENESIS } from "../format/audit.ts";
import type { Decision } from "../format/decision.ts";
import { parseStrictJson } from "../format/json.ts";
import type { Disposition } from "../format/reasons.ts";
import { verifyAuditChain } from "./audit.ts";
import { findValidityProblem, verifyPastDecision } from "./decision.ts";
import { type AcceptedDirectory, acceptDirectory, type DirectoryOptions } from "./directory.ts";
import { requireMatchingRequest, type SentRequest } from "./echo.ts";
import { type EvidenceTrust, verifyEvidence } from "./evidence.ts";
import { type Finding, PregenVerificationError } from "./failure.ts";
import { createUnknownKindError, type DocumentKind, detectKind, extractEvents } from "./kind.ts";
import { verifyLicense } from "./license.ts";
import { parseKeyOption, verifyKeySet } from "./operators.ts";
import { verifyAssertion, verifyProviderReceipt } from "./receipt.ts";
import {
  createDecisionStep,
  createPassedStep,
  createUncheckedStep,
  listEvidenceSteps,
  listLicenseSteps,
  listOperatorSteps,
  type Step,
} from "./steps.ts";

export const MAX_DOCUMENT_BYTES: number = 64 * 1024 * 1024;

export interface DocumentOptions extends EvidenceTrust, DirectoryOptions {
  /** The provider's public key in hex, to verify a receipt. */
  readonly providerKey?: string | undefined;
  /** The request that the decision must match. */
  readonly request?: SentRequest | undefined;
  /**
   * When the decision must be current, in milliseconds. Defaults to now for a standalone decision, and to no check in a
   * bundle.
   */
  readonly at?: number | undefined;
  /** Requires a bundle that proves when its decision was recorded. */
  readonly anchored?: boolean | undefined;
  /** Requires a bundle whose license the subject signed under self custody. */
  readonly selfCustody?: boolean | undefined;
}

interface CheckResult {
  readonly steps: readonly Step[];
  readonly findings?: readonly Finding[];
  readonly disposition?: Disposition | undefined;
  readonly restsOnLicense?: boolean;
  readonly subjectsOwnAct?: boolean;
  readonly recordedNoLaterThan?: Date;
  readonly witnessed?: Witnessed;
  /** The accepted directory, for the caller to store. */
  readonly directory?: AcceptedDirectory;
}

export interface DocumentVerificationResult extends CheckResult {
  readonly kind: DocumentKind | undefined;
  /** `not-allowed` is a valid refusal: a standalone one, or one that matches `request`. */
  readonly verdict: "verified" | "not-allowed" | "guard-failed" | "invalid";
  readonly findings: readonly Finding[];
  /** The standard's name for the failure, where it has one. */
  readonly pgCode?: string | undefined;
  /** Why the document could be neither verified nor refuted. `verdict` is then `invalid`. */
  readonly inconclusive?: string | undefined;
}

/**
 * Verifies `input`, any signed PRE-GEN object, offline.
 * @returns The verification result. Invalid evidence has the verdict `invalid`.
 * @throws BeforehandError `usage` if a key in `options` is invalid.
 * @example const { verdict, steps } = await verifyDocument(bytes, { operatorKeys: [hex], trust });
 */
export async function verifyDocument(
  input: Uint8Array | string,
  options: DocumentOptions,
): Promise<DocumentVerificationResult> {
  const { operatorKeys = [], stewardKeys = [], subjectKey, providerKey } = options;
  for (const key of [...operatorKeys, ...stewardKeys, subjectKey, providerKey]) {
    if (key !== undefined) parseKeyOption("a key that was given", key);
  }
  let kind: DocumentKind | undefined;
  try {
    const value = parseStrictJson(input, "the document");
    kind = detectKind(value);
    if (!kind) throw createUnknownKindError(value);
    checkOptionsApply(kind, options);
    const result = await CHECK_BY_KIND[kind](value, options);
    const findings = [...(result.findings ?? []), ...listUnmetRequirements(result, options)];
    // A standalone decision is verified as an authorization. In a bundle it is evidence, unless `request` is set.
    const isRefused = (kind === "decision" || options.request) && result.disposition !== "allow";
    return {
      ...result,
      kind,
      findings,
      verdict: findings.length > 0 ? "guard-failed" : isRefused ? "not-allowed" : "verified",
    };
  } catch (error) {
    return toInvalidResult(error, kind);
  }
}

/** Converts an error about invalid evidence to a verification result. Rethrows any other error. */
export function toInvalidResult(error: unknown, kind?: DocumentKind): DocumentVerificationResult {
  const { code, message } = toBeforehandError(error);
  if (ERRORS[code].exit !== EXIT.evidence) throw error;
  const pgCode = error instanceof PregenVerificationError ? error.pgCode : undefined;
  const inconclusive = error instanceof InconclusiveError ? message : undefined;
  return {
    kind,
    verdict: "invalid",
    steps: [{ step: "cause", outcome: inconclusive ? "not-checked" : "failed", detail: message }],
    findings: [],
    pgCode,
    inconclusive,
  };
}

const CHECK_BY_KIND: Record<DocumentKind, (value: unknown, options: DocumentOptions) => Promise<CheckResult>> = {
  async decision(value, options) {
    const verified = await verifyPastDecision(value, options);
    if (options.request) requireMatchingRequest(verified.decision, options.request);
    return {
      steps: [...listOperatorSteps(verified.operator), createDecisionStep(verified), createRequestStep(options)],
      findings: listValidityFindings(verified.decision, options.at ?? Date.now()),
      disposition: verified.disposition,
    };
  },

  async evidence(value, options) {
    const verified = await verifyEvidence(value, options);
    const { decision, recorded, findings, restsOnLicense, subjectsOwnAct } = verified;
    const { request, at, subjectKey } = options;
    if (!decision && (request || at !== undefined)) {
      throw new BeforehandError("bad-proof", "the bundle has no decision to compare with a request or a time");
    }
    if (decision && request) requireMatchingRequest(decision.decision, request);
    return {
      steps: [
        ...listEvidenceSteps(verified, subjectKey !== undefined),
        ...(request ? [createRequestStep(options)] : []),
      ],
      findings: [...findings, ...(decision && at !== undefined ? listValidityFindings(decision.decision, at) : [])],
      disposition: decision?.disposition,
      restsOnLicense,
      subjectsOwnAct,
      ...("noLaterThan" in recorded && { recordedNoLaterThan: recorded.noLaterThan, witnessed: recorded.witnessed }),
    };
  },

  async license(value, options) {
    const verified = await verifyLicense(value, options);
    const standingStep = createUncheckedStep("standing", "its term, any revocation, and who holds the subject's key");
    return {
      steps: [
        ...listOperatorSteps(verified.operator),
        ...listLicenseSteps(verified, options.subjectKey !== undefined),
        standingStep,
      ],
    };
  },

  async assertion(value, options) {
    const { assertion, operator } = await verifyAssertion(value, options);
    const detail = `decision ${quote(assertion.decision_id)} allowed the subject ${quote(assertion.subject_id)}`;
    const outputStep = createUncheckedStep("output", `the output's SHA-256 must be ${quote(assertion.output_hash)}`);
    return { steps: [...listOperatorSteps(operator), createPassedStep("assertion", detail), outputStep] };
  },

  async receipt(value, { providerKey }) {
    if (providerKey === undefined)
      throw new InconclusiveError("untrusted", "a receipt needs its provider's public key");
    const { receipt_body: body } = await verifyProviderReceipt(value, providerKey);
    const detail = `the provider reports the output ${quote(body.output_hash)} under ${quote(body.decision_id)}`;
    const eventStep =
      "event_type" in body
        ? createPassedStep("event", body.event_type)
        : createUncheckedStep("event", `${body.v} does not sign it`);
    return { steps: [createPassedStep("receipt", detail), eventStep] };
  },

  async "audit-chain"(value, options) {
    const events = extractEvents(value);
    const { first, last, operator } = await verifyAuditChain(events, options);
    const startStep =
      first.prev_hash === GENESIS
        ? createPassedStep("start", GENESIS)
        : createUncheckedStep("start", `events up to ${first.prev_hash}`);
    const chainStep = createPassedStep(
      "chain",
      `hashes, links and signatures are valid for ${formatCount(events.length, "event")}`,
    );
    return {
      steps: [
        ...listOperatorSteps(operator),
        chainStep,
        startStep,
        createUncheckedStep("end", `any events after ${last.event_hash}`),
      ],
    };
  },

  async "key-set"(value, options) {
    const { keySet, operator } = await verifyKeySet(value, options);
    const summary = `${formatCount(keySet.keys.length, "key")}; being listed here makes none of them trusted`;
    return { steps: [...listOperatorSteps(operator), createPassedStep("keys", summary)] };
  },

  async directory(value, options) {
    const directory = await acceptDirectory(value, options);
    const summary = `sequence ${directory.sequence}, ${formatCount(directory.registries.length, "registry", "registries")}`;
    return {
      steps: [
        createPassedStep("signed by", `the steward ${directory.steward_key_id}`),
        createPassedStep("directory", summary),
      ],
      directory,
    };
  },
};

/**
 * Rejects options that do not apply to `kind`. Otherwise a valid object of another kind would be accepted as
 * the expected one.
 */
function checkOptionsApply(kind: DocumentKind, { request, at, subjectKey, providerKey }: DocumentOptions): void {
  const requireKind = (option: unknown, label: string, ...kinds: DocumentKind[]): void => {
    if (option === undefined || kinds.includes(kind)) return;
    throw new BeforehandError("off-profile", `${label} was given, but the document is of the kind ${kind}`);
  };
  requireKind(request, "a request", "decision", "evidence");
  requireKind(at, "a time", "decision", "evidence");
  requireKind(subjectKey, "a subject key", "license", "evidence");
  requireKind(providerKey, "a provider key", "receipt");
}

function listUnmetRequirements(result: CheckResult, { anchored, selfCustody, subjectKey }: DocumentOptions): Finding[] {
  const findings: Finding[] = [];
  // Otherwise a registry could bypass a pinned subject key with an allow that has no license.
  const mayAllow = (result.disposition ?? "allow") === "allow";
  if (subjectKey !== undefined && mayAllow && result.restsOnLicense === false && !result.findings?.length) {
    findings.push({
      code: "unsupported-allow",
      detail: "no allow is shown to be based on a license signed with that key",
    });
  }
  if (anchored && !result.recordedNoLaterThan) {
    findings.push({ code: "not-anchored", detail: "no trusted log shows when the decision was recorded" });
  }
  if (selfCustody && !result.subjectsOwnAct) {
    findings.push({ code: "not-own-act", detail: "no allow is shown to be based on a license under self custody" });
  }
  return findings;
}

function listValidityFindings(decision: Decision, at: number): Finding[] {
  const problem = findValidityProblem(decision, at);
  return problem ? [{ code: "not-current", detail: `the decision ${problem}: it is evidence, not authority` }] : [];
}

function createRequestStep({ request }: DocumentOptions): Step {
  return request
    ? createPassedStep("request", "the decision matches this request")
    : createUncheckedStep("request", "none was given");
}
