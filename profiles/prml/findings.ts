/** Each finding can occur while every signature and proof is valid, and makes a command exit 11. */
export type FindingCode =
  | "several-roots"
  | "fork"
  | "missing-predecessor"
  | "link-unknown"
  | "link-mismatch"
  | "cycle"
  | "reversed-order"
  | "created-after-registration"
  | "off-profile-entry"
  | "compromised-key"
  | "superseded"
  | "wrong-dataset"
  | "wrong-model"
  | "wrong-seed"
  | "wrong-sample-count"
  | "run-before-registration"
  | "inconsistent-results"
  | "partial-run"
  | "unfinished-run";

export interface Finding {
  readonly code: FindingCode;
  readonly detail: string;
}

/** Returns a prefix of `digest` that is long enough to distinguish the revisions of a claim. */
export function abbreviateDigest(digest: string): string {
  return `${digest.slice(0, 12)}…`;
}

const MAX_LISTED = 5;

/** Formats `items` as "a, b and 7 more". */
export function formatAbbreviatedList(items: readonly string[]): string {
  const shown =
    items.length > MAX_LISTED ? [...items.slice(0, MAX_LISTED), `${items.length - MAX_LISTED} more`] : [...items];
  const last = shown.pop() ?? "";
  return shown.length > 0 ? `${shown.join(", ")} and ${last}` : last;
}
