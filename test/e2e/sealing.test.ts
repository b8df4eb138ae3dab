import { execFileSync } from "node:child_process";
import { cpSync } from "node:fs";
import { dirname } from "node:path";
import { describe, expect, test } from "vitest";
import { getEarliestRegistration } from "../../profiles/prml/earliest-registration.ts";
import { readManifest, registerManifest, sealManifest, signManifest } from "../../profiles/prml/index.ts";
import { parseManifestText } from "../../profiles/prml/manifest/fixtures.ts";
import { getSalt } from "../../profiles/prml/manifest/salt.ts";
import { parseStatement } from "../../src/core/scitt/statement.ts";
import { Client, Connection } from "../../src/index.ts";
import { encodeUtf8, toHex } from "../../src/util/bytes.ts";
import { CliWorkspace, createClaimYaml, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { dropNextPostResponse, startRecordingProxy } from "../support/proxy.ts";
import { spawnService } from "../support/service.ts";

const service = await spawnService(undefined, "--rate-limit", "off");
const secondService = await spawnService(undefined, "--rate-limit", "off");
const [SCITT, COSE, ARCHIVE] = [".scitt", ".cose", ".archive"].map((suffix) => MANIFEST_FILE + suffix);

const readSalt = (workspace) => getSalt(parseManifestText(workspace.read()));
const readEarliestRegistration = (workspace) => getEarliestRegistration(parseStatement(workspace.readBytes(SCITT)));
const openConnection = () => Connection.open(new Client(service.url), { fingerprint: service.fingerprint });

async function registerSealedClaim(target = service) {
  const workspace = await CliWorkspace.createForEvaluator(target);
  return Object.assign(workspace, { first: await workspace.runJson(0, "register", MANIFEST_FILE, "--hash-only") });
}

describe.concurrent("a salt", () => {
  test.for([
    { flags: [], recovered: [] },
    { flags: ["--no-salt"], recovered: [0.75] },
  ])("with $flags, enumerating thresholds recovers $recovered", async ({ flags, recovered }) => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    const knownFields = workspace.read();
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--hash-only", ...flags);
    const publicDigest = toHex(parseStatement(workspace.readBytes(SCITT)).payload);
    const candidates = Array.from({ length: 101 }, (_, percent) => percent / 100);
    const matchesDigest = (threshold) =>
      parseManifestText(knownFields.replace("0.75", `${threshold}`)).digest === publicDigest;
    expect(candidates.filter(matchesDigest)).toEqual(recovered);
  });

  test("is written once, and keeps an isolated copy sealed at any service and under any key", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service, `# agreed on Tuesday\n${createClaimYaml()}`);
    const original = workspace.read();
    const { digest } = await workspace.runJson(0, "seal", MANIFEST_FILE);
    expect(workspace.read().replace(/metric_args:\n {2}beforehand_salt: [0-9a-f]{32}\n/, "")).toBe(original);
    expect(await workspace.runJson(0, "seal", MANIFEST_FILE)).toMatchObject({ digest, repeated: true });

    const thirdParty = await CliWorkspace.createForEvaluator(secondService, workspace.read());
    for (const command of [["register", "--dry-run"], ["sign", "--dry-run"], ["sign"], ["register"]]) {
      const copy = await thirdParty.copy([MANIFEST_FILE, "home"], { CI: "true" });
      const result = await copy.runJson(0, ...command, MANIFEST_FILE);
      expect(result).toMatchObject({ digest, mode: "hash-only", salted: true });
      expect(JSON.stringify(result)).not.toContain(readSalt(workspace));
    }
  });

  test("that was copied into another claim is rejected, until sealing replaces it", async () => {
    const workspace = await registerSealedClaim();
    workspace.write("copy.yaml", createClaimYaml(`metric_args: {beforehand_salt: ${readSalt(workspace)}}`));
    for (const command of [["register"], ["register", "--reveal"], ["sign"]]) {
      expect(await workspace.runExpectingExit(2, ...command, "copy.yaml")).toContain(
        `also the salt of claim ${workspace.first.sub}`,
      );
    }
    expect(await workspace.runJson(0, "seal", "copy.yaml")).toMatchObject({ repeated: false });
    expect(workspace.read("copy.yaml")).not.toContain(readSalt(workspace));
    expect(await workspace.runJson(0, "register", "copy.yaml")).toMatchObject({ mode: "hash-only" });
  });

  test("is not needed to keep an isolated copy sealed if its backup exists", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    const { digest } = await workspace.runJson(0, "register", MANIFEST_FILE, "--hash-only", "--no-salt");
    const copy = await workspace.copy([MANIFEST_FILE, "home"], { BEFOREHAND_SERVICE: secondService.url });
    for (const command of ["register", "sign"])
      expect(await copy.runExpectingExit(2, command, MANIFEST_FILE)).toContain("was sealed");
    expect(await copy.runJson(0, "register", MANIFEST_FILE, "--hash-only", "--no-salt")).toMatchObject({ digest });
  });

  test("prevents an invalid manifest from being published as a general file", async () => {
    const workspace = await registerSealedClaim();
    workspace.write("claim.yaml", `${workspace.read()}unknown_key: 1\n`);
    const args = ["sign", "claim.yaml", "--content-type", "text/yaml", "--sub", "criteria"];
    expect(await workspace.runExpectingExit(2, ...args)).toContain("contains a sealed manifest's salt");
    await workspace.runExpectingExit(0, ...args, "--hash-envelope");
  });

  test("cannot be added to a registered revision, or be generated where it would be lost", async () => {
    for (const [flags, cause] of [
      [[], "already public"],
      [["--hash-only", "--no-salt"], "already registered"],
    ]) {
      const workspace = await CliWorkspace.createForEvaluator(service);
      const original = workspace.read();
      await workspace.runExpectingExit(0, "register", MANIFEST_FILE, ...flags);
      expect(await workspace.runExpectingExit(2, "seal", MANIFEST_FILE)).toContain(cause);
      expect(workspace.read()).toBe(original);
    }
    const ci = await CliWorkspace.createForEvaluator(service);
    ci.env.CI = "true";
    for (const command of ["register", "sign"]) {
      expect(await ci.runExpectingExit(2, command, MANIFEST_FILE, "--hash-only")).toContain("beforehand seal");
    }
    expect(ci.list()).toEqual([MANIFEST_FILE, "home"]);
    const { digest } = await ci.runJson(0, "register", MANIFEST_FILE, "--hash-only", "--no-salt");
    const checkout = await ci.copy([MANIFEST_FILE, "home"]);
    expect(await checkout.runJson(0, "register", MANIFEST_FILE, "--hash-only")).toMatchObject({
      digest,
      repeated: true,
    });
  });

  test("that was entered manually is rejected, unless sealing replaces it", async () => {
    const workspace = await CliWorkspace.createForEvaluator(
      service,
      createClaimYaml("metric_args: {beforehand_salt: changeme}"),
    );
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("not 128 random bits");
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--hash-only");
    expect(readSalt(workspace)).toMatch(/^[0-9a-f]{32}$/);
  });

  test("is new in each amendment, is stable across retries, and does not count as a change", async () => {
    const proxy = await startRecordingProxy(service);
    const workspace = await registerSealedClaim(proxy);
    const [firstText, firstSalt] = [workspace.read(), readSalt(workspace)];
    workspace.edit(firstSalt, "9f3c71e8a0b54d26c8e17b04f5a2d963");
    expect(await workspace.runExpectingExit(2, "amend", MANIFEST_FILE)).toContain("nothing to amend");

    workspace.write(MANIFEST_FILE, firstText.replace("0.75", "0.7"));
    const { digest, changes } = await workspace.runJson(0, "amend", MANIFEST_FILE, "--prepare");
    expect(changes).toEqual([{ path: "threshold", before: "0.75", after: "0.7" }]);
    expect(readSalt(workspace)).not.toBe(firstSalt);
    expect(await workspace.runJson(0, "amend", MANIFEST_FILE, "--prepare")).toMatchObject({ digest });
    dropNextPostResponse(proxy);
    await workspace.runExpectingExit(1, "amend", MANIFEST_FILE);
    expect(await workspace.runJson(0, "amend", MANIFEST_FILE)).toMatchObject({ digest, repeated: true });

    workspace.write(MANIFEST_FILE, `${firstText.replace("0.75", "0.6")}prior_hash: '${digest}'\n`);
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("is also the salt of");
  });
});

