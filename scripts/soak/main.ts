// npm run soak [-- --minutes 10]: sends valid and invalid traffic to the built service, kills it repeatedly, then audits it.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import type { Decision } from "../../profiles/pregen/index.ts";
import { BeforehandError, Client, Connection } from "../../src/index.ts";
import { readKeyFile } from "../../src/platform/key-file.ts";
import { CommandLine } from "../bench/command-line.ts";
import { createSandbox } from "../bench/deployments.ts";
import { getProviderHeaders } from "../bench/provider-requests.ts";
import type { BenchContext } from "../bench/scenario.ts";
import { startService } from "../bench/services.ts";
import { hasExited, Workspace } from "../bench/workspace.ts";
import {
  type AcknowledgedStatement,
  computeReceiptDigest,
  createInvalidWorkloads,
  createProviderWorkloads,
  createValidWorkloads,
  type Workload,
} from "./traffic.ts";

const MAX_HEAP_MB = 96;
const MAX_RESIDENT_MB = 512;
/** The maximum factor by which minimum resident memory may grow during the longest interval. */
const MAX_MEMORY_GROWTH = 1.15;
/** The uptime of each service process, as a fraction of the run. Each interval ends with SIGKILL. */
const UPTIME_FRACTIONS = [0.03, 0.05, 0.02, 0.05, 0.7, 0.03, 0.02, 0.05, 0.05];

const { values } = parseArgs({ options: { minutes: { type: "string", default: "10" } } });
process.env.NODE_OPTIONS = `--max-old-space-size=${MAX_HEAP_MB}`;

await using workspace = new Workspace();
const data = workspace.createDirectory();
const startSoakService = (...flags: string[]) => startService({ workspace } as BenchContext, data, ...flags);
const sandbox = createSandbox({ workspace } as BenchContext, data);
let service = await startSoakService();
const { url, fingerprint } = service;

const [statuses, completedRuns, faults] = [
  new Map<number, number>(),
  new Map<string, number>(),
  new Map<string, number>(),
];
const incrementCount = <Key>(counts: Map<Key, number>, key: Key): unknown =>
  counts.set(key, (counts.get(key) ?? 0) + 1);
const acknowledged: AcknowledgedStatement[] = [];
const allows: Decision[] = [];
let isRunning = true;
/** Odd while the service is down. */
let phase = 0;

const fetchAndCountStatus: typeof fetch = async (...request) => {
  const response = await fetch(...request);
  incrementCount(statuses, response.status);
  return response;
};

/** Repeats a workload. An error counts as a fault unless the service was down during the attempt. */
async function runWorkload({ name, delayMs, run }: Workload): Promise<void> {
  while (isRunning) {
    const initialPhase = phase;
    try {
      await run();
      incrementCount(completedRuns, name);
    } catch (error) {
      if (phase === initialPhase && phase % 2 === 0) incrementCount(faults, `${name}: ${error}`);
    }
    await sleep(delayMs);
  }
}

/** Returns the service's resident memory in MB, sampled once a second for `seconds`. */
async function sampleMemory(seconds: number): Promise<number[]> {
  const samples: number[] = [];
  for (const end = Date.now() + seconds * 1000; Date.now() < end; await sleep(1000)) {
    if (hasExited(service.child)) throw new Error("the service exited unexpectedly");
    samples.push(Math.round(Number(execFileSync("ps", ["-o", "rss=", "-p", `${service.child.pid}`])) / 1024));
  }
  return samples;
}

async function killAndRestart(): Promise<void> {
  phase++;
  service.child.kill("SIGKILL");
  await once(service.child, "exit");
  service = await startSoakService("--port", new URL(url).port);
  phase++;
}

/** Counts lost data. A resubmitted statement must return an identical receipt, and each decision must have evidence. */
async function countLost(): Promise<number> {
  let lostCount = 0;
  for (let from = 0; from < acknowledged.length; from += 1000) {
    const batch = acknowledged.slice(from, from + 1000);
    const receipts = await new Client(url).registerBatch(batch.map(({ bytes }) => bytes));
    lostCount += receipts.filter(
      (receipt, i) => receipt instanceof BeforehandError || computeReceiptDigest(receipt) !== batch[i]?.receipt,
    ).length;
  }
  for (const { decision_id } of allows) {
    const response = await fetch(`${url}/v1/audit/evidence/${decision_id}`, {
      headers: getProviderHeaders({ ...sandbox, url }),
    });
    if ((await response.json()).decision_id !== decision_id) lostCount++;
  }
  return lostCount;
}

/** Returns the minimum of each fifth of `samples`. Uncollected garbage raises the peaks; only a leak raises the minima. */
function computeMinima(samples: readonly number[]): number[] {
  const segmentLength = samples.length / 5;
  return [0, 1, 2, 3, 4].map((i) => Math.min(...samples.slice(i * segmentLength, (i + 1) * segmentLength)));
}

const connection = await Connection.open(new Client(url, { fetch: fetchAndCountStatus, retryTimeoutMs: 0 }), {
  fingerprint,
});
const root = await readKeyFile(join(data, "keys/root.jwk"));
const workloadLoops = [
  ...createValidWorkloads(connection, root, acknowledged),
  ...createProviderWorkloads({ ...sandbox, url }, allows),
  ...createInvalidWorkloads(url, (status) => incrementCount(statuses, status)),
].map(runWorkload);

const memorySamples: number[][] = [];
for (const [intervalIndex, fraction] of UPTIME_FRACTIONS.entries()) {
  if (intervalIndex > 0) await killAndRestart();
  memorySamples.push(await sampleMemory(fraction * Number(values.minutes) * 60));
  console.log(
    `interval ${intervalIndex + 1}: ${acknowledged.length} entries so far, ${memorySamples.at(-1)?.at(-1)} MB, ${faults.size} faults`,
  );
}
isRunning = false;
await killAndRestart();
await Promise.all(workloadLoops);

const lostCount = await countLost();
const memoryMinima = computeMinima(memorySamples[UPTIME_FRACTIONS.indexOf(Math.max(...UPTIME_FRACTIONS))] as number[]);
const peakMegabytes = Math.max(...memorySamples.flat());
console.log({
  completedRuns,
  statuses,
  acknowledged: acknowledged.length,
  allows: allows.length,
  lost: lostCount,
  kills: phase / 2,
  memoryMinima,
  peak: peakMegabytes,
});

if (statuses.has(500)) incrementCount(faults, "the service returned status 500");
if (lostCount > 0) incrementCount(faults, `${lostCount} acknowledged entries or decisions were lost or moved`);
if (peakMegabytes > MAX_RESIDENT_MB) incrementCount(faults, `resident memory exceeded ${MAX_RESIDENT_MB} MB`);
// Ignore the first two fifths, during which caches fill.
if ((memoryMinima[4] as number) > (memoryMinima[2] as number) * MAX_MEMORY_GROWTH)
  incrementCount(faults, `minimum resident memory grew from ${memoryMinima[2]} MB to ${memoryMinima[4]} MB`);
for (const [fault, faultCount] of faults) console.error(`FAULT (${faultCount}): ${fault}`);

for (const target of [url, data]) {
  console.log(
    new CommandLine({ workspace } as BenchContext).runCli("audit", target, "--fingerprint", `${fingerprint}`),
  );
}
process.exitCode = faults.size > 0 ? 1 : 0;
