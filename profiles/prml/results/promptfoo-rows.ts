// Tallies the rows of one promptfoo column. A column is a provider with a prompt, and a row is one test's result in it.

import * as v from "valibot";
import { toNumber } from "./candidate.ts";
import { ExactMean } from "./exact-mean.ts";
import { Count } from "./json.ts";

export const ValuesByName = v.nullish(v.record(v.string(), v.unknown()), {});
export const SeedConfig = v.fallback(v.object({ seed: v.optional(v.unknown()) }), {});

/** A custom assertion can return anything, so a grade of another shape is read as an empty one. */
const Grade = v.object({
  pass: v.optional(v.unknown()),
  reason: v.optional(v.unknown()),
  metadata: v.fallback(v.object({ graderError: v.optional(v.unknown()) }), {}),
  assertion: v.fallback(v.object({ type: v.optional(v.unknown()) }), {}),
});
const Grades = v.fallback(v.array(v.fallback(v.nullable(Grade), null)), []);

export const Row = v.object({
  promptIdx: v.optional(Count),
  provider: v.nullish(v.object({ id: v.nullish(v.string()), label: v.nullish(v.string()) })),
  prompt: v.nullish(v.object({ label: v.nullish(v.string()), config: SeedConfig })),
  testCase: v.nullish(v.object({ options: v.nullish(v.object({ repeat: v.nullish(Count) })) })),
  success: v.boolean(),
  failureReason: v.nullish(v.number()),
  score: v.optional(v.unknown()),
  namedScores: ValuesByName,
  gradingResult: v.nullish(v.object({ ...Grade.entries, namedScoreWeights: ValuesByName, componentResults: Grades })),
});

type Grade = v.InferOutput<typeof Grade>;
export type Row = v.InferOutput<typeof Row>;

const FAILURE_REASON_ERROR = 2;
/** Enough distinct models or seeds to show that a column has more than one. */
const MAX_DISTINCT_VALUES = 4;

/** How the reason starts when an assertion could not run. promptfoo counts these as ordinary failures. */
const ASSERTION_ERRORS = [
  "Custom function threw error:",
  "Python code execution failed:",
  "Ruby code execution failed:",
  "Webhook error:",
  "Moderation API error:",
  "Invalid regex pattern:",
  "Search rubric evaluation failed:",
  "Some grading calls failed",
];

interface NamedScoreTally {
  readonly mean: ExactMean;
  rowCount: number;
  /** False if a row omits its weight, as in older releases and under PROMPTFOO_STRIP_GRADING_RESULT. */
  hasWeights: boolean;
}

export class ColumnTally {
  passCount: number = 0;
  failCount: number = 0;
  errorCount: number = 0;
  failedGradingCount: number = 0;
  /** Rows that were rated by hand in promptfoo's viewer. */
  editedCount: number = 0;
  /** Each row counts as 1 divided by its repeat count. */
  caseCount: number = 0;
  /** Whether `select-best` or `max-score` regraded rows after they were added to the totals. */
  hasComparison: boolean = false;
  readonly score: ExactMean = new ExactMean();
  readonly namedScores: ReadonlyMap<string, NamedScoreTally>;
  readonly providerIds: Set<string> = new Set();
  /** The seeds that prompts and tests set, with undefined for rows that inherit the provider's. */
  readonly seeds: Set<unknown> = new Set();
  readonly #runRepeat: number;

  constructor(metricNames: readonly string[], runRepeat: number) {
    this.namedScores = new Map(
      metricNames.map((name) => [name, { mean: new ExactMean(), rowCount: 0, hasWeights: true }]),
    );
    this.#runRepeat = runRepeat;
  }

  addRow(row: Row): void {
    if (row.success) this.passCount++;
    else if (row.failureReason === FAILURE_REASON_ERROR) this.errorCount++;
    else this.failCount++;
    this.caseCount += 1 / (row.testCase?.options?.repeat || this.#runRepeat);
    if (row.provider?.id && this.providerIds.size < MAX_DISTINCT_VALUES) this.providerIds.add(row.provider.id);
    if (this.seeds.size < MAX_DISTINCT_VALUES) this.seeds.add(row.prompt?.config.seed);
    this.#addScores(row);
    this.#addGrades(row);
  }

  #addScores({ score, namedScores, gradingResult }: Row): void {
    this.score.add(toNumber(score));
    for (const [name, value] of Object.entries(namedScores)) {
      const tally = this.namedScores.get(name);
      if (!tally) continue;
      const weight = gradingResult?.namedScoreWeights[name];
      tally.mean.add(toNumber(value), toNumber(weight ?? 1));
      tally.rowCount++;
      tally.hasWeights &&= weight !== undefined;
    }
  }

  #addGrades({ success, failureReason, gradingResult }: Row): void {
    const grades = gradingResult
      ? [gradingResult, ...gradingResult.componentResults].filter((grade) => grade !== null)
      : [];
    // Releases without `failureReason` count a provider's error as a failure that has no grade.
    const isUngraded = !success && failureReason == null && !gradingResult;
    if (isUngraded || grades.some(isGradingFailure)) this.failedGradingCount++;
    const types = grades.map(({ assertion }) => assertion.type);
    if (types.includes("human")) this.editedCount++;
    this.hasComparison ||= types.includes("select-best") || types.includes("max-score");
  }
}

function isGradingFailure({ pass, reason, metadata }: Grade): boolean {
  if (metadata.graderError === true) return true;
  return !pass && typeof reason === "string" && ASSERTION_ERRORS.some((prefix) => reason.startsWith(prefix));
}
