import type { Registered } from "../../../src/core/scitt/history.ts";
import { toBeforehandError } from "../../../src/util/errors.ts";
import { abbreviateDigest, type Finding } from "../findings.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { type Criteria, mayBePrml, readCriteria } from "../statement.ts";

/** A registered statement, and what it makes public. */
export interface Entry extends Registered {
  readonly criteria: Criteria;
}

/** One version of a claim's criteria. Its position is that of the first registration of its digest. */
export interface Revision {
  readonly digest: string;
  /** Every statement of this digest, earliest first. */
  readonly entries: readonly Entry[];
  readonly first: Entry;
  /** The earliest statement that contains the manifest. If that is not `first`, it reveals a sealed revision. */
  readonly published: Entry | undefined;
  /** From the log or a private disclosure. Undefined for an undisclosed sealed revision. */
  readonly manifest: Manifest | undefined;
  /** The manifest's `prior_hash`, or the header's if the manifest is unavailable. */
  readonly priorHash: string | undefined;
  readonly predecessor: Revision | undefined;
  readonly successors: readonly Revision[];
}

type MutableRevision = { -readonly [Key in keyof Revision]: Revision[Key] } & {
  entries: Entry[];
  successors: Revision[];
};

/** Groups one claim's statements into revisions, in log order, and links predecessors and successors. */
export function collectRevisions(
  statements: readonly Registered[],
  disclosures: readonly Manifest[],
): { revisions: Map<string, Revision>; unreadable: Finding[] } {
  const disclosed = new Map(disclosures.map((manifest) => [manifest.digest, manifest]));
  const { entries, unreadable } = readEntries(statements);
  const revisions = new Map<string, MutableRevision>();
  for (const entry of entries) {
    const { digest, manifest, priorHash } = entry.criteria;
    const revision = revisions.get(digest) ?? createRevision(entry, disclosed.get(digest));
    revisions.set(digest, revision);
    revision.entries.push(entry);
    if (manifest) revision.published ??= entry;
    revision.manifest ??= manifest;
    revision.priorHash = revision.manifest ? revision.manifest.priorHash : (revision.priorHash ?? priorHash);
  }
  for (const revision of revisions.values()) {
    const predecessor = revision.priorHash === undefined ? undefined : revisions.get(revision.priorHash);
    revision.predecessor = predecessor;
    predecessor?.successors.push(revision);
  }
  return { revisions, unreadable };
}

function createRevision(first: Entry, manifest: Manifest | undefined): MutableRevision {
  const links = { priorHash: undefined, predecessor: undefined, successors: [] };
  return { digest: first.criteria.digest, entries: [], first, published: undefined, manifest, ...links };
}

function readEntries(statements: readonly Registered[]): { entries: Entry[]; unreadable: Finding[] } {
  const entries: Entry[] = [];
  const unreadable: Finding[] = [];
  for (const registered of statements.filter(({ statement }) => mayBePrml(statement)).sort(comparePositions)) {
    try {
      entries.push({ ...registered, criteria: readCriteria(registered.statement) });
    } catch (error) {
      const detail = `${formatPosition(registered)} is not a valid PRML statement: ${toBeforehandError(error).message}`;
      unreadable.push({ code: "off-profile-entry", detail });
    }
  }
  return { entries, unreadable };
}

/** Compares by index, or by time if a receipt authenticates no index: the earlier time is the tighter bound. */
function comparePositions({ inclusion: a }: Registered, { inclusion: b }: Registered): number {
  if (a.index !== undefined && b.index !== undefined) return a.index - b.index;
  return (a.time?.getTime() ?? Number.MAX_VALUE) - (b.time?.getTime() ?? Number.MAX_VALUE);
}

export function formatPosition({ inclusion }: Registered): string {
  return inclusion.index === undefined ? "an entry of unknown position" : `entry ${inclusion.index}`;
}

/** Formats a revision for messages, as its abbreviated digest and entry index. */
export function formatRevision({ digest, first }: Revision): string {
  return `${abbreviateDigest(digest)} (${formatPosition(first)})`;
}
