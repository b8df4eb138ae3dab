import { emitCanonical } from "./emit.ts";
import { createManifest, MANIFEST_TOO_LARGE, MAX_MANIFEST_BYTES, type Manifest } from "./manifest.ts";
import { OffsetIndex } from "./parse-result.ts";
import { createManifestError, type LocatedFault, type ManifestError } from "./problems.ts";
import { quoteLine } from "./quoting.ts";
import { decodeManifestText } from "./text.ts";
import { TOO_DEEP, validateManifest } from "./validate.ts";
import { MAX_DEPTH, type Mapping, type Value } from "./value.ts";

/**
 * Parses `bytes` as a manifest in canonical form and returns it. Throws `ManifestError` if it is invalid or not
 * canonical. A YAML parser cannot be used: canonical form leaves the string `1e5` unquoted, whereas `1e5` in a source
 * document is a float (PRML §4.4).
 */
export function readCanonical(bytes: Uint8Array): Manifest {
  if (bytes.length > MAX_MANIFEST_BYTES) throw createManifestError([MANIFEST_TOO_LARGE]);
  const text = decodeManifestText(bytes);
  const fields = new LineReader(text).read();

  // This comparison enforces canonical form, so `LineReader` does not need to check key order or scalar format.
  const canonical = emitCanonical(fields);
  if (canonical !== text) throw createMismatchError(text, canonical);

  const faults = validateManifest(fields, false);
  if (faults.length > 0) throw createLocatedError(faults, text);
  return createManifest(fields, bytes);
}

/** Parses `text` again to locate `faults`, so that parsing valid input needs no offset tracking. */
function createLocatedError(faults: LocatedFault[], text: string): ManifestError {
  const offsets = new OffsetIndex();
  const root = new LineReader(text, offsets).read();
  const located = faults.map((fault: LocatedFault): LocatedFault => offsets.locate(root, fault));
  return createManifestError(located, undefined, text);
}

function createMismatchError(text: string, canonical: string): ManifestError {
  let offset = 0;
  while (text[offset] === canonical[offset]) offset++;
  return createNotCanonicalError(text, offset);
}

function createNotCanonicalError(text: string, offset: number): ManifestError {
  const location = text.includes("\r\n") ? "its CRLF line endings" : quoteLine(text, offset);
  const message = `departs from canonical form at ${location}`;
  const suggestion = "send the manifest's canonical bytes (PRML §4)";
  return createManifestError([{ kind: "not-canonical", path: [], offset, message, suggestion }], undefined, text);
}

const INTEGER = /^-?(?:0|[1-9]\d*)$/;
const FLOAT = /^-?\d+\.\d+(?:e[-+]\d+)?$/;

/** Recursive descent over the layout of PRML §4.1, one line at a time. */
class LineReader {
  readonly #text: string;
  readonly #offsets: OffsetIndex | undefined;
  /** The offset of the next unread line. */
  #offset = 0;

  constructor(text: string, offsets?: OffsetIndex) {
    this.#text = text;
    this.#offsets = offsets;
  }

  read(): Mapping {
    const root = this.#readMapping("", 1);
    if (this.#offset < this.#text.length) throw createNotCanonicalError(this.#text, this.#offset);
    return root;
  }

  /** Precondition: the first entry's line starts with `indent`, or with a sequence dash of the same width. */
  #readMapping(indent: string, depth: number): Mapping {
    if (depth > MAX_DEPTH)
      throw createManifestError([{ ...TOO_DEEP, path: [], offset: this.#offset }], undefined, this.#text);
    const mapping: Mapping = new Map();
    do {
      const line = this.#peekLine(indent.length);
      const colon = findKeyEnd(line);
      if (colon < 0) throw createNotCanonicalError(this.#text, this.#offset);
      const key = unquote(line.slice(0, colon));
      this.#offsets?.add(mapping, key, this.#offset);
      this.#offset += indent.length + line.length + 1;
      mapping.set(
        key,
        colon + 1 < line.length ? parseScalar(line.slice(colon + 2)) : this.#readBlock(indent, depth + 1),
      );
    } while (this.#nextLineStartsWith(indent));
    return mapping;
  }

  /** Reads the mapping or sequence that follows a key with no inline value. */
  #readBlock(indent: string, depth: number): Value {
    const childIndent = `${indent}  `;
    if (this.#nextLineStartsWith(childIndent)) return this.#readMapping(childIndent, depth);
    const dash = `${indent}- `;
    const items: Value[] = [];
    while (this.#nextLineStartsWith(dash)) {
      const line = this.#peekLine(dash.length);
      this.#offsets?.add(items, items.length, this.#offset);
      if (findKeyEnd(line) >= 0) {
        items.push(this.#readMapping(childIndent, depth + 1));
      } else {
        items.push(parseScalar(line));
        this.#offset += dash.length + line.length + 1;
      }
    }
    return items;
  }

  #nextLineStartsWith(prefix: string): boolean {
    return this.#offset < this.#text.length && this.#text.startsWith(prefix, this.#offset);
  }

  #peekLine(columns: number): string {
    const end = this.#text.indexOf("\n", this.#offset);
    if (end < 0) throw createNotCanonicalError(this.#text, this.#offset);
    return this.#text.slice(this.#offset + columns, end);
  }
}

/** Returns the index of the colon that ends the key in `line`, or -1 if it has no key. */
function findKeyEnd(line: string): number {
  if (line[0] === "'") {
    let closing = line.indexOf("'", 1);
    while (closing > 0 && line[closing + 1] === "'") closing = line.indexOf("'", closing + 2);
    return line[closing + 1] === ":" ? closing + 1 : -1;
  }
  const colon = line.indexOf(": ");
  return colon < 0 && line.endsWith(":") ? line.length - 1 : colon;
}

function unquote(token: string): string {
  return token[0] === "'" ? token.slice(1, -1).replaceAll("''", "'") : token;
}

/**
 * A non-canonical number such as `010` is parsed as a string, so it is re-emitted in quotes and fails the comparison.
 */
function parseScalar(token: string): Value {
  if (token === "null") return null;
  if (token === "true" || token === "false") return token === "true";
  if (token === "{}") return new Map();
  if (token === "[]") return [];
  if (INTEGER.test(token)) return BigInt(token);
  return FLOAT.test(token) ? Number(token) : unquote(token);
}
