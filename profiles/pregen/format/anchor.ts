import * as v from "valibot";
import { decodeCbor } from "../../../src/core/cose/cbor.ts";
import { bytesSchema, createRecordSchema, encodeRecord } from "../../../src/core/cose/schema.ts";
import { computeInclusionRoot, type InclusionProof } from "../../../src/core/merkle/check.ts";
import { hashLeaf } from "../../../src/core/merkle/hash.ts";
import type { ServiceContent } from "../../../src/core/scitt/service-statement.ts";
import { fromHex, toBase64Url, toHex } from "../../../src/util/bytes.ts";
import { parseWithSchema, uintSchema } from "../../../src/util/schemas.ts";
import { hashSchema, stringListSchema, unsignedSchema } from "./schema.ts";

// An extension to the standard. The audit events are the leaves of one RFC 6962 tree. The service registers only that
// tree's size and root in its log, which binds a decision to a time:
//
//   decision → metadata.decision_hash → event_hash → audit root → service statement → receipt → witnesses

export const AUDIT_ROOT_CONTENT_TYPE = "application/vnd.beforehand.audit-root+cbor";
export const AUDIT_ROOT_SUB = "audit";

export interface AuditRoot {
  readonly size: number;
  readonly root: Uint8Array;
}

const auditRootSchema = createRecordSchema({ size: uintSchema, root: bytesSchema });

/** An evidence bundle's `inclusion_proof`, for its `decision_event`. */
export const anchorProofSchema = v.object({
  event_hash: hashSchema,
  leaf_index: unsignedSchema,
  tree_size: unsignedSchema,
  audit_path: v.array(hashSchema),
  root_hash: hashSchema,
  /** The root's Transparent Statement, with the log's policy chain, in base64url. */
  transparent_statement: v.optional(v.string()),
  /** The witness proofs of that statement, as `encodeWitnessProof` encodes them, in base64url. */
  witness_proofs: v.optional(stringListSchema),
});

export type AnchorProof = v.InferInput<typeof anchorProofSchema>;

export function hashAuditLeaf(eventHash: string): Uint8Array {
  return hashLeaf(fromHex(eventHash));
}

export function createAuditRootContent({ size, root }: AuditRoot): ServiceContent {
  const payload = encodeRecord({ size, root });
  return { sub: AUDIT_ROOT_SUB, contentType: AUDIT_ROOT_CONTENT_TYPE, payload };
}

export function parseAuditRoot(payload: Uint8Array): AuditRoot {
  return parseWithSchema(decodeCbor(payload, "the audit root"), auditRootSchema, "the audit root", "malformed");
}

export function createAnchorProof(
  eventHash: string,
  inclusion: InclusionProof,
  transparentStatement: Uint8Array,
  witnessProofs: readonly Uint8Array[] = [],
): AnchorProof {
  return {
    event_hash: eventHash,
    leaf_index: inclusion.index,
    tree_size: inclusion.size,
    audit_path: inclusion.path.map((sibling) => toHex(sibling)),
    root_hash: toHex(computeInclusionRoot(hashAuditLeaf(eventHash), inclusion)),
    transparent_statement: toBase64Url(transparentStatement),
    witness_proofs: witnessProofs.map((proof) => toBase64Url(proof)),
  };
}
