import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { beforeAll, describe, expect, test } from "vitest";
import { createDecision, createEvidenceBundle, createLicense, directoryTrust } from "../../profiles/pregen/fixtures.ts";
import { OBLIGATIONS } from "../../profiles/pregen/format/obligations.ts";
import { CATEGORIES, CHANNELS, RIGHTS, UNRELATED_WORDS } from "../../profiles/pregen/format/vocabulary.ts";
import { Provider, verifyEvidence } from "../../profiles/pregen/index.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { withDatabase } from "../support/database.ts";
import { spawnRegistry } from "../support/registry.ts";

let registry = null;
beforeAll(async () => {
  registry = await spawnRegistry();
});

async function listFindings(terms, decisionMembers) {
  const bundle = await createEvidenceBundle({
    license: await createLicense(terms),
    decision: await createDecision(decisionMembers),
  });
  return (await verifyEvidence(bundle, directoryTrust)).findings.map(({ code }) => code);
}

function postLicense(fixture, terms) {
  return registry.send(fixture.holder.token, `POST /v1/subjects/${fixture.subject.subject_id}/licenses`, {
    terms: { licensee_id: fixture.licensee.account_id, scope: ["image"], ...terms },
  });
}

describe("R-4: a denial of adult", () => {
  const DENIED_USES = [
    ...[
      ...["sexual", "nsfw", "nudity", "Pornographic", "18+", "X-rated", "explicitLyrics", "not safe for work"],
      ...["N.S.F.W.", "ｎｓｆｗ", "ns\u200bfw", "érotique, érotic", "\u0430dult", "p0rn", "adu1t", "adlut", "softpOrn"],
    ].map((category) => ({ categories: ["portrait", category] })),
    { channel: "porn site" },
    { use_case: "adult entertainment" },
  ];
  const UNRELATED_USES = [
    "unisex fashion",
    "sports extra",
    "women's export",
    "audit",
    "exotic",
    "syllabus",
    "Gambia",
  ].map((category) => ({ categories: [category] }));

  let fixtures = null;
  beforeAll(async () => {
    const terms = { immutable_denials: [] };
    fixtures = await Promise.all([
      registry.createFixture(),
      registry.createFixture({ terms: { ...terms, deny_categories: ["NSFW"] } }),
      registry.createFixture({ terms, subject: { minor: true } }),
    ]);
    await fixtures[2].updateSubjectStatus({ authority: "verified" });
  });
  const listReasons = (use) => Promise.all(fixtures.map((fixture) => fixture.requestReason({ use })));

  test.each(DENIED_USES)("applies to %j in the registry and in the verifier", async (use) => {
    expect(await listReasons(use)).toEqual(["PG_IMMUTABLE_DENIAL", "PG_SCOPE_VIOLATION", "PG_PROHIBITED_USE"]);
    expect(await listFindings({}, { intended_use: use })).toEqual(["unsupported-allow"]);
  });

  test.each(UNRELATED_USES)("does not apply to %j", async (use) => {
    expect(await listReasons(use)).toEqual([null, null, null]);
    expect(await listFindings({}, { intended_use: use })).toEqual([]);
  });
});

test.each([
  ["adlut", "nsfw"],
  ["no nudity", "adult"],
  ["fast food", "Fast-Foods"],
  ["parodies", "dark_parody"],
  ["Драма", "ДРАМА"],
  ["🔞", "🔞"],
])("a denial of %j, signed before the vocabulary existed, applies to %j", async (denied, requested) => {
  const terms = { immutable_denials: [denied] };
  expect(await listFindings(terms, { intended_use: { categories: [requested] } })).toEqual(["unsupported-allow"]);
  expect(await listFindings(terms, { intended_use: { categories: ["portrait", "🙂"] } })).toEqual([]);
});

test("each term denies its own category only, in any case and with any separators", async () => {
  for (const [name, { synonyms }] of Object.entries(CATEGORIES.entries)) {
    for (const term of [name, ...synonyms]) expect([...CATEGORIES.classifyTerm(term)], term).toEqual([name]);
  }
  const terms = fc.constantFrom(...CATEGORIES.listTerms().filter((term) => term !== "18+"));
  const separators = fc.array(fc.constantFrom("", " ", ".", "-", "_", "\u00ad", "\u0301"), { minLength: 1 });
  await fc.assert(
    fc.property(fc.mixedCase(terms), separators, (term, separatorList) => {
      const spelling = Array.from(term, (char, i) => char + separatorList[i % separatorList.length]).join("");
      expect(CATEGORIES.findDenied([term.toLowerCase()], [spelling])).toBe(spelling);
    }),
  );
});

