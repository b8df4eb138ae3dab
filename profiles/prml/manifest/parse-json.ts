import { JSON_NUMBER, suggestNumberFix } from "./numbers.ts";
import { ParseResult } from "./parse-result.ts";
import { parsePlainScalar } from "./plain-scalar.ts";
import type { Fault } from "./problems.ts";
import { truncateText } from "./quoting.ts";
import { BOM } from "./text.ts";
import { TOO_DEEP } from "./validate.ts";
import { MAX_DEPTH, type Mapping, type Value } from "./value.ts";

const SPACE = /[ \t\r\n]*/y;
const STRING = /"(?:[ !#-[\]-\uFFFF]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/y;
const LITERAL = new RegExp(`null|true|false|${JSON_NUMBER.source}`, "y");
const DECIMAL_COMMA = /-?\d+,\d+/y;

const BAD_STRING: Fault = {
  kind: "syntax",
  message: "is not valid JSON: a string is malformed",
  suggestion: "close it on the same line, and double any backslash",
};

/**
 * Parses strict RFC 8259. `JSON.parse` would lose duplicate keys, large integers, offsets, and the distinction between
 * `1.0` and `1` (PRML §3).
 */
export function parseJson(text: string): ParseResult {
  return new JsonParser(text).parse();
}

/** After a syntax error the offset moves to the end of the text, so every method returns its partial result. */
class JsonParser {
  readonly #parsed: ParseResult = new ParseResult();
  readonly #text: string;
  #offset = 0;

  constructor(text: string) {
    this.#text = text;
  }

  parse(): ParseResult {
    if (this.#consume(BOM)) {
      const message = "starts with a byte-order mark, which JSON does not allow";
      this.#parsed.report({ kind: "syntax", message, suggestion: "save it as UTF-8 without BOM" }, 0);
    }
    this.#parsed.isJson = true;
    this.#parsed.root = this.#readValue();
    if (this.#skipSpace() < this.#text.length) this.#reportExpected("the end of the file");
    return this.#parsed;
  }

  #readValue(): Value {
    if (this.#parsed.path.length > MAX_DEPTH) return this.#abort(TOO_DEEP);
    if (this.#consume("{")) return this.#readObject();
    if (this.#consume("[")) return this.#readArray();
    return this.#readString() ?? this.#readLiteral();
  }

  #readObject(): Mapping {
    const mapping: Mapping = new Map();
    this.#parsed.flowMappings.add(mapping);
    if (this.#consume("}")) return mapping;
    do this.#readMember(mapping);
    while (this.#consume(","));
    if (!this.#consume("}")) this.#reportExpected("a comma or }");
    return mapping;
  }

  #readMember(mapping: Mapping): void {
    const start = this.#skipSpace();
    const key = this.#readString();
    if (key === undefined || !this.#consume(":")) {
      if (key !== undefined) this.#reportExpected("a colon");
      else this.#reportExpected("a key", "put keys in double quotes, and remove comments and any trailing comma");
      return;
    }
    const valueStart = this.#skipSpace();
    this.#parsed.readEntry(mapping, key, start, (): Value => this.#readDecimalComma() ?? this.#readValue());
    this.#parsed.addSpan(mapping, key, { start, valueStart, end: this.#offset });
  }

  #readArray(): Value[] {
    const items: Value[] = [];
    if (this.#consume("]")) return items;
    do this.#parsed.readItem(items, this.#skipSpace(), (): Value => this.#readValue());
    while (this.#consume(","));
    if (!this.#consume("]")) this.#reportExpected("a comma or ]");
    return items;
  }

  #readString(): string | undefined {
    const token = this.#match(STRING);
    if (token !== undefined) return JSON.parse(token);
    if (this.#text[this.#offset] === '"') this.#abort(BAD_STRING);
    return undefined;
  }

  /** JSON literals have the same types as YAML plain scalars. */
  #readLiteral(): Value {
    const start = this.#offset;
    const token = this.#match(LITERAL);
    if (token === undefined) return this.#reportExpected("a value");
    const result = parsePlainScalar(token);
    if (result.fault === undefined) {
      this.#parsed.checkUnquoted(token, start);
      return result.value;
    }
    this.#parsed.report({ ...result.fault, suggestion: "if it is text, put it in double quotes" }, start);
    return token;
  }

  /** In an object no digit can follow a comma, so `0,85` is reported as a number with a decimal comma. */
  #readDecimalComma(): string | undefined {
    const start = this.#offset;
    const token = this.#match(DECIMAL_COMMA);
    if (token !== undefined)
      this.#parsed.report({ kind: "syntax", message: "has a comma", suggestion: suggestNumberFix(token) }, start);
    return token;
  }

  #reportExpected(expected: string, suggestion?: string): null {
    const [rest = ""] = this.#text.slice(this.#offset).split("\n", 1);
    const message = `is not valid JSON: expected ${expected} before ${truncateText(rest.trimEnd()) || "the end of the file"}`;
    return this.#abort({ kind: "syntax", message, suggestion });
  }

  #abort(fault: Fault): null {
    this.#parsed.reportFatal(fault, this.#offset);
    this.#offset = this.#text.length;
    return null;
  }

  #consume(character: string): boolean {
    const found = this.#text[this.#skipSpace()] === character;
    if (found) this.#offset++;
    return found;
  }

  #skipSpace(): number {
    this.#match(SPACE);
    return this.#offset;
  }

  #match(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#offset;
    const token = pattern.exec(this.#text)?.[0];
    this.#offset += token?.length ?? 0;
    return token;
  }
}
