import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { toSigningKey } from "../../profiles/pregen/format/keys.ts";
import { signLicenseBody } from "../../profiles/pregen/format/license.ts";
import { createLicenseBody, termsSchema } from "../../profiles/pregen/format/license-terms.ts";
import { acceptDirectory, verifyEvidence, verifyKeySet } from "../../profiles/pregen/index.ts";
import { parseWithSchema } from "../../src/util/schemas.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { spawnRegistry } from "../support/registry.ts";
import { createTempDirectory } from "../support/service.ts";
import { createTestSigner } from "../support/statements.ts";

const SMALL_ORDER_KEY = `01${"00".repeat(31)}`;

let registry = null;
beforeAll(async () => {
  registry = await spawnRegistry();
});
const createWorkspace = (token, { service } = registry) => new CliWorkspace(service, { BEFOREHAND_TOKEN: token });
const runPregen = (workspace, ...args) => workspace.runJson(0, "pregen", ...args);

describe("from the command line", () => {
  test("a self-custody rights-holder responds to a request, and the evidence attributes the license to her key", async () => {
    const operator = createWorkspace(registry.operatorToken);
    const [provider, holder, licensee] = await Promise.all([
      runPregen(operator, "provider", "add", "pictor"),
      runPregen(operator, "account", "add", "holder", "--verified"),
      runPregen(operator, "account", "add", "studio"),
    ]);
    const [holderWorkspace, licenseeWorkspace] = [createWorkspace(holder.token), createWorkspace(licensee.token)];
    await holderWorkspace.runExpectingExit(0, "keygen");
    expect(
      await runPregen(holderWorkspace, "subject", "register", "ada", "--self-custody", "--aliases", "Ada L, A.L."),
    ).toMatchObject({ key_custody: "self", aliases: ["Ada L", "A.L."] });
    const { publicKeyHex } = await runPregen(holderWorkspace, "public-key");
    const { pg_code } = await runPregen(holderWorkspace, "subject", "show", "ada");
    expect(await holderWorkspace.runExpectingExit(2, "pregen", "license", "issue", "ada", "studio")).toContain(
      "--scope",
    );
    expect(
      await holderWorkspace.runExpectingExit(2, "pregen", "license", "issue", pg_code, "studio", "--scope", "image"),
    ).toContain("subject's id");
    const { code } = await runPregen(licenseeWorkspace, "connection", "code", "pictor");
    await runPregen(createWorkspace(provider.token), "connection", "redeem", code, "u1");
    const { request_id } = await runPregen(licenseeWorkspace, "license", "request", "ada", "--use-case", "commercial");
    holderWorkspace.write("terms.json", JSON.stringify({ allowed_territories: ["FR"] }));
    const { license_id } = await runPregen(
      holderWorkspace,
      "license",
      "issue",
      "ada",
      "studio",
      "--scope",
      "image",
      "--terms",
      "terms.json",
      "--request-id",
      request_id,
    );
    expect((await runPregen(holderWorkspace, "license", "requests", "ada")).items).toMatchObject([
      { status: "approved", license_id },
    ]);

    const fixture = Object.assign(await registry.createFixture(), {
      provider,
      licensee,
      subject: { subject_id: "ada" },
    });
    const { decision_id } = await fixture.requestDecision({ use: { territory: "FR" } });
    const evidence = await runPregen(holderWorkspace, "evidence", decision_id);
    const keys = { operatorKeys: [registry.operatorPublicKeyHex], subjectKey: publicKeyHex };
    expect(await verifyEvidence(evidence, keys)).toMatchObject({ subjectsOwnAct: true });

    await runPregen(holderWorkspace, "license", "revoke", license_id);
    expect(await fixture.requestReason({ use: { territory: "FR" } })).toBe("PG_LICENSE_REVOKED");
    const actions = (await runPregen(holderWorkspace, "subject", "usage", "ada")).items.map(({ action }) => action);
    expect(actions.slice(-3)).toEqual(["verify_allowed", "license_revoked", "verify_refused"]);
    expect(
      (await holderWorkspace.runExpectingExit(0, "pregen", "subject", "usage", "ada")).trim().split("\n").at(-1),
    ).toMatch(/^20.*Z +verify_refused +dec_\w+ +by provider:pictor for "studio": PG_LICENSE_REVOKED$/);
    holderWorkspace.write(
      "usage.json",
      await holderWorkspace.runExpectingExit(0, "pregen", "subject", "usage", "ada", "--json"),
    );
    holderWorkspace.write("events.json", await operator.runExpectingExit(0, "pregen", "events", "--json"));
    const runVerify = (exit, file) =>
      holderWorkspace.runExpectingExit(exit, "pregen", "verify", file, "--operator-key", keys.operatorKeys[0]);
    expect(await runVerify(0, "events.json")).toContain("VERIFIED  audit-chain");
    expect(await runVerify(3, "usage.json")).toContain("not a complete chain");
    expect(await runPregen(operator, "standing", "ada", "--status", "disputed", "--restriction", "none")).toMatchObject(
      {
        status: "disputed",
        restriction: null,
      },
    );
    expect(await licenseeWorkspace.runExpectingExit(1, "pregen", "subject", "pause", "ada")).toContain(
      'there is no subject "ada" that the caller can access',
    );
    expect(await runPregen(operator, "check-chain")).toMatchObject({ valid: true });
  });

  test("R-12, R-14: a key is listed before it signs, and the old key's signatures remain valid", async () => {
    const rotatingRegistry = await spawnRegistry();
    const fixture = await rotatingRegistry.createFixture();
    const before = await fixture.requestDecision();
    const { key_id } = await rotatingRegistry.callAdminApi("POST", "keys");
    expect(
      (await rotatingRegistry.send(rotatingRegistry.operatorToken, `POST /v1/admin/keys/${key_id}/activate`)).status,
    ).toBe(409);
    expect((await fixture.requestDecision()).operator_key_id).toBe(before.operator_key_id);

    const workspace = createWorkspace(rotatingRegistry.operatorToken, rotatingRegistry);
    Object.assign(rotatingRegistry, await runPregen(workspace, "rotate-key", "--data", rotatingRegistry.service.data));
    expect(await fixture.requestDecision()).toMatchObject({ allowed: true, operator_key_id: key_id });
    const directory = await acceptDirectory(await runPregen(workspace, "directory", "show"), {
      stewardKeys: [rotatingRegistry.stewardPublicKeyHex],
    });
    const keys = await rotatingRegistry.callApi(undefined, "GET /keys");
    await verifyKeySet(keys, { directory });
    expect(keys.keys.map(({ status }) => status)).toEqual(["retired", "active"]);
    expect(
      await verifyEvidence(await runPregen(workspace, "evidence", before.decision_id), { directory }),
    ).toMatchObject({
      restsOnLicense: true,
    });
    const foreign = await registry.callApi(undefined, "GET /.well-known/pg-registries.json");
    expect(
      (await rotatingRegistry.send(rotatingRegistry.operatorToken, "PUT /v1/admin/directory", foreign)).status,
    ).toBe(400);
  });

  test("R-14: init rejects a bare or malformed prefix, plain HTTP, and a second registry", async () => {
    const runInit = (exit, data, prefix, url = "https://registry.example") =>
      new CliWorkspace().runExpectingExit(exit, "pregen", "init", "--data", data, "--prefix", prefix, "--url", url);
    const data = createTempDirectory();
    await Promise.all([
      runInit(2, data, ""),
      runInit(2, data, "NOPE"),
      runInit(2, data, "NWRD", "http://registry.example"),
    ]);
    expect(readdirSync(data)).toEqual([]);
    expect(await runInit(1, registry.service.data, "NWRD")).toContain("already has a registry");
  });

  test("a second init does not regenerate a key that was moved, and a sandbox does not use data/", async () => {
    const workspace = new CliWorkspace();
    const initArgs = ["pregen", "init", "--prefix", "NWRD", "--url", "https://registry.example"];
    const { stewardKeyFile, masterKeyFile } = await workspace.runJson(0, ...initArgs);
    workspace.remove(stewardKeyFile);
    expect(await workspace.runExpectingExit(1, ...initArgs)).toContain("already has a registry");
    workspace.remove(masterKeyFile);
    expect(await workspace.runExpectingExit(2, ...initArgs)).toContain("master key is not at");
    expect(await runPregen(workspace, "sandbox")).toMatchObject({ masterKeyFile: "sandbox/keys/pregen/master.key" });
    expect(workspace.list("data/keys/pregen")).toEqual([]);
  });

  test("a lost operator token is replaced while the service runs", async () => {
    const { token } = await runPregen(new CliWorkspace(), "operator-token", "--data", registry.service.data);
    expect(await registry.callApi(token, "PATCH /v1/admin/policy")).toMatchObject({
      opt_out_cooling_seconds: 14 * 86_400,
    });
  });
});

