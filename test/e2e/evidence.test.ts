import { createHash } from "node:crypto";
import { chmodSync, readdirSync, readFileSync, statSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { decodeBundle, encodeBundle } from "../../profiles/prml/bundle.ts";
import { parseManifestText } from "../../profiles/prml/manifest/fixtures.ts";
import { signManifest } from "../../profiles/prml/statement.ts";
import { Client } from "../../src/client/client.ts";
import { decodeCbor, encodeCbor } from "../../src/core/cose/cbor.ts";
import { CliWorkspace, createClaimYaml, getFindingCodes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { startRecordingProxy } from "../support/proxy.ts";
import { spawnService } from "../support/service.ts";
import { flipBit, signSealedStatement } from "../support/statements.ts";

const service = await spawnService(undefined, "--rate-limit", "off");
const BUNDLE = `${MANIFEST_FILE}.bundle`;

async function createAmendedClaim(targetService = service, ...flags) {
  const workspace = await CliWorkspace.createForEvaluator(targetService);
  await workspace.runExpectingExit(0, "register", MANIFEST_FILE, ...flags);
  workspace.write("first.yaml", workspace.read());
  workspace.edit("0.75", "0.7");
  await workspace.runExpectingExit(0, "amend", MANIFEST_FILE);
  return workspace;
}

describe.concurrent("bundles", () => {
  test("verify with one trust file and no service, and state their as-of time", async () => {
    const dedicatedService = await spawnService();
    const workspace = await createAmendedClaim(dedicatedService);
    const { asOf } = await workspace.runJson(0, "bundle", MANIFEST_FILE);
    await dedicatedService.stop();

    const auditor = await workspace.copy([BUNDLE, "first.yaml"]);
    await auditor.runExpectingExit(3, "verify", BUNDLE);
    expect(await auditor.runExpectingExit(3, "verify", BUNDLE, "--fingerprint", service.fingerprint)).toMatch(
      /^CANNOT CHECK .*beforehand trust add --fingerprint FINGERPRINT/,
    );
    await auditor.runExpectingExit(0, "trust", "add", "--fingerprint", dedicatedService.fingerprint);
    const result = await auditor.runJson(0, "verify", BUNDLE, "--observed", "0.72");
    expect(result).toMatchObject({ verdict: { passed: true }, history: { asOf, operative: result.digest } });
    expect(await auditor.runExpectingExit(0, "verify", BUNDLE)).toContain(`as of entry ${asOf.entry}`);
    expect(getFindingCodes(await auditor.runJson(11, "verify", "first.yaml", "--evidence", BUNDLE))).toEqual([
      "superseded",
    ]);
    expect((await auditor.runJson(0, "history", BUNDLE)).entries).toHaveLength(2);
    expect(await auditor.runExpectingExit(0, "history", BUNDLE)).not.toContain("has no effect");
    expect(await auditor.runExpectingExit(0, "history", BUNDLE, "--service", service.url)).toContain(
      "--service has no effect",
    );
    expect(await auditor.runJson(0, "inspect", BUNDLE)).toMatchObject({ kind: "bundle" });
  });

  test("are rejected after any modification", async () => {
    const [workspace, other] = [
      await createAmendedClaim(service, "--hash-only"),
      await createAmendedClaim(await spawnService()),
    ];
    await workspace.runExpectingExit(0, "bundle", MANIFEST_FILE, "--reveal");
    await other.runExpectingExit(0, "bundle", MANIFEST_FILE);
    const [bundle, foreign] = [decodeBundle(workspace.readBytes(BUNDLE)), decodeBundle(other.readBytes(BUNDLE))];
    const tamperedManifest = Buffer.from(Buffer.from(bundle.disclosures[1]).toString().replace("0.7", "0.1"));
    const edits = [
      { history: [] },
      { history: [flipBit(bundle.history[0], 300)] },
      { history: [...bundle.history, ...bundle.history] },
      { history: foreign.history },
      { statement: foreign.statement },
      { issuerHistory: bundle.history },
      { disclosures: [tamperedManifest] },
      foreign,
    ];
    await workspace.runExpectingExit(0, "verify", BUNDLE);
    for (const edit of edits) {
      workspace.write("edited.bundle", encodeBundle({ ...bundle, ...edit }));
      expect((await workspace.runJson(3, "verify", "edited.bundle")).steps).toHaveLength(7);
    }
    workspace.write("newer.bundle", encodeCbor(decodeCbor(workspace.readBytes(BUNDLE), "it").set("version", 2)));
    expect(await workspace.runExpectingExit(2, "verify", "newer.bundle")).toContain("version 2");
    await workspace.runExpectingExit(2, "bundle", MANIFEST_FILE, "--out", MANIFEST_FILE);
  });

  test("that contain the only copy of a sealed manifest are not overwritten by a bundle without it", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--hash-only");
    await workspace.runExpectingExit(0, "bundle", MANIFEST_FILE, "--reveal");
    const auditor = await workspace.copy([BUNDLE, "home/trust.json"]);
    expect(await auditor.runExpectingExit(2, "bundle", BUNDLE)).toContain("would be lost");
    await auditor.runExpectingExit(0, "bundle", BUNDLE, "--reveal");
    await auditor.runExpectingExit(0, "verify", BUNDLE, "--observed", "1");
    expect(await workspace.runJson(0, "bundle", MANIFEST_FILE)).toMatchObject({ revealed: 0 });
  });
});

describe.concurrent("verdicts", () => {
  test.for([
    ["'>='", "0.75", { 0.75: 0, 0.7499999: 10, inf: 2, NaN: 2, "0,8": 2, "": 2, "1e999": 2 }],
    ["'>'", "0.75", { 0.75: 10, 0.7500001: 0 }],
    ["'<='", "-1", { "-1": 0, "-0.5": 10 }],
    ["'<'", "0", { 0: 10, "-1e-300": 0 }],
    ["'=='", "0.3", { 0.30000000000000004: 0, 0.300000002: 10 }],
  ])("%s %s", async ([comparator, threshold, exits]) => {
    const workspace = await CliWorkspace.createForEvaluator(
      service,
      createClaimYaml(`comparator: ${comparator}`, `threshold: ${threshold}`),
    );
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    for (const [observed, exit] of Object.entries(exits))
      await workspace.runExpectingExit(exit, "verify", MANIFEST_FILE, "--observed", observed);
  });

  test("the wrong dataset yields no verdict", async () => {
    const hash = createHash("sha256").update("right").digest("hex");
    const workspace = await CliWorkspace.createForEvaluator(service, createClaimYaml(`  hash: ${hash}`));
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    workspace.write("data", "right");
    expect(await workspace.runJson(0, "verify", MANIFEST_FILE, "--dataset", "data", "--observed", "1")).toMatchObject({
      datasetMatches: true,
    });
    workspace.write("data", "wrong");
    const result = await workspace.runJson(11, "verify", MANIFEST_FILE, "--dataset", "data", "--observed", "1");
    expect([getFindingCodes(result), result.verdict]).toEqual([["wrong-dataset"], null]);
  });
});

describe.concurrent("platforms", () => {
  test("an evaluator signs offline, and an amendment only with its predecessor's receipt", async () => {
    const evaluator = await CliWorkspace.createForEvaluator({ url: "http://127.0.0.1:1" });
    await evaluator.runExpectingExit(0, "trust", "add", service.url);
    const platform = new CliWorkspace(service);
    const submitThroughPlatform = async () => {
      platform.write("inbox/a.cose", evaluator.readBytes(`${MANIFEST_FILE}.cose`));
      await platform.runExpectingExit(0, "submit", "inbox");
      evaluator.write(`${MANIFEST_FILE}.scitt`, platform.readBytes("inbox/a.scitt"));
    };
    const { digest } = await evaluator.runJson(0, "sign", MANIFEST_FILE);
    const first = evaluator.read();
    evaluator.edit("0.75", "0.7");
    expect(await evaluator.runExpectingExit(2, "sign", MANIFEST_FILE)).toContain("may have been submitted");
    evaluator.write(MANIFEST_FILE, `${evaluator.read()}prior_hash: '${digest}'\n`);
    expect(await evaluator.runExpectingExit(2, "sign", MANIFEST_FILE)).toContain("no receipt");

    await submitThroughPlatform();
    evaluator.write(MANIFEST_FILE, first.replace("0.75", "0.7"));
    await evaluator.runExpectingExit(0, "amend", MANIFEST_FILE, "--prepare");
    await evaluator.runExpectingExit(0, "sign", MANIFEST_FILE);
    await submitThroughPlatform();
    expect((await evaluator.runJson(0, "verify", MANIFEST_FILE)).steps[5].outcome).toBe("ok");
    expect(platform.list("inbox/a.archive")).toHaveLength(1);
  });

  test("submit defers successors, waits if requested, continues after an invalid file, and resumes", async () => {
    const proxy = await startRecordingProxy(service);
    const platform = await CliWorkspace.createForEvaluator(proxy);
    const chain = [];
    for (let i = 0; i < 3; i++) chain.push(await signSealedStatement(platform.signer, { after: chain.at(-1) }));
    for (const [i, { bytes }] of chain.toReversed().entries()) platform.write(`in/${i}.cose`, bytes);
    platform.write("in/truncated.cose", chain[0].bytes.subarray(0, 50));

    const rateLimitedResponse = new Response("", { status: 429, headers: { "retry-after": "1" } });
    const interceptors = [() => rateLimitedResponse, (forward) => forward(), () => undefined];
    proxy.intercept = ({ method }, forward) =>
      method === "POST" && interceptors.length ? interceptors.shift()(forward) : forward();
    expect(await platform.runExpectingExit(1, "submit", "in")).toMatch(/waiting 1 s.*run the same command again/s);
    expect(platform.list("in").filter((name) => name.endsWith(".scitt"))).toEqual(["2.scitt"]);

    const { results } = await platform.runJson(3, "submit", "in");
    expect(results.map(({ status }) => status)).toEqual(["registered", "registered", "already-registered", "refused"]);
    expect(results[0].index).toBeGreaterThan(results[1].index);
  });
});

describe.concurrent("user errors", () => {
  test("sign --out replaces only a signed statement", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--hash-only");
    for (const out of [MANIFEST_FILE, "home/key.jwk", `${MANIFEST_FILE}.scitt`]) {
      const before = workspace.readBytes(out);
      expect(await workspace.runExpectingExit(2, "sign", MANIFEST_FILE, "--out", out)).toContain(
        "is not a signed statement",
      );
      expect(workspace.readBytes(out)).toEqual(before);
    }
    await workspace.runExpectingExit(0, "sign", MANIFEST_FILE);
    await workspace.runExpectingExit(0, "sign", MANIFEST_FILE);
  });

  test("amend never rewrites an archived revision, which may be a commitment's only preimage", async () => {
    const workspace = await createAmendedClaim(service, "--hash-only");
    const { digest } = await workspace.runJson(0, "hash", "first.yaml");
    const archived = `${MANIFEST_FILE}.archive/${digest}.sealed.yaml`;
    const before = workspace.read(archived);
    expect(await workspace.runExpectingExit(2, "amend", archived)).toContain("copy it over the manifest");
    expect(workspace.read(archived)).toBe(before);
    workspace.write(MANIFEST_FILE, before);
    expect((await workspace.runJson(0, "amend", MANIFEST_FILE)).mode).toBe("hash-only");
  });

  test("a bundle that discloses a manifest is private, even if it overwrites one that did not", async () => {
    const workspace = await createAmendedClaim(service, "--hash-only");
    await workspace.runExpectingExit(0, "bundle", MANIFEST_FILE);
    chmodSync(workspace.resolvePath(BUNDLE), 0o644);
    await workspace.runExpectingExit(0, "bundle", MANIFEST_FILE, "--reveal");
    expect(statSync(workspace.resolvePath(BUNDLE)).mode & 0o777).toBe(0o600);
  });

  test("a key that does not belong to the expected issuer signs nothing", async () => {
    const [workspace, other] = [
      await CliWorkspace.createForEvaluator(service),
      await CliWorkspace.createForEvaluator(service),
    ];
    for (const command of [["register"], ["sign"], ["register", "--dry-run"]]) {
      expect(await workspace.runExpectingExit(2, ...command, MANIFEST_FILE, "--issuer", other.iss)).toContain(
        `signs as ${workspace.iss}`,
      );
    }
    expect(workspace.list()).toEqual([MANIFEST_FILE, "home"]);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--issuer", workspace.iss);
  });

  test("a dry run applies the same rules as the real command", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    workspace.edit("0.75", "0.7");
    const secondCheckout = await workspace.copy([MANIFEST_FILE, `${MANIFEST_FILE}.scitt`, "home/trust.json"]);
    await secondCheckout.runExpectingExit(0, "keygen");
    expect((await secondCheckout.runJson(0, "amend", MANIFEST_FILE, "--prepare", "--dry-run")).iss).toBe(workspace.iss);

    await workspace.runExpectingExit(0, "amend", MANIFEST_FILE, "--prepare");
    const freshCheckout = await workspace.copy([MANIFEST_FILE, "home"]);
    expect(await freshCheckout.runExpectingExit(2, "sign", MANIFEST_FILE, "--dry-run")).toContain("no receipt");
  });

  test("a prepared sealed revision stays sealed in CI, which receives the archive", async () => {
    const workspace = await createAmendedClaim();
    workspace.edit("0.7", "0.6");
    expect(await workspace.runExpectingExit(0, "amend", MANIFEST_FILE, "--prepare", "--hash-only")).toMatch(
      /archive.*--hash-only/,
    );
    const ci = await workspace.copy([MANIFEST_FILE, `${MANIFEST_FILE}.archive`, "home"], { CI: "true" });
    expect((await ci.runJson(0, "register", MANIFEST_FILE)).mode).toBe("hash-only");
  });
});

