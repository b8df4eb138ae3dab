import pg from "pg";
import { BeforehandError } from "../../../../util/errors.ts";
import { Conflict, type Row } from "../../database.ts";
import { getDriverMessage } from "./address.ts";
import { createUnconfirmedError, isCancelledWait, type ReplicationPosition } from "./replication.ts";
import { UNIQUE_VIOLATION } from "./sql.ts";

const INSUFFICIENT_PRIVILEGE = "42501";

export interface SessionResult {
  readonly rows: Row[];
  /** The server's position after the statements ran, or just before their COMMIT. */
  readonly position: ReplicationPosition | undefined;
}

interface Response {
  readonly results: readonly pg.QueryArrayResult[];
  readonly position: ReplicationPosition | undefined;
}

/**
 * A pooled client. Statements issued before the next send share one simple-query message. After an error every later
 * statement fails, and the client is destroyed on release, which rolls back its transaction.
 */
export class Session {
  readonly #client: pg.PoolClient;
  readonly #positionSql: string | undefined;
  #unsent: string[] = [];
  #response: Promise<Response> = Promise.resolve({ results: [], position: undefined });
  #hasFailed = false;

  /** @param positionSql Added to every message, so that reading the position costs no round trip. */
  static async open(pool: pg.Pool, positionSql?: string): Promise<Session> {
    return new Session(await pool.connect().catch(throwTranslatedError), positionSql);
  }

  private constructor(client: pg.PoolClient, positionSql: string | undefined) {
    this.#client = client;
    this.#positionSql = positionSql;
  }

  /** Runs `statements` in order, and returns the rows of the last. */
  async run(statements: readonly string[]): Promise<SessionResult> {
    if (this.#unsent.length === 0) this.#response = this.#response.then(() => this.#send());
    this.#unsent = this.#unsent.concat(statements);
    const lastIndex = this.#unsent.length - 1;
    const { results, position } = await this.#response;
    return { rows: results[lastIndex]?.rows as Row[], position };
  }

  release(): void {
    this.#client.release(this.#hasFailed);
  }

  async #send(): Promise<Response> {
    const statements = this.#unsent.splice(0);
    if (!this.#positionSql) return { results: await this.#query(statements), position: undefined };
    // After COMMIT, the position could include another node's write, which this commit does not confirm.
    const positionIndex = statements.length - (statements.at(-1) === "COMMIT" ? 1 : 0);
    const results = await this.#query(statements.toSpliced(positionIndex, 0, this.#positionSql));
    const [positionResult] = results.splice(positionIndex, 1);
    return { results, position: positionResult?.rows[0] as ReplicationPosition | undefined };
  }

  async #query(statements: readonly string[]): Promise<pg.QueryArrayResult[]> {
    let isWaitCanceled = false;
    const onNotice = (notice: { file?: string | undefined }): void => {
      isWaitCanceled ||= isCancelledWait(notice);
    };
    this.#client.on("notice", onNotice);
    try {
      const text = statements.join(";\n");
      const results = await this.#client.query({ text, rowMode: "array" }).catch(throwTranslatedError);
      // The server reports such a COMMIT as successful, and only adds a warning.
      if (isWaitCanceled) throw createUnconfirmedError("the wait was cancelled");
      return [results].flat();
    } catch (error) {
      this.#hasFailed = true;
      throw error;
    } finally {
      this.#client.off("notice", onNotice);
    }
  }
}

/** Keeps only the driver's message: its errors can contain the connection, and the statement with all its values. */
function throwTranslatedError(error: unknown): never {
  const cause = new Error(getDriverMessage(error));
  const code = error instanceof pg.DatabaseError ? (error.code ?? "") : "";
  if (code === UNIQUE_VIOLATION) throw new Conflict(cause.message);
  if (code === INSUFFICIENT_PRIVILEGE) {
    const message = `the database's role lacks a privilege: ${cause.message}`;
    throw new BeforehandError("storage", message, { cause, retryAfter: 60 });
  }
  // Invalid data, a constraint violation or invalid SQL: a retry would not help.
  if (/^(22|23|42)/.test(code)) throw cause;
  throw new BeforehandError("storage", "the service's database is unavailable", { cause, retryAfter: 1 });
}
