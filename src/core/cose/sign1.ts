import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { ALGORITHMS, type Algorithm, findAlgorithmById } from "../crypto/algorithms.ts";
import type { SignatureCheck } from "../crypto/backend.ts";
import type { PublicKey } from "../crypto/keys.ts";
import { type Signer, verifySignature } from "../crypto/signature.ts";
import { type Cbor, type CborMap, decodeCbor, encodeCbor, isBytes, type Label, Tagged } from "./cbor.ts";
import { HEADER } from "./labels.ts";

const SIGN1_TAG = 18;
const EMPTY = new Uint8Array(0);

/** The four serialized fields of a COSE_Sign1 message (RFC 9052 §4.2). */
export interface Sign1Parts {
  /** As received. They need not be canonical, so they are never encoded again. */
  readonly protectedBytes: Uint8Array;
  readonly unprotected: CborMap;
  /** `null` when detached. */
  readonly payload: Uint8Array | null;
  readonly signature: Uint8Array;
}

export interface Sign1 extends Sign1Parts {
  readonly protected: CborMap;
}

/** Decodes a tagged COSE_Sign1. `description` names it in errors. */
export function decodeSign1(bytes: Uint8Array, description: string): Sign1 {
  const item = decodeCbor(bytes, description);
  if (!(item instanceof Tagged) || item.tag !== SIGN1_TAG)
    throw new BeforehandError("malformed", `${description} is not a COSE_Sign1: it lacks CBOR tag 18`);
  const parts: unknown[] = Array.isArray(item.value) && item.value.length === 4 ? item.value : [];
  const [protectedBytes, unprotected, payload, signature] = parts;
  if (
    !isBytes(protectedBytes) ||
    !(unprotected instanceof Map) ||
    !isBytes(signature) ||
    !(payload === null || isBytes(payload))
  ) {
    throw new BeforehandError(
      "malformed",
      `${description} is not a COSE_Sign1: expected [protected, unprotected, payload, signature]`,
    );
  }

  const header =
    protectedBytes.length === 0 ? new Map() : decodeCbor(protectedBytes, `the protected header of ${description}`);
  if (!(header instanceof Map))
    throw new BeforehandError("malformed", `${description} has a protected header that is not a map`);
  for (const label of unprotected.keys()) {
    if (header.has(label))
      throw new BeforehandError(
        "malformed",
        `${description} has the duplicate label ${quote(label)}, in both of its headers`,
      );
    if (label === HEADER.crit)
      throw new BeforehandError("malformed", `${description} has crit in its unprotected header`);
  }
  return { protectedBytes, protected: header, unprotected, payload, signature };
}

export function encodeSign1({ protectedBytes, unprotected, payload, signature }: Sign1Parts): Uint8Array {
  return encodeCbor(new Tagged(SIGN1_TAG, [protectedBytes, unprotected, payload, signature]));
}

/** Encodes `message` with an empty unprotected header. Returns `bytes`, its received encoding, if that is identical. */
export function encodeWithoutUnprotected(message: Sign1Parts, bytes: Uint8Array): Uint8Array {
  const { protectedBytes, payload, signature } = message;
  // The tag, array and empty map take one byte each. Any other encoding of these three strings is longer.
  const shortest =
    3 + getEncodedLength(protectedBytes) + (payload ? getEncodedLength(payload) : 1) + getEncodedLength(signature);
  return bytes.length === shortest ? bytes : encodeSign1({ ...message, unprotected: new Map() });
}

function getEncodedLength({ length }: Uint8Array): number {
  return length + (length < 24 ? 1 : length < 2 ** 8 ? 2 : length < 2 ** 16 ? 3 : 5);
}

/** Throws if `crit` lists a label that is absent or not in `processed` (RFC 9052 §3.1). */
export function checkCritical(message: Sign1, processed: readonly Label[]): void {
  if (!message.protected.has(HEADER.crit)) return;
  const critical = message.protected.get(HEADER.crit);
  if (!Array.isArray(critical) || critical.length === 0) {
    throw new BeforehandError("malformed", "crit must be a non-empty array of labels");
  }
  for (const label of critical as Label[]) {
    const isPresent = message.protected.has(label);
    if (!processed.includes(label)) {
      if (!isPresent)
        throw new BeforehandError(
          "malformed",
          `crit lists the unknown label ${quote(label)}, which the protected header lacks`,
        );
      throw new InconclusiveError(
        "malformed",
        `crit lists the unknown label ${quote(label)}; use software that implements this header parameter`,
      );
    }
    if (!isPresent)
      throw new BeforehandError("malformed", `crit lists ${quote(label)}, which the protected header lacks`);
  }
}

/** Returns the protected `alg`. An unprotected one is unauthenticated, and is ignored. */
export function getAlgorithm(message: Sign1): Algorithm {
  const id = message.protected.get(HEADER.alg);
  const algorithm = findAlgorithmById(id);
  if (algorithm) return algorithm;
  const supported = ALGORITHMS.map(({ name }) => name).join(", ");
  if (id === undefined)
    throw new BeforehandError("bad-algorithm", `the protected header has no alg; use one of ${supported}`);
  throw new InconclusiveError("bad-algorithm", `alg ${quote(id)} is not supported; use one of ${supported}`);
}

/** Returns a protected CWT claim (RFC 9597), unvalidated. */
export function getCwtClaim(message: Sign1, claim: number): Cbor {
  const claims = message.protected.get(HEADER.claims);
  return claims instanceof Map ? claims.get(claim) : undefined;
}

/** The bytes that a signature covers (RFC 9052 §4.4). SCITT uses no external data. */
export function encodeSigStructure(protectedBytes: Uint8Array, payload: Uint8Array): Uint8Array {
  return encodeCbor(["Signature1", protectedBytes, EMPTY, payload]);
}

/** Signs `payload` under `header`, to which it adds `alg`. */
export async function createSign1(header: CborMap, payload: Uint8Array, signer: Signer): Promise<Sign1Parts> {
  const protectedBytes = encodeCbor(new Map(header).set(HEADER.alg, signer.algorithm.id));
  const signature = await signer.sign(encodeSigStructure(protectedBytes, payload));
  return { protectedBytes, unprotected: new Map(), payload, signature };
}

export function verifySign1(
  message: Sign1,
  payload: Uint8Array,
  key: PublicKey,
  check?: SignatureCheck,
): Promise<boolean> {
  const signed = encodeSigStructure(message.protectedBytes, payload);
  return verifySignature(getAlgorithm(message), key, signed, message.signature, check);
}
