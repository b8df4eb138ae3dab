import { LRUCache } from "lru-cache";
import { BeforehandError } from "../../util/errors.ts";
import { formatCount } from "../../util/text.ts";

/** Requests per second. */
export type Rate = number | "off";

interface Bucket {
  /** The available tokens. A negative balance is a debt. */
  balance: number;
  refilledAt: number;
}

const MAX_CLIENTS = 65_536;

/** A token bucket for each client. A balance may become negative, so a batch is charged in full. */
export class RateLimiter {
  readonly #buckets = new LRUCache<string, Bucket>({ max: MAX_CLIENTS });

  readonly #burstSeconds: number;

  constructor(burstSeconds = 1) {
    this.#burstSeconds = burstSeconds;
  }

  /** Charges `client` for one request. Throws `rate-limited` if its balance is below 1. */
  admit(client: string, perSecond: number): void {
    this.#spend(client, perSecond, 1, 1);
  }

  /**
   * Charges for `requestCount` additional requests. Throws if the balance is negative, or concurrent batches would all
   * pass.
   */
  charge(client: string, perSecond: number, requestCount: number): void {
    if (requestCount > 0) this.#spend(client, perSecond, requestCount, 0);
  }

  /** Charges for work that is already done, so it never throws. */
  debit(client: string, perSecond: number, amount: number): void {
    this.#refill(client, perSecond).balance -= amount;
  }

  /** Returns the milliseconds until the client's balance is no longer negative. */
  getDebtMs(client: string, perSecond: number): number {
    return Math.max(0, Math.ceil((-1000 * this.#refill(client, perSecond).balance) / perSecond));
  }

  #spend(client: string, perSecond: number, requestCount: number, minBalance: number): void {
    const bucket = this.#refill(client, perSecond);
    if (bucket.balance < minBalance) {
      const retryAfter = Math.ceil((1 - bucket.balance) / perSecond);
      throw new BeforehandError("rate-limited", `the limit is ${formatCount(perSecond, "request")} a second`, {
        retryAfter,
      });
    }
    bucket.balance -= requestCount;
  }

  #refill(client: string, perSecond: number): Bucket {
    const [now, burst] = [Date.now(), perSecond * this.#burstSeconds];
    const bucket = this.#buckets.get(client) ?? { balance: burst, refilledAt: now };
    bucket.balance = Math.min(burst, bucket.balance + (Math.max(0, now - bucket.refilledAt) * perSecond) / 1000);
    bucket.refilledAt = now;
    this.#buckets.set(client, bucket);
    return bucket;
  }
}
