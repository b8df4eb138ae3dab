import { generateKeyPairSync, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { encodeCbor } from "../../src/core/cose/cbor.ts";
import { encodeCoseKey } from "../../src/core/cose/key.ts";
import { createSign1, encodeSign1 } from "../../src/core/cose/sign1.ts";
import { hashLeaf } from "../../src/core/merkle/hash.ts";
import { attachReceipts, computeThumbprint, parseStatement } from "../../src/index.ts";
import { toHex } from "../../src/util/bytes.ts";
import { CliWorkspace, getStepOutcomes, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { describeConformance } from "../support/conformance.ts";
import { startRecordingProxy } from "../support/proxy.ts";
import { createTestSigner } from "../support/statements.ts";

const ISSUER = "https://builds.example";
const NOTE_ARGS = ["note.txt", "--content-type", "text/plain", "--sub", "s"];
const POST_QUANTUM_KEY = new Map().set(1, 7).set(3, -48).set(-1, new Uint8Array(1312));
const getThumbprintHex = ({ publicKey }) => toHex(computeThumbprint(publicKey));

/**
 * Starts a minimal RFC 10103 service: it responds 202, then 204, then with a bare RFC 9942 receipt for a one-leaf tree.
 */
async function startMinimalService(getLeaf = ({ entry }) => entry) {
  const service = Object.assign(await startRecordingProxy(undefined), { signer: await createTestSigner("P-256") });
  const pending = [];
  const retryHeaders = { "retry-after": "0" };
  service.intercept = async ({ method, url, body }) => {
    if (url === "/.well-known/scitt-keys") {
      return new Response(encodeCbor([POST_QUANTUM_KEY, encodeCoseKey(service.signer.publicKey)]));
    }
    if (method === "POST" && url === "/entries") {
      const header = new Map([[395, 1]]);
      if (service.iat) header.set(15, new Map().set(1, ISSUER).set(6, service.iat));
      const message = await createSign1(header, hashLeaf(getLeaf(parseStatement(body))), service.signer);
      const unprotected = new Map([[396, new Map([[-1, [encodeCbor([1, 0, []])]]])]]);
      const receipt = encodeSign1({ ...message, unprotected, payload: null });
      pending.push(new Response(null, { status: 204, headers: retryHeaders }), new Response(receipt));
      return new Response(null, { status: 202, headers: { ...retryHeaders, location: `${service.url}/entries/1` } });
    }
    return url === "/entries/1" ? pending.shift() : new Response(null, { status: 404 });
  };
  const workspace = await CliWorkspace.createForEvaluator(service);
  workspace.write("note.txt", "hello");
  return { service, workspace };
}

describe.concurrent("a third-party service", () => {
  test("accepts an artifact through the 202 flow, and its bare receipt proves no time or index", async () => {
    const { workspace } = await startMinimalService();
    expect(await workspace.runExpectingExit(0, "register", ...NOTE_ARGS)).toContain("Pinned");
    const verified = await workspace.runJson(0, "verify", "note.txt");
    expect(verified).toMatchObject({ index: null, registeredNoLaterThan: null });
    expect(getStepOutcomes(verified).slice(5)).toEqual(["not-checked", "not-checked"]);
  });

  test("keeps the earliest date, rounded up, when an artifact is registered again", async () => {
    const { service, workspace } = await startMinimalService();
    for (service.iat of [1_700_000_000.5, 1_800_000_000, 1_800_000_001])
      await workspace.runExpectingExit(0, "register", ...NOTE_ARGS);
    expect(await workspace.runJson(0, "verify", "note.txt")).toMatchObject({
      registeredNoLaterThan: "2023-11-14T22:13:21Z",
    });
  });

  test("registers a claim once through sign and submit", async () => {
    const { workspace } = await startMinimalService();
    expect(await workspace.runExpectingExit(2, "register", MANIFEST_FILE)).toContain("beforehand submit");
    await workspace.runExpectingExit(0, "sign", MANIFEST_FILE);
    expect(await workspace.runJson(0, "submit", `${MANIFEST_FILE}.cose`)).toMatchObject({ registered: 1 });
    expect(await workspace.runJson(0, "submit", `${MANIFEST_FILE}.cose`)).toMatchObject({ alreadyRegistered: 1 });
    expect(getStepOutcomes(await workspace.runJson(0, "verify", MANIFEST_FILE))[6]).toBe("not-checked");
  });

  test("is pinned by its keys, and re-pinned only with a thumbprint", async () => {
    const { service, workspace } = await startMinimalService(({ bytes }) => bytes);
    await workspace.runExpectingExit(3, "trust", "add", service.url, "--fingerprint", "ab".repeat(32));
    await workspace.runExpectingExit(0, "trust", "add", service.url);
    await workspace.runExpectingExit(3, "register", ...NOTE_ARGS);
    await workspace.runExpectingExit(0, "trust", "add", service.url, "--leaf", "statement");
    await workspace.runExpectingExit(0, "register", ...NOTE_ARGS);
    await workspace.runExpectingExit(0, "verify", "note.txt", "--fingerprint", getThumbprintHex(service.signer));

    service.signer = await createTestSigner("P-256");
    expect(await workspace.runExpectingExit(3, "register", ...NOTE_ARGS)).toContain("pinned as another service");
    await workspace.runExpectingExit(
      0,
      "trust",
      "add",
      service.url,
      "--fingerprint",
      getThumbprintHex(service.signer),
      "--leaf",
      "statement",
    );
    await workspace.runExpectingExit(0, "register", ...NOTE_ARGS);
  });

  test("authenticates no issuer name, so the verifier supplies the issuer's key", async () => {
    const { workspace } = await startMinimalService();
    await workspace.runExpectingExit(0, "register", ...NOTE_ARGS, "--issuer", ISSUER);
    expect(await workspace.runExpectingExit(3, "verify", "note.txt")).toContain("--issuer ISS");
    const issuerWorkspace = await workspace.copy([], { BEFOREHAND_ISSUER: ISSUER });
    issuerWorkspace.write("key.pem", generateKeyPairSync("ed25519").publicKey.export({ type: "spki", format: "pem" }));
    expect(await issuerWorkspace.runExpectingExit(0, "trust", "add", "key.pem")).toContain("known by its keys alone");
    expect(await issuerWorkspace.runExpectingExit(2, "trust", "remove")).toContain("specify a URL");
    await workspace.runExpectingExit(0, "trust", "add", workspace.iss, "--issuer", ISSUER);
    expect(await workspace.runExpectingExit(0, "trust", "list")).toContain(ISSUER);

    const auditor = await workspace.copy(["note.txt", "note.txt.scitt"]);
    await auditor.runExpectingExit(0, "trust", "add", workspace.resolvePath("home/trust.json"));
    expect(await auditor.runJson(0, "verify", "note.txt")).toMatchObject({ iss: ISSUER, vouchedBy: "trust file" });
    await auditor.runExpectingExit(0, "trust", "remove", "--issuer", ISSUER);
    await auditor.runExpectingExit(3, "verify", "note.txt");
  });
});

describeConformance("other services' published statements", (resolvePath) => {
  const getVectorPath = (...parts) => resolvePath("vectors/scitt", ...parts);

  test.concurrent.each([
    ["valid-es256", 0, "VERIFIED"],
    ["valid-ccf-vds2", 0, "VERIFIED"],
    ["fail-tampered-path", 3, "has been altered"],
    // This vector has a vds 1 proof under label 2, which is supported.
    ["fail-unsupported-vds", 3, "CCF proof is not a map"],
  ])("scitt-cose/%s", async (name, exit, expectedMessage) => {
    const [workspace, getCasePath] = [new CliWorkspace(), (part) => getVectorPath("scitt-cose", name, part)];
    const statement = readFileSync(getCasePath("statement.cose"));
    workspace.write("x.scitt", attachReceipts(statement, [readFileSync(getCasePath("receipt.cose"))]));
    await workspace.runExpectingExit(0, "trust", "add", getCasePath("log-key.pub"));
    await workspace.runExpectingExit(
      0,
      "trust",
      "add",
      getCasePath("issuer-key.pub"),
      "--issuer",
      parseStatement(statement).iss,
    );
    expect(
      await workspace.runExpectingExit(exit, "verify", getCasePath("payload.bin"), "--evidence", "x.scitt"),
    ).toContain(expectedMessage);
    expect(await workspace.runJson(0, "inspect", "x.scitt")).toMatchObject({
      signatureCheck: { holds: true },
      receipts: [{ holds: exit === 0 }],
    });
    if (name === "valid-es256")
      await workspace.runExpectingExit(0, "verify", getCasePath("transparent-statement.cose"));
  });

  test.concurrent("scitt-cose/shared-vector.json", async () => {
    const sharedVector = JSON.parse(readFileSync(getVectorPath("scitt-cose/shared-vector.json"), "utf8"));
    const flipped = sharedVector.direction_flip.statement_bytes_base64;
    for (const [statement, receipt] of [
      [sharedVector.statement.bytes_base64, sharedVector.our_receipt],
      [flipped, sharedVector.direction_flip.our_receipt],
      [flipped, sharedVector.ccf_receipt],
    ]) {
      const [workspace, decodeBase64] = [new CliWorkspace(), (text) => Buffer.from(text, "base64")];
      workspace.write(
        "x.scitt",
        attachReceipts(decodeBase64(statement), [decodeBase64(receipt.bytes_base64 ?? receipt.receipt_bytes_base64)]),
      );
      workspace.write("log.pem", receipt.ts_public_key_pem);
      await workspace.runExpectingExit(0, "trust", "add", "log.pem");
      expect((await workspace.runJson(0, "inspect", "x.scitt")).receipts).toMatchObject([{ holds: true }]);
    }
  });

  test.concurrent("Microsoft's production statement verifies as of its receipt's time", async () => {
    const [workspace, statement] = [new CliWorkspace(), getVectorPath("ccf/uvm_0.2.10.cose")];
    await workspace.runExpectingExit(3, "verify", statement);
    const { parameters } = JSON.parse(readFileSync(getVectorPath("ccf/esrp-cts-db.json"), "utf8"));
    const certificates = parameters.map(
      (parameter) => new X509Certificate(Buffer.from(parameter.serviceCertificate, "base64")),
    );
    workspace.write("service.pem", certificates.join(""));
    await workspace.runExpectingExit(0, "trust", "add", "service.pem");
    expect(await workspace.runJson(0, "verify", statement)).toMatchObject({
      vouchedBy: "did:x509",
      hash: "sha384",
      index: null,
      registeredNoLaterThan: "2025-12-22T21:11:28Z",
    });
    expect(await workspace.runJson(0, "inspect", statement)).toMatchObject({
      entry: "a60138fb1591fe6c433b41128b0349cf3636bce74fc8c2e7140bc13b74612649",
      receipts: [{ root: "9a9b439497b18eed7d5a1f3177c3206cb221e12e46e6f66bac935c62053b0466" }],
    });
  });

  test.concurrent.each([
    ["cosesign1tool-scitt-a3be7e5.cose", "signed, but not registered"],
    ["cts-hashv-cwtclaims-b64url.cose", "the receipt is unsupported"],
  ])("ccf/%s has a valid signature and no usable receipt", async (name, expectedMessage) => {
    const workspace = new CliWorkspace();
    expect((await workspace.runJson(0, "inspect", getVectorPath("ccf", name))).signatureCheck).toEqual({
      holds: true,
      under: expect.any(String),
    });
    expect(await workspace.runExpectingExit(3, "verify", getVectorPath("ccf", name))).toContain(expectedMessage);
  });
});
