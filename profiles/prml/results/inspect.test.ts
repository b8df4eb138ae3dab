import { describe, expect, test } from "vitest";
import {
  applyChanges,
  createEvalArchive,
  createInspectLog,
  MODEL,
  writeAndReadResults,
} from "../../../test/support/result-files.ts";

const ACCURACY = "results.scores.0.metrics.accuracy";
const LAST_SCORE = "samples.3.scores.match";
const startedAt = new Date("2027-01-04T10:00:00Z");

describe.each([
  [".json", (log) => log],
  [".eval", createEvalArchive],
])("an Inspect %s log", (_, encode) => {
  const readLog = (changes, options, query) =>
    writeAndReadResults(encode(applyChanges(createInspectLog({ startedAt, ...options }), changes)), query);

  test("returns the value and what it records about the run", async () => {
    expect(await readLog()).toMatchObject({
      value: 0.75,
      source: "Inspect, match/accuracy, 4 of 4 samples",
      model: { id: MODEL },
      seeds: ["11"],
      sampleCounts: [4],
      startedAt,
      recomputedFrom: "4 rows",
    });
  });

  test("has the exact mean of its rows, over all epochs", async () => {
    expect(await readLog({}, { scores: Array(10).fill(0.8), epochs: 2 })).toMatchObject({
      value: 0.8,
      sampleCounts: [5],
    });
  });

  test.each([
    [
      "letter grades and boolean strings",
      { "samples.0.scores.match.value": "C", "samples.1.scores.match.value": "Yes", [`${LAST_SCORE}.value`]: false },
    ],
    ["a limit above the dataset's size", { "eval.config.limit": 100 }],
    ["an edited explanation", { [`${LAST_SCORE}.history`]: [{ value: 0 }, { value: "UNCHANGED" }] }],
    ["reduction disabled", { "eval.config.epochs_reducer": [] }],
    ["another scorer that failed", { "samples.0.scores.judge.value": Number.NaN }],
    ["the built-in metric's definition", { "eval.scorers": [{ metrics: [{ name: "inspect_ai/accuracy" }] }] }],
  ])("is recomputed with %s", async (_, changes) => {
    expect(await readLog(changes)).toMatchObject({ value: 0.75, recomputedFrom: "4 rows" });
  });

  test.each([
    ["no rows", { samples: undefined }],
    ["a custom conversion", { [`${ACCURACY}.params.to_float`]: "weigh" }],
    ["a custom grade", { [`${LAST_SCORE}.value`]: "B+" }],
    ["a task's own metric of that name", { "eval.scorers": [{ metrics: [{ name: "accuracy" }] }] }],
    ["a task's own metric under a score key", { "eval.metrics": { tone: [{ name: "accuracy" }] } }],
    ["a grouped metric", { [`${ACCURACY}.group`]: "grouped" }],
    ["another reducer and no reductions", { "results.scores.0.reducer": "max" }],
  ])("returns its total unchecked with %s", async (_, changes) => {
    const { value, recomputedFrom } = await readLog({ ...changes, [`${ACCURACY}.value`]: 0.9 });
    expect([value, recomputedFrom]).toEqual([0.9, undefined]);
  });

  test("compares its total with its reductions if it has no rows", async () => {
    const reductions = [{ scorer: "match", samples: [1, 1, 1, 0].map((value) => ({ value })) }];
    const readTotal = (total) => readLog({ reductions, samples: undefined, [`${ACCURACY}.value`]: total });
    expect(await readTotal(0.75)).toMatchObject({ value: 0.75, recomputedFrom: "the reduced scores" });
    expect((await readTotal(0.9)).inconsistency).toBe(
      "accuracy is 0.9, but the value recomputed from the rows is 0.75",
    );
  });

  test("compares another reducer's total with its reductions", async () => {
    const reductions = [
      { scorer: "match", reducer: "max", samples: [{ value: 1 }, { value: 1 }] },
      { scorer: "match", reducer: "mean", samples: [{ value: 1 }, { value: 0.5 }] },
    ];
    const readTotal = (total) =>
      readLog({ reductions, "results.scores.0.reducer": "max", [`${ACCURACY}.value`]: total }, { epochs: 2 });
    expect(await readTotal(1)).toMatchObject({ value: 1, recomputedFrom: "4 rows" });
    expect((await readTotal(0.75)).inconsistency).toBe("accuracy is 0.75, but the value recomputed from the rows is 1");
  });

  test("reads one key of dictionary scores", async () => {
    const readTones = (...tones) =>
      readLog({
        "results.scores.0.name": "tone",
        ...Object.fromEntries(tones.map((tone, i) => [`samples.${i}.scores.match.value`, { tone, other: null }])),
      });
    expect(await readTones("C", "C", "P", "P")).toMatchObject({ value: 0.75, recomputedFrom: "4 rows" });
    expect((await readTones("C", "C", "C", null)).incomplete.detail).toBe("tone left 1 of 4 samples unscored");
  });

  test.each([
    ["an edited total", { [`${ACCURACY}.value`]: 1 }, "accuracy is 1, but the value recomputed from the rows is 0.75"],
    ["a removed row", { "samples.length": 3 }, "total_samples is 4, but the log has 3 rows"],
    [
      "an edited score",
      { [`${LAST_SCORE}.history`]: [{ value: 1 }, { value: 0 }] },
      "1 score of match changed after the run",
    ],
    ["an added score", { [`${LAST_SCORE}.history`]: [{ value: 0 }] }, "1 score of match changed after the run"],
  ])("is inconsistent with %s", async (_, changes, inconsistency) => {
    expect(await readLog(changes)).toMatchObject({ value: undefined, inconsistency });
  });

  test.each([
    ["--limit", { "eval.dataset.samples": 8 }, "4 of 8 samples"],
    ["--limit hidden by epochs", { "eval.config.epochs": 2 }, "4 of 8 samples over 2 epochs"],
    ["failed samples", { "results.completed_samples": 3 }, "3 of 4"],
    ["more samples than the dataset", { "eval.dataset.samples": 3 }, "disagree"],
    ["unscored samples", { "results.scores.0.unscored_samples": 2 }, "left 2"],
    ["skipped samples", { "results.scores.0.scored_samples": 1 }, "left 3"],
    ["no dataset size", { "eval.dataset": {} }, "does not show"],
    ["a NaN score", { [`${LAST_SCORE}.value`]: Number.NaN }, "left 1 of 4"],
    ["a missing score", { "samples.3.scores": {} }, "left 1 of 4"],
    ["a failed grader", { [`${LAST_SCORE}.reason`]: "grader_failed" }, "left 1 of 4"],
    [
      "an older release's failed grader",
      { [`${LAST_SCORE}.explanation`]: "Grade not found in model output: x" },
      "left 1 of 4",
    ],
  ])("is partial with %s", async (_, changes, detail) => {
    expect((await readLog(changes)).incomplete).toEqual({
      code: "partial-run",
      detail: expect.stringContaining(detail),
    });
  });

  test.each([{ status: "started", results: null }, { status: "cancelled" }, { invalidated: true }])(
    "is unfinished with %j",
    async (changes) => expect((await readLog(changes)).incomplete.code).toBe("unfinished-run"),
  );

  test("is selected by short task name and default reducer", async () => {
    const args = { inspect_task: "gsm8k", inspect_reducer: "mean" };
    expect((await readLog({ "eval.task": "inspect_evals/gsm8k" }, {}, { args })).value).toBe(0.75);
  });

  test.each([
    [{ "stats.started_at": "2027-01-04T05:00:00-0500" }, { startedAt }],
    [{ "stats.started_at": "2027-01-04T10:00:00" }, { startedAt, isLocalTime: true }],
    [{ "stats.started_at": "", "eval.created": "2027-01-04T10:00:00Z" }, { startedAt }],
    [{ "samples.2.started_at": "2026-01-01T00:00:00Z" }, { startedAt: new Date("2026-01-01") }],
    [{ "plan.config": {}, "eval.model_generate_config.seed": 0 }, { seeds: ["0"] }],
    [
      { "plan.config": {}, "eval.model": "none/none" },
      { seeds: undefined, model: undefined },
    ],
  ])("with %j records %j", async (changes, record) => expect(await readLog(changes)).toMatchObject(record));
});
