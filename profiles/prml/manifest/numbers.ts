import { truncateText } from "./quoting.ts";
import { createAnchoredPattern } from "./scalar-format.ts";
import type { Path } from "./value.ts";

/** The only number syntax that a source document may use, in JSON or YAML (PRML §3). */
export const JSON_NUMBER: RegExp = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?/;
const ANCHORED_JSON_NUMBER = createAnchoredPattern(JSON_NUMBER);

/**
 * Returns a `bigint`, or a `number` (possibly infinite) if `text` has a fraction or an exponent. Returns undefined if
 * it is not a JSON number.
 */
export function parseNumber(text: string): bigint | number | undefined {
  if (!ANCHORED_JSON_NUMBER.test(text)) return undefined;
  return /[.eE]/.test(text) ? Number(text) : BigInt(text);
}

/** Git abbreviates a commit id to 7 digits by default. A shorter match, such as `1e6`, is a number except under `code`. */
export function resemblesCommitId(text: string, path: Path = []): boolean {
  return /^\d+e\d+$/.test(text) && text.length >= (path[0] === "code" ? 4 : 7);
}

/** Returns a suggested correction for `text` if it is recognizable as a malformed number. */
export function suggestNumberFix(text: string): string | undefined {
  if (ANCHORED_JSON_NUMBER.test(text)) return `write ${truncateText(text)} without quotes`;
  if (/^-?[1-9]\d{0,2},\d{3}$/.test(text)) return `write ${text.replace(",", ".")} or ${text.replace(",", "")}`;
  if (/^-?\d+,\d+$/.test(text)) return `use a decimal point: ${truncateText(text.replace(",", "."))}`;
  if (/^-?[\d.,]+\s?%$/.test(text)) return "omit the % and write it on the metric's own scale";
  const normalized = text
    .replace(/^\+|_/g, "")
    .replace(/(?<!\d)\.(?=\d)/, "0.")
    .replace(/\.(?!\d)/, ".0");
  return ANCHORED_JSON_NUMBER.test(normalized) ? `write ${truncateText(normalized)}` : undefined;
}
