import { parseNumber, suggestNumberFix } from "./numbers.ts";
import type { Fault } from "./problems.ts";
import { truncateText } from "./quoting.ts";
import {
  createAnchoredPattern,
  DATE,
  FLOAT,
  formatSingleQuoted,
  INT,
  NON_FINITE,
  needsQuotes,
} from "./scalar-format.ts";
import type { Scalar } from "./value.ts";

/** A scalar's value, or the fault that prevented parsing it. */
export type ScalarResult = { readonly value: Scalar; readonly fault?: never } | { readonly fault: Fault };

const NULL = /^(?:|~|null|Null|NULL)$/;
const BOOLEAN = /^(?:true|True|TRUE|false|False|FALSE)$/;
const YAML_1_2_NUMBER = /[-+]?(?:0o[0-7]+|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)/;
const OTHER_NUMBER = createAnchoredPattern(INT, FLOAT, YAML_1_2_NUMBER);
const ANCHORED_NON_FINITE = createAnchoredPattern(NON_FINITE);
const ANCHORED_DATE = createAnchoredPattern(DATE);

/** Parses an unquoted scalar by the table of PRML §3, which differs from both YAML 1.1 and YAML 1.2. */
export function parsePlainScalar(text: string): ScalarResult {
  if (NULL.test(text)) return { value: null };
  if (BOOLEAN.test(text)) return { value: text.toLowerCase() === "true" };

  const number = parseNumber(text);
  if (typeof number === "bigint" || (number !== undefined && Number.isFinite(number))) return { value: number };
  if (number !== undefined || ANCHORED_NON_FINITE.test(text)) {
    const message = `is ${truncateText(text)}, which reads as a number that is not finite`;
    return { fault: { kind: "non-finite", message, suggestion: `if it is text, ${suggestQuoting(text)}` } };
  }
  if (OTHER_NUMBER.test(text)) {
    const message = `is ${truncateText(text)}, a spelling of a number that PRML does not allow`;
    const suggestion = `${suggestNumberFix(text) ?? "write it in plain decimal"}, or if it is text, ${suggestQuoting(text)}`;
    return { fault: { kind: "number-spelling", message, suggestion } };
  }
  if (ANCHORED_DATE.test(text)) {
    return { fault: { kind: "unquoted-timestamp", message: "is an unquoted date", suggestion: suggestQuoting(text) } };
  }
  return { value: text };
}

export function suggestQuoting(text: string): string {
  return `put it in quotes: ${formatSingleQuoted(truncateText(text))}`;
}

/** Whether canonical bytes leave this string unquoted although PRML §3 would not read it as a string (PRML §4.4). */
export function isMisreadWhenCanonical(text: string): boolean {
  if (needsQuotes(text)) return false;
  const result = parsePlainScalar(text);
  return result.fault !== undefined || result.value !== text;
}

/** Formats `text` for a source document, with quotes only if they are required. */
export function formatSourceString(text: string): string {
  return needsQuotes(text) || isMisreadWhenCanonical(text) ? formatSingleQuoted(text) : text;
}
