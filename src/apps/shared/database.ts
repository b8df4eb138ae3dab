import { markRegistryLoss } from "../../../profiles/pregen/registry/loss.ts";
import { RegistryStore } from "../../../profiles/pregen/registry/state/store.ts";
import type { SchemaExtension } from "../../service/admin/backup.ts";
import { revokeCredentials } from "../../service/admin/restore.ts";
import type { Database } from "../../service/store/database.ts";

/** A database has this table if it contains a PRE-GEN registry. */
export const REGISTRY_TABLE = "pregen_records";

/** Creates the registry's tables in `database` if `sourceTables` includes them. */
async function migrateRegistryTables(database: Database, sourceTables: readonly string[]): Promise<void> {
  if (sourceTables.includes(REGISTRY_TABLE)) await RegistryStore.open(database);
}

/** The PRE-GEN registry's tables, for backup and restore. */
export const REGISTRY_EXTENSION: SchemaExtension = { migrate: migrateRegistryTables, markLoss: markRegistryLoss };

/** Revokes the log's and the registry's credentials in a restored `database`. */
export function revokeCredentialsAfterLoss(database: Database): Promise<void> {
  return revokeCredentials(database, REGISTRY_EXTENSION);
}
