import pMap from "p-map";
import { beforeAll, describe, expect, test } from "vitest";
import { createReceiptBody, encodeReceipt, hashReceipt } from "../../profiles/pregen/format/receipt.ts";
import { hashObservation, Provider, toSigningKey, verifyAssertion } from "../../profiles/pregen/index.ts";
import { Anchoring } from "../../profiles/pregen/registry/anchoring.ts";
import { RegistryStore } from "../../profiles/pregen/registry/state/store.ts";
import { verifyDocument } from "../../profiles/pregen/verify/document.ts";
import { verifyEvidence } from "../../profiles/pregen/verify/evidence.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { withDatabase } from "../support/database.ts";
import { OUTPUT_HASH, PROMPT_HASH, spawnRegistry } from "../support/registry.ts";
import { createTestSigner } from "../support/statements.ts";

let registry = null;
beforeAll(async () => {
  registry = await spawnRegistry();
});
const getStatus = async (response) => (await response).status;
const createPinnedTrust = () => ({ operatorKeys: [registry.operatorPublicKeyHex] });

describe("receipts", () => {
  test("R-10: one per allow, from the same pair, with its prompt hash", async () => {
    const [fixture, other] = [await registry.createFixture(), await registry.createFixture()];
    const allow = await fixture.requestDecision();
    const rejected = [
      fixture.postReceipt({ decision_id: "dec_unknown" }),
      fixture.postReceipt(await fixture.requestDecision({ modality: "video" })),
      fixture.postReceipt(allow, { prompt_hash: OUTPUT_HASH }),
      fixture.postReceipt(allow, { output_hash: "" }),
      fixture.postReceipt(allow, { v: "pg.receipt.v2", schema_version: "pg.receipt.v3" }),
      fixture.postReceipt(allow, { v: "pg.receipt.v9" }),
      other.postReceipt(allow),
      registry.send(
        fixture.provider.token,
        "POST /v1/receipts",
        { decision_id: allow.decision_id },
        { ...fixture.headers, "x-licensee-id": "else" },
      ),
      registry.send(other.provider.token, "POST /v1/receipts", { decision_id: allow.decision_id }, fixture.headers),
      fixture.postReceipt(allow, { obligations_applied: { strength: 1.5 } }),
      fixture.postReceipt(allow, { output_hash: "the output itself" }),
    ];
    expect(await Promise.all(rejected.map(getStatus))).toEqual([400, 400, 400, 400, 400, 400, 403, 403, 401, 422, 422]);

    const responses = await Promise.all(Array.from({ length: 8 }, () => fixture.postReceipt(allow)));
    const [first, ...duplicates] = responses.sort((a, b) => a.status - b.status);
    expect(first.status).toBe(200);
    for (const duplicate of duplicates) {
      expect(duplicate).toMatchObject({
        status: 409,
        body: { detail: { error: "receipt_conflict", receipt_hash: first.body.receipt_hash } },
      });
    }
  });

  test("R-11: a provider with a key must sign, and a v2 signature is not valid for v3", async () => {
    const key = toSigningKey(await createTestSigner());
    const fixture = await registry.createFixture({ provider: { signing_public_key_hex: key.hex } });
    const allow = await fixture.requestDecision();
    const reported = {
      decision_id: allow.decision_id,
      prompt_hash: PROMPT_HASH,
      output_hash: OUTPUT_HASH,
      model: "",
      obligations_applied: {},
      watermark_embedded: false,
      generated_at: 0,
    };
    const [v2, v3] = ["pg.receipt.v2", "pg.receipt.v3"].map((v) =>
      createReceiptBody({ ...reported, v, event_type: "preview" }, allow),
    );
    const postSignedReceipt = async (signed) =>
      fixture.postReceipt(allow, {
        v: v3.v,
        event_type: "preview",
        provider_signature: signed && (await key.sign(encodeReceipt(signed))),
      });
    expect([await getStatus(postSignedReceipt()), await getStatus(postSignedReceipt(v2))]).toEqual([400, 400]);
    expect((await postSignedReceipt(v3)).body).toMatchObject({
      receipt_hash: hashReceipt(v3),
      provider_signature_verified: true,
      provider_signed_event_type: true,
    });
  });

  test("an unmet obligation is recorded as such", async () => {
    const fixture = await registry.createFixture({
      terms: { required_obligations: { watermark: true, disclosure: "ai-generated" } },
    });
    const { body } = await fixture.postReceipt(await fixture.requestDecision(), { watermark_embedded: true });
    expect(body).toMatchObject({ status: "recorded", compliant: false, obligation_violations: ["disclosure"] });
  });

  test("a receipt frees a concurrency slot, and a release refunds a use once", async () => {
    const fixture = await registry.createFixture({ terms: { concurrency_limit: 1, max_uses: 2 } });
    const releaseUse = ({ decision_id }) => fixture.sendAsProvider(`POST /v1/receipts/${decision_id}/release`);
    const used = await fixture.requestDecision();
    await fixture.postReceipt(used);
    const unused = await fixture.requestDecision();
    expect([unused.allowed, await fixture.requestReason()]).toEqual([true, "PG_USAGE_LIMIT"]);
    expect((await releaseUse(used)).body.error).toBe("already_receipted");
    expect([
      await getStatus(releaseUse(unused)),
      await getStatus(releaseUse(unused)),
      await getStatus(fixture.postReceipt(unused)),
    ]).toEqual([200, 409, 409]);
    expect([await fixture.requestReason(), await fixture.requestReason()]).toEqual([null, "PG_USAGE_LIMIT"]);
  });

  test("lifecycle events and the assertion require a receipt, and are recorded once", async () => {
    const fixture = await registry.createFixture();
    const allow = await fixture.requestDecision();
    const postLifecycleEvent = (members) =>
      fixture.sendAsProvider(`POST /v1/receipts/${allow.decision_id}/events`, {
        event_type: "output_published",
        ...members,
      });
    const postAssertion = () => fixture.sendAsProvider("POST /v1/assertions", { decision_id: allow.decision_id });
    expect([await getStatus(postLifecycleEvent()), await getStatus(postAssertion())]).toEqual([404, 404]);
    await fixture.postReceipt(allow);
    expect(await getStatus(postLifecycleEvent({ output_hash: PROMPT_HASH }))).toBe(409);
    expect([(await postLifecycleEvent()).body.status, (await postLifecycleEvent()).body.status]).toEqual([
      "recorded",
      "already_recorded",
    ]);
    const { body } = await postAssertion();
    await verifyAssertion(body, createPinnedTrust());
    expect(body).toMatchObject({ purpose: "commercial", output_hash: OUTPUT_HASH, license_id: allow.license_id });
    expect(JSON.stringify((await postAssertion()).body)).toBe(JSON.stringify(body));
  });

  test("the provider client completes the flow from request to evidence", async () => {
    const signer = await createTestSigner();
    const fixture = await registry.createFixture({
      provider: { signing_public_key_hex: toSigningKey(signer).hex },
      terms: { required_obligations: { watermark: true } },
    });
    const provider = new Provider({
      url: registry.service.url,
      providerId: fixture.provider.provider_id,
      token: fixture.provider.token,
      signer,
      ...createPinnedTrust(),
    });
    const request = {
      subject_id: fixture.subject.pg_code,
      licensee_id: fixture.licensee.account_id,
      prompt: "a portrait",
      modality: "image",
      provider_user_id: "user",
    };
    const { receipt, decision } = await provider.generate(request, (applied) => ({ output: "the picture", applied }));
    await provider.recordEvent(receipt, "output_delivered");
    expect(await provider.assertion(receipt)).toMatchObject({ output_hash: OUTPUT_HASH });
    expect(await provider.evidence(decision)).toMatchObject({ restsOnLicense: true, events: { verified: 4 } });
  });
});

