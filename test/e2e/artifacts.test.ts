import { createHash, randomBytes } from "node:crypto";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { getReceipts, parseStatement } from "../../src/index.ts";
import { CliWorkspace, getFindingCodes, getStepOutcomes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { spawnService } from "../support/service.ts";

const ISSUER = "https://builds.example";
const NOTE_ARGS = ["note.txt", "--content-type", "text/plain", "--sub", "release 7"];
const SKIPPED = "not-checked";

async function startGeneralLog() {
  const service = await spawnService(undefined, "--rate-limit", "off");
  const operator = new CliWorkspace(service, { BEFOREHAND_KEYS: join(service.data, "keys") });
  await operator.runExpectingExit(0, "policy", "admit", "*");
  const workspace = await CliWorkspace.createForEvaluator(service, undefined, "P-256");
  workspace.write("note.txt", "built from 4f2a\n");
  return { service, operator, workspace };
}

describe.concurrent("a general artifact", () => {
  test("is registered once, and verifies by its file or by its statement", async () => {
    const { workspace } = await startGeneralLog();
    expect(await workspace.runExpectingExit(0, "register", ...NOTE_ARGS, "--dry-run")).toContain("built from 4f2a");
    expect(workspace.has("note.txt.scitt")).toBe(false);
    const { index } = await workspace.runJson(0, "register", ...NOTE_ARGS);
    expect(await workspace.runJson(0, "register", ...NOTE_ARGS)).toMatchObject({ index });

    const verified = await workspace.runJson(0, "verify", "note.txt");
    expect(verified).toMatchObject({
      iss: workspace.iss,
      sub: "release 7",
      index,
      vouchedBy: "did:key",
      mode: "attached",
    });
    expect(getStepOutcomes(verified)).toEqual(["ok", "ok", SKIPPED, SKIPPED, "ok", SKIPPED, "ok"]);
    expect(await workspace.runExpectingExit(0, "verify", "note.txt.scitt")).toContain("no file was given");
    await workspace.runExpectingExit(3, "verify", "note.txt", "--issuer", ISSUER);
    await workspace.runExpectingExit(3, "verify", "note.txt.scitt", "--observed", "0.9");
    workspace.write("other.txt", "built from 0000\n");
    expect(getStepOutcomes(await workspace.runJson(3, "verify", "other.txt", "--evidence", "note.txt.scitt"))[4]).toBe(
      "failed",
    );
  });

  test("that is too large to attach is signed by its digest, and submitted", async () => {
    const { workspace } = await startGeneralLog();
    workspace.write("model.bin", randomBytes(5 * 2 ** 20));
    const signArgs = ["sign", "model.bin", "--content-type", "application/octet-stream", "--sub", "m"];
    expect(await workspace.runExpectingExit(2, ...signArgs)).toContain("--hash-envelope");
    await workspace.runExpectingExit(
      0,
      ...signArgs,
      "--hash-envelope",
      "sha384",
      "--location",
      "https://files.example/m",
      "--alg",
      "ESP256",
    );
    await workspace.runExpectingExit(0, "submit", "model.bin.cose");
    expect(await workspace.runJson(0, "verify", "model.bin")).toMatchObject({
      mode: "hash-envelope",
      digest: createHash("sha384").update(workspace.readBytes("model.bin")).digest("hex"),
      location: "https://files.example/m",
    });
    expect(await workspace.runExpectingExit(2, ...signArgs, "--hash-envelope", "--alg", "PS256")).toContain(
      "is incompatible",
    );
    expect(await workspace.runExpectingExit(2, ...signArgs, "--hash-envelope", "--out", "note.txt")).toContain(
      "left as it is",
    );
  });

  test("must meet the trust file's witness requirement", async () => {
    const { workspace } = await startGeneralLog();
    await workspace.runExpectingExit(0, "register", ...NOTE_ARGS);
    const trust = JSON.parse(workspace.read("home/trust.json"));
    workspace.write(
      "home/trust.json",
      JSON.stringify({ ...trust, witnesses: { keys: [], required: 1, requiredOf: {} } }),
    );
    expect(await workspace.runExpectingExit(3, "verify", "note.txt")).toContain("requires 1 witness");
  });

  test("cannot be a manifest or have a reserved content type", async () => {
    const { workspace } = await startGeneralLog();
    for (const type of ["Application/VND.PRML+yaml; v=1", "application/vnd.beforehand.policy+json"]) {
      expect(await workspace.runExpectingExit(2, "sign", "note.txt", "--content-type", type, "--sub", "s")).toContain(
        "is a reserved content type",
      );
    }
    workspace.write("renamed.txt", workspace.read(MANIFEST_FILE));
    expect(await workspace.runExpectingExit(2, "sign", "renamed.txt", ...NOTE_ARGS.slice(1))).toContain(
      "is a PRML manifest",
    );
    await workspace.runExpectingExit(0, "register", ...NOTE_ARGS);
    expect(await workspace.runExpectingExit(3, "verify", MANIFEST_FILE, "--evidence", "note.txt.scitt")).toContain(
      "mode FAILED",
    );
  });

  test("of a named issuer is reported as registered before or after a key compromise", async () => {
    const { workspace, operator } = await startGeneralLog();
    workspace.env.BEFOREHAND_ISSUER = ISSUER;
    await operator.runExpectingExit(0, "policy", "enrol", ISSUER, workspace.iss);
    await workspace.runExpectingExit(0, "register", ...NOTE_ARGS);
    workspace.write("late.txt", "late");
    const { index } = await workspace.runJson(0, "register", "late.txt", ...NOTE_ARGS.slice(1));
    expect(await workspace.runJson(0, "verify", "late.txt")).toMatchObject({ vouchedBy: "enrolment" });
    await operator.runExpectingExit(0, "policy", "compromise-key", ISSUER, workspace.iss, "--since", `${index}`);
    expect(await workspace.runExpectingExit(0, "verify", "note.txt", "--online")).toContain("precedes the compromise");
    expect(getFindingCodes(await workspace.runJson(11, "verify", "late.txt"))).toEqual(["compromised-key"]);
    expect(await workspace.runExpectingExit(0, "verify", "late.txt", "--offline")).toMatch(/^VERIFIED .* as of 20/);
  });

  test("is verified as of its receipt when its service is down", async () => {
    const { service, workspace } = await startGeneralLog();
    await workspace.runExpectingExit(0, "register", ...NOTE_ARGS);
    expect(await workspace.runJson(0, "verify", "note.txt")).toMatchObject({ current: true, notes: [] });
    await service.stop();
    expect(await workspace.runJson(0, "verify", "note.txt")).toMatchObject({
      current: false,
      notes: [expect.stringContaining("not fetched")],
    });
  });

  test("accumulates the receipts and enrollments of two services, and verifies under either", async () => {
    const [first, second] = await Promise.all([startGeneralLog(), startGeneralLog()]);
    const { workspace } = first;
    for (const { operator, service } of [first, second]) {
      await operator.runExpectingExit(0, "policy", "enrol", ISSUER, workspace.iss);
      await workspace.runExpectingExit(0, "register", ...NOTE_ARGS, "--issuer", ISSUER, "--service", service.url);
    }
    expect(getReceipts(parseStatement(workspace.readBytes("note.txt.scitt")))).toHaveLength(2);
    const auditor = await workspace.copy(["note.txt", "note.txt.scitt"]);
    for (const { fingerprint } of [first.service, second.service]) {
      const verified = await auditor.runJson(0, "verify", "note.txt", "--fingerprint", fingerprint);
      expect(verified).toMatchObject({ service: fingerprint, vouchedBy: "enrolment" });
    }
  });
});