test("a synonym does not widen a grant", async () => {
  const fixture = await registry.createFixture({ terms: { allowed_channels: ["tv"], allowed_territories: ["FR"] } });
  const getReason = (channel, territory) => fixture.requestReason({ use: { channel, territory } });
  expect(await getReason("TV", "fr")).toBe(null);
  for (const use of [
    ["television", "FR"],
    ["tv, web", "FR"],
    ["tv", "FR, US"],
  ]) {
    expect(await getReason(...use)).toBe("PG_SCOPE_VIOLATION");
  }
});

describe("a partial revocation", () => {
  test("applies to every name of its territory and of its channel", async () => {
    const fixture = await registry.createFixture();
    await fixture.callLicenseApi("POST", "revoke", { territory: "DE" });
    await fixture.callLicenseApi("POST", "revoke", { channel: "tv" });
    for (const [territory, channel, expected] of [
      ...["de", "DEU", "Germany", "DE-BY"].map((name) => [name, "web", "PG_LICENSE_REVOKED"]),
      ...["Television", "T.V.", "cable tv"].map((name) => ["FR", name, "PG_LICENSE_REVOKED"]),
      ...["EU", "worldwide", "Deutschland", "FR,DE"].map((name) => [name, "web", "PG_MISSING_CONTEXT"]),
      ...["FR", "France", "UK"].map((name) => [name, "web", null]),
    ]) {
      expect(await fixture.requestReason({ use: { territory, channel } }), `${territory} ${channel}`).toBe(expected);
    }
  });

  test("is rejected with an unknown term", async () => {
    const { holder, license } = await registry.createFixture();
    const revokeScope = async (scope) =>
      (await registry.send(holder.token, `POST /v1/licenses/${license.license_id}/revoke`, scope)).body.detail;
    expect(await revokeScope({ territory: "Germny" })).toContain("expected an ISO 3166-1 country code");
    expect(await revokeScope({ channel: "soical" })).toContain('did you mean "social"?');
  });

  test("that was stored with an unknown territory fails closed", async () => {
    const fixture = await registry.createFixture();
    await fixture.callLicenseApi("POST", "revoke", { territory: "DE" });
    const sql = `UPDATE pregen_records SET body = replace(body, '"DE"', '"Bavaria"') WHERE id = ?`;
    await withDatabase(registry.service, (database) => database.write([{ sql, rows: [[fixture.license.license_id]] }]));
    await registry.service.stop();
    registry.service = await registry.spawnNode();
    expect(await fixture.requestReason({ use: { territory: "DE" } })).toBe("PG_MISSING_CONTEXT");
  });
});

test("another spelling of a modality does not bypass an opt-out in an organization's own use", async () => {
  const fixture = await registry.createFixture({ subject: { kind: "character" }, terms: null });
  const members = [{ account_id: fixture.licensee.account_id, role: "creator" }];
  await registry.callAdminApi("PATCH", `accounts/${fixture.holder.account_id}`, { members });
  await registry.callAdminApi("PATCH", "policy", { opt_out_cooling_seconds: 0 });
  await fixture.callSubjectApi("POST", "opt-outs", { scope: "image" });
  const reasons = await Promise.all(["image", "images", "text"].map((modality) => fixture.requestReason({ modality })));
  expect(reasons).toEqual(["PG_SUBJECT_OPTED_OUT", "PG_NO_LICENSE", "PG_ORG_INTERNAL_USE"]);
});

