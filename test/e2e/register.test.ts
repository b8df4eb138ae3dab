import { createHash, createPublicKey, generateKeyPairSync } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parseManifestText } from "../../profiles/prml/manifest/fixtures.ts";
import { parseStatement } from "../../src/core/scitt/statement.ts";
import { CliWorkspace, createClaimYaml, getStepOutcomes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { describeConformance } from "../support/conformance.ts";
import { dropNextPostResponse, startRecordingProxy } from "../support/proxy.ts";
import { spawnService } from "../support/service.ts";
import { flipBit } from "../support/statements.ts";

const service = await spawnService(undefined, "--rate-limit", "off");
const SCITT = `${MANIFEST_FILE}.scitt`;

describeConformance("a third-party manifest", (resolvePath) => {
  test("registers, verifies offline, and stops verifying when its threshold changes", async () => {
    const text = readFileSync(resolvePath("samples/manifests/acceptance-C1.prml.yaml"), "utf8");
    const workspace = await CliWorkspace.createForEvaluator(service, text);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    workspace.env.BEFOREHAND_SERVICE = "http://127.0.0.1:1";
    expect(await workspace.runJson(0, "verify", MANIFEST_FILE)).toMatchObject({
      digest: "5ce3c9c3484d8db1ffbc67dc4f3958c9a88009a0ae92ce51e045ea6b70258bc3",
    });
    workspace.write(MANIFEST_FILE, text.replace(/threshold: .*/, "threshold: 0.123"));
    expect(await workspace.runExpectingExit(3, "verify", MANIFEST_FILE)).toContain("-> 0.123");
  });
});

describe.concurrent("register and verify", () => {
  test.for(["Ed25519", "P-256"])("a claim signed with %s passes the seven steps", async (keyType) => {
    const workspace = await CliWorkspace.createForEvaluator(service, createClaimYaml(), keyType);
    const before = Date.now();
    const { digest, index } = await workspace.runJson(0, "register", MANIFEST_FILE);
    const result = await workspace.runJson(0, "verify", MANIFEST_FILE, "--issuer", workspace.iss, "--offline");
    expect(result).toMatchObject({ iss: workspace.iss, digest, index, mode: "full", findings: [], history: null });
    expect(getStepOutcomes(result)).toEqual(["ok", "ok", "ok", "ok", "ok", "not-checked", "ok"]);
    expect(Date.parse(result.registeredNoLaterThan)).toBeGreaterThanOrEqual(before);
    expect(await workspace.runExpectingExit(0, "hash", MANIFEST_FILE)).toBe(`${digest}\n`);
    const { stdout } = await workspace.run("hash", MANIFEST_FILE, "--canonical");
    expect(createHash("sha256").update(stdout).digest("hex")).toBe(digest);
    // The statement contains its manifest, so no other file is needed.
    expect(await workspace.runJson(0, "verify", SCITT)).toMatchObject({ digest });
  });

  test.for(["Ed25519", "P-256"])("a lost response and a second run create one entry (%s)", async (keyType) => {
    const proxy = await startRecordingProxy(service);
    const workspace = await CliWorkspace.createForEvaluator(proxy, createClaimYaml(), keyType);
    dropNextPostResponse(proxy);
    await workspace.runExpectingExit(1, "register", MANIFEST_FILE);
    expect(workspace.has(SCITT)).toBe(false);
    expect(await workspace.runJson(0, "register", MANIFEST_FILE)).toMatchObject({ repeated: true });
    expect(proxy.requests.filter(({ method }) => method === "POST")).toHaveLength(1);
    await workspace.runExpectingExit(0, "verify", MANIFEST_FILE);
  });

  test("invalid evidence exits 3 at the failing step, and nothing is claimed", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    const getFailingStep = async (...args) => {
      const result = await workspace.runJson(3, "verify", ...args);
      expect(result).toMatchObject({ iss: null, registeredNoLaterThan: null, verdict: null });
      expect(result.steps).toHaveLength(7);
      return getStepOutcomes(result).indexOf(result.inconclusive ? "not-checked" : "failed") + 1;
    };
    const statement = workspace.readBytes(SCITT);
    workspace.write("flipped.scitt", flipBit(statement, statement.length - 1));
    workspace.write("short.scitt", statement.subarray(0, 100));
    workspace.write("unregistered.cose", parseStatement(statement).bytes);
    workspace.write("other.yaml", createClaimYaml());
    workspace.write("nobody.json", '{"version": 1, "services": []}');

    for (const name of ["flipped.scitt", "short.scitt", "unregistered.cose"])
      expect(await getFailingStep(name)).toBe(1);
    expect(await getFailingStep(MANIFEST_FILE, "--trust", "nobody.json")).toBe(1);
    expect(await getFailingStep(MANIFEST_FILE, "--fingerprint", "ab".repeat(32))).toBe(1);
    expect(await getFailingStep(MANIFEST_FILE, "--issuer", "did:key:z6MkSomeoneElse")).toBe(1);
    expect(await getFailingStep(MANIFEST_FILE, "--mode", "hash-only")).toBe(2);
    expect(await getFailingStep("other.yaml", "--evidence", SCITT)).toBe(3);
    workspace.edit("0.75", "0.7");
    expect(await getFailingStep(MANIFEST_FILE, "--observed", "0.9")).toBe(5);
  });

  test("verify --offline opens no socket, and verify pins nothing", async () => {
    const proxy = await startRecordingProxy(service);
    const workspace = await CliWorkspace.createForEvaluator(proxy);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    proxy.requests.length = 0;
    expect(await workspace.runExpectingExit(0, "verify", MANIFEST_FILE, "--offline")).toContain(
      "later revisions not checked",
    );
    expect(proxy.requests).toEqual([]);

    const thirdParty = await workspace.copy([MANIFEST_FILE, SCITT]);
    expect(await thirdParty.runExpectingExit(3, "verify", MANIFEST_FILE)).toContain("trust add");
    await thirdParty.runExpectingExit(3, "verify", MANIFEST_FILE, "--online");
    await thirdParty.runExpectingExit(0, "verify", MANIFEST_FILE, "--fingerprint", service.fingerprint);
    expect(thirdParty.has("home")).toBe(false);
  });

  test("a bare sealed statement's mode must be supplied by the caller", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--bare", "--hash-only");
    expect([...parseStatement(workspace.readBytes(SCITT)).message.protected.keys()].sort()).toEqual([1, 15, 4]);
    expect(await workspace.runExpectingExit(2, "verify", MANIFEST_FILE)).toContain("--mode");
    await workspace.runExpectingExit(0, "verify", MANIFEST_FILE, "--mode", "hash-only");
    await workspace.runExpectingExit(3, "verify", MANIFEST_FILE, "--mode", "full");
  });

  test("invalid input is rejected before anything is sent", async () => {
    const proxy = await startRecordingProxy(service);
    const workspace = await CliWorkspace.createForEvaluator(
      proxy,
      createClaimYaml("created_at: '2999-01-01T00:00:00Z'"),
    );
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("in the future");
    workspace.write(MANIFEST_FILE, createClaimYaml("created_at: '2026-01-01T00:00:00+01:00'"));
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain(`${MANIFEST_FILE}:3: created_at`);
    workspace.write(MANIFEST_FILE, createClaimYaml(`prior_hash: ${"ab".repeat(32)}`));
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("no receipt");
    workspace.write(MANIFEST_FILE, createClaimYaml("comparator: >=", "treshold: 1"));
    expect((await workspace.runJson(2, "register", MANIFEST_FILE)).error.problems.length).toBeGreaterThan(1);
    expect(proxy.requests.filter(({ method }) => method === "POST")).toEqual([]);
    expect(workspace.list()).toEqual([MANIFEST_FILE, "home"]);
  });

  test("a dry run shows what would be public, and has no side effects", async () => {
    const proxy = await startRecordingProxy(service);
    const workspace = await CliWorkspace.createForEvaluator(proxy);
    const [full, sealed] = [
      await workspace.runJson(0, "register", MANIFEST_FILE, "--dry-run"),
      await workspace.runJson(0, "sign", MANIFEST_FILE, "--dry-run", "--hash-only", "--no-salt"),
    ];
    expect(sealed.public.payload).toEqual({ octets: 32, hex: full.digest });
    expect([proxy.requests, workspace.list(), workspace.list("home")]).toEqual([
      [],
      [MANIFEST_FILE, "home"],
      ["key.jwk"],
    ]);

    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    const sent = await workspace.runJson(0, "inspect", SCITT);
    expect(sent.payload).toEqual(full.public.payload);
    const { "alg (1)": _alg, "kid (4)": _kid, "claims (15)": claims, ...rest } = sent.protected;
    expect([rest, claims]).toEqual([full.public.header, { "iss (1)": full.public.iss, "sub (2)": full.public.sub }]);
    expect(sent.receipts).toMatchObject([{ holds: true }]);
  });

  test("strings that look like numbers stay strings after a round trip through the service", async () => {
    const text = createClaimYaml("  id: '0019'", "seed: 9007199254740993", "code: {id: '4471e02'}");
    const workspace = await CliWorkspace.createForEvaluator(service, text);
    const { digest } = await workspace.runJson(0, "register", MANIFEST_FILE);
    for (const file of [MANIFEST_FILE, SCITT, `${MANIFEST_FILE}.archive/${digest}.prml.yaml`]) {
      expect(await workspace.runJson(0, "verify", file)).toMatchObject({ digest });
    }
    expect(await workspace.runExpectingExit(0, "inspect", SCITT)).toContain("seed: 9007199254740993");
    workspace.write("odd.yaml", createClaimYaml("code: {id: 12e4567}"));
    expect(await workspace.runExpectingExit(2, "hash", "odd.yaml")).toMatch(/quote/);
  });

  test("a sidecar is checked under each of its file names and in any saved form", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    const { digest, sub } = await workspace.runJson(0, "register", MANIFEST_FILE);
    for (const name of [`${sub}.prml.sha256`, "claim.prml.prml.sha256", "claim.prml.sha256"]) {
      workspace.write(name, "0".repeat(64));
      expect(await workspace.runExpectingExit(3, "verify", MANIFEST_FILE)).toContain(name);
      workspace.write(name, `\uFEFF${digest.toUpperCase()}  ${MANIFEST_FILE}\r\n`);
    }
    await workspace.runExpectingExit(0, "verify", MANIFEST_FILE);
  });
});

