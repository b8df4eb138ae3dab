import pg from "pg";
import { createReadOnlyDatabase, type Database, type Row, type Write } from "../../database.ts";
import { createClientConfig, createConnectionError } from "./address.ts";
import { COUNT_WRITE, ReplicationGuard } from "./replication.ts";
import { Session, type SessionResult } from "./session.ts";
import { bindParameters, createDoBlock, createMultiSelect, createRaiseIf, translateWrite } from "./sql.ts";

/** How long a node may be idle in a transaction before the server disconnects it. Longer than a commit waits for the clock. */
const STALL_TIMEOUT_MS = 3000;
const QUERY_TIMEOUT_MS = 30_000;
const MAX_CONNECTIONS = 10;

/** Set in each transaction, so that neither a configuration reload nor a connection pooler can reset them. */
const BEGIN = [
  // Under this isolation each statement sees all that was committed before it, and so before the lock was granted.
  "BEGIN ISOLATION LEVEL READ COMMITTED",
  // The lower levels return before the server, or its synchronous standby, has flushed the commit.
  "SET LOCAL synchronous_commit = on",
  // A canceled wait for the standby is only a warning, which a higher level would hide.
  "SET LOCAL client_min_messages = warning",
  `SET LOCAL idle_in_transaction_session_timeout = ${STALL_TIMEOUT_MS}`,
];
/** Advisory locks, granted in request order and released with the transaction. The first key spells "bfhd". */
const LOCK_SEQUENCER = "SELECT pg_advisory_xact_lock(1650878564, 1)";
const LOCK_WRITES = "SELECT pg_advisory_xact_lock(1650878564, 2)";
/**
 * Every connection takes this shared lock for its lifetime, so an exclusive lock succeeds only if there is no other.
 */
const LOCK_PRESENCE = "SELECT pg_advisory_lock_shared(1650878564, 3)";
const SELECT_IF_ONLY_CONNECTION = "SELECT 1 WHERE pg_try_advisory_xact_lock(1650878564, 3)";

const OBJECT_NOT_IN_PREREQUISITE_STATE = "55000";
/** Checked with every write as well, since a reload can change it. */
const REQUIRE_FSYNC = createRaiseIf(
  "current_setting('fsync') = 'off'",
  "the server runs with fsync=off, so a power loss could discard acknowledged commits",
  OBJECT_NOT_IN_PREREQUISITE_STATE,
);

const BEFORE_WRITE = createDoBlock(REQUIRE_FSYNC + COUNT_WRITE);

const SESSION_SETTINGS = [
  "SET bytea_output = hex",
  "SET jit = off",
  // For a node that stalls while the server is sending to it.
  `SET tcp_user_timeout = ${STALL_TIMEOUT_MS}`,
  `SET statement_timeout = ${QUERY_TIMEOUT_MS}`,
];

const SET_UP_READER = [...SESSION_SETTINGS, "SET default_transaction_read_only = on"].join(";");

const SET_UP_WRITER = [
  ...SESSION_SETTINGS,
  LOCK_PRESENCE,
  createDoBlock(
    REQUIRE_FSYNC +
      createRaiseIf(
        "current_setting('transaction_read_only') = 'on'",
        "the server is read-only, or a standby",
        OBJECT_NOT_IN_PREREQUISITE_STATE,
      ) +
      createRaiseIf(
        "current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII')",
        "the database's encoding cannot represent all text; create it with --encoding UTF8",
        OBJECT_NOT_IN_PREREQUISITE_STATE,
      ) +
      createRaiseIf(
        "EXISTS (SELECT FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r' AND pg_table_is_visible(oid))",
        "the database has an unlogged table, which a crash would empty",
        OBJECT_NOT_IN_PREREQUISITE_STATE,
      ),
  ),
].join(";");

/** Runs statements in order, and returns the rows of the last. */
type RowQuery = (statements: readonly string[]) => Promise<Row[]>;
type StatementExecutor = (statements: readonly string[]) => Promise<SessionResult>;

/**
 * Opens a database that any number of nodes may share. If the server has a synchronous standby, no write resolves and
 * no read returns data until the standby has that data.
 */
