import type { Scalar } from "./value.ts";

// The YAML 1.1 patterns for plain scalars, as listed in PRML §4.2.
export const INT: RegExp = /[-+]?(?:0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][\d_]*(?::[0-5]?\d)*)/;
export const FLOAT: RegExp = /(?:[-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)(?:[eE][-+]\d+)?|[-+]?\d[\d_]*(?::[0-5]?\d)+\.[\d_]*/;
export const NON_FINITE: RegExp = /[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)/;
export const DATE: RegExp =
  /\d{4}-\d\d-\d\d|\d{4}-\d\d?-\d\d?(?:[Tt]| +)\d\d?:\d\d:\d\d(?:\.\d*)?(?: *(?:Z|[-+]\d\d?(?::\d\d)?))?/;
const KEYWORD = /~|<<|=|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|[Tt]rue|TRUE|[Ff]alse|FALSE|[Nn]ull|NULL/;

/** Returns a pattern that matches a whole string against any of `patterns`. */
export function createAnchoredPattern(...patterns: RegExp[]): RegExp {
  return new RegExp(`^(?:${patterns.map((pattern) => pattern.source).join("|")})$`);
}

const STARTS_AS_SYNTAX = /^(?:$|[ #,[\]{}&*!|>'"%@`]|[-?](?: |$))/;
const CONTAINS_SYNTAX = /: | #|[ :]$/;
const READS_AS_ANOTHER_TYPE = createAnchoredPattern(KEYWORD, INT, FLOAT, NON_FINITE, DATE);
/** Fast path: most keys and many values match this, and no YAML keyword is this long. */
const LONG_WORD = /^[a-z][\w-]{5,}$/;

export function needsQuotes(text: string): boolean {
  if (LONG_WORD.test(text)) return false;
  return STARTS_AS_SYNTAX.test(text) || CONTAINS_SYNTAX.test(text) || READS_AS_ANOTHER_TYPE.test(text);
}

export function formatSingleQuoted(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}

/** Returns the canonical form of a scalar (PRML §4.1 to §4.3). */
export function serializeScalar(value: Scalar): string {
  if (typeof value === "string") return needsQuotes(value) ? formatSingleQuoted(value) : value;
  return typeof value === "number" ? serializeFloat(value) : String(value);
}

function serializeFloat(value: number): string {
  if (Object.is(value, -0)) return "-0.0";
  const magnitude = Math.abs(value);
  if (magnitude === 0 || (magnitude >= 1e-4 && magnitude < 1e16)) return ensureDecimalPoint(String(value));
  return value
    .toExponential()
    .replace(/^(.+)e([-+])(\d+)$/, (_, digits: string, sign: string, exponent: string): string => {
      return `${ensureDecimalPoint(digits)}e${sign}${exponent.padStart(2, "0")}`;
    });
}

function ensureDecimalPoint(digits: string): string {
  return digits.includes(".") ? digits : `${digits}.0`;
}
