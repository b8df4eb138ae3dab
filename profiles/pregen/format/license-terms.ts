import * as v from "valibot";
import { toCanonicalJson } from "./canonical.ts";
import { createTextSchema, idSchema, modalitySchema, shortTextListSchema, shortTextSchema } from "./fields.ts";
import { extensionSchema, LICENSE_V2, type LicenseBody } from "./license.ts";
import { jsonObjectSchema, unixSecondsSchema, unsignedSchema } from "./schema.ts";

const YEAR_SECONDS = 365 * 86_400;
const MAX_TERMS_CHARACTERS = 32 * 1024;
const MAX_CONCURRENCY = 1000;

const modalityListSchema = v.pipe(v.array(modalitySchema), v.nonEmpty("expected at least one modality"));
/** "adult." or "adult, political" would deny nothing. */
const categorySchema = v.pipe(
  shortTextSchema,
  v.regex(/^[^,;]*[^,;.\s]\s*$/, "expected one category, with no comma or period"),
);
const categoryListSchema = v.optional(v.array(categorySchema), []);
/** Implementations disagree on whether an empty allow-list permits everything or nothing. */
const allowListSchema = v.exactOptional(
  v.pipe(shortTextListSchema, v.nonEmpty("expected at least one item, or omit the member")),
);

/**
 * A license body (§1.2) in which only `licensee_id` and `scope` are required. Strict, so a misspelled limit is
 * rejected.
 */
export const termsSchema = v.pipe(
  v.strictObject({
    v: v.optional(v.literal(LICENSE_V2), LICENSE_V2),
    subject_id: v.optional(idSchema),
    licensee_id: idSchema,
    license_class: v.optional(v.picklist(["RND", "PRM"]), "PRM"),
    scope: modalityListSchema,
    deny_categories: categoryListSchema,
    immutable_denials: categoryListSchema,
    required_obligations: v.optional(jsonObjectSchema, {}),
    contract_start: v.optional(unixSecondsSchema),
    expires_at: v.optional(unixSecondsSchema),
    product_name: v.optional(createTextSchema(200), ""),
    project_name: v.optional(createTextSchema(200), ""),
    purpose: v.optional(jsonObjectSchema, {}),
    extensions: v.optional(v.pipe(v.array(extensionSchema), v.maxLength(16)), []),
    rules_text: v.optional(createTextSchema(4000), ""),
    asset_visual_description: v.exactOptional(v.pipe(createTextSchema(4000), v.nonEmpty())),
    allowed_channels: allowListSchema,
    allowed_territories: allowListSchema,
    allowed_regions_v2: allowListSchema,
    allowed_modalities: v.exactOptional(modalityListSchema),
    allowed_providers: allowListSchema,
    blocked_providers: v.exactOptional(shortTextListSchema),
    granted_rights: v.exactOptional(shortTextListSchema),
    entitlement_id: v.exactOptional(shortTextSchema),
    provider_identity_link_id: v.exactOptional(shortTextSchema),
    max_uses: v.exactOptional(unsignedSchema),
    concurrency_limit: v.exactOptional(v.pipe(unsignedSchema, v.maxValue(MAX_CONCURRENCY))),
    billing_terms: v.exactOptional(v.nonNullish(v.unknown())),
    transferability: v.exactOptional(v.boolean()),
    sublicensing: v.exactOptional(v.boolean()),
    attribution_required: v.exactOptional(v.boolean()),
    output_survives_termination: v.exactOptional(v.boolean()),
  }),
  v.check(
    (terms) => toCanonicalJson(terms).length <= MAX_TERMS_CHARACTERS,
    `expected ${MAX_TERMS_CHARACTERS} characters at most`,
  ),
);

export type Terms = v.InferOutput<typeof termsSchema>;

/** Returns the body to sign: `terms` with defaults for the subject and the term. A complete body is unchanged. */
export function createLicenseBody(terms: Terms, subjectId: string, now: number): LicenseBody {
  const { subject_id = subjectId, contract_start = now, expires_at = contract_start + YEAR_SECONDS } = terms;
  return { ...terms, subject_id, contract_start, expires_at };
}
