import * as nodeCrypto from "node:crypto";
import { ED448_TORSION_SUBGROUP } from "@noble/curves/ed448.js";
import { expect, onTestFinished, test, vi } from "vitest";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { flipBit } from "../../../test/support/statements.ts";
import { encodeUtf8, fromHex, joinBytes, toHex } from "../../util/bytes.ts";
import { InconclusiveError } from "../../util/errors.ts";
import { decodeCbor, encodeCbor } from "../cose/cbor.ts";
import { encodeDidKey } from "../cose/did-key.ts";
import { computeThumbprint, decodeCoseKey, encodeCoseKey } from "../cose/key.ts";
import { ALGORITHMS, EdDSA, ES256, findAlgorithmById, isAlgorithmCompatible } from "./algorithms.ts";
import { createNodeBackend } from "./backend-node.ts";
import { webBackend } from "./backend-web.ts";
import { decodeJwk, validatePublicKey } from "./keys.ts";
import { generateKey, importSigner, verifySignature } from "./signature.ts";

const TYPES = ["Ed25519", "Ed448", "P-256", "P-384", "P-521", "RSA"];
const jwks = Object.fromEntries(await Promise.all(TYPES.map(async (type) => [type, await generateKey(type)])));
const backends = [createNodeBackend(nodeCrypto), webBackend];
const data = encodeUtf8("criteria");
const rsa = decodeJwk(jwks.RSA);
const pairs = ALGORITHMS.flatMap((alg) =>
  TYPES.filter((type) => isAlgorithmCompatible(alg, { type })).map((type) => [alg.name, type, alg]),
);

test.each(pairs)("%s with a %s key: each backend verifies what either signs", async (_, type, algorithm) => {
  const key = decodeJwk(jwks[type]);
  for (const signingBackend of backends) {
    const signature = await (await signingBackend.importSigner(algorithm, jwks[type]))(data);
    for (const { verify } of backends) {
      expect(await verifySignature(algorithm, key, data, signature, verify)).toBe(true);
      expect(await verifySignature(algorithm, key, flipBit(data), signature, verify)).toBe(false);
      expect(await verifySignature(algorithm, key, data, signature.subarray(1), verify)).toBe(false);
    }
  }
});

test("a PSS salt must be as long as the hash", async () => {
  const padding = nodeCrypto.constants.RSA_PKCS1_PSS_PADDING;
  for (const saltLength of [0, 20, 32, 64]) {
    const signature = nodeCrypto.sign("sha256", data, { key: jwks.RSA, format: "jwk", padding, saltLength });
    for (const { verify } of backends) {
      expect(await verifySignature(findAlgorithmById(-37), rsa, data, signature, verify)).toBe(saltLength === 32);
    }
  }
});

test.each(TYPES)("a %s key round-trips through COSE_Key, and does not alias the input buffer", (type) => {
  const key = decodeJwk(jwks[type]);
  const bytes = encodeCbor(encodeCoseKey(key));
  const decodedKey = decodeCoseKey(decodeCbor(bytes, "the key"));
  bytes.fill(0);
  expect(decodedKey).toEqual(key);
});

test("an RSA thumbprint covers kty, n and e, in that order", () => {
  const input = joinBytes([fromHex("a3010320590180"), rsa.n, fromHex("2143010001")]);
  expect(toHex(computeThumbprint(rsa))).toBe(nodeCrypto.hash("sha256", input));
});

test.each([
  ["2047 bits", { n: new Uint8Array(256).fill(0x7f) }],
  ["8193 bits", { n: new Uint8Array(1025).fill(1) }],
  ["zero byte", { n: joinBytes([Uint8Array.of(0), rsa.n]) }],
  ["even modulus", { n: new Uint8Array(256).fill(0x80) }],
  ["exponent", { e: Uint8Array.of(1) }],
  ["exponent", { e: Uint8Array.of(4) }],
  ["exponent", { e: new Uint8Array(5).fill(1) }],
])("an RSA key is rejected for: %s", (expectedMessage, change) => {
  expect(() => validatePublicKey({ ...rsa, ...change })).toThrow(matchBeforehandError("bad-key", expectedMessage));
});

test.each(ED448_TORSION_SUBGROUP)("the Ed448 point %s is rejected", (hex) => {
  expect(() => validatePublicKey({ type: "Ed448", x: fromHex(hex) })).toThrow(
    matchBeforehandError("bad-key", "small order"),
  );
});

test("a runtime without Ed448 reports it", async () => {
  const createPublicKey = () => {
    throw new Error("unsupported curve");
  };
  const { verify } = createNodeBackend({ ...nodeCrypto, createPublicKey });
  const { publicKey, sign } = await importSigner(jwks.Ed448);
  await expect(verify(EdDSA, publicKey, data, await sign(data))).rejects.toEqual(
    matchBeforehandError("bad-algorithm", "Ed448"),
  );
});

test("a WebCrypto without point compression is distinguished from an invalid point", async () => {
  const invalidPoint = fromHex(`02${"ff".repeat(32)}`);
  await expect(webBackend.decompressP256(invalidPoint)).rejects.not.toBeInstanceOf(InconclusiveError);
  const importKey = vi.spyOn(crypto.subtle, "importKey").mockRejectedValue(new DOMException("", "DataError"));
  onTestFinished(() => importKey.mockRestore());
  await expect(webBackend.decompressP256(invalidPoint)).rejects.toBeInstanceOf(InconclusiveError);
});

test("a key is rejected for an incompatible algorithm or encoding", async () => {
  await expect(importSigner(jwks["P-384"], ES256)).rejects.toEqual(
    matchBeforehandError("bad-algorithm", "is incompatible"),
  );
  expect(isAlgorithmCompatible(findAlgorithmById(-19), { type: "Ed448" })).toBe(false);
  expect(() => encodeDidKey(rsa)).toThrow(matchBeforehandError("usage", "Ed25519 or P-256"));
});
