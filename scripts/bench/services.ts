import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { closeSync, existsSync, openSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import type { BenchContext } from "./scenario.ts";
import { hasExited } from "./workspace.ts";

export const CLI_PATH: string = fileURLToPath(new URL("../../dist/beforehand.cjs", import.meta.url));
const BASELINE_PATH = fileURLToPath(new URL("baseline.ts", import.meta.url));
const START_TIMEOUT_MS = 60_000;

export interface Service {
  readonly url: string;
  /** `undefined` for the baseline. */
  readonly fingerprint: string | undefined;
  readonly child: ChildProcess;
  /** The time from spawning the process until it listened. */
  readonly readySeconds: number;
}

/** Starts the built service with its default settings, except that the rate limit is off. */
export function startService(
  bench: BenchContext,
  data: string = bench.workspace.createDirectory(),
  ...flags: string[]
): Promise<Service> {
  const profilingFlags = bench.profile ? ["--cpu-prof", `--cpu-prof-dir=${resolve(bench.profile, bench.name)}`] : [];
  return spawnServer(bench, [
    ...profilingFlags,
    CLI_PATH,
    "serve",
    "--port",
    "0",
    "--data",
    data,
    "--rate-limit",
    "off",
    ...flags,
  ]);
}

export function startBaseline(bench: BenchContext): Promise<Service> {
  return spawnServer(bench, [BASELINE_PATH, bench.workspace.createDirectory()]);
}

/** Returns the peak resident memory on Linux, and the current resident memory elsewhere. */
export function getResidentMegabytes({ child }: Service): number {
  const statusPath = `/proc/${child.pid}/status`;
  const kibibytes = existsSync(statusPath)
    ? /VmHWM:\s*(\d+)/.exec(readFileSync(statusPath, "utf8"))?.[1]
    : execFileSync("ps", ["-o", "rss=", "-p", `${child.pid}`], { encoding: "utf8" });
  return (Number(kibibytes) * 1024) / 1e6;
}

async function spawnServer({ workspace }: BenchContext, nodeArguments: readonly string[]): Promise<Service> {
  // Log to a file: a pipe would wake the load generator for every line.
  const logPath = join(workspace.createDirectory(), "output.log");
  const logDescriptor = openSync(logPath, "w");
  const startTime = performance.now();
  const env = { ...process.env, BEFOREHAND_HOME: workspace.serviceHome };
  const child = workspace.trackChild(
    spawn(process.execPath, nodeArguments, { env, stdio: ["ignore", logDescriptor, "inherit"] }),
  );
  closeSync(logDescriptor);

  while (!hasExited(child) && performance.now() - startTime < START_TIMEOUT_MS) {
    const line = /.*"listening".*\n/.exec(readFileSync(logPath, "utf8"))?.[0];
    if (line) {
      const { url, fingerprint } = JSON.parse(line);
      return { url, fingerprint, child, readySeconds: (performance.now() - startTime) / 1000 };
    }
    await sleep(5);
  }
  throw new Error(`the service did not start; its output: ${readFileSync(logPath, "utf8")}`);
}
