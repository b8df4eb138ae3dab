import { beforeAll, describe, expect, test } from "vitest";
import { verifyAuditChain, verifyDecision, verifyKeySet } from "../../profiles/pregen/index.ts";
import { OUTPUT_HASH, PROMPT_HASH, spawnRegistry } from "../support/registry.ts";

// The standard's Level 2 files are not published. These ten scenarios are reconstructed from their names and §8.2.
describe("Level 2, reconstructed", () => {
  let registry = null;
  beforeAll(async () => {
    registry = await spawnRegistry();
  });

  test("01_happy_path_verify", async () => {
    const fixture = await registry.createFixture();
    expect(await fixture.requestDecision()).toMatchObject({
      allowed: true,
      disposition: "allow",
      reason: null,
      license_id: fixture.license.license_id,
    });
  });

  test.each([
    ["02_refusal_missing_prompt_hash", "PG_MISSING_PROMPT_HASH", false, { request: { prompt_hash: undefined } }],
    ["03_refusal_no_pair", "PG_NO_PAIR", false, { request: { token: "wrong" } }],
    ["04_refusal_no_subject", "PG_NO_SUBJECT", false, { request: { subject_id: "unregistered" } }],
    ["05_refusal_subject_withdrawn", "PG_SUBJECT_WITHDRAWN", true, { withdraw: true }],
    ["06_refusal_no_license", "PG_NO_LICENSE", false, { terms: null }],
    ["07_refusal_immutable_denial", "PG_IMMUTABLE_DENIAL", true, { request: { use: { categories: ["adult"] } } }],
    ["08_refusal_scope_violation", "PG_SCOPE_VIOLATION", false, { request: { modality: "video" } }],
  ])("%s", async (_, reason, is_hard_refusal, { request, withdraw, terms }) => {
    const fixture = await registry.createFixture({ terms });
    if (withdraw) await fixture.callSubjectApi("POST", "withdraw");
    expect(await fixture.requestDecision(request)).toMatchObject({
      allowed: false,
      disposition: "deny",
      reason,
      is_hard_refusal,
    });
  });

  test("09_receipt_recorded", async () => {
    const fixture = await registry.createFixture();
    expect(await fixture.postReceipt(await fixture.requestDecision())).toMatchObject({
      status: 200,
      body: { status: "recorded", receipt_hash: expect.stringMatching(/^[0-9a-f]{64}$/) },
    });
  });

  test("10_audit_chain_valid", async () => {
    const { items } = await registry.callAdminApi("GET", "events");
    const { first } = await verifyAuditChain(items, { operatorKeys: [registry.operatorPublicKeyHex] });
    expect(first.prev_hash).toBe("genesis");
    expect(await registry.callApi(registry.operatorToken, "GET /v1/audit/verify-chain")).toEqual({
      valid: true,
      checked: items.length,
      next: null,
    });
  });
});

