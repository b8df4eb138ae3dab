import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import { LONE_SURROGATE, MAX_DEPTH } from "./canonical.ts";

export interface JsonRules {
  /** Accepts any finite number. Only for unsigned objects, such as an observation. */
  readonly allowFractions?: boolean;
  /** Rejects NUL in any string, which PostgreSQL cannot store. */
  readonly rejectNul?: boolean;
  /** The maximum nesting depth. Defaults to `MAX_DEPTH`. */
  readonly maxDepth?: number;
}

const NUMBER_PATTERN = /[\d.eE+-]+/y;
const decoder = new TextDecoder("utf-8", { fatal: true });

/**
 * Parses JSON that all implementations interpret identically: no duplicate member, no lone surrogate, and only the
 * integers of §2. Otherwise a text could verify here and be parsed differently elsewhere.
 * @param label Names `input` in error messages.
 * @returns The parsed value.
 * @throws BeforehandError `malformed` if `input` is not JSON or violates `rules`.
 */
export function parseStrictJson(input: Uint8Array | string, label: string, rules: JsonRules = {}): unknown {
  let text: string;
  let value: unknown;
  try {
    text = typeof input === "string" ? input : decoder.decode(input);
    value = JSON.parse(text);
  } catch {
    // The parser's own message quotes the input, which may be a secret.
    throw new BeforehandError("malformed", `${label} is not JSON in UTF-8`);
  }
  const violation = LONE_SURROGATE.test(text) ? "a lone surrogate" : findViolation(text, rules);
  if (violation) throw new BeforehandError("malformed", `${label} has ${violation}`);
  return value;
}

/** Returns the first ambiguity that `JSON.parse` accepts silently. `text` must be valid JSON. */
function findViolation(
  text: string,
  { allowFractions, rejectNul, maxDepth = MAX_DEPTH }: JsonRules,
): string | undefined {
  const openScopes: Set<string>[] = [];
  let lastString = "";
  for (let offset = 0; offset < text.length; offset++) {
    const char = text[offset] as string;
    if (char === '"') {
      const start = offset + 1;
      offset = findStringEnd(text, start);
      lastString = text.slice(start, offset);
      if (!lastString.includes("\\")) continue;
      lastString = JSON.parse(`"${lastString}"`);
      if (LONE_SURROGATE.test(lastString)) return "a lone surrogate";
      if (rejectNul && lastString.includes("\0")) return "a NUL in a string";
    } else if (char === ":") {
      const names = openScopes.at(-1) as Set<string>;
      if (names.has(lastString)) return `the member ${quote(lastString)} twice`;
      names.add(lastString);
    } else if (char === "{" || char === "[") {
      if (openScopes.push(new Set()) > maxDepth) return `more than ${maxDepth} levels`;
    } else if (char === "}" || char === "]") {
      openScopes.pop();
    } else if (char === "-" || (char >= "0" && char <= "9")) {
      NUMBER_PATTERN.lastIndex = offset;
      const [number] = NUMBER_PATTERN.exec(text) as RegExpExecArray;
      offset += number.length - 1;
      if (allowFractions ? Number.isFinite(Number(number)) : isPortableInteger(number)) continue;
      return `the number ${quote(number)}, which is not ${allowFractions ? "finite" : "an integer in plain digits, within ±(2^53 − 1)"}`;
    }
  }
  return undefined;
}

function findStringEnd(text: string, start: number): number {
  let offset = start;
  while (text[offset] !== '"') offset += text[offset] === "\\" ? 2 : 1;
  return offset;
}

function isPortableInteger(token: string): boolean {
  return /^-?\d+$/.test(token) && Number.isSafeInteger(Number(token));
}
