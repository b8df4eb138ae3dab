import { base58 } from "@scure/base";
import { equalBytes, joinBytes } from "../../util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { type PublicKey, validatePublicKey } from "../crypto/keys.ts";
import { backend } from "../crypto/primitives.ts";

export const DID_KEY_PREFIX = "did:key:";
const BASE58_PREFIX = `${DID_KEY_PREFIX}z`;
/**
 * Exceeds the length of both supported key types. Base58 decoding takes quadratic time, so longer input is truncated.
 */
const MAX_LENGTH = 64;

// Multicodec prefixes, as varints.
const ED25519 = Uint8Array.of(0xed, 0x01);
const P256 = Uint8Array.of(0x80, 0x24);
/** In base58, those two prefixes always yield "6Mk" and "Dn". */
const OTHER_KEY_TYPE = /^did:key:z(?!6Mk|Dn)[1-9A-HJ-NP-Za-km-z]{46,}$/;

/**
 * Returns the did:key of `key`.
 * @throws BeforehandError `usage` unless `key` is Ed25519 or P-256.
 */
export function encodeDidKey(key: PublicKey): string {
  return BASE58_PREFIX + base58.encode(encodeMulticodec(key));
}

function encodeMulticodec(key: PublicKey): Uint8Array {
  if (key.type === "Ed25519") return joinBytes([ED25519, key.x]);
  if (key.type === "P-256") return joinBytes([P256, Uint8Array.of(2 + ((key.y.at(-1) as number) & 1)), key.x]);
  throw new BeforehandError(
    "usage",
    `a did:key encodes an Ed25519 or P-256 key; this ${key.type} key needs an enrolled name or a certificate`,
  );
}

/** The DID URL of a did:key's only key. */
export function formatDidKeyUrl(did: string): string {
  return `${did}#${did.slice(DID_KEY_PREFIX.length)}`;
}

/** Returns the key that `did` encodes. Only the canonical encoding is accepted, so that a key has one history. */
export async function resolveDidKey(did: string): Promise<PublicKey> {
  if (OTHER_KEY_TYPE.test(did))
    throw new InconclusiveError(
      "bad-key",
      `${quote(did)} is not the did:key of an Ed25519 or P-256 key; use software that supports its key type`,
    );
  const key = await decodeDidKey(did).catch((error) => {
    if (error instanceof InconclusiveError) throw error;
  });
  if (!key || encodeDidKey(key) !== did)
    throw new BeforehandError("bad-key", `${quote(did)} is not the did:key of an Ed25519 or P-256 key`);
  return validatePublicKey(key);
}

async function decodeDidKey(did: string): Promise<PublicKey> {
  const bytes = base58.decode(did.slice(BASE58_PREFIX.length, MAX_LENGTH));
  const point = bytes.subarray(2);
  if (equalBytes(bytes.subarray(0, 2), ED25519)) return { type: "Ed25519", x: point };
  const uncompressed = await backend.decompressP256(point);
  return { type: "P-256", x: uncompressed.subarray(1, 33), y: uncompressed.subarray(33) };
}
