import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync } from "node:fs";
import { createInterface } from "node:readline";
import { afterAll, expect, test } from "vitest";
import { decodeBundle, encodeBundle } from "../../profiles/prml/bundle.ts";
import { splitSequence } from "../../src/core/cose/cbor.ts";
import { CliWorkspace, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { CLI_PATH, createTempDirectory, spawnService } from "../support/service.ts";

const BUNDLE = `${MANIFEST_FILE}.bundle`;
const children = [];
afterAll(() => {
  for (const child of children) child.kill("SIGKILL");
});

async function spawnWitness(logVkey) {
  const child = spawn(process.execPath, [
    CLI_PATH,
    "witness",
    "--port",
    "0",
    "--data",
    createTempDirectory(),
    "--log",
    logVkey,
  ]);
  children.push(child);
  const [line] = await once(createInterface(child.stdout), "line");
  return JSON.parse(line);
}

async function waitUntilCosigned({ url }, index, witnessCount) {
  const fetchProofs = async () =>
    splitSequence(new Uint8Array(await (await fetch(`${url}/entries/${index}/witnesses`)).arrayBuffer()), "proofs");
  await expect.poll(fetchProofs, { timeout: 30_000 }).toHaveLength(witnessCount);
}

test("an auditor who requires two witnesses accepts only the branch that they cosigned", async () => {
  const first = await spawnService();
  const { fingerprint } = first;
  const vkey = (
    await new CliWorkspace(first).runExpectingExit(0, "checkpoint", "--vkey", "--fingerprint", fingerprint)
  ).trim();
  await first.stop();
  const copy = createTempDirectory();
  cpSync(first.data, copy, { recursive: true });
  const witnesses = await Promise.all([spawnWitness(vkey), spawnWitness(vkey)]);
  const flags = witnesses.flatMap(({ vkey, url }) => ["--witness", `${vkey}=${url}`]);
  const service = await spawnService(first.data, ...flags);

  const workspace = await CliWorkspace.createForEvaluator(service);
  await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
  const { index, witnessed: defaultWitnessed } = await workspace.runJson(0, "verify", MANIFEST_FILE);
  expect(defaultWitnessed).toEqual({ noLaterThan: null, required: 0, witnesses: [] });
  await waitUntilCosigned(service, index, 2);
  await workspace.runExpectingExit(0, "bundle", MANIFEST_FILE);

  const auditor = await workspace.copy([MANIFEST_FILE, `${MANIFEST_FILE}.scitt`, BUNDLE]);
  await auditor.runExpectingExit(0, "trust", "add", "--fingerprint", fingerprint);
  expect(await auditor.runExpectingExit(2, "trust", "witness", "add", vkey)).toContain("not a witness's verifier key");
  await auditor.runExpectingExit(0, "trust", "witness", "add", witnesses[0].vkey);
  await auditor.runExpectingExit(2, "trust", "witness", "require", "2");
  await auditor.runExpectingExit(0, "trust", "witness", "add", witnesses[1].vkey);
  await auditor.runExpectingExit(0, "trust", "witness", "require", "2", "--fingerprint", fingerprint);
  await auditor.runExpectingExit(0, "trust", "add", service.url, "--fingerprint", fingerprint);

  expect(await auditor.runExpectingExit(3, "verify", MANIFEST_FILE, "--offline")).toMatch(
    /requires 2 witnesses, and the evidence shows 0.*--online/,
  );
  expect(await auditor.runExpectingExit(0, "history", MANIFEST_FILE)).toContain("Witnesses not checked");
  const { witnessed } = await auditor.runJson(0, "verify", MANIFEST_FILE, "--online");
  expect(witnessed).toMatchObject({ required: 2, noLaterThan: witnessed.witnesses[1].noLaterThan });
  expect((await auditor.runJson(0, "verify", BUNDLE, "--offline")).witnessed).toEqual(witnessed);
  expect(await auditor.runExpectingExit(0, "verify", BUNDLE)).toMatch(
    /witnessed +no later than .* by 2 trusted witnesses/,
  );
  const bundle = decodeBundle(auditor.readBytes(BUNDLE));
  auditor.write(BUNDLE, encodeBundle({ ...bundle, witnessProofs: Array(2).fill(bundle.witnessProofs[0]) }));
  expect(await auditor.runExpectingExit(3, "verify", BUNDLE, "--offline")).toContain("the evidence shows 1");

  await workspace.runExpectingExit(0, "policy", "admit", "*", "--keys", `${first.data}/keys`);
  workspace.write("note.txt", "built\n");
  const note = await workspace.runJson(0, "register", "note.txt", "--content-type", "text/plain", "--sub", "release");
  await waitUntilCosigned(service, note.index, 2);
  expect(await auditor.runExpectingExit(3, "verify", workspace.resolvePath("note.txt"), "--offline")).toContain(
    "requires 2 witnesses",
  );
  expect(
    (await auditor.runJson(0, "verify", workspace.resolvePath("note.txt"), "--online")).witnessed.witnesses,
  ).toHaveLength(2);

  const fork = await spawnService(copy);
  const other = await CliWorkspace.createForEvaluator(fork);
  await other.runExpectingExit(0, "register", MANIFEST_FILE);
  await other.runExpectingExit(0, "bundle", MANIFEST_FILE);
  expect(await auditor.runExpectingExit(3, "verify", other.resolvePath(BUNDLE), "--offline")).toContain(
    "the evidence shows 0",
  );
  await fork.stop();
  await expect(spawnService(copy, ...flags)).rejects.toThrow("rollback detected");

  await workspace.runExpectingExit(
    0,
    "policy",
    "rotate-service-key",
    "--purpose",
    "checkpoint",
    "--keys",
    `${first.data}/keys`,
  );
  expect((await auditor.runJson(0, "checkpoint")).vkey).not.toBe(vkey);
  expect((await auditor.runJson(0, "verify", MANIFEST_FILE, "--online")).witnessed).toEqual(witnessed);
}, 120_000);
