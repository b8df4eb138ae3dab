import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { Client } from "../../src/client/client.ts";
import { TokenStore } from "../../src/service/store/tokens.ts";
import { joinBytes } from "../../src/util/bytes.ts";
import { CliWorkspace, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { postToApp, readProblemDetails } from "../support/http.ts";
import { openService, spawnService } from "../support/service.ts";

afterEach(() => vi.useRealTimers());

const createBearerHeader = (token) => ({ authorization: `Bearer ${token}` });
const getStatus = async ({ url }, headers) => (await fetch(`${url}/entries/0`, { headers })).status;
const createToken = async ({ data }, ...args) =>
  (await new CliWorkspace().runJson(0, "token", "create", ...args, "--data", data)).token;

test("a private service accepts a token until it is revoked, and never stores the secret", async () => {
  const service = await spawnService(undefined, "--require-token", "all", "--log-level", "debug");
  const [workspace, token] = await Promise.all([CliWorkspace.createForEvaluator(service), createToken(service, "ci")]);
  expect(token).toMatch(/^bfh_[\w-]{43}$/);
  const rejected = await fetch(`${service.url}/entries/0`);
  expect(rejected.headers.get("www-authenticate")).toMatch(/Bearer.*Basic/);
  expect(await readProblemDetails(rejected)).toMatchObject({ status: 401, title: "Unauthorized" });
  expect(await (await fetch(`${service.url}/healthz`)).json()).toEqual({ status: "ok" });
  await expect(new Client(service.url).getHealth()).rejects.toMatchObject({ code: "unauthorized" });
  expect(await new Client(service.url, { token }).getHealth()).toMatchObject({ size: expect.any(Number) });
  const readResponse = await fetch(`${service.url}/entries/0`, {
    headers: { authorization: `Basic ${btoa(`me:${token}`)}` },
  });
  expect([readResponse.status, readResponse.headers.get("cache-control")]).toEqual([200, "private, no-store"]);

  expect(await workspace.runExpectingExit(1, "register", MANIFEST_FILE)).toContain("BEFOREHAND_TOKEN");
  workspace.write("token", `\uFEFF${token}\r\n`);
  await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--token-file", "token");
  Object.assign(workspace.env, { BEFOREHAND_TOKEN: token, BEFOREHAND_SERVICE: "https://log.example" });
  for (const command of [["trust", "add"], ["audit"], ["watch", "--start", "--once"]]) {
    expect(await workspace.runExpectingExit(1, ...command, service.url)).toContain("requires a token");
  }
  await workspace.runExpectingExit(0, "audit", service.url, "--service", service.url);

  expect(await workspace.runJson(0, "token", "list", "--data", service.data)).toMatchObject({
    tokens: [{ name: "ci" }],
  });
  expect(await getStatus(service, createBearerHeader(token))).toBe(200);
  await workspace.runExpectingExit(0, "token", "revoke", "ci", "--data", service.data);
  expect(await getStatus(service, createBearerHeader(token))).toBe(401);
  await service.stop();
  expect(service.getOutput() + readFileSync(join(service.data, "log.sqlite"), "latin1")).not.toContain(token);
}, 60_000);

test("a token can be required for writes only, and an invalid token is never treated as anonymous", async () => {
  const writeProtectedService = await openService({ requireToken: "writes" });
  expect((await postToApp(writeProtectedService, "x")).status).toBe(401);
  for (const { app } of [writeProtectedService, await openService()]) {
    expect((await app.request("/entries/0")).status).toBe(200);
    for (const authorization of ["Bearer bfh_wrong", "Basic !", "Digest x", ""]) {
      expect((await app.request("/entries/0", { headers: { authorization } })).status).toBe(401);
    }
  }
});

test("invalid tokens share one query, and a malformed token is not echoed", async () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  const select = vi.fn(async () => [[]]);
  const tokens = new TokenStore({ select });
  for (let i = 0; i < 100; i++) expect(await tokens.find(`bfh_${i}`)).toBeUndefined();
  expect(select).toHaveBeenCalledOnce();
  await expect(new Client("http://localhost", { token: "se\ncret" }).getHealth()).rejects.toThrow(
    /^the token is empty/,
  );
});

