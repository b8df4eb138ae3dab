import * as v from "valibot";
import { formatCount } from "../../../src/util/text.ts";
import { SELECTORS } from "../manifest/metric-args.ts";
import {
  type Candidate,
  createPartialRun,
  type Harness,
  joinSeeds,
  listNames,
  type Measurement,
  parseStartTime,
  toNumber,
} from "./candidate.ts";
import type { ExactMean } from "./exact-mean.ts";
import { type RowReader, type RowTally, Sample, tallyRows } from "./inspect-rows.ts";
import { Count, createStreamingArraySchema, isRecord, readJson, validateShape } from "./json.ts";
import type { Incomplete, RecordedModel, RunRecord } from "./observation.ts";

const GenerateConfig = v.nullish(v.object({ seed: v.optional(v.unknown()), cache: v.optional(v.unknown()) }), {});
const Arguments = v.nullish(v.record(v.string(), v.unknown()), {});

/** Metrics are declared in a list, in a dictionary of lists by score key, or in a list of both. */
const Definition = v.object({ name: v.string() });
const DefinitionsByKey = v.record(v.string(), v.array(Definition));
const Definitions = v.nullish(v.union([v.array(v.union([Definition, DefinitionsByKey])), DefinitionsByKey]));

export const Spec = v.object({
  task: v.string(),
  model: v.nullish(v.string()),
  model_generate_config: GenerateConfig,
  created: v.nullish(v.string()),
  dataset: v.nullish(v.object({ samples: v.nullish(Count) }), {}),
  config: v.nullish(v.object({ epochs: v.nullish(Count, 1), epochs_reducer: v.nullish(v.array(v.string())) }), {}),
  scorers: v.nullish(v.array(v.object({ metrics: Definitions })), []),
  metrics: Definitions,
});

const Metric = v.object({
  name: v.nullish(v.string()),
  group: v.nullish(v.string()),
  value: v.unknown(),
  params: Arguments,
  /** The name of `params` in older logs. */
  options: Arguments,
});

const Score = v.object({
  name: v.string(),
  scorer: v.nullish(v.string()),
  reducer: v.nullish(v.string()),
  scored_samples: v.nullish(Count),
  unscored_samples: v.nullish(Count, 0),
  metrics: v.nullish(v.record(v.string(), Metric), {}),
});

export const Log = v.object({
  status: v.string(),
  invalidated: v.nullish(v.boolean()),
  eval: Spec,
  plan: v.nullish(v.object({ config: GenerateConfig }), {}),
  results: v.nullish(
    v.object({
      total_samples: v.nullish(Count),
      completed_samples: v.nullish(Count),
      scores: v.nullish(v.array(Score), []),
    }),
    {},
  ),
  stats: v.nullish(v.object({ started_at: v.nullish(v.string()) }), {}),
});

type Spec = v.InferOutput<typeof Spec>;
type Metric = v.InferOutput<typeof Metric>;
type Score = v.InferOutput<typeof Score>;
type Log = v.InferOutput<typeof Log>;

export const inspect: Harness = {
  selectors: SELECTORS.inspect,
  modelSelector: "inspect_model",
  summarySchema: Log,
  recognizes: (summary) => isRecord(summary.eval) && ("status" in summary || "plan" in summary),
  getCandidates: (summary, readChunks) =>
    getLogCandidates(validateShape(Log, summary), ({ onSample, reductionsSchema }) =>
      readJson(
        readChunks(),
        v.object({
          samples: v.nullish(createStreamingArraySchema(Sample, onSample)),
          reductions: v.nullish(reductionsSchema),
        }),
      ),
    ),
};

export function getLogCandidates(log: Log, readRows: RowReader): Candidate[] {
  if (log.status !== "success" || log.invalidated) {
    const detail = log.invalidated ? "the log has invalidated samples" : `the log's status is "${log.status}"`;
    return [createUnfinishedCandidate(log.eval, detail, getRunRecord(log))];
  }
  const defaultReducer = getDefaultReducer(log);
  return log.results.scores.flatMap((score) => {
    const reducer = score.reducer ?? defaultReducer;
    return Object.entries(score.metrics).map(([key, metric]) => ({
      metric: [key],
      names: {
        ...getRunNames(log.eval),
        inspect_scorer: listNames(score.name, score.scorer),
        inspect_reducer: listNames(reducer),
      },
      model: getModel(log.eval),
      source: `Inspect, ${listNames(score.name, score.reducer).join("/")}/${key}, ${formatCoverage(log)}`,
      measure: () => measureMetric(log, score, reducer, { ...metric, name: metric.name ?? key }, readRows),
    }));
  });
}

export function createUnfinishedCandidate(
  spec: Spec | undefined,
  detail: string,
  record: RunRecord = parseStartTime(spec?.created),
): Candidate {
  return {
    metric: [],
    names: spec ? getRunNames(spec) : {},
    model: spec && getModel(spec),
    source: listNames("Inspect", spec?.task, "unfinished").join(", "),
    measure: () => ({ ...record, value: Number.NaN, incomplete: { code: "unfinished-run", detail } }),
  };
}

