import { spawnSync } from "node:child_process";
import type { Measurement } from "./rounds.ts";
import type { BenchContext } from "./scenario.ts";
import { CLI_PATH } from "./services.ts";

const RUN_TIMEOUT_MS = 600_000;
const PRINT_MAX_RSS =
  'data:text/javascript,process.on("exit",()=>process.stdout.write(String(process.resourceUsage().maxRSS)))';
const MAX_OUTPUT_BYTES = 256 * 1024 * 1024;

/** Runs child processes in a temporary directory that is also their BEFOREHAND_HOME, isolated from the user's settings. */
export class CommandLine {
  readonly directory: string;
  readonly #env: NodeJS.ProcessEnv;

  constructor({ workspace }: BenchContext, settings: NodeJS.ProcessEnv = {}) {
    this.directory = workspace.createDirectory();
    // Variables such as NODE_EXTRA_CA_CERTS slow Node's startup, which would lower the ratio to `node -e 0`.
    const inheritedVariables = Object.entries(process.env).filter(([name]) => !/^(BEFOREHAND|NODE)_/.test(name));
    this.#env = { ...Object.fromEntries(inheritedVariables), BEFOREHAND_HOME: this.directory, ...settings };
  }

  /** Runs the CLI with `args` and returns its stdout. Throws if the exit code is not 0. */
  runCli(...args: string[]): string {
    return this.runNode(CLI_PATH, ...args);
  }

  /** Runs the CLI with `args`, and returns its stdout and peak resident memory. Throws if the exit code is not 0. */
  runMeasuringMemory(...args: string[]): { output: string; megabytes: number } {
    const [, output = "", kibibytes] =
      /^(.*)\n(\d+)$/s.exec(this.runNode("--import", PRINT_MAX_RSS, CLI_PATH, ...args)) ?? [];
    return { output, megabytes: (Number(kibibytes) * 1024) / 1e6 };
  }

  runNode(...args: string[]): string {
    const limits = { timeout: RUN_TIMEOUT_MS, maxBuffer: MAX_OUTPUT_BYTES };
    const options = { ...limits, cwd: this.directory, env: this.#env, encoding: "utf8" } as const;
    const { status, stdout, stderr, error } = spawnSync(process.execPath, args, options);
    if (status === 0) return stdout;
    throw new Error(`node ${args.join(" ")} exited ${status}: ${error?.message ?? (stderr || stdout.slice(-2000))}`);
  }
}

/** Returns a measurement of one call of `run`, in milliseconds. */
export function measureDurationMs(run: () => unknown): Measurement {
  return async () => {
    const startTime = performance.now();
    await run();
    return performance.now() - startTime;
  };
}
