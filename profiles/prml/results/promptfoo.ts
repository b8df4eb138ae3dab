import * as v from "valibot";
import { formatCount } from "../../../src/util/text.ts";
import { SELECTORS } from "../manifest/metric-args.ts";
import { type Candidate, createPartialRun, type Harness, joinSeeds, parseStartTime } from "./candidate.ts";
import { type Chunks, Count, createStreamingArraySchema, isRecord, readJson, validateShape } from "./json.ts";
import type { Incomplete } from "./observation.ts";
import { createPlanCounter, type Plan, PlanConfig } from "./promptfoo-plan.ts";
import { ColumnTally, Row, SeedConfig } from "./promptfoo-rows.ts";
import { computeMetrics, countGraded, countRows, findInconsistency, Totals } from "./promptfoo-totals.ts";

const ProviderOptions = v.object({ id: v.optional(v.string()), label: v.optional(v.string()), config: SeedConfig });

/** A provider is written as its id, as its options with `id`, or as `{ID: options}`. */
const Provider = v.union([
  v.pipe(
    v.string(),
    v.transform((id) => ({ id, label: undefined, config: { seed: undefined } })),
  ),
  v.object({ ...ProviderOptions.entries, id: v.string() }),
  v.pipe(
    v.record(v.string(), ProviderOptions),
    v.transform((optionsById) => Object.entries(optionsById).map(([id, options]) => ({ id, ...options }))[0]),
  ),
]);

const RunOptions = v.nullish(v.object({ repeat: v.nullish(Count) }), {});

const Output = v.object({
  evalId: v.optional(v.unknown()),
  shareableUrl: v.optional(v.unknown()),
  results: v.object({
    version: v.literal(3),
    timestamp: v.nullish(v.string()),
    prompts: v.array(v.object({ provider: v.string(), label: v.string(), metrics: Totals })),
    stats: v.nullish(v.object({ successes: v.optional(Count) }), {}),
  }),
  config: v.nullish(
    v.object({
      ...PlanConfig.entries,
      providers: v.fallback(v.array(v.fallback(v.optional(Provider), undefined)), []),
      derivedMetrics: v.nullish(v.array(v.object({ name: v.string() })), []),
      evaluateOptions: RunOptions,
    }),
    { defaultTest: null, providers: [] },
  ),
  runtimeOptions: RunOptions,
  metadata: v.nullish(v.object({ evaluationCreatedAt: v.nullish(v.string()) }), {}),
});

type Output = v.InferOutput<typeof Output>;
type Column = Output["results"]["prompts"][number];

export const promptfoo: Harness = {
  selectors: SELECTORS.promptfoo,
  modelSelector: "promptfoo_provider",
  summarySchema: Output,
  recognizes: (summary) =>
    isRecord(summary.results) && ("evalId" in summary || "shareableUrl" in summary || "prompts" in summary.results),
  async getCandidates(summary, readChunks) {
    if (v.is(v.object({ results: v.object({ version: v.picklist([1, 2]) }) }), summary)) {
      throw new Error(
        `results.version is ${summary.results.version}, expected 3: run the evaluation with promptfoo 0.92.3 or later`,
      );
    }
    const output = validateShape(Output, summary);
    // Selection needs the rows, since only they have the id of a provider that has a label.
    const { plan, tallies } = await readRows(output, readChunks());
    const fileInconsistency = findStatsInconsistency(output);
    return output.results.prompts.flatMap((_, index) =>
      getColumnCandidates(output, index, plan, tallies[index] as ColumnTally, fileInconsistency),
    );
  },
};

/** promptfoo always writes its rows, so a column whose rows are missing contradicts its totals. */
async function readRows(output: Output, chunks: Chunks): Promise<{ plan: Plan; tallies: ColumnTally[] }> {
  const repeat = getRepeat(output);
  const { testsSchema, getPlan } = createPlanCounter(output.config, repeat);
  const tallies = output.results.prompts.map(
    ({ metrics }) => new ColumnTally(Object.keys(metrics.namedScores), repeat),
  );
  const Rows = createStreamingArraySchema(Row, (row) => tallies[getColumnIndex(output, row)]?.addRow(row));
  await readJson(
    chunks,
    v.object({ results: v.object({ results: v.optional(Rows) }), config: v.nullish(v.object({ tests: testsSchema })) }),
  );
  return { plan: getPlan(), tallies };
}

/** A row without `promptIdx` belongs to the column of its provider and prompt. Returns -1 if there is none. */
function getColumnIndex({ results }: Output, { promptIdx, provider, prompt }: Row): number {
  const isMatch = (column: Column): boolean =>
    column.provider === (provider?.label || provider?.id) && column.label === prompt?.label;
  return promptIdx ?? results.prompts.findIndex(isMatch);
}

