import { hmac } from "@noble/hashes/hmac.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { encodeUtf8, fromHex, toHex } from "../../util/bytes.ts";
import { type Algorithm, HASH_BYTES, type Hash } from "./algorithms.ts";
import { type Backend, createUnsupportedError, memoizeByKey, throwIfEd448Unsupported } from "./backend.ts";
import { decodeJwk, encodeJwk, type KeyType, type PublicKey } from "./keys.ts";

export function getWebKeyParameters(
  type: KeyType,
  hash: Hash = "SHA-256",
): { name: string; namedCurve?: string; hash?: Hash } {
  if (type === "RSA") return { name: "RSA-PSS", hash };
  return type === "Ed25519" || type === "Ed448" ? { name: type } : { name: "ECDSA", namedCurve: type };
}

function getSignatureParameters({ hash }: Algorithm, type: KeyType): AlgorithmIdentifier | EcdsaParams | RsaPssParams {
  if (!hash) return type;
  return type === "RSA" ? { name: "RSA-PSS", saltLength: HASH_BYTES[hash] } : { name: "ECDSA", hash };
}

// WebCrypto ties an RSA key to one hash when it is imported.
const getImportCache = memoizeByKey(() => new Map<Hash | undefined, Promise<CryptoKey>>());

function importPublicKey(key: PublicKey, hash: Hash | undefined): Promise<CryptoKey> {
  const imports = getImportCache(key);
  if (!imports.has(hash)) {
    imports.set(
      hash,
      crypto.subtle.importKey("jwk", encodeJwk(key), getWebKeyParameters(key.type, hash), false, ["verify"]),
    );
  }
  return imports.get(hash) as Promise<CryptoKey>;
}

const P256_GENERATOR = fromHex("036b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296");

function importP256Point(point: Uint8Array): Promise<CryptoKey> {
  return crypto.subtle.importKey("raw", point as BufferSource, getWebKeyParameters("P-256"), true, []);
}

/** The key as a DER SubjectPublicKeyInfo. Rejects if the runtime cannot import it. */
export async function exportSpki(key: PublicKey): Promise<Uint8Array> {
  const extractable = await crypto.subtle.importKey("jwk", encodeJwk(key), getWebKeyParameters(key.type), true, [
    "verify",
  ]);
  return new Uint8Array(await crypto.subtle.exportKey("spki", extractable));
}

export const webBackend: Backend = {
  sha256, // WebCrypto's digest is asynchronous, which is too slow for a Merkle tree.
  sha256Hex: (data) => toHex(sha256(typeof data === "string" ? encodeUtf8(data) : data)),
  hmacSha256Hex: (key, text) => toHex(hmac(sha256, key, encodeUtf8(text))),

  async verify(algorithm, key, data, signature) {
    const cryptoKey = await importPublicKey(key, algorithm.hash).catch((cause: Error) => {
      throwIfEd448Unsupported(key.type, cause);
      // An RSA key has already passed validation, so the failure is the runtime's: workerd accepts only four exponents.
      if (key.type !== "RSA" && cause.name !== "NotSupportedError") return undefined;
      throw createUnsupportedError(`this ${key.type} key`, cause);
    });
    if (!cryptoKey) return false;
    const parameters = getSignatureParameters(algorithm, key.type);
    return crypto.subtle
      .verify(parameters, cryptoKey, signature as BufferSource, data as BufferSource)
      .catch(() => false);
  },

  async importSigner(algorithm, privateKey) {
    const { type } = decodeJwk(privateKey);
    const key = await crypto.subtle.importKey("jwk", privateKey, getWebKeyParameters(type, algorithm.hash), false, [
      "sign",
    ]);
    return async (data) =>
      new Uint8Array(await crypto.subtle.sign(getSignatureParameters(algorithm, type), key, data as BufferSource));
  },

  async decompressP256(point) {
    const key = await importP256Point(point).catch(async (cause) => {
      // Point compression is optional in WebCrypto, and its absence is reported like an invalid point.
      await importP256Point(P256_GENERATOR).catch(() => {
        throw createUnsupportedError("compressed P-256 points", cause);
      });
      throw cause;
    });
    return new Uint8Array(await crypto.subtle.exportKey("raw", key));
  },
};
