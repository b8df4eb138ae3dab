import { resemblesCommitId } from "./numbers.ts";
import { type Fault, type LocatedFault, MAX_PROBLEMS } from "./problems.ts";
import { truncateText } from "./quoting.ts";
import type { Mapping, PathSegment, Value } from "./value.ts";
import { type Collection, getChild, isCollection } from "./value.ts";

/** The offsets of an entry in the text, from the start of its key to the end of its value. */
export interface Span {
  readonly start: number;
  readonly valueStart: number;
  readonly end: number;
}

/** The result of parsing a source document (PRML §3). Parsers recover from errors where possible, to report all. */
export class ParseResult {
  root: Value = null;
  isJson = false;
  /** The mappings that are written between braces, as all are in JSON. */
  readonly flowMappings: Set<Mapping> = new Set();
  /** The first fatal syntax error, if any. The tree is unreliable after its offset. */
  fatalFault: (LocatedFault & { readonly offset: number }) | undefined;
  readonly spans: Map<Mapping, Map<string, Span>> = new Map();
  readonly offsets: OffsetIndex = new OffsetIndex();
  readonly faults: LocatedFault[] = [];
  /** Valid but ambiguous scalars. Only a new revision is rejected for these. */
  readonly ambiguities: LocatedFault[] = [];
  /** The path of the value being read. */
  readonly path: PathSegment[] = [];

  report(fault: Fault, offset: number): void {
    if (this.faults.length <= MAX_PROBLEMS) this.faults.push({ ...fault, path: [...this.path], offset });
  }

  /** Records an unquoted scalar that reads as a float although it is spelled like a commit id. */
  checkUnquoted(text: string, offset: number): void {
    if (!resemblesCommitId(text, this.path) || this.ambiguities.length > MAX_PROBLEMS) return;
    const message = `is ${truncateText(text)}, which looks like a commit id but reads as the number ${Number(text)}`;
    const suggestion = `write "${truncateText(text)}" in quotes, or ${truncateText(text.replace("e", "e+"))} if it is a number`;
    this.ambiguities.push({ kind: "number-spelling", message, suggestion, path: [...this.path], offset });
  }

  addSpan(mapping: Mapping, key: string, span: Span): void {
    this.spans.set(mapping, (this.spans.get(mapping) ?? new Map<string, Span>()).set(key, span));
  }

  /** Records a fatal syntax error. Only the one with the lowest offset is kept. */
  reportFatal(fault: Fault, offset: number): void {
    if (this.fatalFault === undefined || offset < this.fatalFault.offset)
      this.fatalFault = { ...fault, path: [], offset };
  }

  readItem(items: Value[], offset: number, readValue: () => Value): void {
    this.offsets.add(items, items.length, offset);
    this.path.push(items.length);
    items.push(readValue());
    this.path.pop();
  }

  readEntry(mapping: Mapping, key: string, offset: number, readValue: () => Value): void {
    this.path.push(key);
    if (mapping.has(key))
      this.report({ kind: "duplicate-key", message: "is given twice", suggestion: "keep one" }, offset);
    this.offsets.add(mapping, key, offset);
    mapping.set(key, readValue());
    this.path.pop();
  }
}

/** The source offset of each entry and item of a parsed tree. It is separate so that the tree stays plain data. */
export class OffsetIndex {
  readonly #offsets: Map<Collection, Map<PathSegment, number>> = new Map();

  add(collection: Collection, segment: PathSegment, offset: number): void {
    const offsets = this.#offsets.get(collection) ?? new Map<PathSegment, number>();
    this.#offsets.set(collection, offsets.set(segment, offset));
  }

  /** Returns `fault` with the offset of its path or, for a missing field, of the parent entry. */
  locate(root: Value, fault: LocatedFault): LocatedFault {
    let offset: number | undefined;
    let value: Value | undefined = root;
    for (const segment of fault.path) {
      if (isCollection(value)) offset = this.#offsets.get(value)?.get(segment) ?? offset;
      value = getChild(value, segment);
    }
    return { ...fault, offset };
  }
}
