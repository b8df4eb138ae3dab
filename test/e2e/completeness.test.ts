import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { encodeHistoryPage, readHistoryPage } from "../../src/core/scitt/history-page.ts";
import { registerClaim } from "../support/claims.ts";
import { CliWorkspace, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { startRecordingProxy } from "../support/proxy.ts";
import { openService, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement, signSealedStatements } from "../support/statements.ts";

const service = await spawnService(undefined, "--rate-limit", "off");
const evaluator = await CliWorkspace.createForEvaluator(service);
const { sub } = await evaluator.runJson(0, "register", MANIFEST_FILE);
for (const [from, to] of [
  ["0.75", "0.7"],
  ["0.7", "0.6"],
]) {
  evaluator.edit(from, to);
  await evaluator.runExpectingExit(0, "amend", MANIFEST_FILE);
}
const parseHistoryResponse = async (response) => readHistoryPage(new Uint8Array(await (await response).arrayBuffer()));

test("a history states the time as of which it is complete", async () => {
  const { complete, entries, asOf } = await evaluator.runJson(0, "history", MANIFEST_FILE);
  expect([complete, entries.length, asOf.entry >= entries[2].index]).toEqual([true, 3, true]);
  expect(await evaluator.runExpectingExit(0, "verify", MANIFEST_FILE, "--online")).toMatch(
    /complete as of entry \d+, \d{4}-/,
  );
});

describe.concurrent("a client that has no receipt exits 3 when the server", () => {
  const createEntryEditor = (edit) => async (forward) => {
    const page = await parseHistoryResponse(forward());
    return { ...page, entries: await edit(page.entries) };
  };
  const absentSubjectPath = `/history?iss=${evaluator.iss}&sub=absent`;
  const createForkedResponse = async () => {
    const { bytes } = await signSealedStatement(evaluator.signer, { sub });
    const fork = await openService();
    return fork.client.getTransparentStatement(`${(await fork.log.register(bytes)).index}`);
  };
  test.for(
    Object.entries({
      "drops the first entry": createEntryEditor((entries) => entries.slice(1)),
      "drops a middle entry": createEntryEditor((entries) => entries.toSpliced(1, 1)),
      "drops the last entry": createEntryEditor((entries) => entries.slice(0, -1)),
      "reorders the entries": createEntryEditor((entries) => entries.toReversed()),
      "repeats an entry": createEntryEditor((entries) => [...entries, entries[2]]),
      "fabricates an entry": createEntryEditor(async (entries) => [...entries, await createForkedResponse()]),
      "lists no entries": createEntryEditor(() => []),
      "denies the subject with another's proof of absence": (forward) =>
        parseHistoryResponse(forward(absentSubjectPath)),
      "returns no proof": async (forward) => ({ entries: (await parseHistoryResponse(forward())).entries }),
    }),
  )("%s", async ([, tamperResponse]) => {
    const proxy = await startRecordingProxy(service);
    proxy.intercept = async ({ url }, forward) =>
      url.startsWith("/history") ? new Response(encodeHistoryPage(await tamperResponse(forward))) : forward();
    const thirdParty = await evaluator.copy([MANIFEST_FILE], {
      BEFOREHAND_SERVICE: proxy.url,
      BEFOREHAND_FINGERPRINT: service.fingerprint,
    });
    await thirdParty.runExpectingExit(3, "history", "--iss", evaluator.iss, "--sub", sub, "--no-related");
    await thirdParty.runExpectingExit(
      3,
      "verify",
      MANIFEST_FILE,
      "--online",
      "--issuer",
      evaluator.iss,
      "--no-related",
    );
  });
});

test("a stale response is rejected, although it was correct when signed", async () => {
  const { client, trust } = await openService({ clock: () => Date.now() - 3_600_000 });
  await expect(client.getHistory({ iss: evaluator.iss }, trust)).rejects.toEqual(
    matchBeforehandError("bad-proof", "stale"),
  );
});

test("the index is updated in the background, and an idle log does not grow", async () => {
  const client = new Client((await spawnService()).url);
  const getLogSize = async () => (await client.getHealth()).size;
  const before = await getLogSize();
  await client.register((await signSealedStatement(await createTestSigner())).bytes);
  await expect.poll(getLogSize, { timeout: 20_000 }).toBe(before + 2);
  await sleep(2500);
  expect(await getLogSize()).toBe(before + 2);
});

test("no number of other entries hides an issuer's related claim", async () => {
  const workspace = await CliWorkspace.createForEvaluator(service);
  const client = new Client(service.url);
  for (let i = 0; i < 11; i++)
    await client.registerBatch((await signSealedStatements(workspace.signer, 1000)).map(({ bytes }) => bytes));
  await registerClaim(service, workspace.signer, { threshold: 0.5 });
  await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
  const related = { claims: [{ threshold: 0.5 }], sealed: 1 };
  expect(await workspace.runJson(0, "history", MANIFEST_FILE)).toMatchObject({ related });
  expect(await workspace.runJson(0, "verify", MANIFEST_FILE, "--online")).toMatchObject({ related });
  expect(await workspace.runExpectingExit(0, "history", MANIFEST_FILE, "--no-related")).toContain(
    "other claims not checked",
  );
});

test("a related claim counts as sealed until it is published, and the service cannot hide it", async () => {
  const proxy = await startRecordingProxy(service);
  const workspace = await CliWorkspace.createForEvaluator(proxy);
  await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
  const earlier = await parseHistoryResponse(fetch(`${service.url}/history?iss=${workspace.iss}`));
  const { manifest } = await registerClaim(service, workspace.signer, { threshold: 0.5, mode: "hash-only" });
  expect((await workspace.runJson(0, "history", MANIFEST_FILE)).related).toEqual({ claims: [], sealed: 1, total: 1 });
  await registerClaim(service, workspace.signer, { threshold: 0.5, claim_id: manifest.claimId });
  expect((await workspace.runJson(0, "history", MANIFEST_FILE)).related).toMatchObject({
    claims: [{ threshold: 0.5 }],
    sealed: 0,
  });

  for (const [cause, tamperResponse] of Object.entries({
    "of the issuer lists 2 entries": (page) => ({ ...page, entries: page.entries.slice(0, -1) }),
    "is older": () => earlier,
    "has no proof": ({ entries }) => ({ entries }),
  })) {
    proxy.intercept = async ({ url }, forward) =>
      /^\/history\?iss=[^&]*$/.test(url)
        ? new Response(encodeHistoryPage(tamperResponse(await parseHistoryResponse(forward()))))
        : forward();
    expect(await workspace.runExpectingExit(3, "verify", MANIFEST_FILE, "--online")).toContain(`history ${cause}`);
  }
});
