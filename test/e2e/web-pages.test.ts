import { join } from "node:path";
import { expect, test } from "vitest";
import { openBundle } from "../../profiles/prml/bundle.ts";
import { verifyClaim } from "../../profiles/prml/verify/verify.ts";
import { getClaimPath, getIssuerPath } from "../../src/apps/web/paths.ts";
import { CLAIM_BUDGET, RELATED_BUDGET } from "../../src/apps/web/read/claim.ts";
import { Client } from "../../src/client/client.ts";
import { Connection } from "../../src/client/connection.ts";
import { signNextChange } from "../../src/client/policy.ts";
import { parseTrust } from "../../src/core/scitt/trust.ts";
import { readKeyFile } from "../../src/platform/key-file.ts";
import { describeInBrowser, expectAccessible } from "../support/browser.ts";
import { registerClaim } from "../support/claims.ts";
import { CliWorkspace, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { spawnService, spawnWorker } from "../support/service.ts";
import { createTestSigner, signSealedStatement, signSealedStatements } from "../support/statements.ts";
import { startLoopbackLog } from "../support/witness.ts";

const service = await spawnService(undefined, "--rate-limit", "off");
const client = new Client(service.url);
const operator = new CliWorkspace(service, { BEFOREHAND_KEYS: join(service.data, "keys") });
const signer = await createTestSigner();
const registerTestClaim = (fields, issuerSigner = signer) => registerClaim(service, issuerSigner, fields);

const first = await registerTestClaim({ threshold: 0.9 });
const amended = await registerTestClaim({ after: first, threshold: 0.85, created_at: "2026-03-05T00:00:00Z" });
const forked = await registerTestClaim({ threshold: 0.5 });
await registerTestClaim({ after: forked, threshold: 0.4 });
await registerTestClaim({ after: forked, threshold: 0.3 });
await registerTestClaim({ claim_id: forked.manifest.claimId, threshold: 0.2 });
const sealedClaim = await registerTestClaim({ mode: "hash-only", threshold: 0.123 });

/** `longClaim` forks at its start, beyond its first page. `earlyClaim`, by the same issuer, is equally old. */
const highVolumeSigner = await createTestSigner();
const earlyClaim = await registerTestClaim({ threshold: 0.1 }, highVolumeSigner);
const longClaim = await registerTestClaim({}, highVolumeSigner);
await registerTestClaim({ after: longClaim, seed: 1000 }, highVolumeSigner);
for (let [after, seed] = [longClaim, 0]; seed < CLAIM_BUDGET.entries + 5; seed++)
  after = await registerTestClaim({ after, seed }, highVolumeSigner);
await client.registerBatch(
  (await signSealedStatements(highVolumeSigner, RELATED_BUDGET.entries)).map(({ bytes }) => bytes),
);
const relatedClaim = await registerTestClaim({}, highVolumeSigner);

const fetchText = async (url) => (await fetch(url)).text();
const fetchBytes = async (url) => new Uint8Array(await (await fetch(url)).arrayBuffer());
const getMainText = (page) => page.locator("main").innerText();
const WITHOUT_SCRIPTS = { javaScriptEnabled: false };

test("register and amend print the same claim URL", async () => {
  const workspace = await CliWorkspace.createForEvaluator(service);
  const { url } = await workspace.runJson(0, "register", MANIFEST_FILE);
  workspace.edit("0.75", "0.7");
  expect(await workspace.runExpectingExit(0, "amend", MANIFEST_FILE)).toContain(url);
  expect(await fetchText(url)).toContain("exact_match must be at least 0.7<");
});

test("a bundle from a claim's page matches the library's, with the issuer's history on request", async () => {
  const trust = parseTrust(await fetchBytes(`${service.url}/trust.json`));
  const verifyBundleAt = async (url) => verifyClaim(await openBundle(await fetchBytes(url), trust), { trust });
  const { exit, claim } = await verifyBundleAt(`${first.url}/bundle?related`);
  expect([exit, claim.chain.operative.digest, claim.related.claims.length]).toEqual([0, amended.manifest.digest, 1]);
  expect((await verifyBundleAt(`${longClaim.url}/bundle`)).findings.map(({ code }) => code)).toEqual(["fork"]);
});

test("a history too long for one bundle is rejected, with instructions for fetching it", async () => {
  const statements = await signSealedStatements(await createTestSigner(), 1001);
  for (const part of [statements.slice(0, 1000), statements.slice(1000)])
    await client.registerBatch(part.map(({ bytes }) => bytes));
  const response = await fetch(`${service.url}/${getClaimPath(statements[0])}/bundle`);
  expect([response.status, await response.text()]).toEqual([413, expect.stringContaining("beforehand bundle")]);
});

test("a badge states only what was checked", async () => {
  const fetchBadgeLabel = async ({ url }) => /aria-label="(.*?)"/.exec(await fetchText(`${url}/badge.svg`))[1];
  expect(await fetchBadgeLabel(first)).toMatch(/^criteria, revision 2: registered no later than [\d :-]+Z$/);
  expect(await fetchBadgeLabel(sealedClaim)).toMatch(/^sealed claim: registered no later than/);
  expect(await fetchBadgeLabel(forked)).toBe("claim: 2 findings");
  expect(await fetchBadgeLabel(longClaim)).toBe("claim: history not checked");
});

test("a revision under a compromised key is a finding", async () => {
  const [compromisedIssuer, iss] = [await CliWorkspace.createForEvaluator(service), "https://compromised.example"];
  await operator.runExpectingExit(0, "policy", "enrol", iss, compromisedIssuer.iss);
  const { url, index } = await registerTestClaim({}, { signer: compromisedIssuer.signer, iss });
  await operator.runExpectingExit(0, "policy", "compromise-key", iss, compromisedIssuer.iss, "--since", `${index}`);
  expect(await fetchText(url)).toMatch(/1 finding:[\s\S]*compromised-key/);
});

test("pages add nothing to a log, even when its index is behind", async () => {
  const dedicatedLog = await startLoopbackLog();
  const { url, statement } = await registerClaim(dedicatedLog, signer);
  await dedicatedLog.log.drain();
  const { size } = await dedicatedLog.log.reader.getHead();
  const paths = ["", "log", "log/1", "verify", "search?q=x", getIssuerPath(statement.iss)];
  for (const page of [url, `${url}/badge.svg`, ...paths.map((path) => `${dedicatedLog.url}/${path}`)]) {
    expect((await fetch(page)).status, page).toBe(200);
  }
  expect((await dedicatedLog.log.reader.getHead()).size).toBe(size);
});

test.each([
  ["log/999999", 404, "no entry 999999"],
  ["log/x", 404, "no entry"],
  ["log?before=-1", 400, "expected a non-negative integer"],
  ["issuers/00", 404, "issuer in the URL is invalid"],
  [`issuers/${"0".repeat(32)}`, 404, "no entry of this issuer"],
  [`claims/${"0".repeat(32)}/${first.manifest.claimId}`, 404, "no such claim"],
  ["log?before=0", 200, "Nothing is older"],
  ["search?q=999999", 200, "Nothing in this log matches"],
  ["search?q=%00%ff", 200, "Nothing in this log matches"],
  ["search", 200, "Search takes"],
])("%s responds %i with a page that states the cause", async (path, status, expectedMessage) => {
  const response = await fetch(`${service.url}/${path}`);
  expect([response.status, await response.text()]).toEqual([status, expect.stringContaining(expectedMessage)]);
  expect(response.headers.get("content-security-policy")).toMatch(/^default-src 'none'(?!.*(script-src|unsafe))/);
});

describeInBrowser("the explorer", (openPage) => {
  test("shows a claim's criteria, changes and related claims without JavaScript", async () => {
    const page = await openPage(first.url, WITHOUT_SCRIPTS);
    expect(await page.locator("h1").innerText()).toBe("exact_match must be at least 0.85");
    const text = await getMainText(page);
    expect(text).toMatch(
      /Revision 2 exact_match >= 0.85 operative\s+Registered no later than[\s\S]*threshold\s+0.9\s+0.85/,
    );
    expect(text).toContain("2 other claims: 1 on this dataset or model, 1 sealed");
    await page.getByRole("link", { name: "whole manifest" }).last().click();
    expect(await getMainText(page)).toMatch(/threshold: 0.9\n[\s\S]*alg \(1\)\s+EdDSA/);
    expect(await page.getByRole("img").getAttribute("aria-label")).toContain(`to entry ${first.index}`);
  });

  test("prefers neither branch of a fork, and shows a sealed claim as a commitment", async () => {
    const page = await openPage(forked.url, WITHOUT_SCRIPTS);
    expect(await page.locator("h1").innerText()).toBe("No operative revision");
    expect(await page.locator(".notice.bad .tag").allInnerTexts()).toEqual(["several-roots", "fork"]);
    expect(await page.locator(".tag.good").count()).toBe(0);
    await page.goto(sealedClaim.url);
    expect(await getMainText(page)).toMatch(/A sealed claim[\s\S]*that any manifest matches[\s\S]*Not compared/);
  });

  test("paginates a long history, and never treats unread entries as absent", async () => {
    const page = await openPage(longClaim.url, WITHOUT_SCRIPTS);
    expect(await getMainText(page)).toContain("not checked as a whole");
    expect(await page.locator(".tag.good, .notice.bad").count()).toBe(0);
    await page.getByRole("link", { name: "Older entries" }).click();
    expect(await getMainText(page)).toMatch(/1 finding[\s\S]*fork[\s\S]*not checked as a whole/);
    await page.goto(relatedClaim.url);
    expect(await getMainText(page)).toContain("Not checked in full");
    expect(await getMainText(page)).not.toMatch(new RegExp(`no other claim|${earlyClaim.manifest.claimId}`, "i"));
  });

  test("finds a claim id, an issuer, an entry and a digest from the keyboard", async () => {
    const page = await openPage(service.url, WITHOUT_SCRIPTS);
    const searchByKeyboard = async (query) => {
      await page.goto(service.url);
      for (let tabCount = 0; tabCount < 4; tabCount++) await page.keyboard.press("Tab");
      await page.keyboard.insertText(query);
      await page.keyboard.press("Enter");
      await page.waitForURL(({ pathname }) => pathname !== "/");
      return page.url();
    };
    expect(await searchByKeyboard(` ${sealedClaim.manifest.claimId} `)).toBe(sealedClaim.url);
    expect(await searchByKeyboard(first.statement.iss)).toBe(`${service.url}/${getIssuerPath(first.statement.iss)}`);
    expect(await searchByKeyboard("0")).toBe(`${service.url}/log/0`);
    expect(await searchByKeyboard(amended.manifest.digest.toUpperCase())).toBe(`${service.url}/log/${amended.index}`);
    await registerTestClaim({ claim_id: sealedClaim.manifest.claimId }, await createTestSigner());
    await searchByKeyboard(sealedClaim.manifest.claimId);
    expect(await page.locator("tbody tr").count()).toBe(2);
  });

  const markup = `"'><img src=x onerror=alert(1)></title><script>alert(2)</script>`;
  // A name with a colon must be a URI, so the markup and the scheme need separate names.
  test.each([markup, "javascript:alert(3)"])("renders a malicious iss, sub, note and uri as text: %#", async (iss) => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    const connection = await Connection.open(client, { fingerprint: service.fingerprint });
    const root = await readKeyFile(join(service.data, "keys", "root.jwk"));
    await connection.register(
      await signNextChange(connection, { action: "add-key", iss, key: workspace.signer.publicKey }, root),
    );
    const issuerSigner = { signer: workspace.signer, iss };
    const dataset = { id: markup, hash: "5f".repeat(32), uri: "javascript:alert(4)" };
    const fields = { metric: markup, dataset, notes: `${markup}\u202eevil`, producer: { id: markup } };
    const claim = await registerTestClaim(
      { ...fields, after: await registerTestClaim({}, issuerSigner) },
      issuerSigner,
    );
    const unusualStatement = await signSealedStatement(signer, { sub: `../${markup}\nOperative\u202e\u001b[2J\0` });
    await client.register(unusualStatement.bytes);

    const unusualUrl = `${service.url}/${getClaimPath(unusualStatement)}`;
    const paths = ["", "log", `log/${claim.index}`, getIssuerPath(iss), `search?q=${encodeURIComponent(markup)}`];
    const page = await openPage(service.url);
    for (const url of [claim.url, ...paths.map((path) => `${service.url}/${path}`), unusualUrl]) {
      await page.goto(url);
      expect(await getMainText(page), url).toContain("<img src=x");
      expect(await page.locator("img, script, [href^=javascript]").count(), url).toBe(0);
      expect(await fetchText(url), url).not.toMatch(/[^\P{Cc}\n]|\p{Cf}/u);
    }
    expect(await getMainText(page)).toContain("\\u{a}Operative\\u{202e}\\u{1b}[2J\\u{0}");
    await expectAccessible(page);
    for (const url of [claim.url, unusualUrl]) expect(await fetchText(`${url}/badge.svg`)).not.toContain("alert");
  });

  test("is accessible on every page, and loads no other resources", async () => {
    const paths = [
      "",
      "log",
      "log/0",
      `log/${sealedClaim.index}`,
      getIssuerPath(first.statement.iss),
      "search?q=x",
      "no/such/page",
    ];
    const urls = [
      first.url,
      forked.url,
      sealedClaim.url,
      `${longClaim.url}?before=${longClaim.index + 3}`,
      ...paths.map((path) => `${service.url}/${path}`),
    ];
    const page = await openPage((await startLoopbackLog()).url);
    expect(await getMainText(page)).toContain("No claim has been registered yet");
    const requests = [];
    page.on("request", (request) => requests.push(request.url()));
    for (const url of urls) {
      await page.goto(url);
      await expectAccessible(page);
    }
    expect(requests).toEqual(urls);
  });

  test("requires a private service's token on every route", async () => {
    const { url, data, fingerprint } = await spawnService(undefined, "--require-token", "all");
    for (const path of [
      "",
      "log/0",
      "search?q=0",
      "verify",
      "verifier.html",
      "trust.json",
      `${getClaimPath(first.statement)}/badge.svg`,
    ]) {
      const response = await fetch(`${url}/${path}`);
      expect([response.status, await response.text()], path).toEqual([401, expect.not.stringContaining(fingerprint)]);
    }
    const { token } = await new CliWorkspace().runJson(0, "token", "create", "reader", "--data", data);
    const page = await openPage(url, { httpCredentials: { username: "any", password: token } });
    expect(await getMainText(page)).toContain(fingerprint);
  });

  test("is served by the Worker too, from a claim's page to its verification", async () => {
    const worker = await spawnWorker();
    const { url, manifest } = await registerClaim(worker, signer);
    expect((await fetch(`${worker.url}/search?q=${manifest.claimId}`)).url).toBe(url);
    expect((await fetch(`${worker.url}/search?q=${manifest.digest}`)).url).toMatch(/\/log\/\d+$/);
    const page = await openPage(url);
    const downloading = page.waitForEvent("download");
    await page.getByRole("link", { name: "Download the bundle" }).click();
    await page.getByRole("link", { name: "Verify in your browser" }).click();
    await page.setInputFiles("#files", await (await downloading).path());
    expect(await page.locator("#result h2").innerText()).toMatch(/^Verified/);
  });
});