describe("the sandbox, as an existing SDK calls it", () => {
  let sandbox = null;
  beforeAll(async () => {
    sandbox = await spawnRegistry({ setUp: ["sandbox"], serve: ["--require-token", "writes", "--rate-limit", "5"] });
  });
  const createIdentityHeaders = () => ({
    "content-type": "application/json",
    "x-provider-id": sandbox.providerId,
    "x-licensee-id": sandbox.licenseeId,
  });
  const callAsSdk = (route, body) => sandbox.callApi(sandbox.token, route, body, createIdentityHeaders());
  const createTrust = () => ({ operatorKeys: [sandbox.operatorPublicKeyHex] });
  const createRequest = (subject_id) => ({
    ...{ subject_id, prompt_hash: PROMPT_HASH, modality: "image", model: "" },
    intended_use: {
      channel: "",
      product_name: "",
      project_name: "",
      territory: "",
      campaign_id: "",
      modality: "",
      categories: [],
    },
  });

  test.each([
    ["sbx-allowed", null],
    ["sbx-revoked", "PG_NO_LICENSE"],
    ["sbx-expired", "PG_NO_LICENSE"],
    ["sbx-exhausted", "PG_USAGE_LIMIT"],
    ["sbx-optedout", "PG_SUBJECT_OPTED_OUT"],
  ])("%s returns %s", async (subject, reason) => {
    const decision = await callAsSdk("POST /v1/verify/", createRequest(subject));
    await verifyDecision(
      decision,
      { ...createRequest(subject), provider_id: sandbox.providerId, licensee_id: sandbox.licenseeId },
      createTrust(),
    );
    expect(decision).toMatchObject({ reason, allowed: reason === null });
  });

  test("R-12: its other calls succeed, with the credential on each", async () => {
    const { decision_id, license_id } = await callAsSdk("POST /v1/verify/", createRequest("sbx-allowed"));
    expect(license_id).toMatch(/^PG-TEST-PRM-900000001-/);
    const receipt = {
      decision_id,
      prompt_hash: PROMPT_HASH,
      output_hash: OUTPUT_HASH,
      model: "",
      watermark_embedded: false,
      obligations_applied: {},
      generated_at: 1,
    };
    expect(await callAsSdk("POST /v1/receipts/", receipt)).toMatchObject({ status: "recorded", compliant: true });
    await verifyKeySet(await callAsSdk("GET /keys"), createTrust());
    expect(await callAsSdk("GET /healthz")).toMatchObject({ status: "ok" });
    expect(await callAsSdk("GET /version")).toMatchObject({ pregen_version: "5" });
    expect(await callAsSdk("GET /.well-known/pg-policy")).toMatchObject({
      prefix: "TEST",
      listing: expect.stringContaining("own directory"),
    });
    expect(
      Object.keys(await callAsSdk("GET /v1/subjects/sbx-allowed"))
        .sort()
        .join(),
    ).toBe("aliases,key_custody,pg_code,public_key_hex,registered_at,rules_text,status,subject_id,visibility");
    const requestBody = {
      subject_id: "sbx-expired",
      use_case: "commercial",
      purpose: "",
      duration_days: 365,
      message: "",
    };
    expect(
      await sandbox.send(sandbox.token, "POST /v1/license-requests/", requestBody, createIdentityHeaders()),
    ).toMatchObject({
      status: 201,
      body: { status: "pending" },
    });
  });

  test("the subject index is cached until a subject changes", async () => {
    const { body, headers } = await sandbox.send(
      sandbox.token,
      "GET /v1/subjects/index",
      undefined,
      createIdentityHeaders(),
    );
    expect(body).toMatchObject({
      count: 5,
      subjects: expect.arrayContaining([
        { subject_id: "sbx-allowed", aliases: [], status: "active", visibility: "public" },
      ]),
    });
    const refetchIndex = () =>
      fetch(`${sandbox.service.url}/v1/subjects/index`, {
        headers: {
          ...createIdentityHeaders(),
          authorization: `Bearer ${sandbox.token}`,
          "if-none-match": headers.get("etag"),
        },
      });
    expect((await refetchIndex()).status).toBe(304);
    await sandbox.callApi(sandbox.holderToken, "PATCH /v1/subjects/sbx-expired", { aliases: ["Old"] });
    expect((await refetchIndex()).status).toBe(200);
  });

  test("unauthenticated clients are rate-limited, and providers are not", async () => {
    const sendBurst = (token) =>
      Promise.all(
        Array.from({ length: 60 }, () =>
          sandbox.send(token, "POST /v1/verify", createRequest("sbx-allowed"), createIdentityHeaders()),
        ),
      );
    const rejected = (await sendBurst("wrong")).find(({ status }) => status === 429);
    expect([rejected.body.error, rejected.headers.get("retry-after")]).toEqual(["rate_limited", "1"]);
    expect((await sendBurst(sandbox.token)).every(({ body }) => body.allowed)).toBe(true);
  });
});
