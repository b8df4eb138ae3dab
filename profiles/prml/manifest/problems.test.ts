import { expect, test } from "vitest";
import { catchManifestError, createYaml, FIELDS, getProblemKinds, parseManifestText, YAML } from "./fixtures.ts";
import { MAX_PROBLEMS } from "./problems.ts";
import { readManifest } from "./read.ts";

test.each([
  ["created_at: 2026-03-04T05:06:07Z", "unquoted-timestamp", 3, "'2026-03-04T05:06:07Z'"],
  ["created_at: '2026-02-30T05:06:07Z'", "bad-value", 3, "write it like"],
  ["comparator: >=", "syntax", 5, "quotes: '>='"],
  ["comparator: >", "syntax", 5, "quotes: '>'"],
  ["comparator: > # above", "syntax", 5, "quotes: '>'"],
  ["threshold: 0,75", "wrong-type", 6, "0.75"],
  ["threshold: 1,500", "wrong-type", 6, "1.500 or 1500"],
  ["threshold: '0.75'", "wrong-type", 6, "without quotes"],
  ["threshold: 75%", "wrong-type", 6, "omit the %"],
  ["threshold: -.75", "number-spelling", 6, "write -0.75"],
  ["  id: 0019", "number-spelling", 8, "'0019'"],
  ["  id: 19", "wrong-type", 8, "quotes"],
  ["  hash: <fill in>", "bad-value", 9, "SHA-256"],
  ["notes: |\n  one\n  two", "forbidden-character", 13, ">-"],
  ["notes: >\n  one", "forbidden-character", 13, ">-"],
  ["notes: see: this", "syntax", 13, "quote"],
  ["notes:", "wrong-type", 13, "omit it"],
  ["code: {id: 12e4567}", "non-finite", 13, "quotes: '12e4567'"],
  ["code: {id: !!int 010}", "number-spelling", 13, "without the tag"],
  ["code: !!set {a}", "tag", 13, "remove it"],
  ["code: {&key a: 1}", "anchor", 13, "in full"],
  ["code:\n  ids:\n  - a\n  - [b]", "nested-sequence", 16, "mapping"],
  ["metric_args: {tolerance: 0,01}", "non-string-key", 13, "0.01"],
  ["metric_arg: {}", "unknown-field", 13, "did you mean metric_args?"],
  ["owner: me", "unknown-field", 13, "under metric_args"],
  ["# hidden\u0085seed: 12", "forbidden-character", 13, "remove it"],
  ["---\nseed: 12", "syntax", 13, "one document per file"],
])("%j is one problem, with its line and its suggestion", (entry, kind, line, suggestion) => {
  const { code, problems } = catchManifestError(() => parseManifestText(createYaml(entry)));
  expect(code).toBe("invalid-manifest");
  expect(problems).toMatchObject([{ kind, line, mend: expect.stringContaining(suggestion) }]);
});

test.each(["\n", "\r\n"])("one run reports every problem, with lines that end in %j", (lineBreak) => {
  const text = createYaml(
    "created_at: 2026-03-04T05:06:07Z",
    "comparator: >=",
    "threshold: 0,75",
    "  hash: TODO",
    "notes: |\n  one\n  two",
    "code: {id: 12e4567}",
  ).replace("seed", "sede");
  expect(catchManifestError(() => parseManifestText(text.replaceAll("\n", lineBreak))).message.split("\n")).toEqual([
    "claim.yaml:3: created_at is an unquoted date; put it in quotes: '2026-03-04T05:06:07Z'",
    "claim.yaml:5: comparator is an unquoted >=, which starts a block of text in YAML; put it in quotes: '>='",
    'claim.yaml:6: threshold is the string "0,75", but must be a number; use a decimal point: 0.75',
    `claim.yaml:9: dataset.hash is "TODO", but must be 64 lowercase hex digits; use the dataset's SHA-256, as sha256sum prints it`,
    "claim.yaml:10: sede is not a PRML field; did you mean seed?",
    "claim.yaml:13: notes contains a line break (U+000A); keep it on one line, or in YAML fold it with >- and no blank lines",
    "claim.yaml:16: code.id is 12e4567, which reads as a number that is not finite; if it is text, put it in quotes: '12e4567'",
  ]);
});

test("a misspelled key is reported even when its value is wrong too", () => {
  expect(getProblemKinds(() => parseManifestText(YAML.replace("threshold: 0.75", "treshold: .75")))).toEqual([
    "unknown-field",
    "number-spelling",
  ]);
});

test("a missing field is located at its parent entry", () => {
  const { problems } = catchManifestError(() =>
    parseManifestText(YAML.replace("  id: riddles\n", "").replace("seed: 11\n", "")),
  );
  expect(problems.map(({ kind, path, line }) => [kind, path, line])).toEqual([
    ["missing-field", "dataset.id", 7],
    ["missing-field", "seed", undefined],
  ]);
});

test("a syntax error is reported with earlier problems, and later ones are omitted", () => {
  expect(
    catchManifestError(() => parseManifestText(createYaml("version: '1'", "metric: 'open"))).problems,
  ).toMatchObject([{ path: "version", line: 1 }, { kind: "syntax" }]);
});

test.each([
  ["a decimal comma", "0.75", "0,75", 7, "decimal point: 0.75"],
  ["a byte-order mark", "{", "\uFEFF{", 1, "without BOM"],
  ["a missing comma", "11,", "11", 13, "expected a comma"],
  ["a trailing comma", /\n}$/, ",\n}", 16, "trailing comma"],
  ["a Windows path", "riddles", "C:\\data", 9, "backslash"],
  ["a leading zero", ": 11", ": 011", 12, "not valid JSON"],
  ["a missing closing brace", /}$/, "", 16, "the end of the file"],
])("JSON with %s is one problem", (_, from, to, line, expectedText) => {
  const { problems, message } = catchManifestError(() =>
    parseManifestText(JSON.stringify(FIELDS, null, 2).replace(from, to), "claim.json"),
  );
  expect(problems).toMatchObject([{ kind: "syntax", line }]);
  expect(message).toContain(expectedText);
});

test("a syntax error shows its line, with non-printing characters escaped", () => {
  const { message } = catchManifestError(() => parseManifestText(YAML.replace("seed: ", "seed:\u00A0")));
  expect(message).toContain('claim.yaml:10: the manifest is not valid YAML at "seed:<U+00A0>11"');
});

test("bytes that are not UTF-8 are rejected", () => {
  for (const bytes of [Buffer.from(`\uFEFF${YAML}`, "utf16le"), Buffer.from(createYaml("notes: é"), "latin1")]) {
    expect(getProblemKinds(() => readManifest(bytes))).toEqual(["encoding"]);
  }
});

test("no control or bidi character of the input reaches the terminal", () => {
  const { message } = catchManifestError(() =>
    parseManifestText(createYaml("version: a\u202Eb", '"\\e[2J": 1'), "a\nb.yaml"),
  );
  expect(message).toContain('a<U+000A>b.yaml:1: version is "a<U+202E>b"');
  expect(message).toContain("forbidden character U+001B");
  expect(message).toMatch(/^[ -~\n]+$/);
});

test("a message stays short for any number of problems", () => {
  const keys = Array.from({ length: 200 }, (_, index) => `${"k".repeat(500)}${index}: ${"0".repeat(500)}\n`);
  const { message, problems } = catchManifestError(() => parseManifestText(YAML + keys.join("")));
  expect(problems).toHaveLength(MAX_PROBLEMS);
  expect(message).toMatch(/more problems follow these 50$/);
  expect(message.length).toBeLessThan(20_000);
});
