import { createHash, createPublicKey, randomBytes } from "node:crypto";
import { truncateSync } from "node:fs";
import { join } from "node:path";
import * as transmute from "@transmute/cose";
import { coseVerify } from "cose-kit";
import { describe, expect, test } from "vitest";
import { encodeCbor } from "../../src/core/cose/cbor.ts";
import { createSign1, encodeSign1 } from "../../src/core/cose/sign1.ts";
import { encodeJwk } from "../../src/core/crypto/keys.ts";
import { sha256 } from "../../src/core/crypto/primitives.ts";
import {
  attachReceipts,
  computeThumbprint,
  encodeDidKey,
  encodeTrust,
  InconclusiveError,
  parseDetachedStatement,
  parseStatement,
  signStatement,
  verifyStatement,
} from "../../src/index.ts";
import { encodeUtf8, toHex } from "../../src/util/bytes.ts";
import { CliWorkspace, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { computeNaiveInclusion, computeNaiveRoot } from "../support/naive-tree.ts";
import { spawnService } from "../support/service.ts";
import {
  createTestSigner,
  flipBit,
  replaceReceiptProofs,
  replaceSign1Parts,
  resignWithHeader,
} from "../support/statements.ts";

const PAST_SECONDS = 1_700_000_000;
const FUTURE_SECONDS = 4_000_000_000;
const CONTENT = encodeUtf8("built from 4f2a\n");
const [issuer, logSigner, otherSigner] = await Promise.all([
  createTestSigner("P-256"),
  createTestSigner("P-256"),
  createTestSigner("P-256"),
]);
const createTrust = ({ publicKey }, options = {}) => ({
  services: [{ urls: [], keys: [{ purpose: "receipt", key: publicKey }], ...options }],
});
const trust = createTrust(logSigner);
const toKeyObject = ({ publicKey }) => createPublicKey({ format: "jwk", key: encodeJwk(publicKey) });

async function createStatement(payload = CONTENT, header = [[3, "text/plain"]]) {
  return (await signStatement({ signer: issuer }, { sub: "release", payload, header: new Map(header) })).bytes;
}
const statement = await createStatement();
const detachPayload = (bytes) => replaceSign1Parts(bytes, { payload: null });

/** Creates an RFC 9162 receipt for a five-leaf tree with `entry` at index 2, and a proof for each of `indexes`. */
async function createReceipt(entry, { indexes = [2], claims = [], header = [], signer = logSigner } = {}) {
  const entries = Array.from({ length: 5 }, (_, index) => (index === 2 ? entry : sha256(Uint8Array.of(index))));
  const parameters = new Map([[395, 1], [4, computeThumbprint(signer.publicKey)], [15, new Map(claims)], ...header]);
  const message = await createSign1(parameters, computeNaiveRoot(entries), signer);
  const proofs = indexes.map((index) => [5, index, computeNaiveInclusion(index, entries)]);
  return replaceReceiptProofs(encodeSign1({ ...message, payload: null }), proofs);
}

const computeCcfHash = (...parts) => sha256(Buffer.concat(parts));
const createCcfLeaf = (evidence, dataHash) => [new Uint8Array(32), evidence, dataHash];
const hashCcfLeaf = ([hash, evidence, dataHash]) => computeCcfHash(hash, sha256(encodeUtf8(evidence)), dataHash);

/** Creates a CCF receipt for a tree whose two leaves have `dataHashes`, with a proof for each. */
async function createCcfReceipt(dataHashes, editProofs = () => undefined) {
  const leaves = dataHashes.map((dataHash, index) => createCcfLeaf(`ce:2.${index}`, dataHash));
  const hashes = leaves.map(hashCcfLeaf);
  const kid = encodeUtf8(toHex(sha256(toKeyObject(logSigner).export({ type: "spki", format: "der" }))));
  const message = await createSign1(new Map().set(395, 2).set(4, kid), computeCcfHash(...hashes), logSigner);
  const proofs = {
    inclusion: leaves.map((leaf, index) => new Map().set(1, leaf).set(2, [[index === 1, hashes[1 - index]]])),
    consistency: [new Map().set(1, hashes[0]).set(2, [[false, hashes[1]]])],
  };
  editProofs(proofs);
  const encoded = new Map().set(-1, proofs.inclusion.map(encodeCbor)).set(-2, proofs.consistency.map(encodeCbor));
  return encodeSign1({ ...message, payload: null, unprotected: new Map([[396, encoded]]) });
}

/** Returns "verified", or "cannot check: " or "invalid: " followed by the error's message. */
async function getOutcome(bytes, receipts, trusted = trust) {
  try {
    await verifyStatement(parseStatement(attachReceipts(bytes, receipts)), trusted);
    return "verified";
  } catch (error) {
    return `${error instanceof InconclusiveError ? "cannot check" : "invalid"}: ${error.message}`;
  }
}

function createWorkspace(files, trusted = trust) {
  const workspace = new CliWorkspace();
  workspace.write("home/trust.json", encodeTrust(trusted));
  for (const [name, content] of Object.entries(files)) workspace.write(name, content);
  return workspace;
}

const entry = sha256(statement);
const receipt = await createReceipt(entry);

describe.concurrent("a detached payload", () => {
  const detached = detachPayload(statement);

  test.each([
    ["nil", sha256(detached), {}],
    ["attached", entry, {}],
    ["nil, in a log of statement bytes", detached, { leaf: "statement" }],
  ])("verifies against its file when it was logged as %s", async (_form, loggedEntry, options) => {
    const evidence = attachReceipts(detached, [await createReceipt(loggedEntry)]);
    const files = { "note.txt": CONTENT, "note.txt.scitt": evidence, "other.scitt": evidence, "edited.txt": "edited" };
    const workspace = createWorkspace(files, createTrust(logSigner, options));
    for (const args of [["note.txt"], ["note.txt.scitt"], ["note.txt", "--evidence", "other.scitt"]]) {
      expect(await workspace.runJson(0, "verify", ...args)).toMatchObject({
        mode: "detached",
        digest: toHex(sha256(CONTENT)),
      });
    }
    expect(await workspace.runExpectingExit(3, "verify", "edited.txt", "--evidence", "other.scitt")).toMatch(
      /^NOT VERIFIED/,
    );
    expect(await workspace.runExpectingExit(3, "verify", "other.scitt")).toMatch(
      /^CANNOT CHECK[\s\S]*payload is detached/,
    );
    expect(await workspace.runJson(0, "inspect", "note.txt.scitt")).toMatchObject({
      signatureCheck: { holds: true },
      receipts: [{ holds: true }],
    });
    expect(await workspace.runJson(0, "inspect", "other.scitt")).toMatchObject({
      signatureCheck: { holds: null },
      receipts: [{ holds: loggedEntry === entry ? null : true }],
    });
  });

  test("is streamed for a Hash Envelope, and otherwise has a size limit", async () => {
    const content = randomBytes(3 * 2 ** 20);
    const envelope = detachPayload(await createStatement(createHash("sha384").update(content).digest(), [[258, -43]]));
    const workspace = createWorkspace({
      "model.bin": content,
      "model.bin.scitt": attachReceipts(envelope, [await createReceipt(sha256(envelope))]),
      "huge.bin": "",
      "huge.bin.scitt": attachReceipts(detached, [receipt]),
    });
    expect(await workspace.runJson(0, "verify", "model.bin")).toMatchObject({ mode: "hash-envelope", hash: "sha384" });
    truncateSync(workspace.resolvePath("huge.bin"), 2 ** 28 + 1);
    expect(await workspace.runExpectingExit(3, "verify", "huge.bin")).toMatch(
      /^CANNOT CHECK[\s\S]*larger than the limit/,
    );
  });

  test("signed by @transmute/cose verifies, and also verifies in cose-kit once attached", async () => {
    const header = new Map([
      [1, -7],
      [4, Buffer.from(computeThumbprint(issuer.publicKey))],
      [15, new Map().set(1, encodeDidKey(issuer.publicKey)).set(2, "s")],
    ]);
    const remote = { sign: (toBeSigned) => issuer.sign(new Uint8Array(toBeSigned)) };
    const signed = await transmute.detached
      .signer({ remote })
      .sign({ protectedHeader: header, unprotectedHeader: new Map(), payload: Buffer.from(CONTENT) });
    const bytes = new Uint8Array(signed);
    const parsed = parseDetachedStatement(attachReceipts(bytes, [await createReceipt(sha256(bytes))]), CONTENT);
    expect(parsed.message.payload).toBe(null);
    expect(await verifyStatement(parsed, trust)).toMatchObject({ vouchedBy: "did:key" });
    expect((await coseVerify(Buffer.from(parsed.attached.bytes), toKeyObject(issuer))).isValid).toBe(true);
  });

  test("cannot be substituted for an attached one", () => {
    expect(() => parseDetachedStatement(statement, flipBit(CONTENT))).toThrow(
      matchBeforehandError("bad-proof", "differs"),
    );
  });
});

describe("a receipt with several inclusion proofs", () => {
  test.each([[[2, 2]], [[2, 4]], [[0, 1, 2]]])("for the leaves %j verifies", async (indexes) => {
    expect(await getOutcome(statement, [await createReceipt(entry, { indexes })])).toBe("verified");
  });

  test("also verifies in @transmute/cose", async () => {
    const jwk = { ...encodeJwk(logSigner.publicKey), alg: "ES256" };
    const verifier = transmute.detached.verifier({ resolver: { resolve: async () => jwk } });
    const root = await transmute.receipt.inclusion.verify({
      entry: computeCcfHash(Buffer.of(0), entry),
      receipt: await createReceipt(entry, { indexes: [2, 4] }),
      verifier,
    });
    const verified = await verifyStatement(parseStatement(attachReceipts(statement, [receipt])), trust);
    expect(toHex(new Uint8Array(root))).toBe(toHex(verified.root));
  });

  test("requires a proof for this statement, among at most 64", async () => {
    expect(await getOutcome(statement, [await createReceipt(entry, { indexes: [1, 3] })])).toMatch(
      /^invalid: .*not for this/,
    );
    const indexes = [...Array(63).fill(1), 2];
    expect(await getOutcome(statement, [await createReceipt(entry, { indexes })])).toBe("verified");
    expect(await getOutcome(statement, [await createReceipt(entry, { indexes: [...indexes, 2] })])).toMatch(
      /^cannot check: .*65 proofs/,
    );
  });

  test.each([
    ["all for this statement", entry, undefined, /^verified/],
    ["one for another statement", flipBit(entry), undefined, /^invalid: .*another statement/],
    ["one with another root", entry, ({ inclusion }) => inclusion[1].set(2, []), /^invalid: .*different roots/],
    [
      "a consistency proof with another root",
      entry,
      ({ consistency }) => consistency[0].set(1, entry),
      /^invalid: .*different roots/,
    ],
    [
      "a consistency proof with no path",
      entry,
      ({ consistency }) => consistency[0].set(2, []),
      /^invalid: .*right sibling/,
    ],
  ])("from CCF: %s", async (_name, secondDataHash, editProofs, expected) => {
    expect(await getOutcome(statement, [await createCcfReceipt([entry, secondDataHash], editProofs)])).toMatch(
      expected,
    );
  });
});

describe("a validity period", () => {
  test.each([
    [
      [
        [4, FUTURE_SECONDS],
        [5, PAST_SECONDS],
      ],
      /^verified/,
    ],
    [[[4, 2n ** 63n]], /^verified/],
    [[[5, Math.floor(Date.now() / 1000) + 30]], /^verified/],
    [[[4, PAST_SECONDS]], /^cannot check: the receipt expired at 2023-11-14T22:13:20Z/],
    [[[4, -1.5]], /^cannot check: the receipt expired/],
    [[[5, FUTURE_SECONDS]], /^cannot check: the receipt is not valid before 2096/],
    [[[4, "never"]], /^cannot check: .*not a number of seconds/],
  ])("of a receipt is enforced: case %#", async (claims, expected) => {
    expect(await getOutcome(statement, [await createReceipt(entry, { claims })])).toMatch(expected);
  });

  test("that has expired neither hides a current receipt nor masks an invalid one", async () => {
    const claims = [[4, PAST_SECONDS]];
    expect(await getOutcome(statement, [await createReceipt(entry, { claims }), receipt])).toBe("verified");
    expect(await getOutcome(statement, [await createReceipt(flipBit(entry), { claims })])).toMatch(/^invalid/);
  });

  test.concurrent.each([
    [4, FUTURE_SECONDS, 0, "VERIFIED"],
    [4, PAST_SECONDS, 3, "registered, but expired at 2023-11-14T22:13:20Z"],
    [5, FUTURE_SECONDS, 3, "registered, but is not valid before 2096"],
  ])("of a general statement is enforced: claim %d = %d", async (label, seconds, exit, expected) => {
    const claims = new Map(parseStatement(statement).message.protected.get(15)).set(label, seconds);
    const bytes = await resignWithHeader(statement, issuer, [[15, claims]]);
    const workspace = createWorkspace({ "x.scitt": attachReceipts(bytes, [await createReceipt(sha256(bytes))]) });
    expect(await workspace.runExpectingExit(exit, "verify", "x.scitt")).toContain(expected);
    expect((await workspace.runJson(0, "inspect", "x.scitt")).validityCheck?.holds).toBe(
      exit === 0 ? undefined : false,
    );
  });
});

describe("evidence that cannot be checked", async () => {
  const untrustedReceipt = await createReceipt(entry, { signer: otherSigner });
  const receiptCases = [
    ["no receipt", [], "signed, but not registered"],
    ["an untrusted service", [untrustedReceipt], "not trusted"],
    ["another verifiable data structure", [await createReceipt(entry, { header: [[395, 3]] })], "structure is 3"],
    ["a pre-RFC array", [encodeCbor([1, 2])], "before RFC 9942"],
    [
      "an unknown critical header",
      [
        await createReceipt(entry, {
          header: [
            [2, [99]],
            [99, 0],
          ],
        }),
      ],
      "unknown label 99",
    ],
  ];

  test.each(receiptCases)("%s is inconclusive, and masks no failure", async (_name, receipts, cause) => {
    expect(await getOutcome(statement, receipts)).toMatch(new RegExp(`^cannot check: .*${cause}`));
    expect(await getOutcome(statement, [...receipts, receipt])).toBe("verified");
    const wrongReceipt = await createReceipt(flipBit(entry));
    expect(await getOutcome(statement, [...receipts, wrongReceipt])).toMatch(/^invalid: .*altered/);
    expect(await getOutcome(replaceSign1Parts(statement, { payload: flipBit(CONTENT) }), receipts)).toMatch(
      /^invalid: .*signature/,
    );
  });

  const createIssuerHeader = (iss) => [15, new Map().set(1, iss).set(2, "s")];
  test.each([
    ["alg -48 is not supported", [[1, -48]]],
    [
      "unknown label 99",
      [
        [2, [99]],
        [99, 0],
      ],
    ],
    ["no x5chain", [[34, [-16, entry]]]],
    ["ties a key to the issuer", [createIssuerHeader("https://builds.example")]],
    ["supports its key type", [createIssuerHeader(`did:key:zQ3s${"h".repeat(45)}`)]],
  ])("a statement is inconclusive (%s) only if its receipt is for it", async (cause, changes) => {
    const bytes = await resignWithHeader(statement, issuer, changes);
    expect(await getOutcome(bytes, [await createReceipt(sha256(bytes))])).toMatch(
      new RegExp(`^cannot check: .*${cause}`),
    );
    expect(await getOutcome(bytes, [receipt])).toMatch(/^invalid: .*altered/);
  });

  test("a CCF receipt that fails under the key that its kid names is invalid", async () => {
    const altered = await createCcfReceipt([entry, entry], (proofs) => {
      Object.assign(proofs, { inclusion: [proofs.inclusion[0].set(2, [])], consistency: [] });
    });
    expect(await getOutcome(statement, [altered])).toMatch(/^invalid: .*altered/);
    expect(await getOutcome(statement, [altered], createTrust(otherSigner))).toMatch(/^cannot check/);
  });

  test("a receipt without a kid is not attributed to a service that always sets one", async () => {
    const message = await createSign1(new Map([[395, 1]]), computeNaiveRoot([entry]), otherSigner);
    const anonymous = replaceReceiptProofs(encodeSign1({ ...message, payload: null }), [[1, 0, []]]);
    const ownService = createTrust(logSigner, { fingerprint: "ab".repeat(32) });
    expect(await getOutcome(statement, [anonymous], ownService)).toMatch(/^cannot check: .*not trusted/);
    expect(await getOutcome(statement, [anonymous])).toMatch(/^invalid: .*no kid/);
  });

  test.concurrent("is reported as such by verify and inspect", async () => {
    const workspace = createWorkspace({
      "note.txt": CONTENT,
      "x.receipt": receipt,
      "x.scitt": attachReceipts(statement, [untrustedReceipt]),
    });
    for (const args of [["x.receipt"], ["note.txt", "--evidence", "x.receipt"]]) {
      expect(await workspace.runExpectingExit(3, "verify", ...args)).toMatch(/^CANNOT CHECK[\s\S]*bare receipt/);
    }
    expect(await workspace.runExpectingExit(3, "verify", "x.scitt")).toMatch(/^CANNOT CHECK[\s\S]*not trusted/);
    expect(await workspace.runJson(0, "inspect", "x.receipt")).toMatchObject({ kind: "receipt", holds: null });
    expect(await workspace.runJson(0, "inspect", "x.scitt")).toMatchObject({
      signatureCheck: { holds: true },
      receipts: [{ holds: null, because: expect.stringContaining("not trusted") }],
    });
  });
});

test("inspect agrees with verify on an enrolled issuer's evidence, given only a fingerprint", async () => {
  const service = await spawnService(undefined, "--rate-limit", "off");
  const evaluator = await CliWorkspace.createForEvaluator(service);
  const operator = new CliWorkspace(service, { BEFOREHAND_KEYS: join(service.data, "keys") });
  await operator.runExpectingExit(0, "policy", "enrol", "https://lab.example", evaluator.iss);
  await evaluator.runExpectingExit(0, "register", MANIFEST_FILE, "--issuer", "https://lab.example");
  await evaluator.runExpectingExit(0, "bundle", MANIFEST_FILE);
  const [bundle, scitt] = [".bundle", ".scitt"].map((extension) => evaluator.resolvePath(MANIFEST_FILE + extension));
  const [auditor, fingerprintFlags] = [new CliWorkspace(), ["--fingerprint", service.fingerprint]];

  await auditor.runExpectingExit(0, "verify", bundle, ...fingerprintFlags);
  const valid = {
    signatureCheck: { holds: true, under: expect.stringContaining("enrolled") },
    receipts: [{ holds: true }],
  };
  expect(await auditor.runJson(0, "inspect", scitt, ...fingerprintFlags)).toMatchObject(valid);
  expect(await auditor.runJson(0, "inspect", bundle, ...fingerprintFlags)).toMatchObject({
    statement: valid,
    historyCheck: { holds: true },
  });
  expect(await auditor.runJson(0, "inspect", bundle)).toMatchObject({
    statement: { signatureCheck: { holds: null }, receipts: [{ holds: null }] },
    historyCheck: { holds: null, because: expect.stringContaining(service.fingerprint) },
  });

  const bytes = evaluator.readBytes(`${MANIFEST_FILE}.scitt`);
  auditor.write("altered.scitt", flipBit(bytes, bytes.length - 1));
  expect((await auditor.runJson(0, "inspect", "altered.scitt", ...fingerprintFlags)).receipts).toMatchObject([
    { holds: false },
  ]);
});
