import { createPrivateKey } from "node:crypto";
import { dirname } from "node:path";
import type { Algorithm } from "../core/crypto/algorithms.ts";
import type { Jwk, KeyType } from "../core/crypto/keys.ts";
import { jwkSchema } from "../core/crypto/keys.ts";
import { generateKey, importSigner, type Signer } from "../core/crypto/signature.ts";
import { encodeUtf8 } from "../util/bytes.ts";
import { BeforehandError, getErrorMessage } from "../util/errors.ts";
import { parseJson } from "../util/schemas.ts";
import { escapeControlCharacters } from "../util/text.ts";
import { createDirectory, createFile, PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE, readFileIfPresent } from "./files.ts";

export const MAX_KEY_FILE_BYTES = 1024 * 1024;

/**
 * Parses `bytes` as a private key in JWK or PEM form.
 * @param label Names the key in errors, which never quote its content.
 * @param algorithm The signing algorithm. Default: the one that the key determines.
 * @returns A signer for the key.
 * @throws BeforehandError `usage` if the key is invalid or encrypted, or is incompatible with `algorithm`.
 */
export async function parsePrivateKey(bytes: Uint8Array, label: string, algorithm?: Algorithm): Promise<Signer> {
  const text = new TextDecoder().decode(bytes);
  try {
    return await importSigner(
      text.includes("-----BEGIN") ? convertPemToJwk(text) : parseJson(bytes, jwkSchema, "it", "usage"),
      algorithm,
    );
  } catch (cause) {
    if (cause instanceof BeforehandError && cause.code === "bad-algorithm")
      throw new BeforehandError("usage", cause.message);
    throw new BeforehandError(
      "usage",
      `${escapeControlCharacters(label)} is not a private key as a JWK or PEM: ${getErrorMessage(cause)}`,
    );
  }
}

function convertPemToJwk(pem: string): Jwk {
  // OpenSSL would prompt for the passphrase on the terminal.
  if (pem.includes("ENCRYPTED")) throw new Error("it is encrypted; decrypt it with `openssl pkey`");
  if (!pem.includes("PRIVATE KEY")) throw new Error("it contains no private key");
  return createPrivateKey(pem.replaceAll(/\r\n?/g, "\n")).export({ format: "jwk" });
}

/**
 * Reads the JWK or PEM private key at `path`.
 * @param algorithm The signing algorithm. Default: the one that the key determines.
 * @returns A signer for the key, or `undefined` if the file does not exist.
 * @throws BeforehandError if the file is unreadable or larger than 1 MiB, or `parsePrivateKey` rejects it.
 */
export async function readKeyFile(path: string, algorithm?: Algorithm): Promise<Signer | undefined> {
  const bytes = await readFileIfPresent(path, MAX_KEY_FILE_BYTES);
  return bytes && parsePrivateKey(bytes, path, algorithm);
}

/**
 * Generates a key of `type` (default: Ed25519), and writes it as a JWK to an owner-only file at `path`.
 * @returns A signer for the new key.
 * @throws BeforehandError `usage` if `path` exists, and `storage` if it cannot be written.
 */
export async function createKeyFile(path: string, type: KeyType = "Ed25519"): Promise<Signer> {
  const jwk = await generateKey(type);
  await createDirectory(dirname(path), PRIVATE_DIRECTORY_MODE);
  if (!(await createFile(path, encodeUtf8(`${JSON.stringify(jwk)}\n`), PRIVATE_FILE_MODE))) {
    throw new BeforehandError(
      "usage",
      `${escapeControlCharacters(path)} already exists, and a key is never overwritten`,
    );
  }
  return importSigner(jwk);
}
