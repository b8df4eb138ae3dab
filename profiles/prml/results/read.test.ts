import { mkdtempSync } from "node:fs";
import { mkdir, mkdtemp, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import * as fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { toBeforehandError } from "../../../src/util/errors.ts";
import type { MetricQuery } from "./observation.ts";
import { readResults } from "./read.ts";

const QUERY: MetricQuery = { metric: "score", args: { unrelated: "ignored" } };

const DOCUMENTS = {
  Inspect: {
    version: 2,
    status: "success",
    eval: { task: "law", dataset: { samples: 1 } },
    results: { total_samples: 1, completed_samples: 1, scores: [{ name: "f1", metrics: { score: { value: 0.25 } } }] },
  },
  "lm-evaluation-harness": {
    results: { law: { alias: "law", "score,none": 0.25 } },
    "n-samples": { law: { original: 1, effective: 1 } },
  },
  promptfoo: {
    evalId: "eval-1",
    results: {
      version: 3,
      prompts: [{ provider: "echo", label: "hi", metrics: { score: 0.25, testPassCount: 1, testFailCount: 0 } }],
      results: [{ promptIdx: 0, provider: { id: "echo" }, success: true, score: 0.25 }],
    },
    config: { tests: [{}] },
  },
};
const RESULTS = JSON.stringify(DOCUMENTS["lm-evaluation-harness"]);

const tempDirectory = mkdtempSync(join(tmpdir(), "results-"));
afterAll(() => rm(tempDirectory, { recursive: true }));

async function createDirectory(files: Record<string, string>): Promise<string> {
  const directory = await mkdtemp(join(tempDirectory, "case-"));
  for (const [name, text] of Object.entries(files)) {
    await mkdir(dirname(join(directory, name)), { recursive: true });
    await writeFile(join(directory, name), text);
  }
  return directory;
}

/** Returns the value of `QUERY` in the results at `path`, or the error message. */
function tryRead(path: string): Promise<number | string | undefined> {
  return readResults(path, QUERY).then(
    ({ value }) => value,
    (error) => toBeforehandError(error).message,
  );
}

async function tryReadFiles(files: Record<string, string>): ReturnType<typeof tryRead> {
  return tryRead(await createDirectory(files));
}

describe.each(Object.entries(DOCUMENTS))("a file from %s", (harness, document) => {
  const text = JSON.stringify(document, null, 2);

  test("is read with a BOM, CRLF and Python's constants, under any name", async () => {
    const saved = `\uFEFF{"odd": [NaN, -Infinity, Infinity, "NaN]"],${text.slice(1)}`.replaceAll("\n", "\r\n");
    const file = join(await createDirectory({ "out.txt": saved }), "out.txt");
    expect(await readResults(file, QUERY)).toMatchObject({
      value: 0.25,
      source: expect.stringContaining(harness),
      file,
    });
  });

  test.each(["NaN", "Infinity", "-Infinity", "null", '"N/A"'])("returns no verdict on %s", async (value) => {
    expect(await tryReadFiles({ "a.json": text.replaceAll("0.25", value) })).toContain("not a finite number");
  });

  test("is never skipped when truncated", () =>
    fc.assert(
      fc.asyncProperty(fc.nat(text.length - 1), async (length) => {
        expect(await tryReadFiles({ "a.json": RESULTS, "b.json": text.slice(0, length) })).toMatch(
          /^cannot read .*b\.json/,
        );
      }),
    ));

  test("returns an error, a finite value or none, for any JSON value in any member", () => {
    const keys = [...text.matchAll(/"([^"]+)":/g)].map((match) => match[1]);
    return fc.assert(
      fc.asyncProperty(fc.constantFrom(...keys), fc.jsonValue({ maxDepth: 2 }), async (targetKey, replacement) => {
        const result = await tryReadFiles({
          "a.json": JSON.stringify(document, (key, value) => (key === targetKey ? replacement : value)),
        });
        if (typeof result === "string") expect(result).not.toMatch(/Cannot read prop|not a function|not iterable/);
        else expect(Number.isFinite(result ?? 0)).toBe(true);
      }),
    );
  });
});

describe("a selector in metric_args", () => {
  const readWithArgs = async (args: MetricQuery["args"]): Promise<unknown> =>
    readResults(await createDirectory({ "a.json": JSON.stringify(DOCUMENTS.promptfoo) }), { metric: "score", args });

  test("may be an integer", async () => {
    expect(await readWithArgs({ promptfoo_column: 1n })).toMatchObject({ value: 0.25 });
    await expect(readWithArgs({ promptfoo_column: 2n })).rejects.toThrow("has no value");
  });

  test("is never ignored for its type or a typo in its key", async () => {
    await expect(readWithArgs({ promptfoo_provider: ["other"] })).rejects.toThrow("must be one name");
    await expect(readWithArgs({ promptfoo_providers: "other" })).rejects.toThrow("though promptfoo_provider would");
  });
});

describe("a directory", () => {
  test("is searched recursively, skipping unrelated files", async () => {
    const files = {
      "model/deep/results.JSON": RESULTS,
      "model/samples.jsonl": "{}\n{}",
      "package.json": '{"version": "1.0.0"}',
      "list.json": "[1]",
      "lines.json": '{"question": 1}\n{"question": 2}',
      "._results.json": "\0",
      "node_modules/other/results.json": RESULTS,
    };
    expect(await tryReadFiles(files)).toBe(0.25);
  });

  test("with two runs is ambiguous", async () => {
    await expect(
      readResults(await createDirectory({ "a.json": RESULTS, "b.json": RESULTS }), QUERY),
    ).rejects.toMatchObject({
      reason: { choices: expect.stringMatching(/^results \S*a\.json.*\nresults \S*b\.json/) },
    });
  });

  test("counts a file once, however it is linked, and rejects a dangling link", async () => {
    const directory = await createDirectory({ "a.json": RESULTS });
    await symlink("a.json", join(directory, "latest.json"));
    await symlink(".", join(directory, "loop"));
    expect(await tryRead(directory)).toBe(0.25);
    await symlink("gone", join(directory, "b.eval"));
    expect(await tryRead(directory)).toMatch(/b\.eval: no such file/);
  });
});

describe("an error names its cause:", () => {
  test("a missing path", async () => {
    const path = join(tempDirectory, "absent");
    const message = `cannot read ${path}: no such file or directory`;
    await expect(readResults(path, QUERY)).rejects.toMatchObject({ code: "usage", message });
  });

  test("no results", async () => {
    expect(await tryReadFiles({ "a.json": "{}" })).toContain("contains no results of Inspect AI");
  });

  test("a field of the wrong type", async () => {
    const damaged = RESULTS.replace('"original":1', '"original":"1"');
    expect(await tryReadFiles({ "a.json": damaged })).toContain("n-samples.law.original should be number");
  });

  test("a summary over the limit", async () => {
    const results = { law: Object.fromEntries(Array.from({ length: 500_000 }, (_, index) => [`${index},none`, 0])) };
    expect(await tryReadFiles({ "a.json": JSON.stringify({ results }) })).toContain("exceed the limit of 16 MiB");
  });

  test("a duplicate member", async () => {
    const duplicated = RESULTS.replace('"score,none":0.25', '"score,none":0.25,"score,none":1');
    expect(await tryReadFiles({ "a.json": duplicated })).toContain('duplicate member "score,none"');
  });
});
