// Edits one field of a source document in place. Comments, layout and every other byte are preserved.

import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { BeforehandError, tryOrUndefined } from "../../../src/util/errors.ts";
import { emitCanonical } from "./emit.ts";
import type { Span } from "./parse-result.ts";
import { formatSourceString } from "./plain-scalar.ts";
import { createManifestError } from "./problems.ts";
import { generateSalt, hasStrongSalt, SALT_PATH } from "./salt.ts";
import { type ReadOptions, readSource, type Source } from "./source.ts";
import { BOM } from "./text.ts";
import { validateManifest } from "./validate.ts";
import type { Mapping } from "./value.ts";

/** A root key, or a key of the mapping under a root key. */
type FieldPath = readonly [string] | readonly [string, string];

interface EditOptions extends Pick<ReadOptions, "name"> {
  /** The root key after which a new root entry is inserted, and whose layout it copies. */
  readonly after: string;
}

/** Replaces the text from `start` to `end`. */
interface Splice {
  readonly start: number;
  readonly end: number;
  readonly text: string;
}

/**
 * Sets the string at `path`, or removes it if `value` is undefined. A parent mapping is created when needed and
 * removed with its last entry. `value` must need no escaping in quotes, as digests, salts and timestamps do not.
 */
function editField(bytes: Uint8Array, path: FieldPath, value: string | undefined, options: EditOptions): Uint8Array {
  const { name, after } = options;
  const source = readSource(bytes, { name });
  const expected = emitCanonical(applyToFields(source.manifest.fields, path, value));
  if (expected === emitCanonical(source.manifest.fields)) return bytes;

  const { start, end, text } = new Editor(source, after).createSplice(path, value);
  const edited = encodeUtf8(source.text.slice(0, start) + text + source.text.slice(end));
  // `Editor` does not handle every YAML layout, so the result is parsed again and compared.
  if (tryOrUndefined(() => emitCanonical(readSource(edited, { name }).manifest.fields)) === expected) return edited;
  throw new BeforehandError(
    "usage",
    `cannot edit ${path.join(".")} in ${name ?? "the manifest"} without changing another field; write ${path[0]} as plain "key: value" lines, and check the size limits`,
  );
}

/** Returns a copy of `fields` with the edit applied. */
function applyToFields(fields: Mapping, [key, childKey]: FieldPath, value: string | undefined): Mapping {
  const edited = new Map(fields);
  if (childKey === undefined) {
    if (value === undefined) edited.delete(key);
    else edited.set(key, value);
    return edited;
  }
  const parent = (fields.get(key) ?? new Map()) as Mapping;
  if (value === undefined && !parent.has(childKey)) return edited;
  const editedParent = applyToFields(parent, [childKey], value);
  if (editedParent.size === 0) edited.delete(key);
  else edited.set(key, editedParent);
  return edited;
}

class Editor {
  readonly #text: string;
  readonly #parsed: Source["parsed"];
  readonly #root: Mapping;
  readonly #after: string;
  readonly #lineBreak: string;

  constructor({ text, parsed }: Source, after: string) {
    this.#text = text;
    this.#parsed = parsed;
    this.#root = parsed.root as Mapping;
    this.#after = after;
    this.#lineBreak = /\r\n|\r|\n/.exec(text)?.[0] ?? "\n";
  }