describe.concurrent("keys and trust", () => {
  test("a key is private, never overwritten, and never generated non-interactively", async () => {
    const workspace = new CliWorkspace(service);
    workspace.write(MANIFEST_FILE, createClaimYaml());
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("keygen");
    const { iss } = await workspace.runJson(0, "keygen");
    const key = workspace.read("home/key.jwk");
    expect(statSync(workspace.resolvePath("home/key.jwk")).mode & 0o777).toBe(0o600);
    await workspace.runExpectingExit(2, "keygen");
    expect(workspace.read("home/key.jwk")).toBe(key);
    expect(await workspace.runJson(0, "register", MANIFEST_FILE)).toMatchObject({ iss });
  });

  test("the environment variable may contain the key itself, and a malformed key is not echoed", async () => {
    const pem = generateKeyPairSync("ed25519").privateKey.export({ format: "pem", type: "pkcs8" });
    const workspace = new CliWorkspace(service, { BEFOREHAND_KEY: pem });
    workspace.write(MANIFEST_FILE, createClaimYaml());
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    const secret = pem.split("\n")[1];
    for (const malformedKey of [pem.slice(0, -20), secret, `{"d": "${secret}"`]) {
      workspace.env.BEFOREHAND_KEY = malformedKey;
      expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).not.toContain(secret.slice(-20));
    }
  });

  test("a loopback service is pinned once with a notice, and a changed fingerprint is an error", async () => {
    const other = await spawnService();
    const target = { url: service.url };
    const proxy = await startRecordingProxy(target);
    const workspace = await CliWorkspace.createForEvaluator(proxy);
    await workspace.runExpectingExit(3, "register", MANIFEST_FILE, "--fingerprint", other.fingerprint);
    expect(await workspace.runExpectingExit(0, "register", MANIFEST_FILE)).toContain(service.fingerprint);
    expect(await workspace.runExpectingExit(0, "register", MANIFEST_FILE)).not.toContain("Pinned");

    target.url = other.url;
    expect(await workspace.runExpectingExit(3, "register", MANIFEST_FILE)).toContain("was pinned as");
    await workspace.runExpectingExit(3, "trust", "add", proxy.url);
    await workspace.runExpectingExit(0, "trust", "add", proxy.url, "--fingerprint", other.fingerprint);
    // Receipts from the first service still verify until that service is removed.
    await workspace.runExpectingExit(0, "verify", MANIFEST_FILE);
    await workspace.runExpectingExit(0, "trust", "remove", service.fingerprint);
    await workspace.runExpectingExit(3, "verify", MANIFEST_FILE);
    expect((await workspace.runJson(0, "trust", "list")).services).toMatchObject([{ fingerprint: other.fingerprint }]);
  });

  test("a remote service requires HTTPS", async () => {
    const workspace = await CliWorkspace.createForEvaluator({ url: "http://log.example" });
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("https");
  });

  test("a service can be trusted from a file of its keys, in each format", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    const downloadBytes = async (path) => Buffer.from(await (await fetch(service.url + path)).arrayBuffer());
    const { key: jwk } = JSON.parse(workspace.read("home/trust.json")).services[0].keys.find(
      (key) => key.purpose === "receipt",
    );
    const keyFiles = {
      "keys.cbor": await downloadBytes("/.well-known/scitt-keys"),
      "policy.scitt": await downloadBytes("/policy"),
      "key.jwk": JSON.stringify(jwk),
      "keys.json": JSON.stringify({ keys: [jwk] }),
      "key.pem": createPublicKey({ format: "jwk", key: jwk }).export({ format: "pem", type: "spki" }),
      "cr.pem": createPublicKey({ format: "jwk", key: jwk })
        .export({ format: "pem", type: "spki" })
        .replaceAll("\n", "\r"),
      "theirs.json": workspace.read("home/trust.json"),
    };
    for (const [name, content] of Object.entries(keyFiles)) {
      workspace.write(name, content);
      await workspace.runExpectingExit(0, "trust", "add", name, "--trust", `${name}.trust`);
      await workspace.runExpectingExit(0, "verify", MANIFEST_FILE, "--trust", `${name}.trust`);
    }
    await workspace.runExpectingExit(2, "trust", "add", MANIFEST_FILE);
  });

  test("a fingerprint does not authenticate the keys that a trust file lists under it", async () => {
    const replacementService = await spawnService();
    const workspace = await CliWorkspace.createForEvaluator(replacementService);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    workspace.write(
      "forged.json",
      workspace.read("home/trust.json").replace(replacementService.fingerprint, service.fingerprint),
    );
    const auditor = await workspace.copy([MANIFEST_FILE, `${MANIFEST_FILE}.scitt`, "forged.json"]);
    await auditor.runExpectingExit(0, "trust", "add", "forged.json", "--fingerprint", service.fingerprint);
    expect(await auditor.runExpectingExit(3, "verify", MANIFEST_FILE)).toContain(
      `not trusted (it claims the fingerprint ${replacementService.fingerprint})`,
    );

    const verifyArgs = ["verify", MANIFEST_FILE, "--trust", "forged.json", "--fingerprint", service.fingerprint];
    expect(await auditor.runExpectingExit(3, ...verifyArgs)).toContain("not trusted");
    const [{ keys }] = JSON.parse(workspace.read("home/trust.json")).services;
    const { d: _secret, ...key } = JSON.parse(readFileSync(join(service.data, "keys/root.jwk"), "utf8"));
    auditor.write(
      "forged.json",
      JSON.stringify({ version: 1, services: [{ keys: [{ purpose: "receipt", key }, ...keys] }] }),
    );
    expect(await auditor.runExpectingExit(3, ...verifyArgs)).toContain("not trusted");
    await workspace.runExpectingExit(
      0,
      "verify",
      MANIFEST_FILE,
      "--trust",
      "home/trust.json",
      "--fingerprint",
      replacementService.fingerprint,
    );
  });
});

