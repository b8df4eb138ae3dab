import * as v from "valibot";
import { jsonObjectSchema, optionalTextSchema, reportedHashSchema, stringListSchema } from "./schema.ts";

export const USE_CASES = ["personal", "educational", "research", "editorial", "commercial"] as const;

const optionalStringListSchema = v.nullish(stringListSchema, () => []);

export const intendedUseSchema = v.object({
  use_case: optionalTextSchema,
  channel: optionalTextSchema,
  product_name: optionalTextSchema,
  project_name: optionalTextSchema,
  territory: optionalTextSchema,
  categories: optionalStringListSchema,
  modality: optionalTextSchema,
  rights: optionalStringListSchema,
  campaign_id: optionalTextSchema,
});

/** The members of a request (§5.2). All are optional here, because a missing one produces a signed refusal. */
export const REQUEST_MEMBERS = {
  subject_id: optionalTextSchema,
  prompt_hash: reportedHashSchema,
  model: optionalTextSchema,
  modality: optionalTextSchema,
  intended_use: v.nullish(v.pipe(jsonObjectSchema, intendedUseSchema), {}),
  generation_id: optionalTextSchema,
  provider_user_id: optionalTextSchema,
  provider_identity_link_id: optionalTextSchema,
  license_id: optionalTextSchema,
  detection_id: optionalTextSchema,
  idempotency_key: optionalTextSchema,
  return_url: optionalTextSchema,
};

/** The body of `POST /v1/verify`, with defaults for absent members. */
export const verifyRequestSchema = v.pipe(jsonObjectSchema, v.object(REQUEST_MEMBERS));

export type IntendedUse = v.InferOutput<typeof intendedUseSchema>;
export type VerifyRequest = v.InferOutput<typeof verifyRequestSchema>;
