import { beforeAll, describe, expect, test } from "vitest";
import { REASONS } from "../../profiles/pregen/format/reasons.ts";
import { verifyPastDecision } from "../../profiles/pregen/verify/decision.ts";
import { withDatabase } from "../support/database.ts";
import { PROMPT_HASH, spawnRegistry } from "../support/registry.ts";

let registry = null;
beforeAll(async () => {
  registry = await spawnRegistry();
  await registry.callAdminApi("PATCH", "policy", { opt_out_cooling_seconds: 0, review_high_risk: true });
});

const NOW = Math.floor(Date.now() / 1000);
const PERSONAL_USE = { use: { use_case: "personal" } };
const withStatusChange = (changes) => ({ setUp: (fixture) => fixture.updateSubjectStatus(changes) });

/** Edits a license directly in the database, and restarts the registry so that it reloads the license. */
const withTamperedLicense = (from, to) => async (fixture) => {
  const sql = "UPDATE pregen_records SET body = replace(body, ?, ?) WHERE id = ?";
  await withDatabase(registry.service, (database) =>
    database.write([{ sql, rows: [[from, to, fixture.license.license_id]] }]),
  );
  await registry.service.stop();
  registry.service = await registry.spawnNode();
};

/** Each case is a reason code, and the change to a licensed commercial image request that causes it. */
const CASES = [
  ["PG_MISSING_PROMPT_HASH", "R-1", { request: { prompt_hash: "" } }],
  ["PG_MISSING_PROMPT_HASH", "R-1, blank", { request: { prompt_hash: " " } }],
  ["PG_NO_SUBJECT", "R-1", { request: { subject_id: "nobody" } }],
  [
    "PG_SUBJECT_OPTED_OUT",
    "R-2, before the caller is known",
    { setUp: (fixture) => fixture.callSubjectApi("POST", "opt-outs"), request: { token: "wrong" } },
  ],
  [
    "PG_SUBJECT_OPTED_OUT",
    "R-2, for one modality",
    { setUp: (fixture) => fixture.callSubjectApi("POST", "opt-outs", { scope: "Image" }) },
  ],
  ["PG_NO_PAIR", "a wrong credential", { request: { token: "wrong" } }],
  ["PG_NO_PAIR", "another provider's name", { request: { headers: { "x-provider-id": "other" } } }],
  ["PG_NO_PAIR", "no licensee", { request: { headers: { "x-licensee-id": "" } } }],
  [
    "PG_NO_PAIR",
    "a disconnected licensee",
    {
      setUp: (fixture) =>
        registry.callApi(fixture.licensee.token, `DELETE /v1/connections/${fixture.provider.provider_id}`),
    },
  ],
  [
    "PG_NO_PAIR",
    "a revoked credential",
    { setUp: (fixture) => registry.callAdminApi("DELETE", `credentials/${fixture.provider.credential_id}`) },
  ],
  [
    "PG_SANDBOX_SUBJECT_ONLY",
    "",
    {
      async setUp(fixture) {
        const holder = `provider:${fixture.provider.provider_id}`;
        fixture.provider.token = (await registry.callAdminApi("POST", "credentials", { holder, sandbox: true })).token;
        const redeemed = await fixture.sendAsProvider("POST /v1/connections", {
          code: "any",
          provider_user_id: "user",
        });
        expect(redeemed.status).toBe(403);
      },
    },
  ],
  ["PG_SUBJECT_PENDING", "R-3", withStatusChange({ status: "pending" })],
  ["PG_SUBJECT_DISPUTED", "R-3", withStatusChange({ status: "disputed" })],
  ["PG_SUBJECT_PAUSED", "R-3", { setUp: (fixture) => fixture.callSubjectApi("POST", "pause") }],
  [
    "PG_SUBJECT_PAUSED",
    "R-3, by the operator",
    {
      setUp: async (fixture) => [
        await fixture.updateSubjectStatus({ status: "paused" }),
        await fixture.callSubjectApi("POST", "resume"),
      ],
    },
  ],
  ["PG_SUBJECT_WITHDRAWN", "R-3", { setUp: (fixture) => fixture.callSubjectApi("POST", "withdraw") }],
  [
    "PG_PROVIDER_VETOED",
    "",
    { setUp: (fixture) => fixture.callSubjectApi("PUT", `vetoes/${fixture.provider.provider_id}`) },
  ],
  [
    "PG_PROHIBITED_USE",
    "R-4",
    {
      subject: { minor: true },
      terms: { immutable_denials: [] },
      request: { use: { categories: ["Sexual_Content"] } },
    },
  ],
  [
    "PG_PROHIBITED_USE",
    "R-4, harm to a minor",
    { subject: { minor: true }, request: { use: { categories: ["violence"] } } },
  ],
  ["PG_SUBJECT_NOT_LICENSABLE", "", withStatusChange({ restriction: "suspended" })],
  ["PG_REFERENCE_ONLY", "", { subject: { reference_only: true } }],
  ["PG_OWNER_NOT_VERIFIED", "", { holder: { verified: false } }],
  ["PG_OWNER_NOT_VERIFIED", "no use case", { holder: { verified: false }, request: { use: { use_case: "" } } }],
  ["PG_INSUFFICIENT_AUTHORITY", "", { subject: { high_risk: true } }],
  ["PG_HELD_FOR_REVIEW", "", withStatusChange({ high_risk: true, authority: "verified" })],
  ["PG_IDENTITY_UNKNOWN", "", { request: { provider_user_id: "unknown-user" } }],
  [
    "PG_IDENTITY_REVOKED",
    "",
    {
      setUp: (fixture) => fixture.sendAsProvider(`DELETE /v1/identity-links/${fixture.link.provider_identity_link_id}`),
      request: { provider_user_id: "user" },
    },
  ],
  [
    "PG_IDENTITY_MISMATCH",
    "a license of another user",
    { terms: { provider_identity_link_id: "pil_other" }, request: { provider_user_id: "user" } },
  ],
  [
    "PG_IDENTITY_MISMATCH",
    "a user of another licensee",
    { setUp: (fixture) => fixture.connectAccount(fixture.holder, "other"), request: { provider_user_id: "other" } },
  ],
  ["PG_IDENTITY_REQUIRED", "", { terms: { provider_identity_link_id: "pil_other" } }],
  ["PG_STD_TRACKING_ONLY", "R-6", { terms: null, request: PERSONAL_USE }],
  ["PG_STD_TRACKING_ONLY", "R-6, with no licensee", { request: { ...PERSONAL_USE, headers: { "x-licensee-id": "" } } }],
  ["PG_NO_LICENSE", "R-6, personal video", { terms: null, request: { ...PERSONAL_USE, modality: "video" } }],
  [
    "PG_NO_LICENSE",
    "R-6, personal but political",
    { terms: null, request: { use: { use_case: "personal", categories: ["political"] } } },
  ],
  ["PG_NO_LICENSE", "R-5", { terms: null }],
  ["PG_NO_LICENSE", "R-5, expired", { terms: { contract_start: NOW - 9, expires_at: NOW } }],
  ["PG_NO_LICENSE", "R-5, not yet valid", { terms: { contract_start: NOW + 9999 } }],
  ["PG_NO_LICENSE", "a hint at another license", { request: { license_id: "other" } }],
  [
    "PG_ORG_INTERNAL_USE",
    "R-5",
    {
      subject: { kind: "character" },
      terms: null,
      setUp: (fixture) =>
        registry.callAdminApi("PATCH", `accounts/${fixture.holder.account_id}`, {
          members: [{ account_id: fixture.licensee.account_id, role: "creator" }],
        }),
    },
  ],
  ["PG_INVALID_SIGNATURE", "R-7", { terms: { scope: ["video"] }, setUp: withTamperedLicense('"video"', '"image"') }],
  [
    "PG_INVALID_SIGNATURE",
    "R-7, the countersignature",
    { setUp: withTamperedLicense('"license_id":"PG', '"license_id":"XG') },
  ],
  ["PG_LICENSE_REVOKED", "R-5", { setUp: (fixture) => fixture.callLicenseApi("POST", "revoke") }],
  [
    "PG_LICENSE_REVOKED",
    "in one territory",
    {
      setUp: (fixture) => fixture.callLicenseApi("POST", "revoke", { territory: "DE" }),
      request: { use: { territory: "de" } },
    },
  ],
  [
    "PG_MISSING_CONTEXT",
    "a revocation in some territory",
    { setUp: (fixture) => fixture.callLicenseApi("POST", "revoke", { territory: "DE" }) },
  ],
  [
    "PG_MISSING_CONTEXT",
    "a revocation in some channel",
    { setUp: (fixture) => fixture.callLicenseApi("POST", "revoke", { channel: "tv" }) },
  ],
  ["PG_MISSING_CONTEXT", "a limited channel", { terms: { allowed_channels: ["web"] } }],
  ["PG_MISSING_CONTEXT", "no modality", { request: { modality: "" } }],
  ["PG_MISSING_CONTEXT", "no use case", { terms: { license_class: "RND" }, request: { use: { use_case: "" } } }],
  [
    "PG_ENTITLEMENT_INACTIVE",
    "",
    {
      terms: { entitlement_id: "order" },
      setUp: (fixture) => fixture.callLicenseApi("PUT", "entitlement", { active: false }),
    },
  ],
  [
    "PG_PROVIDER_NOT_ALLOWED",
    "",
    {
      terms: null,
      setUp: async (fixture) =>
        fixture.issueLicense({ allowed_providers: [(await registry.createFixture()).provider.provider_id] }),
    },
  ],
  ["PG_PRODUCT_MISMATCH", "", { terms: { product_name: "A" }, request: { use: { product_name: "B" } } }],
  ["PG_PROJECT_MISMATCH", "", { terms: { project_name: "A" } }],
  ["PG_IMMUTABLE_DENIAL", "R-4", { request: { use: { categories: [" ADULT"] } } }],
  [
    "PG_IMMUTABLE_DENIAL",
    "R-4, despite a second license",
    {
      setUp: (fixture) => fixture.issueLicense({ immutable_denials: [] }),
      request: { use: { categories: ["adult"] } },
    },
  ],
  [
    "PG_SCOPE_VIOLATION",
    "a denied category",
    { terms: { deny_categories: ["alcohol"] }, request: { use: { categories: ["alcohol"] } } },
  ],
  ["PG_SCOPE_VIOLATION", "a modality", { request: { modality: "video" } }],
  ["PG_SCOPE_VIOLATION", "a second modality", { request: { use: { modality: "video" } } }],
  [
    "PG_SCOPE_VIOLATION",
    "a territory",
    { terms: { allowed_territories: ["FR"] }, request: { use: { territory: "US" } } },
  ],
  ["PG_TIER_VIOLATION", "", { terms: { license_class: "RND" } }],
  [
    "PG_TIER_VIOLATION",
    "an unknown use case",
    { terms: { license_class: "RND" }, request: { use: { use_case: "fun" } } },
  ],
  ["PG_REGION_BLOCKED", "", { terms: { allowed_regions_v2: ["FR"] }, request: { use: { territory: "US" } } }],
  ["PG_RIGHTS_NOT_GRANTED", "", { request: { use: { rights: ["model_training"] } } }],
  [
    "PG_EXTENSION_REFUSED",
    "a time window",
    { terms: { extensions: [{ type: "pg.temporal_window.v1", not_before: 0, not_after: NOW }] } },
  ],
  ["PG_EXTENSION_REFUSED", "a geofence", { terms: { extensions: [{ type: "pg.geo_fence.v1", territories: ["FR"] }] } }],
  [
    "PG_EXTENSION_REFUSED",
    "a usage cap",
    {
      terms: { extensions: [{ type: "pg.volume_cap.v1", max_uses: 1, period_seconds: 1e10 }] },
      setUp: (fixture) => fixture.requestDecision(),
    },
  ],
  ["PG_USAGE_LIMIT", "", { terms: { max_uses: 1 }, setUp: (fixture) => fixture.requestDecision() }],
  ["PG_CONCURRENCY_LIMIT", "", { terms: { concurrency_limit: 1 }, setUp: (fixture) => fixture.requestDecision() }],
];

