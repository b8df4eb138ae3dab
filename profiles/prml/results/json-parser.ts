// An incremental JSON parser that builds only the values that a projection names. Everything else is skipped by
// counting brackets, so memory use depends on neither the size of the document nor the size of a skipped value.
// It also accepts NaN, Infinity and -Infinity, which Python's json module writes.

/** The parts of a value to build. A scalar is always built; a collection gets only the children that are named here. */
export interface Projection {
  readonly members?: ReadonlyMap<string, Projection> | undefined;
  /** Applies to each object member that is not in `members`. */
  readonly otherMembers?: Projection | undefined;
  readonly elements?: Projection | undefined;
  /** Receives each element of an array, which then stays empty. */
  readonly onElement?: ((element: unknown, index: number) => void) | undefined;
}

/** Longer strings are truncated. A manifest has at most this many bytes, so it cannot name a longer one. */
export const MAX_STRING_BYTES: number = 2 ** 16;
const MAX_LITERAL_BYTES = 1024;
const MAX_RETAINED_MIB = 16;
/** What a built value counts towards MAX_RETAINED_MIB, in addition to its text. */
const VALUE_OVERHEAD_BYTES = 32;

const [QUOTE, BACKSLASH, COMMA, COLON] = [0x22, 0x5c, 0x2c, 0x3a];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const NUMBER = /^-?(?:0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
const COMPLETE_ESCAPES = /^(?:[^\\]|\\[^u]|\\u.{4})*/s;
const CONSTANTS = new Map<string, unknown>([
  ["true", true],
  ["false", false],
  ["null", null],
  ["NaN", Number.NaN],
  ["Infinity", Number.POSITIVE_INFINITY],
  ["-Infinity", Number.NEGATIVE_INFINITY],
]);

/** An open collection. */
interface Frame {
  readonly collection: unknown[] | Record<string, unknown>;
  readonly projection: Projection;
  /** The parser's retained byte count when the collection opened. */
  readonly retainedBytes: number;
  childCount: number;
  key: string;
}

type Expected = "a value" | "a member name" | "a colon" | "a comma" | "the end of the document";

export class JsonParser {
  readonly #stack: Frame[] = [];
  #expected: Expected = "a value";
  /** The projection of the next value; undefined if that value is skipped. */
  #projection: Projection | undefined;
  #document: unknown;
  #retainedBytes = 0;
  #chunkOffset = 0;

  /** The token in progress, which can span chunks. */
  #token: "string" | "literal" | "skipped" | undefined;
  #fragments: Buffer[] = [];
  #fragmentBytes = 0;
  #skipDepth = 0;
  #isInString = false;
  #isEscaped = false;

  constructor(projection: Projection) {
    this.#projection = projection;
  }

  /** Throws a SyntaxError on invalid JSON and a RangeError past a limit. Keeps no reference to `chunk`. */
  write(chunk: Buffer): void {
    for (let index = 0; index < chunk.length;) {
      if (this.#token === undefined) index = this.#readPunctuation(chunk, index);
      else if (this.#token === "string") index = this.#readString(chunk, index);
      else if (this.#token === "literal") index = this.#readLiteral(chunk, index);
      else index = this.#skipValue(chunk, index);
    }
    this.#chunkOffset += chunk.length;
  }

  /** Returns the projected document. An integer that a double cannot represent exactly is a bigint. */
  end(): unknown {
    if (this.#token === "literal") this.write(Buffer.from(" "));
    if (this.#expected !== "the end of the document") throw new SyntaxError("the document is truncated");
    return this.#document;
  }

  /** Consumes white space and one punctuation byte, or starts a token. Returns the next index. */
  #readPunctuation(chunk: Buffer, start: number): number {
    let index = start;
    while (index < chunk.length && isWhiteSpace(chunk[index] as number)) index++;
    if (index === chunk.length) return index;

    const byte = chunk[index] as number;
    const frame = this.#stack[this.#stack.length - 1];
    const expected = this.#expected;
    if (frame && byte === (Array.isArray(frame.collection) ? CLOSE_ARRAY : CLOSE_OBJECT)) {
      const isEmpty = frame.childCount === 0 && expected === (byte === CLOSE_ARRAY ? "a value" : "a member name");
      if (!isEmpty && expected !== "a comma") this.#rejectSyntax(index);
      this.#stack.pop();
      this.#addValue(frame.collection);
    } else if (expected === "a value") return this.#startValue(byte, index);
    else if (expected === "a member name" && byte === QUOTE) this.#token = "string";
    else if (expected === "a colon" && byte === COLON) this.#expected = "a value";
    else if (expected === "a comma" && byte === COMMA) this.#expectChild(frame as Frame);
    else this.#rejectSyntax(index);
    return index + 1;
  }

  #startValue(byte: number, index: number): number {
    const projection = this.#projection;
    if (byte !== QUOTE && byte !== OPEN_ARRAY && byte !== OPEN_OBJECT) {
      this.#token = "literal";
      return index;
    }
    if (!projection) {
      this.#token = "skipped";
      return index;
    }
    if (byte === QUOTE) this.#token = "string";
    else {
      const collection = byte === OPEN_ARRAY ? [] : {};
      const frame = { collection, projection, retainedBytes: this.#retainedBytes, childCount: 0, key: "" };
      this.#stack.push(frame);
      this.#expectChild(frame);
    }
    return index + 1;
  }

  #expectChild({ collection, projection }: Frame): void {
    this.#expected = Array.isArray(collection) ? "a value" : "a member name";
    this.#projection = projection.elements;
  }

  #readString(chunk: Buffer, start: number): number {
    const end = this.#findClosingQuote(chunk, start);
    const source = this.#collectToken(chunk, start, end, MAX_STRING_BYTES);
    if (source === undefined) return end;
    const isTruncated = this.#fragmentBytes + end - start > MAX_STRING_BYTES;
    const text = source.includes("\\")
      ? JSON.parse(`"${isTruncated ? COMPLETE_ESCAPES.exec(source) : source}"`)
      : source;
    this.#endToken();
    if (this.#expected === "a member name") this.#startMember(text);
    else this.#addValue(text);
    return end + 1;
  }

  #readLiteral(chunk: Buffer, start: number): number {
    let end = start;
    while (end < chunk.length && !endsLiteral(chunk[end] as number)) end++;
    if (this.#fragmentBytes + end - start > MAX_LITERAL_BYTES) this.#rejectSyntax(start - this.#fragmentBytes);
    const source = this.#collectToken(chunk, start, end, MAX_LITERAL_BYTES);
    if (source === undefined) return end;
    const value = parseLiteral(source);
    if (value === undefined) this.#rejectSyntax(start - this.#fragmentBytes);
    this.#endToken();
    this.#addValue(this.#projection && value);
    return end;
  }

  /** Follows only strings and bracket depth, so the rest of a skipped value's syntax is not validated. */
  #skipValue(chunk: Buffer, start: number): number {
    let depth = this.#skipDepth;
    for (let index = start; index < chunk.length; index++) {
      const byte = chunk[index];
      if (this.#isInString || byte === QUOTE) {
        index = this.#findClosingQuote(chunk, this.#isInString ? index : index + 1);
        this.#isInString = index === chunk.length;
        if (this.#isInString) break;
      } else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) depth++;
      else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) depth--;
      if (depth === 0) {
        this.#endToken();
        this.#addValue(undefined);
        return index + 1;
      }
    }
    this.#skipDepth = depth;
    return chunk.length;
  }

  /** Returns `chunk.length` if the string continues in the next chunk. */
  #findClosingQuote(chunk: Buffer, start: number): number {
    let index = this.#isEscaped ? start + 1 : start;
    while (index < chunk.length && chunk[index] !== QUOTE) index += chunk[index] === BACKSLASH ? 2 : 1;
    this.#isEscaped = index > chunk.length;
    return Math.min(index, chunk.length);
  }

  /** Returns the token's first `maxBytes` as text, or undefined if it continues in the next chunk. */
  #collectToken(chunk: Buffer, start: number, end: number, maxBytes: number): string | undefined {
    const keptEnd = Math.min(end, start + Math.max(0, maxBytes - this.#fragmentBytes));
    if (end < chunk.length && this.#fragments.length === 0) return chunk.toString("utf8", start, keptEnd);
    if (keptEnd > start) this.#fragments.push(Buffer.from(chunk.subarray(start, keptEnd)));
    if (end < chunk.length) return Buffer.concat(this.#fragments).toString();
    this.#fragmentBytes += end - start;
    return undefined;
  }

  #endToken(): void {
    this.#token = undefined;
    if (this.#fragments.length > 0) this.#fragments = [];
    this.#fragmentBytes = 0;
    this.#skipDepth = 0;
  }

  #startMember(key: string): void {
    const frame = this.#stack[this.#stack.length - 1] as Frame;
    const { members, otherMembers } = frame.projection;
    frame.key = key;
    this.#projection = key === "__proto__" ? undefined : (members?.get(key) ?? otherMembers);
    // Parsers disagree on which duplicate counts, so the harness's viewer could show another value than this one.
    if (this.#projection && Object.hasOwn(frame.collection, key)) {
      throw new SyntaxError(`duplicate member ${JSON.stringify(key.slice(0, 120))}`);
    }
    this.#expected = "a colon";
  }

  /** `value` is undefined if it was skipped. */
  #addValue(value: unknown): void {
    const frame = this.#stack[this.#stack.length - 1];
    this.#expected = frame ? "a comma" : "the end of the document";
    if (!frame) this.#document = value;
    const index = frame ? frame.childCount++ : 0;
    if (!frame || value === undefined) return;

    const { collection, projection, key } = frame;
    if (!Array.isArray(collection)) collection[key] = value;
    else if (!projection.onElement) collection.push(value);
    else {
      projection.onElement(value, index);
      this.#retainedBytes = frame.retainedBytes;
      return;
    }
    this.#retainedBytes += VALUE_OVERHEAD_BYTES + key.length + (typeof value === "string" ? value.length : 0);
    if (this.#retainedBytes > MAX_RETAINED_MIB * 2 ** 20) {
      throw new RangeError(`its summary, or the scores of one row, exceed the limit of ${MAX_RETAINED_MIB} MiB`);
    }
  }

  #rejectSyntax(index: number): never {
    throw new SyntaxError(`expected ${this.#expected} at byte ${this.#chunkOffset + index}`);
  }
}

function isWhiteSpace(byte: number): boolean {
  return byte === 0x20 || byte === 0x0a || byte === 0x0d || byte === 0x09;
}

function endsLiteral(byte: number): boolean {
  return byte === COMMA || byte === CLOSE_OBJECT || byte === CLOSE_ARRAY || isWhiteSpace(byte);
}

/** Returns undefined if `source` is neither a number nor a constant. */
function parseLiteral(source: string): unknown {
  const match = NUMBER.exec(source);
  if (!match) return CONSTANTS.get(source);
  const value = Number(source);
  return match[1] || match[2] || Number.isSafeInteger(value) ? value : BigInt(source);
}