describe("credential scope", () => {
  test("a rights-holder or provider can access only its own records", async () => {
    const [fixture, other] = [await registry.createFixture(), await registry.createFixture()];
    const [subject, license] = [
      `/v1/subjects/${fixture.subject.subject_id}`,
      `/v1/licenses/${fixture.license.license_id}`,
    ];
    const terms = { licensee_id: other.licensee.account_id, scope: ["image"] };
    const routes = [
      ...["usage", "licenses", "requests", "reviews"].map((path) => [`GET ${subject}/${path}`]),
      ...["pause", "resume", "withdraw", "opt-outs"].map((path) => [`POST ${subject}/${path}`]),
      [`PATCH ${subject}`],
      [`PUT ${subject}/vetoes/${other.provider.provider_id}`],
      [`POST ${subject}/licenses`, { terms }],
      [`GET ${license}`],
      [`POST ${license}/revoke`],
    ];
    for (const [route, body] of routes) {
      const statuses = [other.holder.token, fixture.provider.token, undefined].map(
        async (token) => (await registry.send(token, route, body)).status,
      );
      expect(await Promise.all(statuses), route).toEqual([404, 403, 401]);
    }
    expect((await registry.send(registry.operatorToken, `POST ${subject}/licenses`, { terms })).status).toBe(403);
    expect((await registry.send(fixture.holder.token, "GET /v1/admin/events")).status).toBe(403);
    expect((await registry.send(fixture.licensee.token, `POST ${license}/revoke`)).status).toBe(404);
    expect(
      (await other.sendAsProvider(`DELETE /v1/identity-links/${fixture.link.provider_identity_link_id}`)).status,
    ).toBe(404);
    expect((await registry.callApi(other.holder.token, "GET /v1/subjects")).items).toEqual([other.subject]);
    expect(await fixture.requestReason()).toBe(null);
  });

  test("a provider's sandbox credential can access none of its production records", async () => {
    const fixture = await registry.createFixture({ terms: { max_uses: 5 } });
    const { decision_id, prompt_hash } = await fixture.requestDecision();
    const holder = `provider:${fixture.provider.provider_id}`;
    const { token } = await registry.callAdminApi("POST", "credentials", { holder, sandbox: true });
    for (const [route, body] of [
      [`GET /v1/audit/evidence/${decision_id}`],
      ["POST /v1/receipts", { decision_id, prompt_hash, output_hash: prompt_hash }],
      [`POST /v1/receipts/${decision_id}/release`],
      ["GET /v1/observations/e1"],
      [`DELETE /v1/identity-links/${fixture.link.provider_identity_link_id}`],
    ]) {
      expect((await registry.send(token, route, body, fixture.headers)).status, route).toBe(403);
    }
  });

  test("an opt-out can be canceled only by the party that filed it", async () => {
    const { subject, holder } = await registry.createFixture();
    const path = `/v1/subjects/${subject.subject_id}/opt-outs`;
    const { opt_out_id } = await registry.callApi(registry.operatorToken, `POST ${path}`, { reason_class: "legal" });
    const cancelOptOut = async (token) => (await registry.send(token, `DELETE ${path}/${opt_out_id}`)).status;
    expect([await cancelOptOut(holder.token), await cancelOptOut(registry.operatorToken)]).toEqual([404, 200]);
  });

  test("a private subject's rules are hidden from unrelated callers", async () => {
    const fixture = await registry.createFixture({ subject: { visibility: "private", rules_text: "No hats." } });
    const fetchSubject = (token) =>
      registry.callApi(token, `GET /v1/subjects/${fixture.subject.subject_id}`, undefined, fixture.headers);
    const responses = await Promise.all([
      fetchSubject(),
      fixture.requestDecision({ token: "wrong" }),
      fetchSubject(fixture.provider.token),
      fixture.requestDecision(),
    ]);
    expect(responses.map(({ rules_text }) => rules_text)).toEqual(["", "", "No hats.", "No hats."]);
  });

  test("a connection code can be redeemed once, by one provider", async () => {
    const [fixture, other] = [await registry.createFixture(), await registry.createFixture()];
    const { code } = await registry.callApi(fixture.holder.token, "POST /v1/connection-codes", {
      provider_id: fixture.provider.provider_id,
    });
    const redeemCode = async (providerFixture) =>
      (await providerFixture.sendAsProvider("POST /v1/connections", { code, provider_user_id: "u2" })).status;
    expect([await redeemCode(other), await redeemCode(fixture), await redeemCode(fixture)]).toEqual([400, 201, 400]);
  });

  test("weak keys, malformed ids and unsignable terms are rejected", async () => {
    const fixture = await registry.createFixture();
    const { token } = fixture.holder;
    const createIssueRequest = (terms, overrides) => [
      token,
      `POST /v1/subjects/${fixture.subject.subject_id}/licenses`,
      { terms: { licensee_id: fixture.licensee.account_id, scope: ["image"], ...terms }, ...overrides },
    ];
    for (const request of [
      [token, "POST /v1/subjects", { subject_id: "weak", public_key_hex: SMALL_ORDER_KEY }],
      [
        registry.operatorToken,
        "POST /v1/admin/providers",
        { provider_id: "weak", signing_public_key_hex: SMALL_ORDER_KEY },
      ],
      [
        registry.operatorToken,
        `PATCH /v1/admin/providers/${fixture.provider.provider_id}`,
        { signing_public_key_hex: SMALL_ORDER_KEY },
      ],
      ...["PG-NWRD-000042=", "pg-000042", "index", "a b", ""].map((subject_id) => [
        token,
        "POST /v1/subjects",
        { subject_id },
      ]),
      ...[
        { scope: [] },
        { max_use: 1 },
        { purpose: { share: 1.5 } },
        { expires_at: 2 ** 53 },
        { extensions: [{ type: "other" }] },
        { license_class: "STD" },
      ].map((terms) => createIssueRequest(terms)),
      createIssueRequest({}, { subject_signature: "ab".repeat(64) }),
    ]) {
      expect((await registry.send(...request)).status, JSON.stringify(request[2])).toBe(422);
    }
  });
});

