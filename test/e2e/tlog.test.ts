import { hash } from "node:crypto";
import { cpSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parseWitnessAddress } from "../../src/apps/shared/service.ts";
import { Client } from "../../src/client/client.ts";
import { Connection, fetchWitnessProofs } from "../../src/client/connection.ts";
import { checkWitnesses, decodeWitnessProof, encodeWitnessProof } from "../../src/core/scitt/witnessed.ts";
import { encodeAddCheckpoint } from "../../src/core/tlog/add-checkpoint.ts";
import { parseCheckpoint } from "../../src/core/tlog/checkpoint.ts";
import { cosign, verifyCosignatures } from "../../src/core/tlog/cosignature.ts";
import { createNoteKey, encodeNote, parseNote, parseVkey, verifyNote } from "../../src/core/tlog/note.ts";
import { TileReader } from "../../src/core/tlog/tile-reader.ts";
import { CosignatureCollector } from "../../src/service/log/cosignature-collector.ts";
import { toHex } from "../../src/util/bytes.ts";
import { startRecordingProxy } from "../support/proxy.ts";
import { createTempDirectory } from "../support/service.ts";
import { createTestSigner, flipBit, signSealedStatement, signSealedStatements } from "../support/statements.ts";
import { startLoopbackLog, startLoopbackWitness } from "../support/witness.ts";

const signer = await createTestSigner();
/** Appends `entryCount` entries and leaves the log idle, with the index's epoch entry added too. */
async function appendEntries({ log }, entryCount = 1) {
  await log.registerAll((await signSealedStatements(signer, entryCount)).map(({ bytes }) => bytes));
  while (await log.indexer.step());
}

const openConnection = ({ url, log }) => Connection.open(new Client(url), { fingerprint: log.fingerprint });
const createCollector = ({ tlog }, witnesses, options) =>
  new CosignatureCollector(
    tlog,
    witnesses.map(({ vkey, url }) => parseWitnessAddress(`${vkey}=${url}`)),
    options,
  );
const getCosignedSize = ({ tlog }, { vkey }) => tlog.store.getCosignedSize(vkey);

/** Starts two logs from copies of one data directory. */
async function startForkedLogs() {
  const first = await startLoopbackLog();
  await first.close();
  const copy = createTempDirectory();
  cpSync(first.data, copy, { recursive: true });
  return [await startLoopbackLog(first.data), await startLoopbackLog(copy)];
}

async function createCosignRequest({ tlog }, oldSize) {
  const { size, note } = await tlog.signCheckpoint();
  return { oldSize, path: await tlog.getConsistencyPath(oldSize, size), note };
}

function postCheckpoint({ url }, request) {
  const body = typeof request === "string" ? request : encodeAddCheckpoint(request);
  return fetch(`${url}/add-checkpoint`, { method: "POST", body });
}

test("a log can be read back from its tiles, and a modified tile is rejected", async () => {
  const service = await startLoopbackLog();
  const statements = await signSealedStatements(signer, 600);
  const sequenced = await service.log.registerAll(statements.map(({ bytes }) => bytes));
  const fetchPath = (path) => fetch(`${service.url}/${path}`);
  const key = parseVkey(await (await fetchPath("checkpoint/key")).text(), "log");
  const checkpoint = parseCheckpoint(
    (await verifyNote(parseNote(await (await fetchPath("checkpoint")).text()), [key])).text,
  );
  const readAllTiles = async (corruptedTile) => {
    const reader = await TileReader.open(checkpoint, async (path) =>
      flipBit(
        new Uint8Array(await (await fetchPath(path)).arrayBuffer()),
        path.startsWith(`tile/${corruptedTile}`) ? 9 : -1,
      ),
    );
    const entries = [];
    for await (const entry of reader.entries()) entries.push(toHex(entry));
    return entries;
  };

  const entries = await readAllTiles();
  expect(entries).toHaveLength(checkpoint.size);
  expect(sequenced.map(({ index }) => entries[index])).toEqual(statements.map(({ entry }) => toHex(entry)));
  for (const corruptedTile of ["0/001", "0/002", "1/000", "entries/000", "entries/002"]) {
    await expect(readAllTiles(corruptedTile)).rejects.toMatchObject({ code: "bad-proof" });
  }
  for (const [path, ...expected] of [
    ["checkpoint", 200, "public, max-age=1"],
    ["tile/0/000.p/7", 200, "public, max-age=31536000, immutable"],
    ["tile/0/002", 404, "no-store"],
    ["tile/1/000.p/3", 404, "no-store"],
    ["tile/9/x999/x999/999", 404, "no-store"],
    ["entries/9999/witnesses", 404, "no-store"],
  ]) {
    const { status, headers } = await fetchPath(path);
    expect([status, headers.get("cache-control")], path).toEqual(expected);
  }
});

