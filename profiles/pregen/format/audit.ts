import * as v from "valibot";
import { toCanonicalBytes } from "./canonical.ts";
import { type PendingSignature, type SigningKey, signObject } from "./keys.ts";
import { hashSchema, jsonObjectSchema, nonEmptyStringSchema } from "./schema.ts";

/** The `prev_hash` of a chain's first event. */
export const GENESIS = "genesis";

/** One event of the audit chain (§2.2). */
export const auditEventSchema = v.object({
  event_id: nonEmptyStringSchema,
  action: v.string(),
  entity_type: v.string(),
  entity_id: v.string(),
  actor: v.string(),
  timestamp: v.string(),
  metadata: jsonObjectSchema,
  prev_hash: v.union([v.literal(GENESIS), hashSchema]),
  event_hash: hashSchema,
  signature: v.string(),
  signing_key_id: v.string(),
});

export type AuditEvent = v.InferInput<typeof auditEventSchema>;
type AuditEventBody = Omit<AuditEvent, "event_hash" | "signature" | "signing_key_id">;

/** Returns the eight members that the signature covers, and drops all others. */
function pickSignedMembers(event: AuditEventBody): AuditEventBody {
  const { action, actor, entity_id, entity_type, event_id, metadata, prev_hash, timestamp } = event;
  return { action, actor, entity_id, entity_type, event_id, metadata, prev_hash, timestamp };
}

/** Returns the signed bytes of `event`. Their SHA-256 is its `event_hash`. */
export function encodeAuditEvent(event: AuditEventBody): Uint8Array {
  return toCanonicalBytes(pickSignedMembers(event));
}

export function signAuditEvent(body: AuditEventBody, key: SigningKey): PendingSignature {
  return signObject(pickSignedMembers(body), key, (signature, event_hash) => ({
    event_hash,
    signature,
    signing_key_id: key.id,
  }));
}

/** Formats a time as ISO 8601 in UTC, with the explicit offset that §2.2 requires. */
export function formatAuditTimestamp(milliseconds: number): string {
  return new Date(milliseconds).toISOString().replace("Z", "+00:00");
}
