import * as v from "valibot";
import { anchorProofSchema } from "./anchor.ts";
import { auditEventSchema } from "./audit.ts";
import { encodeWithoutMembers, sha256Hex } from "./canonical.ts";
import { decisionSchema } from "./decision.ts";
import type { SigningKey } from "./keys.ts";
import { keySetSchema } from "./keys.ts";
import { signedLicenseSchema } from "./license.ts";
import { hashSchema, jsonObjectSchema, nonEmptyStringSchema } from "./schema.ts";

export const EVIDENCE_V1 = "pg.evidence.v1";

/**
 * The six members that §1.4 requires, which are too few to verify a signature. This registry includes the whole event.
 */
const bundledEventSchema = v.pick(auditEventSchema, [
  "event_id",
  "action",
  "metadata",
  "timestamp",
  "signature",
  "signing_key_id",
]);

/** An evidence bundle (§1.4). */
export const evidenceSchema = v.object({
  schema_version: v.literal(EVIDENCE_V1),
  decision_id: nonEmptyStringSchema,
  policy_version: v.string(),
  /** An extension to the standard: the signed decision, whose hash is `decision_event.metadata.decision_hash`. */
  decision: v.optional(decisionSchema),
  decision_event: bundledEventSchema,
  license: v.nullable(signedLicenseSchema),
  related_events: v.array(jsonObjectSchema),
  /** The standard does not specify its format, so another registry's proof may be any object. */
  inclusion_proof: v.nullable(v.union([anchorProofSchema, jsonObjectSchema])),
  operator_keys: keySetSchema,
  evidence_hash: hashSchema,
  operator_signature: v.string(),
  operator_key_id: v.string(),
});

export type Evidence = v.InferInput<typeof evidenceSchema>;
type EvidenceBody = Omit<Evidence, "evidence_hash" | "operator_signature" | "operator_key_id">;

export function encodeEvidence(evidence: EvidenceBody): Uint8Array {
  return encodeWithoutMembers(evidence, "evidence_hash", "operator_signature", "operator_key_id");
}

export async function signEvidence(body: EvidenceBody, key: SigningKey): Promise<Evidence> {
  const bytes = encodeEvidence(body);
  return {
    ...body,
    evidence_hash: sha256Hex(bytes),
    operator_signature: await key.sign(bytes),
    operator_key_id: key.id,
  };
}
