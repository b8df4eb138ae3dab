import type { Commit } from "../../core/scitt/receipt.ts";
import type { KeyPurpose } from "../../core/scitt/service-key.ts";
import { listDirectory } from "../../platform/files.ts";
import { readSourceState } from "../../service/admin/backup.ts";
import {
  checkMirror,
  isCopyOfBackup,
  type RestoreSteps,
  type RollbackOptions,
  restoreDatabase,
} from "../../service/admin/restore.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { REGISTRY_EXTENSION } from "../shared/database.ts";
import { PROFILES } from "../shared/profiles.ts";
import { AdmissionPool } from "./admission-pool.ts";
import { copyDatabase, readLogState } from "./backup.ts";
import { type DatabaseOptions, lockDataDirectory, openExistingDatabase, openReadOnlyDatabase } from "./database.ts";
import { type HeadFileOptions, openRollbackGuard, rethrowWithRecoveryHint } from "./head-files.ts";
import { checkNoKeyConflict, decryptKeys, type KeyFiles, listMissingKeys, writeKeyFiles } from "./key-backup.ts";
import { hasRegistry } from "./registry-keys.ts";
import { getKeysDirectory } from "./service-keys.ts";

/** `data`, `databaseUrl` and `keys` name the target. */
export interface RestoreOptions extends HeadFileOptions {
  /** The backup's directory, unless the target is that backup itself. */
  readonly backup?: string | undefined;
  /** A directory that `audit --mirror` maintains. */
  readonly mirror?: string | undefined;
  /** Abandon the entries acknowledged after the end of the copy. The log then forks from their receipts. */
  readonly acceptLoss?: boolean | undefined;
  /** Decrypts the backup's keys into the keys directory. */
  readonly recoverySecret?: string | undefined;
}

export interface RestoreResult {
  readonly head: Commit;
  readonly hasRegistry: boolean;
  /** The service keys that the restored policy names and the keys directory lacks, as after a later rotation. */
  readonly missingKeys: readonly KeyPurpose[];
}

/**
 * Restores a backup for serving. Every check that needs no copy runs before the first write, and a run that failed after
 * the copy can be repeated.
 * @throws BeforehandError if the log has signed more than the backup and mirror contain, unless `acceptLoss` is set.
 */
export async function restoreLog(options: RestoreOptions): Promise<RestoreResult> {
  const { backup, mirror, acceptLoss } = options;
  if (mirror === undefined && !acceptLoss) {
    throw new BeforehandError(
      "usage",
      "pass --mirror DIR to update the backup from a mirror, or --accept-loss to abandon the later entries",
    );
  }
  const source = backup === undefined ? options : { data: backup };
  const { head, policy } = await readLogState(source);
  const keyFiles = await readKeyFiles(source, options);
  const hasRegistryTables = await hasRegistry(source);
  if (hasRegistryTables && !acceptLoss) {
    throw new BeforehandError(
      "usage",
      "a mirror contains none of the PRE-GEN registry's records, so its later revocations and decisions are lost; add --accept-loss",
    );
  }
  const rollbackOptions: RollbackOptions = {
    acceptLoss,
    createGuard: (tree) => openRollbackGuard(options, tree, policy.fingerprint),
  };
  if (mirror !== undefined) {
    await using mirrorDatabase = await openReadOnlyDatabase({ data: mirror });
    await checkMirror(mirrorDatabase, head, rollbackOptions).catch(rethrowWithRecoveryHint);
  }

  if (backup !== undefined && (await isResumable(options, head).catch(toBeforehandError)) !== true) {
    await copyDatabase(source, options);
  }
  await using stack = new AsyncDisposableStack();
  stack.use(await lockDataDirectory(options));
  const database = stack.use(await openExistingDatabase(options));
  await restoreDatabase(database, {
    ...rollbackOptions,
    extension: REGISTRY_EXTENSION,
    mirror: mirror === undefined ? undefined : await openMirror(mirror, stack),
    restoreKeys: async () => keyFiles && writeKeyFiles(getKeysDirectory(options), keyFiles),
  }).catch(rethrowWithRecoveryHint);
  const restoredState = await readSourceState(database);
  const missingKeys = await listMissingKeys(getKeysDirectory(options), restoredState.policy);
  return { head: restoredState.head, hasRegistry: hasRegistryTables, missingKeys };
}

/** Returns the keys to restore, or `undefined` if the keys directory is to be used as it is. */
async function readKeyFiles({ data }: DatabaseOptions, options: RestoreOptions): Promise<KeyFiles | undefined> {
  const keysDirectory = getKeysDirectory(options);
  if (options.recoverySecret !== undefined) {
    const files = await decryptKeys(data, options.recoverySecret);
    await checkNoKeyConflict(keysDirectory, files);
    return files;
  }
  // An explicit `keys` directory may be empty: the operator has only the root key, and will replace the others.
  const names = await listDirectory(keysDirectory);
  if (options.keys !== undefined || names.some((name) => name.endsWith(".jwk"))) return undefined;
  throw new BeforehandError(
    "usage",
    `there are no keys in ${keysDirectory}; pass --keys, or the backup's recovery secret with --recovery-secret-file or BEFOREHAND_RECOVERY_SECRET`,
  );
}

/** Whether `target` contains what an earlier run copied from this backup. */
async function isResumable(target: DatabaseOptions, backupHead: Commit): Promise<boolean> {
  await using database = await openReadOnlyDatabase(target);
  return await isCopyOfBackup(database, backupHead);
}

async function openMirror(directory: string, stack: AsyncDisposableStack): Promise<RestoreSteps["mirror"]> {
  const { admit } = stack.adopt(await AdmissionPool.start(), (pool) => pool.stop());
  const database = stack.use(await openReadOnlyDatabase({ data: directory }));
  return { database, options: { profiles: PROFILES, admit } };
}
