import { findCallerViolation, findUseViolation } from "../../format/coverage.ts";
import type { ReasonCode } from "../../format/reasons.ts";
import type { VerifyRequest } from "../../format/request.ts";
import { includesTerm, listModalities } from "../../format/term-matching.ts";
import { CHANNELS } from "../../format/vocabulary.ts";
import type { License, Revocation } from "../state/records.ts";
import { findReachedLimit } from "./limits.ts";
import { findCountryCode } from "./territories.ts";

/** The attributes of one request that a license is checked against. */
export interface LicenseUse {
  readonly request: VerifyRequest;
  readonly providerId: string;
  /** The verified end user's identity link, or "". */
  readonly linkId: string;
  readonly requireUserBinding: boolean;
  readonly now: number;
}

export function isFullRevocation({ provider_id, modality, channel, territory }: Revocation): boolean {
  return [provider_id, modality, channel, territory].every((limit) => limit === undefined);
}

/** Returns the reason if a valid, unexpired license excludes this provider or end user. */
export function findCallerRefusal({ signed }: License, use: LicenseUse): ReasonCode | undefined {
  const terms = signed.signed_body;
  const presumedLinkId = use.requireUserBinding ? undefined : terms.provider_identity_link_id;
  return findCallerViolation(terms, use.providerId, use.linkId || (presumedLinkId ?? ""))?.reason;
}

/** Returns the reason if `license` does not cover the request. */
export function findUseRefusal(license: License, use: LicenseUse): ReasonCode | undefined {
  const { request, now } = use;
  if (license.revocations.some((revocation) => isRevokedFor(revocation, use))) return "PG_LICENSE_REVOKED";
  if (!license.entitlement_active) return "PG_ENTITLEMENT_INACTIVE";
  const violation = findUseViolation(license.signed.signed_body, request, now);
  if (violation) return violation.reason;
  if (license.revocations.some((revocation) => isAmbiguous(revocation, license, request))) return "PG_MISSING_CONTEXT";
  return findReachedLimit(license, now);
}

function isRevokedFor(
  { provider_id, modality, channel, territory }: Revocation,
  { providerId, request }: LicenseUse,
): boolean {
  return (
    (provider_id === undefined || provider_id === providerId) &&
    (modality === undefined || includesTerm(listModalities(request), modality)) &&
    (channel === undefined || CHANNELS.findDenied([channel], [request.intended_use.channel]) !== undefined) &&
    (territory === undefined || isSameTerritory(request.intended_use.territory, territory))
  );
}

function isSameTerritory(requested: string, revoked: string): boolean {
  const country = findCountryCode(requested);
  return includesTerm([requested], revoked) || (country !== undefined && country === findCountryCode(revoked));
}

/** Whether the request is too unspecific to exclude a partial revocation, as "" or "worldwide" is for "DE". */
function isAmbiguous({ channel, territory }: Revocation, { signed }: License, request: VerifyRequest): boolean {
  const use = request.intended_use;
  if (channel !== undefined && !use.channel.trim()) return true;
  if (territory === undefined) return false;
  // Two territories are distinct if both are countries, or if the license lists them separately.
  const territories = [territory, use.territory];
  const licensed = signed.signed_body.allowed_territories ?? [];
  return !territories.every(findCountryCode) && !territories.every((name) => includesTerm(licensed, name));
}
