import { type Chain, getReportableFindings } from "../../../../profiles/prml/chain/chain.ts";
import type { Related } from "../../../../profiles/prml/chain/related.ts";
import type { Entry, Revision } from "../../../../profiles/prml/chain/revision.ts";
import { abbreviateDigest } from "../../../../profiles/prml/findings.ts";
import {
  formatCriteria,
  formatHistoryAsOf,
  formatRegistrationBound,
  formatRelatedCounts,
  formatRevisionChanges,
  formatRevisionCounts,
  RELATED_NOT_CHECKED,
} from "../../../../profiles/prml/format.ts";
import type { History } from "../../../core/scitt/history.ts";
import { EXIT } from "../../../util/errors.ts";
import { quote } from "../../../util/text.ts";
import { formatRow, type Report } from "../output.ts";
import {
  formatFindingRows,
  formatRelatedClaims,
  serializeAsOf,
  serializeChain,
  serializeEntry,
  serializeRelated,
} from "./claim.ts";

export function createHistoryReport(
  history: History,
  claims: ReadonlyMap<string, Chain>,
  {
    related,
    isUnknownIssuer = false,
  }: { readonly related?: Related | undefined; readonly isUnknownIssuer?: boolean } = {},
): Report {
  const chains = [...claims];
  const findings = chains.flatMap(([sub, chain]) =>
    getReportableFindings(chain).map((finding) => ({ ...finding, sub })),
  );
  const selectedChain = history.sub === undefined ? undefined : claims.get(history.sub);
  return {
    exit: findings.length > 0 ? EXIT.finding : EXIT.ok,
    get json() {
      return {
        iss: history.iss,
        sub: history.sub ?? null,
        issuerKnown: !isUnknownIssuer,
        complete: history.complete,
        asOf: serializeAsOf(history),
        ...(history.sub !== undefined && {
          operative: selectedChain?.operative?.digest ?? null,
          chainHash: selectedChain?.chainHash ?? null,
        }),
        entries: listDistinctEntries(claims).map(serializeEntry),
        findings,
        notes: chains.flatMap(([, chain]) => chain.notes),
        claims: chains.map(([sub, chain]) => ({ sub, ...serializeChain(chain) })),
        related: related ? serializeRelated(related) : null,
      };
    },
    get lines() {
      if (isUnknownIssuer) {
        return [
          `UNKNOWN ISSUER  ${quote(history.iss)} has never signed anything in this log`,
          formatRow("log", formatHistoryAsOf(history)),
          formatRow(
            "note",
            'an issuer is the name under "signed by", such as a did:key, and not a manifest\'s producer',
          ),
        ];
      }
      return [
        `History of ${history.iss}`,
        formatRow("history", formatHistoryAsOf(history)),
        ...(selectedChain
          ? [formatRow("same issuer", related ? formatRelatedCounts(related) : RELATED_NOT_CHECKED)]
          : []),
        ...(related ? formatRelatedClaims(related) : []),
        ...(chains.length > 0
          ? chains.flatMap(([sub, chain]) => formatClaim(sub, chain))
          : ["", "No claim is listed."]),
      ];
    },
  };
}

/** Returns each revision's first entry and its publication, in log order. Repeated registrations are omitted. */
function listDistinctEntries(claims: ReadonlyMap<string, Chain>): Entry[] {
  return [...claims.values()]
    .flatMap(({ revisions }) => revisions)
    .flatMap(({ first, published }) => (published && published !== first ? [first, published] : [first]))
    .sort((a, b) => (a.inclusion.index ?? 0) - (b.inclusion.index ?? 0));
}

function formatClaim(sub: string, chain: Chain): string[] {
  const { revisions, operative, chainHash, notes } = chain;
  return [
    "",
    `Claim ${sub}: ${formatRevisionCounts(chain)}`,
    ...revisions.flatMap((revision, i) => formatRevision(revision, operative ? `revision ${i + 1}` : "-", chain)),
    formatRow("operative", operative ? `revision ${revisions.length}, ${operative.digest}` : "none"),
    ...(chainHash ? [formatRow("chain hash", chainHash)] : []),
    ...formatFindingRows(getReportableFindings(chain), notes),
  ];
}

function formatRevision(revision: Revision, label: string, { unlinked, operative, revisions }: Chain): string[] {
  const { digest, first, published, manifest, priorHash } = revision;
  const wasSealed = first !== published;
  const details = [
    `${wasSealed ? "digest registered" : "registered"} ${formatRegistrationBound(first)}`,
    wasSealed && published && `published ${formatRegistrationBound(published)}`,
    wasSealed && !published && manifest && "disclosed here, and not in the log",
    unlinked.has(revision) && revisions.length > 1 && "link unknown",
    !operative && priorHash !== undefined && `amends ${abbreviateDigest(priorHash)}`,
    formatRevisionChanges(revision),
  ];
  return [
    formatRow(label, `${abbreviateDigest(digest)}  ${manifest ? formatCriteria(manifest) : "sealed"}`),
    ...details.flatMap((detail) => (detail ? formatRow("", detail) : [])),
  ];
}
