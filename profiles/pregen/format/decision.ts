import * as v from "valibot";
import { encodeWithoutMembers } from "./canonical.ts";
import { type PendingSignature, type SigningKey, signObject } from "./keys.ts";
import { DISPOSITIONS } from "./reasons.ts";
import { integerSchema, jsonObjectSchema, nonEmptyStringSchema } from "./schema.ts";

export const DECISION_V1 = "pg.decision.v1";

/** A signed decision (§1.1). The optional members were added to the format later, so older decisions lack them. */
export const decisionSchema = v.object({
  schema_version: v.literal(DECISION_V1),
  decision_id: nonEmptyStringSchema,
  nonce: nonEmptyStringSchema,
  allowed: v.boolean(),
  disposition: v.optional(v.picklist(DISPOSITIONS)),
  policy_version: v.optional(v.string()),
  /** An extension to the standard: the vocabulary version that the request was evaluated under. */
  vocabulary_version: v.optional(integerSchema),
  reason: v.nullable(v.string()),
  subject_id: v.string(),
  licensee_id: v.string(),
  provider_id: v.string(),
  license_id: v.nullable(v.string()),
  prompt_hash: v.string(),
  model: v.string(),
  modality: v.string(),
  intended_use: jsonObjectSchema,
  obligations: jsonObjectSchema,
  rules_text: v.optional(v.string()),
  rules_text_hash: v.optional(v.string()),
  subject_authority: v.optional(v.string()),
  watermark_payload: v.nullish(v.string()),
  is_hard_refusal: v.boolean(),
  issued_at: integerSchema,
  expires_at: integerSchema,
  revocation_epoch: v.optional(integerSchema),
  max_cache_age_seconds: v.optional(integerSchema),
  cache_scope: v.optional(v.string()),
  provider_user_binding: v.optional(v.string()),
  provider_identity_link_id: v.nullish(v.string()),
  generation_id: v.nullish(v.string()),
  detection_id: v.nullish(v.string()),
  idempotency_key: v.nullish(v.string()),
  remediation: v.nullish(jsonObjectSchema),
  operator_key_id: v.string(),
  operator_signature: v.string(),
});

export type Decision = v.InferInput<typeof decisionSchema>;
export type DecisionBody = Omit<Decision, "operator_signature">;

export function encodeDecision(decision: DecisionBody): Uint8Array {
  return encodeWithoutMembers(decision, "operator_signature");
}

/** Signs `body`. The decision's audit event stores the returned hash as `metadata.decision_hash`. */
export function signDecision(body: DecisionBody, key: SigningKey): PendingSignature {
  return signObject(body, key, (operator_signature) => ({ operator_signature }));
}
