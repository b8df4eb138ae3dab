import { computeInclusionRoot } from "../../../src/core/merkle/check.ts";
import { verifyServiceStatement } from "../../../src/core/scitt/service-statement.ts";
import { parseStatement } from "../../../src/core/scitt/statement.ts";
import type { Trust } from "../../../src/core/scitt/trust.ts";
import { checkWitnesses, type Witnessed } from "../../../src/core/scitt/witnessed.ts";
import { equalBytes, fromBase64Url, fromHex, toHex } from "../../../src/util/bytes.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { AUDIT_ROOT_CONTENT_TYPE, anchorProofSchema, hashAuditLeaf, parseAuditRoot } from "../format/anchor.ts";
import { validateShape } from "../format/schema.ts";

/** An upper bound on the time at which a hash existed. It does not depend on any operator key. */
export interface VerifiedAnchor {
  readonly noLaterThan: Date;
  /** The log index of the audit root. */
  readonly index: number;
  readonly witnessed: Witnessed;
}

/**
 * Verifies the path from an event's hash to a receipt of a trusted log. Returns `undefined` if `trust` has no log.
 * @param eventHash Computed from the event, never taken from the proof.
 */
export async function verifyAnchor(
  eventHash: string,
  value: unknown,
  trust: Trust,
): Promise<VerifiedAnchor | undefined> {
  const proof = validateShape(value, anchorProofSchema, "the inclusion proof");
  const path = proof.audit_path.map((hash) => fromHex(hash));
  const root = computeInclusionRoot(hashAuditLeaf(eventHash), { index: proof.leaf_index, size: proof.tree_size, path });
  if (proof.event_hash !== eventHash || proof.root_hash !== toHex(root)) {
    throw new BeforehandError(
      "bad-proof",
      `the inclusion proof is not for the decision's audit event (event_hash ${eventHash})`,
    );
  }
  const statement = parseStatement(decodeProofPart(proof.transparent_statement ?? ""));
  const registered = parseAuditRoot(statement.payload);
  if (registered.size !== proof.tree_size || !equalBytes(registered.root, root)) {
    throw new BeforehandError(
      "bad-proof",
      `the registered audit root is ${toHex(registered.root)} (size ${registered.size}), but audit_path yields ${toHex(root)} (size ${proof.tree_size})`,
    );
  }
  if (trust.services.length === 0) return undefined;

  const inclusion = await verifyServiceStatement(statement, AUDIT_ROOT_CONTENT_TYPE, trust);
  if (!inclusion.time) throw new BeforehandError("bad-proof", "the audit root's receipt has no timestamp");
  const witnessed = await checkWitnesses(
    statement.entry,
    inclusion,
    (proof.witness_proofs ?? []).map(decodeProofPart),
    trust,
  );
  return { noLaterThan: inclusion.time, index: inclusion.index, witnessed };
}

function decodeProofPart(text: string): Uint8Array {
  try {
    return fromBase64Url(text);
  } catch (cause) {
    throw new BeforehandError("malformed", "a part of the inclusion proof is not base64url", { cause });
  }
}
