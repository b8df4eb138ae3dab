import { cpSync, readdirSync, readFileSync } from "node:fs";
import Sqlite from "better-sqlite3";
import { describe, expect, test } from "vitest";
import { getEvidence, requestAllowDecision } from "../../scripts/bench/provider-requests.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { spawnService } from "../support/service.ts";

// Each directory was written by one release with `npm run fixtures`. A failure here means that users' data breaks too.

describe.each(readdirSync("test/fixtures"))("data stored by %s", (release) => {
  const { fingerprint, claims, registry } = JSON.parse(readFileSync(`test/fixtures/${release}/expected.json`, "utf8"));

  function copyFixture() {
    const workspace = new CliWorkspace();
    cpSync(`test/fixtures/${release}`, workspace.directory, { recursive: true });
    workspace.env.BEFOREHAND_HOME = workspace.directory;
    return workspace;
  }

  test.each(claims)("$file verifies offline, by its receipt and by its bundle", async ({ file, verified }) => {
    const workspace = copyFixture();
    for (const path of [file, `${file}.bundle`]) {
      const report = await workspace.runJson(0, "verify", path, "--dataset", "questions.jsonl", "--observed", "0.95");
      expect(report).toMatchObject({ ...verified, findings: [], verdict: { passed: true } });
    }
  });

  test("the unmodified log passes audit", async () => {
    expect(await copyFixture().runJson(0, "audit", "log", "--fingerprint", fingerprint)).toMatchObject({ ok: true });
  });

  test("the log serves, and each claim can be amended", async () => {
    const workspace = copyFixture();
    // This machine's clock may be behind the clock of the machine that created the fixture.
    const service = await spawnService(workspace.resolvePath("log"), "--confirm-clock");
    expect(service.fingerprint).toBe(fingerprint);
    workspace.env.BEFOREHAND_SERVICE = service.url;
    for (const { file, verified } of claims) {
      expect(await workspace.runJson(0, "verify", file, "--online")).toMatchObject(verified);
      expect(await workspace.runJson(0, "register", file)).toMatchObject({
        iss: verified.iss,
        digest: verified.digest,
        repeated: true,
      });
      workspace.edit("metric: accuracy", "metric: recall", file);
      const amended = await workspace.runJson(0, "amend", file, "--issuer", verified.iss);
      expect(amended).toMatchObject({ priorHash: verified.digest, mode: verified.mode });
      expect(await workspace.runJson(0, "history", file)).toMatchObject({ complete: true, findings: [] });
    }
    expect(await workspace.runJson(0, "audit", service.url, "--fingerprint", fingerprint)).toMatchObject({ ok: true });
  });

  test("its registry's evidence verifies offline, and is served again", async () => {
    const workspace = copyFixture();
    const verifyArgs = [
      "pregen",
      "verify",
      "evidence.json",
      "--anchored",
      "--operator-key",
      registry.operatorPublicKeyHex,
    ];
    await workspace.runExpectingExit(0, ...verifyArgs);
    const { decision, related_events } = JSON.parse(workspace.read("evidence.json"));
    const { url } = await spawnService(workspace.resolvePath("log"), "--confirm-clock");
    expect(await getEvidence({ ...registry, url }, decision)).toMatchObject({ decision, related_events });
    const allow = await requestAllowDecision({ ...registry, url });
    expect(allow).toMatchObject({ license_id: decision.license_id, operator_key_id: decision.operator_key_id });
  });

  test.each([
    "serve --data log --port 0",
    "audit log",
    "token create ci --data log",
    "backup copy --data log",
    "restore log --data new --keys log/keys --accept-loss",
  ])("in a newer format, `%s` rejects it without modifying it", async (command) => {
    const workspace = copyFixture();
    new Sqlite(workspace.resolvePath("log/log.sqlite")).exec("INSERT INTO migrations VALUES (999)").close();
    const readStoredFiles = () =>
      ["log/log.sqlite", "log/keys/head.json"].map((name) => workspace.readBytes(name).toString("base64"));
    const before = readStoredFiles();
    expect(await workspace.runExpectingExit(2, ...command.split(" "))).toMatch(/format 999.*upgrade Beforehand/);
    expect(readStoredFiles()).toEqual(before);
  });
});
