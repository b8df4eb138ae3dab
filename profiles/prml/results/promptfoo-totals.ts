// Reads the totals of one promptfoo column, and compares them with the column's rows.

import * as v from "valibot";
import { formatCount } from "../../../src/util/text.ts";
import { toNumber } from "./candidate.ts";
import { Count } from "./json.ts";
import { type ColumnTally, ValuesByName } from "./promptfoo-rows.ts";

export const Totals = v.object({
  score: v.optional(v.unknown()),
  testPassCount: Count,
  testFailCount: Count,
  testErrorCount: v.nullish(Count, 0),
  testCacheHitCount: v.nullish(Count, 0),
  namedScores: ValuesByName,
  namedScoresCount: ValuesByName,
  namedScoreWeights: ValuesByName,
});

export type Totals = v.InferOutput<typeof Totals>;

interface MetricValue {
  /** The value computed from the totals. */
  reported: number;
  /** The value computed from the rows, if they determine the metric. */
  recomputed?: number | undefined;
  isContradicted?: boolean | undefined;
}

export function countGraded({ testPassCount, testFailCount }: Totals): number {
  return testPassCount + testFailCount;
}

export function countRows(totals: Totals): number {
  return countGraded(totals) + totals.testErrorCount;
}

/** The totals are sums, except for derived metrics, which are the results of their formulas. */
export function computeMetrics(
  totals: Totals,
  rows: ColumnTally,
  derivedNames: ReadonlySet<string>,
): Map<string, MetricValue> {
  const score = toNumber(totals.score) / countGraded(totals);
  // The score of a column with errors is not reported, and its sum and count cover different rows.
  const isScoreComparable = totals.testErrorCount === 0 && Number.isFinite(score);
  const metrics = new Map<string, MetricValue>();
  metrics.set("pass_rate", {
    reported: totals.testPassCount / countGraded(totals),
    recomputed: rows.passCount / (rows.passCount + rows.failCount),
  });
  metrics.set("score", {
    reported: score,
    ...(isScoreComparable && { recomputed: rows.score.value, isContradicted: !rows.score.agreesWith(score) }),
  });
  for (const [name, total] of Object.entries(totals.namedScores)) {
    metrics.set(name, derivedNames.has(name) ? { reported: toNumber(total) } : computeNamedMetric(name, totals, rows));
  }
  return metrics;
}

function computeNamedMetric(name: string, totals: Totals, rows: ColumnTally): MetricValue {
  const sum = toNumber(totals.namedScores[name]);
  const weightSum = totals.namedScoreWeights[name];
  const divisor = toNumber(weightSum ?? totals.namedScoresCount[name]);
  const reported = sum / divisor;
  const tally = rows.namedScores.get(name);
  if (!tally || !Number.isFinite(reported)) return { reported };
  const { mean, hasWeights, rowCount } = tally;
  if (mean.agreesWith(reported)) return { reported, recomputed: mean.value };
  // Without weights, the total is the plain sum of the rows, and the divisor counts at least one assertion for each.
  const isPlainSum = mean.agreesWith(sum / rowCount) && divisor >= rowCount;
  const mayHaveStrippedWeights = weightSum !== undefined && mean.isInRange(reported);
  if (!hasWeights && (isPlainSum || mayHaveStrippedWeights)) return { reported };
  return { reported, recomputed: mean.value, isContradicted: true };
}

/** Covers every total of the column, since a derived metric can depend on any of them. */
export function findInconsistency(
  totals: Totals,
  rows: ColumnTally,
  metrics: ReadonlyMap<string, MetricValue>,
): string | undefined {
  if (rows.editedCount > 0) return `${formatCount(rows.editedCount, "result")} had a manual rating added after the run`;
  // Older releases leave the totals stale after a comparison, which regrades rows but never changes their number.
  const rowCount = rows.passCount + rows.failCount + rows.errorCount;
  if (rows.hasComparison && rowCount === countRows(totals)) return undefined;
  const reported = [totals.testPassCount, totals.testFailCount, totals.testErrorCount];
  const actual = [rows.passCount, rows.failCount, rows.errorCount];
  if (reported.join() !== actual.join()) {
    const formatCounts = ([passed, failed, errors]: number[]): string =>
      `${passed} passed, ${failed} failed and ${errors} in error`;
    return `the totals have ${formatCounts(reported)}, but the rows have ${formatCounts(actual)}`;
  }
  const [name, metric] = metrics.entries().find(([, { isContradicted }]) => isContradicted) ?? [];
  return (
    metric &&
    `the totals report ${name} ${metric.reported}, but the value recomputed from the rows is ${metric.recomputed}`
  );
}
