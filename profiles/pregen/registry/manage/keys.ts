import * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import { TEST_SERIAL_FLOOR } from "../../format/code.ts";
import { type Directory, STEWARD_KEYS } from "../../format/directory.ts";
import { publicKeySchema, shortTextSchema } from "../../format/fields.ts";
import { type KeySet, parseVerifyingKey, type SigningKey, signKeySet } from "../../format/keys.ts";
import { httpsUrlSchema, jsonObjectSchema } from "../../format/schema.ts";
import type { EncryptedKey } from "../../format/vault.ts";
import { type AcceptedDirectory, acceptDirectory } from "../../verify/directory.ts";
import type { OperatorTrust } from "../../verify/operators.ts";
import { type IssuedCredential, issueCredential, OPERATOR } from "../callers.ts";
import { createConflictError, createNotFoundError } from "../errors.ts";
import { NAME_INDEXING } from "../look-alikes.ts";
import { markJobComplete } from "../state/jobs.ts";
import {
  type Config,
  formatActor,
  getConfig,
  type OperatorKey,
  type RecordSource,
  SINGLETON_ID,
} from "../state/records.ts";
import type { EventDraft, Transaction } from "../state/transaction.ts";
import { DEFAULT_POLICY } from "./policy.ts";

// The registry's operator keys, and the directory that lists them.

const encryptedKeySchema = v.strictObject({ publicKeyHex: publicKeySchema, sealed: v.string() });

export const registryInitSchema = v.strictObject({
  name: shortTextSchema,
  prefix: v.pipe(v.string(), v.nonEmpty("only the origin registry issues bare codes")),
  api: httpsUrlSchema,
  sandbox: v.boolean(),
  steward_public_key_hex: publicKeySchema,
  directory: jsonObjectSchema,
  key: encryptedKeySchema,
});

export const keyRecoverySchema = v.strictObject({
  steward_public_key_hex: publicKeySchema,
  directory: jsonObjectSchema,
  /** A new operator key, if the current one is encrypted under a lost master key. */
  key: v.optional(encryptedKeySchema),
});

export type KeyRecovery = v.InferOutput<typeof keyRecoverySchema>;

export type RegistryInit = v.InferOutput<typeof registryInitSchema>;

/** Initializes a registry, and returns the operator's first credential. */
export async function initializeRegistry(tx: Transaction, { key, ...init }: RegistryInit): Promise<IssuedCredential> {
  await requireUninitialized(tx);
  const directory = await acceptDirectory(init.directory, { stewardKeys: [init.steward_public_key_hex] });
  const current_key = { ...toAnnouncedKey(key), activated_at: tx.now };
  const config = { ...init, directory, current_key, other_keys: [], policy: DEFAULT_POLICY };
  requireListed(config, current_key);
  tx.put("counters", SINGLETON_ID, { next_serial: (config.sandbox ? TEST_SERIAL_FLOOR : 0) + 1, index_version: 0 });
  markJobComplete(tx, NAME_INDEXING);
  saveConfig(tx, config, "registry_founded", { prefix: config.prefix, key_id: current_key.key_id });
  return issueCredential(tx, OPERATOR, OPERATOR);
}

export async function requireUninitialized(records: RecordSource): Promise<void> {
  if (await records.get("config", SINGLETON_ID)) throw createConflictError("this service already has a registry");
}

/** Generates the next operator key. It signs nothing until a directory lists it and it is activated. */
export async function announceKey(tx: Transaction): Promise<{ key_id: string; public_key_hex: string }> {
  const config = await getConfig(tx);
  let key = config.other_keys.find(({ activated_at }) => activated_at === null);
  if (!key) {
    key = toAnnouncedKey(await tx.vault.generateEncryptedKey());
    saveConfig(tx, { ...config, other_keys: [...config.other_keys, key] }, "key_announced", { key_id: key.key_id });
  }
  return { key_id: key.key_id, public_key_hex: key.publicKeyHex };
}

export async function activateKey(tx: Transaction, keyId: string): Promise<KeySet> {
  const config = await getConfig(tx);
  const key = config.other_keys.find(({ key_id, activated_at }) => key_id === keyId && activated_at === null);
  if (!key) throw createNotFoundError(`there is no announced key ${quote(keyId)}`);
  requireListed(config, key);
  return createKeySet(switchOperatorKey(tx, config, key), await tx.getOperatorKey());
}

/**
 * Installs a directory from a new steward key, a new operator key, or both. No signature of the replaced key
 * authorizes it, so it is only for a caller who has proved control of the deployment itself.
 */
