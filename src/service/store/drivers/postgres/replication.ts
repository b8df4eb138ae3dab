import { BeforehandError } from "../../../../util/errors.ts";
import { createSingleFlight } from "../../../../util/time.ts";
import { createDoBlock } from "./sql.ts";

// PostgreSQL commits locally first, then waits for its synchronous standby (SyncRepWaitForLSN in syncrep.c). If that
// wait is canceled, its backend is terminated or the primary restarts, the commit becomes visible to every session
// although a failover would lose it. A receipt read from such a commit could later prove a fork.
//
// So while `synchronous_standby_names` is set, every write increments a counter, and every read also reads the
// counter. A node returns a result only if it has seen a COMMIT succeed at that count or a later one: WAL is
// replicated in order, so that COMMIT confirms all earlier ones. If it has not, it first commits a barrier, which is a
// write that leaves the count unchanged. Unlike `pg_stat_replication`, none of this needs a privileged role.

/** Created when it is first needed. It is not part of the log, so a snapshot omits it. */
export const COUNTER_TABLE = "replication_counter";

const HAS_STANDBY = "current_setting('synchronous_standby_names') <> ''";
// With the primary key, this stays fast while a long snapshot keeps VACUUM from removing old row versions.
const CURRENT_COUNT = `(SELECT MAX(write_count) FROM ${COUNTER_TABLE})`;

/** PL/pgSQL that every write runs under the write lock. */
export const COUNT_WRITE: string = `IF ${HAS_STANDBY} THEN ${addToCounter(1)} END IF;`;

/** A barrier must modify a row, since a COMMIT waits for the standby only if its transaction wrote WAL (xact.c). */
const BARRIER = createDoBlock(addToCounter(0));

/** How long a read waits for a barrier. The barrier itself continues, and later reads share it. */
const CONFIRM_TIMEOUT_MS = 2000;

/**
 * The state that a query saw. Counts from different servers are not comparable, since a failover can reuse a count.
 * `writeCount` is `null` until this node knows that the counter exists.
 */
export type ReplicationPosition = readonly [serverStartTime: number, writeCount: number | null];

/** Commits `sql` under the write lock, and returns the row of `positionSql` once the standby has the commit. */
type CommitBarrier = (sql: string, positionSql: string) => Promise<ReplicationPosition | undefined>;

/** Tracks which commits one node knows to be on the synchronous standby. */
export class ReplicationGuard {
  readonly #runBarrier: () => Promise<ReplicationPosition | undefined>;
  #confirmed: { readonly serverStartTime: number; readonly writeCount: number } | undefined;

  constructor(commitBarrier: CommitBarrier) {
    this.#runBarrier = createSingleFlight(async () => {
      const position = await commitBarrier(BARRIER, selectPosition(CURRENT_COUNT));
      this.recordCommit(position);
      return position;
    });
  }

  /** A query that returns the current `ReplicationPosition`, or no row if the server has no synchronous standby. */
  get positionSql(): string {
    return selectPosition(this.#confirmed ? CURRENT_COUNT : "NULL");
  }

  /** Records that a COMMIT at `position` succeeded without a canceled wait. */
  recordCommit(position: ReplicationPosition | undefined): void {
    if (!position || this.#isConfirmed(position)) return;
    const [serverStartTime, writeCount] = position;
    if (writeCount !== null) this.#confirmed = { serverStartTime, writeCount };
  }

  /** Resolves once the standby has every write that was visible at `position`. */
  async waitUntilReplicated(position: ReplicationPosition | undefined): Promise<void> {
    if (!position || this.#isConfirmed(position)) return;
    const timeout = Promise.withResolvers<never>();
    const timer = setTimeout(
      () => timeout.reject(createUnconfirmedError(`no response within ${CONFIRM_TIMEOUT_MS} ms`)),
      CONFIRM_TIMEOUT_MS,
    );
    await Promise.race([this.#confirm(position), timeout.promise]).finally(() => clearTimeout(timer));
  }

  async #confirm(position: ReplicationPosition): Promise<void> {
    // The first barrier may have started before the read. The second cannot have.
    await this.#runBarrier();
    if (this.#isConfirmed(position)) return;
    const [serverStartTime] = (await this.#runBarrier()) ?? [];
    if (serverStartTime !== position[0]) throw createUnconfirmedError("the primary changed during the read");
  }

  #isConfirmed([serverStartTime, writeCount]: ReplicationPosition): boolean {
    const confirmed = this.#confirmed;
    return confirmed?.serverStartTime === serverStartTime && writeCount !== null && writeCount <= confirmed.writeCount;
  }
}

/** Matches the source file that reports the warning, since `lc_messages` translates its text and it has no own code. */
export function isCancelledWait(notice: { readonly file?: string | undefined }): boolean {
  return notice.file === "syncrep.c";
}

export function createUnconfirmedError(reason: string): BeforehandError {
  const message = `the database's synchronous standby has not confirmed the latest commit: ${reason}`;
  return new BeforehandError("storage", message, { retryAfter: 1 });
}

function selectPosition(countSql: string): string {
  return `SELECT extract(epoch FROM pg_postmaster_start_time()), ${countSql} WHERE ${HAS_STANDBY}`;
}

function addToCounter(increment: number): string {
  return `
    IF to_regclass('${COUNTER_TABLE}') IS NULL THEN
      CREATE TABLE IF NOT EXISTS ${COUNTER_TABLE} (write_count BIGINT PRIMARY KEY);
    END IF;
    UPDATE ${COUNTER_TABLE} SET write_count = write_count + ${increment} WHERE write_count = ${CURRENT_COUNT};
    IF NOT FOUND THEN INSERT INTO ${COUNTER_TABLE} VALUES (1); END IF;`;
}
