import { dirname, join } from "node:path";
import { generateMasterKey, type SignerImport, Vault } from "../../../profiles/pregen/format/vault.ts";
import {
  createDirectory,
  createFile,
  createPrivateDirectory,
  PRIVATE_DIRECTORY_MODE,
  PRIVATE_FILE_MODE,
  pathExists,
  readFileIfPresent,
  replaceFile,
} from "../../platform/files.ts";
import { encodeUtf8 } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { REGISTRY_TABLE } from "../shared/database.ts";
import { type DatabaseOptions, getSqlitePath, listTables } from "./database.ts";
import { getKeysDirectory, type KeysOptions } from "./service-keys.ts";

const MAX_FILE_BYTES = 1024 * 1024;

/** Returns the path of a registry key. It is in a subdirectory, where the log does not search for its own keys. */
export function getRegistryKeyPath(options: KeysOptions, name: "master.key" | "steward.jwk"): string {
  return join(getKeysDirectory(options), "pregen", name);
}

/** Creates a master key, unless one exists or the log has a registry, whose keys a new master key could not decrypt. */
export async function initializeVault(options: KeysOptions): Promise<Vault> {
  const mayHaveRegistry = options.databaseUrl || (await pathExists(getSqlitePath(options.data)));
  if (mayHaveRegistry && (await hasRegistry(options))) return readVault(options);
  if (!options.databaseUrl) await createPrivateDirectory(options.data);
  return readOrCreateVault(options);
}

/** Returns the vault for the master key file, which is created if it is missing and never overwritten. */
export async function readOrCreateVault(options: KeysOptions): Promise<Vault> {
  const path = getRegistryKeyPath(options, "master.key");
  await createPrivateDirectory(getKeysDirectory(options));
  await createDirectory(dirname(path), PRIVATE_DIRECTORY_MODE);
  await createFile(path, encodeUtf8(`${generateMasterKey()}\n`), PRIVATE_FILE_MODE);
  return readVault(options);
}

/**
 * Atomically adds a new master key as the first line of the key file. The registry encrypts its keys under it when it
 * next starts. The previous keys stay in the file, so neither a crash nor an older backup leaves a key undecryptable.
 */
export async function prependMasterKey(options: KeysOptions): Promise<Vault> {
  const masterKeys = `${generateMasterKey()}\n${await readMasterKeys(options)}`;
  const vault = new Vault(masterKeys);
  await replaceFile(getRegistryKeyPath(options, "master.key"), encodeUtf8(masterKeys));
  return vault;
}

export async function hasRegistry(options: DatabaseOptions): Promise<boolean> {
  return (await listTables(options)).includes(REGISTRY_TABLE);
}

export async function readVault(options: KeysOptions, signerImport?: SignerImport): Promise<Vault> {
  return new Vault(await readMasterKeys(options), signerImport);
}

async function readMasterKeys(options: KeysOptions): Promise<string> {
  const path = getRegistryKeyPath(options, "master.key");
  const bytes = await readFileIfPresent(path, MAX_FILE_BYTES);
  if (!bytes) throw new BeforehandError("usage", `the PRE-GEN registry's master key is not at ${path}`);
  return new TextDecoder().decode(bytes);
}
