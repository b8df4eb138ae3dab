import * as v from "valibot";
import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import { sha256Hex, toCanonicalBytes } from "./canonical.ts";
import {
  hashSchema,
  integerSchema,
  jsonObjectSchema,
  nonEmptyStringSchema,
  optionalTextSchema,
  reportedHashSchema,
} from "./schema.ts";

const RECEIPT_V2 = "pg.receipt.v2";
export const RECEIPT_V3 = "pg.receipt.v3";
const LIFECYCLE_EVENTS = ["preview", "output_accepted", "output_delivered", "output_published"] as const;
export type LifecycleEvent = (typeof LIFECYCLE_EVENTS)[number];

const commonMembers = {
  decision_id: nonEmptyStringSchema,
  subject_id: v.string(),
  licensee_id: v.string(),
  provider_id: v.string(),
  prompt_hash: v.string(),
  output_hash: nonEmptyStringSchema,
  model: v.string(),
  obligations_applied: jsonObjectSchema,
  watermark_embedded: v.boolean(),
  generated_at: integerSchema,
};

/** The body that a provider signs (§1.3). Every member is required, and no others are allowed. */
export const receiptBodySchema = v.variant("v", [
  v.strictObject({ v: v.literal(RECEIPT_V2), ...commonMembers }),
  v.strictObject({ v: v.literal(RECEIPT_V3), ...commonMembers, event_type: v.picklist(LIFECYCLE_EVENTS) }),
]);

/** The body of `POST /v1/receipts` (§5.5). No default depends on the server, or the signature could not cover it. */
export const receiptRequestSchema = v.object({
  decision_id: v.string(),
  prompt_hash: optionalTextSchema,
  output_hash: reportedHashSchema,
  model: optionalTextSchema,
  obligations_applied: v.nullish(jsonObjectSchema, () => ({})),
  watermark_embedded: v.nullish(v.boolean(), false),
  generated_at: v.nullish(integerSchema, 0),
  schema_version: optionalTextSchema,
  v: optionalTextSchema,
  event_type: v.nullish(v.picklist(LIFECYCLE_EVENTS), "output_accepted"),
  provider_signature: optionalTextSchema,
});

export const lifecycleRequestSchema = v.object({
  event_type: v.picklist(LIFECYCLE_EVENTS),
  output_hash: reportedHashSchema,
});

/**
 * An extension to the standard: a receipt as its provider stores it. The signature is "" if the provider has no key.
 */
export const signedReceiptSchema = v.object({
  receipt_body: receiptBodySchema,
  receipt_hash: hashSchema,
  provider_signature: v.string(),
});

export type ReceiptBody = v.InferOutput<typeof receiptBodySchema>;
export type ReceiptRequest = v.InferOutput<typeof receiptRequestSchema>;
export type SignedReceipt = v.InferOutput<typeof signedReceiptSchema>;

/** Returns the only body that the signature in `request` may cover. There is no fallback from v3 to v2. */
export function createReceiptBody(
  request: ReceiptRequest,
  { subject_id, licensee_id, provider_id }: Pick<ReceiptBody, "subject_id" | "licensee_id" | "provider_id">,
): ReceiptBody {
  const { schema_version, v: marker, event_type, provider_signature: _signature, ...reported } = request;
  const version = marker || schema_version || RECEIPT_V2;
  if (schema_version && schema_version !== version) {
    throw new BeforehandError(
      "usage",
      `schema_version ${quote(schema_version)} and v ${quote(version)} name different receipt versions`,
    );
  }
  const body = { ...reported, subject_id, licensee_id, provider_id };
  if (version === RECEIPT_V2) return { v: version, ...body };
  if (version === RECEIPT_V3) return { v: version, ...body, event_type };
  throw new BeforehandError("usage", `the receipt version ${quote(version)} is not ${RECEIPT_V2} or ${RECEIPT_V3}`);
}

export function encodeReceipt(body: ReceiptBody): Uint8Array {
  return toCanonicalBytes(body);
}

export function hashReceipt(body: ReceiptBody): string {
  return sha256Hex(encodeReceipt(body));
}
