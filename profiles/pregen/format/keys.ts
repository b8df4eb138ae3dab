import { LRUCache } from "lru-cache";
import * as v from "valibot";
import { getDefaultAlgorithm } from "../../../src/core/crypto/algorithms.ts";
import type { SignatureCheck } from "../../../src/core/crypto/backend.ts";
import { type PublicKey, validatePublicKey } from "../../../src/core/crypto/keys.ts";
import { type Signer, verifySignature } from "../../../src/core/crypto/signature.ts";
import { encodeUtf8, fromHex, toHex } from "../../../src/util/bytes.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { encodeWithoutMembers, type JsonObject, sha256Hex, toCanonicalJson } from "./canonical.ts";
import { integerSchema, keyIdSchema } from "./schema.ts";

/** An operator's, subject's, provider's or steward's public key. */
export interface VerifyingKey {
  /** The key's fingerprint (§2.1). */
  readonly id: string;
  readonly hex: string;
  readonly key: PublicKey;
}

export interface SigningKey extends VerifyingKey {
  /** Returns the signature over `data` in hex. */
  sign(data: Uint8Array): Promise<string>;
}

const ED25519 = getDefaultAlgorithm("Ed25519");
const SIGNATURE_PATTERN = /^[0-9a-f]{128}$/i;

/** Returns the fingerprint (§2.1) of the raw Ed25519 public key `rawKey`. */
export function computeKeyFingerprint(rawKey: Uint8Array): string {
  return `pg-ed25519:${sha256Hex(rawKey).slice(0, 32)}`;
}

/**
 * Returns the Ed25519 public key that `hex` encodes.
 * @throws BeforehandError `bad-key` if it is malformed or has small order, which would let anyone sign under it.
 */
export function parseVerifyingKey(hex: string): VerifyingKey {
  return keyCache.memo(hex);
}

/** Cached, because the crypto backend imports each key object once, which costs as much as a verification. */
const keyCache = new LRUCache<string, VerifyingKey>({ max: 64, memoMethod: parseKey });

function parseKey(hex: string): VerifyingKey {
  if (!/^[0-9a-f]{64}$/i.test(hex)) throw new BeforehandError("bad-key", "an Ed25519 public key has 64 hex digits");
  const x = fromHex(hex);
  return { id: computeKeyFingerprint(x), hex: toHex(x), key: validatePublicKey({ type: "Ed25519", x }) };
}

/**
 * Returns `signer` as a PRE-GEN key, which signs in hex.
 * @throws BeforehandError `bad-key` unless `signer` is an Ed25519 key.
 * @example const key = toSigningKey(await importSigner(await generateKey()));
 */
export function toSigningKey(signer: Signer): SigningKey {
  const { publicKey } = signer;
  if (publicKey.type !== "Ed25519") {
    throw new BeforehandError("bad-key", `PRE-GEN signs with Ed25519 only, and this is a ${publicKey.type} key`);
  }
  return { ...parseVerifyingKey(toHex(publicKey.x)), sign: (data) => signer.sign(data).then(toHex) };
}

/**
 * An object whose signature is pending. `hash` is available immediately, so a reference to it need not wait for `json`.
 */
export interface PendingSignature {
  readonly hash: string;
  readonly json: Promise<string>;
}

/**
 * Signs the canonical JSON of `body`.
 * @param createUnsignedMembers Returns the members that the signature does not cover, including the signature.
 */
export function signObject(
  body: JsonObject,
  key: SigningKey,
  createUnsignedMembers: (signature: string, hash: string) => JsonObject,
): PendingSignature {
  const text = toCanonicalJson(body);
  const bytes = encodeUtf8(text);
  const hash = sha256Hex(bytes);
  const appendSignature = (signature: string): string =>
    `${text.slice(0, -1)},${toCanonicalJson(createUnsignedMembers(signature, hash)).slice(1)}`;
  return { hash, json: key.sign(bytes).then(appendSignature) };
}

export function isSignatureHex(text: string): boolean {
  return SIGNATURE_PATTERN.test(text);
}

export async function isSignatureValid(
  { key }: VerifyingKey,
  data: Uint8Array,
  signatureHex: string,
  check?: SignatureCheck,
): Promise<boolean> {
  return isSignatureHex(signatureHex) && verifySignature(ED25519, key, data, fromHex(signatureHex), check);
}

/**
 * Throws `bad-signature` unless `hex` is valid.
 * @param label Names the signature in the message, such as "the decision's signature".
 */
export async function requireSignature(key: VerifyingKey, data: Uint8Array, hex: string, label: string): Promise<void> {
  if (!(await isSignatureValid(key, data, hex))) {
    throw new BeforehandError("bad-signature", `${label} does not verify under ${key.id}`);
  }
}

const listedKeySchema = v.object({
  key_id: keyIdSchema,
  public_key_hex: v.string(),
  activated_at: v.nullish(integerSchema),
  deactivated_at: v.nullish(integerSchema),
  status: v.optional(v.string()),
  is_ephemeral: v.optional(v.boolean()),
});

/** The response to `GET /keys` (§2.3). It is self-signed, so it proves consistency and confers no trust. */
export const keySetSchema = v.object({
  current_key_id: keyIdSchema,
  keys: v.array(listedKeySchema),
  signature: v.string(),
});

type ListedKey = v.InferInput<typeof listedKeySchema>;
export type KeySet = v.InferInput<typeof keySetSchema>;

export function encodeKeySet(keySet: Omit<KeySet, "signature">): Uint8Array {
  return encodeWithoutMembers(keySet, "signature");
}

export async function signKeySet(keys: ListedKey[], current: SigningKey): Promise<KeySet> {
  const keySet = { current_key_id: current.id, keys };
  return { ...keySet, signature: await current.sign(encodeKeySet(keySet)) };
}
