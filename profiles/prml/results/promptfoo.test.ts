import { describe, expect, test } from "vitest";
import { applyChanges, createPromptfooOutput, MODEL, writeAndReadResults } from "../../../test/support/result-files.ts";
import { matchesModel } from "./observation.ts";

const TOTALS = "results.prompts.0.metrics";
const LAST_ROW = "results.results.3";
const GRADES = `${LAST_ROW}.gradingResult.componentResults`;

const readOutput = (changes, query) => writeAndReadResults(applyChanges(createPromptfooOutput(), changes), query);

describe("promptfoo output", () => {
  test.each(["pass_rate", "score", "accuracy"])("returns %s from its rows", async (metric) => {
    expect(await readOutput({}, { metric })).toMatchObject({
      value: 0.75,
      source: `promptfoo, ${MODEL}/ask/${metric}, 4 of 4 tests`,
      model: { id: MODEL },
      seeds: ["11"],
      sampleCounts: [4],
      recomputedFrom: "4 rows",
    });
  });

  test.each([
    [
      "weights",
      { [`${LAST_ROW}.gradingResult.namedScoreWeights.accuracy`]: 3, [`${TOTALS}.namedScoreWeights.accuracy`]: 6 },
      0.5,
      "4 rows",
    ],
    ["a derived metric", { "config.derivedMetrics": [{ name: "accuracy" }] }, 3, undefined],
    [
      "a row that names its column",
      { [`${LAST_ROW}.promptIdx`]: undefined, [`${LAST_ROW}.prompt.label`]: "ask" },
      0.75,
      "4 rows",
    ],
    [
      "stripped weights",
      { [`${LAST_ROW}.gradingResult`]: null, [`${TOTALS}.namedScoreWeights.accuracy`]: 6 },
      0.5,
      undefined,
    ],
    [
      "stale totals after select-best",
      { [GRADES]: [{ assertion: { type: "select-best" } }], [`${TOTALS}.score`]: 4 },
      0.75,
      "4 rows",
    ],
  ])("is read with %s", async (_, changes, value, recomputedFrom) => {
    expect(await readOutput(changes)).toMatchObject({ value, recomputedFrom });
  });

  test.each([
    [{ "config.providers": [{ [MODEL]: { config: { seed: 5 } } }] }, { seeds: ["5"] }],
    [{ "config.providers": [MODEL] }, { seeds: undefined }],
    [{ [`${LAST_ROW}.prompt.config.seed`]: 5 }, { seeds: ["11,5"] }],
    [{ "results.prompts.0.provider": "candidate" }, { model: { id: MODEL, label: "candidate" } }],
    [
      { "config.tests": [{}, {}], "runtimeOptions.repeat": 2 },
      { value: 0.75, sampleCounts: [2] },
    ],
    [{ "config.tests": [{ vars: { x: [..."abcd"] } }] }, { value: 0.75, sampleCounts: [4, 1] }],
  ])("with %j records %j", async (changes, record) => expect(await readOutput(changes)).toMatchObject(record));

  test.each([
    [
      "edited counts",
      { [`${TOTALS}.testPassCount`]: 4, [`${TOTALS}.testFailCount`]: 0 },
      "the rows have 3 passed, 1 failed",
    ],
    [
      "an edited named score",
      { [`${TOTALS}.namedScores.accuracy`]: 6 },
      "accuracy 1.5, but the value recomputed from the rows is 0.75",
    ],
    ["an edited divisor", { [`${TOTALS}.namedScoreWeights.accuracy`]: 3 }, "accuracy 1, but"],
    ["an edited score", { [`${TOTALS}.score`]: 4 }, "score 1, but"],
    [
      "a metric that no row has",
      { [`${TOTALS}.namedScores.pass_rate`]: 4, [`${TOTALS}.namedScoresCount.pass_rate`]: 4 },
      "pass_rate 1",
    ],
    ["edited stats", { "results.stats.successes": 4 }, "stats.successes is 4"],
    ["emptied rows", { "results.results": [] }, "the rows have 0 passed"],
    ["removed rows", { "results.results": undefined, [`${TOTALS}.namedScores.accuracy`]: 6 }, "the rows have 0 passed"],
    ["a row that belongs to no column", { [`${LAST_ROW}.promptIdx`]: undefined }, "the rows have 3 passed, 0 failed"],
    [
      "a row removed after select-best",
      { "results.results.0.gradingResult.assertion.type": "select-best", "results.results.length": 3 },
      "the rows have 3 passed, 0 failed",
    ],
    [
      "stripped weights and a value outside the rows' range",
      { [`${LAST_ROW}.gradingResult`]: null, [`${TOTALS}.namedScores.accuracy`]: 6 },
      "accuracy 1.5, but",
    ],
    [
      "no weights and a divisor below the row count",
      {
        [`${LAST_ROW}.gradingResult`]: null,
        [`${TOTALS}.namedScoreWeights`]: undefined,
        [`${TOTALS}.namedScoresCount.accuracy`]: 3,
      },
      "accuracy 1, but",
    ],
    [
      "a manual rating",
      { [GRADES]: [{ pass: false, assertion: { type: "human" } }] },
      "1 result had a manual rating added",
    ],
  ])("is inconsistent with %s", async (_, changes, detail) => {
    expect(await readOutput(changes)).toMatchObject({
      value: undefined,
      inconsistency: expect.stringContaining(detail),
    });
  });

  test.each([
    ["a filter", { "config.tests.4": {} }, "4 results where its configuration specifies 5"],
    [
      "an error",
      { [`${LAST_ROW}.failureReason`]: 2, [`${TOTALS}.testFailCount`]: 0, [`${TOTALS}.testErrorCount`]: 1 },
      "1 of 4 tests ended",
    ],
    [
      "an older release's error",
      { [`${LAST_ROW}.failureReason`]: undefined, [`${LAST_ROW}.gradingResult`]: null },
      "in 1 of 4",
    ],
    ["a failed grader", { [GRADES]: [{ metadata: { graderError: true } }] }, "in 1 of 4"],
    [
      "an assertion that threw",
      { [GRADES]: [{ pass: false, reason: "Python code execution failed: x" }] },
      "in 1 of 4",
    ],
    ["tests in other files", { "config.tests": ["file://a.yaml"] }, "does not show how many tests"],
  ])("is partial with %s", async (_, changes, detail) => {
    const incomplete = { code: "partial-run", detail: expect.stringContaining(detail) };
    expect(await readOutput(changes)).toMatchObject({ incomplete, inconsistency: undefined });
  });

  test("with two models in one column matches neither", async () => {
    const { model } = await readOutput({
      [`${LAST_ROW}.provider.id`]: "acme/borealis",
      "results.prompts.0.provider": "x",
    });
    expect(["aurora", "borealis"].filter((modelId) => matchesModel(modelId, model))).toEqual([]);
  });

  test("with tests in other files is complete if it has the registered sample count", async () => {
    const readWithSampleCount = (sample_count) =>
      readOutput({ "config.tests": "file://*.yaml" }, { args: { sample_count } });
    expect([(await readWithSampleCount(4n)).value, (await readWithSampleCount(5n)).value]).toEqual([0.75, undefined]);
  });
});