describe("observations", () => {
  const createObservation = ({ subject }, members = {}) => ({
    ...{ schema_version: "pg.observation.v1", event_id: "e1", output_id: "o1", subject_id: subject.pg_code },
    ...{
      event_type: "output.created",
      output_hash: OUTPUT_HASH,
      occurred_at: "2026-01-01T00:00:00Z",
      declared_purpose: "personal",
    },
    visual_match: { method: "embedding", confidence: 0.87 },
    ...members,
  });

  test("are recorded once, grant nothing, and omit their fractional number from the audit event", async () => {
    const fixture = await registry.createFixture();
    const postObservation = (members) =>
      fixture.sendAsProvider("POST /v1/observations", createObservation(fixture, members));
    const { body } = await postObservation();
    expect(body).toMatchObject({
      payload_hash: hashObservation(createObservation(fixture)),
      authorization: "not_granted_by_this_record",
    });
    expect((await postObservation()).body).toEqual(body);
    const { decision_id } = await fixture.requestDecision();
    const invalidMembers = [
      { output_id: "o2" },
      { event_id: "e2", extra: 1 },
      { event_id: "e2", occurred_at: "2999-01-01T00:00:00Z" },
      { event_id: "e2", decision_id },
      { event_id: "e2", subject_id: "nobody" },
    ];
    expect(await Promise.all(invalidMembers.map((members) => getStatus(postObservation(members))))).toEqual([
      409, 422, 422, 422, 404,
    ]);
    await fixture.postReceipt({ decision_id });
    expect(await getStatus(postObservation({ event_id: "e2", decision_id }))).toBe(200);
    expect(JSON.stringify((await fixture.sendAsProvider("GET /v1/observations/e1")).body.audit_event)).not.toContain(
      "0.87",
    );
  });

  test("a decision accepts 1,000, and its bundle contains them all", async () => {
    const fixture = await registry.createFixture();
    const { decision_id } = await fixture.requestDecision();
    await fixture.postReceipt({ decision_id });
    const postObservation = (i) =>
      fixture.sendAsProvider("POST /v1/observations", createObservation(fixture, { event_id: `${i}`, decision_id }));
    const statuses = await pMap(Array(1001).keys(), (i) => getStatus(postObservation(i)), { concurrency: 32 });
    expect(statuses.sort()).toEqual([...Array(1000).fill(200), 409]);
    const { body } = await fixture.sendAsProvider(`GET /v1/audit/evidence/${decision_id}`);
    expect(body.related_events).toHaveLength(1002);
  });

  test("one that was altered in the database is an integrity failure", async () => {
    const fixture = await registry.createFixture();
    await fixture.sendAsProvider("POST /v1/observations", createObservation(fixture));
    const sql = "UPDATE pregen_records SET body = replace(body, 'personal', 'research') WHERE id = ?";
    await withDatabase(registry.service, (database) =>
      database.write([{ sql, rows: [[`${fixture.provider.provider_id} e1`]] }]),
    );
    expect((await fixture.sendAsProvider("GET /v1/observations/e1")).body.error).toBe(
      "PG_OBSERVATION_INTEGRITY_FAILED",
    );
  });
});

