import * as fc from "fast-check";
import { expect, test } from "vitest";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { readCanonical } from "./canonical-reader.ts";
import {
  catchManifestError,
  createYaml,
  decodeText,
  FIELDS,
  getProblemKinds,
  parseManifestText,
  YAML,
} from "./fixtures.ts";
import { MAX_MANIFEST_BYTES, type Manifest } from "./manifest.ts";
import { ManifestError } from "./problems.ts";
import { MAX_SOURCE_BYTES, readManifest } from "./read.ts";

const NESTED_YAML = createYaml("code: {ids: [a, 1, 2.5e-8, {b: 'it''s: x', c: [{}]}], d: null}");

const syntaxTokens = fc.constantFrom(
  ..."\n\r\t -?:,[]{}#&*!|>'\"%\\.0e\0\u0085\uFEFFé",
  ": ",
  "- ",
  "!!int ",
  "\n---\n",
  "",
);

function generateMutations(text: string): fc.Arbitrary<Uint8Array> {
  const edits = fc.array(fc.tuple(fc.nat(text.length), fc.nat(3), syntaxTokens), { minLength: 1, maxLength: 4 });
  const mutated = edits.map((splices) =>
    splices.reduce(
      (result, [offset, deleteCount, inserted]) =>
        result.slice(0, offset) + inserted + result.slice(offset + deleteCount),
      text,
    ),
  );
  return fc.oneof(
    { arbitrary: mutated.map(encodeUtf8), weight: 8 },
    fc.string({ unit: syntaxTokens }).map(encodeUtf8),
    fc.uint8Array(),
  );
}

test.each<[string, string, (bytes: Uint8Array) => Manifest]>([
  ["canonical bytes", decodeText(parseManifestText(NESTED_YAML).canonical), readCanonical],
  ["YAML", NESTED_YAML, readManifest],
  ["JSON", JSON.stringify({ ...FIELDS, code: { a: [1, {}] } }), (bytes) => readManifest(bytes, { name: "a.json" })],
])(
  "reading mutated %s throws a ManifestError, or returns a manifest that the service accepts",
  async (_, text, parseBytes) => {
    await fc.assert(
      fc.property(generateMutations(text), (bytes) => {
        let manifest: Manifest;
        try {
          manifest = parseBytes(bytes);
        } catch (error) {
          expect(error).toBeInstanceOf(ManifestError);
          return;
        }
        expect(readCanonical(manifest.canonical)).toEqual(manifest);
      }),
      { numRuns: 2000 },
    );
  },
);

test("JSON is well-formed exactly when JSON.parse accepts it", async () => {
  await fc.assert(
    fc.property(generateMutations(JSON.stringify({ a: [1.5, -2, "\n", { b: null }, true] })), (bytes) => {
      const kinds = getProblemKinds(() => readManifest(bytes, { name: "a.json" }));
      fc.pre(!kinds.includes("encoding"));
      const parseExpectation = expect(() => JSON.parse(decodeText(bytes)));
      (kinds.includes("syntax") ? parseExpectation : parseExpectation.not).toThrow();
    }),
    { numRuns: 2000 },
  );
});

test.each([
  ["[", "yaml"],
  ["{a: ", "yaml"],
  ["[a: ", "yaml"],
  ["- ", "yaml"],
  ["? ", "yaml"],
  ["a: ", "yaml"],
  ["[", "json"],
  ['{"a":', "json"],
])("a file that repeats %j exceeds the depth limit as %s", (unit, format) => {
  const text = unit.repeat(MAX_SOURCE_BYTES / unit.length);
  expect(getProblemKinds(() => parseManifestText(text, `claim.${format}`))).toEqual(["too-deep"]);
});

test.each([",", "]", "&a *a ", "a: 1, ", '"'])(
  "a flow mapping that repeats %j is rejected with a short message",
  (unit) => {
    const text = createYaml(`code: {${unit.repeat(MAX_MANIFEST_BYTES / unit.length)}}`);
    expect(catchManifestError(() => parseManifestText(text)).message.length).toBeLessThan(10_000);
  },
);

test.each(["yaml", "json"])("%s has a maximum nesting depth of 100", (format) => {
  const createNestedJson = (depth: number) =>
    JSON.stringify({ ...FIELDS, code: 0 }).replace(/0}$/, `${'{"a":'.repeat(depth - 1)}1${"}".repeat(depth)}`);
  expect(parseManifestText(createNestedJson(100), `claim.${format}`).metric).toBe("exact_match");
  expect(getProblemKinds(() => parseManifestText(createNestedJson(101), `claim.${format}`))).toEqual(["too-deep"]);
});

test("the file and its canonical bytes each have a limit", () => {
  const padded = YAML.padEnd(MAX_SOURCE_BYTES, "#");
  expect(parseManifestText(padded).digest).toBe(parseManifestText(YAML).digest);
  expect(catchManifestError(() => parseManifestText(`${padded}#`)).code).toBe("too-large");

  const capacity = MAX_MANIFEST_BYTES - parseManifestText(createYaml("code: {a: é}")).canonical.length;
  const readPadded = (length: number) => parseManifestText(createYaml(`code: {a: é${"x".repeat(length)}}`));
  expect(readPadded(capacity).canonical).toHaveLength(MAX_MANIFEST_BYTES);
  expect(catchManifestError(() => readPadded(capacity + 1)).code).toBe("too-large");
});