  createSplice([rootKey, childKey]: FieldPath, value: string | undefined): Splice {
    const root = this.#root;
    const mapping = childKey === undefined ? root : (root.get(rootKey) as Mapping | undefined);
    const key = childKey ?? rootKey;
    if (value === undefined) {
      return mapping && mapping.size > 1 ? this.#removeEntry(mapping, key) : this.#removeEntry(root, rootKey);
    }
    if (mapping?.has(key)) return this.#replaceValue(mapping, key, value);

    const template = this.#getSpan(root, this.#after);
    const entry = this.#formatEntry(template, key, quoteLike(this.#text[template.valueStart], value));
    if (mapping === root) return this.#insertEntry(root, this.#after, entry);
    if (mapping?.size) return this.#insertEntry(mapping, [...mapping.keys()].at(-1) as string, entry);
    if (mapping) {
      const start = this.#getSpan(root, rootKey).valueStart + "{".length;
      return { start, end: start, text: entry };
    }
    const parentEntry = this.#parsed.flowMappings.has(root)
      ? this.#formatEntry(template, rootKey, `{${entry}}`)
      : `${quoteLike(this.#text[template.start], rootKey)}:${this.#lineBreak}${this.#getIndent(template.start)}  ${entry}`;
    return this.#insertEntry(root, this.#after, parentEntry);
  }

  #replaceValue(mapping: Mapping, key: string, value: string): Splice {
    const { valueStart: start, end } = this.#getSpan(mapping, key);
    const firstCharacter = this.#text[start];
    const old = mapping.get(key);
    if ((firstCharacter === ">" || firstCharacter === "|") && typeof old === "string") {
      // A block scalar keeps its header and its line breaks.
      const oldStart = this.#text.lastIndexOf(old, end - old.length);
      return { start: oldStart, end: oldStart + old.length, text: value };
    }
    if (this.#parsed.isJson) return { start, end, text: quoteLike('"', value) };
    if (start < end) return { start, end, text: quoteLike(firstCharacter, value) };
    // The value is empty, as in `key:` or `key: # comment`.
    const colonEnd = this.#text.slice(0, start).trimEnd().length;
    return { start: colonEnd, end: colonEnd, text: ` ${formatSourceString(value)}` };
  }

