import leven from "leven";

/** Characters that move the cursor, break a line, reorder text or cannot be seen. */
const UNSAFE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Cs}]/gu;

/** Escapes control and format characters, so that untrusted `text` is safe to display on one line. */
export function escapeControlCharacters(text: string): string {
  return text.replace(UNSAFE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** Formats an untrusted `value` for an error message: quoted, escaped and truncated. */
export function quote(value: unknown): string {
  if (typeof value === "string")
    return `"${escapeControlCharacters(value.length > 120 ? `${value.slice(0, 120)}…` : value)}"`;
  return typeof value === "object" && value !== null ? "a value of another type" : String(value);
}

/** `formatCount(2, "entry", "entries")` is "2 entries". */
export function formatCount(amount: number, singular: string, plural = `${singular}s`): string {
  return `${amount} ${amount === 1 ? singular : plural}`;
}

/** RFC 3339, to the second. */
export function formatRfc3339(time: Date): string {
  return time.toISOString().replace(/\.\d+Z$/, "Z");
}

/** Formats `time` for display, in UTC. */
export function formatDisplayTime(time: Date): string {
  return formatRfc3339(time).replace("T", " ");
}

/**
 * Compares by code point, as canonical forms require. JavaScript compares UTF-16 units, which puts U+10000 before
 * U+FB00.
 */
export function compareByCodePoint(a: string, b: string): number {
  let index = 0;
  while (index < a.length && a.charCodeAt(index) === b.charCodeAt(index)) index++;
  return (a.codePointAt(index) ?? -1) - (b.codePointAt(index) ?? -1);
}

/** Parses a finite decimal number. `Number` alone would also accept "", "0x10" and "Infinity". */
export function parseDecimalNumber(text: string): number | undefined {
  const isDecimal = /^\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*$/i.test(text);
  return isDecimal && Number.isFinite(Number(text)) ? Number(text) : undefined;
}

/** Returns the candidate with the smallest edit distance to `input`, if it is close enough to be a typo. */
export function findClosestWord(input: string, candidates: Iterable<string>): string | undefined {
  const lowercased = input.toLowerCase();
  let closest: string | undefined;
  let minDistance = Number.POSITIVE_INFINITY;
  for (const word of candidates) {
    const maxDistance = word.length > 3 ? 2 : 1;
    if (Math.abs(word.length - lowercased.length) > maxDistance) continue;
    const distance = leven(lowercased, word);
    if (distance <= maxDistance && distance < minDistance) [closest, minDistance] = [word, distance];
  }
  return closest;
}
