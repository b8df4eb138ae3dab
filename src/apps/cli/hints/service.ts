import type { Hints } from "./types.ts";

/** Hints for errors from src/service/{log,http,witness}. */
export const SERVICE_HINTS: Hints = {
  "missing-service-key": () => "to replace it, run `beforehand policy replace-service-keys` (see docs/keys.md)",
  "unconfirmed-clock": () => "to confirm it, pass --confirm-clock",
};
