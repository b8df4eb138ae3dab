import { type DecodeOptions, encode, encodeInto, Tagged, type Token, Tokenizer, Type } from "cborg";
import { writeToSlab } from "../../util/bytes.ts";
import { BeforehandError, getErrorMessage } from "../../util/errors.ts";
import { isUint } from "../../util/schemas.ts";
import { quote } from "../../util/text.ts";

export { Tagged };

/** A CBOR float. Distinct from `number`, so that 1.0 is never accepted as the label, algorithm or index 1. */
export class Float {
  readonly value: number;
  constructor(value: number) {
    this.value = value;
  }
}

export type Label = number | string;
export type CborMap = Map<Label, Cbor>;
export type Cbor =
  null | undefined | boolean | number | bigint | string | Uint8Array | Float | Tagged | Cbor[] | CborMap;

export const MAX_DEPTH = 16;
export const MAX_ITEMS = 65_536;

// Non-minimal length encodings are accepted, because real signers produce them.
const OPTIONS: DecodeOptions = { allowBigInt: true, rejectInvalidUtf8: true };

export function encodeCbor(value: Cbor): Uint8Array {
  try {
    return writeToSlab((destination) => encodeInto(value, destination).written);
  } catch {
    return encode(value); // The encoding exceeds a slab allocation.
  }
}

/**
 * Returns a tokenizer whose byte strings are views of `bytes`. cborg calls `slice` for each, and the copies would slow
 * registration measurably.
 */
export function createTokenizer(bytes: Uint8Array, options: DecodeOptions = {}): Tokenizer {
  const view = bytes.subarray();
  view.slice = view.subarray as Uint8Array["slice"];
  return new Tokenizer(view, options);
}

/** Decodes exactly one item. `description` names it in errors. */
export function decodeCbor(bytes: Uint8Array, description: string): Cbor {
  const reader = new CborReader(bytes, description);
  const value = reader.readItem(reader.readToken(), 0);
  if (!reader.tokens.done()) throw reader.createMalformedError("more bytes follow its end");
  return value;
}

/**
 * Splits a CBOR sequence (RFC 8742) into at most `maxItems` items without validating their content, so that an invalid
 * item can be rejected individually.
 */
export function splitSequence(
  bytes: Uint8Array,
  description: string,
  maxItems = Number.POSITIVE_INFINITY,
): Uint8Array[] {
  const reader = new CborReader(bytes, description, { allowBigInt: true });
  const items: Uint8Array[] = [];
  while (!reader.tokens.done() && items.length < maxItems) {
    const start = reader.tokens.pos();
    reader.skipItem();
    items.push(bytes.subarray(start, reader.tokens.pos()));
  }
  return items;
}

export function isBytes(value: unknown): value is Uint8Array {
  return value instanceof Uint8Array;
}

/** cborg reads the tokens; this adds the limits and the rules on labels that COSE needs. */
class CborReader {
  readonly tokens: Tokenizer;
  readonly #description: string;
  #tokenCount = 0;

  constructor(bytes: Uint8Array, description: string, options = OPTIONS) {
    this.tokens = createTokenizer(bytes, options);
    this.#description = description;
  }

  createMalformedError(cause: string): BeforehandError {
    return new BeforehandError("malformed", `${this.#description} is not acceptable CBOR: ${cause}`);
  }

  readToken(): Token {
    if (++this.#tokenCount > MAX_ITEMS) throw this.createMalformedError(`it has more than ${MAX_ITEMS} items`);
    try {
      return this.tokens.next();
    } catch (error) {
      const cause = getErrorMessage(error).replace("CBOR decode error: ", "");
      throw this.createMalformedError(cause.startsWith("not enough data") ? "it is truncated" : cause);
    }
  }

  readItem(token: Token, depth: number): Cbor {
    if (token.type === Type.float) return new Float(token.value);
    if (token.type === Type.break) throw this.createMalformedError("it has a stray break code");
    if (token.type.terminal) return token.value;

    if (depth >= MAX_DEPTH) throw this.createMalformedError(`it nests deeper than ${MAX_DEPTH} levels`);
    if (token.type === Type.tag)
      return new Tagged(this.#readTagNumber(token), this.readItem(this.readToken(), depth + 1));
    return token.type === Type.array ? this.#readArray(token.value, depth + 1) : this.#readMap(token.value, depth + 1);
  }

  skipItem(): void {
    this.#tokenCount = 0;
    // The number of unread items in each open container.
    const remainingCounts = [1];
    while (remainingCounts.length > 0) {
      const { type, value } = this.readToken();
      const remaining = remainingCounts.pop() as number;
      if (type === Type.break) {
        if (remaining !== Number.POSITIVE_INFINITY) throw this.createMalformedError("it has a stray break code");
        continue;
      }
      if (remaining > 1) remainingCounts.push(remaining - 1);
      const children = type === Type.tag ? 1 : type === Type.array ? value : type === Type.map ? 2 * value : 0;
      if (children > 0) remainingCounts.push(children);
    }
  }

  #readTagNumber({ value }: Token): number {
    if (!isUint(value)) throw this.createMalformedError("it has a tag above 2^53");
    return value;
  }

  /**
   * Returns the first token of a container's next member, or `undefined` at its end. An indefinite `length` is
   * Infinity.
   */
  #readMemberToken(readCount: number, length: number): Token | undefined {
    if (readCount >= length) return undefined;
    const token = this.readToken();
    return token.type === Type.break && length === Number.POSITIVE_INFINITY ? undefined : token;
  }

  #readArray(length: number, depth: number): Cbor[] {
    const array: Cbor[] = [];
    for (let next = this.#readMemberToken(0, length); next; next = this.#readMemberToken(array.length, length)) {
      array.push(this.readItem(next, depth));
    }
    return array;
  }

  #readMap(length: number, depth: number): CborMap {
    const map: CborMap = new Map();
    for (let next = this.#readMemberToken(0, length); next; next = this.#readMemberToken(map.size, length)) {
      const label = this.readItem(next, depth);
      if (typeof label !== "number" && typeof label !== "string") {
        throw this.createMalformedError("a label is neither an integer nor text");
      }
      if (map.has(label)) throw this.createMalformedError(`duplicate label ${quote(label)}`);
      map.set(label, this.readItem(this.readToken(), depth));
    }
    return map;
  }
}
