import { describe, expect, test } from "vitest";
import { createYaml } from "../manifest/fixtures.ts";
import { readManifest } from "../manifest/read.ts";
import { checkRun } from "./run-checks.ts";

const manifest = readManifest(Buffer.from(createYaml("model: {id: acme/aurora}", "metric_args: {sample_count: 4}")));
const HOUR_MS = 3_600_000;
const getTimeAtOffset = (offsetMs) => new Date(manifest.createdAtMs + offsetMs);
const context = { manifest, registeredAt: getTimeAtOffset(0), now: getTimeAtOffset(HOUR_MS) };

const getOutcomes = ({ checks }) => checks.map(({ outcome }) => outcome);

describe("checkRun", () => {
  test("reports not-checked for each field that the result file omits", () => {
    for (const record of [{}, undefined])
      expect(getOutcomes(checkRun(record, context))).toEqual(Array(5).fill("not-checked"));
  });

  test("reports not-checked for each field that the manifest omits", () => {
    const minimalManifest = readManifest(Buffer.from(createYaml("seed: null")));
    const record = { model: { id: "other" }, seeds: ["1"], sampleCounts: [1], startedAt: getTimeAtOffset(0) };
    expect(getOutcomes(checkRun(record, { ...context, manifest: minimalManifest, registeredAt: undefined }))).toEqual(
      Array(5).fill("not-checked"),
    );
  });

  test.each([
    ["2 s before created_at", -2000, 0, false, "ok"],
    ["over 2 s before created_at", -2001, 0, false, "run-before-registration"],
    ["60 s before the registration", 0, 60_000, false, "ok"],
    ["over 60 s before the registration", 0, 60_001, false, "run-before-registration"],
    ["5 minutes ahead", HOUR_MS + 300_000, 0, false, "ok"],
    ["over 5 minutes ahead", HOUR_MS + 300_001, 0, false, "inconsistent-results"],
    ["13 hours early in local time", -13 * HOUR_MS, 0, true, "not-checked"],
    ["15 hours early in local time", -15 * HOUR_MS, 0, true, "run-before-registration"],
  ])("a start %s", (_, startMs, registrationMs, isLocalTime, expected) => {
    const record = { startedAt: getTimeAtOffset(startMs), isLocalTime };
    const { checks, findings } = checkRun(record, { ...context, registeredAt: getTimeAtOffset(registrationMs) });
    expect(findings[0]?.code ?? checks.find(({ name }) => name === "start-time").outcome).toBe(expected);
  });

  test("run-before-registration reports a receipt that is dated in the future", () => {
    const getDetail = (registeredAt) =>
      checkRun({ startedAt: getTimeAtOffset(0) }, { ...context, registeredAt }).findings[0].detail;
    expect(getDetail(getTimeAtOffset(24 * HOUR_MS))).toContain("that receipt is dated in the future");
    expect(getDetail(getTimeAtOffset(HOUR_MS))).not.toContain("future");
  });

  test("rejects a sample_count that is not an integer", () => {
    const invalid = readManifest(Buffer.from(createYaml("metric_args: {sample_count: all}")));
    expect(() => checkRun({}, { ...context, manifest: invalid })).toThrow('sample_count is "all", expected an integer');
  });
});
