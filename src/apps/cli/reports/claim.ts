import { type Chain, getRevisionChanges } from "../../../../profiles/prml/chain/chain.ts";
import type { Related } from "../../../../profiles/prml/chain/related.ts";
import type { Entry, Revision } from "../../../../profiles/prml/chain/revision.ts";
import type { Finding } from "../../../../profiles/prml/findings.ts";
import { formatCriteria, formatWitnessed, listRegistrationFacts } from "../../../../profiles/prml/format.ts";
import type { Change } from "../../../../profiles/prml/manifest/diff.ts";
import type { History, Registered } from "../../../core/scitt/history.ts";
import { describeFutureTime } from "../../../core/scitt/validity.ts";
import type { Witnessed } from "../../../core/scitt/witnessed.ts";
import { formatRfc3339 } from "../../../util/text.ts";
import { formatRow } from "../output.ts";

// Rows and JSON members that several reports share.

export function serializeRegistrationTime(registered: Registered | undefined): string | null {
  const time = registered?.inclusion.time;
  return time ? formatRfc3339(time) : null;
}

export function formatRegistrationRows(revision: Revision): string[] {
  return listRegistrationFacts(revision).map(([label, text]) => formatRow(label, text));
}

export function serializeAsOf({ asOf }: History): object {
  return { entry: asOf.size - 1, time: formatRfc3339(asOf.time) };
}

const MAX_RELATED_SHOWN = 5;

/** Formats the latest related claims, as the rows that follow "same issuer". */
export function formatRelatedClaims({ claims }: Related): string[] {
  const omittedCount = claims.length - MAX_RELATED_SHOWN;
  return [
    ...claims
      .slice(-MAX_RELATED_SHOWN)
      .map((manifest) => formatRow("", `${manifest.claimId}  ${formatCriteria(manifest)} on ${manifest.dataset.id}`)),
    ...(omittedCount > 0 ? [formatRow("", `and ${omittedCount} earlier, which --json lists`)] : []),
  ];
}

export function serializeRelated({ claims, sealed, total }: Related): object {
  const claimSummaries = claims.map(({ claimId, digest, metric, comparator, threshold, dataset }) => {
    return { sub: claimId, digest, metric, comparator, threshold, dataset };
  });
  return { claims: claimSummaries, sealed, total };
}

export function formatFindingRows(findings: readonly Finding[], notes: readonly string[] = []): string[] {
  return [
    ...findings.map(({ code, detail }) => formatRow("FINDING", `${code}: ${detail}`)),
    ...notes.map((note) => formatRow("note", note)),
  ];
}

export function serializeEntry(entry: Entry): object {
  const { statement, inclusion, criteria } = entry;
  const { digest, mode } = criteria;
  return {
    index: inclusion.index ?? null,
    sub: statement.sub,
    digest,
    mode,
    registeredNoLaterThan: serializeRegistrationTime(entry),
  };
}

export function serializeChanges(changes: readonly Change[] | undefined): object | null {
  return changes?.map(({ path, before = null, after = null }) => ({ path, before, after })) ?? null;
}

export function serializeChain({ revisions, unlinked, operative, chainHash }: Chain): object {
  const getLinkKind = (revision: Revision): string => {
    if (revision.priorHash !== undefined) return "amends";
    return revision.manifest ? "root" : unlinked.has(revision) ? "unknown" : "amended";
  };
  return {
    operative: operative?.digest ?? null,
    chainHash: chainHash ?? null,
    revisions: revisions.map((revision) => ({
      ...serializeEntry(revision.first),
      link: getLinkKind(revision),
      priorHash: revision.priorHash ?? null,
      disclosed: revision.manifest !== undefined,
      publishedNoLaterThan: serializeRegistrationTime(revision.published),
      changes: serializeChanges(getRevisionChanges(revision)),
    })),
  };
}

export function formatWitnessedRows(witnessed: Witnessed): string[] {
  return [formatRow("witnessed", formatWitnessed(witnessed))];
}

/** Returns a report's row for a receipt that is dated in the future, or no row. */
export function formatFutureReceiptRows(time: Date | undefined, subject = "the receipt"): string[] {
  return describeFutureTime(subject, time).map((note) => formatRow("note", note));
}