export async function openPostgres(url: string): Promise<Database> {
  const pool = await openPool(url, SET_UP_WRITER);
  const guard = new ReplicationGuard(
    async (sql, positionSql) => (await runOnce(pool, [...BEGIN, LOCK_WRITES, sql, "COMMIT"], positionSql)).position,
  );
  const execute: StatementExecutor = (statements) => runOnce(pool, statements, guard.positionSql);
  return {
    ...createGuardedMethods(guard, execute, (statements) => execute([...BEGIN, ...statements])),
    withWriterLock: async (work) => withSequencerLock(await Session.open(pool, guard.positionSql), guard, work),
    isOnlyConnection: async () => (await runOnce(pool, [SELECT_IF_ONLY_CONNECTION])).rows.length > 0,
    close: () => pool.end(),
  };
}

/** Opens a database for reading only. The role needs only `SELECT`, and the server may be a standby. */
export async function openPostgresReadOnly(url: string): Promise<Database> {
  const pool = await openPool(url, SET_UP_READER);
  const { select } = createReadMethods(async (statements) => (await runOnce(pool, statements)).rows);
  return createReadOnlyDatabase({ select, close: () => pool.end() });
}

async function openPool(url: string, setUpSql: string): Promise<pg.Pool> {
  const pool = new pg.Pool({
    ...createClientConfig(url),
    max: MAX_CONNECTIONS,
    query_timeout: QUERY_TIMEOUT_MS,
    async onConnect(client) {
      // A broken connection fails its next query, where the error is handled.
      client.on("error", () => undefined);
      await client.query(setUpSql);
    },
  });
  // The pool has dropped an idle connection, and will open another.
  pool.on("error", () => undefined);
  try {
    (await pool.connect()).release();
  } catch (error) {
    await pool.end();
    throw createConnectionError(error);
  }
  return pool;
}

/** Releases the connection before it returns, so that reads that wait for a barrier cannot exhaust the pool. */
async function runOnce(pool: pg.Pool, statements: readonly string[], positionSql?: string): Promise<SessionResult> {
  const session = await Session.open(pool, positionSql);
  return session.run(statements).finally(() => session.release());
}

async function withSequencerLock<T>(
  session: Session,
  guard: ReplicationGuard,
  work: (database: Database) => Promise<T>,
): Promise<T> {
  let isEnded = false;
  const execute: StatementExecutor = (statements) =>
    isEnded
      ? Promise.reject(new Error("query issued after the sequencer-lock transaction ended"))
      : session.run(statements);
  const endTransaction: StatementExecutor = (statements) => {
    const result = execute(statements);
    isEnded = true;
    return result;
  };
  // Not awaited, so that the first reads share its message. If it fails, so does every later query.
  execute([...BEGIN, LOCK_SEQUENCER]).catch(() => undefined);
  try {
    return await work({ ...createGuardedMethods(guard, execute, endTransaction), close: async () => {} });
  } finally {
    if (!isEnded) await endTransaction(["ROLLBACK"]).catch(() => undefined);
    session.release();
  }
}

function createGuardedMethods(
  guard: ReplicationGuard,
  read: StatementExecutor,
  commit: StatementExecutor,
): Required<Pick<Database, "select" | "now" | "write">> {
  return {
    ...createReadMethods(async (statements) => {
      const { rows, position } = await read(statements);
      await guard.waitUntilReplicated(position);
      return rows;
    }),
    async write(writes: readonly Write[]) {
      const { position } = await commit([LOCK_WRITES, BEFORE_WRITE, ...writes.flatMap(translateWrite), "COMMIT"]);
      guard.recordCommit(position);
    },
  };
}

function createReadMethods(run: RowQuery): Required<Pick<Database, "select" | "now">> {
  return {
    async select(sql, parameters) {
      if (parameters.length <= 1) return Promise.all(parameters.map((row) => run([bindParameters(sql, row)])));
      const results = parameters.map((): Row[] => []);
      for (const [parameterIndex, ...row] of await run([createMultiSelect(sql, parameters)]))
        results[parameterIndex as number]?.push(row);
      return results;
    },
    async now() {
      const [row] = await run(["SELECT ceil(extract(epoch FROM clock_timestamp()) * 1000)"]);
      return row?.[0] as number;
    },
  };
}
