import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { createRegistryApp } from "../../profiles/pregen/registry/http/app.ts";
import { SECRET_PREFIX } from "../../profiles/pregen/registry/ids.ts";
import { Client } from "../../src/client/client.ts";
import { normalizeHonoRoute, normalizeOpenApiRoute, OPERATIONS } from "../../src/service/http/openapi.ts";
import { setSigningBlock } from "../../src/service/store/signing-block.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { withDatabase } from "../support/database.ts";
import { PROMPT_HASH, spawnRegistry } from "../support/registry.ts";
import { spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement } from "../support/statements.ts";

const { routes } = createRegistryApp({}, { rateLimit: "off" });

test("the registry's routes are in the OpenAPI document, and its refusals in the metrics", async () => {
  const registry = await spawnRegistry();
  const { paths } = await registry.callApi(undefined, "GET /openapi.json");
  const documentedRoutes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => normalizeOpenApiRoute(`${method.toUpperCase()} ${path}`)),
  );
  const servedRoutes = [
    ...OPERATIONS.map(({ route }) => normalizeOpenApiRoute(route)),
    ...routes.map(normalizeHonoRoute),
  ];
  expect(documentedRoutes.sort()).toEqual(servedRoutes.sort());
  const getBodySchema = (path) => paths[path].post.requestBody.content["application/json"].schema;
  expect(getBodySchema("/v1/verify").properties).toHaveProperty("prompt_hash");
  expect(getBodySchema("/v1/subjects/{subject}/licenses").properties.terms.required).toEqual(["licensee_id", "scope"]);
  // The log treats a registry token as no token.
  expect((await registry.send(registry.operatorToken, "GET /healthz")).body.size).toBeGreaterThan(0);

  await registry.send("wrong", "GET /v1/subjects");
  const metrics = await (await fetch(`${registry.service.url}/metrics`)).text();
  expect(metrics).toMatch(/refusals_total\{code="unauthorized"\} 1\n/);
});

test("under --require-token all, no route serves an unauthenticated client and no response may be cached", async () => {
  const registry = await spawnRegistry({ serve: ["--rate-limit", "off", "--require-token", "all"] });
  for (const { method, path } of [...routes, { method: "GET", path: "/openapi.json" }]) {
    expect((await fetch(registry.service.url + path, { method })).status, `${method} ${path}`).toBe(401);
  }
  const fixture = await registry.createFixture();
  expect((await fixture.requestDecision()).allowed).toBe(true);
  const { token } = await registry.callAdminApi("POST", "credentials", {
    holder: `provider:${fixture.provider.provider_id}`,
    sandbox: true,
  });
  expect(await fixture.requestReason({ token })).toBe("PG_SANDBOX_SUBJECT_ONLY");
  const { status, headers } = await fixture.sendAsProvider("GET /v1/subjects/index");
  expect([status, headers.get("cache-control")]).toEqual([200, "private, no-store"]);
});

test.each([
  ["an unknown route", "GET /v1/nothing", {}, 404],
  ["an overlong id", "GET /keys", { "x-provider-id": "p".repeat(201) }, 422],
])("unauthenticated requests with %s count against the client's address", async (_, route, headers, status) => {
  const registry = await spawnRegistry({ serve: ["--rate-limit", "1"] });
  const responses = await Promise.all(
    Array.from({ length: 40 }, () => registry.send(undefined, route, undefined, headers)),
  );
  expect(new Set(responses.map((response) => response.status))).toEqual(new Set([status, 429]));
});

test("a node that is still running when its log is marked as moved signs nothing more", async () => {
  const registry = await spawnRegistry();
  const fixture = await registry.createFixture();
  await withDatabase(registry.service, (database) => setSigningBlock(database, "moved"));
  const client = new Client(registry.service.url, { retryTimeoutMs: 0 });
  await expect(client.register((await signSealedStatement(await createTestSigner())).bytes)).rejects.toThrow("503");
  const request = { subject_id: fixture.subject.subject_id, prompt_hash: PROMPT_HASH };
  expect((await fixture.sendAsProvider("POST /v1/verify", request)).status).toBe(503);
});

test("an unauthenticated client gets few decisions by default, since each is stored permanently", async () => {
  const registry = await spawnRegistry({ serve: [] });
  const fixture = await registry.createFixture();
  const request = { subject_id: fixture.subject.subject_id, prompt_hash: PROMPT_HASH };
  const sendBurst = (send) => Promise.all(Array.from({ length: 150 }, async () => (await send()).status));
  const anonymousStatuses = await sendBurst(() => registry.send(undefined, "POST /v1/verify", request));
  expect(anonymousStatuses.filter((status) => status === 200).length).toBeLessThan(100);
  expect(new Set(anonymousStatuses)).toEqual(new Set([200, 429]));
  expect(new Set(await sendBurst(() => fixture.sendAsProvider("POST /v1/verify", request)))).toEqual(new Set([200]));
});

test.each(["", "content-type: application/json\r\n"])(
  "a POST as curl sends it, with no body and %j, pauses",
  async (type) => {
    const registry = await spawnRegistry();
    const { subject, holder } = await registry.createFixture();
    const socket = connect(new URL(registry.service.url).port, "127.0.0.1");
    const headers = `host: localhost\r\nconnection: close\r\nauthorization: Bearer ${holder.token}\r\n${type}`;
    socket.write(`POST /v1/subjects/${subject.subject_id}/pause HTTP/1.1\r\n${headers}\r\n`);
    expect(await text(socket)).toMatch(/^HTTP\/1.1 200 .*"status":"paused"/s);
  },
);

test("a registry command reports that the service has no registry", async () => {
  const workspace = new CliWorkspace(await spawnService(), { BEFOREHAND_TOKEN: `${SECRET_PREFIX}0` });
  expect(await workspace.runExpectingExit(1, "pregen", "evidence", "some-decision")).toContain(
    "run `beforehand pregen init`",
  );
});
