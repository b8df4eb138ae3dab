import { join } from "node:path";
import { lockDirectory } from "../../platform/directory-lock.ts";
import { createCloseFunction } from "../../platform/disposal.ts";
import { createPrivateDirectory, pathExists } from "../../platform/files.ts";
import type { Database } from "../../service/store/database.ts";
import { openSqlite, openSqliteReadOnly } from "../../service/store/drivers/sqlite/database.ts";
import { openSqliteSnapshot } from "../../service/store/drivers/sqlite/snapshot.ts";
import { type Dialect, hasTable, migrate } from "../../service/store/migrations.ts";
import type { Snapshot } from "../../service/store/snapshot.ts";
import { BeforehandError } from "../../util/errors.ts";

export interface DatabaseOptions {
  /** The directory that contains the log. */
  readonly data: string;
  /** A PostgreSQL database that stores the log instead, and that any number of nodes may share. */
  readonly databaseUrl?: string | undefined;
}

/** Opens a log's database, which may be empty. */
export async function openDatabase({ data, databaseUrl }: DatabaseOptions): Promise<Database> {
  if (!databaseUrl) return openSqlite(getSqlitePath(data));
  const { openPostgres } = await import("../../service/store/drivers/postgres/database.ts");
  return openPostgres(databaseUrl);
}

/** Opens and migrates an existing log's database for an operator's command, whether or not its service is running. */
export async function openExistingDatabase(options: DatabaseOptions): Promise<Database & AsyncDisposable> {
  if (!options.databaseUrl && !(await pathExists(getSqlitePath(options.data)))) throw createNoLogError(options);
  return requireLogSchema(options, await openDatabase(options));
}

/**
 * Opens an existing log's database without migrating or writing to it, so the disk may be full or read-only, and a
 * PostgreSQL server may be a standby. `SqlStore.open` accepts the database, whose schema version may be an older one.
 */
export async function openReadOnlyDatabase(options: DatabaseOptions): Promise<Database & AsyncDisposable> {
  const { data, databaseUrl } = options;
  if (!databaseUrl && !(await pathExists(getSqlitePath(data)))) throw createNoLogError(options);
  const database = databaseUrl
    ? await (await import("../../service/store/drivers/postgres/database.ts")).openPostgresReadOnly(databaseUrl)
    : openSqliteReadOnly(getSqlitePath(data));
  return requireLogSchema(options, database);
}

/** Returns `database` if it has a log's schema in a supported version. Otherwise closes it and throws. */
async function requireLogSchema(options: DatabaseOptions, database: Database): Promise<Database & AsyncDisposable> {
  await using stack = new AsyncDisposableStack();
  stack.defer(() => database.close());
  if (!(await hasTable(database, getDialect(options), "commits"))) throw createNoLogError(options);
  await migrate(database);
  const close = createCloseFunction(stack);
  return { ...database, close, [Symbol.asyncDispose]: close };
}

export function getDialect({ databaseUrl }: DatabaseOptions): Dialect {
  return databaseUrl ? "postgres" : "sqlite";
}

/** Creates and locks a SQLite log's directory. PostgreSQL has no such lock, so nothing is done for it. */
export async function lockDataDirectory({ data, databaseUrl }: DatabaseOptions): Promise<Disposable | undefined> {
  if (databaseUrl) return undefined;
  await createPrivateDirectory(data);
  return { [Symbol.dispose]: lockDirectory(data) };
}

export async function listTables(options: DatabaseOptions): Promise<string[]> {
  await using stack = new AsyncDisposableStack();
  return await stack.adopt(await openSnapshot(options), (snapshot) => snapshot.close()).listTables();
}

/** Opens a consistent, read-only view of every table. */
export async function openSnapshot({ data, databaseUrl }: DatabaseOptions): Promise<Snapshot> {
  if (databaseUrl)
    return (await import("../../service/store/drivers/postgres/snapshot.ts")).openPostgresSnapshot(databaseUrl);
  if (!(await pathExists(getSqlitePath(data)))) throw createNoLogError({ data });
  return openSqliteSnapshot(getSqlitePath(data));
}

export function getSqlitePath(data: string): string {
  return join(data, "log.sqlite");
}

function createNoLogError({ data, databaseUrl }: DatabaseOptions): BeforehandError {
  return new BeforehandError(
    "usage",
    databaseUrl
      ? "there is no log in that database; pass another --database-url, or run `beforehand serve` first"
      : `there is no log in ${data}; pass --data, or run \`beforehand serve\` first`,
  );
}
