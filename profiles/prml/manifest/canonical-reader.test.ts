import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { readCanonical } from "./canonical-reader.ts";
import { emitCanonical } from "./emit.ts";
import {
  CLAIM_ID,
  catchManifestError,
  createYaml,
  decodeText,
  getProblemKinds,
  HASH,
  parseManifestText,
  YAML,
} from "./fixtures.ts";
import { MAX_MANIFEST_BYTES } from "./manifest.ts";
import { findTextFault } from "./text.ts";
import type { Mapping, Value } from "./value.ts";

const CANONICAL = decodeText(parseManifestText(YAML).canonical);
const encodeWithCodeBlock = (block: string) =>
  encodeUtf8(CANONICAL.replace("comparator:", () => `code:\n${block}comparator:`));

test("returns the fields that verdicts and histories need", () => {
  const { canonical } = parseManifestText(createYaml("metric_args: {tolerance: 2}", `prior_hash: ${"AB".repeat(32)}`));
  expect(readCanonical(canonical)).toMatchObject({
    canonical,
    claimId: CLAIM_ID,
    createdAt: "2026-03-04T05:06:07Z",
    createdAtMs: Date.UTC(2026, 2, 4, 5, 6, 7),
    metric: "exact_match",
    comparator: ">=",
    threshold: 0.75,
    tolerance: 2,
    dataset: { id: "riddles", hash: HASH },
    priorHash: "ab".repeat(32),
  });
  expect(readCanonical(encodeUtf8(CANONICAL))).toMatchObject({ tolerance: 1e-9, priorHash: undefined });
});

test("parses any output of the emitter", async () => {
  const specialTokens = fc.constantFrom(..."-?:#' .019e+_x[]{}é😀", "null", "true", "- ", ": ", "''");
  const string = fc.oneof(fc.string({ unit: specialTokens, maxLength: 5 }), fc.string({ unit: "binary" }));
  const text = string.filter((candidate) => findTextFault(candidate) === undefined);
  const float = fc.double({ noNaN: true, noDefaultInfinity: true });
  const { mapping } = fc.letrec<{ item: Value; mapping: Mapping }>((tie) => ({
    item: fc.oneof({ maxDepth: 3 }, text, fc.constantFrom(null, true, false), fc.bigInt(), float, tie("mapping")),
    mapping: fc.map(text, fc.oneof(tie("item"), fc.array(tie("item"), { maxLength: 3 })), { maxKeys: 4 }),
  }));
  const base = parseManifestText(YAML).fields;
  await fc.assert(
    fc.property(mapping, float, (code, threshold) => {
      const fields = new Map(base).set("code", code).set("threshold", threshold);
      expect(readCanonical(encodeUtf8(emitCanonical(fields))).fields).toEqual(fields);
    }),
    { numRuns: 1000 },
  );
});

test.each<[string, string, number]>([
  ["CRLF", CANONICAL.replaceAll("\n", "\r\n"), 4],
  ["a byte-order mark", `\uFEFF${CANONICAL}`, 1],
  ["no final newline", CANONICAL.slice(0, -1), 12],
  ["a blank line", `${CANONICAL}\n`, 13],
  ["a comment", `# mine\n${CANONICAL}`, 1],
  ["keys out of order", YAML, 1],
  ["a repeated key", `${CANONICAL}version: prml/0.1\n`, 13],
  ["double quotes", CANONICAL.replace("'>='", '">="'), 2],
  ["unnecessary quotes", CANONICAL.replace("riddles", "'riddles'"), 6],
  ["a trailing space", CANONICAL.replace("riddles", "riddles "), 6],
  ["a wider indent", CANONICAL.replace("  id: lab", "    id: lab"), 9],
  ["a trailing zero", CANONICAL.replace("0.75", "0.750"), 11],
  ["an integer threshold in v0.1", CANONICAL.replace("0.75", "1"), 11],
  ["an overflowing float", CANONICAL.replace("0.75", "1.0e+999"), 11],
  ["a leading zero", CANONICAL.replace("seed: 11", "seed: 011"), 10],
  ["empty input", "", 1],
])("rejects %s", (_, text, line) => {
  expect(catchManifestError(() => readCanonical(encodeUtf8(text))).problems).toMatchObject([
    { kind: "not-canonical", line },
  ]);
});

test("lists every problem of canonical bytes that are not a valid manifest, with its line", () => {
  const text = CANONICAL.replace(HASH, "none").replace("seed: 11", "seed: -1");
  expect(catchManifestError(() => readCanonical(encodeUtf8(text))).problems).toMatchObject([
    { path: "dataset.hash", line: 5 },
    { path: "seed", line: 10 },
  ]);
});

describe("at the limits", () => {
  const createNestedBlock = (levels: number, leaf: string) =>
    Array.from(
      { length: levels },
      (_, index) => `${"  ".repeat(index + 1)}a:${index + 1 < levels ? "" : ` ${leaf}`}\n`,
    ).join("");

  test("the maximum nesting depth is 100, including empty collections", () => {
    expect(readCanonical(encodeWithCodeBlock(createNestedBlock(99, "1"))).metric).toBe("exact_match");
    for (const block of [createNestedBlock(99, "{}"), createNestedBlock(100, "1"), createNestedBlock(240, "1")]) {
      expect(getProblemKinds(() => readCanonical(encodeWithCodeBlock(block)))).toEqual(["too-deep"]);
    }
  });

  test("accepts MAX_MANIFEST_BYTES bytes, and rejects one more", () => {
    const digits = "7".repeat(MAX_MANIFEST_BYTES - encodeWithCodeBlock("  a: \n").length);
    expect(readCanonical(encodeWithCodeBlock(`  a: ${digits}\n`)).canonical).toHaveLength(MAX_MANIFEST_BYTES);
    expect(catchManifestError(() => readCanonical(encodeWithCodeBlock(`  a: ${digits}7\n`))).code).toBe("too-large");
  });

  test("detects an NFC violation at any offset in a long string", () => {
    const faults = ["x\u0301\u0323", "x\u{1D16D}\u{1D165}", `a${"\u0316".repeat(200)}\u0301`];
    for (const fault of [...faults, `x${"\u0301\u0323".repeat(15_000)}`]) {
      for (let offset = 50; offset < 70; offset++) {
        expect(
          getProblemKinds(() => readCanonical(encodeWithCodeBlock(`  a: ${"z".repeat(offset)}${fault}\n`))),
        ).toEqual(["not-nfc"]);
      }
    }
    expect(findTextFault("é😀".repeat(100))).toBeUndefined();
  });
});
