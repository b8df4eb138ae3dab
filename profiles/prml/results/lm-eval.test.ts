import { describe, expect, test } from "vitest";
import { applyChanges, createLmEvalResults, MODEL, writeAndReadResults } from "../../../test/support/result-files.ts";

const GROUP = {
  "results.law": { "accuracy,none": 0.5 },
  "n-samples.law": { original: 12, effective: 12 },
  "results.exam": { "accuracy,none": 0.5625 },
  group_subtasks: { exam: ["humanities"], humanities: ["law", "riddles"], law: [] },
};

const readRun = (changes, query) => writeAndReadResults(applyChanges(createLmEvalResults(), changes), query);
const readGroup = (changes, task = "exam") => readRun({ ...GROUP, ...changes }, { args: { lm_eval_task: task } });

describe("lm-evaluation-harness results", () => {
  test("return the value and what they record about the run", async () => {
    expect(await readRun({ date: 1_800_000_000.5 }, { metric: "accuracy,none" })).toMatchObject({
      value: 0.75,
      source: "lm-evaluation-harness, riddles/accuracy,none, 4 of 4 samples",
      model: { id: MODEL },
      seeds: ["11"],
      sampleCounts: [4],
      startedAt: new Date(1_800_000_000_500),
    });
  });

  test.each([
    [{ model_name: undefined }, { model: { id: MODEL } }],
    [
      { model_name: undefined, "config.model_args": { pretrained: "base", peft: "adapter" } },
      { model: { id: "adapter" } },
    ],
    [{ model_name: "x7k2m9qa", "config.model_args": "" }, { model: undefined }],
    [{ "config.torch_seed": null }, { seeds: ["11"] }],
    [{ "config.fewshot_seed": 7 }, { seeds: ["11,7"] }],
    [{ config: { random_seed: 0, numpy_seed: 1234, torch_seed: 1234, fewshot_seed: 1234 } }, { seeds: ["0", "1234"] }],
    [{ "n-samples": undefined }, { value: 0.75, sampleCounts: undefined }],
    [
      { "config.limit": 4, "config.use_cache": "cache.db" },
      { value: 0.75, usedCache: true },
    ],
  ])("with %j record %j", async (changes, record) => expect(await readRun(changes)).toMatchObject(record));

  test.each([
    [{ "n-samples.riddles.effective": 3 }, "riddles ran on 3 of 4 samples"],
    [{ "config.limit": 0.5 }, "the run had --limit 0.5"],
    [{ "config.limit": 100, "n-samples": undefined }, "the run had --limit 100"],
    [{ config: {}, "n-samples": undefined }, "the file does not count the samples of riddles"],
  ])("with %j are partial", async (changes, detail) => {
    expect((await readRun(changes)).incomplete).toEqual({ code: "partial-run", detail });
  });

  test("have no value for a sentinel, but -1 is a value of other metrics", async () => {
    const readMetric = (metric, value) => readRun({ "results.riddles": { [`${metric},none`]: value } }, { metric });
    expect((await readMetric("4096", -1)).incomplete.detail).toContain("was not run");
    expect((await readMetric("bypass", 999)).incomplete.detail).toContain("--predict_only");
    expect((await readMetric("mcc", -1)).value).toBe(-1);
  });
});

describe("a group", () => {
  test.each([0.5625, 0.625])("is recomputed as the weighted or unweighted mean %f", async (value) => {
    expect(await readGroup({ "results.exam.accuracy,none": value })).toMatchObject({
      value,
      recomputedFrom: "2 tasks",
      sampleCounts: [16],
    });
  });

  test("is inconsistent with a total that is not an aggregate of its tasks' values", async () => {
    expect((await readGroup({ "results.exam.accuracy,none": 0.8 })).inconsistency).toContain("0.5625 weighted");
    expect((await readGroup({ "results.exam": { "accuracy,none": 0.7, sample_count: {} } })).inconsistency).toContain(
      "is 0.7",
    );
    expect((await readGroup({ "results.exam.accuracy,none": 0.7 })).value).toBe(0.7);
  });

  test("is partial if one of its tasks is, which affects no other task", async () => {
    const changes = { "n-samples.law.effective": 11 };
    expect((await readGroup(changes)).incomplete.detail).toBe("law ran on 11 of 12 samples");
    expect((await readGroup(changes, "riddles")).value).toBe(0.75);
  });

  test("is partial if its mean omits a task, or if it contains itself", async () => {
    const omittedTaskChanges = { "results.exam.sample_len": 16, "results.exam.sample_count": { "accuracy,none": 12 } };
    expect((await readGroup(omittedTaskChanges)).incomplete.detail).toBe(
      "accuracy,none covers 12 of the 16 samples of exam",
    );
    expect((await readGroup({ "group_subtasks.exam": ["exam"] })).incomplete.detail).toContain("does not count");
  });
});