describe("the planned row count", () => {
  const twoValues = ["a", "b"];

  test.each([
    ["no tests", {}, 1],
    [
      "lists of values",
      { defaultTest: { vars: { x: twoValues } }, tests: [{ vars: { y: twoValues } }, { vars: { x: "a" } }] },
      5,
    ],
    ["a list that is one value", { tests: [{ vars: { x: [1, 2] } }] }, 1],
    ["expansion disabled", { tests: [{ vars: { x: twoValues }, options: { disableVarExpansion: true } }] }, 1],
    ["repeats", { evaluateOptions: { repeat: 2 }, tests: [{}, { options: { repeat: 5 } }] }, 7],
    ["scenarios", { tests: [{}], scenarios: [{ config: [{}, { vars: { x: twoValues } }], tests: [{}, {}] }] }, 7],
    ["a variable from one file", { tests: [{ vars: { x: "file://a.txt" } }] }, 1],
    ["a variable from a glob", { tests: [{ vars: { x: "file://*.txt" } }] }, "?"],
    ["tests from a file", { tests: "tests.csv" }, "?"],
    ["scenarios from a file", { scenarios: ["file://a.yaml"] }, "?"],
    ["no configuration", undefined, "?"],
  ])("with %s", async (_, config, rowCount) =>
    expect((await readOutput({ config })).source).toContain(`4 of ${rowCount} tests`),
  );
});
