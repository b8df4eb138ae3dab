import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { describeConformance } from "../../../test/support/conformance.ts";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { createTestSigner, flipBit } from "../../../test/support/statements.ts";
import { encodeUtf8, fromHex, toBase64Url, toHex } from "../../util/bytes.ts";
import { decodeJwk } from "../crypto/keys.ts";
import { checkCritical, createSign1, decodeSign1, encodeSign1, encodeSigStructure, verifySign1 } from "./sign1.ts";

const decodeHex = (hex) => decodeSign1(fromHex(hex.replaceAll(" ", "")), "the message");
const payload = encodeUtf8("content");

test.each(["Ed25519", "P-256"])("a %s signature is valid for its own header, payload and key only", async (type) => {
  const [signer, other] = [await createTestSigner(type), await createTestSigner(type)];
  const message = decodeSign1(encodeSign1(await createSign1(new Map([[3, "a"]]), payload, signer)), "it");
  const altered = { ...message, protectedBytes: flipBit(message.protectedBytes, 5) };
  expect(await verifySign1(message, payload, signer.publicKey)).toBe(true);
  expect(await verifySign1(altered, payload, signer.publicKey)).toBe(false);
  expect(await verifySign1(message, flipBit(payload), signer.publicKey)).toBe(false);
  expect(await verifySign1(message, payload, other.publicKey)).toBe(false);
});

test("a protected header that is not canonical is checked and kept as it was received", async () => {
  const signer = await createTestSigner();
  const protectedBytes = fromHex("a2180300013807"); // {3: 0, 1: -8}, unsorted, with non-minimal integers
  const signature = await signer.sign(encodeSigStructure(protectedBytes, payload));
  const bytes = encodeSign1({ protectedBytes, unprotected: new Map(), payload, signature });
  expect(await verifySign1(decodeSign1(bytes, "it"), payload, signer.publicKey)).toBe(true);
  expect(encodeSign1(decodeSign1(bytes, "it"))).toEqual(bytes);
});

test.each([
  ["no tag", "84 40 a0 40 40", "tag 18"],
  ["three parts", "d2 83 40 a0 40", "expected [protected"],
  ["text as the payload", "d2 84 40 a0 60 40", "expected [protected"],
  ["undefined as the payload", "d2 84 40 a0 f7 40", "expected [protected"],
  ["a protected array", "d2 84 4180 a0 40 40", "not a map"],
  ["bytes after the protected map", "d2 84 42a000 a0 40 40", "more bytes follow"],
  ["a label in both headers", "d2 84 43a10127 a10127 40 40", "in both of its headers"],
  ["an unprotected crit", "d2 84 40 a1028101 40 40", "crit in its unprotected"],
])("rejects %s", (_, hex, expectedMessage) =>
  expect(() => decodeHex(hex)).toThrow(matchBeforehandError("malformed", expectedMessage)),
);

test.each([
  [[], "non-empty array"],
  [3, "non-empty array"],
  [[3, 99], "unknown label 99"],
  [["3"], 'unknown label "3"'],
  [[4], "which the protected header lacks"],
])("rejects crit %j", (crit, expectedMessage) => {
  const message = { protected: new Map().set(2, crit).set(3, 0).set(99, 0) };
  expect(() => checkCritical(message, [3, 4])).toThrow(matchBeforehandError("malformed", expectedMessage));
});

describeConformance("cose-wg/Examples", (resolvePath) => {
  const readExample = (name) =>
    JSON.parse(readFileSync(resolvePath("vectors/scitt/cose-sign1", `${name}.json`), "utf8"));
  async function verifyExample(name) {
    const { input, output } = readExample(name);
    const { x_hex, ...jwk } = input.sign0.key;
    const message = decodeHex(output.cbor);
    return verifySign1(message, message.payload, decodeJwk(x_hex ? { ...jwk, x: toBase64Url(fromHex(x_hex)) } : jwk));
  }

  test.each(["Appendix_C_2_1", "ecdsa-sig-01", "ecdsa-sig-02", "ecdsa-sig-03", "eddsa-sig-01", "eddsa-sig-02"])(
    "%s verifies over the published bytes",
    async (name) => {
      const { output, intermediates } = readExample(name);
      const message = decodeHex(output.cbor);
      expect(toHex(encodeSigStructure(message.protectedBytes, message.payload))).toBe(
        intermediates.ToBeSign_hex.toLowerCase(),
      );
      expect(await verifyExample(name)).toBe(true);
    },
  );

  // sign-pass-02 is valid COSE, but needs external data, which SCITT never has.
  test.each(["sign-fail-02", "sign-fail-06", "sign-pass-02"])("%s does not verify", async (name) => {
    expect(await verifyExample(name)).toBe(false);
  });

  // The last two are valid COSE, but SCITT needs a protected alg and the tag.
  test.each([
    ["sign-fail-01", "malformed", "tag 18"],
    ["sign-fail-03", "bad-algorithm", "-999"],
    ["sign-pass-01", "bad-algorithm", "no alg"],
    ["sign-pass-03", "malformed", "tag 18"],
  ])("%s is rejected", (name, code, expectedMessage) =>
    expect(verifyExample(name)).rejects.toEqual(matchBeforehandError(code, expectedMessage)),
  );
});
