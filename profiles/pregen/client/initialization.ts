import { BeforehandError } from "../../../src/util/errors.ts";
import { parseWithSchema } from "../../../src/util/schemas.ts";
import { quote } from "../../../src/util/text.ts";
import { PREFIX_PATTERN } from "../format/code.ts";
import { addDirectoryKey, type DirectoryEntry, signDirectory } from "../format/directory.ts";
import { parseVerifyingKey, type SigningKey } from "../format/keys.ts";
import { httpsUrlSchema } from "../format/schema.ts";
import type { EncryptedKey, Vault } from "../format/vault.ts";
import type { KeyRecovery, KeyState, RegistryInit } from "../registry/manage/keys.ts";

// Creates a registry's initial keys and replaces lost ones, in the operator's process: no server may read the steward key.

/** Every directory has an entry for bare codes, which only the origin registry issues. */
const ORIGIN_ENTRY: DirectoryEntry = {
  name: "PRAMPTA",
  prefix: "",
  api: "https://api2.prampta.com",
  keys: "https://api2.prampta.com/keys",
  key_fingerprints: ["pg-ed25519:1904514fd2ac442f0a5388d13cc313a0", "pg-ed25519:58d4a309fff25a0f4763cffc5c92cb0e"],
};

/** The prefixes that the standard's public directory assigns, as of its sequence 5, with their registries. */
const ASSIGNED_PREFIXES = new Map([["PRAM", ORIGIN_ENTRY.name]]);

export type RegistryIdentity = Pick<RegistryInit, "name" | "prefix" | "api" | "sandbox">;

export function checkIdentity({ prefix, api }: RegistryIdentity): void {
  if (!PREFIX_PATTERN.test(prefix)) {
    throw new BeforehandError(
      "usage",
      `a prefix is four uppercase letters other than I, L, O and U, not ${quote(prefix)}`,
    );
  }
  const assignee = ASSIGNED_PREFIXES.get(prefix);
  if (assignee) {
    throw new BeforehandError(
      "usage",
      `prefix ${quote(prefix)} is assigned to the registry ${assignee} (R-14); choose another`,
    );
  }
  parseWithSchema(api, httpsUrlSchema, "the registry's address", "usage");
}

/**
 * Returns the initial state of a registry: an operator key encrypted by `vault`, and a directory signed by `steward` that
 * lists it.
 * @throws BeforehandError `usage` if the prefix or URL in `identity` is invalid.
 */
export async function createRegistryInit(
  identity: RegistryIdentity,
  vault: Vault,
  steward: SigningKey,
): Promise<RegistryInit> {
  checkIdentity(identity);
  const { name, prefix, api } = identity;
  const key = await vault.generateEncryptedKey();
  const entry = { name, prefix, api, keys: `${api}/keys`, key_fingerprints: [parseVerifyingKey(key.publicKeyHex).id] };
  const directory = await signDirectory(
    { sequence: 1, issued_at: new Date().toISOString(), registries: [ORIGIN_ENTRY, entry] },
    steward,
  );
  return { ...identity, steward_public_key_hex: steward.hex, directory, key };
}

/**
 * Returns the request that replaces a lost steward key, operator key or both, with a directory that lists the result.
 * @param state The registry's current keys.
 * @param steward The current steward key, or its replacement.
 * @param key A new operator key from `Vault.generateEncryptedKey`, if the master key was lost.
 */
export async function createKeyRecovery(
  state: KeyState,
  steward: SigningKey,
  key?: EncryptedKey,
): Promise<KeyRecovery> {
  const keyId = parseVerifyingKey(key?.publicKeyHex ?? state.operator_public_key_hex).id;
  const directory = await addDirectoryKey(state.directory, state.prefix, keyId, steward);
  return { steward_public_key_hex: steward.hex, directory, key };
}
