import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createTempDirectory } from "../../../test/support/service.ts";
import { countRows } from "./row-count.ts";

function writeAndCountRows(name, text) {
  const path = join(createTempDirectory(), name);
  writeFileSync(path, text);
  return countRows(path);
}

test.each([
  ["a.jsonl", '{"q": 1}\n{"q": 2}'],
  ["a.JSONL", '\uFEFF{"q": "a\u2028b"}\r\n\r\n  \r\n{"q": NaN}\r\n'],
  ["a.csv", 'question,answer\n"two\n\nlines",1\n\n"a ""b"", c",2\n'],
  ["a.csv", '\uFEFF"question";answer\r\n"two\r\nlines";1,5\nb;2\r\n'],
  ["a.csv", ",question\n0,a\n1,b\n"],
  ["a.csv", "question,answer,\na,1,\nb,2,\n"],
  ["a.csv", "question\na\nb\n"],
])("%s with %j has two rows", async (name, text) => {
  expect(await writeAndCountRows(name, text)).toEqual({ rowCount: 2 });
});

test.each([
  ["a.jsonl", '{\n  "q": 1\n}\n', "line 1 is not one JSON value"],
  ["a.jsonl", '[{"q": 1}, {"q": 2}]\n', "its only line is an array"],
  ["a.jsonl", "\n", "no data rows"],
  ["a.csv", "What is 2 + 2?,4\nWhat is 3 + 3?,6\n", "does not look like a header"],
  ["a.csv", "Questions\nquestion,answer\na,1\n", "line 2 has"],
  ["a.csv", "question,answer\na,1\n,\n", "line 3 has only empty fields"],
  ["a.csv", "question,answer\na,1\nquestion,answer\nb,2\n", "line 3 repeats the header"],
  ["a.csv", 'question,answer\n"a,1\nb,2\n', "unbalanced quote"],
])("%s with %j is ambiguous", async (name, text, reason) => {
  expect(await writeAndCountRows(name, text)).toEqual({ ambiguity: expect.stringContaining(reason) });
});

test("other files have no row count", async () => {
  expect(await writeAndCountRows("a.txt", "a\nb\n")).toBeUndefined();
});
