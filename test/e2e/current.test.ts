import { describe, expect, test } from "vitest";
import { decodeBundle } from "../../profiles/prml/bundle.ts";
import { attachEarliestRegistration } from "../../profiles/prml/earliest-registration.ts";
import { verifyFile } from "../../profiles/prml/files/verify.ts";
import { verifyClaimFiles } from "../../src/apps/web/browser/claims.ts";
import { Client } from "../../src/client/client.ts";
import { parseStatement } from "../../src/core/scitt/statement.ts";
import { encodeTransparentStatement } from "../../src/core/scitt/transparent.ts";
import { readTrustFile } from "../../src/platform/trust-file.ts";
import { registerClaim } from "../support/claims.ts";
import { CliWorkspace, createClaimYaml, getFindingCodes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { startRecordingProxy } from "../support/proxy.ts";
import { spawnService } from "../support/service.ts";

const service = await spawnService(undefined, "--rate-limit", "off");
const secondService = await spawnService(undefined, "--rate-limit", "off");
const [EVIDENCE, BUNDLE] = [`${MANIFEST_FILE}.scitt`, `${MANIFEST_FILE}.bundle`];
const AS_OF_PATTERN = /^PASS .* as of \d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ$/m;

/** Creates a relying party with the first revision of a claim that was then amended to a higher threshold. */
async function createStaleCopy(target = service) {
  const evaluator = await CliWorkspace.createForEvaluator(target);
  await evaluator.runExpectingExit(0, "register", MANIFEST_FILE);
  await evaluator.runExpectingExit(0, "bundle", MANIFEST_FILE);
  const relyingParty = await evaluator.copy([MANIFEST_FILE, EVIDENCE, BUNDLE, "home/trust.json"]);
  delete relyingParty.env.BEFOREHAND_SERVICE;
  evaluator.edit("0.75", "0.99");
  await evaluator.runExpectingExit(0, "amend", MANIFEST_FILE);
  return { evaluator, relyingParty };
}

describe("verify is current by default", () => {
  test("a superseded manifest, statement or bundle does not pass, by command or library", async () => {
    const { evaluator, relyingParty } = await createStaleCopy();
    for (const file of [MANIFEST_FILE, EVIDENCE, BUNDLE]) {
      const result = await relyingParty.runJson(11, "verify", file, "--observed", "0.8");
      expect([getFindingCodes(result), result.current, result.verdict]).toEqual([["superseded"], true, null]);
    }
    await relyingParty.runExpectingExit(11, "verify", MANIFEST_FILE, "--online");
    const trust = await readTrustFile(relyingParty.resolvePath("home/trust.json"));
    expect((await verifyFile(relyingParty.resolvePath(MANIFEST_FILE), { trust, observed: 0.8 })).exit).toBe(11);
    expect(
      (await verifyFile(relyingParty.resolvePath(MANIFEST_FILE), { trust, observed: 0.8, offline: true })).exit,
    ).toBe(0);
    expect(await evaluator.runExpectingExit(0, "verify", MANIFEST_FILE, "--observed", "1")).not.toMatch(AS_OF_PATTERN);
  });

  test("an unregistered statement in FILE.scitt hides no amendment of the archived revision", async () => {
    const { evaluator, relyingParty } = await createStaleCopy();
    await evaluator.runExpectingExit(0, "sign", MANIFEST_FILE);
    relyingParty.write(`${MANIFEST_FILE}.archive/${"0".repeat(64)}.00000000.scitt`, relyingParty.readBytes(EVIDENCE));
    relyingParty.write(EVIDENCE, evaluator.readBytes(`${MANIFEST_FILE}.cose`));
    const result = await relyingParty.runJson(11, "verify", MANIFEST_FILE, "--observed", "0.8");
    expect([getFindingCodes(result), result.current, result.notes.length]).toEqual([["superseded"], true, 1]);
  });

  test("a receipt from a trusted service that has no URL hides no amendment at one that has", async () => {
    const evaluator = await CliWorkspace.createForEvaluator(service);
    const relyingParty = new CliWorkspace();
    for (const { url } of [service, secondService])
      await evaluator.runExpectingExit(0, "register", MANIFEST_FILE, "--service", url);
    relyingParty.write(EVIDENCE, evaluator.readBytes(EVIDENCE));
    evaluator.edit("0.75", "0.99");
    for (const [online, offline] of [
      [service, secondService],
      [secondService, service],
    ]) {
      await (await evaluator.copy([MANIFEST_FILE, "home"])).runExpectingExit(
        0,
        "amend",
        MANIFEST_FILE,
        "--service",
        online.url,
      );
      const verifier = await relyingParty.copy([EVIDENCE]);
      await verifier.runExpectingExit(0, "trust", "add", "--fingerprint", offline.fingerprint);
      await verifier.runExpectingExit(0, "trust", "add", online.url);
      expect(getFindingCodes(await verifier.runJson(11, "verify", EVIDENCE, "--observed", "0.8"))).toEqual([
        "superseded",
      ]);
    }
  });

  test("the browser verifier applies a bundle's history to its own claim only", async () => {
    const { evaluator, relyingParty } = await createStaleCopy();
    await evaluator.runExpectingExit(0, "bundle", MANIFEST_FILE);
    const other = await CliWorkspace.createForEvaluator(service);
    await other.runExpectingExit(0, "register", MANIFEST_FILE);
    const files = [
      { name: BUNDLE, bytes: evaluator.readBytes(BUNDLE) },
      { name: MANIFEST_FILE, bytes: relyingParty.readBytes(MANIFEST_FILE) },
      { name: "other.scitt", bytes: other.readBytes(EVIDENCE) },
    ];
    const results = await verifyClaimFiles(files, { trust: await readTrustFile(other.resolvePath("home/trust.json")) });
    expect(results.map(({ name, judgement }) => [name, judgement.exit])).toEqual([
      [MANIFEST_FILE, 11],
      ["other.scitt", 0],
    ]);
  });

  test("only a URL from the trust file or --service is contacted, and none with --offline", async () => {
    const proxy = await startRecordingProxy(service);
    const { relyingParty } = await createStaleCopy(proxy);
    proxy.requests.length = 0;
    for (const file of [MANIFEST_FILE, BUNDLE]) {
      expect(await relyingParty.runExpectingExit(0, "verify", file, "--observed", "0.8", "--offline")).toMatch(
        AS_OF_PATTERN,
      );
    }
    const thirdParty = await relyingParty.copy([BUNDLE], { BEFOREHAND_FINGERPRINT: service.fingerprint });
    expect(await thirdParty.runExpectingExit(0, "verify", BUNDLE, "--observed", "0.8")).toMatch(AS_OF_PATTERN);
    expect(proxy.requests).toEqual([]);
    await thirdParty.runExpectingExit(11, "verify", BUNDLE, "--service", proxy.url);
    await thirdParty.runExpectingExit(2, "verify", BUNDLE, "--offline", "--online");
  });

  test.for(
    Object.entries({
      "closes the connection": () => undefined,
      "never responds": () => new Promise(() => {}),
      "never responds to the history request": ({ url }, forward) =>
        url.startsWith("/history") ? new Promise(() => {}) : forward(),
      "sends a long Retry-After": () => new Response("", { status: 429, headers: { "retry-after": "60" } }),
      "needs a token": () => new Response("", { status: 401 }),
      "is a captive portal": () => new Response("<html>Sign in</html>"),
    }),
  )("if the service %s, the first line states the evidence's date", async ([, intercept]) => {
    const proxy = await startRecordingProxy(service);
    const evaluator = await CliWorkspace.createForEvaluator(proxy);
    await evaluator.runExpectingExit(0, "register", MANIFEST_FILE);
    proxy.intercept = intercept;
    const output = await evaluator.runExpectingExit(0, "verify", MANIFEST_FILE, "--observed", "0.8");
    expect(output.split("\n")[0]).toMatch(AS_OF_PATTERN);
    expect(output).toContain("the current history was not fetched");
  });

  test("--online makes an outage an error", async () => {
    const stoppedService = await spawnService();
    const { relyingParty } = await createStaleCopy(stoppedService);
    await stoppedService.stop();
    expect((await relyingParty.runJson(1, "verify", MANIFEST_FILE, "--online")).error.code).toBe("unavailable");
    expect(await relyingParty.runJson(0, "verify", MANIFEST_FILE)).toMatchObject({ current: false });
  });

  test("an unreachable URL beside a reachable one, or an outage after the history is read, hides no amendment", async () => {
    const [unreachableProxy, reachableProxy] = [await startRecordingProxy(service), await startRecordingProxy(service)];
    const { relyingParty } = await createStaleCopy(unreachableProxy);
    await relyingParty.runExpectingExit(0, "trust", "add", reachableProxy.url);
    unreachableProxy.intercept = () => new Promise(() => {});
    reachableProxy.intercept = ({ url }, forward) => (/^\/history\?iss=[^&]*$/.test(url) ? undefined : forward());
    const result = await relyingParty.runJson(11, "verify", MANIFEST_FILE);
    expect([getFindingCodes(result), result.related]).toEqual([["superseded"], null]);
    expect(result.notes).toEqual([expect.stringContaining("the issuer's current claims were not fetched")]);
  });

  test("a key that was later marked compromised is detected", async () => {
    const dedicatedService = await spawnService();
    const issuerWorkspace = await CliWorkspace.createForEvaluator(dedicatedService);
    const runPolicy = (...args) =>
      issuerWorkspace.runExpectingExit(0, "policy", ...args, "--keys", `${dedicatedService.data}/keys`);
    await runPolicy("enrol", "https://lab.example", "home/key.jwk");
    await issuerWorkspace.runExpectingExit(0, "register", MANIFEST_FILE, "--issuer", "https://lab.example");
    await runPolicy("compromise-key", "https://lab.example", "--all", "--since", "0");
    expect(getFindingCodes(await issuerWorkspace.runJson(11, "verify", MANIFEST_FILE, "--observed", "1"))).toEqual([
      "compromised-key",
    ]);
  });
});

describe.concurrent("the evidence must match the named file", () => {
  test.for([[[]], [["--offline"]]])(
    "evidence of another claim or revision does not verify a manifest %j",
    async ([flags]) => {
      const { evaluator, relyingParty } = await createStaleCopy();
      evaluator.write("other.yaml", createClaimYaml());
      await evaluator.runExpectingExit(0, "register", "other.yaml");
      const wrongClaim = await evaluator.runJson(
        3,
        "verify",
        MANIFEST_FILE,
        "--evidence",
        "other.yaml.scitt",
        ...flags,
      );
      expect([wrongClaim.steps[2].outcome, wrongClaim.inconclusive]).toEqual(["failed", null]);
      for (const older of [EVIDENCE, BUNDLE]) {
        const output = await evaluator.runExpectingExit(
          3,
          "verify",
          MANIFEST_FILE,
          "--evidence",
          relyingParty.resolvePath(older),
          ...flags,
        );
        expect(output).toMatch(/^CANNOT CHECK .* does not contain revision/);
      }
      evaluator.write(EVIDENCE, evaluator.readBytes("other.yaml.scitt"));
      await evaluator.runExpectingExit(3, "verify", MANIFEST_FILE, ...flags);
    },
  );

  test("a bundle that is older than the local receipt cannot be checked offline", async () => {
    const { evaluator, relyingParty } = await createStaleCopy();
    evaluator.write(MANIFEST_FILE, relyingParty.read());
    const args = ["verify", MANIFEST_FILE, "--evidence", BUNDLE];
    expect(await evaluator.runExpectingExit(3, ...args, "--offline")).toMatch(/^CANNOT CHECK .* use a newer bundle/);
    expect(getFindingCodes(await evaluator.runJson(11, ...args))).toEqual(["superseded"]);
  });

  test("an option is applied, rejected or reported, and never ignored", async () => {
    const { evaluator } = await createStaleCopy();
    const { iss } = await CliWorkspace.createForEvaluator(service);
    await evaluator.runExpectingExit(0, "history", BUNDLE, "--iss", evaluator.iss);
    for (const option of ["--iss", "--issuer"]) {
      expect(await evaluator.runExpectingExit(3, "history", BUNDLE, option, iss)).toContain(`not by "${iss}"`);
    }
    expect((await evaluator.runJson(0, "verify", BUNDLE, "--offline", "--no-related")).related).toBeNull();
    for (const args of [
      ["inspect", BUNDLE, "--issuer", iss],
      ["audit", service.url, "--issuer", iss],
      ["audit", service.url, "--database-url", "postgres://127.0.0.1:1/log"],
      ["history", "--iss", iss, "--no-related"],
      ["pregen", "provider", "list", "--fingerprint", service.fingerprint],
      ["policy", "did-key", "off", "--keys", `${service.data}/keys`, "--fingerprint", "0".repeat(64)],
      ["trust", "add", service.url, "--issuer", "lab"],
      ["trust", "remove", service.url, "--issuer", "lab"],
    ]) {
      expect((await evaluator.runJson(2, ...args)).error.code).toBe("usage");
    }
    const { stderr } = await evaluator.run("hash", MANIFEST_FILE, "--service", service.url);
    expect(stderr).toBe("warning: --service has no effect on `beforehand hash`\n");
    expect((await evaluator.run("hash", MANIFEST_FILE)).stderr).toBe("");
  });
});

describe.concurrent("related claims", () => {
  test("are found by dataset hash, dataset id or model, counted on the second line, and bundled by default", async () => {
    const evaluator = await CliWorkspace.createForEvaluator(service);
    const dataset = { id: "questions.jsonl", hash: "a1".repeat(32) };
    const unrelated = { dataset: { id: "other", hash: "b2".repeat(32) } };
    const { manifest } = await registerClaim(service, evaluator.signer, { dataset, model: { id: "acme/aurora-2" } });
    evaluator.write(MANIFEST_FILE, manifest.canonical);
    await evaluator.runExpectingExit(0, "register", MANIFEST_FILE);
    for (const fields of [
      { threshold: 0.1, dataset, metric: "Accuracy" },
      { threshold: 0.2, dataset: { ...unrelated.dataset, id: "Questions.JSONL " } },
      { threshold: 0.3, dataset: { ...dataset, id: "renamed" } },
      { threshold: 0.4, ...unrelated, model: { id: "Aurora-2" } },
      { threshold: 0.5, ...unrelated, metric_args: { inspect_model: "acme/aurora-2" } },
      { threshold: 0.6, ...unrelated, model: { id: "acme/aurora-3" } },
      { threshold: 0.7, dataset, mode: "hash-only" },
    ]) {
      await registerClaim(service, evaluator.signer, fields);
    }
    const claims = [0.1, 0.2, 0.3, 0.4, 0.5].map((threshold) => ({ threshold }));
    const related = { claims, sealed: 1, total: 7 };
    expect(await evaluator.runJson(0, "history", MANIFEST_FILE)).toMatchObject({ related });
    expect((await evaluator.runExpectingExit(0, "verify", MANIFEST_FILE)).split("\n")[1]).toBe(
      "  same issuer  7 other claims: 5 on this dataset or model, 1 sealed",
    );
    await evaluator.runExpectingExit(0, "bundle", MANIFEST_FILE);
    expect(await evaluator.runJson(0, "verify", BUNDLE, "--offline")).toMatchObject({ related });
    await evaluator.runExpectingExit(0, "bundle", MANIFEST_FILE, "--no-related");
    expect(decodeBundle(evaluator.readBytes(BUNDLE)).issuerHistory).toEqual([]);
    expect((await evaluator.runExpectingExit(0, "verify", BUNDLE, "--offline")).split("\n")[1]).toContain(
      "not checked",
    );
  });
});

describe.concurrent("honest issuers", () => {
  test("one sealed claim causes no finding in the issuer's history", async () => {
    const evaluator = await CliWorkspace.createForEvaluator(service);
    await registerClaim(service, evaluator.signer, { mode: "hash-only" });
    await evaluator.runExpectingExit(0, "trust", "add", service.url);
    expect(await evaluator.runExpectingExit(0, "history", "--iss", evaluator.iss)).not.toContain("unknown");
    expect(await evaluator.runExpectingExit(0, "history", "--iss", evaluator.iss, "--sub", "absent")).toContain(
      "No claim",
    );
  });

  test("a name that never signed has no history, and is not reported as clean", async () => {
    const workspace = new CliWorkspace(service, { BEFOREHAND_FINGERPRINT: service.fingerprint });
    expect(await workspace.runExpectingExit(0, "history", "--iss", "Acme AI")).toContain(
      '"Acme AI" has never signed anything',
    );
    expect(await workspace.runJson(0, "history", "--iss", "Acme AI", "--sub", "x")).toMatchObject({
      issuerKnown: false,
    });
  });

  test("a revealed statement is dated by its embedded sealed statement, if that statement verifies", async () => {
    const evaluator = await CliWorkspace.createForEvaluator(service);
    const client = new Client(service.url);
    const sealed = await registerClaim(service, evaluator.signer, { mode: "hash-only" });
    const revealed = await registerClaim(service, evaluator.signer, { claim_id: sealed.manifest.claimId });
    const [earliest, statement] = await Promise.all(
      [sealed, revealed].map(async ({ index }) => parseStatement(await client.getTransparentStatement(`${index}`))),
    );
    await evaluator.runExpectingExit(0, "trust", "add", service.url);
    for (const [attached, { index }] of [
      [earliest, sealed],
      [sealed.statement, revealed],
    ]) {
      evaluator.write(EVIDENCE, encodeTransparentStatement(attachEarliestRegistration(statement, attached)));
      expect(await evaluator.runJson(0, "verify", EVIDENCE, "--offline")).toMatchObject({ index });
    }
  });
});
