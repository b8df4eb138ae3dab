import { computeThumbprintHex } from "../../core/cose/key.ts";
import type { PublicKey } from "../../core/crypto/keys.ts";
import type { Signer } from "../../core/crypto/signature.ts";
import { checkRootKey } from "../../core/scitt/policy/state.ts";
import { isSameKey, KEY_PURPOSES, type KeyPurpose } from "../../core/scitt/service-key.ts";
import type { Statement } from "../../core/scitt/statement.ts";
import { createPrivateDirectory } from "../../platform/files.ts";
import { assertNotServed } from "../../service/admin/move.ts";
import {
  commitKeyChanges,
  type KeyState,
  readKeyState,
  signKeyReplacement,
} from "../../service/log/key-replacement.ts";
import { BeforehandError } from "../../util/errors.ts";
import { openExistingDatabase } from "./database.ts";
import { Metrics } from "./metrics.ts";
import { type OpenLogOptions, openLog } from "./open-log.ts";
import { createServiceKey, getKeysDirectory, readServiceKeys } from "./service-keys.ts";

export interface ReplacementRequest {
  readonly root: Signer;
  /** If set, the log must have this fingerprint. */
  readonly fingerprint?: string | undefined;
  readonly lost: readonly KeyPurpose[];
  readonly stolen: readonly KeyPurpose[];
}

/**
 * Replaces service keys of a stopped log. It opens the log as `serve` does, so the writer lock and the rollback guard
 * apply. The new keys are durable before the commit that names them, so a crash leaves at most unused key files.
 */
export async function replaceServiceKeys(
  options: OpenLogOptions,
  request: ReplacementRequest,
): Promise<{ statements: Statement[]; indexes: number[] }> {
  const directory = getKeysDirectory(options);
  {
    // This also rejects a missing log, which `openLog` would create.
    await using database = await openExistingDatabase(options);
    await assertNotServed(database);
  }
  await createPrivateDirectory(directory);
  await using stack = new AsyncDisposableStack();
  const { log } = await openLog({ ...options, allowMissingKeys: true }, new Metrics(), stack);
  const statements = await prepareKeyReplacement(await readKeyState(log), directory, request);
  const indexes = await commitKeyChanges(
    log,
    statements.map(({ bytes }) => bytes),
  );
  return { statements, indexes };
}

/** Validates `request`, then creates the new keys in `directory` and signs the changes that register them. */
export async function prepareKeyReplacement(
  state: KeyState,
  directory: string,
  { root, fingerprint = state.fingerprint, lost, stolen }: ReplacementRequest,
): Promise<Statement[]> {
  if (fingerprint !== state.fingerprint) {
    throw new BeforehandError("usage", `the log has the fingerprint ${state.fingerprint}, expected ${fingerprint}`);
  }
  checkRootKey(state, root.publicKey);
  const { signers } = await readServiceKeys(directory);
  const isPresent = (key: PublicKey): boolean => signers.some(({ publicKey }) => isSameKey(publicKey, key));
  const purposes = KEY_PURPOSES.filter((purpose) => lost.includes(purpose) || stolen.includes(purpose));
  const missingKeyNames = state.serviceKeys
    .filter(({ purpose, key, until }) => until === undefined && !purposes.includes(purpose) && !isPresent(key))
    .map(({ purpose, key }) => `the ${purpose} key ${computeThumbprintHex(key)}`);
  if (missingKeyNames.length > 0) {
    throw new BeforehandError(
      "usage",
      `${directory} also lacks ${missingKeyNames.join(", ")}; restore it, or add it to --lost`,
    );
  }

  // A retired key can still sign for its own range of the log, and its file was exposed along with the current one.
  const stolenKeys = state.serviceKeys
    .filter(({ purpose, compromised }) => stolen.includes(purpose) && !compromised)
    .filter(({ key, until }) => until === undefined || isPresent(key))
    .map(({ key }) => key);
  const newKeys: Partial<Record<KeyPurpose, PublicKey>> = {};
  for (const purpose of purposes) newKeys[purpose] = (await createServiceKey(directory, purpose)).publicKey;
  return signKeyReplacement(state, { newKeys, stolenKeys }, root);
}