test("a token has its own rate limit, and a batch's cost carries over into later seconds", async () => {
  const tokens = { find: async (name) => ({ name, rateLimit: name === "free" ? "off" : 2 }) };
  const service = await openService({ rateLimit: 1, tokens });
  vi.useFakeTimers({ toFake: ["Date"] });
  const getEntry = (name) => service.app.request("/entries/0", { headers: createBearerHeader(name) });
  const batch = joinBytes(Array(100).fill(Uint8Array.of(0)));
  const sendUpload = async () =>
    (await postToApp(service, batch, { path: "/entries/batch", ...createBearerHeader("slow") })).status;
  expect(await Promise.all([sendUpload(), sendUpload()])).toEqual([200, 429]);
  vi.advanceTimersByTime(2000);
  expect((await getEntry("slow")).headers.get("retry-after")).toBe("3");
  for (let i = 0; i < 5; i++) expect((await getEntry("free")).status).toBe(200);
  vi.advanceTimersByTime(3000);
  expect((await getEntry("slow")).status).toBe(200);
});

test.each([
  [[], [429, 429, 429, 429]],
  [
    ["--client-address-header", "X-Forwarded-For"],
    [200, 429, 429, 429],
  ],
])("the client address is read from a header only if that is configured: %j", async (flags, statuses) => {
  const service = await spawnService(undefined, "--rate-limit", "1", ...flags);
  const body = new Uint8Array(1000);
  const exceedRateLimit = (headers) =>
    fetch(`${service.url}/entries/batch`, {
      method: "POST",
      body,
      headers: { "content-type": "application/cbor-seq", ...headers },
    });
  await exceedRateLimit({});
  await exceedRateLimit({ "x-forwarded-for": "192.0.2.1" });
  const values = ["192.0.2.1, 192.0.2.2", "192.0.2.3, 192.0.2.1", "unknown", "7"];
  expect(await Promise.all(values.map((value) => getStatus(service, { "x-forwarded-for": value })))).toEqual(statuses);
});

test("stalled uploads are limited to their buffer quota, never block small uploads, and are evicted", async () => {
  const service = await openService({ uploadBytes: 4 * 2 ** 20, getClientAddress: (c) => c.req.header("x-from") });
  vi.useFakeTimers({ toFake: ["Date"] });
  const startStalledUpload = (from) => postToApp(service, new ReadableStream(), { "x-from": from });
  const sendUpload = (from, length) =>
    postToApp(service, new Uint8Array(length), { "x-from": from, "content-length": `${length}` });
  const first = startStalledUpload("a");
  expect([(await sendUpload("a", 99_999)).status, (await sendUpload("b", 99_999)).status]).toEqual([503, 400]);
  const stalled = [first, ...["b", "c", "d"].map(startStalledUpload)];
  const rejected = await sendUpload("e", 99_999);
  expect([rejected.status, rejected.headers.get("retry-after")]).toEqual([503, "1"]);
  expect((await sendUpload("e", 600)).status).toBe(400);
  vi.advanceTimersByTime(3000);
  expect((await sendUpload("e", 99_999)).status).toBe(400);
  for (const response of stalled) expect((await readProblemDetails(response)).status).toBe(408);
});

async function openRawConnection({ url }, text) {
  const socket = connect(Number(new URL(url).port), "127.0.0.1").on("error", () => undefined);
  onTestFinished(() => void socket.destroy());
  let received = "";
  socket.on("data", (chunk) => (received += chunk));
  const closed = new Promise((resolve) => socket.on("close", () => resolve(received)));
  await once(socket, "connect");
  socket.write(text);
  return { closed };
}

test("a request that Node rejects gets problem details, and idle connections are evicted", async () => {
  const service = await spawnService(undefined, "--max-connections", "4");
  const createProblemPattern = (status) => new RegExp(`^HTTP/1.1 ${status} .*concise-problem-details`, "s");
  for (const [status, text] of [
    [400, "nonsense\r\n\r\n"],
    [400, "GET / HTTP/1.1\r\nconnection: close\r\n\r\n"],
    [431, `GET / HTTP/1.1\r\nx: ${"x".repeat(160 * 1024)}`],
  ]) {
    expect(await (await openRawConnection(service, text)).closed).toMatch(createProblemPattern(status));
  }
  const idle = [];
  for (let i = 0; i < 8; i++) idle.push(await openRawConnection(service, "GET / HT"));
  expect(await getStatus(service)).toBe(200);
  expect(await idle[0].closed).toBe("");
  expect(await idle[7].closed).toMatch(createProblemPattern(408));
}, 60_000);

test("a body of undeclared length is rejected once it exceeds the size limit", async () => {
  const { url } = await spawnService();
  const sendUpload = (length) => {
    const [body, headers] = [new Blob([new Uint8Array(length)]).stream(), { "content-type": "application/cose" }];
    return readProblemDetails(fetch(`${url}/entries`, { method: "POST", headers, body, duplex: "half" }));
  };
  expect([(await sendUpload(2 ** 20)).status, (await sendUpload(2 ** 20 + 1)).status]).toEqual([400, 413]);
}, 60_000);
