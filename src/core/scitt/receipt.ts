import { joinBytes } from "../../util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { isUint } from "../../util/schemas.ts";
import { quote } from "../../util/text.ts";
import { type Cbor, type CborMap, decodeCbor, encodeCbor, isBytes } from "../cose/cbor.ts";
import { HEADER } from "../cose/labels.ts";
import { checkCritical, createSign1, decodeSign1, encodeSign1, type Sign1 } from "../cose/sign1.ts";
import type { ConsistencyProof, InclusionProof } from "../merkle/check.ts";
import type { CcfProofs } from "./ccf.ts";
import { createServiceHeader, type ServiceSigner } from "./service-message.ts";

// The encoding of COSE Receipts for RFC9162_SHA256 (RFC 9942 §5). Verification is in verify-receipt.ts.

const RFC9162_SHA256 = 1;
const CCF_LEDGER_SHA256 = 2;
const DRAFT_VDS_LABEL = -111;
const INCLUSION = -1;
const CONSISTENCY = -2;
/** Per proof type. Proofs are unsigned, and each can cost a signature check under every trusted key. */
const MAX_PROOFS = 64;

/** A Beforehand extension. RFC 9942 leaves a proof's size and index unsigned; this protected `[first, size]` binds them. */
export const COMMIT_LABEL = "beforehand.commit";

/** A commit added the entries from `first` up to `size`. */
export interface CommitRange {
  readonly first: number;
  readonly size: number;
}

export interface TreeHead extends CommitRange {
  readonly root: Uint8Array;
  /** Milliseconds since 1970, read after every entry under `root` was received. */
  readonly time: number;
}

/** A signed tree head. All receipts of the commit share its signature. */
export interface Commit extends TreeHead {
  readonly protectedBytes: Uint8Array;
  readonly signature: Uint8Array;
}

/** Rounded up to a whole second, so that it stays an upper bound. */
export function toReceiptTime(commitTime: number): Date {
  return new Date(Math.ceil(commitTime / 1000) * 1000);
}

export async function signHead(head: TreeHead, service: ServiceSigner): Promise<Commit> {
  const header = createServiceHeader(service, "log", toReceiptTime(head.time).getTime() / 1000)
    .set(HEADER.vds, RFC9162_SHA256)
    .set(COMMIT_LABEL, [head.first, head.size]);
  const { protectedBytes, signature } = await createSign1(header, head.root, service.signer);
  return { ...head, protectedBytes, signature };
}

export function encodeInclusionReceipt(commit: Commit, index: number, path: Uint8Array[]): Uint8Array {
  return createInclusionReceiptEncoder(commit)(index, path);
}

/**
 * Returns a receipt encoder for `commit`. Its receipts differ only in their proofs, so the other fields are encoded
 * once.
 */
export function createInclusionReceiptEncoder(commit: Commit): (index: number, path: Uint8Array[]) => Uint8Array {
  const encodeReceipt = createReceiptEncoder(commit, INCLUSION);
  return (index, path) => encodeReceipt([commit.size, index, path]);
}

export function encodeConsistencyReceipt(commit: Commit, oldSize: number, path: Uint8Array[]): Uint8Array {
  return createReceiptEncoder(commit, CONSISTENCY)([oldSize, commit.size, path]);
}

function createReceiptEncoder({ protectedBytes, signature }: Commit, proofType: number): (proof: Cbor) => Uint8Array {
  const unprotected: CborMap = new Map().set(HEADER.proofs, new Map([[proofType, [null]]]));
  const template = encodeSign1({ protectedBytes, unprotected, payload: null, signature });
  // The template ends with the null placeholder for the proof, the null payload, and the signature.
  const proofOffset = template.length - encodeCbor(signature).length - 2;
  const [before, after] = [template.subarray(0, proofOffset), template.subarray(proofOffset + 1)];
  return (proof) => joinBytes([before, encodeCbor(encodeCbor(proof)), after]);
}

/** A decoded, unverified receipt. */
export interface Receipt {
  readonly message: Sign1;
  readonly commit: CommitRange | undefined;
  readonly inclusion: readonly InclusionProof[];
  readonly consistency: readonly ConsistencyProof[];
  /** A CCF receipt's proofs, which use a different encoding. */
  readonly ccf: CcfProofs | undefined;
}

