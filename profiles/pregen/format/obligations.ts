import { type JsonObject, toCanonicalJson } from "./canonical.ts";
import type { LicenseBody } from "./license.ts";

/** Each row: a license member, its permissive value, and the obligation that any other value implies. */
const IMPLIED_OBLIGATIONS = [
  ["attribution_required", false, "attribution"],
  ["transferability", true, "no_transfer"],
  ["sublicensing", true, "no_sublicensing"],
  ["output_survives_termination", true, "remove_on_termination"],
] as const;

export const OBLIGATIONS: readonly string[] = [
  "watermark",
  "disclosure",
  "c2pa",
  ...IMPLIED_OBLIGATIONS.map(([, , name]) => name),
];

/** Returns `required_obligations`, plus each obligation that another member of the license implies. */
export function collectObligations(
  terms: Pick<LicenseBody, "required_obligations" | (typeof IMPLIED_OBLIGATIONS)[number][0]>,
): JsonObject {
  let obligations = terms.required_obligations;
  for (const [member, permissiveValue, name] of IMPLIED_OBLIGATIONS) {
    // A value in `required_obligations`, such as the text of an attribution, is more specific than `true`.
    if ((terms[member] ?? permissiveValue) === permissiveValue || isRequired(obligations[name] ?? null)) continue;
    obligations = { ...obligations, [name]: true };
  }
  return obligations;
}

/**
 * Returns the names of the obligations that `applied` lacks or has with another value. `false` and `null` require
 * nothing.
 */
export function listUnmetObligations(obligations: JsonObject, applied: JsonObject): string[] {
  const isMet = (name: string, required: unknown): boolean =>
    Object.hasOwn(applied, name) && toCanonicalJson(applied[name] ?? null) === toCanonicalJson(required);
  return Object.entries(obligations)
    .filter(([name, required]) => isRequired(required) && !isMet(name, required))
    .map(([name]) => name);
}

function isRequired(value: unknown): boolean {
  return value !== false && value !== null;
}
