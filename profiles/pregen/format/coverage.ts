import * as v from "valibot";
import { quote } from "../../../src/util/text.ts";
import type { LicenseBody } from "./license.ts";
import { extensionSchema, isPermittedByExtension } from "./license.ts";
import type { ReasonCode } from "./reasons.ts";
import type { IntendedUse, VerifyRequest } from "./request.ts";
import { stringListSchema } from "./schema.ts";
import { includesTerm, isCoveredByClass, listModalities, OUTPUT_GENERATION, omitBlank } from "./term-matching.ts";
import { CATEGORIES, listCategoryTerms } from "./vocabulary.ts";

// Checks a request against a license's signed terms, for the registry's decision and for the verifier's check of an
// allow. Revocations and usage counts exist only in the registry's records, and are not checked here.

type SignedTerms = Omit<LicenseBody, "v" | "purpose">;
type RequestedUse = Pick<VerifyRequest, "modality" | "intended_use">;

/** The first term of a license that a request violates. */
interface TermsViolation {
  readonly reason: ReasonCode;
  /** The description of the violation, to be prefixed with "the license". */
  readonly detail: string;
}

export function isInTerm({ contract_start, expires_at }: SignedTerms, now: number): boolean {
  return contract_start <= now && now < expires_at;
}

/**
 * Returns the violation if `terms` exclude the provider or end user.
 * @param linkId The verified end user's identity link, or "".
 */
export function findCallerViolation(
  terms: SignedTerms,
  providerId: string,
  linkId: string,
): TermsViolation | undefined {
  const { provider_identity_link_id: boundTo, allowed_providers, blocked_providers } = terms;
  if (boundTo && boundTo !== linkId) {
    return createViolation(linkId ? "PG_IDENTITY_MISMATCH" : "PG_IDENTITY_REQUIRED", "end user", linkId);
  }
  const isExcluded = allowed_providers?.includes(providerId) === false || blocked_providers?.includes(providerId);
  return isExcluded ? createViolation("PG_PROVIDER_NOT_ALLOWED", "provider", providerId) : undefined;
}

/**
 * Returns the first term that the requested use violates, in the reference order (§5.3).
 * @param now Unix seconds.
 */
export function findUseViolation(terms: SignedTerms, requested: RequestedUse, now: number): TermsViolation | undefined {
  const [use, modalities] = [requested.intended_use, listModalities(requested)];
  return (
    checkBinding(terms.product_name, use.product_name, "product", "PG_PRODUCT_MISMATCH") ??
    checkBinding(terms.project_name, use.project_name, "project", "PG_PROJECT_MISMATCH") ??
    checkContext(terms, use, modalities) ??
    findImmutableDenial(terms, use) ??
    checkDenyList(terms.deny_categories, use, "PG_SCOPE_VIOLATION") ??
    checkLicenseClass(terms, use) ??
    checkAllowList(terms.allowed_channels, [use.channel], "channel") ??
    checkAllowList(terms.allowed_territories, [use.territory], "territory") ??
    checkRegions(terms, use) ??
    checkAllowList(terms.scope, modalities, "modality") ??
    checkAllowList(terms.allowed_modalities, modalities, "modality") ??
    checkAllowList(listGrantedRights(terms), omitBlank(...use.rights), "right", "PG_RIGHTS_NOT_GRANTED") ??
    checkExtensions(terms, use, now)
  );
}

export function findImmutableDenial({ immutable_denials }: SignedTerms, use: IntendedUse): TermsViolation | undefined {
  return checkDenyList(immutable_denials, use, "PG_IMMUTABLE_DENIAL");
}

function checkBinding(
  boundTo: string,
  requested: string,
  attribute: string,
  reason: ReasonCode,
): TermsViolation | undefined {
  return boundTo && boundTo !== requested ? createViolation(reason, attribute, requested) : undefined;
}

/** A request that omits a restricted attribute violates the restriction. */
function checkContext(terms: SignedTerms, use: IntendedUse, modalities: readonly string[]): TermsViolation | undefined {
  const omitted =
    (modalities.length === 0 && "modality") ||
    (terms.license_class !== "PRM" && !use.use_case.trim() && "use case") ||
    (terms.allowed_channels && !use.channel.trim() && "channel") ||
    (Boolean(terms.allowed_territories ?? terms.allowed_regions_v2) && !use.territory.trim() && "territory");
  if (!omitted) return undefined;
  return { reason: "PG_MISSING_CONTEXT", detail: `limits the ${omitted}, and the request states none` };
}

function checkDenyList(denied: readonly string[], use: IntendedUse, reason: ReasonCode): TermsViolation | undefined {
  const category = CATEGORIES.findDenied(denied, listCategoryTerms(use));
  return category === undefined ? undefined : { reason, detail: `denies the category ${quote(category)}` };
}

function checkLicenseClass({ license_class }: SignedTerms, { use_case }: IntendedUse): TermsViolation | undefined {
  return isCoveredByClass(license_class, use_case)
    ? undefined
    : createViolation("PG_TIER_VIOLATION", "use case", use_case);
}

function checkAllowList(
  allowed: readonly string[] | undefined,
  requested: readonly string[],
  attribute: string,
  reason: ReasonCode = "PG_SCOPE_VIOLATION",
): TermsViolation | undefined {
  const unlisted = allowed && requested.find((it) => !includesTerm(allowed, it));
  return unlisted === undefined ? undefined : createViolation(reason, attribute, unlisted);
}

function checkRegions(
  { allowed_regions_v2: regions }: SignedTerms,
  { territory }: IntendedUse,
): TermsViolation | undefined {
  if (regions === undefined || regions === null) return undefined;
  if (v.is(stringListSchema, regions)) return checkAllowList(regions, [territory], "territory", "PG_REGION_BLOCKED");
  return { reason: "PG_REGION_BLOCKED", detail: "limits regions in an unknown format" };
}

function listGrantedRights({ granted_rights = [] }: SignedTerms): string[] {
  return [OUTPUT_GENERATION, ...granted_rights];
}

/** An unknown extension rejects every use. */
function checkExtensions(
  { extensions }: SignedTerms,
  { territory }: IntendedUse,
  now: number,
): TermsViolation | undefined {
  const violated = extensions.find((it) => !(v.is(extensionSchema, it) && isPermittedByExtension(it, territory, now)));
  if (!violated) return undefined;
  const cause = v.is(extensionSchema, violated) ? "refuses this use" : "has an unknown format";
  return { reason: "PG_EXTENSION_REFUSED", detail: `has the extension ${quote(violated.type)}, which ${cause}` };
}

function createViolation(reason: ReasonCode, attribute: string, requested: string): TermsViolation {
  return { reason, detail: `does not cover the ${attribute} ${quote(requested)}` };
}