function getColumnCandidates(
  output: Output,
  index: number,
  plan: Plan,
  rows: ColumnTally,
  fileInconsistency: string | undefined,
): Candidate[] {
  const column = output.results.prompts[index] as Column;
  const { provider, label, metrics: totals } = column;
  const metrics = computeMetrics(totals, rows, new Set(output.config.derivedMetrics.map(({ name }) => name)));
  const rowCount = countRows(totals);
  const caseCount = Math.round(rows.caseCount);
  const providerIds = [...rows.providerIds];
  // The brackets keep the last of several ids from matching `model.id` as a suffix.
  const rowModelId = providerIds.length > 1 ? `[${providerIds.join(", ")}]` : providerIds[0];
  const modelId = rowModelId ?? findProvider(output, column)?.id ?? provider;

  return Array.from(metrics, ([name, { reported, recomputed }]) => ({
    metric: [name],
    // Two columns can share both provider and prompt, as when only the temperature differs.
    names: { promptfoo_provider: [provider], promptfoo_prompt: [label], promptfoo_column: [String(index + 1)] },
    model: { id: modelId, label: provider === modelId ? undefined : provider },
    source: `promptfoo, ${provider}/${truncateLabel(label)}/${name}, ${countGraded(totals)} of ${plan.rowCount || "?"} tests`,
    measure(sampleCount) {
      const providerSeed = findProvider(output, column)?.config.seed;
      return {
        value: recomputed ?? reported,
        recomputedFrom: recomputed === undefined ? undefined : formatCount(rowCount, "row"),
        ...parseStartTime(output.metadata.evaluationCreatedAt ?? output.results.timestamp),
        seeds: joinSeeds(Array.from(rows.seeds, (seed) => seed ?? providerSeed)),
        // A dataset item is a test case, or in a complete run also a test as written, which can expand to several.
        sampleCounts: [...new Set(rowCount === plan.rowCount ? [caseCount, plan.testCount] : [caseCount])],
        usedCache: totals.testCacheHitCount > 0,
        incomplete: findGradingFailures(totals, rows) ?? findMissingRows(rowCount, plan, sampleCount === caseCount),
        inconsistency: findInconsistency(totals, rows, metrics) ?? fileInconsistency,
      };
    },
  }));
}

function getRepeat({ runtimeOptions, config }: Output): number {
  return runtimeOptions.repeat || config.evaluateOptions.repeat || 1;
}

/** If a provider is listed several times, its nth column with one prompt belongs to its nth entry. */
function findProvider({ config, results }: Output, column: Column): Output["config"]["providers"][number] {
  const providers = config.providers.filter((provider) => (provider?.label || provider?.id) === column.provider);
  if (providers.length <= 1) return providers[0];
  const columns = results.prompts.filter(
    ({ provider, label }) => provider === column.provider && label === column.label,
  );
  return providers.length === columns.length ? providers[columns.indexOf(column)] : undefined;
}

function findStatsInconsistency({ results: { stats, prompts } }: Output): string | undefined {
  const passCount = prompts.reduce((sum, { metrics }) => sum + metrics.testPassCount, 0);
  if ((stats.successes ?? passCount) === passCount) return undefined;
  return `stats.successes is ${stats.successes}, but the columns have ${passCount} passed`;
}

/** Counting these as failures would let an outage meet a `<=` threshold. A timeout is an error too. */
function findGradingFailures(totals: Totals, rows: ColumnTally): Incomplete | undefined {
  const rowCount = countRows(totals);
  if (totals.testErrorCount > 0)
    return createPartialRun(`${totals.testErrorCount} of ${rowCount} tests ended in an error, with no grade`);
  if (!rows.failedGradingCount) return undefined;
  return createPartialRun(
    `a grader failed or an assertion threw an error in ${rows.failedGradingCount} of ${rowCount} tests`,
  );
}

function findMissingRows(rowCount: number, plan: Plan, matchesSampleCount: boolean): Incomplete | undefined {
  if (rowCount === plan.rowCount) return undefined;
  if (!Number.isNaN(plan.rowCount)) {
    return createPartialRun(
      `the run has ${formatCount(rowCount, "result")} where its configuration specifies ${plan.rowCount}`,
    );
  }
  if (matchesSampleCount) return undefined;
  return createPartialRun(
    "the file does not show how many tests a complete run has: register that number as metric_args.sample_count",
  );
}

/** A prompt without a label of its own is labeled with its whole text. */
function truncateLabel(label: string): string {
  const line = label.trim().replace(/\s+/g, " ");
  return line.length > 40 ? `${line.slice(0, 39)}…` : line;
}
