import type { ErrorReason } from "../../../util/errors.ts";

/** For each `ErrorReason.kind`, the remedy in terms of commands and options. */
export type Hints = Readonly<Record<string, (reason: ErrorReason) => string>>;
