import { isAlias, isMap, isPair, isScalar, type Pair, type ParsedNode, type Scalar } from "yaml";
import { parseNumber, suggestNumberFix } from "./numbers.ts";
import { ParseResult } from "./parse-result.ts";
import { parsePlainScalar, type ScalarResult, suggestQuoting } from "./plain-scalar.ts";
import type { Fault } from "./problems.ts";
import { truncateText } from "./quoting.ts";
import type { Mapping, Value } from "./value.ts";
import { composeYaml, createSyntaxFault } from "./yaml-syntax.ts";

type Entry = Pair<ParsedNode, ParsedNode | null>;

const CORE_TAG = "tag:yaml.org,2002:";
const ANCHOR: Fault = {
  kind: "anchor",
  message: "uses an anchor or alias",
  suggestion: "write each value out in full",
};

/** Parses YAML 1.2 syntax with the scalar types of PRML §3. */
export function parseYaml(text: string): ParseResult {
  const parsed = new ParseResult();
  const document = composeYaml(text, parsed);
  if (document === undefined) return parsed;

  const builder = new TreeBuilder(text, parsed);
  parsed.root = builder.readValue(document.contents);
  const error = document.errors.find(({ pos: [offset] }): boolean => !builder.reportedOffsets.has(offset));
  if (error !== undefined) parsed.reportFatal(createSyntaxFault(error, text), error.pos[0]);
  return parsed;
}

class TreeBuilder {
  /** Offsets of `yaml` library errors for which a more specific fault has been reported. */
  readonly reportedOffsets: Set<number> = new Set();
  readonly #text: string;
  readonly #parsed: ParseResult;

  constructor(text: string, parsed: ParseResult) {
    this.#text = text;
    this.#parsed = parsed;
  }

  readValue(node: ParsedNode | null): Value {
    if (node === null) return null;
    const [offset] = node.range;
    if (isAlias(node) || node.anchor !== undefined) this.#parsed.report(ANCHOR, offset);
    if (isAlias(node)) return null;
    if (isScalar(node)) return this.#readScalarNode(node);
    if (node.tag !== undefined) this.#parsed.report(createTagFault(node.tag), offset);
    if (isMap(node)) return this.#readMapping(node.items, node.flow === true);

    const items: Value[] = [];
    for (const item of node.items as (ParsedNode | Entry)[]) {
      // The library produces bare pairs only in a tagged sequence, which is rejected above.
      if (!isPair(item)) this.#parsed.readItem(items, item.range[0], (): Value => this.readValue(item));
    }
    return items;
  }

  #readMapping(entries: Entry[], isFlow: boolean): Mapping {
    const mapping: Mapping = new Map();
    if (isFlow) this.#parsed.flowMappings.add(mapping);
    for (const entry of entries) {
      const key = this.#readKey(entry);
      if (key === undefined) continue;
      const [start, keyEnd] = entry.key.range;
      this.#parsed.readEntry(mapping, key, start, (): Value => this.readValue(entry.value));
      const [valueStart, end] = entry.value?.range ?? [keyEnd, keyEnd];
      this.#parsed.addSpan(mapping, key, { start, valueStart, end });
    }
    return mapping;
  }

  #readKey({ key, value }: Entry): string | undefined {
    const [start, end] = key.range;
    if (key.anchor !== undefined) this.#parsed.report(ANCHOR, start);
    const result = isScalar(key) ? readScalar(key) : undefined;
    if (result?.fault === undefined && typeof result?.value === "string") return result.value;

    const keyText = this.#text.slice(start, end);
    // Between braces, the comma in `{tolerance: 0,01}` starts a second entry, whose key is 01.
    const split = value === null ? /-?\d+,\d+$/.exec(this.#text.slice(Math.max(0, end - 40), end)) : null;
    const suggestion = split === null ? suggestQuoting(keyText) : suggestNumberFix(split[0]);
    const message = `has the key ${truncateText(keyText) || "(nothing)"}, which does not read as a string`;
    this.#parsed.report(isAlias(key) ? ANCHOR : { kind: "non-string-key", message, suggestion }, start);
    return undefined;
  }

  #readScalarNode(node: Scalar.Parsed): Value {
    const [start] = node.range;
    const comparator = this.#findUnquotedComparator(node);
    if (comparator !== undefined) {
      const message = `is an unquoted ${comparator}, which starts a block of text in YAML`;
      this.#parsed.report({ kind: "syntax", message, suggestion: suggestQuoting(comparator) }, start);
      this.reportedOffsets.add(start).add(start + 1);
      return comparator;
    }
    const result = readScalar(node);
    if (result.fault === undefined) {
      if (node.type === "PLAIN" && node.tag === undefined) this.#parsed.checkUnquoted(node.source, start);
      return result.value;
    }
    this.#parsed.report(result.fault, start);
    return node.source;
  }

  /**
   * Detects an unquoted comparator. `>=` is always a syntax error; `>` is an empty block scalar, which is an error only
   * as the value of `comparator`.
   */
  #findUnquotedComparator({ range: [start, end], source }: Scalar.Parsed): string | undefined {
    if (end > start && this.#text.startsWith(">=", start)) return ">=";
    const { path } = this.#parsed;
    const isComparator = path.length === 1 && path[0] === "comparator";
    return isComparator && this.#text[start] === ">" && (source === "" || source === ">") ? ">" : undefined;
  }
}

function readScalar({ tag, type, source }: Scalar.Parsed): ScalarResult {
  if (tag === undefined) return type === "PLAIN" ? parsePlainScalar(source) : { value: source };
  if (tag === `${CORE_TAG}str`) return { value: source };
  if (tag !== `${CORE_TAG}int` && tag !== `${CORE_TAG}float`) return { fault: createTagFault(tag) };

  const number = parseNumber(source);
  if (number !== undefined && tag === `${CORE_TAG}float`) return { value: Number(source) };
  if (typeof number === "bigint") return { value: number };
  const message = `is ${truncateText(source)}, which is not a plain decimal ${formatTag(tag)}`;
  return { fault: { kind: "number-spelling", message, suggestion: "write it as JSON would, without the tag" } };
}

function createTagFault(tag: string): Fault {
  const suggestion = "remove it: only !!str, !!int and !!float are allowed, on scalars";
  return { kind: "tag", message: `has the tag ${formatTag(tag)}`, suggestion };
}

function formatTag(tag: string): string {
  return truncateText(tag.replace(CORE_TAG, "!!"));
}
