import type { Commit } from "../../core/scitt/receipt.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";

/** An audit failure at the entry with index `entry`. */
export class AuditFault extends BeforehandError {
  readonly entry: number;

  constructor(entry: number, cause: string) {
    super("bad-proof", `entry ${entry}: ${cause}`);
    this.entry = entry;
  }
}

/**
 * Converts an admission error for a logged entry to an `AuditFault`. An `unavailable` error is local, and is returned
 * as is.
 */
export function toAuditFault(entry: number, error: unknown): BeforehandError {
  const cause = toBeforehandError(error);
  return cause instanceof AuditFault || cause.code === "unavailable" ? cause : new AuditFault(entry, cause.message);
}

/** Returns the error for database corruption that belongs to no single entry. */
export function createCorruptionError(cause: string, options?: ErrorOptions): BeforehandError {
  return new BeforehandError("bad-proof", `the database is damaged: ${cause}`, options);
}

/** Returns the `AuditFault` for an invalid commit, at the index of its first entry. */
export function createCommitFault({ first, size }: Commit, cause: string): AuditFault {
  return new AuditFault(first, `the commit of entries ${first} to ${size - 1} is invalid: ${cause}`);
}
