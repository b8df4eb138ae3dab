import type { Hints } from "./types.ts";

/** Hints for errors from profiles/pregen. */
export const PREGEN_HINTS: Hints = {
  "registry-missing": () => "run `beforehand pregen init`, and restart it",
  "subject-key-mismatch": () => "pass that key with --key",
};
