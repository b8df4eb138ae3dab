import { type Rate, RateLimiter } from "../../../../src/service/http/rate-limit.ts";
import { toCompositeKey } from "../ids.ts";
import { type Caller, formatActor } from "../state/records.ts";

/** For anonymous decisions and license requests, each of which is stored permanently. */
const STORED_REQUESTS = { perSecond: 1, burstSeconds: 60 };
const CALLER_BURST_SECONDS = 10;

/**
 * The registry's rate limits. Authenticated callers are keyed by identity, so a second token or address adds no quota.
 * Each method throws a `rate-limited` error when its quota is exhausted.
 */
export class Throttle {
  readonly #rate: Rate;
  readonly #addresses = new RateLimiter();
  readonly #callers = new RateLimiter(CALLER_BURST_SECONDS);
  readonly #providerWrites = new RateLimiter(CALLER_BURST_SECONDS);
  readonly #anonymousDecisions = new RateLimiter(STORED_REQUESTS.burstSeconds);
  readonly #licenseRequests = new RateLimiter(STORED_REQUESTS.burstSeconds);

  constructor(rate: Rate) {
    this.#rate = rate;
  }

  /** @param isDecision Whether the registry signs and stores its response. */
  admitAnonymous(address: string, isDecision: boolean): void {
    if (this.#rate === "off") return;
    this.#addresses.admit(address, this.#rate);
    if (isDecision) this.#anonymousDecisions.admit(address, STORED_REQUESTS.perSecond);
  }

  /** Reads and writes have separate quotas, so that listing never delays a revocation. The operator has no limit. */
  admitCaller(caller: Caller, access: "read" | "write"): void {
    if (this.#rate === "off" || caller.role === "operator") return;
    this.#callers.admit(toCompositeKey(formatActor(caller), access), this.#rate);
  }

  /** Charges a read that cost `requestCount` more requests than it was admitted for. */
  chargeRead(caller: Caller, requestCount: number): void {
    if (this.#rate === "off" || caller.role === "operator") return;
    this.#callers.charge(toCompositeKey(formatActor(caller), "read"), this.#rate, requestCount);
  }

  /** @param perSecond The policy's `provider_rate_limit`. 0 is no limit. */
  admitProviderWrite(caller: Caller, perSecond: number): void {
    if (perSecond > 0) this.#providerWrites.admit(caller.id, perSecond);
  }

  admitLicenseRequest(licenseeId: string): void {
    if (this.#rate !== "off") this.#licenseRequests.admit(licenseeId, STORED_REQUESTS.perSecond);
  }
}
