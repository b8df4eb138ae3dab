import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { startServer } from "../../src/apps/server/server.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { expectAcknowledgedEntriesDurable, sendRequest } from "../support/load.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { CLI_PATH, createTempDirectory, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement } from "../support/statements.ts";

const service = await spawnService();
const vkey = (await (await fetch(`${service.url}/checkpoint/key`)).text()).trim();
const DAEMONS = [[["serve"]], [["witness", "--log", vkey]]];
const BUSY_PORT = new URL(service.url).port;

async function findFreePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await server[Symbol.asyncDispose]();
  return port;
}

/** Starts a daemon whose standard output and standard error both go to `outputPath`, and waits until it responds. */
async function spawnDaemon(command, outputPath) {
  const [port, output] = [await findFreePort(), openSync(outputPath, "a")];
  const flags = ["--data", createTempDirectory(), "--port", `${port}`];
  const env = { ...process.env, ...new CliWorkspace().env };
  const child = spawn(process.execPath, [CLI_PATH, ...command, ...flags], { env, stdio: ["ignore", output, output] });
  closeSync(output);
  onTestFinished(() => void child.kill("SIGKILL"));
  const exited = once(child, "exit");
  const daemon = { url: `http://127.0.0.1:${port}`, pid: child.pid, stop: () => child.kill() && exited };
  await expect.poll(() => sendRequest(daemon, "/missing"), { timeout: 30_000 }).toMatchObject({ status: 404 });
  return daemon;
}

describe.runIf(process.platform === "linux")("unwritable output", () => {
  test.each(DAEMONS)("%j responds and stops on SIGTERM with its output on /dev/full", async (command) => {
    const daemon = await spawnDaemon(command, "/dev/full");
    expect(await sendRequest(daemon, "/missing")).toMatchObject({ status: 404 });
    expect(await daemon.stop()).toEqual([0, null]);
  });

  test("logging and registration resume when a full disk has space again", async () => {
    const outputPath = join(createTempDirectory(), "output.log");
    const daemon = await spawnDaemon(["serve"], outputPath);
    const limitFileSize = (bytes) => execFileSync("prlimit", [`--pid=${daemon.pid}`, `--fsize=${bytes}:`]);
    limitFileSize(readFileSync(outputPath).length + 10);
    for (const path of ["/truncated", "/dropped"])
      expect(await sendRequest(daemon, path)).toMatchObject({ status: 404 });
    limitFileSize("unlimited");
    await sendRequest(daemon, "/logged");
    const lines = readFileSync(outputPath, "utf8").trim().split("\n");
    expect(JSON.parse(lines.find((line) => line.includes("/logged")))).toMatchObject({ path: "/logged" });

    const statement = await signSealedStatement(await createTestSigner());
    const { body: receipt } = await sendRequest(daemon, "/entries", statement);
    const { fingerprint } = await (await fetch(`${daemon.url}/healthz`)).json();
    await expectAcknowledgedEntriesDurable({ ...daemon, fingerprint }, [{ statement, receipt }]);
    expect(await daemon.stop()).toEqual([0, null]);
  });
});

test.each(DAEMONS)("%j creates nothing on a busy port, or for plain HTTP beyond loopback", async (command) => {
  const workspace = new CliWorkspace();
  expect(await workspace.runExpectingExit(1, ...command, "--data", "data", "--port", BUSY_PORT)).toContain("in use");
  // The port is busy on loopback, so even a faulty check could not listen on the wildcard address.
  const wildcard = [...command, "--data", "data", "--port", BUSY_PORT, "--host", "0.0.0.0"];
  expect(await workspace.runExpectingExit(2, ...wildcard)).toContain("--insecure-http");
  if (process.platform === "linux")
    expect(await workspace.runExpectingExit(1, ...wildcard, "--insecure-http")).toContain("in use");
  expect(workspace.list()).toEqual([]);
});

test.runIf(process.platform === "linux")("only an https URL permits plain HTTP beyond loopback", async () => {
  const options = { data: createTempDirectory(), host: "0.0.0.0", port: Number(BUSY_PORT) };
  for (const url of [undefined, "http://localhost:8080"]) {
    await expect(startServer({ ...options, url })).rejects.toEqual(matchBeforehandError("usage", "not loopback"));
  }
  const behindProxy = startServer({ ...options, url: "https://log.example" });
  await expect(behindProxy).rejects.toEqual(matchBeforehandError("unavailable", "in use"));
  expect(readdirSync(options.data)).toEqual([]);
});