async function measureMetric(
  log: Log,
  score: Score,
  reducer: string | undefined,
  metric: Metric,
  readRows: RowReader,
): Promise<Measurement> {
  const reported = { ...getRunRecord(log), value: toNumber(metric.value), incomplete: findMissingSamples(log, score) };
  if (reported.incomplete) return reported;

  const scorer = score.scorer ?? score.name;
  const rows = await tallyRows(readRows, { scorer, key: scorer === score.name ? undefined : score.name, reducer });
  const isRetry = rows.startedAt && !(reported.startedAt && reported.startedAt <= rows.startedAt);
  const measurement = isRetry ? { ...reported, startedAt: rows.startedAt, isLocalTime: false } : reported;
  const mean = isBuiltInMean(log.eval, metric) ? selectMean(rows, reducer) : undefined;
  const { rowCount, editedCount, unscoredCount } = rows;
  if (editedCount > 0) {
    return { ...measurement, inconsistency: `${formatCount(editedCount, "score")} of ${scorer} changed after the run` };
  }
  // A log has no rows under --no-log-samples, or if only its header was exported. It may still have reduced scores.
  if (rowCount > 0 && rowCount !== log.results.total_samples) {
    const inconsistency = `total_samples is ${log.results.total_samples}, but the log has ${formatCount(rowCount, "row")}`;
    return { ...measurement, inconsistency };
  }
  if (unscoredCount > 0) {
    const unit = log.eval.config.epochs > 1 ? "epochs" : "samples";
    return {
      ...measurement,
      incomplete: createPartialRun(`${score.name} left ${unscoredCount} of ${rowCount} ${unit} unscored`),
    };
  }
  if (!mean || Number.isNaN(reported.value)) return measurement;
  const recomputedFrom = rowCount > 0 ? formatCount(rowCount, "row") : "the reduced scores";
  if (mean.agreesWith(reported.value)) return { ...measurement, value: mean.value, recomputedFrom };
  return {
    ...measurement,
    inconsistency: `${metric.name} is ${reported.value}, but the value recomputed from the rows is ${mean.value}`,
  };
}

/** Whether `metric` is Inspect's own `accuracy` or `mean` with default arguments. Other metrics are arbitrary code. */
function isBuiltInMean(spec: Spec, { name, group, params, options }: Metric): boolean {
  if ((name !== "accuracy" && name !== "mean") || group || Object.keys({ ...params, ...options }).length > 0)
    return false;
  // A task can define a metric of the same name. Its definition then lacks the package prefix.
  const definitions = [spec.metrics, ...spec.scorers.map(({ metrics }) => metrics)].flat();
  return !definitions.some((definition) =>
    [definition, ...Object.values(definition ?? {}).flat()].some((metric) => isRecord(metric) && metric.name === name),
  );
}

/** Every sample has the same number of epochs, so the mean of the samples' means is the mean of all rows. */
function selectMean({ epochMean, reducedMean }: RowTally, reducer: string | undefined): ExactMean | undefined {
  const means = reducer === undefined ? [epochMean] : reducer === "mean" ? [epochMean, reducedMean] : [reducedMean];
  return means.find((mean) => mean && !Number.isNaN(mean.value));
}

function getRunRecord({ eval: spec, plan, results, stats }: Log): RunRecord {
  // Under --limit or --sample-id, `total_samples` shrinks to the subset and `dataset.samples` does not.
  const sampleCount = (results.total_samples ?? Number.NaN) / spec.config.epochs;
  return {
    ...parseStartTime(stats.started_at || spec.created),
    // The plan's configuration overrides the model's.
    seeds: joinSeeds([plan.config.seed ?? spec.model_generate_config.seed]),
    usedCache: Boolean(plan.config.cache ?? spec.model_generate_config.cache),
    sampleCounts: Number.isInteger(sampleCount) ? [sampleCount] : undefined,
  };
}

function getModel({ model }: Spec): RecordedModel | undefined {
  // A task that calls only models of its own is logged with the placeholder "none/none".
  return model && model !== "none/none" ? { id: model } : undefined;
}

function getRunNames({ task, model }: Spec): Candidate["names"] {
  // A task from a package is logged as "inspect_evals/gsm8k", and commonly called "gsm8k".
  return { inspect_task: listNames(task, task.split("/").at(-1)), inspect_model: listNames(model) };
}

/** Inspect leaves its default reducer unnamed. Beside named ones, or with reduction off, no name means no reducer. */
function getDefaultReducer(log: Log): string | undefined {
  const configured = log.eval.config.epochs_reducer ?? ["mean"];
  return log.results.scores.some((score) => score.reducer) ? undefined : configured[0];
}

function formatCoverage({ eval: { dataset, config }, results }: Log): string {
  const completed = results.completed_samples ?? "?";
  if (config.epochs === 1 || dataset.samples == null) return `${completed} of ${dataset.samples ?? "?"} samples`;
  return `${completed} of ${dataset.samples * config.epochs} samples over ${config.epochs} epochs`;
}

/** Returns a `partial-run` if the header's counts show that samples were not run or not scored. */
function findMissingSamples(log: Log, score: Score): Incomplete | undefined {
  const { samples } = log.eval.dataset;
  const { completed_samples: completed, total_samples: total } = log.results;
  if (!samples || completed == null) return createPartialRun("the log does not show that the whole dataset was run");
  const planned = samples * log.eval.config.epochs;
  if (completed < planned) return createPartialRun(`the run completed ${formatCoverage(log)}`);
  if (completed > planned || completed !== total) {
    return createPartialRun(
      `the log's sample counts disagree: ${planned} planned, ${total} total, ${completed} completed`,
    );
  }
  // A scorer returns NaN or nothing for a sample that it cannot grade, and the metric then omits that sample.
  const unscored = Math.max(score.unscored_samples, samples - (score.scored_samples ?? samples));
  return unscored > 0 ? createPartialRun(`${score.name} left ${unscored} of the samples unscored`) : undefined;
}
