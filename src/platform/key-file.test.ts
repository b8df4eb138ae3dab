import { generateKeyPairSync } from "node:crypto";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { matchBeforehandError } from "../../test/support/matchers.ts";
import { createTempDirectory } from "../../test/support/service.ts";
import { ALGORITHMS } from "../core/crypto/algorithms.ts";
import { encodeJwk } from "../core/crypto/keys.ts";
import { generateKey } from "../core/crypto/signature.ts";
import { encodeUtf8 } from "../util/bytes.ts";
import { createKeyFile, parsePrivateKey, readKeyFile } from "./key-file.ts";
import { readPublicKey } from "./public-key-files.ts";

const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
const jwk = privateKey.export({ format: "jwk" });

test("a key file is readable only by its owner, and is never overwritten", async () => {
  const path = join(createTempDirectory(), "keys", "key.jwk");
  const created = await createKeyFile(path);
  expect(statSync(path).mode & 0o777).toBe(0o600);
  await expect(createKeyFile(path)).rejects.toEqual(matchBeforehandError("usage", "never overwritten"));
  expect((await readKeyFile(path)).publicKey).toEqual(created.publicKey);
});

test.each(["pkcs8", "sec1"])("reads %s PEM", async (type) => {
  const signer = await parsePrivateKey(encodeUtf8(privateKey.export({ format: "pem", type })), "the key");
  expect(encodeJwk(signer.publicKey)).toEqual(publicKey.export({ format: "jwk" }));
});

test.each([
  ["a public PEM", publicKey.export({ format: "pem", type: "spki" }), "no private key"],
  [
    "an encrypted PEM",
    privateKey.export({ format: "pem", type: "pkcs8", cipher: "aes128", passphrase: "x" }),
    "encrypted",
  ],
  ["a truncated JWK", JSON.stringify(jwk).slice(0, -1), "not JSON"],
  ["the secret alone", JSON.stringify(jwk.d), "expected a JSON Web Key"],
  ["a key for encryption", JSON.stringify({ ...jwk, use: "enc" }), '"use"'],
  ["a key for key agreement", JSON.stringify({ ...jwk, key_ops: ["deriveBits"] }), '"key_ops"'],
  ["a key for another algorithm", JSON.stringify({ ...jwk, alg: "ECDH-ES" }), '"alg"'],
  ["another curve", JSON.stringify({ ...jwk, crv: "secp256k1" }), "unsupported"],
])("rejects %s without quoting it", async (_, text, expectedMessage) => {
  const error = await parsePrivateKey(encodeUtf8(text), "the key").catch((error) => error);
  expect(error).toEqual(matchBeforehandError("usage", expectedMessage));
  expect(error.message).not.toContain(jwk.d.slice(0, 8));
});

test("a JWK signs with the algorithm that it names, and with no other", async () => {
  const rsa = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
  const parseJwk = (key, algorithm) => parsePrivateKey(encodeUtf8(JSON.stringify(key)), "the key", algorithm);
  const PS256 = ALGORITHMS.find(({ name }) => name === "PS256");
  expect((await parseJwk({ ...rsa, alg: "PS384" })).algorithm.name).toBe("PS384");
  expect((await parseJwk({ ...jwk, alg: "ES256", use: "sig", key_ops: ["sign"] })).algorithm.name).toBe("ES256");
  await expect(parseJwk({ ...rsa, alg: "PS384" }, PS256)).rejects.toEqual(
    matchBeforehandError("usage", "PS256 is incompatible"),
  );
});

test("only the signature keys of a JWK set are read", async () => {
  const path = join(createTempDirectory(), "keys.json");
  const [expected, other] = [publicKey.export({ format: "jwk" }), await generateKey("P-256")];
  writeFileSync(
    path,
    JSON.stringify({ keys: [{ ...other, use: "enc" }, { kty: "oct" }, { ...expected, use: "sig" }] }),
  );
  expect(encodeJwk(await readPublicKey(path))).toEqual(expected);
  writeFileSync(path, JSON.stringify({ keys: [{ ...other, use: "enc" }] }));
  await expect(readPublicKey(path)).rejects.toEqual(matchBeforehandError("usage", '"use"'));
});
