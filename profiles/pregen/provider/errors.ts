import { BeforehandError, getErrorMessage } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import type { Decision } from "../format/decision.ts";
import { type Disposition, getReason } from "../format/reasons.ts";
import type { SignedReceipt } from "../format/receipt.ts";
import type { VerifiedDecision } from "../verify/decision.ts";

/** Thrown for a verified decision that is not an allow (P-5). */
export class NotAllowed extends BeforehandError {
  readonly decision: Decision;
  readonly disposition: Disposition;
  /** Whether the refusal is final: no retry or changed request will be allowed. */
  readonly hard: boolean;

  constructor({ decision, disposition, hard }: VerifiedDecision) {
    const { meaning } = getReason(decision.reason ?? "");
    super("rejected", `the registry's decision is ${disposition}, ${quote(decision.reason)}: ${meaning}`);
    this.decision = decision;
    this.disposition = disposition;
    this.hard = hard;
  }
}

/**
 * Thrown when an output was generated but its receipt was not recorded. Release the output once
 * `provider.file(receipt)` succeeds.
 */
export class ReceiptNotFiled extends BeforehandError {
  readonly output: Uint8Array | string;
  readonly decision: Decision;
  readonly receipt: SignedReceipt;

  constructor(cause: BeforehandError, result: Pick<ReceiptNotFiled, "output" | "decision" | "receipt">) {
    super(cause.code, `the receipt is not filed: ${getErrorMessage(cause)}`, {
      cause,
      retryAfter: cause.retryAfter,
      reason: cause.reason,
    });
    this.output = result.output;
    this.decision = result.decision;
    this.receipt = result.receipt;
  }
}