describe.concurrent("a reveal", () => {
  test("keeps the earliest registration in FILE.scitt, in a fresh checkout and at a second service too", async () => {
    const workspace = await registerSealedClaim();
    const { entry } = parseStatement(workspace.readBytes(SCITT));
    const checkout = await workspace.copy([MANIFEST_FILE, "home"]);
    await checkout.runExpectingExit(0, "register", MANIFEST_FILE, "--reveal");
    const verifier = await checkout.copy([MANIFEST_FILE, SCITT, "home/trust.json"]);
    expect(await verifier.runJson(0, "verify", MANIFEST_FILE, "--offline")).toMatchObject({
      index: workspace.first.index,
    });
    await checkout.runExpectingExit(0, "register", MANIFEST_FILE, "--service", secondService.url);
    expect(readEarliestRegistration(checkout).entry).toEqual(entry);
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    expect(readEarliestRegistration(workspace).entry).toEqual(entry);
  });

  test("through a platform needs --reveal on both sides, and keeps the earliest registration", async () => {
    const workspace = await registerSealedClaim();
    const { entry } = parseStatement(workspace.readBytes(SCITT));
    await workspace.runExpectingExit(0, "sign", MANIFEST_FILE, "--reveal");
    const platform = await workspace.copy([COSE]);
    for (const flags of [[], ["--dry-run"], ["--service", secondService.url]]) {
      expect(await platform.runExpectingExit(2, "submit", COSE, ...flags)).toContain("pass --reveal");
    }
    await platform.runExpectingExit(0, "submit", COSE, "--reveal");
    expect(readEarliestRegistration(platform).entry).toEqual(entry);
  });

  test("of an amendment exposes no other salt, and names what stays sealed until --reveal-all", async () => {
    const proxy = await startRecordingProxy(service);
    const workspace = await registerSealedClaim(proxy);
    const firstSalt = readSalt(workspace);
    const wasSent = (salt) => proxy.requests.some(({ body }) => Buffer.from(body).includes(salt));
    workspace.edit("0.75", "0.7");
    const revealed = await workspace.runJson(0, "amend", MANIFEST_FILE, "--reveal");
    expect(revealed).toMatchObject({ mode: "full", salted: false, stillSealed: [workspace.first.digest] });

    const checkout = await workspace.copy([MANIFEST_FILE, "home"]);
    expect(await checkout.runExpectingExit(2, "register", MANIFEST_FILE, "--reveal-all")).toContain(
      "needs the manifest of",
    );
    const expected = { alsoRevealed: [workspace.first.digest], stillSealed: [] };
    expect(await workspace.runJson(0, "register", MANIFEST_FILE, "--reveal-all", "--dry-run")).toMatchObject(expected);
    expect(wasSent(firstSalt)).toBe(false);
    expect(await workspace.runJson(0, "register", MANIFEST_FILE, "--reveal-all")).toMatchObject(expected);
    expect(wasSent(firstSalt)).toBe(true);
    expect(await workspace.runJson(0, "register", MANIFEST_FILE, "--reveal-all")).toMatchObject({
      alsoRevealed: [],
      repeated: true,
    });
  });

  test("makes later amendments public, unless the file is sealed again or has no record of the reveal", async () => {
    const workspace = await registerSealedClaim();
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE, "--reveal");
    const publicSalt = readSalt(workspace);
    workspace.edit("0.75", "0.7");
    const [resealed, isolatedCopy] = [
      await workspace.copy([MANIFEST_FILE, SCITT, "home"]),
      await workspace.copy([MANIFEST_FILE, "home"]),
    ];
    await resealed.runExpectingExit(0, "seal", MANIFEST_FILE);
    for (const copy of [resealed, isolatedCopy]) {
      expect(await copy.runJson(0, "amend", MANIFEST_FILE, "--prepare")).toMatchObject({ mode: "hash-only" });
      expect(readSalt(copy)).not.toBe(publicSalt);
    }
    expect(await workspace.runJson(0, "amend", MANIFEST_FILE)).toMatchObject({ mode: "full", salted: false });
    expect(workspace.read()).not.toContain("metric_args");
  });
});

