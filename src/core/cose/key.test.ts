import { createHash } from "node:crypto";
import { base58 } from "@scure/base";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import { createTestSigner } from "../../../test/support/statements.ts";
import { fromHex, toHex } from "../../util/bytes.ts";
import { toBeforehandError } from "../../util/errors.ts";
import { findAlgorithmById } from "../crypto/algorithms.ts";
import { decodeJwk, encodeJwk } from "../crypto/keys.ts";
import { generateKey, importSigner, verifySignature } from "../crypto/signature.ts";
import { encodeTrust, parseTrust } from "../scitt/trust.ts";
import { decodeCbor, encodeCbor } from "./cbor.ts";
import { encodeDidKey, resolveDidKey } from "./did-key.ts";
import { computeThumbprint, decodeCoseKey, encodeCoseKey } from "./key.ts";

const formatDid = (hex) => `did:key:z${base58.encode(fromHex(hex))}`;
const [ed25519, p256] = [(await createTestSigner()).publicKey, (await createTestSigner("P-256")).publicKey];

test("the thumbprint of RFC 9679's example", () => {
  const x = fromHex("65eda5a12577c2bae829437fe338701a10aaa375e1bb5b5de108de439c08551d");
  const y = fromHex("1e52ed75701163f7f9e40ddf9f341b3dc9ba860af7e0ca7ca7e9eecd0084d19c");
  expect(toHex(computeThumbprint({ type: "P-256", x, y }))).toBe(
    "496bd8afadf307e5b08c64b0421bf9dc01528a344a43bda88fadd1669da253ec",
  );
});

test("an Ed25519 thumbprint covers kty, crv and x, in that order", () => {
  const expected = createHash("sha256").update(fromHex("a301012006215820")).update(ed25519.x).digest("hex");
  expect(toHex(computeThumbprint(ed25519))).toBe(expected);
});

test.each([
  [
    "did:key:z6MkiTBz1ymuepAQ4HEHYSF1H8quG5GLVVQR3djdX3mDooWp",
    { kty: "OKP", crv: "Ed25519", x: "O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik" },
  ],
  [
    "did:key:zDnaerx9CtbPJ1q36T5Ln5wYt3MQYeGRG5ehnPAmxcf5mDZpv",
    {
      kty: "EC",
      crv: "P-256",
      x: "igrFmi0whuihKnj9R3Om1SoMph72wUGeFaBbzG2vzns",
      y: "efsX5b10x8yjyrj4ny3pGfLcY7Xby1KzgqOdqnsrJIM",
    },
  ],
])("%s encodes its known key", async (did, jwk) => expect(encodeJwk(await resolveDidKey(did))).toEqual(jwk));

test.each(["Ed25519", "P-256"])("%s keys round-trip through did:key and COSE_Key", async (type) => {
  for (let i = 0; i < 16; i++) {
    const key = (await createTestSigner(type)).publicKey;
    expect(encodeJwk(await resolveDidKey(encodeDidKey(key)))).toEqual(encodeJwk(key));
    expect(encodeJwk(decodeCoseKey(decodeCbor(encodeCbor(encodeCoseKey(key)), "the key")))).toEqual(encodeJwk(key));
  }
});

test.each([
  ["a DID URL", `${encodeDidKey(ed25519)}#key`],
  ["a leading zero", encodeDidKey(ed25519).replace(":z", ":z1")],
  ["another method", encodeDidKey(ed25519).replace("key", "web")],
  ["a short key", formatDid(`ed01${toHex(ed25519.x).slice(2)}`)],
  ["a secp256k1 key", formatDid(`e70102${toHex(p256.x)}`)],
  ["an uncompressed point", formatDid(`802404${toHex(p256.x)}${toHex(p256.y)}`)],
  ["a point off the curve", formatDid(`802402${"00".repeat(31)}01`)],
  ["the point at infinity", formatDid("802400")],
  ["a key of small order", formatDid(`ed0101${"00".repeat(31)}`)],
  ["a megabyte of digits", `did:key:z${"2".repeat(2 ** 20)}`],
])("%s is not a valid did:key", (_, did) =>
  expect(resolveDidKey(did)).rejects.toEqual(matchBeforehandError("bad-key")),
);

test("a corrupted did:key is rejected, or is the canonical encoding of another key", async () => {
  const corruptedBytes = fc
    .constantFrom(`ed01${toHex(ed25519.x)}`, `802402${toHex(p256.x)}`)
    .map(fromHex)
    .chain(createMutationArbitrary);
  const property = fc.asyncProperty(corruptedBytes.map(toHex).map(formatDid), async (did) => {
    expect([did, "bad-key"]).toContain(
      await resolveDidKey(did).then(encodeDidKey, (error) => toBeforehandError(error).code),
    );
  });
  await fc.assert(property, { numRuns: 300 });
});

test.each([
  ["no map", []],
  ["a curve of the other key type", encodeCoseKey(ed25519).set(-1, 1)],
  ["a compressed point", encodeCoseKey(p256).set(-3, true)],
  ["a short coordinate", encodeCoseKey(p256).set(-3, p256.y.subarray(1))],
])("%s is not a valid COSE_Key", (_, item) =>
  expect(() => decodeCoseKey(item)).toThrow(matchBeforehandError("bad-key")),
);

test("a thumbprint, which is cached with its key, does not retain a shared buffer", () => {
  expect(computeThumbprint(ed25519).buffer.byteLength).toBe(32);
});

test("a COSE_Key is restricted by its alg and key_ops, also after a trust file round trip", async () => {
  const [ECDH_ES, PS256, PS384, DERIVE_KEY] = [-25, -37, -38, 7];
  for (const [label, value] of [
    [3, ECDH_ES],
    [3, PS256],
    [4, [DERIVE_KEY]],
  ]) {
    expect(() => decodeCoseKey(encodeCoseKey(p256).set(label, value))).toThrow(
      matchBeforehandError("bad-key", "alg or key_ops"),
    );
  }
  expect(decodeCoseKey(encodeCoseKey(p256).set(4, [2]))).toEqual(p256);

  const [jwk, data] = [await generateKey("RSA"), new Uint8Array(1)];
  const key = decodeCoseKey(encodeCoseKey(decodeJwk(jwk)).set(3, PS256));
  const [{ keys }] = parseTrust(
    encodeTrust({ services: [{ urls: [], keys: [{ purpose: "receipt", key }] }] }),
  ).services;
  const isValidUnder = async (id) => {
    const { algorithm, sign } = await importSigner(jwk, findAlgorithmById(id));
    return verifySignature(algorithm, keys[0].key, data, await sign(data));
  };
  expect([await isValidUnder(PS256), await isValidUnder(PS384)]).toEqual([true, false]);
});
