import { LRUCache } from "lru-cache";
import { encodeUtf8, equalBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { DID_KEY_PREFIX, formatDidKeyUrl, resolveDidKey } from "../cose/did-key.ts";
import { computeThumbprint } from "../cose/key.ts";
import { getAlgorithm, verifySign1 } from "../cose/sign1.ts";
import { isAlgorithmCompatible } from "../crypto/algorithms.ts";
import type { SignatureCheck } from "../crypto/backend.ts";
import type { PublicKey } from "../crypto/keys.ts";
import { checkSupported, type Statement } from "./statement.ts";

// A did:key has at most 64 characters, so limiting the entry count limits the memory.
const didKeys = new LRUCache<string, PublicKey>({ maxSize: 16_384, sizeCalculation: () => 1 });

export function isDidKey(iss: string): boolean {
  return iss.startsWith(DID_KEY_PREFIX);
}

/**
 * Returns the key that a did:key issuer encodes. Throws if `kid` names another key, or the statement has a certificate
 * chain.
 */
export async function resolveIssuerDidKey({ iss, kid, chain }: Statement): Promise<PublicKey> {
  let key = didKeys.get(iss);
  if (!key) {
    key = await resolveDidKey(iss);
    didKeys.set(iss, key);
  }
  if (chain) throw new BeforehandError("bad-key", "a did:key issuer cannot also have a certificate chain");
  if (!kid || (!equalBytes(kid, computeThumbprint(key)) && !equalBytes(kid, encodeUtf8(formatDidKeyUrl(iss))))) {
    throw new BeforehandError("bad-key", "kid does not name the issuer's key: use its thumbprint or its DID URL");
  }
  return key;
}

/**
 * Verifies the signature under `key` (RFC 9943 §5.1.1.1). The caller must establish that `key` belongs to the issuer.
 */
export async function checkSignature(statement: Statement, key: PublicKey, check?: SignatureCheck): Promise<void> {
  checkSupported(statement);
  const { message, payload } = statement;
  const algorithm = getAlgorithm(message);
  if (!isAlgorithmCompatible(algorithm, key)) {
    throw new BeforehandError(
      "bad-algorithm",
      `alg ${algorithm.name} is incompatible with the issuer's ${key.type} key`,
    );
  }
  if (!(await verifySign1(message, payload, key, check))) {
    const detail = message.payload ? "" : ", or the detached payload is not the one that was signed";
    throw new BeforehandError(
      "bad-signature",
      `the statement's signature does not verify under the issuer's key${detail}`,
    );
  }
}