describe.concurrent("the command line", () => {
  test("names the cause of common user errors", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    workspace.write("notes.txt", "hello");
    const initCommand = "init new.yaml --metric accuracy --comparator";
    for (const [command, cause] of Object.entries({
      [`${initCommand} --threshold 1 --dataset notes.txt`]: "Put the comparator in quotes",
      [`${initCommand} > --threshold 1 --dataset .`]: "would be inside its own dataset",
      [`register ${MANIFEST_FILE}.scitt`]: "is a statement; give the manifest",
      [`submit ${MANIFEST_FILE}`]: "beforehand sign FILE",
      "register notes.txt": "needs --content-type and --sub",
      "keygen --key new.jwk": "specify the new key's path with --out",
      [`trust add ${service.fingerprint}`]: "a fingerprint follows --fingerprint",
      [`history --iss ${workspace.iss.slice(0, -1)}`]: "is not the did:key",
      "policy enrol https://a|b home/key.jwk": "is not a name or a URI",
      "policy compromise-key https://evals.example --all": "--since",
    })) {
      expect(await workspace.runExpectingExit(2, ...command.split(" "))).toContain(cause);
    }
    expect(await workspace.runExpectingExit(0, "submit", `${MANIFEST_FILE}.scitt`)).toContain("1 already registered");
  });

  test("init writes a manifest that registers, and never overwrites one", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    workspace.write("data/a.jsonl", "1\n");
    const criteriaFlags = ["--metric", "f1", "--comparator", "<", "--threshold", "3e-5", "--dataset", "data"];
    for (const name of ["new.prml.yaml", "new.json"]) {
      await workspace.runExpectingExit(0, "init", name, ...criteriaFlags);
      await workspace.runExpectingExit(0, "register", name);
      await workspace.runExpectingExit(0, "verify", name, "--dataset", "data", "--observed", "0");
      await workspace.runExpectingExit(2, "init", name, ...criteriaFlags);
    }
  });

  test("init sets the model, sample count, selectors and notes, and sets a seed only on request", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    workspace.write("rows.csv", 'question,answer\n"a\nb",1\nc,2\n');
    const criteria = ["--metric", "f1", "--comparator", ">", "--threshold", "0.5", "--dataset", "rows.csv"];
    const args = ["inspect_task=2024", "shots=5", "rate=3e-5", "commit=4471e02"].flatMap((arg) => [
      "--metric-arg",
      arg,
    ]);
    for (const name of ["new.yaml", "new.json"]) {
      await workspace.runExpectingExit(
        0,
        "init",
        name,
        ...criteria,
        ...args,
        "--model",
        "openai/gpt-5",
        "--notes",
        "a: 'b' # c",
      );
      expect(Object.fromEntries(parseManifestText(workspace.read(name), name).fields)).toMatchObject({
        seed: null,
        notes: "a: 'b' # c",
        model: new Map([["id", "openai/gpt-5"]]),
        metric_args: new Map(
          Object.entries({ inspect_task: "2024", shots: 5n, rate: 3e-5, commit: "4471e02", sample_count: 2n }),
        ),
      });
      await workspace.runExpectingExit(0, "register", name);
    }
    expect(await workspace.runJson(0, "init", "a.yaml", ...criteria, "--samples", "1")).toMatchObject({
      sampleCount: 1,
    });
    expect(await workspace.runJson(0, "init", "b.yaml", ...criteria, "--no-samples")).toMatchObject({
      sampleCount: null,
    });
    expect(
      await workspace.runExpectingExit(2, "init", "c.yaml", ...criteria, "--metric-arg", "inspect_tsk=a"),
    ).toContain("did you mean");
    workspace.write("rows.csv", "1,2\n3,4\n");
    expect(await workspace.runJson(0, "init", "c.yaml", ...criteria)).toMatchObject({
      sampleCount: null,
      notes: [expect.stringContaining("ambiguous")],
    });
  });

  test.for([
    [],
    ["nonsense"],
    ["verify"],
    ["verify", "absent.yaml"],
    ["verify", MANIFEST_FILE],
    ["history"],
    ["verify", MANIFEST_FILE, "--issuer", ""],
  ])("%j is a usage error", async (args) => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    expect((await workspace.runJson(2, ...args)).error.code).toBe("usage");
  });

  test("an outage exits 1", async () => {
    const stoppedService = await spawnService();
    const workspace = await CliWorkspace.createForEvaluator(stoppedService);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    await stoppedService.stop();
    for (const args of [
      ["register", MANIFEST_FILE],
      ["verify", MANIFEST_FILE, "--online"],
      ["history", MANIFEST_FILE],
    ])
      expect(await workspace.runExpectingExit(1, ...args)).toContain("start a service with");
  });

  test("the demo runs to completion and leaves no files", async () => {
    const workspace = new CliWorkspace();
    const text = await workspace.runExpectingExit(0, "demo");
    expect(text.match(/^(FAIL|NOT VERIFIED|PASS)\b/gm)).toEqual(["FAIL", "NOT VERIFIED", "PASS"]);
    expect(workspace.list()).toEqual([]);
  });
});

describe.concurrent("the profile's requirements", () => {
  test("a manifest saved with different formatting still verifies", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    const { digest } = await workspace.runJson(0, "register", MANIFEST_FILE);
    workspace.write(MANIFEST_FILE, `\ufeff# saved on Windows\n${workspace.read()}`.replaceAll("\n", "\r\n"));
    expect((await workspace.runJson(0, "verify", MANIFEST_FILE)).digest).toBe(digest);
  });

  test("producer and a back-dated created_at are reported as unauthenticated", async () => {
    const workspace = await CliWorkspace.createForEvaluator(
      service,
      createClaimYaml('created_at: "2001-02-03T04:05:06Z"'),
    );
    const startedAt = Date.now();
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    const { iss, findings, notes, registeredNoLaterThan } = await workspace.runJson(
      0,
      "verify",
      MANIFEST_FILE,
      "--online",
    );
    expect({ iss, findings, notes }).toEqual({ iss: workspace.iss, findings: [], notes: [] });
    expect(Date.parse(registeredNoLaterThan)).toBeGreaterThanOrEqual(startedAt);
    expect(workspace.read()).toContain("lab.example");
    await workspace.runExpectingExit(3, "verify", MANIFEST_FILE, "--issuer", "lab.example");
  });
});
