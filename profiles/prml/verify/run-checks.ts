// Compares what a result file records about a run with the manifest. What is not recorded is "not-checked", never "ok".

import { isFutureTime } from "../../../src/core/scitt/validity.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { formatCount, formatDisplayTime, quote } from "../../../src/util/text.ts";
import type { Finding, FindingCode } from "../findings.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { getChild } from "../manifest/value.ts";
import type { RunRecord } from "../results/observation.ts";
import { matchesModel } from "../results/observation.ts";

/** Allows for the difference between the runner's clock and the service's. */
const REGISTRATION_TOLERANCE_MS = 60_000;
/** Allows for a start time that was truncated to whole seconds. */
const CREATED_AT_TOLERANCE_MS = 2000;
const FUTURE_TOLERANCE_MS = 300_000;
/** The largest UTC offset in use. */
const MAX_UTC_OFFSET_MS = 14 * 3_600_000;

export interface RunCheck {
  readonly name: "model" | "seed" | "sample-count" | "start-time" | "totals";
  readonly outcome: "ok" | "failed" | "not-checked";
  readonly detail: string;
}

interface RunContext {
  readonly manifest: Manifest;
  /** The time of the revision's earliest registration, if its receipt has one. */
  readonly registeredAt: Date | undefined;
  /** The verifier's clock. */
  readonly now: Date;
}

type CheckResult = Omit<RunCheck, "name"> & { readonly code?: FindingCode };

const passCheck = (detail: string): CheckResult => ({ outcome: "ok", detail });
const skipCheck = (detail: string): CheckResult => ({ outcome: "not-checked", detail });
const failCheck = (code: FindingCode, detail: string): CheckResult => ({ outcome: "failed", code, detail });

const NOT_RECORDED = skipCheck("not in the result file");
const NOT_REGISTERED = skipCheck("not in the manifest");
const NO_RESULT_FILE = skipCheck("the value was given without a result file");

const CHECKS: readonly [RunCheck["name"], (record: RunRecord, context: RunContext) => CheckResult][] = [
  ["model", checkModel],
  ["seed", checkSeed],
  ["sample-count", checkSampleCount],
  ["start-time", checkStartTime],
  ["totals", checkTotals],
];

/** Returns every check, and a finding for each that failed. `record` is undefined if there is no result file. */
export function checkRun(
  record: RunRecord | undefined,
  context: RunContext,
): { checks: RunCheck[]; findings: Finding[] } {
  const results = CHECKS.map(([name, check]) => ({ name, ...(record ? check(record, context) : NO_RESULT_FILE) }));
  return {
    checks: results.map(({ name, outcome, detail }) => ({ name, outcome, detail })),
    findings: results.flatMap(({ code, detail }) => (code ? [{ code, detail }] : [])),
  };
}

export function getModelId({ fields }: Manifest): string | undefined {
  const id = getChild(fields.get("model"), "id");
  return typeof id === "string" && id !== "" ? id : undefined;
}

function checkModel({ model }: RunRecord, { manifest }: RunContext): CheckResult {
  if (!model) return NOT_RECORDED;
  const recorded = model.label === undefined ? quote(model.id) : `${quote(model.id)} labeled ${quote(model.label)}`;
  if (model.selector) return passCheck(`model ${recorded} (selected by ${model.selector})`);
  const expected = getModelId(manifest);
  if (expected === undefined) return NOT_REGISTERED;
  if (matchesModel(expected, model)) return passCheck(`model ${recorded}`);
  return failCheck("wrong-model", `the result file records model ${recorded}, but model.id is ${quote(expected)}`);
}

function checkSeed({ seeds }: RunRecord, { manifest }: RunContext): CheckResult {
  const expected = manifest.fields.get("seed");
  if (expected == null) return NOT_REGISTERED;
  if (!seeds) return NOT_RECORDED;
  if (seeds.includes(`${expected}`)) return passCheck(`seed ${expected}`);
  return failCheck(
    "wrong-seed",
    `the result file records seed ${quote(seeds.join())}, but the manifest has ${expected}`,
  );
}

function checkSampleCount({ sampleCounts }: RunRecord, { manifest }: RunContext): CheckResult {
  const value = getChild(manifest.fields.get("metric_args"), "sample_count");
  if (value == null) return NOT_REGISTERED;
  const expected = typeof value === "bigint" || typeof value === "number" ? Number(value) : Number.NaN;
  if (!Number.isInteger(expected)) {
    throw new BeforehandError(
      "usage",
      `metric_args.sample_count is ${quote(value)}, expected an integer; amend the manifest`,
    );
  }
  const [actual] = sampleCounts ?? [];
  if (actual === undefined) return NOT_RECORDED;
  if (sampleCounts?.includes(expected)) return passCheck(formatCount(expected, "sample"));
  return failCheck(
    "wrong-sample-count",
    `the run evaluated ${formatCount(actual, "sample")}, but metric_args.sample_count is ${expected}`,
  );
}

function checkStartTime(
  { startedAt, isLocalTime }: RunRecord,
  { manifest, registeredAt, now }: RunContext,
): CheckResult {
  if (!startedAt) return NOT_RECORDED;
  const uncertaintyMs = isLocalTime ? MAX_UTC_OFFSET_MS : 0;
  const [earliestMs, latestMs] = [startedAt.getTime() - uncertaintyMs, startedAt.getTime() + uncertaintyMs];
  const time = isLocalTime ? formatDisplayTime(startedAt).replace("Z", " local time") : formatDisplayTime(startedAt);
  const recorded = `the result file dates the run ${time}`;

  if (registeredAt && latestMs < registeredAt.getTime() - REGISTRATION_TOLERANCE_MS) {
    const explanation = isFutureTime(registeredAt, now)
      ? "; that receipt is dated in the future, so it cannot show which came first, and the run may not have been early"
      : "";
    return failCheck(
      "run-before-registration",
      `${recorded}, before this revision's earliest receipt (${formatDisplayTime(registeredAt)})${explanation}`,
    );
  }
  if (latestMs < manifest.createdAtMs - CREATED_AT_TOLERANCE_MS) {
    return failCheck(
      "run-before-registration",
      `${recorded}, before this revision's created_at (${manifest.createdAt})`,
    );
  }
  if (earliestMs > now.getTime() + FUTURE_TOLERANCE_MS) {
    return failCheck("inconsistent-results", `${recorded}, ahead of the verifier's clock (${formatDisplayTime(now)})`);
  }
  if (isLocalTime) return skipCheck("the result file has no UTC offset");
  return registeredAt ? passCheck(`start ${time}`) : skipCheck("the receipt has no time");
}

function checkTotals({ inconsistency, incomplete, recomputedFrom }: RunRecord): CheckResult {
  if (inconsistency) return failCheck("inconsistent-results", inconsistency);
  if (incomplete) return skipCheck("the run is incomplete");
  return recomputedFrom
    ? passCheck(`value recomputed from ${recomputedFrom}`)
    : skipCheck("the file has no rows that determine the value");
}