describe("reasons", () => {
  test("every code of the table has a case", () => {
    expect(new Set(CASES.map(([reason]) => reason))).toEqual(new Set(Object.keys(REASONS)));
  });

  test.each(CASES)("%s %s", async (reason, _, { setUp, request, ...fixtureOptions }) => {
    const fixture = await registry.createFixture(fixtureOptions);
    await setUp?.(fixture);
    const { disposition, hard } = REASONS[reason];
    expect(await fixture.requestDecision(request)).toMatchObject({
      reason,
      disposition,
      allowed: disposition === "allow",
      is_hard_refusal: hard,
      cache_scope: "not_cacheable",
      max_cache_age_seconds: 0,
      remediation: reason === "PG_NO_LICENSE" ? { action: "request_license" } : null,
    });
  });
});

describe("an allow", () => {
  test("R-5, R-8, R-9: names its license, echoes the request verbatim, and may be cached", async () => {
    const fixture = await registry.createFixture({
      terms: { required_obligations: { watermark: true }, rules_text: "Be kind." },
    });
    const request = {
      subject_id: fixture.subject.pg_code.toLowerCase(),
      provider_user_id: "user",
      idempotency_key: "k",
      use: { categories: ["b", "A"] },
    };
    const [firstDecision, secondDecision] = [
      await fixture.requestDecision(request),
      await fixture.requestDecision(request),
    ];
    expect(firstDecision).toMatchObject({
      allowed: true,
      reason: null,
      license_id: fixture.license.license_id,
      subject_id: request.subject_id,
      idempotency_key: "k",
      obligations: { watermark: true },
      rules_text: "Be kind.",
      provider_user_binding: "verified",
      cache_scope: "exact_request",
      intended_use: { categories: ["b", "A"], modality: "", rights: [] },
    });
    expect(firstDecision.nonce).not.toBe(secondDecision.nonce);
  });

  test("R-8: echoes members of intended_use that the registry does not know", async () => {
    const text = '{"intended_use":{"__proto__":{"10":1,"9":2},"\\ud800\\udc00":"a","\\ue000":"b"}}';
    const decision = await registry.callApi(undefined, "POST /v1/verify", text);
    await verifyPastDecision(decision, { operatorKeys: [registry.operatorPublicKeyHex] });
    const sent = Object.entries(JSON.parse(text).intended_use);
    expect(Object.entries(decision.intended_use)).toEqual(expect.arrayContaining(sent));
  });

  test("R-9: is not cacheable when uses are counted", async () => {
    expect(await (await registry.createFixture({ terms: { max_uses: 5 } })).requestDecision()).toMatchObject({
      allowed: true,
      cache_scope: "not_cacheable",
    });
  });

  test("is granted by any one license, and is unaffected by restrictions that do not cover it", async () => {
    const fixture = await registry.createFixture();
    await fixture.callLicenseApi("POST", "revoke");
    const second = await fixture.issueLicense({});
    await fixture.callSubjectApi("POST", "opt-outs", { scope: "voice" });
    expect(await fixture.requestDecision()).toMatchObject({
      license_id: second.license_id,
      allowed: true,
      revocation_epoch: 2,
    });
  });

  test("R-2: continues during an opt-out's cooling period", async () => {
    const fixture = await registry.createFixture();
    await registry.callAdminApi("PATCH", "policy", { opt_out_cooling_seconds: 3600 });
    expect(await fixture.callSubjectApi("POST", "opt-outs")).toMatchObject({ status: "pending" });
    await registry.callAdminApi("PATCH", "policy", { opt_out_cooling_seconds: 0 });
    expect(await fixture.requestReason()).toBe(null);
  });

  test("R-2: ends automatically after an opt-out's cooling period, and is not cached beyond it", async () => {
    const fixture = await registry.createFixture();
    await registry.callAdminApi("PATCH", "policy", { opt_out_cooling_seconds: 2 });
    const { effective_from } = await fixture.callSubjectApi("POST", "opt-outs");
    await registry.callAdminApi("PATCH", "policy", { opt_out_cooling_seconds: 0 });
    const { issued_at, max_cache_age_seconds } = await fixture.requestDecision();
    expect(max_cache_age_seconds).toBe(Math.max(0, effective_from - issued_at));
    await expect.poll(() => fixture.requestReason(), { timeout: 10_000, interval: 300 }).toBe("PG_SUBJECT_OPTED_OUT");
  });

  test("R-6: is returned for personal use if a license applies, and not_blocked never hides a refusal", async () => {
    const fixture = await registry.createFixture();
    expect([
      await fixture.requestReason(PERSONAL_USE),
      await fixture.requestReason({ ...PERSONAL_USE, modality: "video" }),
    ]).toEqual([null, "PG_SCOPE_VIOLATION"]);
    const unlicensed = await registry.createFixture({ terms: null });
    await unlicensed.callSubjectApi("PUT", `vetoes/${unlicensed.provider.provider_id}`);
    expect(await unlicensed.requestReason(PERSONAL_USE)).toBe("PG_PROVIDER_VETOED");
  });

  test("needs no end user for a bound license if the policy allows it, but never applies to another end user", async () => {
    const fixture = await registry.createFixture({ terms: { provider_identity_link_id: "pil_other" } });
    await registry.callAdminApi("PATCH", "policy", { require_user_binding: false });
    const reasons = [await fixture.requestReason(), await fixture.requestReason({ provider_user_id: "user" })];
    await registry.callAdminApi("PATCH", "policy", { require_user_binding: true });
    expect(reasons).toEqual([null, "PG_IDENTITY_MISMATCH"]);
  });

  test("follows a review, for that request only", async () => {
    const fixture = await registry.createFixture();
    await fixture.updateSubjectStatus({ high_risk: true, authority: "consented" });
    await fixture.requestDecision();
    const { items } = await fixture.callSubjectApi("GET", "reviews");
    await fixture.callSubjectApi("POST", `reviews/${items[0].review_id}/approve`);
    expect([await fixture.requestReason(), await fixture.requestReason({ model: "other" })]).toEqual([
      null,
      "PG_HELD_FOR_REVIEW",
    ]);
  });
});

