import { equalBytes } from "../../util/bytes.ts";
import {
  BeforehandError,
  findFirstValid,
  InconclusiveError,
  selectError,
  toBeforehandError,
} from "../../util/errors.ts";
import { computeConsistencyRoot, computeInclusionRoot, type InclusionProof, type KnownHead } from "../merkle/check.ts";
import { hashLeaf } from "../merkle/hash.ts";
import { computeCcfReceiptRoot } from "./ccf.ts";
import { parseReceipt, type Receipt } from "./receipt.ts";
import { type SignatureContext, verifyServiceSignature } from "./service-message.ts";
import type { Trust, TrustedService } from "./trust.ts";
import { findValidityViolation, getIssuedAt } from "./validity.ts";

/** A root that a trusted service signed. What its signature did not cover is `undefined`. */
export interface VerifiedHead {
  readonly service: TrustedService;
  readonly root: Uint8Array;
  readonly size: number | undefined;
  /** Every entry under the root was registered no later than this. */
  readonly time: Date | undefined;
}

/** What an inclusion receipt proves. */
export interface Inclusion extends VerifiedHead {
  readonly index: number | undefined;
  readonly receipt: Uint8Array;
  /** The log entry whose inclusion was proved. */
  readonly entry: Uint8Array;
  /** Of the receipt's proofs, the one that verified. Absent for CCF. */
  readonly proof: InclusionProof | undefined;
}

/** A form in which a statement may be logged, and the trusted services that would log it so. */
export interface CandidateEntry {
  readonly entry: Uint8Array;
  readonly trust: Trust;
}

const STATEMENT_MISMATCH_MESSAGE = "the receipt is not for this statement, or one of the two has been altered";

/**
 * Verifies that the receipt in `bytes` proves `entry` in the log of a service in `trust` (RFC 9942 §5.2, or the CCF
 * profile).
 * @returns The verified inclusion.
 * @throws InconclusiveError if the signer is untrusted or the receipt is unsupported; BeforehandError if it is invalid.
 * @example const { index, time } = await verifyReceipt(receipt, statement.entry, trust);
 */
export function verifyReceipt(bytes: Uint8Array, entry: Uint8Array, trust: Trust): Promise<Inclusion> {
  return verifyInclusion(bytes, [{ entry, trust }]);
}

/**
 * Checks that a receipt proves the inclusion of one of `candidates`.
 *
 * A receipt may have several proofs under its one signature. RFC 9942 §5.2.1 verifies a proof against a candidate entry
 * and does not require that the others are for the same entry. They are unsigned, so one that yields another root is
 * evidence of nothing: one valid proof is sufficient.
 */
export async function verifyInclusion(bytes: Uint8Array, candidates: readonly CandidateEntry[]): Promise<Inclusion> {
  const receipt = parseReceipt(bytes);
  const { commit } = receipt;
  return findFirstValid(computeRoots(receipt, candidates), async ({ entry, trust, proof, root }) => {
    const head = await verifyHead(receipt, root, {
      trust,
      mismatchMessage: STATEMENT_MISMATCH_MESSAGE,
      size: proof?.size,
      first: commit?.first,
    });
    // An older leaf is also under this root, but the later time could mask a created_at that was in the future.
    if (commit && proof && proof.index < commit.first) {
      throw new BeforehandError("bad-proof", `the receipt signs a commit that did not add entry ${proof.index}`);
    }
    return { ...head, index: commit && proof?.index, receipt: bytes, entry, proof };
  });
}

type CandidateRoot = CandidateEntry & Pick<Inclusion, "proof" | "root">;

/** Every root that a proof yields for a candidate. Throws if there is none, since then no signer could be valid. */
function computeRoots({ ccf, inclusion }: Receipt, candidates: readonly CandidateEntry[]): CandidateRoot[] {
  const roots: CandidateRoot[] = [];
  const errors: BeforehandError[] = [];
  const addRoot = (computeRoot: () => CandidateRoot): void => {
    try {
      roots.push(computeRoot());
    } catch (error) {
      errors.push(toBeforehandError(error));
    }
  };
  for (const candidate of candidates) {
    if (ccf) addRoot(() => ({ ...candidate, proof: undefined, root: computeCcfReceiptRoot(ccf, candidate.entry) }));
    const leaf = hashLeaf(candidate.entry);
    for (const proof of inclusion) addRoot(() => ({ ...candidate, proof, root: computeInclusionRoot(leaf, proof) }));
  }
  if (roots.length > 0) return roots;
  throw selectError(errors) ?? new BeforehandError("malformed", "the receipt has no inclusion proof");
}

/**
 * Verifies that the consistency receipt in `bytes` proves that the log of a service in `trust` extends `knownHead` (RFC
 * 9942 §5.3).
 * @returns The new head.
 * @throws InconclusiveError if the signer is untrusted or the receipt is unsupported; BeforehandError if it is invalid.
 */
export async function verifyConsistency(bytes: Uint8Array, knownHead: KnownHead, trust: Trust): Promise<VerifiedHead> {
  const receipt = parseReceipt(bytes);
  const { consistency } = receipt;
  if (consistency.length === 0) throw new BeforehandError("malformed", "the receipt has no RFC 9162 consistency proof");
  const proofs = consistency.filter(({ oldSize }) => oldSize === knownHead.size);
  if (proofs.length === 0) {
    const oldSizes = consistency.map(({ oldSize }) => oldSize).join(" or ");
    throw new BeforehandError("bad-proof", `the receipt starts from size ${oldSizes}, not from ${knownHead.size}`);
  }
  return findFirstValid(proofs, (proof) => {
    const mismatchMessage = `the tree of size ${proof.newSize} does not extend the one of size ${knownHead.size}`;
    return verifyHead(receipt, computeConsistencyRoot(knownHead.root, proof), {
      trust,
      mismatchMessage,
      size: proof.newSize,
    });
  });
}

async function verifyHead(
  { message, commit }: Receipt,
  root: Uint8Array,
  { trust, mismatchMessage, size, first }: Pick<SignatureContext, "trust" | "mismatchMessage" | "size" | "first">,
): Promise<VerifiedHead> {
  const signedRoot = message.payload ?? root;
  const service = await verifyServiceSignature(message, signedRoot, {
    trust,
    purpose: "receipt",
    mismatchMessage,
    first,
    size: commit?.size,
  });
  if (!equalBytes(signedRoot, root)) throw new BeforehandError("bad-proof", mismatchMessage);
  if (commit && commit.size !== size) {
    throw new BeforehandError(
      "bad-proof",
      `the proof is labeled size ${size}, but the service signed size ${commit.size}`,
    );
  }
  // RFC 9942 §7.2 lets a service set a strict validity period with exp and nbf, outside which a token MUST NOT be
  // accepted (RFC 8392 §3.1.4 and §3.1.5). That does not refute the inclusion, which a new receipt can prove.
  const violation = findValidityViolation(message);
  if (violation) {
    throw new InconclusiveError("bad-proof", `the receipt ${violation}; get a current receipt from its service`);
  }
  return { service, root, size: commit?.size, time: getIssuedAt(message) };
}