describe("a witness", () => {
  test("responds with each status of the protocol, and persists its state across a restart", async () => {
    const [service, unknownLog] = [await startLoopbackLog(), await startLoopbackLog()];
    const first = await startLoopbackWitness([service]);
    const initialRequest = await createCosignRequest(service, 0);
    const { size } = parseCheckpoint(initialRequest.note.text);
    const foreign = await createCosignRequest(unknownLog, 0);
    for (const [status, request] of [
      [400, "nonsense"],
      [400, { ...initialRequest, oldSize: 99 }],
      [403, { ...initialRequest, note: { ...initialRequest.note, signatures: foreign.note.signatures } }],
      [404, foreign],
      [413, "x".repeat(200_000)],
      [422, { ...initialRequest, path: [new Uint8Array(32)] }],
      [200, initialRequest],
    ]) {
      expect((await postCheckpoint(first, request)).status).toBe(status);
    }
    await first.close();

    const restartedWitness = await startLoopbackWitness([service], first.data);
    const conflict = await postCheckpoint(restartedWitness, initialRequest);
    expect([restartedWitness.vkey, conflict.status, await conflict.text()]).toEqual([first.vkey, 409, `${size}\n`]);
    expect(conflict.headers.get("content-type")).toBe("text/x.tlog.size");
    await appendEntries(service, 4);
    const nextRequest = await createCosignRequest(service, size);
    expect(
      (await postCheckpoint(restartedWitness, { ...nextRequest, path: nextRequest.path.map((node) => flipBit(node)) }))
        .status,
    ).toBe(422);
    expect((await postCheckpoint(restartedWitness, nextRequest)).status).toBe(200);
    await restartedWitness.close();

    rmSync(join(first.data, "witness.sqlite"));
    await expect(startLoopbackWitness([service], first.data)).rejects.toThrow("lost its state");
    writeFileSync(join(first.data, "witness.sqlite"), "");
    await expect(startLoopbackWitness([service], first.data)).rejects.toThrow("lost its state");
  });

  test("serves its latest checkpoint, signed by the log and cosigned, under the hash of the origin", async () => {
    const service = await startLoopbackLog();
    const witness = await startLoopbackWitness([service]);
    const getLatest = (origin) => fetch(`${witness.url}/${hash("sha256", origin)}/checkpoint`);
    expect((await getLatest(service.tlog.origin)).status).toBe(404);
    const request = await createCosignRequest(service, 0);
    await postCheckpoint(witness, request);
    const note = parseNote(await (await getLatest(service.tlog.origin)).text());
    expect(encodeNote(await verifyNote(note, [parseVkey(service.vkey, "log")]))).toBe(encodeNote(request.note));
    expect(await verifyCosignatures(note, parseVkey(witness.vkey, "witness"))).toHaveLength(1);
    expect((await getLatest("another.example/log")).status).toBe(404);
  });

  test("limits each client's request rate", async () => {
    const witness = await startLoopbackWitness([await startLoopbackLog()], createTempDirectory(), 1);
    const responses = await Promise.all(Array.from({ length: 20 }, () => postCheckpoint(witness, "nonsense")));
    expect(new Set(responses.map(({ status }) => status))).toEqual(new Set([400, 429]));
    expect(responses.find(({ status }) => status === 429).headers.get("retry-after")).toBe("1");
  });

  test("cosigns one branch of a fork under concurrent requests, and stores the other as evidence", async () => {
    const branches = await startForkedLogs();
    const witness = await startLoopbackWitness(branches);
    for (const branch of branches) await appendEntries(branch, 2);
    const requests = await Promise.all(branches.map((branch) => createCosignRequest(branch, 0)));
    const responses = await Promise.all(Array.from({ length: 20 }, (_, i) => postCheckpoint(witness, requests[i % 2])));
    expect(responses.map(({ status }) => status).sort()).toEqual([200, ...Array(19).fill(409)]);

    const cosignedBranchIndex = responses.findIndex(({ ok }) => ok) % 2;
    const reasons = [];
    await appendEntries(branches[1 - cosignedBranchIndex]);
    await createCollector(branches[1 - cosignedBranchIndex], [witness], {
      onFailure: (_, reason) => reasons.push(reason),
    }).step();
    expect(reasons).toEqual([expect.stringContaining("rollback detected")]);
    const [rejection] = await (await fetch(`${witness.url}/refusals`)).json();
    expect(rejection).toMatchObject({ conclusive: true, held: encodeNote(requests[cosignedBranchIndex].note) });
    expect(rejection.request).toContain(encodeNote(requests[1 - cosignedBranchIndex].note));
  });
});

