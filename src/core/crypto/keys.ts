import * as v from "valibot";
import { fromBase64Url, toBase64Url } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { createTransform } from "../../util/schemas.ts";
import { quote } from "../../util/text.ts";
import { ALGORITHMS, isAlgorithmCompatible, type KeyType } from "./algorithms.ts";
import { isWeakEd448Point, isWeakEd25519Point } from "./edwards.ts";

export type PublicKey =
  | { readonly type: "Ed25519" | "Ed448"; readonly x: Uint8Array }
  | { readonly type: "P-256" | "P-384" | "P-521"; readonly x: Uint8Array; readonly y: Uint8Array }
  /** `alg`, such as "PS256", restricts the key to that algorithm. For other key types the curve determines the hash. */
  | { readonly type: "RSA"; readonly n: Uint8Array; readonly e: Uint8Array; readonly alg?: string };

export type { KeyType };

/** The members of a JWK that contain key material, public or private (RFC 7518 §6). */
export const JWK_MEMBERS = ["kty", "crv", "x", "y", "n", "e", "d", "p", "q", "dp", "dq", "qi"] as const;

/** A JSON Web Key (RFC 7517), public or private. */
export type Jwk = Readonly<Partial<Record<(typeof JWK_MEMBERS)[number] | "alg" | "use", string>>> & {
  readonly key_ops?: string[];
};

export const SUPPORTED_KEYS = "Ed25519, Ed448, P-256, P-384, P-521 or RSA";

const COORDINATE_BYTES = { Ed25519: 32, Ed448: 57, "P-256": 32, "P-384": 48, "P-521": 66 } as const;
const RSA_BITS = { min: 2048, max: 8192 };
/** A longer exponent only slows verification, and BoringSSL rejects it. */
const MAX_EXPONENT_BYTES = 4;

export function getSignatureLength(key: PublicKey): number {
  return key.type === "RSA" ? key.n.length : 2 * COORDINATE_BYTES[key.type];
}

/** Whether `bytes` begins with a small-order or non-canonical point on the Edwards curve `type`. */
export function isWeakPoint(type: KeyType, bytes: Uint8Array): boolean {
  return type === "Ed25519" ? isWeakEd25519Point(bytes) : type === "Ed448" && isWeakEd448Point(bytes);
}

/**
 * Validates `key`. Every key parser calls this, so that all formats accept the same keys. Returns a copy: keys are
 * long-lived, and a view would retain its whole message.
 */
export function validatePublicKey(key: PublicKey): PublicKey {
  if (key.type === "RSA") {
    checkRsa(key.n, key.e);
    return { ...key, n: new Uint8Array(key.n), e: new Uint8Array(key.e) };
  }
  const length = COORDINATE_BYTES[key.type];
  if (key.x.length !== length || ("y" in key && key.y.length !== length)) {
    throw new BeforehandError("bad-key", `a coordinate of this ${key.type} key does not have ${length} bytes`);
  }
  if (isWeakPoint(key.type, key.x)) {
    const message = `this ${key.type} key is of small order or not canonical, so it cannot authenticate a signer`;
    throw new BeforehandError("bad-key", message);
  }
  const x = new Uint8Array(key.x);
  return "y" in key ? { type: key.type, x, y: new Uint8Array(key.y) } : { type: key.type, x };
}

function checkRsa(n: Uint8Array, e: Uint8Array): void {
  const isOdd = (number: Uint8Array): boolean => (number.at(-1) as number) % 2 === 1;
  // Padding would give one key a second thumbprint.
  if (!n[0] || !e[0])
    throw new BeforehandError("bad-key", "this RSA key has a number that is empty or begins with a zero byte");
  const bits = 8 * (n.length - 1) + (32 - Math.clz32(n[0]));
  if (bits < RSA_BITS.min || bits > RSA_BITS.max) {
    throw new BeforehandError("bad-key", `this RSA key has ${bits} bits; use ${RSA_BITS.min} to ${RSA_BITS.max}`);
  }
  if (!isOdd(n)) throw new BeforehandError("bad-key", "this RSA key has an even modulus");
  if (!isOdd(e) || e.length > MAX_EXPONENT_BYTES || (e.length === 1 && e[0] === 1)) {
    throw new BeforehandError("bad-key", "this RSA key needs an odd exponent from 3 to 2^32");
  }
}

/**
 * Returns the public part of a JWK. Throws if its `alg`, `use` or `key_ops` excludes signatures (RFC 7517 §4.2 to
 * §4.4).
 */
export function decodeJwk(jwk: Jwk): PublicKey {
  const key = decodePublicKey(jwk);
  const { alg, use = "sig", key_ops: operations = ["verify"] } = jwk;
  const errors = [
    alg !== undefined &&
      !ALGORITHMS.some((algorithm) => algorithm.name === alg && isAlgorithmCompatible(algorithm, key)) &&
      `JWK "alg" is ${quote(alg)}, expected a signature algorithm for ${key.type} keys`,
    use !== "sig" && `JWK "use" is ${quote(use)}, expected "sig"`,
    !operations.includes("sign") && !operations.includes("verify") && 'JWK "key_ops" must include "sign" or "verify"',
  ];
  const message = errors.find((error) => error !== false);
  if (message) throw new BeforehandError("bad-key", message);
  return key;
}

function decodePublicKey(jwk: Jwk): PublicKey {
  const decodeMember = (name: "x" | "y" | "n" | "e"): Uint8Array => {
    try {
      return fromBase64Url(jwk[name] as string);
    } catch (cause) {
      throw new BeforehandError("bad-key", `the JWK member "${name}" is missing or not base64url`, { cause });
    }
  };
  const { kty, crv, alg } = jwk;
  if (kty === "OKP" && (crv === "Ed25519" || crv === "Ed448"))
    return validatePublicKey({ type: crv, x: decodeMember("x") });
  if (kty === "EC" && (crv === "P-256" || crv === "P-384" || crv === "P-521")) {
    return validatePublicKey({ type: crv, x: decodeMember("x"), y: decodeMember("y") });
  }
  if (kty === "RSA")
    return validatePublicKey({ type: kty, n: decodeMember("n"), e: decodeMember("e"), ...(alg && { alg }) });
  throw new BeforehandError("bad-key", `unsupported kind of key: use ${SUPPORTED_KEYS}`);
}

export function encodeJwk(key: PublicKey): Jwk {
  if (key.type === "RSA")
    return { kty: key.type, n: toBase64Url(key.n), e: toBase64Url(key.e), ...(key.alg && { alg: key.alg }) };
  return "y" in key
    ? { kty: "EC", crv: key.type, x: toBase64Url(key.x), y: toBase64Url(key.y) }
    : { kty: "OKP", crv: key.type, x: toBase64Url(key.x) };
}

const textSchema = v.string("expected text");
const jwkMemberSchemas = {
  ...v.entriesFromList([...JWK_MEMBERS, "alg", "use"], v.optional(textSchema)),
  key_ops: v.optional(v.array(textSchema, "expected a list")),
};

/** Every schema here has a custom message, since valibot's default would quote a possibly private value. */
export const jwkSchema: v.GenericSchema<unknown, Jwk> = v.object(jwkMemberSchemas, "expected a JSON Web Key");

/** A public key written as a JWK. */
export const publicKeySchema: v.GenericSchema<unknown, PublicKey> = v.pipe(
  v.object(
    { ...jwkMemberSchemas, d: v.optional(v.never("a private key must not be published")) },
    "expected a JSON Web Key",
  ),
  createTransform((jwk) => decodeJwk(jwk as Jwk)),
);
