import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { Hono } from "hono";
import { expect, onTestFinished, test, vi } from "vitest";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { createTempDirectory } from "../../../test/support/service.ts";
import { createTestSigner, signSealedStatement } from "../../../test/support/statements.ts";
import { Client } from "../../client/client.ts";
import { Connection } from "../../client/connection.ts";
import { sleep } from "../../util/time.ts";
import { listen } from "./listener.ts";
import { initializeVault } from "./registry-keys.ts";
import { restoreLog } from "./restore.ts";
import { startServer } from "./server.ts";

const signer = await createTestSigner();

async function startTestServer(options = {}) {
  const server = await startServer({ port: 0, data: createTempDirectory(), ...options });
  onTestFinished(server.close);
  return server;
}

async function addEntry(options) {
  const server = await startTestServer(options);
  const { index } = await server.log.register((await signSealedStatement(signer)).bytes);
  await server.close();
  return index;
}

test("a database that is older than the keys' last head, forked from it, or empty is rejected", async () => {
  const [data, copyDirectory] = [createTempDirectory(), createTempDirectory()];
  const keys = join(data, "keys");
  await addEntry({ data });
  copyFileSync(join(data, "log.sqlite"), join(copyDirectory, "log.sqlite"));
  const lostIndex = await addEntry({ data });
  const forkError = matchBeforehandError("storage", "would fork the log");
  await expect(startTestServer({ data: copyDirectory, keys })).rejects.toEqual(forkError);
  await expect(startTestServer({ keys })).rejects.toEqual(forkError);

  // The operator accepts the loss, after which the original is the fork, though of the same size.
  await restoreLog({ data: copyDirectory, keys, acceptLoss: true });
  expect(await addEntry({ data: copyDirectory, keys })).toBe(lostIndex);
  await expect(startTestServer({ data })).rejects.toEqual(forkError);
});

test("the head is recorded while the service runs", async () => {
  const data = createTempDirectory();
  const { log } = await startTestServer({ data });
  const { index } = await log.register((await signSealedStatement(signer)).bytes);
  const readRecordedSize = () => JSON.parse(readFileSync(join(data, "keys", "head.json"), "utf8")).size;
  await vi.waitFor(() => expect(readRecordedSize()).toBeGreaterThan(index), { timeout: 30_000 });
});

test("a log runs without its root key file, but a missing receipt key is not regenerated", async () => {
  const data = createTempDirectory();
  const firstIndex = await addEntry({ data });
  rmSync(join(data, "keys", "root.jwk"));
  expect(await addEntry({ data })).toBeGreaterThan(firstIndex);
  rmSync(join(data, "keys", "receipt.jwk"));
  await expect(startTestServer({ data })).rejects.toEqual(matchBeforehandError("unavailable", "lacks the receipt key"));
});

test("a failed start reports the cause, and releases the directory lock", async () => {
  const [data, port] = [createTempDirectory(), Number(new URL((await startTestServer()).url).port)];
  await expect(startTestServer({ data, port })).rejects.toEqual(matchBeforehandError("unavailable", "in use"));
  await expect(startTestServer({ data, tls: { cert: "no", key: "no" } })).rejects.toEqual(
    matchBeforehandError("usage", "TLS"),
  );
  const unlockableDirectory = createTempDirectory();
  mkdirSync(join(unlockableDirectory, "lock"));
  await expect(startTestServer({ data: unlockableDirectory })).rejects.toEqual(
    matchBeforehandError("storage", "cannot lock"),
  );
  expect((await startTestServer({ data })).url).toMatch(/^http:\/\/127\.0\.0\.1:/);
});

test("a second close() resolves only when the first has completed", async () => {
  const server = await startTestServer();
  const onClosed = vi.fn();
  server.close().then(onClosed);
  await server.close();
  await new Promise(setImmediate);
  expect(onClosed).toHaveBeenCalled();
});

test("a history can be requested for the longest subject", async () => {
  const connection = await Connection.open(new Client((await startTestServer()).url), { confirm: () => true });
  const { statement } = await connection.register(await signSealedStatement(signer, { sub: "語".repeat(8192) }));
  expect((await connection.getHistory(statement)).entries).toHaveLength(1);
});

test("startServer does not replace the global Request and Response", async () => {
  const server = await startServer({ data: createTempDirectory(), port: 0 });
  expect((await fetch(`${server.url}/healthz`)).constructor).toBe(Response);
  await server.close();
});

const getStatus = ({ url }, path, headers = {}) =>
  new Promise((resolve) => get(url, { path, headers }, (response) => resolve(response.resume().statusCode)));

test("a service on loopback accepts another Host header only if url is set", async () => {
  const reboundHeaders = { host: "log.example" };
  expect(await getStatus(await startTestServer(), "/log", reboundHeaders)).toBe(400);
  expect(await getStatus(await startTestServer({ url: "https://log.example" }), "/log", reboundHeaders)).toBe(200);
});

test("a URL with bad escapes and a compressed body are rejected, and the app responds without a socket", async () => {
  const server = await startTestServer();
  expect(await getStatus(server, `/healthz?${"%ffa".repeat(30_000)}`)).toBe(400);
  expect(await getStatus(server, "/healthz?%C3%A9")).toBe(200);
  const headers = { "content-type": "application/cose", "content-encoding": "gzip" };
  expect((await server.app.request("/entries", { method: "POST", headers, body: "x" })).status).toBe(415);
  for (const path of ["/.well-known/scitt-keys", "/entries/0", "/entries/0/statement", "/consistency?from=1"]) {
    const { status, headers } = await server.app.request(path);
    expect([path, status, headers.get("cache-control")]).toEqual([path, 200, "no-store"]);
  }
});

test("a shutdown waits until a slow client has read the whole response", async () => {
  const body = new Uint8Array(32 * 2 ** 20);
  const app = new Hono().get("/", () => new Response(body, { headers: { "content-length": `${body.length}` } }));
  const { url, serve, close } = await listen({ host: "127.0.0.1", port: 0, ownsProcess: true }, "local");
  serve(app);
  const response = await new Promise((resolve) => get(url, resolve));
  const closePromise = close();
  await sleep(100);
  expect((await buffer(response)).length).toBe(body.length);
  await closePromise;
});

test("Git ignores a data directory that the service created, and nothing else", async () => {
  const checkout = createTempDirectory();
  const runGit = (...args) => execFileSync("git", args, { cwd: checkout, encoding: "utf8" });
  runGit("init", "-q");
  writeFileSync(join(checkout, "notes"), "");
  await startTestServer({ data: join(checkout, "data"), keys: join(checkout, "secrets") });
  await initializeVault({ data: join(checkout, "registry") });
  await startTestServer({ data: join(checkout, "registry") });
  expect(runGit("status", "--porcelain")).toBe("?? notes\n");
});
