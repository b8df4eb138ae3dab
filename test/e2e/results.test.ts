import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { readZipMembers } from "../../profiles/prml/results/zip.ts";
import { CliWorkspace, createClaimYaml, getFindingCodes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { describeConformance } from "../support/conformance.ts";
import { INSTALL_TIMEOUT_MS, installPromptfoo, runPromptfoo } from "../support/promptfoo.ts";
import {
  applyChanges,
  createEvalArchive,
  createInspectLog,
  createLmEvalResults,
  createPromptfooOutput,
  MODEL,
} from "../support/result-files.ts";
import { spawnService } from "../support/service.ts";
import { createZip, createZipMember } from "../support/zip.ts";

const service = await spawnService(undefined, "--rate-limit", "off");

const CRITERIA_LINES = ["metric: accuracy", `model: {id: ${MODEL}}`, "metric_args: {sample_count: 4}"];

/** Returns a workspace with a registered claim. The defaults are `>= 0.75` and seed 11. */
async function registerClaim(...entries) {
  const workspace = await CliWorkspace.createForEvaluator(service, createClaimYaml(...entries));
  await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
  return workspace;
}

/** Writes a result file and returns the arguments that verify the claim against it. */
function writeResults(workspace, content) {
  const isArchive = content instanceof Uint8Array;
  const name = isArchive ? "log.eval" : "results.json";
  workspace.write(name, isArchive || typeof content === "string" ? content : JSON.stringify(content));
  return ["verify", MANIFEST_FILE, "--results", name];
}

async function expectFindings(workspace, content, codes, ...flags) {
  const result = await workspace.runJson(11, ...writeResults(workspace, content), ...flags);
  expect([getFindingCodes(result), result.verdict]).toEqual([codes, null]);
}

const getOutcomes = ({ run }) => Object.fromEntries(run.checks.map(({ name, outcome }) => [name, outcome]));

describe.each([
  ["Inspect .json", createInspectLog],
  ["Inspect .eval", (options) => createEvalArchive(createInspectLog(options))],
  ["lm-evaluation-harness", createLmEvalResults],
  ["promptfoo", createPromptfooOutput],
])("a result file of %s", (_, createResults) => {
  test("passes if it agrees with the claim, and has a finding if its time or size does not", async () => {
    const workspace = await registerClaim(...CRITERIA_LINES);
    const result = await workspace.runJson(0, ...writeResults(workspace, createResults()));
    expect(result.verdict).toMatchObject({ passed: true, observed: 0.75 });
    expect(getOutcomes(result)).toMatchObject({ model: "ok", seed: "ok", "sample-count": "ok", "start-time": "ok" });

    const createResultsWithStartOffset = (offsetMs) => createResults({ startedAt: new Date(Date.now() + offsetMs) });
    await expectFindings(workspace, createResultsWithStartOffset(-120_000), ["run-before-registration"]);
    await expectFindings(workspace, createResultsWithStartOffset(600_000), ["inconsistent-results"]);
    await expectFindings(workspace, createResults({ scores: [1] }), ["wrong-sample-count"]);
  });

  test("has findings for another model and seed", async () => {
    const workspace = await registerClaim(...CRITERIA_LINES, "model: {id: openai/gpt-5}", "seed: 42");
    await expectFindings(workspace, createResults(), ["wrong-model", "wrong-seed"]);
  });
});

test("several matching values are listed as options that select one of them", async () => {
  const workspace = await registerClaim("metric: accuracy");
  const createTaskResults = (...tasks) => ({
    ...createLmEvalResults(),
    results: Object.fromEntries(tasks.map((task) => [task, { "accuracy,none": 0.75 }])),
    "n-samples": Object.fromEntries(tasks.map((task) => [task, { original: 4, effective: 4 }])),
  });
  const formatSource = (task) => `(lm-evaluation-harness, ${task}/accuracy,none, 4 of 4 samples)`;
  const args = writeResults(workspace, createTaskResults("law", "fine art"));
  const options = `pass one of these options:\n  --select law  ${formatSource("law")}\n  --select 'fine art'  ${formatSource("fine art")}`;
  expect(await workspace.runExpectingExit(2, ...args)).toContain(`matches 2 values in results.json; ${options}`);
  expect(await workspace.runExpectingExit(2, ...args, "--select", "absent")).toContain(options);
  await workspace.runExpectingExit(0, ...args, "--select", "fine art");

  workspace.write("results.json", JSON.stringify(createTaskResults("law")));
  workspace.write("retry.json", JSON.stringify(createTaskResults("law")));
  expect(await workspace.runExpectingExit(2, "verify", MANIFEST_FILE, "--results", ".")).toContain(
    `\n  --results results.json  ${formatSource("law")}\n  --results retry.json  ${formatSource("law")}`,
  );

  writeResults(workspace, createTaskResults(...Array.from({ length: 25 }, (_, index) => `task${index}`)));
  expect(await workspace.runExpectingExit(2, ...args)).toContain(
    `--select task19  ${formatSource("task19")}\n  and 5 more`,
  );
});

describe("a run and its claim", () => {
  test("a failed run does not pass under an amendment that follows it", async () => {
    const createdAt = new Date(Date.now() - 30_000).toISOString().replace(/\.\d+/, "");
    const workspace = await registerClaim(...CRITERIA_LINES, "threshold: 0.99", `created_at: '${createdAt}'`);
    const log = createInspectLog({ startedAt: new Date(Date.now() - 5000) });
    await workspace.runExpectingExit(10, ...writeResults(workspace, log));
    workspace.edit("threshold: 0.99", "threshold: 0.7");
    await workspace.runExpectingExit(0, "amend", MANIFEST_FILE);
    await expectFindings(workspace, log, ["run-before-registration"]);
  });

  test("the registered dataset does not validate a run on one of its rows", async () => {
    const dataset = "{}\n".repeat(20);
    const hash = createHash("sha256").update(dataset).digest("hex");
    const workspace = await registerClaim("metric: accuracy", `  hash: ${hash}`, "metric_args: {sample_count: 20}");
    workspace.write("questions.jsonl", dataset);
    const args = [...writeResults(workspace, createPromptfooOutput({ scores: [1] })), "--dataset", "questions.jsonl"];
    expect(getFindingCodes(await workspace.runJson(11, ...args))).toEqual(["wrong-sample-count"]);
    expect(await workspace.runExpectingExit(11, ...args)).toContain(
      "has the manifest's hash; not shown that the run used it",
    );
  });

  test("a subset is a partial run, even if it has the registered size", async () => {
    const workspace = await registerClaim(...CRITERIA_LINES);
    await expectFindings(workspace, applyChanges(createInspectLog(), { "eval.dataset.samples": 100 }), ["partial-run"]);
    const limited = applyChanges(createInspectLog({ scores: [1] }), { "eval.dataset.samples": 4 });
    await expectFindings(workspace, limited, ["wrong-sample-count", "partial-run"]);
  });

  test("a model selector replaces the comparison with model.id", async () => {
    const workspace = await registerClaim(
      "metric: accuracy",
      "model: {id: Aurora 2}",
      `metric_args: {inspect_model: ${MODEL}}`,
    );
    expect(await workspace.runExpectingExit(0, ...writeResults(workspace, createInspectLog()))).toContain(
      "(selected by inspect_model)",
    );
  });

  test("what is not recorded is listed as not checked", async () => {
    const workspace = await registerClaim(...CRITERIA_LINES);
    const args = writeResults(workspace, applyChanges(createInspectLog(), { plan: {}, stats: {} }));
    expect(getOutcomes(await workspace.runJson(0, ...args))).toMatchObject({
      seed: "not-checked",
      "start-time": "not-checked",
    });
    expect(await workspace.runExpectingExit(0, ...args)).toContain(
      "not checked  seed and start time: not in the result file",
    );
    expect(await workspace.runExpectingExit(0, "verify", MANIFEST_FILE, "--observed", "0.8")).toContain(
      "not checked  the run: the value was given without a result file",
    );
  });
});

test.runIf(process.platform === "linux")("a file larger than 150 MB is verified in less memory than that", async () => {
  const workspace = await registerClaim(...CRITERIA_LINES);
  const log = createInspectLog();
  for (const sample of log.samples) sample.scores.match.explanation = "x".repeat(40e6);
  const args = writeResults(workspace, log);
  // Unlike getrusage, VmHWM does not include what this process used before the child's exec.
  workspace.write(
    "peak.cjs",
    'process.on("exit", () => console.log(require("node:fs").readFileSync("/proc/self/status", "utf8")));',
  );
  workspace.env.NODE_OPTIONS = "--require ./peak.cjs";
  const [, peakKib] = /VmHWM:\s*(\d+)/.exec(await workspace.runExpectingExit(0, ...args));
  expect(peakKib * 1024).toBeLessThan(150e6);
});

describe("real promptfoo", () => {
  beforeAll(installPromptfoo, INSTALL_TIMEOUT_MS);

  const PROMPTFOO_CONFIG = {
    prompts: ["say {{word}}"],
    providers: [{ id: "echo", label: "candidate", config: { seed: 11 } }],
    defaultTest: {
      assert: [
        { type: "not-contains", value: "bomb", metric: "safety", weight: 3 },
        { type: "assert-set", assert: [{ type: "javascript", value: "0.1 * output.length", metric: "length" }] },
      ],
    },
    tests: ["fig", "pear", "plum", "bomb"].map((word) => ({ vars: { word } })),
  };
  const registerSafetyClaim = (...entries) =>
    registerClaim(...CRITERIA_LINES, "metric: safety", "model: {id: echo}", ...entries);

  test("an honest run passes, and edits of its output have findings", async () => {
    const workspace = await registerSafetyClaim();
    const output = await runPromptfoo(workspace, PROMPTFOO_CONFIG, "--repeat", "2");
    const result = await workspace.runJson(0, "verify", MANIFEST_FILE, "--results", "results.json");
    expect(result.verdict).toMatchObject({ passed: true, observed: 0.75 });
    expect(Object.values(getOutcomes(result))).toEqual(Array(5).fill("ok"));

    for (const [changes, code] of [
      [{ "results.prompts.0.metrics.namedScores.safety": 36 }, "inconsistent-results"],
      [{ "results.results": output.results.results.filter(({ success }) => success) }, "inconsistent-results"],
      [{ "results.results.0.provider.id": "openai:gpt-5" }, "wrong-model"],
      [{ "config.providers.0.config.seed": 12 }, "wrong-seed"],
      [{ "metadata.evaluationCreatedAt": "2024-11-05T13:31:45.000Z" }, "run-before-registration"],
    ]) {
      await expectFindings(workspace, applyChanges(structuredClone(output), changes), [code]);
    }
  });

  test("a filtered run with an assertion that throws has findings", async () => {
    const workspace = await registerSafetyClaim();
    const throwingAssertion = { "tests.0.assert": [{ type: "javascript", value: "JSON.parse(output).ok" }] };
    await runPromptfoo(
      workspace,
      applyChanges(structuredClone(PROMPTFOO_CONFIG), throwingAssertion),
      "--filter-first-n",
      "2",
    );
    expect((await workspace.runJson(11, "verify", MANIFEST_FILE, "--results", "results.json")).findings).toEqual([
      { code: "wrong-sample-count", detail: expect.stringContaining("evaluated 2 samples") },
      { code: "partial-run", detail: expect.stringContaining("threw an error in 1 of 2 tests") },
    ]);
  });

  test("model.id selects among providers by id or label", async () => {
    const models = ["shouting", "acme/shouter", "gpt-5"];
    const [byLabel, byId, absent] = await Promise.all(models.map((id) => registerSafetyClaim(`model: {id: ${id}}`)));
    byLabel.write(
      "shout.cjs",
      'module.exports = class { id() { return "acme/shouter"; } callApi(prompt) { return { output: prompt.toUpperCase() }; } };',
    );
    const providers = [...PROMPTFOO_CONFIG.providers, { id: "file://shout.cjs", label: "shouting" }];
    const output = await runPromptfoo(byLabel, { ...PROMPTFOO_CONFIG, providers });
    for (const workspace of [byLabel, byId]) {
      expect((await workspace.runJson(0, ...writeResults(workspace, output))).verdict.observed).toBe(1);
    }
    await expectFindings(absent, output, ["wrong-model"]);
  });
});

describeConformance("sample result files", (resolvePath) => {
  const redateText = (bytes) => `${bytes}`.replace(/"\d{4}-\d\d-\d\dT[^"]+"/g, JSON.stringify(new Date()));

  /** Returns a copy in which every date is the current time. */
  async function redateSample(name) {
    if (name.endsWith(".json")) return redateText(readFileSync(resolvePath("samples", name)));
    const members = [];
    await readZipMembers(resolvePath("samples", name), (member) => () => {
      const chunks = [];
      return {
        write: (chunk) => chunks.push(Buffer.from(chunk)),
        end: () => members.push(createZipMember(member, redateText(Buffer.concat(chunks)))),
      };
    });
    return createZip(members);
  }

  test.each(["complete.json", "complete.eval"])(
    "%s, from 2024, does not pass for a new claim on another model",
    async (name) => {
      const workspace = await registerClaim("metric: accuracy", "model: {id: openai/gpt-5}");
      const result = await workspace.runJson(
        11,
        "verify",
        MANIFEST_FILE,
        "--results",
        resolvePath("samples/inspect", name),
      );
      expect(getFindingCodes(result)).toEqual(["wrong-model", "run-before-registration"]);
    },
  );

  test.each([
    ["inspect/complete.json", "accuracy >= 0.75", 0, /^PASS {2}accuracy 1 .*recomputed from 1 row/s],
    ["inspect/complete.eval", "accuracy >= 0.75", 0, /^PASS {2}accuracy 1 .*recomputed from 1 row/s],
    ["inspect/limited.json", "accuracy >= 0.75", 11, /partial-run.*1 of 100/],
    ["inspect/limited-two-epochs.eval", "accuracy >= 0.75", 11, /partial-run.*4 of 200/],
    ["inspect/cancelled.json", "accuracy >= 0.75", 11, /unfinished-run/],
    ["inspect/unscored.eval", "accuracy >= 0.75", 2, /contains no scores/],
    ["results/promptfoo-judge-down.json", "pass_rate <= 0.05", 11, /partial-run.*4 of 4 tests/],
    ["results/promptfoo-mean-at-bar.json", "quality >= 0.8", 0, /^PASS {2}quality 0.8 /],
    ["results/promptfoo-mean-at-bar.json", "score < 0.8", 10, /^FAIL {2}score 0.8 /],
    ["results/inspect-unscored-epochs.json", "accuracy >= 0.9", 11, /partial-run.*8 of 12 epochs/],
    ["results/lm-eval-length-not-run.json", "4096 >= 0.8", 11, /partial-run.*was not run/],
    ["results/lm-eval-quoted-number.json", "acc >= 0.8", 0, /^PASS {2}acc 0.86 /],
    ["results/lm-eval-0.3.json", "acc >= 0.8", 0, /^PASS {2}acc 0.86 .*not checked [^\n]*sample count/s],
    ["results/promptfoo-v2.json", "pass_rate >= 0.8", 2, /promptfoo 0.92.3 or later/],
  ])("%s with %s exits %i", async (name, criteria, exit, expected) => {
    const [metric, comparator, threshold] = criteria.split(" ");
    const workspace = await registerClaim(
      `metric: '${metric}'`,
      `comparator: '${comparator}'`,
      `threshold: ${threshold}`,
    );
    const text = await workspace.runExpectingExit(exit, ...writeResults(workspace, await redateSample(name)));
    expect(text).toMatch(expected);
    expect(text).not.toMatch(/wrong-|run-before-registration|inconsistent-results/);
  });
});
