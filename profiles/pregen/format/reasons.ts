export const DISPOSITIONS = ["allow", "not_blocked", "review", "deny"] as const;
export type Disposition = (typeof DISPOSITIONS)[number];

/** The version of the standard's table that REASONS follows (§6.2). */
export const POLICY_VERSION = "2026-09-22";

export interface Reason {
  readonly disposition: Disposition;
  /** Whether the refusal is final: no retry, other request or other license changes it. */
  readonly hard: boolean;
  readonly meaning: string;
}

const defineSoftReason = (meaning: string, disposition: Disposition = "deny"): Reason => ({
  disposition,
  hard: false,
  meaning,
});
const defineHardReason = (meaning: string): Reason => ({ disposition: "deny", hard: true, meaning });

/** Every `reason` that a decision may state (§3). */
export const REASONS = {
  PG_CONCURRENCY_LIMIT: defineSoftReason("the license has reached its concurrency limit"),
  PG_ENTITLEMENT_INACTIVE: defineHardReason("the license's entitlement is inactive"),
  PG_EXTENSION_REFUSED: defineSoftReason("an extension of the license denies this use"),
  PG_HELD_FOR_REVIEW: defineSoftReason("a person must approve this use first", "review"),
  PG_IDENTITY_MISMATCH: defineSoftReason("the end user is not the one expected"),
  PG_IDENTITY_REQUIRED: defineSoftReason("this license needs the end user to be named"),
  PG_IDENTITY_REVOKED: defineHardReason("the end user's link was revoked"),
  PG_IDENTITY_UNKNOWN: defineSoftReason("the end user is not linked to this provider"),
  PG_IMMUTABLE_DENIAL: defineHardReason("the license permanently denies this category"),
  PG_INSUFFICIENT_AUTHORITY: defineSoftReason("this use needs better proof of who holds the rights"),
  PG_INVALID_SIGNATURE: defineHardReason("the license does not verify"),
  PG_LICENSE_REVOKED: defineHardReason("the license was revoked for this use"),
  PG_MISSING_CONTEXT: defineSoftReason("the request omits something that the license limits"),
  PG_MISSING_PROMPT_HASH: defineSoftReason("the request has no prompt hash"),
  PG_NO_LICENSE: defineSoftReason("the licensee has no license in force"),
  PG_NO_PAIR: defineSoftReason("the credential is wrong, or the licensee is not connected"),
  PG_NO_SUBJECT: defineSoftReason("no such subject is registered"),
  PG_ORG_INTERNAL_USE: defineSoftReason("an organization is using its own subject", "allow"),
  PG_OWNER_NOT_VERIFIED: defineSoftReason("commercial use needs a verified owner"),
  PG_PRODUCT_MISMATCH: defineSoftReason("the license is for another product"),
  PG_PROHIBITED_USE: defineHardReason("nobody can license this use of this subject"),
  PG_PROJECT_MISMATCH: defineSoftReason("the license is for another project"),
  PG_PROVIDER_NOT_ALLOWED: defineSoftReason("the license excludes this provider"),
  PG_PROVIDER_VETOED: defineHardReason("the rights-holder refuses this provider"),
  PG_REFERENCE_ONLY: defineHardReason("the subject is listed, but not offered for license"),
  PG_REGION_BLOCKED: defineSoftReason("the territory is outside the license's regions"),
  PG_RIGHTS_NOT_GRANTED: defineSoftReason("the license lacks a right that was requested"),
  PG_SANDBOX_SUBJECT_ONLY: defineHardReason("a sandbox credential can access test subjects only"),
  PG_SCOPE_VIOLATION: defineSoftReason("the use is outside the license's scope"),
  PG_STD_TRACKING_ONLY: defineSoftReason("personal use, neither forbidden nor licensed", "not_blocked"),
  PG_SUBJECT_DISPUTED: defineHardReason("the rights to the subject are contested"),
  PG_SUBJECT_NOT_LICENSABLE: defineHardReason("the subject's standing prohibits licensing"),
  PG_SUBJECT_OPTED_OUT: defineHardReason("the subject has opted out"),
  PG_SUBJECT_PAUSED: defineSoftReason("the subject is paused"),
  PG_SUBJECT_PENDING: defineSoftReason("the subject has not been approved yet"),
  PG_SUBJECT_WITHDRAWN: defineHardReason("the subject has been withdrawn"),
  PG_TIER_VIOLATION: defineSoftReason("the use needs a higher class of license"),
  PG_USAGE_LIMIT: defineSoftReason("the license has reached its usage limit"),
} as const;

export type ReasonCode = keyof typeof REASONS;

const UNKNOWN_REASON = defineHardReason("a reason that this version does not know");

/** Returns the disposition, hardness and meaning of the reason `code`. An unknown code is a hard refusal (P-6). */
export function getReason(code: string): Reason {
  return Object.hasOwn(REASONS, code) ? REASONS[code as ReasonCode] : UNKNOWN_REASON;
}
