import { BeforehandError } from "../../util/errors.ts";
import { sleep } from "../../util/time.ts";

/** Returns milliseconds since the Unix epoch. */
export type Clock = () => number | Promise<number>;

/** Returns monotonic milliseconds since an arbitrary origin. It should include time spent suspended. */
export type Uptime = () => number;

export const DAY_MS = 86_400_000;
/** The longest gap between the last reading of one process and the first of the next that needs no confirmation. */
export const MAX_DOWNTIME_MS: number = 30 * DAY_MS;
/** The maximum clock advance in excess of the uptime, which stops while the host of a virtual machine sleeps. */
const MAX_FORWARD_STEP_MS = 7 * DAY_MS;
/** A backward step up to this size delays the commit instead of failing it. */
const MAX_BACKWARD_STEP_MS = 2000;

export interface ClockGuardOptions {
  /** The latest reading that an earlier process accepted. For a new log, the current time. */
  readonly lastReading: number;
  /** The operator's confirmation that the clock read `now` correctly, regardless of `lastCommitTime`. */
  readonly confirmation?: { readonly now: number; readonly lastCommitTime: number } | undefined;
  readonly uptime?: Uptime | undefined;
}

/**
 * Rejects clock readings that the log must not sign. Commit times never decrease, so a single commit that is dated a
 * year ahead would date every commit of the following year too.
 */
export class ClockGuard {
  readonly #uptime: Uptime;
  /** Commits dated up to this time are known to be ahead of the clock. */
  readonly #confirmedUpTo: number;
  #latestReading: number;
  /** The largest acceptable reading, minus the uptime. */
  #maxOffset: number;

  constructor({ lastReading, confirmation, uptime = () => performance.now() }: ClockGuardOptions) {
    this.#uptime = uptime;
    this.#confirmedUpTo = confirmation?.lastCommitTime ?? 0;
    this.#latestReading = confirmation?.now ?? lastReading;
    this.#maxOffset = this.#latestReading + MAX_DOWNTIME_MS - uptime();
  }

  /** The latest reading that was accepted. */
  get latestReading(): number {
    return this.#latestReading;
  }

  /** Returns whether `now` is explained by the time elapsed since the latest reading. If so, later ones are measured from it. */
  acceptReading(now: number): boolean {
    if (now - this.#uptime() > this.#maxOffset) return false;
    if (now >= this.#latestReading) this.#setReading(now);
    return true;
  }

  /** Throws on a large forward step, unless a commit shows that another node has had that step confirmed. */
  checkReading(now: number, lastCommitTime: number): void {
    if (this.acceptReading(now)) return;
    if (now - lastCommitTime > MAX_FORWARD_STEP_MS) {
      const [reading, previous] = [now, this.#latestReading].map((time) => new Date(time).toISOString());
      throw new BeforehandError(
        "unavailable",
        `clock stepped forward: it reads ${reading}, but the last accepted reading was ${previous}; the operator must correct or confirm the clock`,
        { reason: { kind: "unconfirmed-clock" } },
      );
    }
    this.#setReading(now);
  }

  /** Returns a time for the next commit that is no earlier than `lastCommitTime`. `now` is a fresh reading of `clock`. */
  async getCommitTime(clock: Clock, now: number, lastCommitTime: number): Promise<number> {
    this.checkReading(now, lastCommitTime);
    if (now >= lastCommitTime) return now;
    // The operator confirmed that the last commit's time was wrong. Repeating it is a loose but valid upper bound.
    if (lastCommitTime <= this.#confirmedUpTo) return lastCommitTime;
    const lagMs = lastCommitTime - now;
    if (lagMs > MAX_BACKWARD_STEP_MS) {
      const seconds = Math.ceil(lagMs / 1000);
      const message = `the service's clock is ${seconds} s behind its last commit; the operator must correct or confirm the clock`;
      throw new BeforehandError("unavailable", message, { retryAfter: seconds, reason: { kind: "unconfirmed-clock" } });
    }
    await sleep(lagMs);
    return this.getCommitTime(clock, await clock(), lastCommitTime);
  }

  #setReading(now: number): void {
    this.#latestReading = now;
    this.#maxOffset = now + MAX_FORWARD_STEP_MS - this.#uptime();
  }
}
