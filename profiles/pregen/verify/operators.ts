import { BeforehandError, InconclusiveError, toBeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import { getNamespace } from "../format/code.ts";
import type { DirectoryEntry } from "../format/directory.ts";
import {
  encodeKeySet,
  type KeySet,
  keySetSchema,
  parseVerifyingKey,
  requireSignature,
  type VerifyingKey,
} from "../format/keys.ts";
import { validateShape } from "../format/schema.ts";
import { type AcceptedDirectory, checkNamespace } from "./directory.ts";
import { PregenVerificationError } from "./failure.ts";

/**
 * The trusted operator keys (V-1). With pins and a directory, a key must satisfy both. With neither, no key is trusted.
 */
export interface OperatorTrust {
  /** Public keys in hex, obtained out of band. */
  readonly operatorKeys?: readonly string[] | undefined;
  readonly directory?: AcceptedDirectory | undefined;
  /** Resolves the directory's fingerprints to public keys. It confers no trust, so its source does not matter. */
  readonly keySet?: KeySet | undefined;
  /** Restricts trust to the keys of these directory entries. */
  readonly registries?: readonly DirectoryEntry[] | undefined;
}

/** A signer, and the source of its trust. */
export interface Operator {
  readonly key: VerifyingKey;
  readonly pinned: boolean;
  /** The entries that list the key. Without a directory there are none, and V-10 and V-11 are not checked. */
  readonly registries: readonly DirectoryEntry[];
}

/** The PG codes in a signed object. `subject_id` may also be a registry-local id. */
interface SignedCodes {
  readonly license_id?: string | null | undefined;
  readonly subject_id?: unknown;
}

/**
 * Returns the user-supplied key `hex` in lowercase. An invalid one is a `usage` error, not a verdict on the evidence.
 */
export function parseKeyOption(label: string, hex: string): string {
  try {
    return parseVerifyingKey(hex).hex;
  } catch (error) {
    const cause = hex.startsWith("pg-ed25519:")
      ? "expected the key itself, not its fingerprint"
      : toBeforehandError(error).message;
    throw new BeforehandError("usage", `${label}: ${cause}`);
  }
}

/** Returns the operator for `keyIdSchema`. Throws unless it is trusted to sign for the given codes (V-1, V-10, V-11). */
export function requireTrustedOperator(
  keyId: string,
  trust: OperatorTrust,
  { license_id, subject_id }: SignedCodes = {},
): Operator {
  const { operatorKeys = [], directory, keySet } = trust;
  const pin = operatorKeys.map(parseVerifyingKey).find(({ id }) => id === keyId);
  if (!pin && operatorKeys.length > 0) throw createUntrustedKeyError(`the operator key ${quote(keyId)} is not pinned`);
  if (!directory) {
    if (!pin)
      throw createMissingKeyError(
        `the operator key ${quote(keyId)} has no source of trust: supply a signed directory, or pin the operator's key`,
      );
    return { key: pin, pinned: true, registries: [] };
  }

  if (license_id) requireOwner(directory, license_id, keyId);
  if (typeof subject_id === "string" && getNamespace(subject_id) !== undefined)
    requireOwner(directory, subject_id, keyId);
  const registries = (trust.registries ?? directory.registries).filter((entry) =>
    entry.key_fingerprints.includes(keyId),
  );
  if (registries.length === 0)
    throw createUntrustedKeyError(`the operator key ${quote(keyId)} is not listed for this registry in the directory`);
  const key = pin ?? (keySet && findKey(keySet, keyId));
  if (!key)
    throw createMissingKeyError(
      `the operator key ${quote(keyId)} is in the directory by its fingerprint only: supply the registry's key set too`,
    );
  return { key, pinned: pin !== undefined, registries };
}

/**
 * Restricts `trust` to the signer's registries, so that a bundle or chain cannot contain parts that another registry
 * signed.
 */
export function restrictTrust<Trust extends OperatorTrust>({ registries }: Operator, trust: Trust): Trust {
  return { ...trust, registries };
}

/**
 * Returns the key set `value` after checking its self-signature (§2.3), which confers no trust.
 * @throws BeforehandError if it is malformed or inconsistent, or its signature is invalid.
 */
export async function parseKeySet(value: unknown): Promise<KeySet> {
  const keySet = validateShape(value, keySetSchema, "the key set");
  for (const { key_id } of keySet.keys) findKey(keySet, key_id);
  if (new Set(keySet.keys.map(({ key_id }) => key_id)).size !== keySet.keys.length) {
    throw new BeforehandError("malformed", "the key set lists a key twice");
  }
  const current = findKey(keySet, keySet.current_key_id);
  if (!current)
    throw new BeforehandError("malformed", `the key set does not list its current key ${keySet.current_key_id}`);
  await requireSignature(current, encodeKeySet(keySet), keySet.signature, "the key set's signature");
  return keySet;
}

/**
 * Verifies that a key in `trust` signed the key set `value`. Its other keys gain no trust.
 * @returns The key set and its signer.
 * @throws BeforehandError if `parseKeySet` throws or the signer is not trusted.
 */
export async function verifyKeySet(
  value: unknown,
  trust: OperatorTrust,
): Promise<{ keySet: KeySet; operator: Operator }> {
  const keySet = await parseKeySet(value);
  return { keySet, operator: requireTrustedOperator(keySet.current_key_id, { ...trust, keySet }) };
}

function findKey({ keys }: KeySet, keyId: string): VerifyingKey | undefined {
  const listed = keys.find(({ key_id }) => key_id === keyId);
  const key = listed && parseVerifyingKey(listed.public_key_hex);
  if (key && key.id !== keyId) throw new BeforehandError("bad-key", `the key set lists another key for ${keyId}`);
  return key;
}

function requireOwner(directory: AcceptedDirectory, code: string, keyId: string): void {
  const verdict = checkNamespace(directory, code, keyId);
  if (verdict === "unknown_issuer") {
    throw new PregenVerificationError("PG_ISSUER_UNKNOWN", `no registry owns the namespace of ${quote(code)}`);
  }
  if (verdict === "issuer_mismatch") {
    throw new PregenVerificationError("PG_ISSUER_MISMATCH", `${quote(keyId)} may not sign for ${quote(code)}`);
  }
}

/** For a key that the caller's pins and directory do not mention, as opposed to one that they exclude. */
function createMissingKeyError(message: string): InconclusiveError {
  return new InconclusiveError("untrusted", message);
}

function createUntrustedKeyError(message: string): BeforehandError {
  return new BeforehandError("untrusted", message);
}