describe("requests that yield no decision", () => {
  test.each([
    ["a NUL", '{"subject_id":"a\\u0000"}'],
    ["a lone surrogate", '{"model":"\\ud800"}'],
    ["a fraction", '{"intended_use":{"x":1.5}}'],
    ["2^53", '{"intended_use":{"x":9007199254740992}}'],
    ["a duplicate member", '{"model":"a","model":"b"}'],
    ["another type", '{"subject_id":7}'],
    ["an array", "[]"],
    ["no JSON", "{"],
  ])("%s is a 422", async (_, text) => {
    expect(await registry.send(undefined, "POST /v1/verify", text)).toMatchObject({
      status: 422,
      body: { detail: expect.any(String) },
    });
  });

  test.each(["a secret portrait", "secret", `secret${PROMPT_HASH}`])(
    "§5.2: the prompt_hash %j is a 422, and is neither echoed nor stored",
    async (prompt_hash) => {
      const fixture = await registry.createFixture();
      const request = { subject_id: fixture.subject.subject_id, prompt_hash, modality: "image" };
      const { status, body } = await fixture.sendAsProvider("POST /v1/verify", request);
      expect([status, body.detail]).toEqual([422, expect.stringContaining("prompt_hash: expected a SHA-256")]);
      expect(JSON.stringify([body, await fixture.callSubjectApi("GET", "usage")])).not.toContain("secret");
      expect(await fixture.requestReason({ prompt_hash: PROMPT_HASH.toUpperCase() })).toBe(null);
    },
  );

  test("an oversized body is a 413, and a different expected schema is a 409", async () => {
    expect((await registry.send(undefined, "POST /v1/verify", { model: "m".repeat(9000) })).status).toBe(413);
    const schemaHeader = { "x-prampta-expected-schema-version": "pg.decision.v2" };
    expect((await registry.send(undefined, "POST /v1/verify", {}, schemaHeader)).status).toBe(409);
  });

  test.each(["PG-000042*", "PG-STD-000123"])("R-13: %s belongs to another registry", async (subject_id) => {
    const response = {
      status: 421,
      body: { error: "other_registry", issuer: "", registries_url: expect.stringMatching(/^https:/) },
    };
    expect(await registry.send(undefined, "POST /v1/verify", { subject_id, prompt_hash: PROMPT_HASH })).toMatchObject(
      response,
    );
    expect(await registry.send(undefined, `GET /v1/pg/${subject_id}`)).toMatchObject(response);
  });
});

