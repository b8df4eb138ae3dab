import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Sandbox } from "../../profiles/pregen/client/sandbox.ts";
import { Client } from "../../src/index.ts";
import { PostgresServer } from "../../test/support/postgres-server.ts";
import { getLocalKeyVariables, startWranglerDev } from "../wrangler.ts";
import { CommandLine } from "./command-line.ts";
import type { BenchContext } from "./scenario.ts";
import { startService } from "./services.ts";
import { stopProcess } from "./workspace.ts";

/** A running service with the sandbox's registry. */
export interface Deployment extends Sandbox {
  readonly url: string;
  readonly fingerprint: string;
  readonly operatorToken: string;
  readonly operatorPublicKeyHex: string;
}

type DeploymentRunner = <T>(bench: BenchContext, callback: (deployment: Deployment) => Promise<T>) => Promise<T>;

export const runOnSqlite: DeploymentRunner = (bench, callback) => runOnNode(bench, [], callback);

export const runOnPostgres: DeploymentRunner = async (bench, callback) => {
  await using server = await PostgresServer.create();
  return await runOnNode(bench, ["--database-url", await server.createDatabase()], callback);
};

export const runOnWorkerd: DeploymentRunner = async (bench, callback) => {
  const [directory, masterKey, token] = [bench.workspace.createDirectory(), "ab".repeat(32), "t".repeat(32)];
  const secrets = {
    ...getLocalKeyVariables(directory),
    BEFOREHAND_PREGEN_KEY: masterKey,
    BEFOREHAND_OPERATOR_TOKEN: token,
  };
  mkdirSync(join(directory, "keys/pregen"));
  writeFileSync(join(directory, "keys/pregen/master.key"), masterKey);
  writeFileSync(join(directory, "token"), token);
  const { url, stop } = await startWranglerDev({
    directory,
    variables: { ...secrets, BEFOREHAND_RATE_LIMIT: "off" },
  });
  try {
    const sandbox = createSandbox(
      bench,
      directory,
      "--worker",
      "--service",
      url,
      "--token-file",
      join(directory, "token"),
    );
    return await callback({ ...sandbox, url, fingerprint: (await new Client(url).getHealth()).fingerprint });
  } finally {
    await stop();
  }
};

async function runOnNode<T>(
  bench: BenchContext,
  flags: string[],
  callback: (deployment: Deployment) => Promise<T>,
): Promise<T> {
  const data = bench.workspace.createDirectory();
  const sandbox = createSandbox(bench, data, ...flags);
  const { url, fingerprint = "", child } = await startService(bench, data, ...flags);
  return callback({ ...sandbox, url, fingerprint }).finally(() => stopProcess(child));
}

export function createSandbox(
  bench: BenchContext,
  data: string,
  ...flags: string[]
): Omit<Deployment, "url" | "fingerprint"> {
  return JSON.parse(new CommandLine(bench).runCli("pregen", "sandbox", "--data", data, "--json", ...flags));
}
