import { BeforehandError } from "../../util/errors.ts";
import { formatRfc3339 } from "../../util/text.ts";
import { END_OF_YEAR_9999 } from "../../util/time.ts";
import { Float, Tagged } from "../cose/cbor.ts";
import { CLAIM } from "../cose/labels.ts";
import { getCwtClaim, type Sign1 } from "../cose/sign1.ts";

// The CWT time claims of a protected header: iat, exp and nbf (RFC 8392 §3.1, RFC 9597).

const EPOCH_TIME_TAG = 1;
/** RFC 7519 §4.1.5 allows a leeway. Without one, a slow clock would reject a receipt that was just issued. */
const NBF_LEEWAY_SECONDS = 60;

/** The `iat` claim, rounded up to a whole second so that it stays an upper bound. */
export function getIssuedAt(message: Sign1): Date | undefined {
  const seconds = readNumericDate(message, CLAIM.iat);
  if (seconds === undefined) return undefined;
  if (!(seconds >= 0 && seconds <= END_OF_YEAR_9999)) {
    throw new BeforehandError("malformed", "iat is not a number of seconds since 1970");
  }
  return new Date(Math.ceil(seconds) * 1000);
}

/** Why the current time is outside the validity period of `message`, as a predicate such as "expired at …". */
export function findValidityViolation(message: Sign1): string | undefined {
  const now = Date.now() / 1000;
  const exp = readNumericDate(message, CLAIM.exp) ?? Number.POSITIVE_INFINITY;
  const nbf = readNumericDate(message, CLAIM.nbf) ?? Number.NEGATIVE_INFINITY;
  if (Number.isNaN(exp) || Number.isNaN(nbf)) return "has an exp or nbf that is not a number of seconds since 1970";
  if (now >= exp) return `expired at ${formatSeconds(exp)} (exp)`;
  return now + NBF_LEEWAY_SECONDS < nbf ? `is not valid before ${formatSeconds(nbf)} (nbf)` : undefined;
}

/** Returns NaN for a claim of another type. RFC 8392 §2 omits tag 1, but some signers write it. */
function readNumericDate(message: Sign1, label: number): number | undefined {
  const claim = getCwtClaim(message, label);
  if (claim === undefined) return undefined;
  const value = claim instanceof Tagged && claim.tag === EPOCH_TIME_TAG ? claim.value : claim;
  if (value instanceof Float) return value.value;
  return typeof value === "number" || typeof value === "bigint" ? Number(value) : Number.NaN;
}

function formatSeconds(seconds: number): string {
  return formatRfc3339(new Date(1000 * Math.min(Math.max(seconds, 0), END_OF_YEAR_9999)));
}

/** How far a service's clock may be from the local one. */
export const MAX_CLOCK_SKEW_MS: number = 5 * 60_000;

/** Returns whether `time` is later than `now` by more than clock skew explains. */
export function isFutureTime(time: Date | undefined, now: Date = new Date()): boolean {
  return time !== undefined && time.getTime() > now.getTime() + MAX_CLOCK_SKEW_MS;
}

/**
 * Returns a note about `subject` if `time` is in the future, and otherwise none. It is not a verification failure:
 * "registered no later than" stays true, and the local clock may be the wrong one.
 */
export function describeFutureTime(subject: string, time: Date | undefined, now: Date = new Date()): string[] {
  if (!time || !isFutureTime(time, now)) return [];
  return [
    `${subject} is dated in the future: ${formatRfc3339(time)}, but the local clock reads ${formatRfc3339(now)}; the service's clock was ahead, or the local clock is behind`,
  ];
}
