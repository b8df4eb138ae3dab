import { encodeUtf8, equalBytes, joinBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { type Cbor, decodeCbor, isBytes } from "../cose/cbor.ts";
import { sha256 } from "../crypto/primitives.ts";

// Receipts of a CCF service, vds 2 (draft-ietf-scitt-receipts-ccf-profile). Its tree has no 00 and 01 prefixes.

/** `start` is an inclusion proof's leaf, or a consistency proof's anchor. */
const PROOF = { start: 1, path: 2 } as const;
const MAX_EVIDENCE_BYTES = 1024;
const MAX_PATH_LENGTH = 64;

/** Each proof is encoded CBOR. */
export interface CcfProofs {
  readonly inclusion: readonly Uint8Array[];
  readonly consistency: readonly Uint8Array[];
}

/**
 * The root that a receipt signs. Unlike RFC 9942, the profile requires that every inclusion proof is for `entry`, and
 * that all proofs, of either type, yield one root.
 */
export function computeCcfReceiptRoot({ inclusion, consistency }: CcfProofs, entry: Uint8Array): Uint8Array {
  const [root, ...otherRoots] = inclusion.map((proof) => computeCcfRoot(proof, entry));
  if (!root) throw new BeforehandError("malformed", "the receipt has no inclusion proof");
  if ([...otherRoots, ...consistency.map(computeNewerRoot)].some((other) => !equalBytes(other, root))) {
    throw new BeforehandError("bad-proof", "the receipt's CCF proofs yield different roots");
  }
  return root;
}

/** Computes the signed root from one inclusion `proof`. `entry` is the hash of the statement. */
export function computeCcfRoot(proof: Uint8Array, entry: Uint8Array): Uint8Array {
  const { start, path } = decodeProof(proof);
  return path.reduce(hashPathStep, hashCcfLeaf(start, entry));
}

function computeNewerRoot(consistencyProof: Uint8Array): Uint8Array {
  const { start, path } = decodeProof(consistencyProof);
  if (!isHash(start))
    throw new BeforehandError("malformed", "the receipt's CCF proof has an anchor that is not a hash");
  if (!Array.isArray(path[0]) || path[0][0] !== false)
    throw new BeforehandError("malformed", "the receipt's CCF proof of consistency must begin with a right sibling");
  return path.reduce(hashPathStep, start);
}

function decodeProof(proof: Uint8Array): { start: Cbor; path: Cbor[] } {
  const item = decodeCbor(proof, "the receipt's proof");
  if (!(item instanceof Map) || item.size !== 2)
    throw new BeforehandError(
      "malformed",
      "the receipt's CCF proof is not a map of a leaf or anchor (1) and a path (2)",
    );
  const path = item.get(PROOF.path);
  if (!Array.isArray(path) || path.length > MAX_PATH_LENGTH) {
    throw new BeforehandError("malformed", `the receipt's CCF proof needs a path of at most ${MAX_PATH_LENGTH} steps`);
  }
  return { start: item.get(PROOF.start), path };
}

function hashCcfLeaf(leaf: Cbor, entry: Uint8Array): Uint8Array {
  const [transactionHash, evidence, dataHash] = Array.isArray(leaf) && leaf.length === 3 ? leaf : [];
  if (!isHash(transactionHash) || typeof evidence !== "string" || !isHash(dataHash)) {
    throw new BeforehandError("malformed", "the receipt's CCF proof has a leaf that is not [hash, text, hash]");
  }
  const evidenceBytes = encodeUtf8(evidence);
  if (evidenceBytes.length === 0 || evidenceBytes.length > MAX_EVIDENCE_BYTES) {
    throw new BeforehandError(
      "malformed",
      `the receipt's CCF proof needs evidence of 1 to ${MAX_EVIDENCE_BYTES} bytes`,
    );
  }
  if (!equalBytes(dataHash, entry)) throw new BeforehandError("bad-proof", "the receipt is for another statement");
  return sha256(joinBytes([transactionHash, sha256(evidenceBytes), dataHash]));
}

function hashPathStep(node: Uint8Array, step: Cbor): Uint8Array {
  const [isLeft, sibling] = Array.isArray(step) && step.length === 2 ? step : [];
  if (typeof isLeft !== "boolean" || !isHash(sibling))
    throw new BeforehandError("malformed", "the receipt's CCF proof has a step that is not [boolean, hash]");
  return sha256(joinBytes(isLeft ? [sibling, node] : [node, sibling]));
}

function isHash(item: Cbor): item is Uint8Array {
  return isBytes(item) && item.length === 32;
}
