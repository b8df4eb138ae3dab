import { BeforehandError, type ErrorReason } from "../../../src/util/errors.ts";
import { escapeControlCharacters } from "../../../src/util/text.ts";
import type { Candidate, Harness } from "./candidate.ts";
import type { MetricQuery } from "./observation.ts";
import { matchesModel } from "./observation.ts";

const MAX_LISTED = 20;

/** A query whose `args` contain only selectors. */
type Query = MetricQuery<string>;

export interface FileCandidate extends Candidate {
  file: string;
  harness: Pick<Harness, "selectors" | "modelSelector">;
}

/**
 * Returns the one value that `query` identifies. Completeness is ignored, since preferring a complete run would select
 * among runs. Throws `usage` unless exactly one candidate matches.
 */
export function selectCandidate(candidates: readonly FileCandidate[], query: Query, path: string): FileCandidate {
  const matching = candidates.filter((candidate) => matchesQuery(candidate, query));
  if (matching.length === 0) {
    const contents =
      candidates.length > 0 ? `It contains:${formatList(listMetrics(candidates))}` : "It contains no scores.";
    throw new BeforehandError("usage", `${path} has no value for ${formatQuery(query)}. ${contents}`);
  }

  const modelMatches = matching.filter((candidate) => mayMatchModel(candidate, query));
  const allowed = modelMatches.length > 0 ? modelMatches : matching;
  const [selected, ...others] = query.select === undefined ? allowed : applySelect(allowed, query.select);
  if (!selected) {
    const message = `select ${quoteForShell(query.select ?? "")} matches none of the values for ${formatQuery(query)} in ${path}`;
    throw new BeforehandError("usage", message, { reason: createAmbiguityReason(allowed, allowed) });
  }
  // If every value is of another model, the choice does not matter: each produces the finding `wrong-model`.
  if (others.length > 0 && modelMatches.length > 0) {
    const message = `${formatQuery(query)} matches ${others.length + 1} values in ${path}`;
    throw new BeforehandError("usage", message, { reason: createAmbiguityReason([selected, ...others], allowed) });
  }
  return selected;
}

function mayMatchModel({ model, harness }: FileCandidate, query: Query): boolean {
  return query.model === undefined || !model || harness.modelSelector in query.args || matchesModel(query.model, model);
}

function matchesQuery(candidate: FileCandidate, { metric, args }: Query): boolean {
  const selectors = Object.entries(args);
  const harnessSelectors = selectors.filter(([key]) => candidate.harness.selectors.includes(key));
  // A manifest with one harness's selectors never matches another harness's file.
  if (selectors.length > 0 && harnessSelectors.length === 0) return false;
  if (isUnfinished(candidate)) return harnessSelectors.every(([key, name]) => mayBeNamed(candidate, key, name));
  return (
    candidate.metric.includes(metric) && harnessSelectors.every(([key, name]) => candidate.names[key]?.includes(name))
  );
}

/**
 * `name` is one of a candidate's names, or all of them joined. It cannot exclude an unfinished run of the same task.
 */
function applySelect(candidates: readonly FileCandidate[], name: string): FileCandidate[] {
  const named = candidates.filter((candidate) => listSelectNames(candidate).includes(name));
  const mayBeSameRun = (run: FileCandidate): boolean =>
    named.length === 0 ||
    named.some(({ names }) =>
      Object.entries(names).every(([key, [primaryName]]) => !primaryName || mayBeNamed(run, key, primaryName)),
    );
  return candidates.filter(
    (candidate) => named.includes(candidate) || (isUnfinished(candidate) && mayBeSameRun(candidate)),
  );
}

function isUnfinished(candidate: Candidate): boolean {
  return candidate.metric.length === 0;
}

/** A name that an unfinished run did not record matches any `name`. */
function mayBeNamed(run: Candidate, key: string, name: string): boolean {
  return run.names[key]?.includes(name) ?? true;
}

function listSelectNames({ names }: Candidate): string[] {
  const nameLists = Object.values(names);
  return [...nameLists.flat(), nameLists.flatMap((nameList) => nameList.slice(0, 1)).join("/")];
}

/**
 * Returns a reason whose `choices` has one line per candidate, `OPTION VALUE  (SOURCE)`, where OPTION is `select` or
 * `results` and VALUE is shell-quoted. `omittedCount` is the number of candidates over `MAX_LISTED`. Metric values are
 * omitted, so that the list cannot be used to select the best one.
 */
function createAmbiguityReason(candidates: readonly FileCandidate[], allowed: readonly FileCandidate[]): ErrorReason {
  const choices = candidates.slice(0, MAX_LISTED).map((candidate) => {
    const name = listSelectNames(candidate).find(
      (name) => isPrintableName(name) && applySelect(allowed, name).length === 1,
    );
    const option = name === undefined ? `results ${quoteForShell(candidate.file)}` : `select ${quoteForShell(name)}`;
    return escapeControlCharacters(`${option}  (${candidate.source})`);
  });
  return { kind: "ambiguous-results", choices: choices.join("\n"), omittedCount: candidates.length - choices.length };
}

function listMetrics(candidates: readonly FileCandidate[]): string[] {
  const metricsByLocation = new Map<string, Set<string>>();
  for (const { names, metric } of candidates) {
    const location = formatPairs(Object.entries(names).map(([key, [primaryName]]) => [key, primaryName]));
    metricsByLocation.set(
      location,
      (metricsByLocation.get(location) ?? new Set<string>()).add(metric[0] ?? "an unfinished run"),
    );
  }
  return [...metricsByLocation].map(([location, metrics]) => `${[...metrics].join(", ")}  (${location})`);
}

function formatQuery({ metric, args }: Query): string {
  const selectors = formatPairs(Object.entries(args));
  return selectors ? `metric "${metric}" (${selectors})` : `metric "${metric}"`;
}

function formatPairs(entries: [string, string | undefined][]): string {
  return entries.flatMap(([key, name]) => (name && isPrintableName(name) ? [`${key}: ${name}`] : [])).join(", ");
}

function formatList(items: readonly string[]): string {
  const lines = items.slice(0, MAX_LISTED);
  if (items.length > MAX_LISTED) lines.push(`and ${items.length - MAX_LISTED} more`);
  return lines.map((text) => `\n  ${escapeControlCharacters(text)}`).join("");
}

function isPrintableName(name: string): boolean {
  return name !== "" && name.length <= 120 && escapeControlCharacters(name) === name;
}

/** Quotes for a POSIX shell, so that a choice can be pasted. */
function quoteForShell(word: string): string {
  return /^[\w./:,@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
