import { BeforehandError } from "../../../src/util/errors.ts";

const ERROR_CODE_BY_PG_CODE = {
  PG_INVALID_SIGNATURE: "bad-signature",
  PG_ISSUER_MISMATCH: "untrusted",
  PG_ISSUER_UNKNOWN: "untrusted",
} as const;

/** A verification failure for which the standard has a name (§1.2, V-10). */
export class PregenVerificationError extends BeforehandError {
  readonly pgCode: keyof typeof ERROR_CODE_BY_PG_CODE;

  constructor(pgCode: keyof typeof ERROR_CODE_BY_PG_CODE, cause: string) {
    super(ERROR_CODE_BY_PG_CODE[pgCode], `${pgCode}: ${cause}`);
    this.pgCode = pgCode;
  }
}

/** A policy check that fails although every signature is valid. */
export interface Finding {
  readonly code: "not-current" | "unsupported-allow" | "not-own-act" | "not-anchored" | "dated-after-recording";
  readonly detail: string;
}
