import { BeforehandError } from "../../util/errors.ts";
import { sleep } from "../../util/time.ts";
import { RateLimiter } from "./rate-limit.ts";

/** A client may spend this many seconds of its allowance in one burst. */
const BURST_SECONDS = 2;
/** A read that could not start within this time is rejected. It is less than the timeout of `verify`. */
const MAX_WAIT_MS = 2500;
/** A client gets one concurrent read for each `UNITS_PER_QUEUE` units per second of its allowance. */
const UNITS_PER_QUEUE = 100;

/** A queue of reads that run sequentially. */
interface ReadQueue {
  tail: Promise<unknown>;
  length: number;
}

/**
 * Limits each client's reads to a cost per second. A read's cost is known only when it ends, so a client's concurrency
 * is limited, and each read waits until the client's balance is not negative. Bulk readers are throttled, not failed.
 */
export class ReadScheduler {
  readonly #allowance = new RateLimiter(BURST_SECONDS);
  readonly #queuesByClient = new Map<string, Set<ReadQueue>>();

  /** @param read Performs the read and returns its cost. */
  async runRead(client: string, unitsPerSecond: number, read: () => Promise<number>): Promise<void> {
    const deadline = Date.now() + MAX_WAIT_MS;
    const queues = this.#queuesByClient.get(client) ?? new Set<ReadQueue>();
    const queue: ReadQueue =
      queues.size < unitsPerSecond / UNITS_PER_QUEUE
        ? { tail: Promise.resolve(), length: 0 }
        : [...queues].reduce((a, b) => (b.length < a.length ? b : a));
    this.#queuesByClient.set(client, queues.add(queue));

    const result = queue.tail.then(async () => {
      await this.#waitForAllowance(client, unitsPerSecond, deadline);
      const cost = await read();
      this.#allowance.debit(client, unitsPerSecond, cost);
      return cost;
    });
    // SQLite reads never yield to the event loop, so without the sleep a queue of costly ones would run as one block.
    queue.tail = result.then((cost) => (cost >= 1 ? sleep() : undefined)).catch(() => undefined);
    queue.length++;
    try {
      await result;
    } finally {
      if (--queue.length === 0) queues.delete(queue);
      if (queues.size === 0) this.#queuesByClient.delete(client);
    }
  }

  async #waitForAllowance(client: string, unitsPerSecond: number, deadline: number): Promise<void> {
    for (let remainingMs = deadline - Date.now(); ;) {
      const waitMs = this.#allowance.getDebtMs(client, unitsPerSecond);
      if (waitMs === 0) return;
      if (waitMs > remainingMs) {
        const message = `this client's reads exceed its allowance of ${unitsPerSecond} cost units a second`;
        throw new BeforehandError("rate-limited", message, { retryAfter: Math.ceil(waitMs / 1000) });
      }
      await sleep(waitMs);
      remainingMs -= waitMs;
    }
  }
}
