import { cpSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { spawnRegistry, TestRegistry } from "../support/registry.ts";
import { describeDeployments } from "../support/registry-deployments.ts";
import { createTempDirectory, spawnService } from "../support/service.ts";

let registry = null;
beforeAll(async () => {
  registry = await spawnRegistry();
});
const createWorkspace = (token) => new CliWorkspace(registry.service, { BEFOREHAND_TOKEN: token });
const registerSubject = ({ token }, subject_id, aliases, targetRegistry = registry) =>
  targetRegistry.callApi(token, "POST /v1/subjects", { subject_id, aliases });
const listActions = async (fixture) => (await fixture.callSubjectApi("GET", "usage")).items.map(({ action }) => action);

describeDeployments((createDeployment) => {
  test("a withdrawn subject's look-alike is held for review, and a squatted id is transferred without licenses", async () => {
    const deployment = await createDeployment();
    const jane = await deployment.createFixture({ subject: { subject_id: "jane", aliases: ["Jane Doe"] } });
    await jane.callSubjectApi("POST", "withdraw");
    const copy = await deployment.createFixture({ subject: { subject_id: "jAne", aliases: ["Jane Doe", "Other"] } });
    expect(copy.subject).toMatchObject({ status: "pending", aliases: ["Other"], held_aliases: ["Jane Doe"] });
    expect(await copy.requestReason()).toBe("PG_SUBJECT_PENDING");
    expect((await deployment.runAs(deployment.operatorToken, "pending")).items).toMatchObject([
      {
        subject_id: "jAne",
        look_alikes: [
          { name: "jAne", resembles: ["jane"] },
          { name: "Jane Doe", resembles: ["jane"] },
        ],
      },
    ]);

    const squatted = await deployment.createFixture({ subject: { subject_id: "ada", rules_text: "anything goes" } });
    const future = await squatted.issueLicense({ contract_start: Math.floor(Date.now() / 1000) + 3600 });
    await squatted.callSubjectApi("POST", "opt-outs", { scope: "video" });
    const squatter = squatted.holder;
    squatted.holder = jane.holder;
    const transferred = await deployment.runAs(deployment.operatorToken, "transfer", "ada", jane.holder.account_id);
    expect(transferred).toMatchObject({
      pg_code: squatted.subject.pg_code,
      rules_text: "",
      opt_outs: [{ scope: "video" }],
      previous_keys: [{ public_key_hex: squatted.subject.public_key_hex, reason: "transferred" }],
    });
    expect(await squatted.requestReason()).toBe("PG_NO_LICENSE");
    for (const { license_id } of [squatted.license, future]) {
      expect(await deployment.callApi(undefined, `GET /v1/pg/${license_id}`)).toMatchObject({ status: "revoked" });
    }
    expect((await deployment.send(squatter.token, "POST /v1/subjects/ada/pause")).status).toBe(404);
    expect((await deployment.send(squatter.token, "POST /v1/admin/subjects/ada/transfer", { owner: "x" })).status).toBe(
      403,
    );
    await squatted.issueLicense({});
    expect(await squatted.requestReason()).toBeNull();
    expect(await listActions(squatted)).toContain("subject_transferred");
    await deployment.expectAuditClean();
  }, 120_000);
});

describe("look-alikes", () => {
  let [holder, other, subjectCounter] = [null, null, 0];
  beforeAll(async () => {
    [{ holder }, { holder: other }] = await Promise.all([registry.createFixture(), registry.createFixture()]);
  });

  test.each([
    ["case", "Mira Vale", "MIRA VALE", true],
    ["separators", "Tom Reed", "t.o.m_r-e-e-d", true],
    ["Cyrillic letters", "Peace Cox", "Реасе Сох", true],
    ["Greek case", "νίκη", "ΝΙΚΗ", true],
    ["Greek capitals", "bent ox", "ΒΕΝΤ ΟΧ", true],
    ["I for l", "Lily Hall", "LiIy HaII", true],
    ["rn for m", "Emma Stone", "Ernrna Stone", true],
    ["digits for letters", "Sofia Ates", "50f14 @73$", true],
    ["accents", "Zoe Brun", "Zoë Brün", true],
    ["invisible characters", "Kai Wu", "K\u200dai\u3164 W\ufe0fu", true],
    ["compatibility forms", "Ben Ito", "Ｂ𝐞𝐧 Ⓘto", true],
    ["a repeated symbol", "★", "★", true],
    ["another symbol", "♥", "♣", false],
    ["another letter", "Anna Berg", "Anne Berg", false],
    ["another Devanagari vowel", "मीरा", "मोरा", false],
  ])("%s: %j then %j is held: %s", async (_, first, second, isHeld) => {
    expect(await registerSubject(holder, `first-${++subjectCounter}`, [first])).toMatchObject({ status: "active" });
    expect(await registerSubject(other, `second-${subjectCounter}`, [second])).toMatchObject(
      isHeld ? { status: "pending", aliases: [], held_aliases: [second] } : { status: "active", aliases: [second] },
    );
  });

  test("an id is compared with aliases, and a copy under review does not block the original", async () => {
    await registerSubject(holder, "rio", ["Rio Sand"]);
    expect(await registerSubject(other, "rio@sand")).toMatchObject({ status: "pending" });
    const edited = await registry.callApi(holder.token, "PATCH /v1/subjects/rio", { aliases: ["RIO SAND", "Rio"] });
    expect(edited).toMatchObject({ aliases: ["RIO SAND", "Rio"], held_aliases: [] });
  });

  test("an alias that is added later is published only once the operator names it", async () => {
    await registerSubject(holder, "uma", ["Uma Fox"]);
    await registerSubject(other, "namesake");
    const updateAliases = (aliases) => registry.callApi(other.token, "PATCH /v1/subjects/namesake", { aliases });
    expect(await updateAliases(["Uma Fox", "UMA"])).toMatchObject({ status: "active", aliases: [] });
    const operator = createWorkspace(registry.operatorToken);
    const approveArgs = ["pregen", "standing", "namesake", "--approve-aliases"];
    expect(await operator.runExpectingExit(1, ...approveArgs, "Uma F")).toContain("not a held alias");
    expect(await operator.runJson(0, ...approveArgs, "Uma Fox")).toMatchObject({
      aliases: ["Uma Fox"],
      held_aliases: [],
    });
    expect(await updateAliases(["Uma Fox", "Foxy"])).toMatchObject({ aliases: ["Uma Fox", "Foxy"] });
    expect(
      (await registry.callAdminApi("GET", "subject-reviews")).items.map((review) => review.subject_id),
    ).not.toContain("namesake");
  });

  test("the subjects of a registry from release 0.1.0 are covered", async () => {
    const data = createTempDirectory();
    cpSync("test/fixtures/0.1.0/log", data, { recursive: true });
    const { token } = await new CliWorkspace().runJson(0, "pregen", "operator-token", "--data", data);
    const oldRegistry = new TestRegistry(await spawnService(data), { operatorToken: token });
    const [{ subject_id }] = (await oldRegistry.callApi(token, "GET /v1/subjects")).items;
    const account = await oldRegistry.callAdminApi("POST", "accounts", { account_id: "newcomer" });
    expect(await registerSubject(account, subject_id.toUpperCase(), [], oldRegistry)).toMatchObject({
      status: "pending",
    });
  });
});

test("a lost self-custody key is replaced publicly after review, and its licenses end", async () => {
  const fixture = await registry.createFixture({ terms: null });
  const [oldKeyWorkspace, newKeyWorkspace] = [
    createWorkspace(fixture.holder.token),
    createWorkspace(fixture.holder.token),
  ];
  await Promise.all([oldKeyWorkspace.runExpectingExit(0, "keygen"), newKeyWorkspace.runExpectingExit(0, "keygen")]);
  fixture.subject = await oldKeyWorkspace.runJson(0, "pregen", "subject", "register", "keyholder", "--self-custody");
  const issueArgs = ["pregen", "license", "issue", "keyholder", fixture.licensee.account_id, "--scope", "image"];
  await oldKeyWorkspace.runExpectingExit(0, ...issueArgs);
  expect(await fixture.requestReason()).toBeNull();

  const replaceArgs = ["pregen", "subject", "replace-key", "keyholder"];
  expect(await newKeyWorkspace.runExpectingExit(1, ...replaceArgs)).toContain("under self custody");
  expect((await registry.send(registry.operatorToken, "PUT /v1/subjects/keyholder/key")).status).toBe(403);
  await newKeyWorkspace.runExpectingExit(0, ...replaceArgs, "--self-custody");
  expect(await registry.callApi(undefined, "GET /v1/subjects/keyholder")).toMatchObject({
    key_custody: "self",
    previous_keys: [{ public_key_hex: fixture.subject.public_key_hex, key_custody: "self", reason: "replaced" }],
  });
  expect(await fixture.requestReason()).toBe("PG_SUBJECT_PENDING");
  await fixture.updateSubjectStatus({ status: "active" });
  expect(await fixture.requestReason()).toBe("PG_NO_LICENSE");
  expect(await oldKeyWorkspace.runExpectingExit(1, ...replaceArgs, "--self-custody")).toContain("a previous one");

  await newKeyWorkspace.runExpectingExit(0, ...issueArgs);
  const { decision_id } = await fixture.requestDecision();
  newKeyWorkspace.write("evidence.json", await newKeyWorkspace.runExpectingExit(0, "pregen", "evidence", decision_id));
  const verifyArgs = ["pregen", "verify", "evidence.json", "--operator-key", registry.operatorPublicKeyHex];
  await newKeyWorkspace.runExpectingExit(
    0,
    ...verifyArgs,
    "--subject-key",
    (await newKeyWorkspace.runJson(0, "pregen", "public-key")).publicKeyHex,
  );
  await newKeyWorkspace.runExpectingExit(3, ...verifyArgs, "--subject-key", fixture.subject.public_key_hex);
  expect(await listActions(fixture)).toContain("subject_key_replaced");
});

test("an account lists and rotates its own tokens, and cannot revoke another's", async () => {
  const { holder, licensee } = await registry.createFixture();
  const second = await createWorkspace(holder.token).runJson(0, "pregen", "token", "issue");
  expect((await registry.send(licensee.token, `DELETE /v1/credentials/${second.credential_id}`)).status).toBe(404);
  const rotated = await createWorkspace(holder.token).runJson(0, "pregen", "token", "rotate");
  expect(rotated.revoked.toSorted()).toEqual([holder.credential_id, second.credential_id].toSorted());
  for (const { token } of [holder, second])
    expect((await registry.send(token, "GET /v1/credentials")).status).toBe(401);

  const workspace = createWorkspace(rotated.token);
  const third = await registry.callApi(rotated.token, "POST /v1/credentials");
  await workspace.runExpectingExit(0, "pregen", "token", "revoke", third.credential_id);
  const { items } = await workspace.runJson(0, "pregen", "token", "list");
  expect(items.filter(({ revoked_at }) => revoked_at === null)).toMatchObject([
    { credential_id: rotated.credential_id, issued_by: `account:${holder.account_id}` },
  ]);
  expect(items.filter(({ issued_by }) => issued_by === "operator:operator")).toHaveLength(1);

  const issued = await Promise.all(
    Array.from({ length: 20 }, () => registry.send(rotated.token, "POST /v1/credentials")),
  );
  expect(issued.filter(({ status }) => status === 201)).toHaveLength(15);
});
