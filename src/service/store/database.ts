export type SqlValue = number | string | Uint8Array | null;
export type Row = readonly SqlValue[];

/** One statement, run once for each row of parameters. */
export interface Write {
  readonly sql: string;
  readonly rows: readonly Row[];
  /** Roll back with a `Conflict` of this message unless every run changes a row. */
  readonly orFail?: string;
}

/** A write was definitely rolled back, because an `orFail` condition failed or a unique constraint was violated. */
export class Conflict extends Error {
  override readonly name: string = "Conflict";
}

/** The interface that `SqlStore` requires of a driver. Parameters are written `?`. */
export interface Database {
  /** Runs a query once for each row of parameters, and returns each run's rows. */
  select(sql: string, parameters: readonly Row[]): Promise<Row[][]>;
  /**
   * Runs one transaction, and resolves once it is durable. Transactions are serialized across all nodes. After any
   * rejection other than a `Conflict`, the transaction may or may not have been committed.
   */
  write(writes: readonly Write[]): Promise<void>;
  close(): Promise<void>;
  /** If set, `write` always rejects, and `migrate` leaves an older schema as it is. */
  readonly readOnly?: boolean;

  /** For a database that several nodes share: returns its clock, in milliseconds since the Unix epoch. */
  now?(): Promise<number>;
  /**
   * For a database that several nodes share: runs `work` under the writer lock. The first write to the database passed
   * to `work` releases the lock. If the node stalls, it loses the lock and that write fails.
   */
  withWriterLock?<T>(work: (database: Database) => Promise<T>): Promise<T>;
  /** For a database that several nodes share: returns whether the calling connection is the only one from any node. */
  isOnlyConnection?(): Promise<boolean>;
}

export function createReadOnlyDatabase({ select, close }: Pick<Database, "select" | "close">): Database {
  return { select, close, readOnly: true, write: () => Promise.reject(new Error("write to a read-only database")) };
}

/** Runs a query once, and returns its rows. They are not validated against `Columns`. */
export async function selectRows<Columns extends Row = Row>(
  database: Database,
  sql: string,
  ...parameters: Row
): Promise<Columns[]> {
  return (await database.select(sql, [parameters]))[0] as Columns[];
}

/** Runs `work`, then commits its writes as one transaction. Its reads do not see its own writes. */
type TransactionRunner = (work: () => Promise<void>) => Promise<void>;

/** Returns a view of `database` whose writes can be buffered, so that one writer's many small writes share one sync. */
export function createWriteBuffer(database: Database): { view: Database; runInTransaction: TransactionRunner } {
  let buffered: Write[] | undefined;
  const view: Database = {
    select: (sql, parameters) => database.select(sql, parameters),
    write: async (writes) => void (buffered ? buffered.push(...writes) : await database.write(writes)),
    // The caller owns `database`.
    close: async () => undefined,
  };
  const runInTransaction: TransactionRunner = async (work) => {
    const writes: Write[] = [];
    buffered = writes;
    await work().finally(() => {
      buffered = undefined;
    });
    await database.write(writes.filter(({ rows }) => rows.length > 0));
  };
  return { view, runInTransaction };
}
