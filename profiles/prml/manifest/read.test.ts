import { describe, expect, test } from "vitest";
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
import { getRoundTripWarning, readDisclosed, readManifest } from "./read.ts";

describe("the same manifest has one digest", () => {
  test.each([
    ["with CRLF", YAML.replaceAll("\n", "\r\n")],
    ["with CR", `# old Mac\n${YAML}`.replaceAll("\n", "\r")],
    ["with a byte-order mark", `\uFEFF${YAML}`],
    ["with a byte-order mark and an indented root", `\uFEFF${YAML.replace(/^(?=.)/gm, "  ")}`],
    ["with comments", `# mine\n${YAML.replaceAll("\n", " # why\n\n")}`],
    ["with markers and a directive", `%YAML 1.1\n---\n${YAML}...\n`],
    ["with tabs after its colons", YAML.replaceAll(": ", ":\t")],
    ["without a final newline", YAML.trimEnd()],
    [
      "in flow style",
      JSON.stringify(FIELDS)
        .replaceAll('":', '": ')
        .replace(/"([a-z_]+)"/g, "$1"),
    ],
    ["in other quotes", createYaml('comparator: "\\x3e="', "metric: 'exact_match'")],
    ["with a block scalar", createYaml("metric: >-\n  exact_match")],
    ["with the allowed tags", createYaml("metric: !!str exact_match", "seed: !!int '11'", "threshold: !!float 75e-2")],
    ["in another order", `seed: 11\n${YAML.replace("seed: 11\n", "")}`],
  ])("%s", (_, text) => {
    expect(parseManifestText(text).digest).toBe(parseManifestText(YAML).digest);
  });

  test.each(["", "  ", "\t"])("as JSON indented by %j", (indent) => {
    const json = JSON.stringify(FIELDS, null, indent).replaceAll("\n", "\r\n");
    expect(parseManifestText(json, "claim.JSON").digest).toBe(parseManifestText(YAML).digest);
  });
});

test.each([
  ["threshold: 3", "threshold: 3.0\n"],
  ["threshold: 3e-5", "threshold: 3.0e-05\n"],
  ["seed: 9007199254740993", "seed: 9007199254740993\n"],
  ["seed:", "seed: null\n"],
  ["metric_args: {cot: off, top_p: 1.0, x: {}}", "metric_args:\n  cot: 'off'\n  top_p: 1.0\n  x: {}\n"],
  ["code: {id: '4471e02'}", "code:\n  id: 4471e02\n"],
  ["  id: '0019'", "  id: 0019\n"],
  ["code: {a: !!float 1, b: TRUE, c: ~, <<: yes}", "code:\n  '<<': 'yes'\n  a: 1.0\n  b: true\n  c: null\n"],
  ["notes: >-\n  two\n  lines", "notes: two lines\n"],
  [`metric: ${"😀".repeat(256)}`, `metric: ${"😀".repeat(256)}\n`],
])("%j keeps its meaning in canonical form", (entry, expected) => {
  const manifest = parseManifestText(createYaml(entry));
  expect(decodeText(manifest.canonical)).toContain(expected);
  expect(readCanonical(manifest.canonical)).toEqual(manifest);
});

test("JSON keeps large integers, and distinguishes 1.0 from 1", () => {
  const json = JSON.stringify(FIELDS).replace('"seed":11', '"seed":9007199254740993,"code":{"a":[1,1.0,-0,"\\u00e9"]}');
  expect(parseManifestText(json, "claim.json")).toEqual(
    parseManifestText(createYaml("seed: 9007199254740993", "code: {a: [1, 1.0, 0, é]}")),
  );
});

test("an == claim takes its tolerance from metric_args, if that is a number", () => {
  const parseTolerance = (args: string) =>
    parseManifestText(createYaml("comparator: ==", `metric_args: ${args}`)).tolerance;
  expect(["{}", "{tolerance: 0}", "{tolerance: 1e-3}", "{tolerance: x}"].map(parseTolerance)).toEqual([
    1e-9, 0, 1e-3, 1e-9,
  ]);
});

test("only a new manifest must be dated in UTC and whole seconds", () => {
  const bytes = encodeUtf8(createYaml("created_at: '2026-03-04T07:06:07.5+02:00'"));
  expect(readManifest(bytes).createdAt).toBe("2026-03-04T07:06:07.5+02:00");
  expect(catchManifestError(() => readManifest(bytes, { isNewRevision: true })).problems).toMatchObject([
    { kind: "bad-value", line: 3, mend: "write '2026-03-04T05:06:07Z'" },
  ]);
});

describe("a disclosed file", () => {
  const readDigests = (bytes: Uint8Array) => readDisclosed(bytes).map(({ digest }) => digest);

  test("normally has one valid parse", () => {
    const { canonical, digest } = parseManifestText(YAML);
    expect([readDigests(encodeUtf8(YAML)), readDigests(canonical)]).toEqual([[digest], [digest]]);
  });

  test("has two valid parses when its canonical bytes parse differently as YAML", () => {
    const asText = parseManifestText(createYaml("code: {id: '4471e02'}"));
    const asNumber = parseManifestText(createYaml("code: {id: 4471e02}"));
    expect(readDigests(asText.canonical)).toEqual([asText.digest, asNumber.digest]);
  });

  test("is accepted when only the canonical reader can parse it", () => {
    const { canonical, digest } = parseManifestText(createYaml("  id: '0019'"));
    expect(readDigests(canonical)).toEqual([digest]);
  });

  test("throws the source document's error when no parse is valid", () => {
    expect(getProblemKinds(() => readDisclosed(encodeUtf8(createYaml("seed: 010"))))).toEqual(["number-spelling"]);
  });
});

test("getRoundTripWarning reports canonical bytes that do not round-trip", () => {
  expect(getRoundTripWarning(parseManifestText(createYaml("code: {id: '4471', at: '1.5'}")))).toBeUndefined();
  expect(getRoundTripWarning(parseManifestText(createYaml("code: {id: '4471e02'}")))).toContain('"4471e02" at code.id');
  expect(getRoundTripWarning(parseManifestText(createYaml("code: {ids: [{'089': a}]}")))).toContain(
    '"089" at code.ids[0]',
  );
});
