import { BeforehandError } from "../../../src/util/errors.ts";
import { TEST_SERIAL_FLOOR } from "../format/code.ts";
import { type Counters, getConfig, SINGLETON_ID } from "./state/records.ts";
import type { Transaction } from "./state/transaction.ts";

// A PG code must never denote a second subject (§6.3), but a restored counter does not include the serials issued
// after its backup. Only the clock is unaffected by data loss, so it bounds the counter: no serial exceeds the number of
// seconds since SERIAL_EPOCH, and after a loss the counter skips to that bound. Serials then stay below those that are
// reserved for tests until 2054.

/** 2026-01-01T00:00:00Z. A counter that began at 1 is thus over 30 million below its bound. Part of the stored format. */
const SERIAL_EPOCH = 1_767_225_600;

export async function allocateSerial(tx: Transaction): Promise<number> {
  const counters = (await tx.get("counters", SINGLETON_ID)) as Counters;
  const serial = counters.next_serial;
  const retryAfter = counters.serials_follow_clock ? serial - (await getMaxSerial(tx)) : 0;
  if (retryAfter > 0) {
    const message = `after a restore, serial allocation is limited to one per second; retry in ${retryAfter} s`;
    throw new BeforehandError("unavailable", message, { retryAfter });
  }
  tx.put("counters", SINGLETON_ID, { ...counters, next_serial: serial + 1 });
  return serial;
}

/** Moves the counter past every serial that any copy of this registry can have issued by now. */
export async function skipLostSerials(tx: Transaction): Promise<number> {
  const counters = (await tx.get("counters", SINGLETON_ID)) as Counters;
  const next_serial = Math.max(counters.next_serial, (await getMaxSerial(tx)) + 1);
  return tx.put("counters", SINGLETON_ID, { ...counters, next_serial, serials_follow_clock: true }).next_serial;
}

async function getMaxSerial(tx: Transaction): Promise<number> {
  return ((await getConfig(tx)).sandbox ? TEST_SERIAL_FLOOR : 0) + tx.now - SERIAL_EPOCH;
}
