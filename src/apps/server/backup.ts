import { join } from "node:path";
import type { Commit } from "../../core/scitt/receipt.ts";
import { KEY_PURPOSES } from "../../core/scitt/service-key.ts";
import { PRIVATE_FILE_MODE, replaceFile } from "../../platform/files.ts";
import { copySnapshot, readSourceState } from "../../service/admin/backup.ts";
import { moveDatabase } from "../../service/admin/move.ts";
import { REGISTRY_EXTENSION } from "../shared/database.ts";
import {
  type DatabaseOptions,
  listTables,
  lockDataDirectory,
  openDatabase,
  openExistingDatabase,
  openReadOnlyDatabase,
  openSnapshot,
} from "./database.ts";
import { encryptKeys, getRecoveryKey, KEY_ARCHIVE_FILE, listMissingKeys, type RecoveryKey } from "./key-backup.ts";
import { getKeysDirectory, type KeysOptions } from "./service-keys.ts";

export interface BackupOptions extends KeysOptions {
  /** Encrypt the keys to a new recovery secret, even if the keys directory has a recipient file. */
  readonly newRecoverySecret?: boolean | undefined;
}

export interface Backup {
  readonly head: Commit;
  /** The key that the service keys were encrypted to. Absent if the keys directory has none of this log's keys. */
  readonly recoveryKey: RecoveryKey | undefined;
}

/**
 * Copies a log and its encrypted keys into a new directory. The log may be served concurrently, and nothing is written
 * to its data directory. The copy cannot sign until it is restored.
 * @param source The log's database and keys directory.
 * @param directory The output directory.
 * @returns The copy's last commit, and the recovery key that its keys were encrypted to.
 * @throws BeforehandError if `source` has no log, or `directory` already contains one.
 * @example const { head, recoveryKey } = await backUpLog({ data: "data" }, "backups/monday");
 */
export async function backUpLog(source: BackupOptions, directory: string): Promise<Backup> {
  const keysDirectory = getKeysDirectory(source);
  const missingKeys = await listMissingKeys(keysDirectory, (await readLogState(source)).policy);
  const hasKeys = missingKeys.length < KEY_PURPOSES.length;
  const recoveryKey = hasKeys ? await getRecoveryKey(keysDirectory, source.newRecoverySecret === true) : undefined;
  const head = await copyDatabase(source, { data: directory });
  if (recoveryKey) {
    // Read after the snapshot, since a key is written before the statement that names it.
    await replaceFile(
      join(directory, KEY_ARCHIVE_FILE),
      await encryptKeys(keysDirectory, recoveryKey),
      PRIVATE_FILE_MODE,
    );
  }
  return { head, recoveryKey };
}

/** Moves a log that is not being served to an empty store of either kind. Only one of the two can ever sign. */
export async function moveLog(source: DatabaseOptions, target: DatabaseOptions): Promise<Commit> {
  using _lock = await lockDataDirectory(source);
  return await moveDatabase({
    openSource: () => openExistingDatabase(source),
    openTarget: () => openExistingDatabase(target),
    copy: () => copyDatabase(source, target),
  });
}

/** Returns the last commit and the policy state of the log at `source`, without writing to it. */
export async function readLogState(source: DatabaseOptions): ReturnType<typeof readSourceState> {
  await using database = await openReadOnlyDatabase(source);
  return await readSourceState(database);
}

/** Copies a snapshot of `source` into the empty `target`, as a backup. See `copySnapshot`. */
export async function copyDatabase(source: DatabaseOptions, target: DatabaseOptions): Promise<Commit> {
  await using stack = new AsyncDisposableStack();
  const snapshot = stack.adopt(await openSnapshot(source), (snapshot) => snapshot.close());
  stack.use(await lockDataDirectory(target));
  const database = stack.adopt(await openDatabase(target), (database) => database.close());
  const location = target.databaseUrl ? "that database" : target.data;
  return await copySnapshot(snapshot, { database, location, listTables: () => listTables(target) }, REGISTRY_EXTENSION);
}
