import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync } from "node:fs";
import { expect, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { decodeCbor, encodeCbor } from "../../src/core/cose/cbor.ts";
import { encodeStatements, parseBulkStatements } from "../../src/core/scitt/bulk.ts";
import { getIssuerName } from "../../src/core/scitt/statement.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { startRecordingProxy } from "../support/proxy.ts";
import { CLI_PATH, createTempDirectory, spawnService } from "../support/service.ts";
import { createTestSigner, flipBit, signSealedStatements } from "../support/statements.ts";

const [signer, otherSigner] = [await createTestSigner(), await createTestSigner()];
const iss = getIssuerName({ signer });

/** Appends entries and waits until they are indexed, so that the log then stops growing. */
async function appendEntries({ url }, length, issuerSigner = signer, sub = "claim") {
  const client = new Client(url);
  await client.registerBatch((await signSealedStatements(issuerSigner, length, { sub })).map(({ bytes }) => bytes));
  await client.get("/history", "*/*", { iss: getIssuerName({ signer: issuerSigner }) });
}

function createWatcher({ fingerprint }) {
  const workspace = new CliWorkspace(undefined, { BEFOREHAND_FINGERPRINT: fingerprint });
  const pollOnce = async (exit, { url }, ...flags) => {
    const result = await workspace.run("watch", url, "--once", "--state", "state", "--json", ...flags);
    expect(result.exit, result.text).toBe(exit);
    return exit % 3
      ? result.stderr
      : result.stdout
          .trim()
          .split("\n")
          .map((line) => JSON.parse(line));
  };
  return { workspace, pollOnce };
}

/** Starts two services from copies of one log. */
async function startForkedLogs() {
  const [original, copy] = [await spawnService(), createTempDirectory()];
  await original.stop();
  cpSync(original.data, copy, { recursive: true });
  return Promise.all([spawnService(original.data), spawnService(copy)]);
}

test("reports each of an issuer's new entries once, and rejects a server that omits one", async () => {
  const service = await spawnService();
  const { workspace, pollOnce } = createWatcher(service);
  await appendEntries(service, 2);
  await pollOnce(0, service, "--start");
  await appendEntries(service, 3, otherSigner);
  await appendEntries(service, 2, signer, "new");

  const proxy = await startRecordingProxy(service);
  proxy.intercept = async ({ url }, forward) => {
    if (!url.startsWith("/bulk/statements")) return forward();
    const statements = parseBulkStatements(decodeCbor(new Uint8Array(await (await forward()).arrayBuffer()), url), url);
    return new Response(encodeStatements(statements.map(() => statements[0])));
  };
  expect(await workspace.runExpectingExit(3, "watch", proxy.url, "--once", "--state", "state", "--iss", iss)).toContain(
    "do not hash to the root",
  );

  const entry = { event: "entry", iss, sub: "new" };
  expect(await pollOnce(0, service, "--iss", iss)).toMatchObject([entry, entry, { event: "consistent" }]);
  expect(await pollOnce(0, service, "--iss", iss)).toMatchObject([{ event: "consistent" }]);
});

test("missing or corrupt state is an error, and a watch is initialized only once", async () => {
  const [service, otherService] = await Promise.all([spawnService(), spawnService()]);
  const { workspace, pollOnce } = createWatcher(service);
  await pollOnce(0, service, "--start");
  expect(await pollOnce(2, service, "--start")).toContain("already started");
  const otherServiceArgs = [otherService.url, "--once", "--state", "state", "--fingerprint", otherService.fingerprint];
  expect(await workspace.runExpectingExit(3, "watch", ...otherServiceArgs)).toContain("this watch is of");

  const validState = workspace.readBytes("state/head.cbor");
  for (const corruptedState of ["", validState.subarray(0, 100), flipBit(validState, 150)]) {
    workspace.write("state/head.cbor", corruptedState);
    expect(await pollOnce(1, service)).toContain("damaged");
  }
  workspace.remove("state");
  expect(await pollOnce(2, service)).toContain("no saved head");
});

test.concurrent.for([
  ["two-roots", 3, 3],
  ["rollback", 5, 1],
  ["other-prefix", 2, 9],
  // One case has 8 entries, a size whose root the consistency path omits.
  ["other-prefix", 5, 9],
])(
  "%s, after %i and %i entries, produces evidence that a third party can verify",
  async ([kind, firstEntryCount, secondEntryCount]) => {
    const [firstService, secondService] = await startForkedLogs();
    await Promise.all([appendEntries(firstService, firstEntryCount), appendEntries(secondService, secondEntryCount)]);
    const { workspace, pollOnce } = createWatcher(firstService);
    await pollOnce(0, firstService, "--start");
    const [fork] = await pollOnce(3, secondService);
    expect(fork).toMatchObject({ event: "fork", kind });

    const thirdParty = new CliWorkspace();
    thirdParty.write("fork", workspace.readBytes(fork.evidence));
    expect(await thirdParty.runJson(0, "check-fork", "fork")).toMatchObject({
      kind,
      fingerprint: firstService.fingerprint,
      trusted: false,
    });
    await thirdParty.runExpectingExit(3, "check-fork", "fork", "--fingerprint", "0".repeat(64));
    const evidence = decodeCbor(thirdParty.readBytes("fork"), "the fixture");
    thirdParty.write("same", encodeCbor(new Map(evidence).set("second", evidence.get("first"))));
    expect(await thirdParty.runExpectingExit(3, "check-fork", "same")).toContain("no contradiction");
    if (kind !== "other-prefix") return;
    evidence.get("prefix").set("root", flipBit(evidence.get("prefix").get("root")));
    thirdParty.write("forged", encodeCbor(evidence));
    await thirdParty.runExpectingExit(3, "check-fork", "forged");
  },
);

test("polling continues through an outage", async ({ onTestFinished }) => {
  const service = await spawnService();
  const proxy = await startRecordingProxy(service);
  const { workspace, pollOnce } = createWatcher(service);
  await pollOnce(0, proxy, "--start");
  const { intercept } = proxy;
  proxy.intercept = () => undefined;
  expect(await pollOnce(1, proxy)).toContain("no response");

  const args = [CLI_PATH, "watch", proxy.url, "--state", "state", "--iss", iss, "--interval", "1"];
  const child = spawn(process.execPath, args, { cwd: workspace.directory, env: workspace.env });
  onTestFinished(() => void child.kill());
  expect(`${await once(child.stderr, "data")}`).toContain("will try again");
  await appendEntries(service, 1);
  proxy.intercept = intercept;
  expect(`${await once(child.stdout, "data")}`).toMatch(/^ENTRY \d+ {2}"claim", registered no later than/);
});
