// The salt makes a manifest's digest unguessable, and marks the manifest as sealed wherever it is copied.

import { toHex } from "../../../src/util/bytes.ts";
import type { Manifest } from "./manifest.ts";
import { formatSourceString } from "./plain-scalar.ts";
import { getChild, type Mapping, type Value } from "./value.ts";

export const SALT_KEY = "beforehand_salt";
export const SALT_PATH = ["metric_args", SALT_KEY] as const;

const SALT_BYTES = 16;
const SALT_FORMAT = /^[0-9a-f]{32,128}$/;
const WRITTEN_SALT = new RegExp(`${SALT_KEY}["']?\\s*:\\s*["']?[0-9a-f]{32}`);
/** The minimum number of distinct hex digits. 32 random digits have fewer with a probability below 1e-5. */
const MIN_DISTINCT_VALUES = 9;
const REPEATED_RUN = /(.{8}).*\1/;

/** Returns `metric_args.beforehand_salt`, whatever its type, or undefined if the key is absent. */
export function getSalt({ fields }: Pick<Manifest, "fields">): Value | undefined {
  return getChild(fields.get("metric_args"), SALT_KEY);
}

/** Returns whether `manifest` has the salt key, and so must not be published without an explicit reveal. */
export function hasSalt(manifest: Pick<Manifest, "fields">): boolean {
  return getSalt(manifest) !== undefined;
}

/** Whether `bytes` has a salt as YAML or JSON writes it, even inside an invalid manifest or a file of another format. */
export function containsSalt(bytes: Uint8Array): boolean {
  return WRITTEN_SALT.test(new TextDecoder().decode(bytes));
}

/** Returns 128 random bits as hex digits that YAML reads as a string without quotes. */
export function generateSalt(): string {
  while (true) {
    const salt = toHex(crypto.getRandomValues(new Uint8Array(SALT_BYTES)));
    if (isPlausiblyRandom(salt) && formatSourceString(salt) === salt) return salt;
  }
}

/**
 * Returns whether the salt could have come from `generateSalt`. This heuristic rejects hand-written values:
 * placeholders, repetitions, counting sequences, and copies of the manifest's own identifiers.
 */
export function hasStrongSalt({ fields }: { readonly fields: Mapping }): boolean {
  const salt = getSalt({ fields });
  if (typeof salt !== "string" || !isPlausiblyRandom(salt)) return false;
  const identifiers = [fields.get("claim_id"), fields.get("prior_hash"), getChild(fields.get("dataset"), "hash")];
  return !identifiers.some((id) => typeof id === "string" && id.toLowerCase().replaceAll("-", "").includes(salt));
}

function isPlausiblyRandom(salt: string): boolean {
  if (!SALT_FORMAT.test(salt) || REPEATED_RUN.test(salt)) return false;
  const digits = Array.from(salt, (digit) => Number.parseInt(digit, 16));
  const deltas = digits.slice(1).map((digit, index) => (digit - (digits[index] as number)) & 0xf);
  return [digits, deltas].every((values) => new Set(values).size >= MIN_DISTINCT_VALUES);
}