export async function recoverKeys(tx: Transaction, recovery: KeyRecovery): Promise<KeyState> {
  const { steward_public_key_hex } = recovery;
  const config = await requireConfig(tx);
  if (recovery.key && (await tx.vault.canDecrypt(config.current_key))) {
    throw createConflictError(
      `the master key is not lost: it decrypts the current operator key ${config.current_key.key_id}, and can be rotated`,
    );
  }
  const minSequence = config.directory.sequence + 1;
  const directory = await acceptDirectory(recovery.directory, { stewardKeys: [steward_public_key_hex], minSequence });
  const nextConfig = { ...config, steward_public_key_hex, directory };
  for (const key of listActivatedKeys(config)) requireListed(nextConfig, key);
  const action = steward_public_key_hex === config.steward_public_key_hex ? "directory_published" : "steward_replaced";
  saveConfig(tx, nextConfig, action, { sequence: directory.sequence, steward_key_id: directory.steward_key_id });
  if (!recovery.key) return getKeyState(tx);
  const key = toAnnouncedKey(recovery.key);
  requireListed(nextConfig, key);
  // A key that was only announced is lost with the master key too.
  switchOperatorKey(
    tx,
    { ...nextConfig, other_keys: nextConfig.other_keys.filter(({ activated_at }) => activated_at !== null) },
    key,
  );
  return getKeyState(tx);
}

/** The public part of a registry's keys, from which a `KeyRecovery` is prepared. */
export interface KeyState extends Pick<Config, "prefix" | "directory" | "steward_public_key_hex"> {
  readonly operator_public_key_hex: string;
}

export async function getKeyState(records: RecordSource): Promise<KeyState> {
  const { prefix, directory, steward_public_key_hex, current_key } = await requireConfig(records);
  return { prefix, directory, steward_public_key_hex, operator_public_key_hex: current_key.publicKeyHex };
}

export async function requireConfig(records: RecordSource): Promise<Config> {
  const config = await records.get("config", SINGLETON_ID);
  if (!config) throw createNotFoundError("there is no registry in this service");
  return config;
}

function switchOperatorKey(tx: Transaction, config: Config, key: OperatorKey): Config {
  // A retired key never signs again, so its private key is deleted.
  const retired = { ...config.current_key, sealed: "", deactivated_at: tx.now };
  const other_keys = [...config.other_keys.filter((other) => other !== key), retired];
  const rotated = { ...config, current_key: { ...key, activated_at: tx.now }, other_keys };
  saveConfig(tx, rotated, "key_activated", { key_id: key.key_id, retired_key_id: retired.key_id });
  return rotated;
}

/** Stores a newer directory from the registry's own steward, or the public directory once that lists the registry. */
export async function publishDirectory(tx: Transaction, value: unknown): Promise<Directory> {
  const config = await getConfig(tx);
  const stewardKeys = [config.steward_public_key_hex, ...STEWARD_KEYS];
  const directory = await acceptDirectory(value, { stewardKeys, previous: config.directory as AcceptedDirectory });
  const nextConfig = { ...config, directory };
  for (const key of listActivatedKeys(config)) requireListed(nextConfig, key);
  saveConfig(tx, nextConfig, "directory_published", {
    sequence: directory.sequence,
    steward_key_id: directory.steward_key_id,
  });
  return directory;
}

/** Returns the signed key set (§2.3). */
export function createKeySet(config: Config, current: SigningKey): Promise<KeySet> {
  const keys = listActivatedKeys(config).map(({ key_id, publicKeyHex, activated_at, deactivated_at }) => ({
    ...{ key_id, public_key_hex: publicKeyHex, activated_at, deactivated_at },
    status: deactivated_at === null ? "active" : "retired",
    is_ephemeral: false,
  }));
  return signKeySet(keys, current);
}

export function getOwnTrust(config: Config): OperatorTrust {
  return { operatorKeys: listActivatedKeys(config).map(({ publicKeyHex }) => publicKeyHex) };
}

export function isPubliclyListed({ directory }: Config): boolean {
  return STEWARD_KEYS.some((key) => parseVerifyingKey(key).id === directory.steward_key_id);
}

function listActivatedKeys({ current_key, other_keys }: Config): OperatorKey[] {
  return [...other_keys.filter(({ activated_at }) => activated_at !== null), current_key];
}

function toAnnouncedKey(key: EncryptedKey): OperatorKey {
  return { ...key, key_id: parseVerifyingKey(key.publicKeyHex).id, activated_at: null, deactivated_at: null };
}

function requireListed({ directory, prefix }: Config, { key_id }: OperatorKey): void {
  if (directory.registries.find((entry) => entry.prefix === prefix)?.key_fingerprints.includes(key_id)) return;
  throw createConflictError(`the directory does not list ${key_id} under the prefix ${prefix}`);
}

function saveConfig(tx: Transaction, config: Config, action: string, metadata: EventDraft["metadata"]): void {
  tx.put("config", SINGLETON_ID, config);
  tx.addAuditEvent({ action, actor: formatActor(OPERATOR), entity: ["registry", config.prefix], metadata });
}