export function parseReceipt(bytes: Uint8Array): Receipt {
  if (isLegacyReceipt(bytes)) throw createUnsupportedError("it is a bare array, a form from before RFC 9942");
  const message = decodeSign1(bytes, "the receipt");
  checkCritical(message, [HEADER.alg, HEADER.kid, HEADER.claims, HEADER.vds, COMMIT_LABEL]);
  const vds = message.protected.get(HEADER.vds);
  if (vds === undefined) {
    if (message.protected.has(DRAFT_VDS_LABEL))
      throw createUnsupportedError("it has header labels from before RFC 9942");
    throw new BeforehandError("malformed", "the receipt has no verifiable data structure (395)");
  }
  if (vds !== RFC9162_SHA256 && vds !== CCF_LEDGER_SHA256) {
    throw createUnsupportedError(`its verifiable data structure is ${quote(vds)}, not 1 (RFC 9162) or 2 (CCF)`);
  }

  const proofs = message.unprotected.get(HEADER.proofs);
  if (!(proofs instanceof Map)) throw new BeforehandError("malformed", "the receipt has no proofs (396)");
  for (const type of proofs.keys()) {
    if (type !== INCLUSION && type !== CONSISTENCY)
      throw new BeforehandError("malformed", `the receipt has the unregistered proof type ${quote(type)}`);
  }
  if (vds === CCF_LEDGER_SHA256) {
    if (message.payload)
      throw new BeforehandError("malformed", "the receipt is CCF's, and must have a detached payload");
    const ccf = { inclusion: getEncodedProofs(proofs, INCLUSION), consistency: getEncodedProofs(proofs, CONSISTENCY) };
    return { message, commit: undefined, inclusion: [], consistency: [], ccf };
  }
  return {
    message,
    ccf: undefined,
    commit: parseCommitRange(message),
    inclusion: decodeProofs(proofs, INCLUSION).map(([size, index, path]) => ({ size, index, path })),
    consistency: decodeProofs(proofs, CONSISTENCY).map(([oldSize, newSize, path]) => ({ oldSize, newSize, path })),
  };
}

function parseCommitRange(message: Sign1): CommitRange | undefined {
  if (!message.protected.has(COMMIT_LABEL)) return undefined;
  const range = message.protected.get(COMMIT_LABEL);
  const [first, size] = Array.isArray(range) && range.length === 2 ? range : [];
  if (!isUint(first) || !isUint(size))
    throw new BeforehandError("malformed", `the receipt must have [first, size] under "${COMMIT_LABEL}"`);
  return { first, size };
}

function getEncodedProofs(proofs: CborMap, type: number): Uint8Array[] {
  const encoded = proofs.get(type) ?? [];
  if (!Array.isArray(encoded) || !encoded.every(isBytes))
    throw new BeforehandError("malformed", "the receipt must encode its proofs as an array of byte strings");
  if (encoded.length > MAX_PROOFS)
    throw createUnsupportedError(`it has ${encoded.length} proofs, and the limit is ${MAX_PROOFS}`);
  return encoded;
}

function decodeProofs(proofs: CborMap, type: number): [number, number, Uint8Array[]][] {
  return getEncodedProofs(proofs, type).map((bytes) => {
    const proof = decodeCbor(bytes, "the receipt's proof");
    const [a, b, path] = Array.isArray(proof) && proof.length === 3 ? proof : [];
    if (!isUint(a) || !isUint(b) || !Array.isArray(path) || !path.every(isBytes)) {
      throw new BeforehandError(
        "malformed",
        "the receipt has a proof that is not two unsigned integers and a list of hashes",
      );
    }
    return [a, b, path];
  });
}

/** Early drafts made a receipt an untagged CBOR array. */
export function isLegacyReceipt([first = 0]: Uint8Array): boolean {
  return first >= 0x80 && first <= 0x9f;
}

function createUnsupportedError(cause: string): InconclusiveError {
  return new InconclusiveError(
    "malformed",
    `the receipt is unsupported: ${cause}; ask its service for another receipt, or use that service's own verifier`,
  );
}
