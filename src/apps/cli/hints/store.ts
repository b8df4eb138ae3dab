import type { Hints } from "./types.ts";

const ACCEPT_LOSS_HINT = "or abandon the later entries with `beforehand restore --accept-loss`";

/** Hints for errors from src/service/{store,audit,admin}. */
export const STORE_HINTS: Hints = {
  "database-is-backup": () => `update it with \`beforehand restore --mirror DIR\`, ${ACCEPT_LOSS_HINT}`,
  "database-is-mirror": () => `update a backup from it with \`beforehand restore --mirror DIR\`, ${ACCEPT_LOSS_HINT}`,
};
