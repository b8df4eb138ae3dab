import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { toBeforehandError } from "../../../src/util/errors.ts";
import type { MetricQuery } from "./observation.ts";
import { type FileCandidate, selectCandidate } from "./select.ts";

/** Returns the candidate for a score, or for an unfinished run if `scorer` is undefined. */
function createCandidate(task: string, scorer?: string, file = `${task}.eval`): FileCandidate {
  return {
    metric: scorer ? ["accuracy"] : [],
    names: { task: [task], ...(scorer && { scorer: [scorer] }) },
    harness: { selectors: ["task", "scorer", "model"], modelSelector: "model" },
    model: undefined,
    source: `${task} by ${scorer}`,
    measure: () => ({ value: 0.123 }),
    file,
  };
}

/** Returns the selected candidate, or the error message followed by the lines of `reason.choices`. */
function trySelect(candidates: FileCandidate[], query: Partial<MetricQuery<string>> = {}): FileCandidate | string {
  try {
    return selectCandidate(candidates, { metric: "accuracy", args: {}, ...query }, "logs");
  } catch (error) {
    const { message, reason } = toBeforehandError(error);
    return reason ? `${message}\n${reason.choices}` : message;
  }
}

const [lawMatch, lawJudge, artMatch] = [
  createCandidate("law", "match"),
  createCandidate("law", "the judge"),
  createCandidate("art", "match"),
];
const allCandidates = [lawMatch, lawJudge, artMatch];

describe("selectCandidate", () => {
  test("lists the option that selects each candidate, without its value", () => {
    expect(trySelect(allCandidates)).toBe(
      [
        'metric "accuracy" matches 3 values in logs',
        "select law/match  (law by match)",
        "select 'the judge'  (law by the judge)",
        "select art  (art by match)",
      ].join("\n"),
    );
  });

  test("narrows by metric_args, then by select", () => {
    expect(trySelect(allCandidates, { args: { task: "art" } })).toBe(artMatch);
    expect(trySelect(allCandidates, { args: { task: "law" }, select: "match" })).toBe(lawMatch);
    expect(trySelect(allCandidates, { select: "law/match" })).toBe(lawMatch);
    expect(trySelect(allCandidates, { select: "law" })).toContain("matches 2 values");
  });

  test("select never overrides the manifest", () => {
    const name = fc.constantFrom("law", "art", "match", "the judge", "law/match", "art/match", "");
    fc.assert(
      fc.property(fc.subarray(allCandidates), name, name, (candidates, task, select) => {
        const selected = trySelect(candidates, { args: { task }, select });
        return typeof selected === "string" || selected.names.task?.[0] === task;
      }),
    );
    expect(trySelect(allCandidates, { args: { task: "law" }, select: "art" })).toContain(
      "select art matches none of the values",
    );
  });

  test("a manifest with another harness's selector matches nothing", () => {
    expect(trySelect([lawMatch], { args: { provider: "echo" } })).toContain("has no value");
  });

  test("an absent metric lists the metrics that exist", () => {
    expect(trySelect([artMatch], { metric: "f1" })).toBe(
      'logs has no value for metric "f1". It contains:\n  accuracy  (task: art, scorer: match)',
    );
  });

  test("two runs of one task are distinguished by file", () => {
    expect(trySelect([lawMatch, createCandidate("law", "match", "again.eval")])).toContain("results again.eval");
  });

  test("an unfinished run is a candidate, unless it belongs to another task", () => {
    const crashed = createCandidate("law");
    expect(trySelect([crashed], { args: { scorer: "match" }, select: "match" })).toBe(crashed);
    expect(trySelect([crashed, lawMatch], { select: "match" })).toContain("matches 2 values");
    expect(trySelect([crashed, artMatch], { select: "match" })).toBe(artMatch);
    expect(trySelect([crashed, artMatch], { args: { task: "art" } })).toBe(artMatch);
  });

  test("model.id selects among models, and select cannot override it", () => {
    const [a, b] = ["a", "b"].map((id) => ({ ...lawMatch, model: { id }, names: { model: [id] } }));
    expect(trySelect([a, b], { model: "b" })).toBe(b);
    expect(trySelect([a, b], { model: "b", select: "a" })).toContain("select a matches none of the values");
    expect(trySelect([a, b], { model: "b", args: { model: "a" } })).toBe(a);
    expect(trySelect([a, b], { model: "c" })).toBe(a);
    expect(trySelect([b, lawMatch], { model: "b" })).toContain("matches 2 values");
  });

  test("a long list is truncated, and control characters are escaped", () => {
    const message = trySelect(Array.from({ length: 25 }, (_, index) => createCandidate(`\u001b[2J${index}`, "match")));
    expect(message).toContain("matches 25 values");
    expect(message.split("\n")).toHaveLength(1 + 20);
    expect(message).not.toContain("\u001b");
  });
});
