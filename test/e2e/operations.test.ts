import { chmodSync, readdirSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startServer } from "../../src/apps/server/server.ts";
import { createExplorer } from "../../src/apps/web/explorer.ts";
import { Client } from "../../src/client/client.ts";
import { createApp } from "../../src/service/http/app.ts";
import { normalizeHonoRoute, normalizeOpenApiRoute, OPERATIONS } from "../../src/service/http/openapi.ts";
import { createTempDirectory, openService, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatements } from "../support/statements.ts";

const signer = await createTestSigner();

test("the OpenAPI document lists exactly the served routes, and each responds as documented", async ({
  onTestFinished,
}) => {
  const server = await startServer({ data: createTempDirectory(), port: 0, rateLimit: "off" });
  onTestFinished(server.close);
  const { paths } = await (await fetch(`${server.url}/openapi.json`)).json();
  const documentedRoutes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => normalizeOpenApiRoute(`${method.toUpperCase()} ${path}`)),
  );
  // The explorer's HTML pages are not part of the API, and are intentionally omitted.
  const pages = createExplorer({}).app.routes.map(normalizeHonoRoute);
  const routes = server.app.routes
    .filter(({ method }) => method !== "ALL")
    .map(normalizeHonoRoute)
    .filter((route) => !pages.includes(route));
  expect(new Set(documentedRoutes)).toEqual(new Set(routes));
  expect(documentedRoutes).toHaveLength(OPERATIONS.length);

  for (const [path, { get }] of Object.entries(paths)) {
    if (!get || /\{(?!id)/.test(path)) continue;
    const requiredParameters = get.parameters
      .filter((parameter) => parameter.in === "query" && parameter.required)
      .map(({ name }) => [name, "1"]);
    const response = await fetch(
      `${server.url}${path.replace("{id}", "0")}?${new URLSearchParams(requiredParameters)}`,
    );
    const type = response.headers.get("content-type").split(";")[0];
    expect(get.responses[response.status]?.content, path).toHaveProperty([type]);
  }
});

test("metrics count the requests that were made", async () => {
  const { url } = await spawnService();
  const client = new Client(url);
  await client.registerBatch((await signSealedStatements(signer, 30)).map(({ bytes }) => bytes));
  await client.register(Uint8Array.of(1)).catch(() => undefined);
  const fetchMetrics = async () => {
    const text = await (await fetch(`${url}/metrics`)).text();
    return Object.fromEntries(
      [...text.matchAll(/^beforehand_(\S+) (\S+)$/gm)].map(([, name, value]) => [name, Number(value)]),
    );
  };
  await expect.poll(fetchMetrics, { timeout: 20_000 }).toMatchObject({
    index_lag_entries: 0,
    log_size: 33,
    entries_total: 33,
    commit_entries_count: 4,
    registration_seconds_count: 2,
    queue_statements: 0,
    'refusals_total{code="malformed"}': 1,
  });
});

test("a service can be live without being ready, and reports both without a token", async () => {
  let now = Date.now();
  const { log } = await openService({ clock: () => now });
  const app = createApp({ log, rateLimit: 1, requireToken: "all", getClientAddress: () => "" });
  const getProbeStatuses = () =>
    Promise.all(["/livez", "/readyz"].map(async (path) => (await app.request(path)).status));
  expect(await getProbeStatuses()).toEqual([200, 200]);
  now -= 60_000;
  expect(await getProbeStatuses()).toEqual([200, 503]);
  now += 60_000;
  await log.drain();
  expect(await getProbeStatuses()).toEqual([200, 503]);
});

test("only its owner can read a log, even in a world-readable directory", async () => {
  const data = createTempDirectory();
  chmodSync(data, 0o755);
  await spawnService(data);
  const files = readdirSync(data).filter((name) => name.startsWith("log.sqlite"));
  expect(files.map((name) => statSync(join(data, name)).mode & 0o777)).toEqual([0o600, 0o600, 0o600]);
});

test.runIf(process.platform === "linux")("a service that cannot write its head file does not start", async () => {
  const { data, stop } = await spawnService();
  await stop();
  // File modes do not restrict root, but no user can create a file in a nonexistent directory.
  const headPath = join(data, "keys", "head.json");
  rmSync(headPath);
  symlinkSync(join(data, "missing", "head.json"), headPath);
  await expect(spawnService(data)).rejects.toThrow(/cannot write .*head\.json/);
});
