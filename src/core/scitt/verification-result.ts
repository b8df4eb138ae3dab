// The result format that every profile's verifier shares: seven numbered steps, findings, notes and an exit code.

import {
  BeforehandError,
  ERRORS,
  type ErrorReason,
  EXIT,
  InconclusiveError,
  toBeforehandError,
} from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { Statement } from "./statement.ts";

const STEP_NAMES = ["receipt", "mode", "subject", "canonical form", "digest", "chain order", "time"] as const;

export interface StepResult {
  readonly outcome: "ok" | "failed" | "not-checked";
  readonly detail: string;
}

export interface Step extends StepResult {
  /** From 1 to 7. */
  readonly step: number;
  readonly name: string;
}

export interface VerificationResult<FindingCode extends string = string> {
  /** Always seven steps. */
  readonly steps: readonly Step[];
  /** Why the evidence could be neither verified nor refuted. `exit` is then 3. */
  readonly inconclusive?: string | undefined;
  /** The `reason` of the error that stopped the verification, if it has one. */
  readonly reason?: ErrorReason | undefined;
  /** Problems that valid evidence reveals. Any finding makes `exit` 11. */
  readonly findings: readonly { readonly code: FindingCode; readonly detail: string }[];
  /** Remarks that do not affect `exit`. */
  readonly notes: readonly string[];
  /** 0 only if the evidence is valid and there is no finding. */
  readonly exit: number;
}

/** The result for evidence that is invalid or could not be checked. It has no verified claim. */
export type FailedVerification = VerificationResult<never> & { readonly claim: undefined };

export const passStep = (detail: string): StepResult => ({ outcome: "ok", detail });
export const failStep = (detail: string): StepResult => ({ outcome: "failed", detail });
export const skipStep = (detail: string): StepResult => ({ outcome: "not-checked", detail });

/** Assigns each of `results` its step number and name, and marks the remaining steps as not checked. */
export function numberSteps(results: readonly StepResult[]): Step[] {
  return STEP_NAMES.map((name, index) => {
    const { outcome, detail } = results[index] ?? skipStep("an earlier step did not pass");
    return { step: index + 1, name, outcome, detail };
  });
}

/** Returns the result of a verification in which the step after `passedSteps` threw `error`. */
export function createFailedVerification(
  error: BeforehandError,
  passedSteps: readonly StepResult[] = [],
): FailedVerification {
  const { message, reason } = error;
  const inconclusive = error instanceof InconclusiveError ? message : undefined;
  const steps = numberSteps([...passedSteps, inconclusive ? skipStep(message) : failStep(message)]);
  return { steps, claim: undefined, inconclusive, reason, findings: [], notes: [], exit: EXIT.evidence };
}

/** Calls `createFailedVerification` if `error` is about the evidence (exit code 3); rethrows any other error. */
export function toFailedVerification(error: unknown, passedSteps: readonly StepResult[] = []): FailedVerification {
  const cause = toBeforehandError(error);
  if (ERRORS[cause.code].exit !== EXIT.evidence) throw cause;
  return createFailedVerification(cause, passedSteps);
}

/** Throws `untrusted` if `expectedIssuer` is defined and differs from the statement's `iss`. */
export function checkIssuer({ iss }: Statement, expectedIssuer: string | undefined): void {
  if (expectedIssuer === undefined || iss === expectedIssuer) return;
  throw new BeforehandError("untrusted", `signed by ${quote(iss)}, not by ${quote(expectedIssuer)}`);
}
