import * as v from "valibot";
import { encodeWithoutMembers } from "./canonical.ts";
import type { SigningKey } from "./keys.ts";
import { nonEmptyStringSchema } from "./schema.ts";

export const ASSERTION_V1 = "pg.assertion.v1";

/** A registry's signed statement about a receipted output (§1.5). */
export const assertionSchema = v.object({
  schema_version: v.literal(ASSERTION_V1),
  assertion_id: nonEmptyStringSchema,
  decision_id: nonEmptyStringSchema,
  subject_id: v.string(),
  license_id: v.nullable(v.string()),
  provider_id: v.string(),
  model_id: v.string(),
  decision: v.literal("allow"),
  purpose: v.string(),
  rules_snapshot_hash: v.string(),
  output_hash: nonEmptyStringSchema,
  issued_at: v.string(),
  signature: v.string(),
  signing_key_id: v.string(),
});

export type Assertion = v.InferInput<typeof assertionSchema>;
type AssertionBody = Omit<Assertion, "signature" | "signing_key_id">;

export function encodeAssertion(assertion: AssertionBody): Uint8Array {
  return encodeWithoutMembers(assertion, "signature", "signing_key_id");
}

export async function signAssertion(body: AssertionBody, key: SigningKey): Promise<Assertion> {
  return { ...body, signature: await key.sign(encodeAssertion(body)), signing_key_id: key.id };
}
