import { BeforehandError } from "../../util/errors.ts";

export interface QueueLimit {
  readonly statements: number;
  readonly bytes: number;
}

const DEFAULT_LIMIT: QueueLimit = { statements: 8192, bytes: 32 * 1024 * 1024 };

/** Counts pending statements, so that their memory is bounded and a shutdown can wait for them. */
export class RegistrationQueue {
  readonly #limit: QueueLimit;
  #statementCount = 0;
  #byteCount = 0;
  #drained: Promise<void> | undefined;
  #onIdle: (() => void) | undefined;

  constructor(limit: QueueLimit = DEFAULT_LIMIT) {
    this.#limit = limit;
  }

  /**
   * Reserves capacity for `statements`, and returns the function that releases it. Throws if the queue is full or
   * draining.
   */
  reserve(statements: readonly Uint8Array[]): () => void {
    this.checkOpen();
    const byteCount = statements.reduce((sum, { length }) => sum + length, 0);
    if (
      this.#statementCount + statements.length > this.#limit.statements ||
      this.#byteCount + byteCount > this.#limit.bytes
    ) {
      throw new BeforehandError(
        "unavailable",
        `the service's queue is full (limit: ${this.#limit.statements} statements or ${this.#limit.bytes} bytes); nothing was registered`,
        {
          retryAfter: 1,
        },
      );
    }
    this.#statementCount += statements.length;
    this.#byteCount += byteCount;
    return () => {
      this.#statementCount -= statements.length;
      this.#byteCount -= byteCount;
      if (this.#statementCount === 0) this.#onIdle?.();
    };
  }

  checkOpen(): void {
    if (this.#drained) throw new BeforehandError("unavailable", "the service is shutting down", { retryAfter: 1 });
  }

  drain(): Promise<void> {
    this.#drained ??= new Promise((resolve) => {
      if (this.#statementCount === 0) resolve();
      else this.#onIdle = resolve;
    });
    return this.#drained;
  }
}
