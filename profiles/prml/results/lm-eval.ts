import * as v from "valibot";
import { formatCount, parseDecimalNumber } from "../../../src/util/text.ts";
import { SELECTORS } from "../manifest/metric-args.ts";
import {
  type Candidate,
  createPartialRun,
  type Harness,
  joinSeeds,
  listNames,
  type Measurement,
  toNumber,
} from "./candidate.ts";
import { ExactMean } from "./exact-mean.ts";
import { Count, isRecord, validateShape } from "./json.ts";
import type { Incomplete, RunRecord } from "./observation.ts";

const OptionalValue = v.optional(v.unknown());
const ScalarOrRecord = v.union([v.unknown(), v.record(v.string(), v.unknown())]);
const ValuesByTask = v.record(v.string(), v.record(v.string(), ScalarOrRecord));

const Results = v.object({
  results: ValuesByTask,
  groups: v.nullish(ValuesByTask, {}),
  group_subtasks: v.nullish(v.record(v.string(), v.array(v.string())), {}),
  configs: OptionalValue,
  versions: OptionalValue,
  "n-samples": v.nullish(v.record(v.string(), v.object({ original: Count, effective: v.number() }))),
  config: v.nullish(
    v.object({
      limit: v.nullish(v.number()),
      model_args: v.optional(ScalarOrRecord),
      use_cache: OptionalValue,
      random_seed: OptionalValue,
      numpy_seed: OptionalValue,
      torch_seed: OptionalValue,
      fewshot_seed: OptionalValue,
    }),
    {},
  ),
  model_name: v.nullish(v.string()),
  date: v.nullish(v.number()),
});

type Results = v.InferOutput<typeof Results>;

/** The model arguments that name the model, in the harness's order of precedence. */
const MODEL_ARGUMENTS = ["peft", "delta", "pretrained", "model", "path", "engine"];
const RANDOM_MODEL_NAME = /^[a-z\d]{8}$/;
const DEFAULT_SEEDS = "0,1234,1234,1234";

export const lmEval: Harness = {
  selectors: SELECTORS.lmEval,
  modelSelector: "lm_eval_model",
  summarySchema: Results,
  recognizes: (summary) =>
    "n-samples" in summary ||
    ("results" in summary && ("configs" in summary || ("versions" in summary && "config" in summary))),
  getCandidates: (summary) => getCandidates(validateShape(Results, summary)),
};

function getCandidates(run: Results): Candidate[] {
  const modelName = getModelName(run);
  // Groups go first, so that a long list of candidates starts with the likeliest.
  return Object.entries({ ...run.groups, ...run.results }).flatMap(([name, values]) => {
    const tasks = listLeafTasks(run, name);
    const coverage = `${sumSamples(run, tasks, "effective") || "?"} of ${sumSamples(run, tasks, "original") || "?"} samples`;
    // A metric's key is "METRIC,FILTER", unlike `alias` and `sample_len`. Release 0.3 has neither those nor filters.
    const keys = Object.keys(values).filter(
      (key) => key.includes(",") || (run.configs === undefined && !run["n-samples"]),
    );
    return keys.map((key) => {
      const [, metric = key, filter] = /^(.*),(.*)$/s.exec(key) ?? [];
      return {
        metric: listNames(metric, key),
        names: { lm_eval_task: [name], lm_eval_model: listNames(modelName), lm_eval_filter: listNames(filter) },
        model: modelName ? { id: modelName } : undefined,
        source: `lm-evaluation-harness, ${name}/${key}, ${coverage}`,
        measure: () => measureMetric(run, name, key, tasks),
      };
    });
  });
}

function measureMetric(run: Results, name: string, key: string, tasks: readonly string[]): Measurement {
  const values = run.results[name] ?? run.groups[name] ?? {};
  const sampleCount = sumSamples(run, tasks, "effective");
  const startedAt = new Date((run.date ?? Number.NaN) * 1000);
  const incomplete =
    tasks
      .map((task) => findMissingSamples(run, task) ?? findSentinel(task, key, run.results[task]?.[key]))
      .find(Boolean) ?? findOmittedTasks(name, key, values);
  return {
    value: parseValue(values[key]),
    seeds: getSeeds(run.config),
    sampleCounts: Number.isNaN(sampleCount) ? undefined : [sampleCount],
    startedAt: Number.isNaN(startedAt.getTime()) ? undefined : startedAt,
    usedCache: Boolean(run.config.use_cache),
    incomplete,
    ...(!incomplete && !tasks.includes(name) && compareGroupWithTasks(run, key, values, tasks)),
  };
}

/** Older releases write a float32 as a string. */
function parseValue(value: unknown): number {
  return typeof value === "string" ? (parseDecimalNumber(value) ?? Number.NaN) : toNumber(value);
}

