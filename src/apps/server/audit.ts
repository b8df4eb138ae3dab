import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { auditRegistry } from "../../../profiles/pregen/registry/audit.ts";
import type { Connection } from "../../client/connection.ts";
import { lockDirectory } from "../../platform/directory-lock.ts";
import { getOriginalError, rethrowOriginalError } from "../../platform/disposal.ts";
import { createPrivateDirectory, getErrorCode } from "../../platform/files.ts";
import { markAsMirror } from "../../service/admin/backup.ts";
import { type Audit, type AuditOptions, auditService, auditStore, type StoreTrust } from "../../service/audit/audit.ts";
import { createCorruptionError } from "../../service/audit/fault.ts";
import { checkSqliteFile } from "../../service/audit/stored-rows.ts";
import type { Database } from "../../service/store/database.ts";
import { openSqlite, openSqliteInMemory } from "../../service/store/drivers/sqlite/database.ts";
import { hasTable } from "../../service/store/migrations.ts";
import { getErrorMessage } from "../../util/errors.ts";
import { REGISTRY_TABLE } from "../shared/database.ts";
import { PROFILES } from "../shared/profiles.ts";
import { AdmissionPool } from "./admission-pool.ts";
import { type DatabaseOptions, getDialect, openReadOnlyDatabase } from "./database.ts";

export interface AuditRun extends Pick<AuditOptions, "excusedTimes" | "onProgress"> {
  /** A directory from which a later run resumes. */
  readonly state?: string | undefined;
  /** A directory from which a later run resumes, and which stores the whole log. */
  readonly mirror?: string | undefined;
  /** The index of the last entry whose root may cover registry events that were lost in a restore. */
  readonly excusedRoots?: number | undefined;
}

export interface DatabaseAudit extends Audit {
  /** How many audit events were checked, if the database contains a PRE-GEN registry. */
  readonly registryEvents?: number | undefined;
}

/**
 * Replays a service's log up to its current signed head, and verifies every entry, commit and epoch.
 * @param connection The connection to the service.
 * @param run Where the replay is stored, and which known faults are excused.
 * @returns The verified size and root.
 * @throws BeforehandError `bad-proof` at the first invalid entry, or `unavailable` if the service cannot be read.
 * @example const { size } = await auditUrl(await Connection.open(client, { fingerprint }), { mirror: "./mirror" });
 */
export function auditUrl(connection: Connection, run: AuditRun = {}): Promise<Audit> {
  return runReplay(run, (state, options) => auditService(connection, state, options)).catch(rethrowOriginalError);
}

/**
 * Replays the log in a database, which may be in use, and verifies all derived data and any PRE-GEN registry.
 * @param location The data directory or PostgreSQL URL. Nothing is written to it.
 * @param run The trusted services, where the replay is stored, and which known faults are excused.
 * @returns The verified size and root, and the number of registry events.
 * @throws BeforehandError `bad-proof` if the database is corrupt, `untrusted` if the log must be trusted and is not, or
 * `usage` if there is no log.
 */
export async function auditDatabase(location: DatabaseOptions, run: AuditRun & StoreTrust): Promise<DatabaseAudit> {
  try {
    await using database = await openReadOnlyDatabase(location);
    const audit = await runReplay(run, (state, options) => auditStore(database, state, { ...run, ...options }));
    if (!location.databaseUrl) await checkSqliteFile(database);
    if (!(await hasTable(database, getDialect(location), REGISTRY_TABLE))) return audit;
    return { ...audit, registryEvents: await auditRegistry(database, audit.size, run.excusedRoots) };
  } catch (caughtError) {
    const error = getOriginalError(caughtError);
    const cause = (error as Error).cause ?? error;
    if (!/^SQLITE_(CORRUPT|NOTADB)/.test(getErrorCode(cause) ?? "")) throw error;
    throw createCorruptionError(getErrorMessage(cause), { cause });
  }
}

/** Calls `replay` with the database that stores its state. */
async function runReplay(
  run: AuditRun,
  replay: (state: Database, options: AuditOptions) => Promise<Audit>,
): Promise<Audit> {
  const { mirror, excusedTimes, onProgress } = run;
  const directory = mirror ?? run.state;
  await using stack = new AsyncDisposableStack();
  const { admit } = stack.adopt(await AdmissionPool.start(), (pool) => pool.stop());
  const options = { profiles: PROFILES, admit, stateOnly: !mirror, excusedTimes, onProgress };
  if (!directory) return await runWithTemporaryState((state) => replay(state, options));
  await createPrivateDirectory(directory);
  stack.defer(lockDirectory(directory));
  const state = await openSqlite(join(directory, mirror ? "log.sqlite" : "audit.sqlite"));
  stack.defer(() => state.close());
  if (mirror) await markAsMirror(state, mirror);
  return await replay(state, options);
}

/** Uses the temporary directory. If that is full or read-only, calls `replay` again with a database in memory. */
async function runWithTemporaryState(replay: (state: Database) => Promise<Audit>): Promise<Audit> {
  let diskFailed = false;
  const recordDiskFailure = (error: unknown): never => {
    diskFailed = true;
    throw error;
  };
  try {
    await using directory = await mkdtempDisposable(join(tmpdir(), "beforehand-audit-")).catch(recordDiskFailure);
    const state = await openSqlite(join(directory.path, "audit.sqlite")).catch(recordDiskFailure);
    await using stack = new AsyncDisposableStack();
    stack.defer(() => state.close());
    return await replay({ ...state, write: (writes) => state.write(writes).catch(recordDiskFailure) });
  } catch (error) {
    if (!diskFailed) throw error;
  }
  await using stack = new AsyncDisposableStack();
  return await replay(stack.adopt(openSqliteInMemory(process.availableMemory() / 2), (state) => state.close()));
}
