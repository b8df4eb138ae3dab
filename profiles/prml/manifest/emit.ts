import { compareByCodePoint } from "../../../src/util/text.ts";
import { serializeScalar } from "./scalar-format.ts";
import { isCollection, type Mapping, type Value } from "./value.ts";

/** Returns the canonical text of `fields` (PRML §4), without validation. */
export function emitCanonical(fields: Mapping): string {
  return emitMapping(withCanonicalThreshold(fields), "", "");
}

/** Normalizes the root `threshold` to a binary64; v0.2 serializes an integral value as an integer (PRML §4.3). */
export function withCanonicalThreshold(fields: Mapping): Mapping {
  const written = fields.get("threshold");
  if (typeof written !== "number" && typeof written !== "bigint") return fields;
  const float = Number(written);
  const canonical = fields.get("version") === "prml/0.2" && Number.isSafeInteger(float) ? BigInt(float) : float;
  return canonical === written ? fields : new Map(fields).set("threshold", canonical);
}

/** Returns the single-line form of a scalar or empty collection, or undefined for a non-empty collection. */
export function formatInline(value: Value): string | undefined {
  if (!isCollection(value)) return serializeScalar(value);
  if (Array.isArray(value)) return value.length === 0 ? "[]" : undefined;
  return value.size === 0 ? "{}" : undefined;
}

/** `firstLinePrefix` replaces `indent` on the first line, which carries the dash of a sequence item. */
function emitMapping(mapping: Mapping, indent: string, firstLinePrefix: string): string {
  let text = "";
  for (const key of getSortedKeys(mapping)) {
    const value = mapping.get(key) as Value;
    const inlineText = formatInline(value);
    text += `${text === "" ? firstLinePrefix : indent}${serializeScalar(key)}:`;
    if (inlineText !== undefined) text += ` ${inlineText}\n`;
    else if (value instanceof Map) text += `\n${emitMapping(value, `${indent}  `, `${indent}  `)}`;
    else text += `\n${emitSequence(value as Value[], indent)}`;
  }
  return text;
}

/** Skips the sort, which allocates, if the keys are already sorted, as they are in canonical input. */
function getSortedKeys(mapping: Mapping): string[] {
  const keys = [...mapping.keys()];
  const inOrder = keys.every((key, i) => i === 0 || compareByCodePoint(keys[i - 1] as string, key) < 0);
  return inOrder ? keys : keys.sort(compareByCodePoint);
}

function emitSequence(items: Value[], indent: string): string {
  let text = "";
  for (const item of items) {
    if (item instanceof Map && item.size > 0) text += emitMapping(item, `${indent}  `, `${indent}- `);
    else text += `${indent}- ${formatInline(item)}\n`;
  }
  return text;
}
