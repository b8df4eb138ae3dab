import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import type { JsonObject } from "../format/canonical.ts";
import { parseVerifyingKey, type VerifyingKey } from "../format/keys.ts";
import { LICENSE_V2, type SignedLicense, signedLicenseSchema, verifyLicenseSignatures } from "../format/license.ts";
import { validateShape } from "../format/schema.ts";
import { PregenVerificationError } from "./failure.ts";
import { type Operator, type OperatorTrust, requireTrustedOperator } from "./operators.ts";

export interface LicenseTrust extends OperatorTrust {
  /**
   * The subject's public key in hex, obtained from the subject. Without it, only the registry attests whose key signed.
   */
  readonly subjectKey?: string | undefined;
}

export interface VerifiedLicense {
  readonly license: SignedLicense;
  readonly body: JsonObject;
  readonly operator: Operator;
  readonly subjectKey: VerifyingKey;
}

/**
 * Verifies both signatures of the license `value` (V-9). Revocation is not checked: only the registry knows it.
 * @returns The license, its body and both keys.
 * @throws BeforehandError if it is malformed, a key is not in `trust`, or a signature is invalid.
 */
export async function verifyLicense(value: unknown, trust: LicenseTrust): Promise<VerifiedLicense> {
  const license = validateShape(value, signedLicenseSchema, "the license");
  const { license_id, signed_body: body } = license;
  if (!body) throw createSignatureError("the license has no signed body");
  if (Object.hasOwn(body, "v") && body.v !== LICENSE_V2)
    throw createSignatureError(`the license has the unknown marker ${quote(body.v)}`);

  const operator = requireTrustedOperator(license.signing_key_fingerprint, trust, {
    license_id,
    subject_id: body.subject_id,
  });
  const subjectKey = parseVerifyingKey(license.subject_public_key_hex);
  if (trust.subjectKey !== undefined && parseVerifyingKey(trust.subjectKey).hex !== subjectKey.hex) {
    throw new BeforehandError("untrusted", `the license names the key ${subjectKey.id}, which is not the subject's`);
  }
  const isValid = await verifyLicenseSignatures(license, { subject: subjectKey, operator: operator.key });
  if (!isValid.subject)
    throw createSignatureError(`the license has a subject signature that does not verify under ${subjectKey.id}`);
  if (!isValid.operator)
    throw createSignatureError(
      `the license has a countersignature that does not verify for these terms and the id ${quote(license_id)}`,
    );
  return { license, body, operator, subjectKey };
}

function createSignatureError(message: string): PregenVerificationError {
  return new PregenVerificationError("PG_INVALID_SIGNATURE", message);
}