describe("issuing a license", () => {
  test.each([
    [{ immutable_denials: ["adlut"] }, 'unknown category "adlut"; did you mean "adult"?'],
    [{ deny_categories: ["gamblng"] }, 'did you mean "gambling"?'],
    [{ deny_categories: ["fast food"] }, "can add terms to extra_categories"],
    [{ required_obligations: { watermrk: true } }, 'did you mean "watermark"?'],
    [{ required_obligations: { Watermark: true } }, 'did you mean "watermark"?'],
    [{ allowed_territories: ["France"] }, 'did you mean "FR"?'],
    [{ allowed_territories: ["XX"] }, "lists the known terms"],
    [{ allowed_regions_v2: ["UK"] }, 'did you mean "GB"?'],
    [{ extensions: [{ type: "pg.geo_fence.v1", territories: ["USA"] }] }, 'did you mean "US"?'],
    [{ allowed_channels: ["television"] }, 'did you mean "tv"?'],
    [{ granted_rights: ["model_trainig"] }, 'did you mean "model_training"?'],
    [{ allowed_providers: ["pictro"] }, 'no provider "pictro"'],
    [{ sublicensing: "no" }, "sublicensing"],
  ])("rejects %j", async (terms, expected) => {
    const fixture = await registry.createFixture({ terms: null });
    expect((await postLicense(fixture, terms)).body.detail).toContain(expected);
    expect((await fixture.callSubjectApi("GET", "licenses")).items).toEqual([]);
  });

  test("accepts the operator's terms, which stay in force after the operator removes them", async () => {
    const operator = new CliWorkspace(registry.service, { BEFOREHAND_TOKEN: registry.operatorToken });
    await operator.runExpectingExit(
      0,
      ...["pregen", "policy", "--extra-categories", "fast_food", "--extra-territories", "EU"],
      ...["--extra-obligations", "logo", "--extra-channels", "kiosk", "--extra-rights", "remix"],
    );
    const terms = {
      immutable_denials: ["Fast food", "Self-harm"],
      allowed_territories: ["EU"],
      allowed_channels: ["kiosk"],
      granted_rights: ["remix"],
      required_obligations: { logo: true },
    };
    const fixture = await registry.createFixture({ terms });
    const manifest = await registry.callApi(undefined, "GET /.well-known/pg-policy");
    expect(manifest).toMatchObject({ policy: { extra_territories: ["EU"] }, vocabulary: { version: 1 } });

    await operator.runExpectingExit(0, "pregen", "policy", "--extra-categories", "");
    expect((await postLicense(fixture, terms)).status).toBe(422);
    const use = { territory: "EU", channel: "kiosk", rights: ["remix"] };
    expect(await fixture.requestDecision({ use })).toMatchObject({ allowed: true, obligations: { logo: true } });
    expect(await fixture.requestReason({ use: { ...use, categories: ["FastFoods"] } })).toBe("PG_IMMUTABLE_DENIAL");
  });
});

describe("implied obligations", () => {
  test.each([
    [{ attribution_required: true }, { attribution: true }],
    [{ attribution_required: true, required_obligations: { attribution: false } }, { attribution: true }],
    [{ attribution_required: true, required_obligations: { attribution: "© Ada" } }, { attribution: "© Ada" }],
    [
      { transferability: false, sublicensing: false, output_survives_termination: false },
      { no_transfer: true, no_sublicensing: true, remove_on_termination: true },
    ],
    [{ attribution_required: false, transferability: true, sublicensing: true, output_survives_termination: true }, {}],
  ])("%j yields %j", async (terms, expected) => {
    const fixture = await registry.createFixture({ terms });
    const { obligations, decision_id } = await fixture.requestDecision();
    expect(obligations).toEqual(expected);
    const { body } = await fixture.sendAsProvider(`GET /v1/audit/evidence/${decision_id}`);
    expect((await verifyEvidence(body, { operatorKeys: [registry.operatorPublicKeyHex] })).restsOnLicense).toBe(true);
  });

  test("bind the provider client and its receipt", async () => {
    const fixture = await registry.createFixture({ terms: { attribution_required: true } });
    const provider = new Provider({
      url: registry.service.url,
      providerId: fixture.provider.provider_id,
      token: fixture.provider.token,
      operatorKeys: [registry.operatorPublicKeyHex],
    });
    const { subject, licensee } = fixture;
    const request = {
      subject_id: subject.subject_id,
      licensee_id: licensee.account_id,
      prompt: "p",
      modality: "image",
    };
    await expect(provider.generate(request, () => ({ output: "x" }))).rejects.toThrow('"attribution" must be applied');
    expect((await fixture.postReceipt(await fixture.requestDecision())).body.obligation_violations).toEqual([
      "attribution",
    ]);
  });

  test("must be in a decision that states the vocabulary, and need not be in an older one", async () => {
    const terms = { attribution_required: true };
    expect(await listFindings(terms, { vocabulary_version: 1 })).toEqual(["unsupported-allow"]);
    expect(await listFindings(terms, {})).toEqual([]);
  });
});

test("the manual lists every term", () => {
  const manual = readFileSync("docs/pregen-vocabulary.md", "utf8");
  const rows = manual.split("\n").map((line) => line.split("|").map((cell) => cell.trim()));
  for (const [name, { synonyms, stems }] of Object.entries({ ...CATEGORIES.entries, ...CHANNELS.entries })) {
    const cells = rows.find(([, first]) => first === `\`${name}\``);
    expect([cells[2], cells[3]], name).toEqual([synonyms.join(", "), stems.join(", ")]);
  }
  for (const term of [...OBLIGATIONS, ...RIGHTS, ...UNRELATED_WORDS]) expect(manual).toContain(`\`${term}\``);
});
