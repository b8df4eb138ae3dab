import { formatRfc3339 } from "../../../src/util/text.ts";
import { abbreviateDigest, type Finding, formatAbbreviatedList } from "../findings.ts";
import { formatPosition, formatRevision, type Revision } from "./revision.ts";

// Detects inconsistencies between the issuer's links and the log. They are reported, never resolved.

type LinkOrder = "agrees" | "reversed" | "unclaimed" | "unknown";

/** Compares one link with log order, which the profile allows only if the issuer claims the sequencing requirement. */
export function getLinkOrder({ first, predecessor }: Revision, assumeSequencing: boolean): LinkOrder {
  if (!first.criteria.claimsSequencing && !assumeSequencing) return "unclaimed";
  const [earlier, later] = [predecessor?.first.inclusion.index, first.inclusion.index];
  if (earlier === undefined || later === undefined) return "unknown";
  return earlier < later ? "agrees" : "reversed";
}

export function findMultipleRoots(revisions: readonly Revision[]): Finding[] {
  const roots = revisions.filter(({ manifest, priorHash }) => manifest && priorHash === undefined);
  if (roots.length < 2) return [];
  return [
    {
      code: "several-roots",
      detail: `${roots.length} revisions amend nothing: ${formatAbbreviatedList(roots.map(formatRevision))}`,
    },
  ];
}

export function findForks(revisions: readonly Revision[]): Finding[] {
  const amendments = revisions.filter(({ priorHash }) => priorHash !== undefined);
  return [...Map.groupBy(amendments, ({ priorHash }) => priorHash as string)]
    .filter(([, siblings]) => siblings.length > 1)
    .map(([prior, siblings]) => ({
      code: "fork",
      detail: `${formatAbbreviatedList(siblings.map(formatRevision))} each amend ${abbreviateDigest(prior)}`,
    }));
}

export function findMissingPredecessors(revisions: readonly Revision[]): Finding[] {
  return revisions
    .filter(({ priorHash, predecessor }) => priorHash !== undefined && !predecessor)
    .map((revision) => ({
      code: "missing-predecessor",
      detail: `${formatRevision(revision)} amends ${revision.priorHash}, which the history does not contain`,
    }));
}

/**
 * Returns the sealed revisions whose position in the chain is unknown. A sole root is positioned by its successor's
 * link; if there is a second root, it could amend any revision of that chain.
 */
export function findUnlinkedRevisions(revisions: readonly Revision[]): Revision[] {
  const roots = revisions.filter(({ predecessor }) => !predecessor);
  return roots.filter(
    ({ manifest, priorHash, successors }) =>
      !manifest && priorHash === undefined && (successors.length === 0 || roots.length > 1),
  );
}

export function createUnknownLinkFinding(revision: Revision): Finding {
  const detail = `link unknown: ${formatRevision(revision)} is an undisclosed commitment that no link accounts for`;
  return { code: "link-unknown", detail };
}

export function findLinkMismatches(revision: Revision): Finding[] {
  const { entries, manifest, priorHash } = revision;
  const source = manifest ? "its manifest" : "an earlier header";
  const other =
    priorHash === undefined ? `${source} amends nothing` : `${source} amends ${abbreviateDigest(priorHash)}`;
  return entries
    .filter(({ criteria }) => criteria.priorHash !== undefined && criteria.priorHash !== priorHash)
    .map((entry) => ({
      code: "link-mismatch",
      detail: `the header of ${formatPosition(entry)} says that ${abbreviateDigest(revision.digest)} amends ${abbreviateDigest(entry.criteria.priorHash as string)}, but ${other}`,
    }));
}

/** Manifest links cannot form a cycle, but header links can. A revision that no root reaches is in or after a cycle. */
export function findCycles(revisions: readonly Revision[]): Finding[] {
  const reached = new Set(revisions.filter(({ predecessor }) => !predecessor));
  for (const { successors } of reached) for (const successor of successors) reached.add(successor);
  const unreachable = revisions.filter((revision) => !reached.has(revision));
  if (unreachable.length === 0) return [];
  return [
    { code: "cycle", detail: `the links of ${formatAbbreviatedList(unreachable.map(formatRevision))} form a cycle` },
  ];
}

export function createReversedLinkFinding(revision: Revision): Finding {
  const detail = `${formatRevision(revision)} amends ${formatRevision(revision.predecessor as Revision)}, but the log has it earlier`;
  return { code: "reversed-order", detail };
}

export function checkCreationTime(revision: Revision): Finding[] {
  const { manifest, first } = revision;
  const { time } = first.inclusion;
  if (!manifest || !time || manifest.createdAtMs <= time.getTime()) return [];
  const detail = `${formatRevision(revision)} says it was created at ${manifest.createdAt}, but was registered no later than ${formatRfc3339(time)}`;
  return [{ code: "created-after-registration", detail }];
}

/** PRML orders a chain by `created_at`. The issuer sets that value, so a conflict with link order is only a note. */
export function getDateOrderNotes(revision: Revision): string[] {
  const [manifest, earlier] = [revision.manifest, revision.predecessor?.manifest];
  if (!manifest || !earlier || manifest.createdAtMs > earlier.createdAtMs) return [];
  return [`the created_at of ${formatRevision(revision)} is not later than that of the revision which it amends`];
}

/** Returns a note if `revision` precedes the compromise of its key, and a finding otherwise. */
export function checkKeyCompromise(revision: Revision): { findings: Finding[]; notes: string[] } {
  const { index = 0, compromise } = revision.first.inclusion;
  if (!compromise) return { findings: [], notes: [] };
  const order = index < compromise.since ? "before" : "after";
  const detail = `${formatRevision(revision)} is ${order} the compromise of its key, which the notice in entry ${compromise.notice} dates from entry ${compromise.since}`;
  return order === "before"
    ? { findings: [], notes: [detail] }
    : { findings: [{ code: "compromised-key", detail }], notes: [] };
}
