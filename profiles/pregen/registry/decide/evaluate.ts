import { normalizeCode } from "../../format/code.ts";
import { findImmutableDenial, isInTerm } from "../../format/coverage.ts";
import { REASONS, type ReasonCode } from "../../format/reasons.ts";
import type { VerifyRequest } from "../../format/request.ts";
import {
  ALL_MODALITIES,
  foldTerm,
  getRequiredClass,
  includesTerm,
  listModalities,
  MODALITIES,
  OUTPUT_GENERATION,
  omitBlank,
} from "../../format/term-matching.ts";
import { CATEGORIES, type Category, listCategoryTerms } from "../../format/vocabulary.ts";
import type { IdentityLink, License, Subject } from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { canAccess, getEffectiveStatus } from "../subjects.ts";
import type { DecisionContext } from "./context.ts";
import { verifyStoredLicense } from "./license-integrity.ts";
import { findCallerRefusal, findUseRefusal, isFullRevocation, type LicenseUse } from "./license-rules.ts";

export interface Verdict {
  /** `null` is an allow under `license`. */
  readonly reason: ReasonCode | null;
  readonly license?: License | undefined;
}

const STATUS_REASONS = {
  active: undefined,
  pending: "PG_SUBJECT_PENDING",
  paused: "PG_SUBJECT_PAUSED",
  disputed: "PG_SUBJECT_DISPUTED",
  withdrawn: "PG_SUBJECT_WITHDRAWN",
} as const;

/** The categories that no license can permit for a protected subject. */
const PROHIBITED_FOR_HIGH_RISK: readonly Category[] = ["adult"];
const PROHIBITED_FOR_MINORS: readonly Category[] = ["violence", "abuse", "self_harm", "drugs", "alcohol", "gambling"];
/** The categories that need a license even in personal use. */
const EXCLUDED_FROM_PERSONAL_USE: readonly Category[] = [
  "adult",
  "commercial",
  "advertising",
  "endorsement",
  "political",
];

/** Evaluates a request in the reference order (§5.3). The first failed check determines the reason. */
export async function evaluateRequest(context: DecisionContext, tx: Transaction): Promise<Verdict> {
  const { request, subject, caller, licenseeId, connected } = context;
  if (!request.prompt_hash.trim()) return { reason: "PG_MISSING_PROMPT_HASH" };
  if (!subject) return { reason: "PG_NO_SUBJECT" };
  if (hasOptedOut(subject, request, tx.now)) return { reason: "PG_SUBJECT_OPTED_OUT" };
  if (!caller || !(licenseeId ? connected : isPersonal(request))) return { reason: "PG_NO_PAIR" };
  if (!canAccess(caller, subject)) return { reason: "PG_SANDBOX_SUBJECT_ONLY" };

  const { use_case } = request.intended_use;
  const commercialRefusal = isCommercial(request) ? findCommercialRefusal(context, subject) : undefined;
  const reason =
    findSubjectRefusal(subject, caller.id, request) ??
    (use_case ? commercialRefusal : undefined) ??
    findUserRefusal(context);
  if (reason) return { reason };

  const verdict = await evaluateLicenses(context, subject, caller.id, tx);
  // A request without a use case may be commercial, so it is allowed only if a commercial one would be.
  return commercialRefusal && isAllow(verdict) ? { reason: commercialRefusal } : verdict;
}

export function isAllow({ reason }: Verdict): boolean {
  return reason === null || REASONS[reason].disposition === "allow";
}

export function isCommercial({ intended_use }: VerifyRequest): boolean {
  return getRequiredClass(intended_use.use_case) === "PRM";
}

export function isHighRisk({ high_risk, minor }: Subject): boolean {
  return high_risk || minor;
}

/** Returns the identity link of the request's end user, if it passes every check. */
export function getVerifiedLink(context: DecisionContext): IdentityLink | undefined {
  return findUserRefusal(context) ? undefined : context.links[0];
}

function isPersonal({ intended_use }: VerifyRequest): boolean {
  return intended_use.use_case === "personal";
}

/** Returns whether an opt-out is in effect for the request. */
function hasOptedOut({ opt_outs }: Subject, request: VerifyRequest, now: number): boolean {
  return opt_outs.some(
    ({ scope, effective_from }) =>
      effective_from <= now && (scope === ALL_MODALITIES || includesTerm(listModalities(request), scope)),
  );
}

/** Returns a refusal that no license overrides. */
function findSubjectRefusal(subject: Subject, providerId: string, request: VerifyRequest): ReasonCode | undefined {
  const status = STATUS_REASONS[getEffectiveStatus(subject)];
  if (status) return status;
  if (subject.vetoed_providers.includes(providerId)) return "PG_PROVIDER_VETOED";
  if (isHighRisk(subject) && hasCategory(request, PROHIBITED_FOR_HIGH_RISK)) return "PG_PROHIBITED_USE";
  if (subject.minor && hasCategory(request, PROHIBITED_FOR_MINORS)) return "PG_PROHIBITED_USE";
  if (subject.restriction) return "PG_SUBJECT_NOT_LICENSABLE";
  return subject.reference_only ? "PG_REFERENCE_ONLY" : undefined;
}