describe("evidence", () => {
  const fetchBytes = async (path) => Buffer.from(await (await fetch(registry.service.url + path)).arrayBuffer());
  const getLogSize = async () => (await registry.callApi(undefined, "GET /healthz")).size;

  test("shows offline when the decision was recorded, and the license that supports it", async () => {
    const fixture = await registry.createFixture();
    const { decision_id } = await fixture.requestDecision();
    const workspace = new CliWorkspace(registry.service, { BEFOREHAND_TOKEN: fixture.holder.token });
    workspace.write("evidence.json", await workspace.runExpectingExit(0, "pregen", "evidence", decision_id));
    workspace.env.BEFOREHAND_TOKEN = "";
    await workspace.runExpectingExit(
      0,
      "trust",
      "add",
      registry.service.url,
      "--fingerprint",
      registry.service.fingerprint,
    );
    const verifyArgs = [
      "pregen",
      "verify",
      "evidence.json",
      "--operator-key",
      registry.operatorPublicKeyHex,
      "--anchored",
    ];
    expect(await workspace.runExpectingExit(0, ...verifyArgs)).toMatch(/no later than/);
    await workspace.runExpectingExit(11, ...verifyArgs, "--self-custody");
  });

  test("is served only to the decision's parties", async () => {
    const [fixture, other] = [await registry.createFixture(), await registry.createFixture()];
    const providerHeaders = new Map([fixture, other].map(({ provider, headers }) => [provider.token, headers]));
    const getEvidenceStatuses = ({ decision_id }, tokens) =>
      Promise.all(
        tokens.map((token) =>
          getStatus(
            registry.send(token, `GET /v1/audit/evidence/${decision_id}`, undefined, providerHeaders.get(token)),
          ),
        ),
      );
    const parties = [registry.operatorToken, fixture.holder.token, fixture.licensee.token, fixture.provider.token];
    expect(
      await getEvidenceStatuses(await fixture.requestDecision(), [
        ...parties,
        other.holder.token,
        other.provider.token,
        undefined,
      ]),
    ).toEqual([200, 200, 200, 200, 404, 404, 401]);
    expect(await getEvidenceStatuses(await fixture.requestDecision({ token: "wrong" }), parties)).toEqual([
      200, 200, 404, 404,
    ]);
    const misnamed = await fixture.requestDecision({
      subject_id: "nobody",
      headers: { "x-licensee-id": other.licensee.account_id },
    });
    expect(await getEvidenceStatuses(misnamed, [other.licensee.token])).toEqual([404]);
  });

  test("does not disclose a license to a provider that it excludes", async () => {
    const { provider } = await registry.createFixture();
    const fixture = await registry.createFixture({ terms: { allowed_providers: [provider.provider_id] } });
    const { decision_id, reason } = await fixture.requestDecision({ use: { categories: ["adult"] } });
    const { body } = await fixture.sendAsProvider(`GET /v1/audit/evidence/${decision_id}`);
    expect([reason, body.license]).toEqual(["PG_IMMUTABLE_DENIAL", null]);
  });

  test("supports an allow for every spelling of its terms that the registry accepts", async () => {
    const fixture = await registry.createFixture();
    const { decision_id } = await fixture.requestDecision({
      modality: "ＩＭＡＧＥ",
      use: { modality: " ", rights: [""] },
    });
    const { body } = await fixture.sendAsProvider(`GET /v1/audit/evidence/${decision_id}`);
    expect((await verifyEvidence(body, { operatorKeys: [registry.operatorPublicKeyHex] })).restsOnLicense).toBe(true);
  });

  test("cannot be nested too deeply to verify by a provider's input", async () => {
    const fixture = await registry.createFixture();
    const createNestedArray = (levels) => JSON.parse("[".repeat(levels) + "]".repeat(levels));
    const decision = await fixture.requestDecision({ use: { note: createNestedArray(30) } });
    expect(
      (await fixture.sendAsProvider("POST /v1/verify", { intended_use: { note: createNestedArray(62) } })).status,
    ).toBe(422);
    expect((await fixture.postReceipt(decision, { obligations_applied: { note: createNestedArray(59) } })).status).toBe(
      422,
    );
    expect((await fixture.postReceipt(decision, { obligations_applied: { note: createNestedArray(30) } })).status).toBe(
      200,
    );
    const { body } = await fixture.sendAsProvider(`GET /v1/audit/evidence/${decision.decision_id}`);
    const { verdict } = await verifyDocument(JSON.stringify(body), { operatorKeys: [registry.operatorPublicKeyHex] });
    expect(verdict).toBe("verified");
  });

  test("a start past the end of the chain is invalid input, not a broken chain", async () => {
    expect(await getStatus(registry.send(registry.operatorToken, "GET /v1/audit/verify-chain?from=999999"))).toBe(422);
  });

  test("roots are anchored in the background, an idle registry adds none, and nothing else is logged", async () => {
    const fixture = await registry.createFixture();
    await fixture.requestDecision();
    const countUnanchored = () =>
      withDatabase(registry.service, async (database) => {
        const sql = "SELECT (SELECT COUNT(*) FROM pregen_events) - MAX(size) FROM pregen_anchors";
        return (await database.select(sql, [[]]))[0][0][0];
      });
    await expect.poll(countUnanchored, { timeout: 20_000 }).toBe(0);
    const unreachable = { register: () => expect.unreachable() };
    const runAnchoringStep = async (database) =>
      new Anchoring(await RegistryStore.open(database), unreachable).anchorEvents();
    expect(await withDatabase(registry.service, runAnchoringStep)).toBe(false);

    for (let index = (await getLogSize()) - 1; index >= 0; index--) {
      const statement = await fetchBytes(`/entries/${index}/statement`);
      for (const secret of ["subject-", "provider-", "licensee-", "NWRD", PROMPT_HASH])
        expect(statement.includes(secret)).toBe(false);
    }
  });
});
