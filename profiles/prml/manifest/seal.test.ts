import * as fc from "fast-check";
import { expect, test } from "vitest";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { diffManifests } from "./diff.ts";
import { sealManifest, setSalt } from "./edit.ts";
import { CLAIM_ID, createYaml, decodeText, FIELDS, parseManifestText, YAML } from "./fixtures.ts";
import { findNewRevisionProblems } from "./read.ts";
import { generateSalt, getSalt, hasStrongSalt } from "./salt.ts";

const SALT = "9f3c71e8a0b54d26c8e17b04f5a2d963";
const OTHER_SALT = "4be07a91c53fd8260e9b17c4a8f35d72";

const editSalt = (text, salt, name = "claim.yaml") => decodeText(setSalt(encodeUtf8(text), salt, { name }));
const findProblems = (...entries) =>
  findNewRevisionProblems(encodeUtf8(createYaml(...entries)), { name: "claim.yaml" });

test.each([
  ["metric_args: {}", `metric_args: {beforehand_salt: ${SALT}}`],
  ["metric_args: { k: 1 } # why", `metric_args: { k: 1, beforehand_salt: ${SALT} } # why`],
  ["metric_args:\n    k: 1 # why", `metric_args:\n    k: 1 # why\n    beforehand_salt: ${SALT}`],
  ["metric_args:\n  k:\n  - 1", `metric_args:\n  k:\n  - 1\n  beforehand_salt: ${SALT}`],
  ["metric_args:\n  beforehand_salt: 'TODO'", `metric_args:\n  beforehand_salt: '${SALT}'`],
  ["metric_args:\n  beforehand_salt:", `metric_args:\n  beforehand_salt: ${SALT}`],
  ["metric_args:\n  beforehand_salt: # fill in", `metric_args:\n  beforehand_salt: ${SALT} # fill in`],
])("sets the salt in %j", (before, after) => {
  expect(editSalt(createYaml(before), SALT)).toBe(createYaml(after));
});

test.each([
  [`metric_args:\n  beforehand_salt: ${SALT} # secret\n`, "# secret\n"],
  [`metric_args: # why\n  beforehand_salt: ${SALT}\n`, "# why\n\n"],
  [`metric_args:\n  beforehand_salt: ${SALT}\n  k: 1\n`, "metric_args:\n  k: 1\n"],
  [`metric_args: {beforehand_salt: ${SALT}, k: 1}\n`, "metric_args: {k: 1}\n"],
])("removes the salt from %j and keeps its comments", (before, after) => {
  expect(editSalt(YAML + before, undefined)).toBe(YAML + after);
});

test("rejects a layout that it cannot edit", () => {
  expect(() => editSalt(`${YAML}? metric_args\n: k: 1\n`, SALT)).toThrow("cannot edit metric_args.beforehand_salt");
});

test("setting, replacing and removing the salt preserves every other byte of any YAML layout", async () => {
  const entries = Object.entries({ ...FIELDS, code: { beforehand_salt: "x" } }).map(
    ([key, value]) => `${key}: ${JSON.stringify(value)}`,
  );
  const flowArgs = ["metric_args: {k: 1}", "metric_args: { k: [1, 2], 'j': {a: '#'}, }", "metric_args: {k}"];
  const blockArgs = [
    "metric_args: # note\n@ k: 1 # note",
    "metric_args:\n@    k:\n@      a: 1\n@      # nested note",
    "metric_args:\n@  k: >-\n@    folded\n@    text",
    "metric_args:\n@  k:\n@  - a: 1\n@  j:",
  ];
  const documents = fc
    .boolean()
    .chain((flow) =>
      fc.record({
        flow: fc.constant(flow),
        order: fc
          .subarray(flow ? flowArgs : [...flowArgs, ...blockArgs], { maxLength: 1 })
          .chain((args) => fc.shuffledSubarray([...entries, ...args], { minLength: entries.length + args.length })),
        head: fc.constantFrom("", "\uFEFF", "---\n", "%YAML 1.2\n---\n# é😀 metric_args: 1\n"),
        indent: fc.constantFrom("", "   "),
        separator: fc.constantFrom("\n", "\n\n", "  # beforehand_salt: x,\n", "\n# aside\n"),
        tail: fc.constantFrom("\n", " # end\n", "\n...\n"),
        lineBreak: fc.constantFrom("\n", "\r\n", "\r"),
      }),
    )
    .map(({ order, flow, head, indent, separator, tail, lineBreak }) => {
      const body = order
        .map((entry) => indent + entry.replaceAll("@", indent))
        .join(flow ? `,${separator}` : separator);
      return (head + (flow ? `{${body}}` : body) + tail).replaceAll("\n", lineBreak);
    });

  await fc.assert(
    fc.property(documents, (text) => {
      const sealed = editSalt(text, SALT);
      expect(getSalt(parseManifestText(sealed))).toBe(SALT);
      expect(diffManifests(parseManifestText(text), parseManifestText(sealed))).toEqual([]);
      expect(editSalt(sealed, OTHER_SALT)).toBe(sealed.replace(SALT, OTHER_SALT));
      expect(editSalt(sealed, undefined)).toBe(text);
    }),
    { numRuns: 400, seed: 14 },
  );
});