describe("the resolver", () => {
  test("R-12, R-14: resolves issued codes under the registry's prefix, in any accepted spelling", async () => {
    const { subject, license } = await registry.createFixture();
    const fullWidthCode = subject.pg_code.replace(/\d/g, (digit) => String.fromCharCode(0xff10 + Number(digit)));
    expect(subject.pg_code).toMatch(/^PG-NWRD-000\d{3}.$/);
    for (const inputCode of [
      subject.pg_code,
      subject.pg_code.toLowerCase().replaceAll("-", " "),
      fullWidthCode.replace("P", "Р"),
    ]) {
      expect(await registry.callApi(undefined, `GET /v1/pg/${encodeURIComponent(inputCode)}`)).toEqual({
        kind: "subject",
        found: true,
        status: "active",
      });
    }
    expect(await registry.callApi(undefined, `GET /v1/pg/${license.license_id}`)).toEqual({
      kind: "license",
      found: true,
      status: "active",
    });
  });

  test.each([
    ["PG-00004²*", 400, "invalid_format"],
    ["%E0%A4%A", 400, "invalid_format"],
    ["PG-NWRD-000042A", 400, "mistyped"],
    ["PG-NWRD-RND-000042-ZZZZZZJ", 404, "not_found"],
  ])("%s is %i %s", async (code, status, error) => {
    expect(await registry.send(undefined, `GET /v1/pg/${code}`)).toMatchObject({
      status,
      body: { error, detail: { error } },
    });
  });
});
