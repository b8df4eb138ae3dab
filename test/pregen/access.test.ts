import { readdirSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { OUTPUT_HASH, PROMPT_HASH, spawnRegistry } from "../support/registry.ts";
import { createTempDirectory } from "../support/service.ts";

let registry = null;
beforeAll(async () => {
  registry = await spawnRegistry();
});

const sendConcurrently = (requestCount, send) => Promise.all(Array.from({ length: requestCount }, (_, i) => send(i)));
const listStatuses = (responses) => [...new Set(responses.map(({ status }) => status))].sort();

describe("aliases", () => {
  test.each([{ visibility: "private" }, { minor: true }])(
    "of a subject with %j are served only to providers",
    async (flags) => {
      const alias = crypto.randomUUID();
      const fixture = await registry.createFixture({ subject: { aliases: [alias], ...flags } });
      const holder = `provider:${fixture.provider.provider_id}`;
      const sandbox = await registry.callAdminApi("POST", "credentials", { holder, sandbox: true });
      const { subject_id, pg_code } = fixture.subject;
      for (const path of ["index", subject_id, encodeURIComponent(pg_code)]) {
        const isServed = async (token, headers) =>
          JSON.stringify(await registry.callApi(token, `GET /v1/subjects/${path}`, undefined, headers)).includes(alias);
        expect(await isServed(fixture.provider.token, fixture.headers), path).toBe(true);
        expect(await isServed(undefined, fixture.headers), path).toBe(false);
        expect(await isServed(fixture.licensee.token), path).toBe(false);
        expect(await isServed(sandbox.token, fixture.headers), path).toBe(false);
      }
      expect((await registry.callApi(fixture.holder.token, `GET /v1/subjects/${subject_id}`)).aliases).toEqual([alias]);
    },
  );

  test("are removed from the public index once the operator marks the subject as a minor", async () => {
    const fixture = await registry.createFixture({ subject: { aliases: ["Kid Doe"] } });
    const readIndex = async () => JSON.stringify(await registry.callApi(undefined, "GET /v1/subjects/index"));
    expect(await readIndex()).toContain("Kid Doe");
    await fixture.updateSubjectStatus({ minor: true });
    expect(await readIndex()).not.toContain("Kid Doe");
  });

  test("a provider cannot mistake the redacted index for the complete one", async () => {
    const fixture = await registry.createFixture();
    const route = "GET /v1/subjects/index";
    const redacted = await registry.send(undefined, route);
    const headers = { ...fixture.headers, "if-none-match": redacted.headers.get("etag") };
    const complete = await registry.send(fixture.provider.token, route, undefined, headers);
    expect([redacted.body.complete, complete.body.complete]).toEqual([false, true]);
    expect(complete.headers.get("cache-control")).toContain("private");
    await registry.callAdminApi("DELETE", `credentials/${fixture.provider.credential_id}`);
    expect((await fixture.sendAsProvider(route)).status).toBe(401);
  });
});

describe("§5.1: X-Provider-ID", () => {
  test("is required on every provider operation", async () => {
    const fixture = await registry.createFixture();
    const { decision_id } = await fixture.requestDecision();
    const headers = { "x-licensee-id": fixture.licensee.account_id };
    const receipt = { decision_id, prompt_hash: PROMPT_HASH, output_hash: OUTPUT_HASH };
    for (const route of [
      ...["receipts", "assertions", "observations", "license-requests", "connections"].map(
        (path) => `POST /v1/${path}`,
      ),
      ...["events", "release"].map((path) => `POST /v1/receipts/${decision_id}/${path}`),
      ...["observations/e1", `audit/evidence/${decision_id}`, "subjects/index"].map((path) => `GET /v1/${path}`),
      `DELETE /v1/identity-links/${fixture.link.provider_identity_link_id}`,
    ]) {
      const body = route.startsWith("POST") ? receipt : undefined;
      expect(await registry.send(fixture.provider.token, route, body, headers), route).toMatchObject({
        status: 401,
        body: { error: "missing_provider_id" },
      });
    }
    expect(await fixture.requestReason({ headers: { "x-provider-id": "" } })).toBe("PG_NO_PAIR");
  });

  test("is sent by the commands", async () => {
    const fixture = await registry.createFixture({ subject: { aliases: ["Ada"], visibility: "private" } });
    const { decision_id } = await fixture.requestDecision();
    const workspace = new CliWorkspace(registry.service, { BEFOREHAND_TOKEN: fixture.provider.token });
    expect(await workspace.runJson(0, "pregen", "evidence", decision_id)).toMatchObject({ decision_id });
    expect((await workspace.runJson(0, "pregen", "subject", "show", fixture.subject.subject_id)).aliases).toEqual([
      "Ada",
    ]);
    await workspace.runExpectingExit(0, "pregen", "connection", "unlink", fixture.link.provider_identity_link_id);
    expect(await fixture.requestReason({ provider_user_id: "user" })).toBe("PG_IDENTITY_REVOKED");
  });
});

test("R-14: init rejects a prefix that the public directory assigns to another registry", async () => {
  const data = createTempDirectory();
  const args = ["pregen", "init", "--data", data, "--prefix", "PRAM", "--url", "https://registry.example"];
  expect(await new CliWorkspace().runExpectingExit(2, ...args)).toContain("assigned to the registry PRAMPTA");
  expect(readdirSync(data)).toEqual([]);
});

describe("license requests", () => {
  const requestLicense = (fixture, message, account = fixture.licensee) =>
    fixture.registry.send(account.token, "POST /v1/license-requests", {
      subject_id: fixture.subject.subject_id,
      message,
    });

  test("are limited to five pending per licensee and subject, and a duplicate is not stored", async () => {
    const fixture = await registry.createFixture({ terms: null });
    const first = await requestLicense(fixture, "first");
    expect((await requestLicense(fixture, "first")).body).toEqual(first.body);
    expect(listStatuses(await sendConcurrently(30, (i) => requestLicense(fixture, `${i}`)))).toEqual([201, 409]);
    const viaProvider = await fixture.sendAsProvider("POST /v1/license-requests", {
      subject_id: fixture.subject.subject_id,
    });
    expect(viaProvider.body.detail).toContain("already has 5 pending requests");
    expect((await fixture.callSubjectApi("GET", "usage?action=license_requested")).items).toHaveLength(5);

    await fixture.callSubjectApi("POST", `requests/${first.body.request_id}/decline`);
    expect((await requestLicense(fixture, "again")).status).toBe(201);
    expect((await requestLicense(fixture, "other", fixture.holder)).status).toBe(201);

    const workspace = new CliWorkspace(registry.service, { BEFOREHAND_TOKEN: fixture.holder.token });
    const listArgs = ["pregen", "license", "requests", fixture.subject.subject_id];
    expect((await workspace.runJson(0, ...listArgs, "--status", "declined")).items).toMatchObject([
      { message: "first" },
    ]);
    expect((await workspace.runJson(0, ...listArgs, "--licensee-id", fixture.holder.account_id)).items).toHaveLength(1);
    expect(await workspace.runExpectingExit(1, ...listArgs, "--status", "open")).toContain(
      "expected pending, approved, declined",
    );
  });

  test("and other calls of an account are rate-limited, and a provider's decisions only by policy", async () => {
    const limitedRegistry = await spawnRegistry({ serve: ["--rate-limit", "2"] });
    const fixture = await limitedRegistry.createFixture();
    const request = { subject_id: fixture.subject.subject_id, prompt_hash: PROMPT_HASH };
    const sendDecisions = () => sendConcurrently(100, () => fixture.sendAsProvider("POST /v1/verify", request));
    const sendReads = (token, headers) =>
      sendConcurrently(100, () => limitedRegistry.send(token, "GET /v1/subjects/index", undefined, headers));

    expect(listStatuses(await sendConcurrently(100, () => requestLicense(fixture, "")))).toEqual([201, 429]);
    expect(listStatuses(await sendReads(fixture.holder.token))).toEqual([200, 429]);
    await fixture.callLicenseApi("POST", "revoke");
    expect(listStatuses(await sendReads(fixture.provider.token, fixture.headers))).toEqual([200, 429]);
    expect(listStatuses(await sendDecisions())).toEqual([200]);
    await limitedRegistry.callAdminApi("PATCH", "policy", { provider_rate_limit: 1 });
    expect(listStatuses(await sendDecisions())).toEqual([200, 429]);
  });

  test("have a lower limit than other calls by default", async () => {
    const fixture = await (await spawnRegistry({ serve: [] })).createFixture();
    expect(listStatuses(await sendConcurrently(150, () => requestLicense(fixture, "")))).toEqual([201, 429]);
  });
});

test("a subject's usage can be filtered, across pages", async () => {
  const fixture = await registry.createFixture();
  const request = { subject_id: fixture.subject.subject_id, prompt_hash: PROMPT_HASH };
  const first = await fixture.requestDecision();
  for (let batch = 0; batch < 21; batch++) {
    await sendConcurrently(100, () => registry.send(undefined, "POST /v1/verify", request));
  }
  const last = await fixture.requestDecision();
  await fixture.postReceipt(last);

  const workspace = new CliWorkspace(registry.service, { BEFOREHAND_TOKEN: fixture.holder.token });
  const readUsage = (...args) =>
    workspace.runJson(0, "pregen", "subject", "usage", fixture.subject.subject_id, ...args);
  const firstPage = await readUsage("--action", "verify_allowed");
  expect(firstPage.items).toMatchObject([{ decision: first }]);
  const after = ["--after", `${firstPage.next}`];
  expect(await readUsage("--action", "verify_allowed", ...after)).toMatchObject({
    items: [{ decision: last }],
    next: null,
  });
  const licenseeUsage = await readUsage("--licensee-id", fixture.licensee.account_id, ...after);
  expect(licenseeUsage.items.map(({ action }) => action)).toEqual(["verify_allowed", "receipt_recorded"]);
  expect((await readUsage("--actor", "anonymous")).items).toHaveLength(200);
});
