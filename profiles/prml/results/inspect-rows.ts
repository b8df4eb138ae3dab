// Tallies one scorer's rows in an Inspect log. A row is one epoch of one sample.

import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import { parseDecimalNumber } from "../../../src/util/text.ts";
import { parseStartTime, toNumber } from "./candidate.ts";
import { ExactMean } from "./exact-mean.ts";
import { createStreamingArraySchema, isRecord } from "./json.ts";

/** A scalar, or a dictionary of scalars. */
const ScoreValue = v.optional(v.union([v.unknown(), v.record(v.string(), v.unknown())]));

const SampleScore = v.object({
  value: ScoreValue,
  reason: v.optional(v.unknown()),
  explanation: v.optional(v.unknown()),
  history: v.nullish(v.array(v.object({ value: ScoreValue })), []),
});

export const Sample = v.object({
  started_at: v.nullish(v.string()),
  scores: v.nullish(v.record(v.string(), SampleScore), {}),
});

type SampleScore = v.InferOutput<typeof SampleScore>;

export interface RowHandlers {
  onSample(sample: v.InferOutput<typeof Sample>): void;
  /** A streaming schema for the log's `reductions`, the scores after each sample's epochs were combined. */
  reductionsSchema: v.GenericSchema;
}

/** Feeds all of a log's rows to `handlers`. */
export type RowReader = (handlers: RowHandlers) => Promise<unknown>;

interface ScoreId {
  scorer: string;
  /** The key, if the scorer returns dictionaries and each key has its own metrics. */
  key: string | undefined;
  reducer: string | undefined;
}

export interface RowTally {
  rowCount: number;
  unscoredCount: number;
  editedCount: number;
  /** The earliest start of a sample. A retry copies completed samples from the earlier run's log. */
  startedAt: Date | undefined;
  epochMean: ExactMean;
  /** The mean of the reduced scores, if the log has them. */
  reducedMean: ExactMean | undefined;
}

const GRADES = new Map(Object.entries({ C: 1, P: 0.5, I: 0, N: 0 }));
const BOOLEAN_WORDS = new Map(Object.entries({ yes: 1, true: 1, no: 0, false: 0 }));

export async function tallyRows(readRows: RowReader, { scorer, key, reducer }: ScoreId): Promise<RowTally> {
  const tally: RowTally = {
    rowCount: 0,
    unscoredCount: 0,
    editedCount: 0,
    startedAt: undefined,
    epochMean: new ExactMean(),
    reducedMean: undefined,
  };
  const getValue = (score: { value?: unknown } | undefined): unknown =>
    key !== undefined && isRecord(score?.value) ? score.value[key] : score?.value;

  const onSample: RowHandlers["onSample"] = ({ scores, started_at }) => {
    const { startedAt, isLocalTime } = parseStartTime(started_at);
    if (startedAt && !isLocalTime && !(tally.startedAt && tally.startedAt < startedAt)) tally.startedAt = startedAt;
    const score = Object.hasOwn(scores, scorer) ? scores[scorer] : undefined;
    const value = getValue(score);
    tally.rowCount++;
    if (!score || value == null || Number.isNaN(value) || isGraderFailure(score)) tally.unscoredCount++;
    else tally.epochMean.add(convertScore(value));
    // An edit records the original first. A history of one entry is a score that was added afterwards.
    const [original, firstEdit] = score?.history ?? [];
    if (original && (!firstEdit || !isDeepStrictEqual(getValue(original), value))) tally.editedCount++;
  };

  let mean = new ExactMean();
  const Reduction = v.object({
    scorer: v.string(),
    reducer: v.nullish(v.string()),
    samples: createStreamingArraySchema(v.object({ value: ScoreValue }), (score) =>
      mean.add(convertScore(getValue(score))),
    ),
  });
  const reductionsSchema = createStreamingArraySchema(Reduction, (reduction) => {
    if (reduction.scorer === scorer && (reduction.reducer ?? reducer) === reducer) tally.reducedMean = mean;
    mean = new ExactMean();
  });

  await readRows({ onSample, reductionsSchema });
  return tally;
}

/** Older releases have no `reason`, and score a grader's unparseable reply as incorrect. */
function isGraderFailure({ reason, explanation }: SampleScore): boolean {
  if (reason === "grader_failed" || reason === "scoring_failed") return true;
  return typeof explanation === "string" && explanation.startsWith("Grade not found in model output");
}

/** Inspect's default conversion to a number. NaN for a value that needs a custom one, which the log does not contain. */
function convertScore(value: unknown): number {
  if (typeof value === "boolean") return Number(value);
  if (typeof value !== "string") return toNumber(value);
  return GRADES.get(value) ?? BOOLEAN_WORDS.get(value.toLowerCase()) ?? parseDecimalNumber(value) ?? Number.NaN;
}