describe.concurrent("Git", () => {
  /** Returns a workspace whose `repo` subdirectory is a Git repository, so its home is outside the working tree. */
  async function createRepository(name = MANIFEST_FILE) {
    const workspace = await CliWorkspace.createForEvaluator(service);
    const file = `repo/${name}`;
    workspace.write(file, createClaimYaml());
    const env = { PATH: process.env.PATH, HOME: workspace.directory, GIT_CONFIG_NOSYSTEM: "1" };
    const runGit = (...args) =>
      execFileSync("git", args, { cwd: workspace.resolvePath("repo"), env, encoding: "utf8" });
    runGit("init", "--quiet");
    const stageAll = () => {
      runGit("add", ".");
      return runGit("ls-files", "-z").split("\0");
    };
    return { workspace, file, runGit, stageAll };
  }

  test("stages no sealed manifest, and what `git clean` deletes is restored from the backup", async () => {
    const { workspace, file, runGit, stageAll } = await createRepository();
    workspace.write("repo/.gitignore", "logs\r\n!*.yaml");
    await workspace.runExpectingExit(0, "register", file, "--hash-only");
    workspace.edit("0.75", "0.7 # relaxed", file);
    const { backup } = await workspace.runJson(0, "amend", file);
    const text = workspace.read(file);
    expect(stageAll()).toContain(SCITT);
    expect(stageAll().filter((name) => name.endsWith(".yaml"))).toEqual([]);
    await workspace.runExpectingExit(0, "bundle", file, "--reveal");
    expect(stageAll()).not.toContain(`${MANIFEST_FILE}.bundle`);
    await workspace.runExpectingExit(0, "bundle", file);
    expect(stageAll()).toContain(`${MANIFEST_FILE}.bundle`);

    runGit("clean", "-fdx");
    expect(workspace.has(file)).toBe(false);
    cpSync(dirname(backup), workspace.resolvePath("repo"), { recursive: true });
    expect(workspace.read(file)).toBe(text);

    await workspace.runExpectingExit(0, "register", file, "--reveal");
    expect(stageAll().filter((name) => name.endsWith(".sealed.yaml"))).toEqual([]);
    expect(stageAll()).toContain(MANIFEST_FILE);
    expect(workspace.read("repo/.gitignore")).toBe("logs\r\n!*.yaml\r\n");
    expect((await workspace.runJson(0, "register", file, "--reveal-all")).alsoRevealed).toHaveLength(1);
  });

  test("ignores exactly the file, whatever characters its name has", async () => {
    const { workspace, file, stageAll } = await createRepository("#!é [a]*\n.yaml ");
    workspace.write("repo/#!é a1\n.yaml", "");
    await workspace.runExpectingExit(0, "seal", file);
    expect(stageAll().filter((name) => !name.endsWith(".gitignore"))).toEqual(["#!é a1\n.yaml", ""]);
  });

  test("stages no copy that a failed public registration left in the archive", async () => {
    const { workspace, file, stageAll } = await createRepository();
    const proxy = await startRecordingProxy(service);
    proxy.intercept = ({ method }, forward) => (method === "POST" ? undefined : forward());
    await workspace.runExpectingExit(1, "register", file, "--service", proxy.url);
    await workspace.runExpectingExit(0, "seal", file);
    expect(workspace.list(`repo/${ARCHIVE}`).filter((name) => name.endsWith(".yaml"))).toHaveLength(1);
    expect(stageAll().filter((name) => name.endsWith(".yaml"))).toEqual([]);
  });

  test("a tracked file is sealed only with --track, which the staged salt then implies", async () => {
    const { workspace, file, stageAll } = await createRepository();
    const original = workspace.read(file);
    stageAll();
    for (const args of [["seal"], ["register", "--hash-only"]]) {
      expect(await workspace.runExpectingExit(2, ...args, file)).toContain("git rm --cached");
    }
    expect(workspace.read(file)).toBe(original);

    await workspace.runExpectingExit(0, "seal", file, "--track");
    stageAll();
    const { digest, git } = await workspace.runJson(0, "register", file);
    expect(git).toBe("tracked");
    expect(stageAll()).toContain(`${ARCHIVE}/${digest}.sealed.yaml`);
  });
});