describe("cosignature collection", () => {
  test("continues despite an unreachable witness and a slow one, and backs off", async () => {
    const service = await startLoopbackLog();
    const [healthy, unreachable, unresponsive] = await Promise.all(
      [0, 1, 2].map(() => startLoopbackWitness([service])),
    );
    await unreachable.close();
    const slow = Object.assign(await startRecordingProxy(unresponsive), {
      vkey: unresponsive.vkey,
      intercept: () => new Promise(() => {}),
    });
    let now = 0;
    const collector = createCollector(service, [slow, unreachable, healthy], { now: () => now, timeoutMs: 600_000 });
    const getWitnessStates = async () => (await collector.getStatus()).map(({ lag, failures }) => [lag > 0, failures]);
    const getExpectedStates = (failures) => [
      [true, 0],
      [true, failures],
      [false, 0],
    ];

    const pendingStep = collector.step();
    await expect.poll(getWitnessStates, { timeout: 20_000 }).toEqual(getExpectedStates(1));
    await appendEntries(service);
    await collector.step();
    expect(await getWitnessStates()).toEqual(getExpectedStates(1));
    now += 1000;
    await collector.step();
    expect(await getWitnessStates()).toEqual(getExpectedStates(2));
    await collector.stop();
    await pendingStep;

    const reasons = [];
    await createCollector(service, [slow], { timeoutMs: 20, onFailure: (_, reason) => reasons.push(reason) }).step();
    expect(reasons).toEqual(["no response within 20 ms"]);
  });

  test("recovers from a lost response, tolerates concurrent nodes, pauses when idle and stores no invalid cosignature", async () => {
    const service = await startLoopbackLog();
    const [witness, other] = [await startLoopbackWitness([service]), await startLoopbackWitness([service])];
    const proxy = Object.assign(await startRecordingProxy(witness), { vkey: witness.vkey });
    await postCheckpoint(witness, await createCosignRequest(service, 0));
    await appendEntries(service, 3);
    await Promise.all([createCollector(service, [proxy]).step(), createCollector(service, [proxy]).step()]);
    expect(await getCosignedSize(service, witness)).toBe(await service.tlog.getSize());
    const idleCollector = createCollector(service, [proxy]);
    await idleCollector.step();
    const requestCount = proxy.requests.length;
    await idleCollector.step();
    expect(proxy.requests).toHaveLength(requestCount);

    await createCollector(service, [{ ...witness, vkey: other.vkey }]).step();
    expect(await getCosignedSize(service, other)).toBe(0);
  });
});

describe("a verifier", () => {
  const createWitnessTrust = ({ trust }, keys, required) => ({
    ...trust,
    witnesses: { keys, required, requiredOf: {} },
  });

  test("uses the k-th earliest time, counts each key once, and ignores untrusted keys", async () => {
    const service = await startLoopbackLog();
    const connection = await openConnection(service);
    const { statement, inclusion } = await connection.register(await signSealedStatement(signer));
    await createCollector(service, [await startLoopbackWitness([service])]).step();
    const [untrustedProof] = await fetchWitnessProofs(connection, inclusion);
    const proof = decodeWitnessProof(untrustedProof);
    const { text } = parseNote(proof.checkpoint);
    const [signerA, signerB] = [await createTestSigner(), await createTestSigner()];
    const createWitnessProof = async (name, cosigner, seconds) => {
      const key = createNoteKey(name, "witness", cosigner.publicKey);
      const checkpoint = encodeNote({ text, signatures: [await cosign(text, seconds, key, cosigner)] });
      return { key, bytes: encodeWitnessProof({ ...proof, checkpoint }) };
    };
    const signedProofs = [
      await createWitnessProof("b", signerB, 300),
      await createWitnessProof("a", signerA, 200),
      await createWitnessProof("alias", signerA, 100),
    ];
    const verifyWitnessProofs = (
      required,
      proofs = [untrustedProof, ...signedProofs.map(({ bytes }) => bytes)],
      entry = statement.entry,
    ) =>
      checkWitnesses(
        entry,
        inclusion,
        proofs,
        createWitnessTrust(
          connection,
          signedProofs.map(({ key }) => key),
          required,
        ),
      );

    expect((await verifyWitnessProofs(1)).noLaterThan).toEqual(new Date(101_000));
    expect((await verifyWitnessProofs(2)).noLaterThan).toEqual(new Date(301_000));
    await expect(verifyWitnessProofs(3)).rejects.toThrow("requires 3 witnesses, and the evidence shows 2");
    expect(await verifyWitnessProofs(0, [untrustedProof])).toEqual({
      required: 0,
      witnesses: [],
      noLaterThan: undefined,
    });
    await expect(verifyWitnessProofs(1, undefined, flipBit(statement.entry))).rejects.toThrow(
      "does not include this statement",
    );
  });

  test("rejects a receipt from the branch that was not cosigned, although both contain the statement at that index", async () => {
    const [cosignedBranch, uncosignedBranch] = await startForkedLogs();
    const [witness, statement] = [await startLoopbackWitness([cosignedBranch]), await signSealedStatement(signer)];
    for (const branch of [cosignedBranch, uncosignedBranch]) await appendEntries(branch);
    const connection = await openConnection(cosignedBranch);
    await connection.register(statement);
    const { inclusion } = await (await openConnection(uncosignedBranch)).register(statement);
    await createCollector(cosignedBranch, [witness]).step();
    const proofs = await fetchWitnessProofs(connection, inclusion);
    const trust = createWitnessTrust(connection, [parseVkey(witness.vkey, "witness")], 1);
    await expect(checkWitnesses(statement.entry, inclusion, proofs, trust)).rejects.toThrow("the log has forked");
  });
});
