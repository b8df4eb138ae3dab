// The monitor loop: polls a log, and reports new entries, consistent heads, and forks.

import type { Connection } from "../../client/connection.ts";
import type { Registered } from "../../core/scitt/history.ts";
import { addTrustedService, type Trust } from "../../core/scitt/trust.ts";
import { isFutureTime } from "../../core/scitt/validity.ts";
import { BeforehandError, ERRORS, EXIT, toBeforehandError } from "../../util/errors.ts";
import { sleep } from "../../util/time.ts";
import type { Contradiction, ForkEvidence } from "./fork.ts";
import { pollLog } from "./poll.ts";
import { fetchCurrentHead, type SignedHead, type VerifiedHead } from "./signed-head.ts";

export type MonitorEvent =
  | { readonly type: "started" | "consistent"; readonly head: VerifiedHead }
  | { readonly type: "entry"; readonly entry: Registered }
  | { readonly type: "future-receipt"; readonly index: number; readonly time: Date }
  | { readonly type: "fork"; readonly fork: Contradiction; readonly evidencePath: string };

/** The monitor's durable state. Each write must be atomic. */
export interface MonitorStore {
  saveHead(head: SignedHead): Promise<void>;
  /** Returns the path of the saved evidence. */
  saveEvidence(evidence: ForkEvidence): Promise<string>;
}

export interface MonitorOptions {
  readonly store: MonitorStore;
  /** The last accepted head. If undefined, monitoring starts from the log's current head. */
  readonly savedHead: VerifiedHead | undefined;
  readonly trust: Trust;
  /** The issuer whose new entries are reported. */
  readonly iss: string | undefined;
  /** Return after the first successful poll. */
  readonly once: boolean;
  readonly intervalMs: number;
  /** Called before each poll. */
  connect(trust: Trust): Promise<Connection>;
  /** Must not resolve until `event` has been delivered. */
  onEvent(event: MonitorEvent): Promise<void>;
  onRetry(error: BeforehandError): void;
}

/** With `once`: enough retries for a smaller head to be dated later than the saved head, which proves a rollback. */
const MAX_ONCE_RETRIES = 3;
const ONCE_RETRY_DELAY_MS = 1000;

/**
 * Polls a log until it forks or, with `options.once`, until one poll succeeds. Retries outages, and throws other errors.
 * An entry is delivered before the head that covers it is saved, so the process may be killed at any point.
 */
export async function monitorLog(options: MonitorOptions): Promise<void> {
  const { once, intervalMs } = options;
  let { savedHead } = options;
  let retryCount = 0;
  while (true) {
    try {
      savedHead = await runPoll(savedHead, options);
      if (!savedHead || once) return;
    } catch (caught) {
      const error = toBeforehandError(caught);
      const { code, retryAfter } = error;
      const isOutage = ERRORS[code].exit === EXIT.error && code !== "storage" && code !== "unauthorized";
      if (!isOutage || (once && (!retryAfter || ++retryCount > MAX_ONCE_RETRIES))) throw error;
      options.onRetry(error);
    }
    await sleep(once ? ONCE_RETRY_DELAY_MS : intervalMs);
  }
}

/** Returns the head that the next poll must extend, or `undefined` after a fork. */
async function runPoll(
  savedHead: VerifiedHead | undefined,
  options: MonitorOptions,
): Promise<VerifiedHead | undefined> {
  const { store, iss, once, onEvent } = options;
  const connection = await connectToMonitoredLog(savedHead, options);
  if (!savedHead) {
    const head = await fetchCurrentHead(connection);
    await store.saveHead(head);
    await onEvent({ type: "started", head });
    return head;
  }
  const result = await pollLog(connection, savedHead, iss);
  if ("fork" in result) {
    await onEvent({ type: "fork", fork: result.fork, evidencePath: await store.saveEvidence(result.fork) });
    return undefined;
  }
  const { head, receiptTime, entries } = result;
  for await (const entry of entries) await onEvent({ type: "entry", entry });
  if (receiptTime && isFutureTime(receiptTime)) {
    await onEvent({ type: "future-receipt", index: head.size - 1, time: receiptTime });
  }
  // Of two heads of equal size, the earlier is the stronger evidence of a rollback.
  const hasGrown = head.size > savedHead.size;
  if (hasGrown) await store.saveHead(head);
  if (once || (hasGrown && iss === undefined)) await onEvent({ type: "consistent", head });
  return hasGrown ? head : savedHead;
}

/** Adds the key history of `savedHead` to the trust, so that the service cannot revert a key change. */
async function connectToMonitoredLog(
  savedHead: VerifiedHead | undefined,
  { trust, connect }: MonitorOptions,
): Promise<Connection> {
  const connection = await connect(savedHead ? addTrustedService(trust, savedHead.service) : trust);
  const [actual, expected] = [connection.service.fingerprint, savedHead?.service.fingerprint];
  if (!expected || actual === expected) return connection;
  throw new BeforehandError(
    "untrusted",
    `${connection.client.url} has the fingerprint ${actual}, but this watch is of ${expected}`,
  );
}