describe("secrets", () => {
  test("no token or master key is in the database or the log, and only the owner can read the keys", async () => {
    const fixture = await registry.createFixture();
    const { data } = registry.service;
    const stored = readdirSync(data)
      .filter((name) => name.startsWith("log.sqlite"))
      .map((name) => readFileSync(join(data, name), "latin1"));
    const secrets = [
      registry.operatorToken,
      fixture.provider.token,
      fixture.holder.token,
      readFileSync(registry.masterKeyFile, "utf8").trim(),
      JSON.parse(readFileSync(registry.stewardKeyFile, "utf8")).d,
    ];
    for (const secret of secrets)
      expect([...stored, registry.service.getOutput()].some((text) => text.includes(secret))).toBe(false);
    for (const path of [registry.masterKeyFile, registry.stewardKeyFile]) expect(statSync(path).mode & 0o077).toBe(0);
    expect(JSON.stringify([fixture.subject, await registry.callAdminApi("GET", "events")])).not.toContain("sealed");
  });
});

test("a subject's signature issues one license, and cannot be replayed after revocation", async () => {
  const key = toSigningKey(await createTestSigner());
  const fixture = await registry.createFixture({ terms: null, subject: { public_key_hex: key.hex } });
  const { subject_id } = fixture.subject;
  const licenseRequest = parseWithSchema(
    { licensee_id: fixture.licensee.account_id, scope: ["image"] },
    termsSchema,
    "the terms",
    "usage",
  );
  const terms = createLicenseBody(licenseRequest, subject_id, Math.floor(Date.now() / 1000) - 1);
  const signed = { terms, subject_signature: await signLicenseBody(terms, key) };
  fixture.license = await fixture.callSubjectApi("POST", "licenses", signed);
  await fixture.callLicenseApi("POST", "revoke", {});
  const replayed = await registry.send(fixture.holder.token, `POST /v1/subjects/${subject_id}/licenses`, signed);
  expect([replayed.status, await fixture.requestReason()]).toEqual([409, "PG_LICENSE_REVOKED"]);
});

