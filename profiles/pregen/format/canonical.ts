import { LRUCache } from "lru-cache";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { compareByCodePoint, quote } from "../../../src/util/text.ts";

export { sha256Hex } from "../../../src/core/crypto/primitives.ts";

export type JsonObject = Readonly<Record<string, unknown>>;

export const MAX_DEPTH = 64;

/**
 * With the `u` flag a surrogate pair is one code point, so this matches only unpaired surrogates, which have no UTF-8
 * encoding.
 */
export const LONE_SURROGATE = /\p{Cs}/u;

// biome-ignore lint/suspicious/noControlCharactersInRegex: these are what JSON escapes
const NEEDS_ESCAPING = /["\\\x00-\x1f\ud800-\udfff]/;

/** An object's sorted member names, each with its serialized prefix as the first member and as a later one. */
type Layout = readonly { readonly name: string; readonly first: string; readonly later: string }[];

/** Keyed by an object's first member name. */
const layoutCache = new LRUCache<string, { readonly names: readonly string[]; readonly layout: Layout }>({
  maxSize: 64 * 1024,
});

/**
 * Returns the canonical JSON of `value` (PRE-GEN §2). Members that are `undefined` are omitted.
 * @throws BeforehandError `malformed` for a non-integer number, a lone surrogate, a non-JSON value or excessive
 * nesting.
 * @example toCanonicalJson({ b: 1, a: [true] }); // {"a":[true],"b":1}
 */
export function toCanonicalJson(value: unknown): string {
  return serializeValue(value, 0);
}

/** Returns the canonical JSON of `value` in UTF-8. Throws as `toCanonicalJson` does. */
export function toCanonicalBytes(value: unknown): Uint8Array {
  return encodeUtf8(serializeValue(value, 0));
}

/** Returns the canonical bytes of `object` without the `excluded` members. Unknown members are included. */
export function encodeWithoutMembers(object: object, ...excluded: readonly string[]): Uint8Array {
  const names = Object.keys(object).filter((name) => !excluded.includes(name));
  return encodeUtf8(serializeMembers(object as JsonObject, names, 1));
}

export function isJsonObject(value: unknown): value is JsonObject {
  return Object.prototype.toString.call(value) === "[object Object]";
}

function serializeValue(value: unknown, depth: number): string {
  if (typeof value === "string") return serializeString(value);
  if (value === null || typeof value === "boolean" || Number.isSafeInteger(value)) return `${value}`;
  if (typeof value === "number")
    throw new BeforehandError(
      "malformed",
      `a signed body cannot contain ${value}: its numbers are integers within ±(2^53 − 1)`,
    );
  if (depth >= MAX_DEPTH)
    throw new BeforehandError("malformed", `a signed body cannot contain more than ${MAX_DEPTH} levels`);
  if (Array.isArray(value)) return serializeItems(value, depth + 1);
  if (isJsonObject(value)) return serializeMembers(value, Object.keys(value), depth + 1);
  throw new BeforehandError("malformed", `a signed body cannot contain a value that is not JSON (${typeof value})`);
}

function serializeItems(items: readonly unknown[], depth: number): string {
  let text = "";
  for (const item of items) text += (text && ",") + serializeValue(item, depth);
  return `[${text}]`;
}

function serializeMembers(object: JsonObject, names: readonly string[], depth: number): string {
  let text = "";
  for (const { name, first, later } of getLayout(names)) {
    const member = object[name];
    if (member !== undefined) text += (text ? later : first) + serializeValue(member, depth);
  }
  return `{${text}}`;
}

/**
 * Cached, because sorting and quoting names is half of the serialization time and a registry uses few object shapes.
 */
function getLayout(names: readonly string[]): Layout {
  const cached = layoutCache.get(names[0] ?? "");
  if (cached?.names.length === names.length && cached.names.every((name, i) => name === names[i])) return cached.layout;
  const layout = names.toSorted(compareByCodePoint).map((name) => {
    const first = `${serializeString(name)}:`;
    return { name, first, later: `,${first}` };
  });
  const size = names.reduce((sum, { length }) => sum + length + 16, 16);
  layoutCache.set(names[0] ?? "", { names, layout }, { size });
  return layout;
}

function serializeString(text: string): string {
  if (!NEEDS_ESCAPING.test(text)) return `"${text}"`;
  if (LONE_SURROGATE.test(text))
    throw new BeforehandError("malformed", `a signed body cannot contain the lone surrogate in ${quote(text)}`);
  return JSON.stringify(text);
}