test("setting and removing the salt preserves any JSON layout", async () => {
  const args = fc.dictionary(fc.stringMatching(/^[a-z #,:]{1,5}$/), fc.oneof(fc.nat(), fc.array(fc.nat())), {
    minKeys: 1,
  });
  await fc.assert(
    fc.property(fc.option(args, { nil: undefined }), fc.constantFrom("", "  ", "\t"), (metric_args, indent) => {
      const text = JSON.stringify({ ...FIELDS, metric_args }, null, indent);
      const sealed = editSalt(text, SALT, "claim.json");
      expect(JSON.parse(sealed)).toEqual({ ...FIELDS, metric_args: { ...metric_args, beforehand_salt: SALT } });
      expect(editSalt(sealed, undefined, "claim.json")).toBe(text);
    }),
    { numRuns: 200, seed: 14 },
  );
});

test("generated salts are distinct and strong, and sealing twice equals sealing once", () => {
  const salts = Array.from({ length: 200 }, generateSalt);
  expect(new Set(salts).size).toBe(salts.length);
  for (const salt of salts)
    expect(hasStrongSalt(parseManifestText(createYaml(`metric_args: {beforehand_salt: ${salt}}`)))).toBe(true);
  const sealed = sealManifest(encodeUtf8(YAML));
  expect(sealManifest(sealed)).toEqual(sealed);
});

test.each([
  "changeme",
  "''",
  "null",
  "true",
  "42",
  SALT.slice(1),
  `'${"0".repeat(32)}'`,
  "deadbeefcafebabefeedfacec0ffee00",
  "0123456789abcdef0123456789abcdef",
  "00112233445566778899aabbccddeeff",
  SALT.slice(0, 16).repeat(2),
  CLAIM_ID.replaceAll("-", ""),
])("the salt %s is rejected in a new revision, and sealing replaces it", (salt) => {
  const entry = `metric_args: {beforehand_salt: ${salt}}`;
  expect(findProblems(entry)).toMatchObject([{ path: "metric_args.beforehand_salt", line: 13 }]);
  expect(hasStrongSalt(parseManifestText(decodeText(sealManifest(encodeUtf8(createYaml(entry))))))).toBe(true);
});

test.each([
  ["metric_args: {promptfoo_provder: a}", "did you mean promptfoo_provider?"],
  ["metric_args: {sampleCount: 5}", "did you mean sample_count?"],
  [`metric_args: {beforehand-salt: ${SALT}}`, "did you mean beforehand_salt?"],
  ["metric_args: {tolerence: 0.1}", "did you mean tolerance?"],
  ["metric_args: {tolerance: '0.1'}", "write 0.1 without quotes"],
  ["metric_args: {sample_count: 0}", "must be a positive integer"],
  ["metric_args: {sample_count: 5.0}", "must be a positive integer"],
  ["metric_args: {inspect_task: [a, b]}", "must be one name"],
  ["model: {revision: 4471e02}", "looks like a commit id"],
  ["code: {commit: 12e4}", "looks like a commit id"],
])("%s is valid, but not in a new revision", (entry, expectedText) => {
  expect(parseManifestText(createYaml(entry)).claimId).toBe(CLAIM_ID);
  expect(findProblems(entry).map(({ line, message, mend }) => `${line} ${message} ${mend}`)).toEqual([
    expect.stringMatching(new RegExp(`^13 .*${RegExp.escape(expectedText)}`)),
  ]);
});

test("a new revision may have exponents, quoted commit ids and unrelated metric_args", () => {
  const args = "metric_args: {lr: 3e-5, steps: 1e6, flops: 4471e+02, tolerance: 0, tolerances: [1], num_fewshot: 5}";
  expect(findProblems(args, "code: {commit: '4471e02'}")).toEqual([]);
});
