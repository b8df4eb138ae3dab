import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { afterAll } from "vitest";
import { prmlProfile } from "../../profiles/prml/profile.ts";
import { getLocalKeyVariables, startWranglerDev } from "../../scripts/wrangler.ts";
import { Client } from "../../src/client/client.ts";
import { verifyPolicyChain } from "../../src/core/scitt/policy-chain.ts";
import { createApp } from "../../src/service/http/app.ts";
import { Log } from "../../src/service/log/log.ts";
import { openSqliteStore } from "../../src/service/store/drivers/sqlite/database.ts";
import { createPostgresDatabase } from "./postgres.ts";
import { createTestSigner } from "./statements.ts";

export const CLI_PATH = fileURLToPath(new URL("../../dist/beforehand.cjs", import.meta.url));

// Cleanup callbacks, which run in reverse order after the test file that imported this module.
const cleanups = [];
afterAll(async () => {
  for (const cleanUp of cleanups.splice(0).reverse()) await cleanUp();
});

export function createTempDirectory() {
  const directory = mkdtempSync(join(tmpdir(), "beforehand-"));
  cleanups.push(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** The PostgreSQL database URL of each data directory. */
const databases = new Map();
/** For each value of DEPLOYMENT, returns the `serve` flags that select the store for a data directory. */
const STORE_FLAGS = {
  sqlite: () => [],
  async postgres(data) {
    if (!databases.has(data)) databases.set(data, createPostgresDatabase());
    return ["--database-url", await databases.get(data)];
  },
};

const homeDirectories = new Map();

/** Returns the home directory for the data directory `data`, which simulates one machine for each copy of a log. */
export function getServiceHome(data) {
  return homeDirectories.getOrInsertComputed(data, createTempDirectory);
}

/** Runs the built `serve` on a free port. If it exits before listening, rejects with its stderr and `exit` code. */
export async function spawnService(data = createTempDirectory(), ...flags) {
  if (process.env.DEPLOYMENT === "workerd") return spawnWorker(convertFlagsToVariables(flags), data);
  const storeFlags = await STORE_FLAGS[process.env.DEPLOYMENT ?? "sqlite"](data);
  const child = spawn(process.execPath, [CLI_PATH, "serve", "--port", "0", "--data", data, ...storeFlags, ...flags], {
    stdio: ["ignore", "pipe", "pipe"],
    env: { ...process.env, BEFOREHAND_HOME: getServiceHome(data) },
  });
  const exited = once(child, "close").then(([code]) => code);
  const stop = (signal = "SIGTERM") => {
    child.kill(signal);
    return exited;
  };
  cleanups.push(() => stop("SIGKILL"));

  let stderr = "";
  child.stderr.on("data", (chunk) => {
    stderr += chunk;
  });
  const lines = createInterface(child.stdout);
  const stdoutLines = [];
  lines.on("line", (line) => stdoutLines.push(line));
  /** Resolves to the next log record that contains `text`. */
  const waitForLogRecord = (text) =>
    new Promise((resolve, reject) => {
      lines.on("line", (line) => line.includes(text) && resolve(JSON.parse(line)));
      exited.then((exit) => reject(Object.assign(new Error(stderr), { exit })));
    });
  const { url, fingerprint } = await waitForLogRecord("listening");
  return {
    url,
    fingerprint,
    data,
    pid: child.pid,
    waitForLogRecord,
    stop,
    getOutput: () => stdoutLines.join("\n") + stderr,
  };
}

/** Runs the Worker on local workerd, by default with no rate limit. Its keys are in `data`/keys. */
export async function spawnWorker(variables = {}, data = createTempDirectory()) {
  const allVariables = { ...getLocalKeyVariables(data), BEFOREHAND_RATE_LIMIT: "off", ...variables };
  const worker = await startWranglerDev({ directory: data, variables: allVariables });
  cleanups.push(() => worker.stop("SIGKILL"));
  const health = await fetch(`${worker.url}/healthz`);
  return { ...worker, data, fingerprint: health.ok ? (await health.json()).fingerprint : undefined };
}

/** Converts flags to environment variables: `--rate-limit off` becomes BEFOREHAND_RATE_LIMIT=off. */
function convertFlagsToVariables(flags) {
  const getVariableName = (flag) => `BEFOREHAND${flag.slice(1).replaceAll("-", "_").toUpperCase()}`;
  return Object.fromEntries(flags.flatMap((flag, i) => (i % 2 ? [] : [[getVariableName(flag), flags[i + 1]]])));
}

export async function generateLogKeys() {
  return {
    root: await createTestSigner(),
    receipt: await createTestSigner("P-256"),
    history: await createTestSigner(),
    checkpoint: await createTestSigner(),
    statement: await createTestSigner(),
  };
}

export async function openTempStore(path = join(createTempDirectory(), "log.sqlite")) {
  const store = await openSqliteStore(path);
  cleanups.push(() => store.close());
  return store;
}

/** Opens an in-process log, HTTP app and client, with no socket. `options` go to both `Log.open` and `createApp`. */
export async function openService(options = {}) {
  const { store = await openTempStore(), keys = await generateLogKeys() } = options;
  const log = await Log.open({ profiles: [prmlProfile], ...options, store, keys });
  const app = createApp({ rateLimit: "off", getClientAddress: () => "127.0.0.1", ...options, log });
  const client = new Client("http://localhost", { fetch: app.request, retryTimeoutMs: 0 });
  const trust = { services: [(await verifyPolicyChain(await client.getPolicyStatements())).service] };
  const getLogSize = async () => (await log.reader.getHead()).size;
  return { log, app, client, trust, store, keys, getLogSize };
}

/** Starts `nodeCount` nodes concurrently on one empty database and keys directory. `suffix` is appended to the database URL. */
export async function spawnCluster(nodeCount, suffix = "") {
  const [data, databaseUrl] = [createTempDirectory(), (await createPostgresDatabase()) + suffix];
  const spawnNode = () => spawnService(data, "--database-url", databaseUrl, "--rate-limit", "off");
  return { data, databaseUrl, spawnNode, nodes: await Promise.all(Array.from({ length: nodeCount }, spawnNode)) };
}
