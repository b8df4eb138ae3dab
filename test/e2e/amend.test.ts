import { createHash } from "node:crypto";
import { statSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { parseManifestText } from "../../profiles/prml/manifest/fixtures.ts";
import { signManifest } from "../../profiles/prml/statement.ts";
import {
  CliWorkspace,
  createClaimYaml,
  getFindingCodes,
  getStepOutcomes,
  MANIFEST_FILE,
} from "../support/cli-workspace.ts";
import { dropNextPostResponse, startRecordingProxy } from "../support/proxy.ts";
import { spawnService } from "../support/service.ts";

const service = await spawnService(undefined, "--rate-limit", "off");
const [SCITT, ARCHIVE] = [`${MANIFEST_FILE}.scitt`, `${MANIFEST_FILE}.archive`];

async function createRegisteredClaim(targetService = service, text = createClaimYaml(), ...flags) {
  const workspace = await CliWorkspace.createForEvaluator(targetService, text);
  return Object.assign(workspace, { first: await workspace.runJson(0, "register", MANIFEST_FILE, ...flags) });
}

describe.concurrent("amendments", () => {
  test("preserve the author's formatting, report the changes, and supersede the previous revision", async () => {
    const workspace = await createRegisteredClaim(
      service,
      `# agreed on Tuesday\r\n${createClaimYaml().replaceAll("\n", "\r\n")}`,
    );
    const original = workspace.read();
    workspace.write("claim.prml.sha256", workspace.first.digest);
    workspace.edit("0.75", "0.7 # too strict");
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("beforehand amend");

    const second = await workspace.runJson(0, "amend", MANIFEST_FILE);
    expect(second).toMatchObject({
      priorHash: workspace.first.digest,
      changes: [{ path: "threshold", before: "0.75", after: "0.7" }],
    });
    expect(workspace.read()).toMatch(/^# agreed on Tuesday\r\n.*0\.7 # too strict\r\n/s);
    expect(getStepOutcomes(await workspace.runJson(0, "verify", MANIFEST_FILE))).toEqual(Array(7).fill("ok"));
    expect(await workspace.runJson(0, "amend", MANIFEST_FILE)).toMatchObject({ repeated: true, digest: second.digest });

    const history = await workspace.runJson(0, "history", MANIFEST_FILE);
    const canonical = [workspace.first, second].map(({ digest }) =>
      workspace.readBytes(`${ARCHIVE}/${digest}.prml.yaml`),
    );
    expect(history).toMatchObject({
      entries: [workspace.first, second].map(({ digest, index, sub }) => ({ digest, index, sub, mode: "full" })),
      operative: second.digest,
      chainHash: createHash("sha256").update(Buffer.concat(canonical)).digest("hex"),
    });

    workspace.remove("claim.prml.sha256");
    workspace.write(MANIFEST_FILE, original);
    const supersededResult = await workspace.runJson(11, "verify", MANIFEST_FILE, "--observed", "1");
    expect(supersededResult).toMatchObject({
      verdict: null,
      findings: [{ code: "superseded", detail: expect.stringContaining(second.digest) }],
    });
  });

  test("an old receipt passes offline, and is superseded online", async () => {
    const workspace = await createRegisteredClaim();
    const auditor = await workspace.copy([MANIFEST_FILE, SCITT, "home/trust.json"]);
    workspace.edit("0.75", "0.7");
    await workspace.runExpectingExit(0, "amend", MANIFEST_FILE);
    expect(await auditor.runExpectingExit(0, "verify", MANIFEST_FILE, "--offline")).not.toContain("operative");
    expect(getFindingCodes(await auditor.runJson(11, "verify", MANIFEST_FILE))).toEqual(["superseded"]);

    const thirdParty = await workspace.copy([MANIFEST_FILE, "home/trust.json"]);
    expect(
      await thirdParty.runExpectingExit(0, "verify", MANIFEST_FILE, "--online", "--issuer", workspace.iss),
    ).toContain("revision 2 of 2 (operative)");
  });

  test.for([[[]], [["--hash-only"]]])(
    "recover from a lost response, with or without a further edit (%j)",
    async ([flags]) => {
      const proxy = await startRecordingProxy(service);
      const workspace = await createRegisteredClaim(proxy, createClaimYaml(), ...flags);
      workspace.edit("0.75", "0.7");
      dropNextPostResponse(proxy);
      await workspace.runExpectingExit(1, "amend", MANIFEST_FILE);
      expect(await workspace.runJson(0, "amend", MANIFEST_FILE)).toMatchObject({ repeated: true });

      workspace.edit("0.7", "0.6");
      dropNextPostResponse(proxy);
      await workspace.runExpectingExit(1, "amend", MANIFEST_FILE);
      workspace.edit("0.6", "0.5");
      await workspace.runExpectingExit(0, "amend", MANIFEST_FILE);
      const { claims, chainHash } = await workspace.runJson(0, "history", MANIFEST_FILE);
      expect(claims[0].revisions.map(({ changes }) => changes?.[0].after)).toEqual([undefined, "0.7", "0.6", "0.5"]);
      expect(chainHash).not.toBeNull();
    },
  );

  test("are rejected if they would fork, revert another amendment, or change nothing", async () => {
    const workspace = await createRegisteredClaim();
    expect(await workspace.runExpectingExit(2, "amend", MANIFEST_FILE)).toContain("nothing to amend");
    const secondCheckout = await workspace.copy([MANIFEST_FILE, SCITT, ARCHIVE, "home"]);
    const prepared = await workspace.copy([MANIFEST_FILE, SCITT, ARCHIVE, "home"]);
    prepared.edit("0.75", "0.9");
    await prepared.runExpectingExit(0, "amend", MANIFEST_FILE, "--prepare");
    workspace.edit("0.75", "0.7");
    await workspace.runExpectingExit(0, "amend", MANIFEST_FILE);

    secondCheckout.edit("seed: 11", "seed: 12");
    expect(await secondCheckout.runExpectingExit(2, "amend", MANIFEST_FILE)).toContain("behind");
    expect(await prepared.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("already been amended");
    expect(await prepared.runExpectingExit(2, "amend", MANIFEST_FILE)).toContain("behind");

    const otherKey = await workspace.copy([MANIFEST_FILE, SCITT]);
    await otherKey.runExpectingExit(0, "keygen");
    expect(await otherKey.runExpectingExit(2, "register", MANIFEST_FILE)).toContain(workspace.iss);
    expect(
      await (await CliWorkspace.createForEvaluator(service)).runExpectingExit(2, "amend", MANIFEST_FILE),
    ).toContain("beforehand register");
  });

  test("can be prepared without the key, and registered by a fresh checkout", async () => {
    const workspace = await createRegisteredClaim(service, createClaimYaml(), "--hash-only");
    const workstation = await workspace.copy([MANIFEST_FILE, SCITT, "home/trust.json"]);
    workstation.edit("0.75", "0.7");
    const createCiCheckout = (from) =>
      from.copy([MANIFEST_FILE], { CI: "true", BEFOREHAND_KEY: workspace.read("home/key.jwk") });
    const staleCheckout = await createCiCheckout(workstation);
    expect(await staleCheckout.runExpectingExit(2, "amend", MANIFEST_FILE)).toContain("--prepare");
    expect(staleCheckout.read()).toBe(workstation.read());

    const { digest } = await workstation.runJson(0, "amend", MANIFEST_FILE, "--prepare");
    const ci = await createCiCheckout(workstation);
    expect(await ci.runJson(0, "register", MANIFEST_FILE)).toMatchObject({
      digest,
      mode: "hash-only",
      repeated: false,
    });
    expect(getStepOutcomes(await ci.runJson(0, "verify", MANIFEST_FILE))).toEqual(Array(7).fill("ok"));
  });

  test("a history that omits an entry with a local receipt is rejected", async () => {
    const proxy = await startRecordingProxy(service);
    const workspace = await createRegisteredClaim(proxy);
    const cachedResponses = new Map();
    proxy.intercept = async ({ url }, forward) => {
      cachedResponses.set(url, cachedResponses.get(url) ?? (await forward()));
      return cachedResponses.get(url).clone();
    };
    await workspace.runExpectingExit(0, "verify", MANIFEST_FILE, "--online");
    workspace.edit("0.75", "0.7");
    await workspace.runExpectingExit(0, "amend", MANIFEST_FILE, "--service", service.url);
    for (const args of [
      ["verify", MANIFEST_FILE, "--online"],
      ["history", MANIFEST_FILE],
      ["amend", MANIFEST_FILE],
    ])
      await workspace.runExpectingExit(3, ...args);
  });
});

describe.concurrent("sealed claims", () => {
  const SECRETS = ["secret_metric", "0.7531", "0.6420", "riddles", "5f5f5f5f", "lab.example", "2026-03-04", "prml/0.1"];
  const createSealedClaimYaml = () => createClaimYaml("metric: secret_metric", "threshold: 0.7531");
  const findLeakedSecrets = (bytes) => SECRETS.filter((secret) => bytes.includes(secret));

  test("disclose only the claim id in requests, receipts and bundles", async () => {
    const proxy = await startRecordingProxy(service);
    const workspace = await createRegisteredClaim(proxy, createSealedClaimYaml(), "--hash-only");
    await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
    workspace.edit("0.7531", "0.6420");
    const { digest, mode } = await workspace.runJson(0, "amend", MANIFEST_FILE);
    expect(mode).toBe("hash-only");
    await (await workspace.copy([MANIFEST_FILE, "home"])).runExpectingExit(0, "register", MANIFEST_FILE);
    for (const args of [["sign"], ["verify", "--online"], ["history"], ["bundle", "--related"]]) {
      await workspace.runExpectingExit(0, args[0], MANIFEST_FILE, ...args.slice(1));
    }
    const sentBytes = Buffer.concat(
      proxy.requests.map(({ url, headers, body }) =>
        Buffer.concat([Buffer.from(decodeURIComponent(url) + JSON.stringify(headers)), body]),
      ),
    );
    expect(sentBytes.includes(workspace.first.sub)).toBe(true);
    for (const bytes of [
      sentBytes,
      ...[".scitt", ".cose", ".bundle"].map((suffix) => workspace.readBytes(MANIFEST_FILE + suffix)),
    ]) {
      expect(findLeakedSecrets(bytes)).toEqual([]);
    }
    expect(statSync(workspace.resolvePath(`${ARCHIVE}/${digest}.sealed.yaml`)).mode & 0o077).toBe(0);

    await workspace.runExpectingExit(0, "bundle", MANIFEST_FILE, "--reveal", "--out", "open.bundle");
    expect(findLeakedSecrets(workspace.readBytes("open.bundle"))).toContain("secret_metric");
  });

  test("stay sealed after a request that never reached the service", async () => {
    const proxy = await startRecordingProxy(service);
    proxy.intercept = ({ method }, forward) => (method === "POST" ? undefined : forward());
    const workspace = await CliWorkspace.createForEvaluator(proxy, createSealedClaimYaml());
    await workspace.runExpectingExit(1, "register", MANIFEST_FILE, "--hash-only");
    workspace.edit("0.7531", "0.6420");
    expect(await workspace.runJson(0, "register", MANIFEST_FILE, "--service", service.url)).toMatchObject({
      mode: "hash-only",
    });
  });

  test.each([0, 45])(
    "stay sealed after a `sign` with no local record of the sealing, among %i other claims",
    async (otherClaimCount) => {
      const workspace = await createRegisteredClaim(service, createSealedClaimYaml(), "--hash-only", "--no-salt");
      const checkout = await workspace.copy([MANIFEST_FILE, "home/key.jwk", "home/trust.json"]);
      await checkout.runExpectingExit(0, "sign", MANIFEST_FILE);
      for (let i = 0; i < otherClaimCount; i++) {
        checkout.write(
          `${i}.cose`,
          (await signManifest(parseManifestText(createClaimYaml()), { signer: workspace.signer }, { mode: "full" }))
            .bytes,
        );
      }
      const { registered: accepted, results } = await checkout.runJson(2, "submit", ".");
      expect([accepted, results.at(-1).detail]).toEqual([otherClaimCount, expect.stringContaining("--reveal")]);
      const publicHistoryArgs = ["history", "--iss", workspace.iss, "--sub", workspace.first.sub];
      expect(await workspace.runExpectingExit(0, ...publicHistoryArgs)).toContain("0 disclosed");
      await checkout.runExpectingExit(0, "submit", ".", "--reveal");
      expect(await workspace.runExpectingExit(0, ...publicHistoryArgs)).toContain("1 disclosed");
    },
  );

  test("stay sealed when a full-payload copy is submitted with the sealed statement", async () => {
    const workspace = await CliWorkspace.createForEvaluator(service, createSealedClaimYaml());
    workspace.write("copy.yaml", workspace.read());
    await workspace.runExpectingExit(0, "sign", MANIFEST_FILE, "--hash-only", "--no-salt");
    workspace.remove("home/sealed"); // Simulates another machine, which has no record of the sealed manifest.
    await workspace.runExpectingExit(0, "sign", "copy.yaml");
    const { results } = await workspace.runJson(2, "submit", ".");
    expect(results.map(({ status }) => status)).toEqual(["registered", "refused"]);
  });

  test("stay sealed at a second service", async () => {
    const workspace = await createRegisteredClaim(service, createSealedClaimYaml(), "--hash-only");
    workspace.remove(ARCHIVE);
    const second = await spawnService();
    expect(await workspace.runJson(0, "register", MANIFEST_FILE, "--service", second.url)).toMatchObject({
      mode: "hash-only",
    });
    await workspace.runExpectingExit(0, "verify", MANIFEST_FILE, "--online", "--service", service.url);
  });

  test("are published only by --reveal, which is a disclosure and not a second root", async () => {
    const workspace = await createRegisteredClaim(service, createSealedClaimYaml(), "--hash-only");
    for (const [from, to] of [
      ["0.7531", "0.7"],
      ["0.7", "0.6"],
    ]) {
      workspace.edit(from, to);
      await workspace.runExpectingExit(0, "amend", MANIFEST_FILE);
    }
    const publicHistoryArgs = ["history", "--iss", workspace.iss, "--sub", workspace.first.sub];
    expect(await workspace.runExpectingExit(0, ...publicHistoryArgs)).toContain("3 commitments, 0 disclosed");
    const disclosure = await workspace.runJson(0, "register", MANIFEST_FILE, "--reveal");
    expect(await workspace.runExpectingExit(0, ...publicHistoryArgs)).toContain("3 commitments, 1 disclosed");
    const result = await workspace.runJson(0, "verify", MANIFEST_FILE, "--online");
    expect(result).toMatchObject({
      index: result.history.revisions[2].index,
      publishedNoLaterThan: disclosure.registeredNoLaterThan,
    });
    expect(result.index).toBeLessThan(disclosure.index);
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE, "--hash-only")).toContain("already public");

    workspace.edit("0.6", "0.5");
    expect(await workspace.runJson(0, "amend", MANIFEST_FILE)).toMatchObject({ mode: "full" });
  });

  test("verify only as commitments without their manifest", async () => {
    const workspace = await createRegisteredClaim(service, createSealedClaimYaml(), "--hash-only");
    const verifierWithoutManifest = await workspace.copy([SCITT, "home/trust.json"]);
    const result = await verifierWithoutManifest.runJson(0, "verify", SCITT, "--online");
    expect(getStepOutcomes(result)).toEqual([
      "ok",
      "ok",
      "not-checked",
      "not-checked",
      "not-checked",
      "not-checked",
      "ok",
    ]);
    expect(result.history.operative).toBeNull();
    await verifierWithoutManifest.runExpectingExit(2, "verify", SCITT, "--observed", "1");
    expect(await verifierWithoutManifest.runExpectingExit(0, "history", SCITT)).toMatch(
      /1 commitment, 0 disclosed.*operative +none/s,
    );
  });
});
