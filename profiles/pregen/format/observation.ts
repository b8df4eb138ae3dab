import * as v from "valibot";
import { parseDateTime } from "../../../src/util/time.ts";
import { sha256Hex, toCanonicalBytes } from "./canonical.ts";
import { USE_CASES } from "./request.ts";
import { hashSchema, httpsUrlSchema, nonEmptyStringSchema, stringListSchema } from "./schema.ts";

export const OBSERVATION_V1 = "pg.observation.v1";
/** How far ahead of the registry's clock `occurred_at` may be. */
export const MAX_OBSERVATION_LEAD_MS: number = 5 * 60_000;

const observationIdSchema = v.pipe(v.string(), v.regex(/^[\w.:-]{1,100}$/, "expected 1 to 100 of A-Z a-z 0-9 _ . : -"));

/** An observation (§1.6), without the rules that depend on the registry's clock or records. */
export const observationSchema = v.pipe(
  v.strictObject({
    schema_version: v.optional(v.literal(OBSERVATION_V1), OBSERVATION_V1),
    event_id: observationIdSchema,
    output_id: observationIdSchema,
    subject_id: nonEmptyStringSchema,
    event_type: v.picklist(["output.created", "output.modified", "output.published", "publication.removed"]),
    output_hash: hashSchema,
    occurred_at: v.pipe(
      v.string(),
      v.check((text) => parseDateTime(text) !== undefined, "expected an RFC 3339 time with an offset"),
    ),
    declared_purpose: v.optional(v.picklist([...USE_CASES, "unknown"]), "unknown"),
    parent_output_hash: v.optional(hashSchema),
    publication_url: v.optional(httpsUrlSchema),
    decision_id: v.optional(nonEmptyStringSchema),
    visual_match: v.optional(
      v.strictObject({
        method: nonEmptyStringSchema,
        confidence: v.pipe(v.number(), v.minValue(0), v.maxValue(1)),
        basis: v.optional(v.string()),
        reference_ids: v.optional(stringListSchema),
      }),
    ),
  }),
  v.check(
    (observation) => (observation.event_type === "output.modified") === (observation.parent_output_hash !== undefined),
    "parent_output_hash is required for output.modified and forbidden for other event types",
  ),
  v.check(
    (observation) => observation.parent_output_hash !== observation.output_hash,
    "parent_output_hash must differ from output_hash",
  ),
  v.check(
    (observation) =>
      ["output.published", "publication.removed"].includes(observation.event_type) ===
      (observation.publication_url !== undefined),
    "publication_url is required for the two publication events and forbidden for other event types",
  ),
);

export type ObservationInput = v.InferInput<typeof observationSchema>;
export type Observation = v.InferOutput<typeof observationSchema>;

/**
 * Returns the SHA-256 of the canonical JSON of `observation`, in hex. §2 forbids fractions, so this implementation
 * hashes `confidence` as its shortest decimal string (RFC 8785 §3.2.2.3).
 */
export function hashObservation(observation: Observation): string {
  const match = observation.visual_match;
  const visual_match = match && { ...match, confidence: `${match.confidence}` };
  return sha256Hex(toCanonicalBytes({ ...observation, visual_match }));
}
