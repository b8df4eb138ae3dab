import { BeforehandError } from "../../../src/util/errors.ts";
import { ASSERTION_V1 } from "../format/assertion.ts";
import { isJsonObject, type JsonObject } from "../format/canonical.ts";
import { DECISION_V1 } from "../format/decision.ts";
import { EVIDENCE_V1 } from "../format/evidence.ts";
import { OBSERVATION_V1 } from "../format/observation.ts";

export type DocumentKind =
  "decision" | "evidence" | "license" | "assertion" | "receipt" | "audit-chain" | "key-set" | "directory";

/** Detects the kind of document from its members. The verifier for that kind then validates it. */
export function detectKind(value: unknown): DocumentKind | undefined {
  const object = toJsonObject(value);
  if (object.schema_version === DECISION_V1) return "decision";
  if (object.schema_version === EVIDENCE_V1) return "evidence";
  if (object.schema_version === ASSERTION_V1) return "assertion";
  if ("signed_body" in object) return "license";
  if ("receipt_body" in object) return "receipt";
  if ("current_key_id" in object) return "key-set";
  if ("steward_key_id" in object) return "directory";
  return "prev_hash" in toJsonObject(extractEvents(value)[0]) && !isUsage(value) ? "audit-chain" : undefined;
}

/** Returns the error for a value that has no verifiable kind. */
export function createUnknownKindError(value: unknown): BeforehandError {
  const message =
    (toJsonObject(value).schema_version === OBSERVATION_V1 &&
      "the document is an observation, which nobody signs: verify its audit event") ||
    (isUsage(value) &&
      "the document is one subject's usage, which is not a complete chain: verify a decision's evidence bundle") ||
    "the document is not a decision, license, receipt, assertion, evidence bundle, audit chain, key set or directory of PRE-GEN v5";
  return new BeforehandError("malformed", message);
}

/** Returns the events of `value`, which is an array, a page of events or a single event. */
export function extractEvents(value: unknown): readonly unknown[] {
  const { items, events } = toJsonObject(value);
  return [value, items, events].find(Array.isArray) ?? [value];
}

function isUsage(value: unknown): boolean {
  const first = toJsonObject(extractEvents(value)[0]);
  return "prev_hash" in first && "decision" in first;
}

function toJsonObject(value: unknown): JsonObject {
  return isJsonObject(value) ? value : {};
}
