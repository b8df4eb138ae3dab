import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { spawnRegistry } from "../support/registry.ts";

test("the provider example runs against a sandbox, and its allow verifies offline with a time", async () => {
  const sandbox = await spawnRegistry({ setUp: ["sandbox"], serve: [] });
  const { service, providerId, licenseeId, token, holderToken, operatorPublicKeyHex } = sandbox;
  const workspace = new CliWorkspace(service, { BEFOREHAND_TOKEN: holderToken });
  workspace.write("credentials.json", JSON.stringify({ providerId, licenseeId, token, operatorPublicKeyHex }));
  const args = ["docs/examples/pregen-provider.mjs", service.url, workspace.resolvePath("credentials.json")];
  const runExample = (...subject) => promisify(execFile)(process.execPath, [...args, ...subject]);

  const [, licenseId, receiptHash] = /licence (\S+), receipt (\w+)/.exec((await runExample()).stdout);
  await expect(runExample("sbx-revoked")).rejects.toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("PG_NO_LICENSE"),
  });

  const { items } = await sandbox.callApi(holderToken, "GET /v1/subjects/sbx-allowed/usage");
  const { decision } = items.find(({ action }) => action === "verify_allowed");
  const evidence = await workspace.runExpectingExit(0, "pregen", "evidence", decision.decision_id);
  expect(evidence).toContain(licenseId);
  expect(evidence).toContain(receiptHash);
  workspace.write("evidence.json", evidence);
  workspace.env.BEFOREHAND_TOKEN = "";
  await workspace.runExpectingExit(0, "trust", "add", service.url, "--fingerprint", service.fingerprint);
  await service.stop();

  const report = await workspace.runJson(
    0,
    "pregen",
    "verify",
    "evidence.json",
    "--operator-key",
    operatorPublicKeyHex,
  );
  expect(report).toMatchObject({ verdict: "verified", restsOnLicense: true, subjectsOwnAct: false });
  expect(Date.parse(report.recordedNoLaterThan)).toBeGreaterThanOrEqual(1000 * decision.issued_at);
});
