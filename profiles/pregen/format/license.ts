import * as v from "valibot";
import type { SignatureCheck } from "../../../src/core/crypto/backend.ts";
import { encodeUtf8, fromHex, joinBytes } from "../../../src/util/bytes.ts";
import { toCanonicalBytes } from "./canonical.ts";
import { isSignatureHex, isSignatureValid, type SigningKey, type VerifyingKey } from "./keys.ts";
import {
  integerSchema,
  jsonObjectSchema,
  nonEmptyStringSchema,
  stringListSchema,
  unixSecondsSchema,
  unsignedSchema,
} from "./schema.ts";
import { includesTerm } from "./term-matching.ts";

export const LICENSE_V2 = "pg.license.v2";

/**
 * The signed terms of a license (§1.2). An unset member is absent, never null. The standard specifies no type for the
 * `unknown` members.
 */
export const licenseBodySchema = v.object({
  v: v.literal(LICENSE_V2),
  subject_id: nonEmptyStringSchema,
  licensee_id: nonEmptyStringSchema,
  license_class: v.string(),
  scope: stringListSchema,
  deny_categories: stringListSchema,
  immutable_denials: stringListSchema,
  required_obligations: jsonObjectSchema,
  expires_at: integerSchema,
  contract_start: integerSchema,
  product_name: v.string(),
  project_name: v.string(),
  purpose: jsonObjectSchema,
  extensions: v.array(jsonObjectSchema),
  rules_text: v.string(),
  asset_visual_description: v.optional(v.string()),
  allowed_channels: v.optional(stringListSchema),
  allowed_territories: v.optional(stringListSchema),
  billing_terms: v.optional(v.unknown()),
  entitlement_id: v.optional(v.string()),
  provider_identity_link_id: v.optional(v.string()),
  allowed_providers: v.optional(stringListSchema),
  blocked_providers: v.optional(stringListSchema),
  allowed_modalities: v.optional(stringListSchema),
  allowed_regions_v2: v.optional(v.unknown()),
  max_uses: v.optional(unsignedSchema),
  concurrency_limit: v.optional(unsignedSchema),
  transferability: v.optional(v.unknown()),
  sublicensing: v.optional(v.unknown()),
  attribution_required: v.optional(v.boolean()),
  granted_rights: v.optional(stringListSchema),
  output_survives_termination: v.optional(v.boolean()),
});

/** A license as it is transmitted, alone or in an evidence bundle (§1.4). */
export const signedLicenseSchema = v.object({
  license_id: nonEmptyStringSchema,
  signed_body: v.nullable(jsonObjectSchema),
  subject_public_key_hex: v.string(),
  subject_signature: v.string(),
  operator_signature: v.string(),
  signing_key_fingerprint: v.string(),
  /** An extension to the standard: the custody of the subject's key at signing, `self` or `managed`. */
  key_custody: v.nullish(v.string()),
});

export type LicenseBody = v.InferInput<typeof licenseBodySchema>;
export type SignedLicense = v.InferInput<typeof signedLicenseSchema>;

/** Returns the signature of `subject` over the canonical JSON of `body`, in hex. Throws as `toCanonicalJson` does. */
export function signLicenseBody(body: object, subject: SigningKey): Promise<string> {
  return subject.sign(toCanonicalBytes(body));
}

export function countersignLicense(
  body: object,
  subjectSignature: string,
  licenseId: string,
  operator: SigningKey,
): Promise<string> {
  return operator.sign(encodeCountersignedData(toCanonicalBytes(body), subjectSignature, licenseId));
}

/** Returns whether each of the two signatures is valid over the body as received (V-9). */
export async function verifyLicenseSignatures(
  license: Pick<SignedLicense, "license_id" | "signed_body" | "subject_signature" | "operator_signature">,
  keys: { readonly subject: VerifyingKey; readonly operator: VerifyingKey },
  check?: SignatureCheck,
): Promise<{ subject: boolean; operator: boolean }> {
  const { license_id, signed_body, subject_signature, operator_signature } = license;
  if (!signed_body || !isSignatureHex(subject_signature)) return { subject: false, operator: false };
  const body = toCanonicalBytes(signed_body);
  const countersigned = encodeCountersignedData(body, subject_signature, license_id);
  return {
    subject: await isSignatureValid(keys.subject, body, subject_signature, check),
    operator: await isSignatureValid(keys.operator, countersigned, operator_signature, check),
  };
}

function encodeCountersignedData(body: Uint8Array, subjectSignature: string, licenseId: string): Uint8Array {
  return joinBytes([body, fromHex(subjectSignature), encodeUtf8(licenseId)]);
}

/** The three license extensions that the standard names. It does not specify their members. */
export const extensionSchema = v.variant("type", [
  v.strictObject({
    type: v.literal("pg.temporal_window.v1"),
    not_before: unixSecondsSchema,
    not_after: unixSecondsSchema,
  }),
  v.strictObject({ type: v.literal("pg.geo_fence.v1"), territories: stringListSchema }),
  v.strictObject({
    type: v.literal("pg.volume_cap.v1"),
    max_uses: unsignedSchema,
    period_seconds: v.pipe(integerSchema, v.minValue(1)),
  }),
]);

export type Extension = v.InferOutput<typeof extensionSchema>;

/**
 * Returns whether `extension` permits a use in `territory` at `now`. A volume cap returns true: only the
 * registry counts uses.
 */
export function isPermittedByExtension(extension: Extension, territory: string, now: number): boolean {
  if (extension.type === "pg.temporal_window.v1") return extension.not_before <= now && now < extension.not_after;
  return extension.type !== "pg.geo_fence.v1" || includesTerm(extension.territories, territory);
}
