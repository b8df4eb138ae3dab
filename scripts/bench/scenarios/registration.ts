import { createLoadMeasurement, type Load } from "../load.ts";
import type { ReportRow } from "../report.ts";
import { runInterleaved } from "../rounds.ts";
import { BATCH_ROUTE, SINGLE_ROUTE } from "../routes.ts";
import type { BenchContext, Scenario } from "../scenario.ts";
import { startBaseline, startService } from "../services.ts";
import { createClaimSource } from "../statements.ts";

export const CONCURRENT_LOAD: Load = { route: SINGLE_ROUTE, connections: 256, statements: createClaimSource() };
export const BATCH_LOAD: Load = { route: BATCH_ROUTE, connections: 4, statements: createClaimSource() };
const SEQUENTIAL_LOAD: Load = { ...CONCURRENT_LOAD, connections: 1 };

export const concurrent: Scenario = {
  description: "registrations a second at 256 connections",
  withUrl: "any service",
  async run(bench) {
    const measured = await compareWithBaseline(bench, CONCURRENT_LOAD, CONCURRENT_LOAD);
    return [{ label: "256 connections", unit: "/s", ...measured, target: { min: 5, goal: 8 } }];
  },
};

export const latency: Scenario = {
  description: "median latency at 1 connection",
  withUrl: "any service",
  async run(bench) {
    const measured = await compareWithBaseline(bench, SEQUENTIAL_LOAD, SEQUENTIAL_LOAD, "medianLatencyMs");
    return [{ label: "1 connection, latency", unit: " ms", ...measured, target: { max: 1 } }];
  },
};

export const batch: Scenario = {
  description: "full batches on 4 connections, against the baseline at 256",
  withUrl: "Beforehand",
  async run(bench) {
    const measured = await compareWithBaseline(bench, BATCH_LOAD, CONCURRENT_LOAD);
    return [{ label: "batch route", unit: "/s", ...measured, target: { min: 10, goal: 14 } }];
  },
};

async function compareWithBaseline(
  bench: BenchContext,
  load: Load,
  baselineLoad: Load,
  metric?: "medianLatencyMs",
): Promise<Pick<ReportRow, "samples" | "reference">> {
  const url = bench.url ?? (await startService(bench)).url;
  const { service, baseline } = await runInterleaved(bench.rounds, {
    service: await createLoadMeasurement(url, load, bench.duration, metric),
    baseline: await createLoadMeasurement((await startBaseline(bench)).url, baselineLoad, bench.duration, metric),
  });
  return { samples: service, reference: { label: "baseline", samples: baseline } };
}
