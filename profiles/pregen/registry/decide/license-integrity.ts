import { LRUCache } from "lru-cache";
import { toBeforehandError } from "../../../../src/util/errors.ts";
import { parseVerifyingKey } from "../../format/keys.ts";
import { LICENSE_V2, verifyLicenseSignatures } from "../../format/license.ts";
import type { Vault } from "../../format/vault.ts";
import type { Config, License, Subject } from "../state/records.ts";

// R-5 requires both license signatures to be valid, and verifying them costs more than the rest of a decision. They are
// therefore verified at issuance, and a MAC under the master key is stored as the license's `stamp`. A license that
// does not match its MAC, for example after a database edit, is verified again.

/**
 * The objects that recently matched their MAC, compared by identity so that a frequently used license is not hashed
 * again.
 */
const verifiedLicenses = new LRUCache<string, License["signed"]>({ max: 256 });

export function computeLicenseMac(vault: Vault, signed: License["signed"]): string {
  return vault.computeMac(JSON.stringify(signed));
}

export async function verifyStoredLicense(
  { signed, stamp }: License,
  { subject, licenseeId, config }: { subject: Subject; licenseeId: string; config: Config },
  vault: Vault,
): Promise<boolean> {
  const body = signed.signed_body;
  const matchesParties = body.subject_id === subject.subject_id && body.licensee_id === licenseeId;
  if (body.v !== LICENSE_V2 || !matchesParties || signed.subject_public_key_hex !== subject.public_key_hex)
    return false;
  if (verifiedLicenses.get(stamp) === signed) return true;
  if (stamp !== computeLicenseMac(vault, signed))
    return hasValidSignatures(signed, config).catch((error) => !toBeforehandError(error));
  verifiedLicenses.set(stamp, signed);
  return true;
}

export async function hasValidSignatures(signed: License["signed"], config: Config): Promise<boolean> {
  const key = [config.current_key, ...config.other_keys].find((it) => it.key_id === signed.signing_key_fingerprint);
  if (!key) return false;
  const keys = {
    subject: parseVerifyingKey(signed.subject_public_key_hex),
    operator: parseVerifyingKey(key.publicKeyHex),
  };
  const { subject, operator } = await verifyLicenseSignatures(signed, keys);
  return subject && operator;
}
