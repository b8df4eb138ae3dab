import type { History, Registered } from "../../src/core/scitt/history.ts";
import type { Witnessed } from "../../src/core/scitt/witnessed.ts";
import { formatCount, formatDisplayTime } from "../../src/util/text.ts";
import { type Chain, getRevisionChanges } from "./chain/chain.ts";
import type { Related } from "./chain/related.ts";
import { formatPosition, type Revision } from "./chain/revision.ts";
import { formatAbbreviatedList } from "./findings.ts";
import { describeChange } from "./manifest/diff.ts";
import type { Manifest } from "./manifest/manifest.ts";
import type { Verdict } from "./verify/verdict.ts";
import type { VerifiedClaim } from "./verify/verify.ts";

// Text that the CLI and the web pages share. The profile restricts what may be claimed, so each phrase is defined once.

export const NO_CHANGES = "only the link and date changed";
export const RELATED_NOT_CHECKED = "other claims not checked";

export function formatCriteria({ metric, comparator, threshold }: Manifest): string {
  return `${metric} ${comparator} ${threshold}`;
}

const COMPARATOR_WORDS = { ">=": "at least", ">": "more than", "<=": "at most", "<": "less than", "==": "equal to" };

/** Returns a sentence such as "accuracy must be at least 0.85". */
export function describeCriteria({ metric, comparator, threshold, tolerance }: Manifest): string {
  const margin = comparator === "==" ? `, differing by less than ${tolerance}` : "";
  return `${metric} must be ${COMPARATOR_WORDS[comparator]} ${threshold}${margin}`;
}

export function formatVerdict({ metric, comparator, threshold }: Manifest, { observed, passed }: Verdict): string {
  return `${metric} ${observed} ${passed ? "" : "is not "}${comparator} ${threshold}`;
}

export function formatTimeBound({ inclusion: { time } }: Registered): string {
  return time ? `no later than ${formatDisplayTime(time)}` : "at a time that the receipt does not give";
}

export function formatRegistrationBound(registered: Registered): string {
  return `${formatTimeBound(registered)}, ${formatPosition(registered)}`;
}

/** A sealed revision that was later published has two times: its registration and its publication. */
export function listRegistrationFacts({ first, published }: Revision): [label: string, text: string][] {
  if (first === published) return [["registered", formatRegistrationBound(first)]];
  const commitment: [string, string] = ["registered", `${formatRegistrationBound(first)}, as a sealed commitment`];
  return published ? [commitment, ["published", formatRegistrationBound(published)]] : [commitment];
}

export function formatWitnessed({ required, witnesses, noLaterThan }: Witnessed): string {
  if (!noLaterThan) return "by no trusted witness, so the time is the service's own word";
  const witnessCount = formatCount(Math.max(required, 1), "trusted witness", "trusted witnesses");
  return `no later than ${formatDisplayTime(noLaterThan)}, by ${witnessCount} (${witnesses.length} cosigned, ${required} required)`;
}

export function formatHistoryAsOf({ asOf }: History): string {
  return `complete as of entry ${asOf.size - 1}, ${formatDisplayTime(asOf.time)}`;
}

/** Describes the position of a verified revision in its history. */
export function formatRevisionPosition({ revision, chain: { revisions, operative }, history }: VerifiedClaim): string {
  if (!history) return "later revisions not checked";
  const position = operative
    ? `revision ${revisions.indexOf(revision) + 1} of ${revisions.length}${operative === revision ? " (operative)" : ""}`
    : "no operative revision";
  return `${position}, ${formatHistoryAsOf(history)}`;
}

/** Returns a summary such as "2 revisions" or "3 commitments, 1 disclosed". */
export function formatRevisionCounts({ revisions }: Chain): string {
  const commitments = revisions.filter(({ first }) => first.criteria.mode === "hash-only");
  const publicCount = revisions.length - commitments.length;
  const disclosed = commitments.filter(({ manifest }) => manifest).length;
  if (commitments.length === 0) return formatCount(publicCount, "revision");
  const sealed = `${formatCount(commitments.length, "commitment")}, ${disclosed} disclosed`;
  return publicCount > 0 ? `${formatCount(publicCount, "public revision")} and ${sealed}` : sealed;
}

export function formatRevisionChanges(revision: Revision): string | undefined {
  const changes = getRevisionChanges(revision);
  return changes && (formatAbbreviatedList(changes.map(describeChange)) || NO_CHANGES);
}

/** Returns a summary such as "12 other claims: 3 on this dataset or model, 1 sealed". */
export function formatRelatedCounts({ claims, sealed, total }: Related): string {
  if (total === 0) return "no other claim";
  return `${formatCount(total, "other claim")}: ${claims.length} on this dataset or model, ${sealed} sealed`;
}

/** Returns the latest time at which stored evidence is known to be current, for the first line of a verdict. */
export function formatEvidenceDate({ history, chain }: VerifiedClaim): string | undefined {
  if (history) return history.current ? undefined : `as of ${formatDisplayTime(history.asOf.time)}`;
  const latest = chain.revisions
    .flatMap(({ entries }) => entries)
    .reduce((max, { inclusion }) => Math.max(max, inclusion.time?.getTime() ?? 0), 0);
  return `as of ${latest > 0 ? formatDisplayTime(new Date(latest)) : "its registration"}`;
}

/** Describes what the evidence for this revision cannot prove. */
export function describeUnproven({ manifest }: Pick<Revision, "manifest">): string {
  const sealedPrefix = manifest ? "" : "that any manifest matches this commitment, ";
  return `${sealedPrefix}when the evaluation ran, or that its result is correct`;
}