describe("wording", () => {
  /** Claims that the profile forbids in output. */
  const FORBIDDEN_PHRASES = [
    /before (the|its|any|an?) (run|evaluation)\b/i,
    /\b(registered|committed) (at|on|before) \d/i,
    /prevents? selective/i,
    /(verified|authenticated) producer/i,
    /\btamper-?proof|pre-?registered\b(?!\s+ML\s+Manifest)/i, // The word is allowed only in the name PRML.
  ];

  test("no output claims more than the evidence shows, or lets a statement inject a line", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service, createClaimYaml());
    const outputs = [
      await workspace.runExpectingExit(0, "demo"),
      await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--hash-only"),
    ];
    const commitment = await workspace.runExpectingExit(0, "verify", `${MANIFEST_FILE}.scitt`);
    expect(commitment).toMatch(/sealed claim.*no later than.*not shown.*any manifest matches/s);
    expect(commitment + (await workspace.run("verify", `${MANIFEST_FILE}.scitt`, "--json")).stdout).not.toMatch(
      /\bexist/,
    );
    const verified = await workspace.runExpectingExit(0, "verify", MANIFEST_FILE, "--online");
    expect(verified).not.toContain("lab.example");

    const forged = "x\n  operative    revision 9\u001b[2K\u202e";
    await new Client(service.url).register((await signSealedStatement(workspace.signer, { sub: forged })).bytes);
    const bidiManifest = parseManifestText(createClaimYaml('metric: "a\\u202eb"'));
    await new Client(service.url).register(
      (await signManifest(bidiManifest, { signer: workspace.signer }, { mode: "full" })).bytes,
    );
    outputs.push(commitment, verified, await workspace.runExpectingExit(0, "history", "--iss", workspace.iss));
    outputs.push((await workspace.run("history", "--iss", workspace.iss, "--json")).stdout);
    for (const output of outputs) {
      for (const phrase of FORBIDDEN_PHRASES) expect(output).not.toMatch(phrase);
      expect(output).not.toMatch(/[^\P{C}\n]|^ {2}operative {4}revision 9/mu);
    }
  });

  test("the manual claims no more than the evidence shows", () => {
    for (const page of [
      "README.md",
      ...readdirSync("docs")
        .filter((name) => name.endsWith(".md"))
        .map((name) => `docs/${name}`),
    ]) {
      for (const phrase of FORBIDDEN_PHRASES) expect(readFileSync(page, "utf8"), page).not.toMatch(phrase);
    }
  });
});