function findCommercialRefusal({ owner }: DecisionContext, subject: Subject): ReasonCode | undefined {
  if (!owner?.verified) return "PG_OWNER_NOT_VERIFIED";
  const isAuthorityProven = subject.authority === "consented" || subject.authority === "verified";
  return isHighRisk(subject) && !isAuthorityProven ? "PG_INSUFFICIENT_AUTHORITY" : undefined;
}

function findUserRefusal({ links, licenseeId }: DecisionContext): ReasonCode | undefined {
  for (const link of links) {
    if (!link) return "PG_IDENTITY_UNKNOWN";
    if (link.revoked) return "PG_IDENTITY_REVOKED";
    const isDifferentLink = link.provider_identity_link_id !== links[0]?.provider_identity_link_id;
    if (isDifferentLink || (licenseeId && link.licensee_id !== licenseeId)) return "PG_IDENTITY_MISMATCH";
  }
  return undefined;
}

/** Any one license may allow the request. Otherwise a hard refusal takes precedence over a soft one. */
async function evaluateLicenses(
  context: DecisionContext,
  subject: Subject,
  providerId: string,
  tx: Transaction,
): Promise<Verdict> {
  const { request, config, licenseeId } = context;
  const licenseIdHint = normalizeCode(request.license_id);
  const use: LicenseUse = {
    request,
    providerId,
    linkId: context.links[0]?.provider_identity_link_id ?? "",
    requireUserBinding: config.policy.require_user_binding,
    now: tx.now,
  };
  const verdicts: Verdict[] = [];
  for (const license of context.licenses) {
    const isCandidate = !licenseIdHint || licenseIdHint === license.signed.license_id;
    if (!(await verifyStoredLicense(license, { subject, licenseeId, config }, tx.vault))) {
      if (isCandidate) verdicts.push({ reason: "PG_INVALID_SIGNATURE" });
    } else if (isInTerm(license.signed.signed_body, tx.now)) {
      // neither another license nor a `license_id` hint bypasses an immutable denial.
      if (hasImmutableDenial(license, request))
        return { ...evaluateLicense(license, use), reason: "PG_IMMUTABLE_DENIAL" };
      if (isCandidate) verdicts.push(evaluateLicense(license, use));
    }
  }
  return (
    verdicts.find(isAllow) ??
    verdicts.find(({ reason }) => reason && REASONS[reason].hard) ??
    verdicts[0] ?? { reason: getUnlicensedReason(context, subject) }
  );
}

function hasImmutableDenial({ signed, revocations }: License, { intended_use }: VerifyRequest): boolean {
  return findImmutableDenial(signed.signed_body, intended_use) !== undefined && !revocations.some(isFullRevocation);
}

function evaluateLicense(license: License, use: LicenseUse): Verdict {
  const callerRefusal = findCallerRefusal(license, use);
  // The verdict omits the license, which would otherwise disclose its terms to a caller that it excludes.
  return callerRefusal ? { reason: callerRefusal } : { reason: findUseRefusal(license, use) ?? null, license };
}

/** Returns the reason when no license applies (R-5(b), R-6). A `license_id` hint can only narrow the result. */
function getUnlicensedReason({ request, owner, licenseeId }: DecisionContext, subject: Subject): ReasonCode {
  if (request.license_id) return "PG_NO_LICENSE";
  const modalities = listModalities(request);
  const isPerson = subject.kind === "person" || subject.kind === "voice";
  // An unknown modality, such as "images", would bypass an opt-out for "image".
  const hasKnownModality = modalities.length > 0 && modalities.every((modality) => includesTerm(MODALITIES, modality));
  if (!isPerson && hasKnownModality && owner?.members.some(({ account_id }) => account_id === licenseeId)) {
    return "PG_ORG_INTERNAL_USE";
  }
  const meetsPersonalUseCriteria =
    modalities.length > 0 &&
    modalities.every((modality) => foldTerm(modality) === "image") &&
    omitBlank(...request.intended_use.rights).every((right) => foldTerm(right) === OUTPUT_GENERATION) &&
    !hasCategory(request, EXCLUDED_FROM_PERSONAL_USE);
  return isPersonal(request) && meetsPersonalUseCriteria ? "PG_STD_TRACKING_ONLY" : "PG_NO_LICENSE";
}

function hasCategory({ intended_use }: VerifyRequest, categories: readonly Category[]): boolean {
  return CATEGORIES.findDenied(categories, listCategoryTerms(intended_use)) !== undefined;
}
