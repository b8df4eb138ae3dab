import { sha256Hex } from "../../../src/core/crypto/primitives.ts";
import type { History, Registered } from "../../../src/core/scitt/history.ts";
import { joinBytes } from "../../../src/util/bytes.ts";
import type { Finding } from "../findings.ts";
import { type Change, diffManifests } from "../manifest/diff.ts";
import type { Manifest } from "../manifest/manifest.ts";
import {
  checkCreationTime,
  checkKeyCompromise,
  createReversedLinkFinding,
  createUnknownLinkFinding,
  findCycles,
  findForks,
  findLinkMismatches,
  findMissingPredecessors,
  findMultipleRoots,
  findUnlinkedRevisions,
  getDateOrderNotes,
  getLinkOrder,
} from "./inconsistencies.ts";
import { collectRevisions, type Revision } from "./revision.ts";

export interface ChainOptions {
  /**
   * True if the statements are a service's complete history of the claim, false if they are only those available
   * locally.
   */
  readonly listed: boolean;
  /** Privately disclosed manifests. Each is used only if a statement registers its digest. */
  readonly disclosures?: readonly Manifest[] | undefined;
  /** Applies the sequencing requirement even if the issuer's statements do not claim it. */
  readonly assumeSequencing?: boolean | undefined;
}

/** One claim's graph of `prior_hash` links, checked against log order. */
export interface Chain {
  /** Oldest first: in link order if the links form a linear chain, and otherwise in log order. */
  readonly revisions: readonly Revision[];
  readonly byDigest: ReadonlyMap<string, Revision>;
  /** The sealed revisions whose link is unknown. */
  readonly unlinked: ReadonlySet<Revision>;
  /** The last revision, if the complete history is a linear chain that is consistent with log order. */
  readonly operative: Revision | undefined;
  /** PRML's chain hash, if there is an operative revision and every manifest is available. */
  readonly chainHash: string | undefined;
  readonly findings: readonly Finding[];
  readonly notes: readonly string[];
}

/**
 * Returns the chain of one `iss` and `sub`, built from its verified `statements` and `options.disclosures`.
 * Inconsistencies are returned as findings, not thrown.
 * @example const { operative, findings } = buildChain(history.entries, { listed: true });
 */
export function buildChain(statements: readonly Registered[], options: ChainOptions): Chain {
  const { listed, disclosures = [], assumeSequencing = false } = options;
  const { revisions: byDigest, unreadable } = collectRevisions(statements, disclosures);
  const inLogOrder = [...byDigest.values()];
  const unlinked = findUnlinkedRevisions(inLogOrder);
  const compromises = inLogOrder.map(checkKeyCompromise);

  const blockingFindings = [
    ...compromises.flatMap(({ findings }) => findings),
    ...unreadable,
    ...findMultipleRoots(inLogOrder),
    ...findForks(inLogOrder),
    ...(listed ? findMissingPredecessors(inLogOrder) : []),
    ...unlinked.map(createUnknownLinkFinding),
    ...inLogOrder.flatMap(findLinkMismatches),
    ...findCycles(inLogOrder),
    ...inLogOrder
      .filter((revision) => getLinkOrder(revision, assumeSequencing) === "reversed")
      .map(createReversedLinkFinding),
  ];
  const revisions = linearize(inLogOrder) ?? inLogOrder;
  const operative = listed && blockingFindings.length === 0 ? revisions.at(-1) : undefined;
  return {
    revisions,
    byDigest,
    unlinked: new Set(unlinked),
    operative,
    chainHash: operative && computeChainHash(revisions),
    findings: [...blockingFindings, ...inLogOrder.flatMap(checkCreationTime)],
    notes: [...compromises.flatMap(({ notes }) => notes), ...inLogOrder.flatMap(getDateOrderNotes)],
  };
}

/** Returns the chain's findings, without `link-unknown` if there is only one revision, since it can amend no other. */
export function getReportableFindings({ findings, revisions }: Chain): Finding[] {
  return findings.filter(({ code }) => code !== "link-unknown" || revisions.length > 1);
}

/** Returns the fields that a revision changed, or undefined unless its manifest and its predecessor's are available. */
export function getRevisionChanges({ manifest, predecessor }: Revision): Change[] | undefined {
  return manifest && predecessor?.manifest && diffManifests(predecessor.manifest, manifest);
}

function linearize(revisions: readonly Revision[]): Revision[] | undefined {
  const ordered: Revision[] = [];
  for (let next = revisions.find(({ predecessor }) => !predecessor); next; next = next.successors[0])
    ordered.push(next);
  return ordered.length === revisions.length ? ordered : undefined;
}

/** Returns the SHA-256 of the concatenated canonical bytes, oldest first (PRML §6). */
function computeChainHash(revisions: readonly Revision[]): string | undefined {
  const canonical = revisions.flatMap(({ manifest }) => (manifest ? [manifest.canonical] : []));
  return canonical.length === revisions.length ? sha256Hex(joinBytes(canonical)) : undefined;
}

/**
 * Returns the chain of each claim in `history`, keyed by `claim_id`, in order of first registration. `options` is
 * passed to `buildChain`.
 */
export function buildClaimChains(
  history: Pick<History, "entries">,
  options: Omit<ChainOptions, "listed"> = {},
): Map<string, Chain> {
  const claims = new Map<string, Chain>();
  for (const [sub, statements] of Map.groupBy(history.entries, ({ statement }) => statement.sub)) {
    const disclosures = options.disclosures?.filter(({ claimId }) => claimId === sub);
    const chain = buildChain(statements, { ...options, disclosures, listed: true });
    if (chain.revisions.length > 0 || chain.findings.length > 0) claims.set(sub, chain);
  }
  return claims;
}
