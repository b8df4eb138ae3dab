import { BeforehandError, type ErrorReason, getErrorMessage } from "../../../util/errors.ts";
import { CORE_HINTS } from "./core.ts";
import { GENERAL_HINTS } from "./general.ts";
import { PREGEN_HINTS } from "./pregen.ts";
import { PRML_HINTS } from "./prml.ts";
import { SERVICE_HINTS } from "./service.ts";
import { STORE_HINTS } from "./store.ts";
import type { Hints } from "./types.ts";

const HINTS: Hints = {
  ...CORE_HINTS,
  ...SERVICE_HINTS,
  ...STORE_HINTS,
  ...GENERAL_HINTS,
  ...PRML_HINTS,
  ...PREGEN_HINTS,
};

/** Returns `message`, followed by the command-line remedy for `reason` if there is one. */
export function appendHint(message: string, reason: ErrorReason | undefined): string {
  const hint = reason && HINTS[reason.kind]?.(reason);
  return hint ? `${message}; ${hint}` : message;
}

/** Returns the message of `error`, followed by the command-line remedy for its reason if there is one. */
export function formatErrorMessage(error: unknown): string {
  return appendHint(getErrorMessage(error), error instanceof BeforehandError ? error.reason : undefined);
}
