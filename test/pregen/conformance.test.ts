import { readFileSync } from "node:fs";
import { expect, test } from "vitest";

const page = readFileSync("docs/conformance.md", "utf8");
const rows = Array.from(page.matchAll(/^\| ([RPV]-\d+) .*$/gm), ([row, id]) => ({
  id,
  files: row.match(/[\w/-]+\.test\.ts/g),
}));
const resolveTestPath = (file) =>
  (file.startsWith("test/") ? "" : file.includes("/") ? "profiles/pregen/" : "test/") + file;

test("the conformance page lists every requirement of the standard", () => {
  const listRequirementIds = (letter, from, to) =>
    Array.from({ length: to - from + 1 }, (_, i) => `${letter}-${from + i}`);
  const expectedIds = [
    listRequirementIds("V", 1, 4),
    listRequirementIds("V", 9, 13),
    listRequirementIds("P", 5, 8),
    listRequirementIds("R", 1, 14),
  ];
  expect(rows.map(({ id }) => id)).toEqual(expectedIds.flat());
});

test.each(rows)("$id is named by a test in each of its files", ({ id, files }) => {
  for (const file of files)
    expect(readFileSync(resolveTestPath(file), "utf8"), file).toMatch(new RegExp(`"[^"\\n]*${id}\\b`));
});
