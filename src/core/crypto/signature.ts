import { BeforehandError } from "../../util/errors.ts";
import { type Algorithm, getDefaultAlgorithm, isAlgorithmCompatible } from "./algorithms.ts";
import { type SignatureCheck, throwIfEd448Unsupported } from "./backend.ts";
import { getWebKeyParameters } from "./backend-web.ts";
import {
  decodeJwk,
  getSignatureLength,
  isWeakPoint,
  JWK_MEMBERS,
  type Jwk,
  type KeyType,
  type PublicKey,
} from "./keys.ts";
import { backend } from "./primitives.ts";

const NEW_RSA_KEY = { modulusLength: 3072, publicExponent: Uint8Array.of(1, 0, 1) };

/** A signing key. Implement this interface to keep the key in a KMS or an HSM. */
export interface Signer {
  readonly algorithm: Algorithm;
  readonly publicKey: PublicKey;
  sign(data: Uint8Array): Promise<Uint8Array>;
}

/** Applies the key and signature acceptance rules, then verifies `signature` over `data` with `check`. */
export function verifySignature(
  algorithm: Algorithm,
  key: PublicKey,
  data: Uint8Array,
  signature: Uint8Array,
  check: SignatureCheck = backend.verify,
): Promise<boolean> {
  const isAcceptable =
    isAlgorithmCompatible(algorithm, key) &&
    signature.length === getSignatureLength(key) &&
    (key.type === "RSA" || !(isWeakPoint(key.type, key.x) || isWeakPoint(key.type, signature)));
  return isAcceptable ? check(algorithm, key, data, signature) : Promise.resolve(false);
}

/**
 * Generates a private key of `type` (default: Ed25519).
 * @returns The key as a JWK.
 * @throws InconclusiveError if the runtime lacks Ed448 and `type` requires it.
 * @example const signer = await importSigner(await generateKey());
 */
export async function generateKey(type: KeyType = "Ed25519"): Promise<Jwk> {
  const parameters = { ...getWebKeyParameters(type), ...(type === "RSA" && NEW_RSA_KEY) };
  const pair = await crypto.subtle.generateKey(parameters, true, ["sign"]).catch((error) => {
    throwIfEd448Unsupported(type, error);
    throw error;
  });
  const jwk = await crypto.subtle.exportKey("jwk", (pair as CryptoKeyPair).privateKey);
  return Object.fromEntries(JWK_MEMBERS.filter((name) => jwk[name]).map((name) => [name, jwk[name]]));
}

/**
 * Returns a signer for `privateKey` that uses `requestedAlgorithm`, or the key type's default algorithm.
 * @throws BeforehandError `bad-key` if the key is public, invalid or inconsistent, and `bad-algorithm` if the algorithm
 * does not match the key or the runtime lacks it.
 */
export async function importSigner(privateKey: Jwk, requestedAlgorithm?: Algorithm): Promise<Signer> {
  const publicKey = decodeJwk(privateKey);
  if (privateKey.d === undefined)
    throw new BeforehandError("bad-key", "this is a public key; signing needs a private one");
  const algorithm = requestedAlgorithm ?? getDefaultAlgorithm(publicKey.type, privateKey.alg);
  if (!isAlgorithmCompatible(algorithm, publicKey)) {
    throw new BeforehandError("bad-algorithm", `alg ${algorithm.name} is incompatible with this ${publicKey.type} key`);
  }
  const probe = new Uint8Array(0);
  const probeResult = backend
    .importSigner(algorithm, privateKey)
    .then(async (sign) => ({ sign, signature: await sign(probe) }));
  const { sign, signature } = await probeResult.catch(async (cause) => {
    // Throws if the fault is a runtime without this algorithm.
    await backend.verify(algorithm, publicKey, probe, new Uint8Array(getSignatureLength(publicKey)));
    throw new BeforehandError("bad-key", "the private part of this key is invalid", { cause });
  });
  if (!(await verifySignature(algorithm, publicKey, probe, signature))) {
    throw new BeforehandError("bad-key", "the private and public parts of this key do not match");
  }
  return { algorithm, publicKey, sign };
}
