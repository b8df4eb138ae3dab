import type * as v from "valibot";
import type { Chunks } from "./json.ts";
import type { Incomplete, RecordedModel, RunRecord } from "./observation.ts";

/** One value in a result file. Every harness is flattened to these, so that selection is written once. */
export interface Candidate {
  /** The names of its metric. An unfinished run has none, and matches any metric. */
  metric: readonly string[];
  /** For each `metric_args` key that selects in this harness, the values that select it, the primary name first. */
  names: Readonly<Record<string, readonly string[]>>;
  model: RecordedModel | undefined;
  /** Such as "Inspect, match/accuracy, 500 of 500 samples". */
  source: string;
  /** Called only for the selected candidate, since it may read every row. `sampleCount` is the manifest's. */
  measure(sampleCount?: number): Measurement | Promise<Measurement>;
}

export interface Measurement extends Omit<RunRecord, "model"> {
  /** NaN if the file contains no number. */
  value: number;
}

export interface Harness {
  /** The `metric_args` keys that select among its values. */
  selectors: readonly string[];
  /** The one of `selectors` that names a model. */
  modelSelector: string;
  /** The members that `recognizes` and `getCandidates` read from `summary`: all but the rows. */
  summarySchema: v.GenericSchema;
  /** Tests only for a few keys, so that a damaged file is still recognized, and then rejected by `getCandidates`. */
  recognizes(summary: Readonly<Record<string, unknown>>): boolean;
  /** `readChunks` reads the file again from its start. */
  getCandidates(summary: unknown, readChunks: () => Chunks): Candidate[] | Promise<Candidate[]>;
}

export function createPartialRun(detail: string): Incomplete {
  return { code: "partial-run", detail };
}

/** Returns `names` without duplicates and empty values. */
export function listNames(...names: (string | null | undefined)[]): string[] {
  return [...new Set(names)].filter((name): name is string => Boolean(name));
}

/** Returns NaN for a value of any other type. */
export function toNumber(value: unknown): number {
  return typeof value === "number" || typeof value === "bigint" ? Number(value) : Number.NaN;
}

/** Returns `RunRecord.seeds` for the seeds that one run used together. Null and undefined are unset seeds. */
export function joinSeeds(seeds: Iterable<unknown>): string[] | undefined {
  const joined = listNames(...Array.from(seeds, (seed) => (seed == null ? undefined : String(seed)))).join(",");
  return joined ? [joined] : undefined;
}

type StartTime = Pick<RunRecord, "startedAt" | "isLocalTime">;

/** Parses an ISO 8601 date-time. One without an offset is read as UTC, never in the verifier's time zone. */
export function parseStartTime(text: string | null | undefined): StartTime {
  if (!text || !/^\d{4}-\d\d-\d\d[T ]\d\d:\d\d/.test(text)) return {};
  const isLocalTime = !/(Z|[+-]\d\d:?\d\d)$/i.test(text);
  const startedAt = new Date(isLocalTime ? `${text}Z` : text);
  return Number.isNaN(startedAt.getTime()) ? {} : { startedAt, ...(isLocalTime && { isLocalTime }) };
}