  #insertEntry(mapping: Mapping, previousKey: string, entry: string): Splice {
    const { start, end } = this.#getSpan(mapping, previousKey);
    const [linePrefix, indent] = [this.#getLinePrefix(start), this.#getIndent(start)];
    if (this.#parsed.flowMappings.has(mapping)) {
      const separator =
        linePrefix === indent ? this.#lineBreak + indent : linePrefix.slice(linePrefix.trimEnd().length);
      return { start: end, end, text: `,${separator}${entry}` };
    }
    const lineEnd = this.#findLineEnd(end);
    return { start: lineEnd, end: lineEnd, text: this.#lineBreak + indent + entry };
  }

  /** Preserves comments on the entry's lines. */
  #removeEntry(mapping: Mapping, key: string): Splice {
    const span = this.#getSpan(mapping, key);
    const child = mapping.get(key);
    const isBlockParent = child instanceof Map && !this.#parsed.flowMappings.has(child);
    const { end } = isBlockParent ? this.#getSpan(child, [...child.keys()].at(-1) as string) : span;
    const valueEnd = this.#text.slice(0, end).trimEnd().length;
    const comments = this.#text.slice(span.start, valueEnd).match(/(?<=\s)#.*/g) ?? [];
    const text = comments.map((comment) => comment + this.#lineBreak + this.#getIndent(span.start)).join("");

    if (this.#parsed.flowMappings.has(mapping)) {
      const commaBefore = /,\s*$/.exec(this.#text.slice(0, span.start));
      const mayEndComment = commaBefore && !this.#parsed.isJson && /[\r\n]/.test(commaBefore[0]);
      const isInComment = mayEndComment && /(^|\s)#/.test(this.#getLinePrefix(commaBefore.index));
      if (commaBefore && !isInComment) return { start: commaBefore.index, end: valueEnd, text: text && ` ${text}` };
      // Without a comma of its own, the entry is the last one, and YAML allows a trailing comma.
      const commaAfter = /^((?:\s|#.*)*),\s*/.exec(this.#text.slice(valueEnd));
      const kept = commaAfter?.[1]?.trimStart() ?? "";
      return { start: span.start, end: valueEnd + (commaAfter?.[0].length ?? 0), text: text + kept };
    }
    const rest = /^[ \t]*(\r\n|\r|\n|$)?/.exec(this.#text.slice(valueEnd)) as RegExpExecArray;
    const keepsLine = text !== "" || rest[1] === undefined;
    if (keepsLine) return { start: span.start, end: valueEnd + rest[0].length - (rest[1]?.length ?? 0), text };
    return { start: span.start - this.#getLinePrefix(span.start).length, end: valueEnd + rest[0].length, text };
  }

  /** Formats `key: valueText` with the key quotes and the colon spacing of `template`. */
  #formatEntry(template: Span, key: string, valueText: string): string {
    const colon =
      /^["']?\w+["']?([ \t]*:[ \t]*)$/.exec(this.#text.slice(template.start, template.valueStart))?.[1] ?? ": ";
    return quoteLike(this.#text[template.start], key) + colon + valueText;
  }

  #getSpan(mapping: Mapping, key: string): Span {
    return this.#parsed.spans.get(mapping)?.get(key) as Span;
  }

  /** Returns the text between the start of the line and `offset`. */
  #getLinePrefix(offset: number): string {
    const before = this.#text.slice(0, offset);
    return before.slice(Math.max(before.lastIndexOf("\n"), before.lastIndexOf("\r")) + 1).replace(BOM, "");
  }

  #getIndent(offset: number): string {
    const linePrefix = this.#getLinePrefix(offset);
    return linePrefix.slice(0, linePrefix.length - linePrefix.trimStart().length);
  }

  /** Returns the end of the line on which the value that ends at `offset` ends, past any comment. */
  #findLineEnd(offset: number): number {
    const valueEnd = this.#text.slice(0, offset).trimEnd().length;
    return valueEnd + this.#text.slice(valueEnd).search(/[\r\n]|$/);
  }
}

/** Quotes `value` like a scalar whose first character is `firstCharacter`. */
function quoteLike(firstCharacter: string | undefined, value: string): string {
  return firstCharacter === '"' || firstCharacter === "'"
    ? firstCharacter + value + firstCharacter
    : formatSourceString(value);
}

/**
 * Returns the document `bytes` with a random `metric_args.beforehand_salt`; an existing strong salt is kept. Store the
 * result: it is the only preimage of its digest. Throws `ManifestError` if the document is invalid, or `usage` if its
 * layout cannot be edited.
 * @example await writeFile(name, sealManifest(await readFile(name), { name }));
 */
export function sealManifest(bytes: Uint8Array, options: Pick<ReadOptions, "name"> = {}): Uint8Array {
  return hasStrongSalt(readSource(bytes, options).manifest) ? bytes : setSalt(bytes, generateSalt(), options);
}

/** Sets `metric_args.beforehand_salt`, or removes it if `salt` is undefined, and keeps every other byte. */
export function setSalt(bytes: Uint8Array, salt: string | undefined, { name }: Pick<ReadOptions, "name">): Uint8Array {
  return editField(bytes, SALT_PATH, salt, { name, after: "metric" });
}

export interface Link {
  readonly priorHash: string;
  /** `YYYY-MM-DDTHH:MM:SSZ`. */
  readonly createdAt: string;
}

/**
 * Returns the document `bytes` as an amendment (PRML §6), with `prior_hash` and `created_at` set from `link` and every
 * other byte preserved. Throws `ManifestError` if either is invalid, or `usage` if the layout cannot be edited.
 */
export function relink(bytes: Uint8Array, link: Link, { name }: Pick<ReadOptions, "name"> = {}): Uint8Array {
  const linkFields = new Map([
    ["prior_hash", link.priorHash],
    ["created_at", link.createdAt],
  ]);
  const fields = new Map([...readSource(bytes, { name }).manifest.fields, ...linkFields]);
  const faults = validateManifest(fields, true).filter(({ path }) => linkFields.has(path[0] as string));
  if (faults.length > 0) throw createManifestError(faults, name);

  let edited = bytes;
  for (const [key, value] of linkFields) edited = editField(edited, [key], value, { name, after: "created_at" });
  return edited;
}
