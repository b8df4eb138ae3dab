import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { beforeAll, describe, expect, test } from "vitest";
import { verifyEvidence } from "../../profiles/pregen/index.ts";
import { Client } from "../../src/client/client.ts";
import { verifyPolicyChain } from "../../src/core/scitt/policy-chain.ts";
import { parseReceipt } from "../../src/core/scitt/receipt.ts";
import { parseStatement } from "../../src/core/scitt/statement.ts";
import { getReceipts } from "../../src/core/scitt/transparent.ts";
import { createHttpBulkReader } from "../../src/service/audit/source.ts";
import { fromBase64Url } from "../../src/util/bytes.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { createPostgresDatabase, describePostgres } from "../support/postgres.ts";
import { spawnRegistry, TestRegistry } from "../support/registry.ts";
import { createTempDirectory, spawnWorker } from "../support/service.ts";

/** Defines the tests that must pass on every store, whichever node receives the request. */
function testRegistryContract(startRegistry) {
  let [registry, nodes] = [null, []];
  beforeAll(async () => {
    registry = await startRegistry();
    nodes = [registry.service, ...(registry.others ?? [])];
    await registry.callAdminApi("PATCH", "policy", { opt_out_cooling_seconds: 0 });
  }, 120_000);
  const requestDecisions = (fixture, length) =>
    Promise.all(Array.from({ length }, (_, i) => fixture.requestReason({ node: nodes[i % nodes.length] })));

  test("200 concurrent requests against max_uses 10 get exactly 10 allows", async () => {
    const reasons = await requestDecisions(await registry.createFixture({ terms: { max_uses: 10 } }), 200);
    expect(reasons.sort()).toEqual([...Array(190).fill("PG_USAGE_LIMIT"), ...Array(10).fill(null)]);
  });

  test.each([
    ["a revocation", "PG_LICENSE_REVOKED", (fixture) => fixture.callLicenseApi("POST", "revoke")],
    ["a pause", "PG_SUBJECT_PAUSED", (fixture) => fixture.callSubjectApi("POST", "pause")],
    ["an opt-out in effect", "PG_SUBJECT_OPTED_OUT", (fixture) => fixture.callSubjectApi("POST", "opt-outs")],
  ])("no node allows after %s is acknowledged", async (_, reason, restrict) => {
    const fixture = await registry.createFixture();
    expect(new Set(await requestDecisions(fixture, 6))).toEqual(new Set([null]));
    const concurrent = requestDecisions(fixture, 30);
    await restrict(fixture);
    expect(new Set(await requestDecisions(fixture, 12))).toEqual(new Set([reason]));
    await concurrent;
  });

  test("a NUL or a lone surrogate is a JSON 422", async () => {
    for (const text of ['{"subject_id":"a\\u0000"}', '{"model":"\\udc00"}']) {
      expect((await registry.send(undefined, "POST /v1/verify", text)).status).toBe(422);
    }
    expect((await registry.send(undefined, "GET /v1/subjects/a%00")).status).toBe(422);
  });

  test("evidence from any node is anchored in the log, and the usage lists its events", async () => {
    const fixture = await registry.createFixture();
    const allow = await fixture.requestDecision({ model: "it's \\ ? \u{10000}" });
    await fixture.postReceipt(allow);
    const { body } = await fixture.sendAsProvider(
      `GET /v1/audit/evidence/${allow.decision_id}`,
      undefined,
      nodes.at(-1),
    );
    const trust = {
      services: [(await verifyPolicyChain(await new Client(registry.service.url).getPolicyStatements())).service],
    };
    expect(await verifyEvidence(body, { operatorKeys: [registry.operatorPublicKeyHex], trust })).toMatchObject({
      restsOnLicense: true,
      recorded: { noLaterThan: expect.any(Date) },
    });
    await fixture.requestDecision({ modality: "video" });
    const actions = (await fixture.callSubjectApi("GET", "usage")).items.map(({ action }) => action);
    expect(actions).toEqual([
      "subject_registered",
      "license_issued",
      "verify_allowed",
      "receipt_recorded",
      "verify_refused",
    ]);
  });

  test("under load, a decision's root is in the log within 2 s, without a request for its evidence", async () => {
    const fixture = await registry.createFixture();
    const requested = [];
    for (const deadline = Date.now() + 3000; Date.now() < deadline;) {
      const [{ decision_id }] = await Promise.all([fixture.requestDecision(), requestDecisions(fixture, 8)]);
      requested.push({ decision_id, at: Date.now() });
    }
    await setTimeout(2000);
    const client = new Client(registry.service.url);
    for (const { decision_id, at } of requested.filter((_, i) => i % 5 === 0 || i === requested.length - 1)) {
      const { body } = await fixture.sendAsProvider(`GET /v1/audit/evidence/${decision_id}`);
      const [receipt] = getReceipts(parseStatement(fromBase64Url(body.inclusion_proof.transparent_statement)));
      const { first } = parseReceipt(receipt).commit;
      const [commit] = await createHttpBulkReader(client).readCommits({ start: first, end: first + 1 });
      expect(commit.time - at).toBeLessThan(2000);
    }
  });

  test("R-8: every returned decision survives a kill, on one valid chain", async () => {
    const fixture = await registry.createFixture();
    const acknowledged = [];
    const requestInLoop = async (node) => {
      while (acknowledged.length < 60) acknowledged.push((await fixture.requestDecision({ node })).decision_id);
      await Promise.all(nodes.map(({ stop }) => stop("SIGKILL")));
    };
    await Promise.allSettled(Array.from({ length: 24 }, (_, i) => requestInLoop(nodes[i % nodes.length])));
    registry.service = await registry.spawnNode();
    const auditedIds = (await fixture.callSubjectApi("GET", "usage")).items.map(({ entity_id }) => entity_id);
    expect(acknowledged.length).toBeGreaterThanOrEqual(60);
    expect(auditedIds).toEqual(expect.arrayContaining(acknowledged));
    for (let from = 0; from !== null;) {
      const chainResult = await registry.callApi(registry.operatorToken, `GET /v1/audit/verify-chain?from=${from}`);
      expect(chainResult).toMatchObject({ valid: true, checked: expect.any(Number) });
      from = chainResult.next;
    }
    await new CliWorkspace().runExpectingExit(
      0,
      "audit",
      ...(registry.auditArgs ?? [registry.service.url]),
      "--fingerprint",
      registry.service.fingerprint,
    );
  }, 120_000);
}

describe("on SQLite", () => testRegistryContract(spawnRegistry));

describePostgres("on three PostgreSQL nodes", () =>
  testRegistryContract(async () => {
    const registry = await spawnRegistry({ store: ["--database-url", await createPostgresDatabase()] });
    return Object.assign(registry, { others: await Promise.all([registry.spawnNode(), registry.spawnNode()]) });
  }),
);

describe("in a Worker", () =>
  testRegistryContract(async () => {
    const [data, masterKey, operatorToken] = [createTempDirectory(), "ab".repeat(32), "t".repeat(32)];
    mkdirSync(join(data, "keys", "pregen"), { recursive: true });
    writeFileSync(join(data, "keys", "pregen", "master.key"), masterKey);
    const spawnNode = () =>
      spawnWorker({ BEFOREHAND_PREGEN_KEY: masterKey, BEFOREHAND_OPERATOR_TOKEN: operatorToken }, data);
    const worker = await spawnNode();
    const sandbox = await new CliWorkspace(worker, { BEFOREHAND_TOKEN: operatorToken }).runJson(
      0,
      "pregen",
      "sandbox",
      "--worker",
      "--data",
      data,
    );
    return Object.assign(new TestRegistry(worker, sandbox), { spawnNode });
  }));
