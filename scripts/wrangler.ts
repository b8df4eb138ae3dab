import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const resolveRepositoryPath = (path: string): string => fileURLToPath(new URL(`../${path}`, import.meta.url));

/** Environment variables that stop wrangler from connecting to remote hosts. */
const OFFLINE_ENV = {
  WRANGLER_SEND_METRICS: "false",
  WRANGLER_SEND_ERROR_REPORTS: "false",
  WRANGLER_HIDE_BANNER: "true",
  CLOUDFLARE_CF_FETCH_ENABLED: "false",
};

export interface DevOptions {
  /** The directory for the Durable Objects' storage and the secrets file. */
  readonly directory: string;
  readonly variables?: Readonly<Record<string, string>>;
  /** Overrides `main` in wrangler.toml. Relative to the repository root. */
  readonly main?: string;
  readonly port?: number;
  /** Extra arguments for `wrangler dev`. */
  readonly flags?: readonly string[];
}

export interface WranglerDevServer {
  readonly url: string;
  readonly child: ChildProcessWithoutNullStreams;
  /** Sends `signal` to wrangler and its workerd process, and waits for wrangler to exit. */
  stop(signal?: NodeJS.Signals): Promise<void>;
}

/** Returns the Worker's key secret for `directory`/keys. Generates the keys and `root.jwk` if they do not exist. */
export function getLocalKeyVariables(directory: string): { BEFOREHAND_SERVICE_KEYS: string } {
  const runCli = (...args: string[]): string =>
    execFileSync(process.execPath, [resolveRepositoryPath("dist/beforehand.cjs"), ...args], {
      encoding: "utf8",
      env: { ...process.env, BEFOREHAND_HOME: join(directory, "home") },
    });
  const [keys, root] = [join(directory, "keys"), join(directory, "keys", "root.jwk")];
  if (!existsSync(root)) runCli("keygen", "--out", root);
  if (!existsSync(join(keys, "genesis.cose"))) runCli("policy", "init", "--keys", keys, "--key", root);
  return { BEFOREHAND_SERVICE_KEYS: runCli("policy", "export-keys", "--keys", keys).trim() };
}

/** Runs the Worker on local workerd, and resolves once it listens. */
export async function startWranglerDev({
  directory,
  variables = {},
  main,
  port = 0,
  flags = [],
}: DevOptions): Promise<WranglerDevServer> {
  const secretsPath = join(directory, "secrets.env");
  mkdirSync(directory, { recursive: true });
  const lines = Object.entries(variables).map(([name, value]) => `${name}='${value}'\n`);
  writeFileSync(secretsPath, lines.join(""), { mode: 0o600 });
  const args = [
    ...[
      resolveRepositoryPath("node_modules/wrangler/wrangler-dist/cli.js"),
      "dev",
      ...(main ? [resolveRepositoryPath(main)] : []),
    ],
    ...[
      "--config",
      resolveRepositoryPath("wrangler.toml"),
      "--env-file",
      secretsPath,
      "--persist-to",
      join(directory, "state"),
    ],
    ...["--ip", "127.0.0.1", "--port", `${port}`, "--inspector-port", "0", ...flags],
  ];
  const env = {
    ...process.env,
    ...OFFLINE_ENV,
    WRANGLER_LOG_PATH: join(directory, "logs"),
    WRANGLER_REGISTRY_PATH: join(directory, "registry"),
  };
  // `detached` creates a process group, so that one signal also reaches workerd.
  const child = spawn(process.execPath, args, { env, detached: true });
  const closed = once(child, "close");
  const signalProcessGroup = (signal: NodeJS.Signals = "SIGKILL"): void => {
    if (child.exitCode === null && child.signalCode === null) process.kill(-(child.pid as number), signal);
  };
  const killAtExit = (): void => signalProcessGroup();
  process.once("exit", killAtExit);
  child.once("exit", () => process.off("exit", killAtExit));

  const url = await new Promise<string>((resolve, reject) => {
    let output: string | undefined = "";
    const handleOutput = (chunk: Buffer): void => {
      if (output === undefined) return;
      output += chunk;
      const readyUrl = /Ready on .*?(http:\/\/[\d.]+:\d+)\D/.exec(output)?.[1];
      if (!readyUrl) return;
      output = undefined;
      resolve(readyUrl);
    };
    child.stdout.on("data", handleOutput);
    child.stderr.on("data", handleOutput);
    closed.then(() => reject(new Error(`wrangler exited before it started listening:\n${output}`)));
  });
  return {
    url,
    child,
    async stop(signal = "SIGTERM") {
      signalProcessGroup(signal);
      await closed;
    },
  };
}
