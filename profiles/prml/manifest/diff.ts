import { compareByCodePoint } from "../../../src/util/text.ts";
import { formatInline } from "./emit.ts";
import type { Manifest } from "./manifest.ts";
import { SALT_KEY } from "./salt.ts";
import { extendPath, getChild, getChildSegments, type Mapping, type PathSegment, type Value } from "./value.ts";

/** One field's old and new values in canonical form; undefined where the field is absent. */
export interface Change {
  path: string;
  before: string | undefined;
  after: string | undefined;
}

/**
 * Returns the fields that differ between `before` and `after`, in canonical order. It omits `prior_hash`, `created_at`
 * (PRML §6) and the salt: every sealed amendment has a new salt, and printing it would allow a brute-force search for
 * that revision's criteria.
 */
export function diffManifests(before: Manifest, after: Manifest): Change[] {
  return [...diffValues(getCriteria(before), getCriteria(after), "")];
}

/** Formats a change as `threshold 0.9 -> 0.85`. */
export function describeChange({ path, before, after }: Change): string {
  return `${path} ${before ?? "(absent)"} -> ${after ?? "(absent)"}`;
}

function getCriteria({ fields }: Manifest): Mapping {
  const criteria: Mapping = new Map(fields);
  criteria.delete("prior_hash");
  criteria.delete("created_at");
  // Sealing may create `metric_args`, so an empty one equals an absent one.
  const args: Mapping = new Map(fields.get("metric_args") as Mapping | undefined);
  args.delete(SALT_KEY);
  if (args.size === 0) criteria.delete("metric_args");
  else criteria.set("metric_args", args);
  return criteria;
}

/** A non-empty collection has no inline form, so only the changes to its entries are yielded. */
function* diffValues(older: Value | undefined, newer: Value | undefined, path: string): Generator<Change> {
  const before = older === undefined ? undefined : formatInline(older);
  const after = newer === undefined ? undefined : formatInline(newer);
  if (before !== after) yield { path, before, after };
  for (const segment of [...new Set([...getChildSegments(older), ...getChildSegments(newer)])].sort(compareSegments)) {
    yield* diffValues(getChild(older, segment), getChild(newer, segment), extendPath(path, segment));
  }
}

/** Sorts keys by code point. Sequence indexes are already sorted. */
function compareSegments(a: PathSegment, b: PathSegment): number {
  return compareByCodePoint(typeof a === "string" ? a : "", typeof b === "string" ? b : "");
}
