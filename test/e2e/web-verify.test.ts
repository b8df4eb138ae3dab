import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { entry, scripts } from "#web-assets";
import {
  createDecision,
  createDirectory,
  createEvidenceBundle,
  createLicense,
  DENIAL,
  NOW,
  operator,
  untrustedKey,
} from "../../profiles/pregen/fixtures.ts";
import { describeInBrowser, expectAccessible } from "../support/browser.ts";
import { CliWorkspace, createClaimYaml, getStepOutcomes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { describeConformance } from "../support/conformance.ts";
import { createCa, createLeafCertificate } from "../support/pki.ts";
import { spawnService } from "../support/service.ts";
import { flipBit } from "../support/statements.ts";
import { startLoopbackLog, startLoopbackWitness } from "../support/witness.ts";

const [SCITT, BUNDLE, TRUST] = [`${MANIFEST_FILE}.scitt`, `${MANIFEST_FILE}.bundle`, "home/trust.json"];
const VERIFIER_FILE_URL = pathToFileURL("dist/verifier.html").href;

const service = await spawnService(undefined, "--rate-limit", "off");
const VERIFY_URL = `${service.url}/verify`;
const workspace = await CliWorkspace.createForEvaluator(
  service,
  createClaimYaml("notes: '<img src=x onerror=alert(1)>'"),
);
await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--hash-only");
workspace.write("first.yaml", workspace.read());
workspace.edit("0.75", "0.7");
await workspace.runExpectingExit(0, "amend", MANIFEST_FILE);
await workspace.runExpectingExit(0, "bundle", MANIFEST_FILE);

const createUpload = (name, content) => ({ name, mimeType: "", buffer: Buffer.from(content) });

async function readResult(page) {
  const result = page.locator("#result[aria-busy=false]");
  const text = await result.innerText();
  const outcomes = await result
    .locator("[data-outcome]")
    .evaluateAll((steps) => steps.map(({ dataset }) => dataset.outcome));
  return { text, outcomes };
}

/** Selects `files`, replacing any previous selection. */
async function selectFiles(page, ...files) {
  if (await page.isVisible("#clear")) await page.click("#clear");
  await page.setInputFiles(
    "#files",
    files.map((file) => (file.buffer ? file : createUpload(file, workspace.readBytes(file)))),
  );
  return readResult(page);
}

function recordRequests(page) {
  const requests = [];
  page.context().on("request", (request) => requests.push(request.url()));
  return requests;
}

test("the verifier's script is under 150 KB gzipped, without the X.509 library", () => {
  const requiredScripts = new Set([entry]);
  for (const name of requiredScripts)
    for (const [, next] of scripts.get(name).matchAll(/(?:from|import)"\.\/(.+?)"/g)) requiredScripts.add(next);
  expect([...requiredScripts].reduce((sum, name) => sum + gzipSync(scripts.get(name)).length, 0)).toBeLessThan(150_000);
});

describeInBrowser("the verify page", (openPage) => {
  test("agrees with the command on a sealed manifest that is dropped, and makes no request", async () => {
    const page = await openPage(VERIFY_URL);
    const requests = recordRequests(page);
    await expectAccessible(page);
    await page.evaluate(
      (files) => {
        const dataTransfer = new DataTransfer();
        for (const [name, bytes] of files) dataTransfer.items.add(new File([Uint8Array.from(bytes)], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
      },
      [MANIFEST_FILE, SCITT].map((name) => [name, [...workspace.readBytes(name)]]),
    );
    const { text, outcomes } = await readResult(page);
    const auditor = await workspace.copy([MANIFEST_FILE, SCITT, TRUST]);
    expect(outcomes).toEqual(getStepOutcomes(await auditor.runJson(0, "verify", MANIFEST_FILE, "--offline")));
    expect(text).toMatch(
      /^Verified as registered: exact_match must be at least 0.7\n[\s\S]*later revisions not checked/,
    );
    expect(text).toContain(service.fingerprint);
    await expectAccessible(page);

    for (const [observed, verdict] of [
      ["0.7", "Pass"],
      ["0.69", "Fail"],
      ["0x1", "Nothing was verified"],
    ]) {
      await page.fill("#observed", observed);
      expect((await readResult(page)).text).toMatch(new RegExp(`^${verdict}`));
    }
    expect(requests).toEqual([]);
  });

  test("rejects invalid evidence, and names the failing step", async () => {
    const page = await openPage(VERIFY_URL);
    const altered = await selectFiles(page, createUpload(MANIFEST_FILE, workspace.read().replace("0.7", "0.6")), SCITT);
    expect([altered.text.split(":")[0], altered.outcomes.indexOf("failed")]).toEqual(["Not verified", 4]);
    await expectAccessible(page);
    for (const name of [SCITT, BUNDLE]) {
      const bytes = workspace.readBytes(name);
      for (const corruptedBytes of [flipBit(bytes, 200), bytes.subarray(0, 300), ""]) {
        expect((await selectFiles(page, createUpload(name, corruptedBytes))).text, name).toMatch(/^Not verified/);
      }
    }
    expect((await selectFiles(page, "first.yaml", BUNDLE)).text).toMatch(/^No verdict[\s\S]*superseded/);
    expect((await selectFiles(page, BUNDLE)).text).toMatch(/^Verified as registered: a sealed claim/);
    await page.fill("#issuer", "did:key:another");
    expect((await readResult(page)).text).toMatch(/^Not verified[\s\S]*not by "did:key:another"/);
    expect((await selectFiles(page, MANIFEST_FILE)).text).toMatch(/^Not verified yet/);
    expect((await selectFiles(page, createUpload("<img src=x>.yaml", "<img src=x>: 1"))).text).toMatch(
      /^Nothing was verified/,
    );
    expect(await page.locator("img").count()).toBe(0);
  });

  test("uses the user's trust settings, not those of the log that serves it", async () => {
    const page = await openPage(VERIFY_URL);
    const other = await startLoopbackLog();
    await page.fill("#fingerprint", other.log.fingerprint);
    for (const name of [SCITT, BUNDLE])
      expect((await selectFiles(page, name)).text).toMatch(/^Cannot check[\s\S]*not trusted/);
    expect((await selectFiles(page, BUNDLE, createUpload("trust.json", workspace.readBytes(TRUST)))).text).not.toMatch(
      /^Verified/m,
    );

    await page.fill("#fingerprint", service.fingerprint);
    await page.setInputFiles(
      "#trust",
      createUpload("trust.json", await (await fetch(`${other.url}/trust.json`)).text()),
    );
    expect((await selectFiles(page, BUNDLE)).text).toMatch(/^Cannot check[\s\S]*not trusted/);
    await page.click("#distrust");
    expect((await readResult(page)).text).toMatch(/^Verified/);
  });

  test("reports an algorithm that the browser lacks as unverifiable, not as invalid", async () => {
    const page = await openPage(VERIFIER_FILE_URL);
    await page.fill("#fingerprint", service.fingerprint);
    await page.evaluate(() => {
      const importKey = crypto.subtle.importKey.bind(crypto.subtle);
      crypto.subtle.importKey = (format, key, algorithm, ...rest) =>
        algorithm.name === "Ed25519"
          ? Promise.reject(new DOMException("Unrecognized name", "NotSupportedError"))
          : importKey(format, key, algorithm, ...rest);
    });
    for (const name of [SCITT, BUNDLE]) {
      const { text, outcomes } = await selectFiles(page, name);
      expect(text).toMatch(/^Cannot check[\s\S]*does not support this Ed25519 key/);
      expect(outcomes).not.toContain("failed");
    }
    await expectAccessible(page);
  });

  test("enforces a trust file's witness requirement on a bundle", async () => {
    const initialService = await spawnService();
    const witness = await startLoopbackWitness([
      { vkey: (await (await fetch(`${initialService.url}/checkpoint/key`)).text()).trim() },
    ]);
    await initialService.stop();
    const witnessed = await spawnService(initialService.data, "--witness", witness.address);
    const witnessedWorkspace = await CliWorkspace.createForEvaluator(witnessed);
    const { url, index } = await witnessedWorkspace.runJson(0, "register", MANIFEST_FILE);
    await witnessedWorkspace.runExpectingExit(0, "trust", "witness", "add", witness.vkey);
    await witnessedWorkspace.runExpectingExit(0, "trust", "witness", "require", "1");
    await expect
      .poll(async () => (await fetch(`${witnessed.url}/log/${index}`)).text(), { timeout: 20_000 })
      .toContain("1 witness");

    const page = await openPage(witnessed.url);
    expect(await page.innerText("main")).toContain(witness.vkey);
    await page.goto(`${witnessed.url}/verify`);
    await page.setInputFiles("#trust", witnessedWorkspace.resolvePath(TRUST));
    expect((await selectFiles(page, createUpload(SCITT, witnessedWorkspace.readBytes(SCITT)))).text).toMatch(
      /^Cannot check[\s\S]*requires 1 witness/,
    );
    const bundle = createUpload(BUNDLE, await (await fetch(`${url}/bundle`)).arrayBuffer());
    expect((await selectFiles(page, bundle)).text).toMatch(/^Verified[\s\S]*by 1 trusted witness/);
  });

  test("verifies a certified issuer without a network request", async () => {
    const [root, issuerWorkspace] = [await createCa(), await CliWorkspace.createForEvaluator(service)];
    const leaf = await createLeafCertificate(root, { dns: ["evals.example"] });
    issuerWorkspace.write("root.pem", `${new X509Certificate(root.der)}`);
    issuerWorkspace.write("chain.pem", leaf.chain.map((der) => new X509Certificate(der)).join(""));
    issuerWorkspace.write("leaf.jwk", JSON.stringify(leaf.jwk));
    await issuerWorkspace.runExpectingExit(
      0,
      "policy",
      "add-anchor",
      "root.pem",
      "https://*.example",
      "--keys",
      join(service.data, "keys"),
    );
    await issuerWorkspace.runExpectingExit(
      0,
      "register",
      MANIFEST_FILE,
      "--issuer",
      "https://evals.example",
      "--x5chain",
      "chain.pem",
      "--key",
      "leaf.jwk",
    );
    for (const url of [VERIFY_URL, VERIFIER_FILE_URL]) {
      const page = await openPage(url);
      const requests = recordRequests(page);
      await page.fill("#fingerprint", service.fingerprint);
      expect((await selectFiles(page, createUpload(SCITT, issuerWorkspace.readBytes(SCITT)))).text).toMatch(
        /^Verified[\s\S]*https:\/\/evals.example/,
      );
      expect(requests).toEqual([]);
    }
  });

  test("works offline as a single local file, and trusts no service by default", async () => {
    expect(await (await fetch(`${service.url}/verifier.html`)).text()).toBe(readFileSync("dist/verifier.html", "utf8"));
    const page = await openPage(VERIFIER_FILE_URL, { offline: true });
    const requests = recordRequests(page);
    expect((await selectFiles(page, MANIFEST_FILE, BUNDLE)).text).toContain("no service is trusted");
    await page.fill("#fingerprint", service.fingerprint);
    expect((await readResult(page)).text).toMatch(/^Verified[\s\S]*revision 2 of 2 \(operative\)/);
    expect((await selectFiles(page, MANIFEST_FILE, SCITT)).text).toMatch(/^Verified/);
    await expectAccessible(page);

    await page.setInputFiles("#trust", "vectors/trust.json");
    for (const name of ["full.scitt", "hash-only.scitt"]) {
      const files = ["example.prml.yaml", name].map((file) => createUpload(file, readFileSync(join("vectors", file))));
      expect((await selectFiles(page, ...files)).text).toMatch(/^Verified/);
    }
    expect(requests).toEqual([]);
  });

  test("requires a bare statement's mode as input, and never infers it", async () => {
    const issuerWorkspace = await CliWorkspace.createForEvaluator(service);
    await issuerWorkspace.runExpectingExit(0, "register", MANIFEST_FILE, "--hash-only", "--bare");
    const page = await openPage(VERIFY_URL);
    const { text } = await selectFiles(
      page,
      ...[MANIFEST_FILE, SCITT].map((name) => createUpload(name, issuerWorkspace.readBytes(name))),
    );
    expect(text).toContain("does not declare its mode");
    await page.check("#bare");
    expect((await readResult(page)).text).toMatch(/^Verified/);
  });

  test("checks PRE-GEN decisions and evidence under the user's key alone, with no request", async () => {
    const page = await openPage(VERIFY_URL);
    const requests = recordRequests(page);
    const verifyJson = async (value) => (await selectFiles(page, createUpload("it.json", JSON.stringify(value)))).text;
    const [decision, evidence] = [await createDecision(), await createEvidenceBundle()];
    expect(await verifyJson(evidence)).toContain("no PRE-GEN registry is trusted");
    await page.fill("#operator-keys", untrustedKey.hex);
    expect(await verifyJson(evidence)).toMatch(/^Not verified[\s\S]*is not pinned/);

    await page.fill("#operator-keys", `${untrustedKey.hex}\n${operator.hex}`);
    expect(await verifyJson(evidence)).toMatch(/^Verified PRE-GEN evidence: allow\n[\s\S]*no receipt from a log/);
    await expectAccessible(page);
    expect(await verifyJson(decision)).toMatch(/^Verified PRE-GEN decision: allow\n/);
    expect(await verifyJson(await createLicense())).toMatch(/^Verified PRE-GEN license\n/);
    expect(await verifyJson(await createDecision(DENIAL))).toMatch(
      /^Verified PRE-GEN decision: deny, which is not permission/,
    );
    expect(await verifyJson({ ...decision, model: "m2" })).toMatch(/^Not verified[\s\S]*signature does not verify/);
    const expired = await createDecision({ issued_at: NOW - 900, expires_at: NOW - 600 });
    expect(await verifyJson(expired)).toMatch(/^No verdict[\s\S]*not-current/);

    await page.setInputFiles("#directory", createUpload("directory.json", JSON.stringify(await createDirectory())));
    expect(await verifyJson(evidence)).toMatch(/^Cannot check[\s\S]*not a trusted steward key/);
    expect(requests).toEqual([]);
  });

  describeConformance("PRML vectors", (resolvePath) => {
    test.each(["v0.1", "v0.1-draft-edition", "v0.2", "edge", "reject", "early-candidates"])("%s", async (suite) => {
      const vectors = JSON.parse(readFileSync(resolvePath("vectors", "prml", `${suite}.json`), "utf8"));
      const page = await openPage(VERIFY_URL);
      expect(vectors.length).toBeGreaterThan(0);
      for (const { id, format, input, sha256, reject } of vectors) {
        await page.dispatchEvent("#clear", "click");
        await page.setInputFiles("#files", createUpload(`vector.${format}`, input));
        const text = await page.innerText("#result[aria-busy=false]");
        expect(text, id).toContain(reject === null ? sha256 : `vector.${format}`);
        expect(text.startsWith("Nothing was verified"), id).toBe(reject !== null);
      }
    });
  });
});
