/** Identifies the value that a claim is about. */
export interface MetricQuery<Argument = unknown> {
  metric: string;
  /** The manifest's `metric_args`. */
  args: Readonly<Record<string, Argument>>;
  /** The manifest's `model.id`, which selects among several models. */
  model?: string | undefined;
  /** The name of one value, which can only narrow the manifest's selection. */
  select?: string | undefined;
}

/** Why a run has no value. */
export interface Incomplete {
  code: "partial-run" | "unfinished-run";
  detail: string;
}

export interface RecordedModel {
  id: string;
  /** promptfoo's provider label. */
  label?: string | undefined;
  /** The `metric_args` key that selected this model, which replaces the comparison with `model.id`. */
  selector?: string | undefined;
}

/** What a result file records about a run. A member is undefined if the file does not record it. */
export interface RunRecord {
  model?: RecordedModel | undefined;
  /** The manifest's `seed`, in decimal, must be one of these. Seeds that were used together are joined by commas. */
  seeds?: readonly string[] | undefined;
  /** The number of dataset items evaluated, before epochs and repeats; then any other valid way to count them. */
  sampleCounts?: readonly number[] | undefined;
  startedAt?: Date | undefined;
  /** The file records local time without a UTC offset, and `startedAt` interprets it as UTC. */
  isLocalTime?: boolean | undefined;
  /** The harness's response cache was used, so some responses may be older than `startedAt`. */
  usedCache?: boolean | undefined;
  incomplete?: Incomplete | undefined;
  /** How the file contradicts itself. */
  inconsistency?: string | undefined;
  /** What the value was recomputed from, such as "500 rows". Undefined if it is only the file's total. */
  recomputedFrom?: string | undefined;
}

/** What a harness's result file records about one metric. */
export interface Observation extends RunRecord {
  /** Finite; undefined exactly when `incomplete` or `inconsistency` is set. */
  value: number | undefined;
  /** Such as "Inspect, match/accuracy, 500 of 500 samples". */
  source: string;
  file: string;
}

/** promptfoo can name an API between the provider and the model, as in `openai:chat:gpt-5`. */
const API_TYPE = /^([^:/]+):(?:chat|completion|converse|messages|responses):/;

/** Whether `modelId` is the recorded label, or the recorded id when one of the two may lack the provider prefix. */
export function matchesModel(modelId: string, { id, label }: RecordedModel): boolean {
  const [expected, actual] = [normalizeModelId(modelId), normalizeModelId(id)];
  return modelId === label || expected.endsWith(actual) || actual.endsWith(expected);
}

/** Starts every segment with "/", so that a suffix match is a match of whole segments. */
function normalizeModelId(id: string): string {
  return `/${id.replace(API_TYPE, "$1/").replaceAll(":", "/")}`;
}