/** Older files have no `model_name`, and a run whose arguments name no model gets a random one. */
function getModelName({ model_name: recorded, config: { model_args: args } }: Results): string | undefined {
  const pairs = typeof args === "string" ? args.split(",").map((pair) => pair.trim().split("=")) : [];
  const byKey: Record<string, unknown> = isRecord(args) ? args : Object.fromEntries(pairs);
  const argument = MODEL_ARGUMENTS.map((key) => byKey[key]).find((value) => typeof value === "string");
  const isRandom = args !== undefined && argument === undefined && RANDOM_MODEL_NAME.test(recorded ?? "");
  return isRandom ? undefined : recorded || argument;
}

/** The harness has four seeds. All that are set must equal the manifest's, unless all four are the defaults. */
function getSeeds(config: Results["config"]): RunRecord["seeds"] {
  const seeds = [config.random_seed, config.numpy_seed, config.torch_seed, config.fewshot_seed];
  return seeds.join() === DEFAULT_SEEDS ? listNames(...seeds.map(String)) : joinSeeds(seeds);
}

/** Returns the tasks under a group at any depth, or `[root]` for a task. */
function listLeafTasks({ group_subtasks: subtasks }: Results, root: string): string[] {
  const getChildren = (name: string): string[] => (Object.hasOwn(subtasks, name) && subtasks[name]) || [];
  // Iterating a Set visits the elements added meanwhile, each once, so a cycle terminates.
  const names = new Set([root]);
  for (const name of names) for (const child of getChildren(name)) names.add(child);
  const tasks = [...names].filter((name) => getChildren(name).length === 0);
  return tasks.length > 0 ? tasks : [root];
}

/** Returns NaN if a task has no count. */
function sumSamples(run: Results, tasks: readonly string[], kind: "effective" | "original"): number {
  return tasks.reduce((sum, task) => sum + toNumber(run["n-samples"]?.[task]?.[kind]), 0);
}

function findMissingSamples(
  { "n-samples": samples, config: { limit } }: Results,
  task: string,
): Incomplete | undefined {
  // In the releases that write no counts, --limit is the only way to run a subset.
  if (!samples && limit === null) return undefined;
  const counts = samples?.[task];
  if (counts && counts.effective < counts.original) {
    return createPartialRun(`${task} ran on ${counts.effective} of ${counts.original} samples`);
  }
  // Some releases compute `effective` from the limit and not from the run, so the limit is checked too.
  if (limit && !(counts && limit >= counts.original)) return createPartialRun(`the run had --limit ${limit}`);
  return counts?.original ? undefined : createPartialRun(`the file does not count the samples of ${task}`);
}

/** Recognizes the numbers that the harness writes for "not measured". */
function findSentinel(task: string, key: string, value: unknown): Incomplete | undefined {
  if (/^\d+(,|$)/.test(key) && parseValue(value) === -1) {
    return createPartialRun(`${task} has -1 for ${key}, which marks a context length that was not run`);
  }
  return key.startsWith("bypass,")
    ? createPartialRun(`${task} ran with --predict_only, and was not scored`)
    : undefined;
}

/** A group averages a metric over those of its tasks that have it. Newer files count the samples in each average. */
function findOmittedTasks(group: string, key: string, values: Record<string, unknown>): Incomplete | undefined {
  const total = toNumber(values.sample_len);
  const covered = isRecord(values.sample_count) ? toNumber(values.sample_count[key]) : total;
  return covered < total ? createPartialRun(`${key} covers ${covered} of the ${total} samples of ${group}`) : undefined;
}

/** A group's rows are its tasks. The file does not say whether their mean is weighted by size, so either is accepted. */
function compareGroupWithTasks(
  run: Results,
  key: string,
  values: Record<string, unknown>,
  tasks: readonly string[],
): Partial<Measurement> {
  const reported = parseValue(values[key]);
  const rows = tasks
    .map((task) => ({ value: parseValue(run.results[task]?.[key]), size: sumSamples(run, [task], "effective") }))
    .filter(({ value }) => Number.isFinite(value));
  if (key.includes("_stderr,") || rows.length === 0 || !Number.isFinite(reported)) return {};

  const [weighted, unweighted] = [new ExactMean(), new ExactMean()];
  for (const { value, size } of rows) {
    weighted.add(value, size);
    unweighted.add(value);
  }
  const mean = [weighted, unweighted].find((candidate) => candidate.agreesWith(reported));
  if (mean) return { value: mean.value, recomputedFrom: formatCount(rows.length, "task") };
  // Releases that write no `sample_count` allow other aggregations, which are still between the tasks' values.
  if (unweighted.isInRange(reported) && !("sample_count" in values)) return {};
  return {
    inconsistency: `the group's ${key} is ${reported}, but the mean of its tasks is ${weighted.value} weighted by size and ${unweighted.value} unweighted`,
  };
}
