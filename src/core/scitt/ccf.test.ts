import { createPublicKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { describeConformance } from "../../../test/support/conformance.ts";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { flipBit } from "../../../test/support/statements.ts";
import { toHex } from "../../util/bytes.ts";
import { encodeCbor } from "../cose/cbor.ts";
import { decodeSign1, encodeWithoutUnprotected, verifySign1 } from "../cose/sign1.ts";
import { decodeJwk } from "../crypto/keys.ts";
import { sha256 } from "../crypto/primitives.ts";
import { computeCcfRoot } from "./ccf.ts";

const hash = new Uint8Array(32);
const createProof = (leaf = [hash, "ce", hash], path = [[true, hash]]) => new Map().set(1, leaf).set(2, path);

test.each([
  ["not a map", []],
  ["not a map", createProof().set(3, 0)],
  ["a leaf", createProof([hash.subarray(1), "ce", hash])],
  ["a leaf", createProof([hash, hash, hash])],
  ["evidence", createProof([hash, "", hash])],
  ["evidence", createProof([hash, "é".repeat(513), hash])],
  ["a step", createProof(undefined, [[1, hash]])],
  ["a step", createProof(undefined, [[true, hash.subarray(1)]])],
  ["a path", createProof(undefined, Array(65).fill([true, hash]))],
])("rejects a proof for: %s", (expectedMessage, item) => {
  expect(() => computeCcfRoot(encodeCbor(item), hash)).toThrow(matchBeforehandError("malformed", expectedMessage));
});

describeConformance("real CCF receipts", (resolvePath) => {
  const readVector = (name) => readFileSync(resolvePath("vectors/scitt", name));
  async function expectValidReceipt(statement, receiptBytes, keyObject, expectedRoot) {
    const entry = sha256(encodeWithoutUnprotected(decodeSign1(statement, "it"), statement));
    const receipt = decodeSign1(receiptBytes, "it");
    const [proof] = receipt.unprotected.get(396).get(-1);
    const key = decodeJwk(keyObject.export({ format: "jwk" }));
    expect(toHex(computeCcfRoot(proof, entry))).toBe(expectedRoot);
    expect(await verifySign1(receipt, computeCcfRoot(proof, entry), key)).toBe(true);
    expect(() => computeCcfRoot(proof, flipBit(entry))).toThrow(matchBeforehandError("bad-proof"));
  }

  test("a production receipt verifies", async () => {
    const statement = readVector("ccf/uvm_0.2.10.cose");
    const { serviceCertificate } = JSON.parse(readVector("ccf/esrp-cts-db.json")).parameters.at(-1);
    const { publicKey } = new X509Certificate(Buffer.from(serviceCertificate, "base64"));
    const [receipt] = decodeSign1(statement, "it").unprotected.get(394);
    await expectValidReceipt(
      statement,
      receipt,
      publicKey,
      "9a9b439497b18eed7d5a1f3177c3206cb221e12e46e6f66bac935c62053b0466",
    );
  });

  test("a test service's receipt verifies", async () => {
    const readCaseFile = (name) => readVector(`scitt-cose/valid-ccf-vds2/${name}`);
    const root = JSON.parse(readCaseFile("expected.json")).reconstructed_root;
    await expectValidReceipt(
      readCaseFile("statement.cose"),
      readCaseFile("receipt.cose"),
      createPublicKey(readCaseFile("log-key.pub")),
      root,
    );
  });
});
