import { toHex } from "../../util/bytes.ts";
import { BeforehandError, tryOrUndefined } from "../../util/errors.ts";
import { findAlgorithmById, getDefaultAlgorithm, isAlgorithmCompatible } from "../crypto/algorithms.ts";
import { memoizeByKey } from "../crypto/backend.ts";
import { type PublicKey, SUPPORTED_KEYS, validatePublicKey } from "../crypto/keys.ts";
import { sha256 } from "../crypto/primitives.ts";
import { type Cbor, type CborMap, encodeCbor, isBytes, type Label } from "./cbor.ts";

// RFC 9052 §7.1, RFC 9053 §7 and RFC 8230 §4.
const KEY = { kty: 1, kid: 2, alg: 3, operations: 4, crv: -1, x: -2, y: -3, n: -1, e: -2 } as const;
const OKP = 1;
const EC2 = 2;
const RSA = 3;
const VERIFY = 2;
const CURVE = { "P-256": 1, "P-384": 2, "P-521": 3, Ed25519: 6, Ed448: 7 } as const;
const CURVE_NAMES = Object.keys(CURVE) as (keyof typeof CURVE)[];

function getRequiredMembers(key: PublicKey): CborMap {
  const members = new Map<Label, Cbor>();
  if (key.type === "RSA") return members.set(KEY.kty, RSA).set(KEY.n, key.n).set(KEY.e, key.e);
  members.set(KEY.crv, CURVE[key.type]).set(KEY.x, key.x);
  return "y" in key ? members.set(KEY.kty, EC2).set(KEY.y, key.y) : members.set(KEY.kty, OKP);
}

/**
 * Returns the RFC 9679 thumbprint of `key`, the default `kid`. It is copied out of the slab, since it is cached with
 * the key.
 */
export const computeThumbprint: (key: PublicKey) => Uint8Array = memoizeByKey(
  (key) => new Uint8Array(sha256(encodeCbor(getRequiredMembers(key)))),
);

/** Returns the thumbprint in hex. A service's fingerprint is that of its first root key. */
export function computeThumbprintHex(key: PublicKey): string {
  return toHex(computeThumbprint(key));
}

export function encodeCoseKey(key: PublicKey): CborMap {
  const members = getRequiredMembers(key).set(KEY.kid, computeThumbprint(key));
  // `alg` restricts the key to one algorithm, and an RSA key does not determine the hash.
  return key.type === "RSA" ? members : members.set(KEY.alg, getDefaultAlgorithm(key.type).id);
}

/** Returns the public part of a COSE_Key. Throws if its `alg` or `key_ops` excludes verification (RFC 9052 §7.1). */
export function decodeCoseKey(item: Cbor): PublicKey {
  const key = decodePublicKey(item);
  const [id, operations] = [KEY.alg, KEY.operations].map((label) => (item as CborMap).get(label));
  const algorithm = findAlgorithmById(id);
  const mayVerify = operations === undefined || (Array.isArray(operations) && operations.includes(VERIFY));
  if (!mayVerify || (id !== undefined && !(algorithm && isAlgorithmCompatible(algorithm, key)))) {
    throw new BeforehandError("bad-key", `this ${key.type} key's alg or key_ops excludes signature verification`);
  }
  return key.type === "RSA" && algorithm ? { ...key, alg: algorithm.name } : key;
}

/** Decodes a COSE_Key, or the usable verification keys of a COSE_KeySet. */
export function decodeCoseKeySet(item: Cbor): PublicKey[] {
  return Array.isArray(item)
    ? item.flatMap((key) => tryOrUndefined(() => decodeCoseKey(key)) ?? [])
    : [decodeCoseKey(item)];
}

function decodePublicKey(item: Cbor): PublicKey {
  if (item instanceof Map) {
    const [kty, crv, x, y, n, e] = [KEY.kty, KEY.crv, KEY.x, KEY.y, KEY.n, KEY.e].map((label) => item.get(label));
    if (kty === RSA && isBytes(n) && isBytes(e)) return validatePublicKey({ type: "RSA", n, e });
    const type = CURVE_NAMES.find((name) => CURVE[name] === crv);
    if (type === "Ed25519" || type === "Ed448") {
      if (kty === OKP && isBytes(x)) return validatePublicKey({ type, x });
    } else if (type && kty === EC2 && isBytes(x) && isBytes(y)) return validatePublicKey({ type, x, y });
  }
  throw new BeforehandError("bad-key", `not a COSE_Key for ${SUPPORTED_KEYS}`);
}
