import * as nodeCrypto from "node:crypto";
import { ED25519_TORSION_SUBGROUP } from "@noble/curves/ed25519.js";
import { p256 } from "@noble/curves/nist.js";
import { bytesToNumberLE, numberToBytesLE } from "@noble/curves/utils.js";
import * as noble from "@noble/ed25519";
import { describe, expect, test } from "vitest";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { createTestSigner, flipBit } from "../../../test/support/statements.ts";
import { verifyWithSodium } from "../../platform/sodium.ts";
import { encodeUtf8, fromBase64Url, fromHex, joinBytes, toBase64Url, toHex } from "../../util/bytes.ts";
import { EdDSA, ES256 } from "./algorithms.ts";
import { createNodeBackend } from "./backend-node.ts";
import { webBackend } from "./backend-web.ts";
import { isWeakEd25519Point } from "./edwards.ts";
import { decodeJwk } from "./keys.ts";
import { generateKey, importSigner, verifySignature } from "./signature.ts";

const { Point } = noble;
const { n: ORDER, p: PRIME } = Point.CURVE();
const backends = { node: createNodeBackend(nodeCrypto), web: webBackend };
const checks = { node: backends.node.verify, web: webBackend.verify, sodium: verifyWithSodium };
const data = encodeUtf8("criteria");

/** Every encoding of a point of small order: either sign of x, and y plus the prime where that fits. */
const smallOrder = ED25519_TORSION_SUBGROUP.flatMap((hex) => {
  const y = bytesToNumberLE(fromHex(hex)) % 2n ** 255n;
  const encodings = [y, y + PRIME].filter((y) => y < 2n ** 255n);
  return encodings.flatMap((y) => [y, y + 2n ** 255n]).map((y) => numberToBytesLE(y, 32));
});

/** RFC 8032 §5.1.6 by a signer who adds points of small order to its key and to R. */
function signWithTorsion(keyTorsion, nonceTorsion, message) {
  const [a, r] = [7n, 11n];
  const [x, R] = [Point.BASE.multiply(a).add(keyTorsion).toBytes(), Point.BASE.multiply(r).add(nonceTorsion).toBytes()];
  const k = bytesToNumberLE(nodeCrypto.hash("sha512", joinBytes([R, x, message]), "buffer")) % ORDER;
  const signature = joinBytes([R, numberToBytesLE((r + k * a) % ORDER, 32)]);
  return { key: { type: "Ed25519", x }, signature, exact: keyTorsion.multiplyUnsafe(k).add(nonceTorsion).is0() };
}

test("the weak points match noble's torsion subgroup", () => {
  for (const x of smallOrder) {
    expect(Point.fromBytes(x, true).isSmallOrder()).toBe(true);
    expect(isWeakEd25519Point(x)).toBe(true);
    expect(() => decodeJwk({ kty: "OKP", crv: "Ed25519", x: toBase64Url(x) })).toThrow(
      matchBeforehandError("bad-key", "small"),
    );
  }
});

describe.each(Object.entries(checks))("verifying with %s", (_, check) => {
  test("agrees with noble on Ed25519 signatures, valid and corrupted", async () => {
    const { publicKey, sign } = await createTestSigner();
    const validSignature = await sign(data);
    const unreduced = joinBytes([
      validSignature.subarray(0, 32),
      numberToBytesLE(bytesToNumberLE(validSignature.subarray(32)) + ORDER, 32),
    ]);
    const cases = [
      [publicKey.x, validSignature],
      [publicKey.x, unreduced],
      ...[0, 31, 32, 63].map((offset) => [publicKey.x, flipBit(validSignature, offset)]),
      ...[0, 1, 2, 31].map((offset) => [flipBit(publicKey.x, offset), validSignature]),
    ];
    for (const [i, [x, signature]] of cases.entries()) {
      const actual = await verifySignature(EdDSA, { type: "Ed25519", x }, data, signature, check);
      expect([actual, await noble.verifyAsync(signature, data, x, { zip215: false })]).toEqual([i === 0, i === 0]);
    }
  });

  test("rejects a universal forgery under a key of small order", async () => {
    const signature = joinBytes([Point.BASE.toBytes(), numberToBytesLE(1n, 32)]);
    for (const x of smallOrder) {
      for (let i = 0; i < 16; i++) {
        expect(await verifySignature(EdDSA, { type: "Ed25519", x }, Uint8Array.of(i), signature, check)).toBe(false);
      }
    }
  });

  // A signature that the service accepts and a verifier rejects would invalidate every history that contains it.
  test("accepts a signature with a small-order component only if it is valid without the cofactor", async () => {
    const torsion = ED25519_TORSION_SUBGROUP.map((hex) => Point.fromHex(hex));
    for (const keyTorsion of torsion) {
      for (const nonceTorsion of torsion) {
        const { key, signature, exact } = signWithTorsion(keyTorsion, nonceTorsion, data);
        expect(await verifySignature(EdDSA, key, data, signature, check)).toBe(exact);
      }
    }
  });

  test("accepts ES256 as r and s, with s high or low, and nothing else", async () => {
    const { publicKey, sign } = await createTestSigner("P-256");
    const validSignature = p256.Signature.fromBytes(await sign(data));
    const negatedS = new p256.Signature(validSignature.r, p256.Point.Fn.ORDER - validSignature.s);
    const verify = (signature, key = publicKey) => verifySignature(ES256, key, data, signature, check);
    expect([await verify(validSignature.toBytes()), await verify(negatedS.toBytes())]).toEqual([true, true]);
    for (const invalidSignature of [
      validSignature.toBytes("der"),
      flipBit(validSignature.toBytes()),
      new Uint8Array(64),
      new Uint8Array(0),
    ]) {
      expect(await verify(invalidSignature)).toBe(false);
    }
    expect(await verify(validSignature.toBytes(), { ...publicKey, y: flipBit(publicKey.y) })).toBe(false);
    expect(await verifySignature(EdDSA, publicKey, data, validSignature.toBytes(), check)).toBe(false);
  });
});

test.each(Object.entries(backends))("%s signs, hashes and decompresses as noble does", async (_, backend) => {
  const [ed, ec] = [await generateKey(), await generateKey("P-256")];
  const signData = async (algorithm, jwk) => (await backend.importSigner(algorithm, jwk))(data);
  expect(toHex(await signData(EdDSA, ed))).toBe(toHex(await noble.signAsync(data, fromBase64Url(ed.d))));
  const getPoint = (compressed) => p256.getPublicKey(fromBase64Url(ec.d), compressed);
  expect(p256.verify(await signData(ES256, ec), data, getPoint(true), { lowS: false })).toBe(true);
  expect(toHex(await backend.decompressP256(getPoint(true)))).toBe(toHex(getPoint(false)));
  expect(toHex(backend.sha256(data))).toBe(nodeCrypto.hash("sha256", data));
});

test.each(["Ed25519", "P-256"])("a %s signer needs a private part that matches its public key", async (type) => {
  const [jwk, other] = [await generateKey(type), await generateKey(type)];
  await expect(importSigner({ ...jwk, d: undefined })).rejects.toEqual(matchBeforehandError("bad-key", "public key"));
  await expect(importSigner({ ...jwk, d: other.d })).rejects.toEqual(matchBeforehandError("bad-key"));
  await expect(importSigner({ ...jwk, d: "AA" })).rejects.toEqual(matchBeforehandError("bad-key"));
  await expect(importSigner({ ...jwk, x: "!" })).rejects.toEqual(matchBeforehandError("bad-key", '"x"'));
});