test("the in-memory library needs a salt to seal, and `reveal` to publish one", async () => {
  const { signer } = await CliWorkspace.createForEvaluator(service);
  const options = { connection: await openConnection(), issuer: { signer } };
  const text = createClaimYaml();
  await expect(registerManifest(parseManifestText(text), { ...options, hashOnly: true })).rejects.toThrow(
    "sealManifest",
  );
  await expect(registerManifest(parseManifestText(createClaimYaml("code: {id: 4471e02}")), options)).rejects.toThrow(
    "commit id",
  );

  const manifest = readManifest(sealManifest(encodeUtf8(text)));
  await expect(signManifest(manifest, { signer }, { mode: "full" })).rejects.toThrow("set reveal");
  const sealed = await registerManifest(manifest, options);
  expect(sealed.criteria.mode).toBe("hash-only");
  const { transparent } = await registerManifest(manifest, { ...options, reveal: true });
  expect(getEarliestRegistration(parseStatement(transparent)).entry).toEqual(sealed.statement.entry);
});

describe.concurrent("a new revision", () => {
  test.for([
    ["metric_args: {promptfoo_provder: a}", "did you mean promptfoo_provider?"],
    ["code: {id: 4471e02}", "looks like a commit id"],
  ])("with %s is rejected, while a registered revision can be resubmitted", async ([entry, cause]) => {
    const workspace = await CliWorkspace.createForEvaluator(service, createClaimYaml(entry));
    for (const command of ["register", "sign", "seal"])
      expect(await workspace.runExpectingExit(2, command, MANIFEST_FILE)).toContain(cause);
    expect((await workspace.run("hash", MANIFEST_FILE)).stderr).toContain(cause);

    await (await openConnection()).register(
      await signManifest(parseManifestText(workspace.read()), { signer: workspace.signer }, { mode: "full" }),
    );
    expect(await workspace.runJson(0, "register", MANIFEST_FILE)).toMatchObject({ repeated: true });
    await workspace.runExpectingExit(0, "verify", MANIFEST_FILE);
    workspace.edit("0.75", "0.7");
    expect((await workspace.runJson(2, "amend", MANIFEST_FILE)).error.problems).toMatchObject([{ line: 13 }]);
  });

  test("rejects options that would have no effect", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service);
    workspace.write("note.txt", "hello");
    const artifactArgs = "note.txt --content-type text/plain --sub note";
    for (const [command, cause] of Object.entries({
      [`register ${MANIFEST_FILE} --no-salt`]: "--no-salt applies to --hash-only",
      [`register ${MANIFEST_FILE} --track`]: "--track applies to a sealed manifest",
      [`register ${MANIFEST_FILE} --hash-only --reveal-all`]: "cannot be used with",
      [`amend ${MANIFEST_FILE} --prepare --alg EdDSA`]: "cannot be used with",
      [`amend ${MANIFEST_FILE} --prepare --bare`]: "cannot be used with",
      [`register ${artifactArgs} --no-salt`]: "are for manifests",
      [`sign ${artifactArgs} --location https://files.example/note`]: "add --hash-envelope",
    })) {
      expect(await workspace.runExpectingExit(2, ...command.split(" "))).toContain(cause);
    }
  });
});
