/** PRML's exit codes (PRML §5). The command line uses no others. */
export const EXIT = { ok: 0, error: 1, usage: 2, evidence: 3, criteriaNotMet: 10, finding: 11 } as const;

/** Every error code, with its HTTP status, problem title (RFC 10103) and exit code. */
export const ERRORS = {
  usage: { status: 400, title: "Malformed request", exit: EXIT.usage },
  "invalid-manifest": { status: 400, title: "Rejected", exit: EXIT.usage },
  "too-large": { status: 413, title: "Content Too Large", exit: EXIT.usage },
  "headers-too-large": { status: 431, title: "Request Header Fields Too Large", exit: EXIT.usage },
  "unsupported-media-type": { status: 415, title: "Unsupported Media Type", exit: EXIT.usage },

  malformed: { status: 400, title: "Malformed request", exit: EXIT.evidence },
  "bad-algorithm": { status: 400, title: "Bad Signature Algorithm", exit: EXIT.evidence },
  "payload-missing": { status: 400, title: "Payload Missing", exit: EXIT.evidence },
  "bad-key": { status: 400, title: "Rejected", exit: EXIT.evidence },
  "bad-signature": { status: 400, title: "Rejected", exit: EXIT.evidence },
  "bad-proof": { status: 400, title: "Rejected", exit: EXIT.evidence },
  "off-profile": { status: 400, title: "Rejected", exit: EXIT.evidence },
  compromised: { status: 400, title: "Rejected", exit: EXIT.evidence },
  untrusted: { status: 400, title: "Rejected", exit: EXIT.evidence },

  rejected: { status: 400, title: "Rejected", exit: EXIT.error },
  unauthorized: { status: 401, title: "Unauthorized", exit: EXIT.error },
  "too-slow": { status: 408, title: "Request Timeout", exit: EXIT.error },
  "not-found": { status: 404, title: "Not Found", exit: EXIT.error },
  "no-such-key": { status: 404, title: "No such key", exit: EXIT.error },
  "rate-limited": { status: 429, title: "Too Many Requests", exit: EXIT.error },
  unavailable: { status: 503, title: "Service Unavailable", exit: EXIT.error },
  storage: { status: 503, title: "Service Unavailable", exit: EXIT.error },
  internal: { status: 500, title: "Internal Server Error", exit: EXIT.error },
} as const;

export type ErrorCode = keyof typeof ERRORS;

/** A cause that is more specific than an error's code, for an application that can suggest a remedy in its own terms. */
export interface ErrorReason {
  readonly kind: string;
  readonly [parameter: string]: string | number | undefined;
}

export interface BeforehandErrorOptions extends ErrorOptions {
  readonly retryAfter?: number | undefined;
  readonly reason?: ErrorReason | undefined;
}

/** The base class of every expected error. Programs branch on `code`; `message` is human-readable. */
export class BeforehandError extends Error {
  override readonly name: string = "BeforehandError";
  readonly code: ErrorCode;
  /** Seconds after which the same request may succeed. */
  readonly retryAfter: number | undefined;
  readonly reason: ErrorReason | undefined;

  constructor(code: ErrorCode, message: string, options: BeforehandErrorOptions = {}) {
    super(message, options);
    this.code = code;
    this.retryAfter = options.retryAfter;
    this.reason = options.reason;
  }
}

/** The evidence could be neither verified nor refuted. `message` states the cause and what the user can do. */
export class InconclusiveError extends BeforehandError {}

/** Returns `error` if it is a `BeforehandError`; rethrows any other value. */
export function toBeforehandError(error: unknown): BeforehandError {
  if (error instanceof BeforehandError) return error;
  throw error;
}

/** Returns the result of `read`, or `undefined` if it throws a `BeforehandError`. Rethrows any other value. */
export function tryOrUndefined<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    toBeforehandError(error);
    return undefined;
  }
}

/** Returns the first fulfilled `attempt`, in the order of `candidates`. Otherwise throws the `selectError` of them all. */
export async function findFirstValid<Candidate, Result>(
  candidates: readonly Candidate[],
  attempt: (candidate: Candidate) => Result | Promise<Result>,
): Promise<Result> {
  const errors: BeforehandError[] = [];
  for (const candidate of candidates) {
    try {
      return await attempt(candidate);
    } catch (error) {
      errors.push(toBeforehandError(error));
    }
  }
  throw selectError(errors);
}

/**
 * The error to report when every alternative has failed. A refutation precedes any `InconclusiveError`, so that adding
 * an unverifiable receipt cannot mask a trusted service's failing one. Ties go to the first.
 */
export function selectError(errors: readonly BeforehandError[]): BeforehandError | undefined {
  const getRank = (error: BeforehandError): number =>
    (error instanceof InconclusiveError ? 3 : 0) +
    (error.code === "untrusted" ? 2 : error.code === "malformed" ? 1 : 0);
  return errors.toSorted((a, b) => getRank(a) - getRank(b))[0];
}

/** Returns the result of a single-item batch, or throws it if it is an error. */
export function unwrapSingleResult<T>(outcomes: readonly (T | BeforehandError)[]): T {
  if (outcomes[0] instanceof BeforehandError) throw outcomes[0];
  return outcomes[0] as T;
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Returns a `usage` error with `message` and, if given, the machine-readable `reason`. */
export function createUsageError(message: string, reason?: ErrorReason): BeforehandError {
  return new BeforehandError("usage", message, { reason });
}
