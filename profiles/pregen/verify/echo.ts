import * as v from "valibot";
import { BeforehandError } from "../../../src/util/errors.ts";
import { parseWithSchema } from "../../../src/util/schemas.ts";
import { escapeControlCharacters, quote } from "../../../src/util/text.ts";
import { type JsonObject, toCanonicalJson } from "../format/canonical.ts";
import { normalizeCode } from "../format/code.ts";
import type { Decision } from "../format/decision.ts";
import { REQUEST_MEMBERS, type VerifyRequest } from "../format/request.ts";
import { jsonObjectSchema, nonEmptyStringSchema, optionalTextSchema } from "../format/schema.ts";

/** A request's body, and the two ids that were sent in its headers. */
export interface SentRequest extends Partial<Omit<VerifyRequest, "intended_use">> {
  readonly provider_id: string;
  readonly licensee_id?: string;
  readonly intended_use?: JsonObject;
}

const sentRequestSchema = v.object({
  ...REQUEST_MEMBERS,
  // Kept whole, because a registry also echoes unknown members.
  intended_use: v.nullish(jsonObjectSchema, {}),
  provider_id: nonEmptyStringSchema,
  licensee_id: optionalTextSchema,
});

export function parseSentRequest(value: unknown, label: string): SentRequest {
  return parseWithSchema(value, sentRequestSchema, label, "usage");
}

const ECHOED_MEMBERS = [
  "subject_id",
  "provider_id",
  "licensee_id",
  "prompt_hash",
  "model",
  "modality",
  "generation_id",
  "detection_id",
] as const;

/** Throws unless `decision` echoes the request `sent` (V-4, V-13). */
export function requireMatchingRequest(decision: Decision, sent: SentRequest): void {
  for (const name of ECHOED_MEMBERS) checkEcho(name, sent[name], decision[name]);
  // §1.1 does not define this member, so it is compared only if the registry echoes it.
  if (decision.idempotency_key) checkEcho("idempotency_key", sent.idempotency_key, decision.idempotency_key);
  const sentUse = new Map(Object.entries(sent.intended_use ?? {}));
  const echoedUse = new Map(Object.entries(decision.intended_use));
  for (const name of new Set([...sentUse.keys(), ...echoedUse.keys()])) {
    checkEcho(`intended_use.${name}`, sentUse.get(name), echoedUse.get(name));
  }
  if (decision.allowed) checkGrantee(decision, sent);
}

function checkGrantee(decision: Decision, sent: SentRequest): void {
  const { provider_user_binding: binding = "unbound", provider_identity_link_id: link, license_id } = decision;
  if (!sent.licensee_id) throw createMismatchError("the decision allows a request that named no licensee");
  const namedUser = sent.provider_user_id || sent.provider_identity_link_id;
  if (binding === "invalid" || (namedUser && (binding !== "verified" || !link))) {
    throw createMismatchError(
      `the decision is not bound to the end user: its binding is ${quote(binding)}, its link ${quote(link ?? "")}`,
    );
  }
  if (sent.provider_identity_link_id) checkEcho("provider_identity_link_id", sent.provider_identity_link_id, link);
  if (sent.license_id && license_id) checkEcho("license_id", normalizeCode(sent.license_id), normalizeCode(license_id));
}

function checkEcho(name: string, sent: unknown, echoed: unknown): void {
  const [sentValue, echoedValue] = [serializeForComparison(sent), serializeForComparison(echoed)];
  if (sentValue === echoedValue) return;
  const [shownName, shownSent, shownEchoed] = [name, sentValue, echoedValue].map((text) =>
    escapeControlCharacters(text.slice(0, 120)),
  );
  throw createMismatchError(
    `the decision is for another request: ${shownName} was sent as ${shownSent} and echoed as ${shownEchoed}`,
  );
}

/** Absent, null, "" and [] are equivalent. Other values are compared exactly, including case and order. */
function serializeForComparison(value: unknown): string {
  const text = toCanonicalJson(value ?? "");
  return text === "[]" ? '""' : text;
}

function createMismatchError(message: string): BeforehandError {
  return new BeforehandError("off-profile", message);
}
