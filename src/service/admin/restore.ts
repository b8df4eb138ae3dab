import type { Commit } from "../../core/scitt/receipt.ts";
import { BeforehandError } from "../../util/errors.ts";
import { type CopyOptions, copyLog } from "../audit/copy.ts";
import { openLogSource } from "../audit/source.ts";
import type { RollbackGuard } from "../log/rollback-guard.ts";
import { extendsHead, type TreeReader } from "../log/rollback-guard.ts";
import type { Database } from "../store/database.ts";
import { assertNoSigningBlock, getSigningBlock, setSigningBlock } from "../store/signing-block.ts";
import { SqlStore } from "../store/sql-store.ts";
import { deleteAllTokens } from "../store/tokens.ts";
import type { SchemaExtension } from "./backup.ts";
import { assertNotServed } from "./move.ts";

export interface RollbackOptions {
  /** Abandon the entries that were acknowledged after the end of the restored log. */
  readonly acceptLoss?: boolean | undefined;
  /** Returns a guard that compares `tree` with the heads that the log has signed. */
  createGuard(tree: TreeReader): RollbackGuard;
}

export interface RestoreSteps extends RollbackOptions {
  readonly extension: SchemaExtension;
  /** The database from which later commits are copied, and the options that verify them. */
  readonly mirror?: { readonly database: Database; readonly options: CopyOptions } | undefined;
  /** Called after the preconditions are checked, and before the first write to the database. */
  restoreKeys(): Promise<void>;
}

/**
 * Checks that `mirror`, whose tree the restored log will have, extends `backupHead` and every recorded head.
 * @throws BeforehandError `usage` if it does not extend `backupHead`, or `RollbackError` unless `acceptLoss` is set.
 */
export async function checkMirror(mirror: Database, backupHead: Commit, options: RollbackOptions): Promise<void> {
  const store = await SqlStore.open(mirror);
  if (!(await extendsHead(store, backupHead))) {
    const size = (await store.getLastCommit())?.size ?? 0;
    throw new BeforehandError(
      "usage",
      `the mirror (size ${size}) does not extend the backup (size ${backupHead.size}): it is older, or of another log`,
    );
  }
  if (!options.acceptLoss) await options.createGuard(store).checkDatabase();
}

/** Whether `database` is a backup that extends `backupHead`, as an interrupted restore leaves it. */
export async function isCopyOfBackup(database: Database, backupHead: Commit): Promise<boolean> {
  return (await getSigningBlock(database)) === "backup" && extendsHead(await SqlStore.open(database), backupHead);
}

/**
 * Updates a backup from its mirror, revokes its credentials and clears its signing block. A failed call can be repeated.
 * @throws RollbackError if the log has signed a head that `database` does not extend, unless `acceptLoss` is set.
 */
export async function restoreDatabase(database: Database, steps: RestoreSteps): Promise<void> {
  await assertNoSigningBlock(database, ["backup", "mirror"]);
  await assertNotServed(database);
  await steps.restoreKeys();
  if (steps.mirror) await copyLog(await openLogSource(steps.mirror.database), database, steps.mirror.options);
  // Before the block is cleared, so that a crash cannot leave a log that signs and accepts revoked credentials.
  await revokeCredentials(database, steps.extension);
  const guard = steps.createGuard(await SqlStore.open(database));
  await (steps.acceptLoss ? guard.acceptLoss() : guard.checkDatabase());
  await setSigningBlock(database, undefined);
}

/** Revokes every credential in a restored `database`, which cannot show which were revoked later. Idempotent. */
export async function revokeCredentials(database: Database, extension: SchemaExtension): Promise<void> {
  await deleteAllTokens(database);
  await extension.markLoss(database);
}
