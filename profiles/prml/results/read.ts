import { stat } from "node:fs/promises";
import { wrapReadErrors } from "../../../src/platform/files.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { escapeControlCharacters, findClosestWord, quote } from "../../../src/util/text.ts";
import { findResultFiles, HARNESSES, readResultFile } from "./file.ts";
import type { MetricQuery, Observation } from "./observation.ts";
import { type FileCandidate, selectCandidate } from "./select.ts";

/**
 * Returns the one value that `query` identifies in the result file or directory at `path`. Throws `usage` if there is
 * no value, several values, a non-finite value or an unreadable file. For several values, the error's `reason.choices`
 * lists the selector or file that identifies each.
 * @example await readResults("logs", { metric: "accuracy", args: { inspect_scorer: "match" } })
 */
export async function readResults(path: string, query: MetricQuery): Promise<Observation> {
  const args = parseSelectors(query.args);
  const candidate = selectCandidate(await readCandidates(path), { ...query, args }, path);
  const { file, harness, model } = candidate;
  const sampleCount = query.args.sample_count === undefined ? undefined : Number(query.args.sample_count);
  const { value, incomplete, inconsistency, ...record } = await wrapReadErrors(file, async () =>
    candidate.measure(sampleCount),
  );

  const source = escapeControlCharacters(candidate.source);
  const hasValue = !incomplete && !inconsistency;
  if (hasValue && !Number.isFinite(value)) {
    throw new BeforehandError(
      "usage",
      `${escapeControlCharacters(file)} reports ${value}, not a finite number (${source})`,
    );
  }
  return {
    value: hasValue ? value : undefined,
    source,
    file,
    model: model && harness.modelSelector in args ? { ...model, selector: harness.modelSelector } : model,
    ...record,
    incomplete: incomplete && { ...incomplete, detail: escapeControlCharacters(incomplete.detail) },
    inconsistency: inconsistency && escapeControlCharacters(inconsistency),
  };
}

/** Rejects a misspelled or mistyped selector: ignoring it would let another task's or model's value pass. */
function parseSelectors(args: MetricQuery["args"]): Record<string, string> {
  const knownKeys = HARNESSES.flatMap((harness) => harness.selectors);
  const createError = (cause: string): BeforehandError =>
    new BeforehandError("usage", `${cause}; amend the manifest`, { reason: { kind: "invalid-selector" } });
  const selectors: Record<string, string> = {};
  for (const [key, value] of Object.entries(args)) {
    const closest = findClosestWord(key, knownKeys);
    if (closest === undefined || (closest !== key && closest in args)) continue;
    if (closest !== key)
      throw createError(`metric_args has ${quote(key)}, which selects nothing, though ${closest} would`);
    if (typeof value !== "string" && typeof value !== "bigint")
      throw createError(`metric_args.${key} must be one name`);
    selectors[key] = `${value}`;
  }
  return selectors;
}

async function readCandidates(path: string): Promise<FileCandidate[]> {
  const files = await wrapReadErrors(path, async () =>
    (await stat(path)).isDirectory() ? findResultFiles(path) : [path],
  );
  const runs: FileCandidate[][] = [];
  for (const file of files) {
    const candidates = await wrapReadErrors(file, () => readResultFile(file));
    if (candidates) runs.push(candidates);
  }
  if (runs.length === 0) {
    throw new BeforehandError(
      "usage",
      `${path} contains no results of Inspect AI (.eval or .json), lm-evaluation-harness or promptfoo (.json)`,
    );
  }
  return runs.flat();
}