test("an opt-out, a revocation or a limit that would have no effect is rejected, and the response states why", async () => {
  const fixture = await registry.createFixture({
    terms: { allowed_territories: ["FR", "DE"], allowed_channels: ["web"] },
  });
  const [subject, license] = [
    `/v1/subjects/${fixture.subject.subject_id}`,
    `/v1/licenses/${fixture.license.license_id}`,
  ];
  const createTerms = (overrides) => ({
    terms: { licensee_id: fixture.licensee.account_id, scope: ["image"], ...overrides },
  });
  for (const [path, body, expectedMessage] of [
    [`${subject}/opt-outs`, { scope: "all" }, "one of all_modalities, image, video"],
    [`${subject}/opt-outs`, { scope: "images" }, "one of all_modalities, image, video"],
    [`${license}/revoke`, { modality: "images" }, "one of image, video"],
    [`${license}/revoke`, { modality: "video" }, 'modality is one of "image"'],
    [`${license}/revoke`, { territory: "Germany" }, 'territory is one of "FR", "DE"'],
    [`${license}/revoke`, { channel: "www" }, 'channel is one of "web"'],
    [`${license}/revoke`, { provider_id: "pictro" }, 'no provider "pictro"'],
    [`${subject}/licenses`, createTerms({ blocked_providers: ["pictro"] }), 'no provider "pictro"'],
    [`${subject}/licenses`, createTerms({ scope: ["imgae"] }), "one of image, video"],
    [`${subject}/licenses`, createTerms({ immutable_denials: ["adult, political"] }), "one category"],
    [`${subject}/licenses`, createTerms({ deny_categories: ["alcohol."] }), "one category"],
    [`${subject}/licenses`, createTerms({ expires_at: Date.now() }), "not milliseconds"],
  ]) {
    expect((await registry.send(fixture.holder.token, `POST ${path}`, body)).body.detail).toContain(expectedMessage);
  }
  await fixture.callLicenseApi("POST", "revoke", { territory: "de", provider_id: fixture.provider.provider_id });
  const getReasonInTerritory = (territory) => fixture.requestReason({ use: { territory, channel: "web" } });
  expect([await getReasonInTerritory("FR"), await getReasonInTerritory("DE")]).toEqual([null, "PG_LICENSE_REVOKED"]);
});
