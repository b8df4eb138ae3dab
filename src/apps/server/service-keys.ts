import { join } from "node:path";
import { v7 as uuidV7 } from "uuid";
import { computeThumbprintHex } from "../../core/cose/key.ts";
import type { KeyType, PublicKey } from "../../core/crypto/keys.ts";
import type { Signer } from "../../core/crypto/signature.ts";
import { getKeyTypeForPurpose, isSameKey, KEY_PURPOSES, type KeyPurpose } from "../../core/scitt/service-key.ts";
import { MAX_STATEMENT_BYTES } from "../../core/scitt/statement.ts";
import { createPrivateDirectory, listDirectory, readFileIfPresent, replaceFile } from "../../platform/files.ts";
import { createKeyFile, MAX_KEY_FILE_BYTES, readKeyFile } from "../../platform/key-file.ts";
import { type LogKeys, MISSING_KEY_REMEDY } from "../../service/log/keyring.ts";
import { encodeUtf8 } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { SHA_256_HEX } from "../../util/schemas.ts";
import type { DatabaseOptions } from "./database.ts";

export const ROOT_KEY_FILE = "root.jwk";
/** Entry 0, when it was signed on another machine. */
export const GENESIS_FILE = "genesis.cose";
/** Contains the thumbprint of the key to which the root key may hand over. */
const ROOT_SUCCESSOR_FILE = "root-successor";

export interface KeysOptions extends DatabaseOptions {
  /** The directory that contains the service's keys. By default, `keys` in the data directory. */
  readonly keys?: string | undefined;
}

export function getKeysDirectory({ data, keys }: KeysOptions): string {
  return keys ?? join(data, "keys");
}

/**
 * Loads a service's keys, which are the `.jwk` files in `directory`. Missing keys are created only if `logExists` is
 * false.
 */
export async function loadServiceKeys(directory: string, logExists: boolean): Promise<LogKeys> {
  const lookups: LogKeys = {
    find: (key) => findServiceKey(directory, key),
    getRootSuccessor: () => readRootSuccessor(directory),
  };
  if (logExists) return lookups;
  const genesis = await readFileIfPresent(join(directory, GENESIS_FILE), MAX_STATEMENT_BYTES);
  if (genesis) return { ...lookups, genesis };
  return {
    ...lookups,
    ...(await readOrCreateInitialKeys(directory)),
    root: await readOrCreateKey(join(directory, ROOT_KEY_FILE)),
  };
}

/** Returns the initial key for each purpose, creating those that are missing. */
export async function readOrCreateInitialKeys(directory: string): Promise<LogKeys> {
  await createPrivateDirectory(directory);
  const keys: Partial<Record<KeyPurpose, Signer>> = {};
  for (const purpose of KEY_PURPOSES) {
    keys[purpose] = await readOrCreateKey(join(directory, `${purpose}.jwk`), getKeyTypeForPurpose(purpose));
  }
  return keys;
}

/** If several nodes start concurrently on one directory, one creates the key and the others read it. */
async function readOrCreateKey(path: string, type?: KeyType): Promise<Signer> {
  const key = (await readKeyFile(path)) ?? (await createKeyFile(path, type).catch(toBeforehandError));
  if (!(key instanceof BeforehandError)) return key;
  return (await readKeyFile(path)) ?? Promise.reject(key);
}

/** Creates a key for a rotation, under a file name that is unique and begins with `purpose`. */
export function createServiceKey(directory: string, purpose: KeyPurpose): Promise<Signer> {
  return createKeyFile(join(directory, `${purpose}-${uuidV7()}.jwk`), getKeyTypeForPurpose(purpose));
}

export async function listServiceKeyFiles(directory: string): Promise<string[]> {
  return (await listDirectory(directory)).filter((name) => name.endsWith(".jwk") && name !== ROOT_KEY_FILE);
}

/** Returns the private keys in `directory`, and an error for each key file that cannot be read. */
export async function readServiceKeys(directory: string): Promise<{ signers: Signer[]; errors: BeforehandError[] }> {
  const [signers, errors]: [Signer[], BeforehandError[]] = [[], []];
  for (const name of await listServiceKeyFiles(directory)) {
    const result = await readKeyFile(join(directory, name)).catch(toBeforehandError);
    if (result instanceof BeforehandError) errors.push(result);
    else if (result) signers.push(result);
  }
  return { signers, errors };
}

async function findServiceKey(directory: string, key: PublicKey): Promise<Signer | undefined> {
  const { signers, errors } = await readServiceKeys(directory);
  const signer = signers.find(({ publicKey }) => isSameKey(publicKey, key));
  if (signer || errors.length === 0) return signer;
  const message = `cannot find the key ${computeThumbprintHex(key)}, and a key file is unreadable; ${MISSING_KEY_REMEDY}`;
  throw new BeforehandError("unavailable", message, { cause: errors[0], reason: { kind: "missing-service-key" } });
}

export async function readRootSuccessor(directory: string): Promise<string | undefined> {
  const bytes = await readFileIfPresent(join(directory, ROOT_SUCCESSOR_FILE), MAX_KEY_FILE_BYTES);
  // The content is returned only if it is a thumbprint, since a private key may have been saved there by mistake.
  return bytes && SHA_256_HEX.exec(new TextDecoder().decode(bytes).trim().toLowerCase())?.[0];
}

export function writeRootSuccessor(directory: string, successor: PublicKey): Promise<void> {
  return replaceFile(join(directory, ROOT_SUCCESSOR_FILE), encodeUtf8(`${computeThumbprintHex(successor)}\n`));
}
