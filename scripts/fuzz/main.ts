// npm run fuzz [-- --seconds 180 --seed 1 NAME…]: feeds each parser mutations of real samples.
// A parser may throw a BeforehandError. Any other error is a failure, and so is an input that takes too long.

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { BeforehandError } from "../../src/util/errors.ts";
import { mutateBytes, SeededRandom } from "./mutate.ts";
import { createTargets, type FuzzTarget } from "./targets.ts";

/** The limit for one input. It is CPU time, so other load on the machine does not affect it. */
const MAX_CPU_MS = 1000;

const { values, positionals: names } = parseArgs({
  options: { seconds: { type: "string", default: "180" }, seed: { type: "string", default: "1" } },
  allowPositionals: true,
});
const directory = mkdtempSync(join(tmpdir(), "beforehand-fuzz-"));
const failures = new Set<string>();

function reportFailure(name: string, details: string, input: Uint8Array): void {
  // Deduplicate by the top stack frame, because messages vary with the input.
  const failureKey = `${name} ${/^ +at .*/m.exec(details)?.[0] ?? "slow"}`;
  if (failures.has(failureKey)) return;
  const path = join(directory, `failure-${failures.add(failureKey).size}`);
  writeFileSync(path, input);
  console.error(`FAILURE in ${name}, saved as ${path}\n${details}`);
}

async function fuzzTarget(
  name: string,
  { samples, mutate = mutateBytes, read }: FuzzTarget,
  seconds: number,
): Promise<void> {
  // The first sample must be accepted; otherwise the target would exercise only its error path.
  await read(samples[0] as Uint8Array);
  const rng = new SeededRandom(Number(values.seed));
  let [inputCount, rejectedCount, slowestMs] = [0, 0, 0];
  for (const end = performance.now() + seconds * 1000; performance.now() < end; inputCount++) {
    const input = rng.pick([mutate, mutateBytes])(rng.pick(samples), rng);
    const initialCpuUsage = process.cpuUsage();
    try {
      await read(input);
    } catch (error) {
      if (error instanceof BeforehandError && error.code !== "internal") rejectedCount++;
      else reportFailure(name, `${(error as Error).stack}`, input);
    }
    const cpuMs = Math.round(process.cpuUsage(initialCpuUsage).user / 1000);
    if (cpuMs > MAX_CPU_MS) reportFailure(name, `${input.length} bytes took ${cpuMs} ms`, input);
    slowestMs = Math.max(slowestMs, cpuMs);
  }
  console.log(`${name.padEnd(16)} ${inputCount} inputs, ${rejectedCount} rejected, the slowest in ${slowestMs} ms`);
}

const selectedTargets = Object.entries(createTargets(directory)).filter(
  ([name]) => names.length === 0 || names.includes(name),
);
if (selectedTargets.length === 0)
  throw new Error(
    `unknown target "${names.join(" ")}"; expected one of: ${Object.keys(createTargets(directory)).join(", ")}`,
  );
for (const [name, target] of selectedTargets) {
  await fuzzTarget(name, target, Number(values.seconds) / selectedTargets.length);
}
if (failures.size > 0) process.exitCode = 1;
else rmSync(directory, { recursive: true });
