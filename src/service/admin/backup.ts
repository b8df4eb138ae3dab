// The rules for copying a log. Every copy has a signing block, since two databases that both sign would fork the log.

import type { PolicyState } from "../../core/scitt/policy/state.ts";
import type { Commit } from "../../core/scitt/receipt.ts";
import { BeforehandError } from "../../util/errors.ts";
import { PolicyCache } from "../log/policy-cache.ts";
import type { Database } from "../store/database.ts";
import { assertNoSigningBlock, getSigningBlock, setSigningBlock } from "../store/signing-block.ts";
import { copyTables, type Snapshot } from "../store/snapshot.ts";
import { SqlStore } from "../store/sql-store.ts";

/** Tables that a profile stores in the log's database. */
export interface SchemaExtension {
  /** Creates the profile's tables in `database`, if `sourceTables` includes them. */
  migrate(database: Database, sourceTables: readonly string[]): Promise<void>;
  /** Revokes the profile's credentials and records that later data was lost. Must be idempotent. */
  markLoss(database: Database): Promise<void>;
}

export interface CopyTarget {
  readonly database: Database;
  /** Names the target in error messages. */
  readonly location: string;
  listTables(): Promise<string[]>;
}

/**
 * Returns the last commit and the policy state of a log that is about to be backed up or restored.
 * @throws BeforehandError `storage` if `database` is an unfinished copy.
 */
export async function readSourceState(database: Database): Promise<{ head: Commit; policy: PolicyState }> {
  await assertNoSigningBlock(database, ["backup", "mirror", "moved"]);
  const store = await SqlStore.open(database);
  const policy = await new PolicyCache(store).getCurrent();
  return { head: (await store.getLastCommit()) as Commit, policy };
}

/**
 * Copies `snapshot` into `target`, marks the copy as a backup, and returns its last commit.
 * @throws BeforehandError `usage` if `target` contains a log, or `snapshot` has an unknown table.
 */
export async function copySnapshot(
  snapshot: Snapshot,
  { database, location, listTables }: CopyTarget,
  extension: SchemaExtension,
): Promise<Commit> {
  const store = await SqlStore.open(database);
  if ((await getSigningBlock(database)) || (await store.getLastCommit())) {
    throw new BeforehandError("usage", `${location} already contains a log`);
  }
  await setSigningBlock(database, "unfinished");
  const tables = (await snapshot.listTables()).filter((table) => table !== "hold");
  await extension.migrate(database, tables);
  const knownTables = await listTables();
  const unknownTable = tables.find((table) => !knownTables.includes(table));
  if (unknownTable) {
    const message = `the log's database has a table that this release does not know: ${unknownTable}`;
    throw new BeforehandError("usage", message);
  }
  await copyTables(snapshot, database, tables);
  await setSigningBlock(database, "backup");
  return (await store.getLastCommit()) as Commit;
}

/**
 * Marks an empty `database` as a mirror. A mirror has the same schema as a served log, and serving it could fork the log.
 * @throws BeforehandError `usage` if `database` contains a log without a signing block.
 */
export async function markAsMirror(database: Database, location: string): Promise<void> {
  const store = await SqlStore.open(database);
  if (await getSigningBlock(database)) return;
  if (await store.getLastCommit()) {
    throw new BeforehandError("usage", `${location} is a service's data directory, not a mirror`);
  }
  await setSigningBlock(database, "mirror");
}
