import * as fc from "fast-check";
import { expect, test } from "vitest";
import { diffManifests } from "./diff.ts";
import { createYaml, HASH, parseManifestText } from "./fixtures.ts";

const diffEntries = (older: string[], newer: string[]) =>
  diffManifests(parseManifestText(createYaml(...older)), parseManifestText(createYaml(...newer))).map(
    ({ path, before, after }) => [path, before, after],
  );

test("lists changed, added and removed fields in canonical order and format", () => {
  const older = ["notes: draft", "code: {k: 1, ids: [a, b], 'a.b': x}"];
  const newer = ["threshold: 1", "comparator: <", "code: {k: 1.0, ids: [a], 'a.b': off}", "model: {id: m}"];
  expect(diffEntries(older, newer)).toEqual([
    ['code["a.b"]', "x", "'off'"],
    ["code.ids[1]", "b", undefined],
    ["code.k", "1", "1.0"],
    ["comparator", "'>='", "<"],
    ["model.id", undefined, "m"],
    ["notes", "draft", undefined],
    ["threshold", "0.75", "1.0"],
  ]);
});

test("omits prior_hash and created_at, but only at the root", () => {
  const newer = [`prior_hash: ${HASH}`, "created_at: '2027-01-01T00:00:00Z'", "code: {created_at: b}"];
  expect(diffEntries(["code: {created_at: a}"], newer)).toEqual([["code.created_at", "a", "b"]]);
});

test("is empty exactly when the digests are equal", async () => {
  const values = [
    "0",
    "0.0",
    "-0.0",
    "'0'",
    "null",
    "'null'",
    "{}",
    "'{}'",
    "[]",
    "[0]",
    "[{}]",
    "{'0': 0}",
    "{'': {}}",
  ];
  const entry = fc.constantFrom("code: {}", ...values.map((value) => `code: {a: ${value}}`));
  await fc.assert(
    fc.property(entry, entry, (a, b) => {
      expect(diffEntries([a], [b]).length === 0).toBe(
        parseManifestText(createYaml(a)).digest === parseManifestText(createYaml(b)).digest,
      );
    }),
    { numRuns: 500 },
  );
});
