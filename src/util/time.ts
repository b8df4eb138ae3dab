/** The last time that RFC 3339 can represent, in epoch seconds. */
export const END_OF_YEAR_9999 = 253_402_300_799;

/** Resolves after `milliseconds`. With no argument, it only yields to the event loop. */
export function sleep(milliseconds?: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Returns a function whose concurrent calls share one execution of `work`. */
export function createSingleFlight<T>(work: () => Promise<T>): () => Promise<T> {
  let running: Promise<T> | undefined;
  return () =>
    (running ??= work().finally(() => {
      running = undefined;
    }));
}

// Temporal is missing from workerd and from some browsers, so portable code parses RFC 3339 here.
const DATE_TIME =
  /^(\d{4})-(\d\d)-(\d\d)T([01]\d|2[0-3]):([0-5]\d):([0-5]\d|60)(?:\.(\d+))?(?:Z|([-+])([01]\d|2[0-3]):([0-5]\d))$/i;

const MINUTES_PER_DAY = 1440;

/** An RFC 3339 date-time in epoch milliseconds, rounded up so that it is never earlier than written. */
export function parseDateTime(text: string): number | undefined {
  const match = DATE_TIME.exec(text);
  if (match === null) return undefined;
  const [, year, month, day, hour, minute, second, fraction, sign, offsetHour = "0", offsetMinute = "0"] = match;

  // Date rolls 30 February over into March.
  const midnight = new Date(0);
  midnight.setUTCFullYear(Number(year), Number(month) - 1, Number(day));
  if (midnight.getUTCMonth() !== Number(month) - 1) return undefined;

  const offset = (sign === "-" ? -1 : 1) * (Number(offsetHour) * 60 + Number(offsetMinute));
  const minutes = Number(hour) * 60 + Number(minute) - offset;
  // A leap second can only end a UTC day (RFC 3339 §5.7).
  if (second === "60" && (minutes + 1) % MINUTES_PER_DAY !== 0) return undefined;
  return midnight.getTime() + (minutes * 60 + Number(second)) * 1000 + (fraction ? parseMilliseconds(fraction) : 0);
}

function parseMilliseconds(fraction: string): number {
  return Number(fraction.slice(0, 3).padEnd(3, "0")) + (/[1-9]/.test(fraction.slice(3)) ? 1 : 0);
}
