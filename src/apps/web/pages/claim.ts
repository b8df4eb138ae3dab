import { getRevisionChanges } from "../../../../profiles/prml/chain/chain.ts";
import { formatPosition, formatRevision, type Revision } from "../../../../profiles/prml/chain/revision.ts";
import { abbreviateDigest } from "../../../../profiles/prml/findings.ts";
import {
  describeCriteria,
  describeUnproven,
  formatCriteria,
  formatRelatedCounts,
  formatRevisionCounts,
  formatTimeBound,
  NO_CHANGES,
} from "../../../../profiles/prml/format.ts";
import type { Change } from "../../../../profiles/prml/manifest/diff.ts";
import { getChild } from "../../../../profiles/prml/manifest/value.ts";
import { formatCount } from "../../../util/text.ts";
import type { Page } from "../layout.ts";
import {
  type Content,
  capitalize,
  type Markup,
  markup,
  renderCode,
  renderFacts,
  renderFindingList,
  renderNoteList,
  renderNotice,
  renderTag,
  renderTextBlock,
  truncateText,
} from "../markup.ts";
import { getClaimPath, getEntryPath } from "../paths.ts";
import type { ClaimView, RelatedView } from "../read/claim.ts";
import { type EntrySlice, isCompleteSlice } from "../read/entries.ts";
import { renderBadge } from "./badge.ts";
import { renderRevisionGraph } from "./diagrams.ts";
import { renderEntryLink, renderIssuerLink, renderPager } from "./listing.ts";

const MAX_CHANGES = 12;

export function renderClaimPage(view: ClaimView, related: RelatedView, url: string): Page {
  const { sub, slice, chain } = view;
  const path = getClaimPath(view);
  // If revisions conflict, none is featured.
  const featuredRevision =
    chain.operative ?? (isCompleteSlice(slice) && chain.revisions.length === 1 ? chain.revisions[0] : undefined);
  const latestRevision = featuredRevision ?? chain.revisions.at(-1);
  return {
    title: `Claim ${truncateText(sub, 80)}`,
    main: markup`<p class="page-label">Claim ${renderCode(truncateText(sub, 1000))}</p>
      <h1>${renderHeadline(view, featuredRevision)}</h1>
      ${renderWarnings(view)}
      ${renderClaimFacts(view, featuredRevision)}
      <p class="actions">
        <a class="button primary" href="${path}/bundle">Download the bundle</a>
        ${latestRevision && markup`<a class="button" href="${getStatementPath(latestRevision)}" download="claim.scitt">Download ${featuredRevision ? "the statement" : formatPosition(latestRevision.published ?? latestRevision.first)}</a>`}
        <a class="button" href="verify">Verify in your browser</a>
      </p>
      <p class="muted">This page is an unverified report from the service. The bundle lets you verify it.</p>
      <h2>History</h2>
      ${isCompleteSlice(slice) && markup`<p class="muted">${capitalize(formatRevisionCounts(chain))}, newest first.</p>`}
      <ol class="timeline">${chain.revisions.map((revision, i) => renderRevisionItem(view, revision, i + 1)).reverse()}</ol>
      ${renderNoteList(chain.notes)}${renderPager(path, addPageOverlap(slice))}
      <h2>The issuer's other claims</h2>${renderRelatedSection(view, related)}
      ${
        !slice.isOlderPage &&
        markup`<h2>Badge</h2><p class="badge">${renderBadge(view)}</p>${renderTextBlock(`[![Beforehand](${url}/${path}/badge.svg)](${url}/${path})`)}`
      }`,
  };
}

/** Starts the next page with this page's last entry, so that it can show that entry's changes. */
function addPageOverlap(slice: EntrySlice): EntrySlice {
  const { olderCursor, entries } = slice;
  return olderCursor !== undefined && entries.length > 1 ? { ...slice, olderCursor: olderCursor + 1 } : slice;
}

function getStatementPath({ first, published }: Revision): string {
  return `entries/${(published ?? first).inclusion.index}/statement`;
}

function renderHeadline({ slice, chain }: ClaimView, featuredRevision: Revision | undefined): Content {
  if (featuredRevision)
    return featuredRevision.manifest
      ? markup`<bdi>${describeCriteria(featuredRevision.manifest)}</bdi>`
      : "A sealed claim";
  if (!isCompleteSlice(slice)) return "Part of a long history";
  return chain.revisions.length > 0 ? "No operative revision" : "Not a PRML claim";
}

/** Renders the findings and the warning for a partial history. */
function renderWarnings({ iss, sub, slice, chain, findings }: ClaimView): Content {
  const hasConflictingLinks = findings.length > 0 && !chain.operative && chain.revisions.length > 1;
  return [
    findings.length > 0 &&
      renderNotice("bad", `${formatCount(findings.length, "finding")}: do not rely on this claim as it stands`, [
        renderFindingList(findings),
        hasConflictingLinks && renderRevisionGraph(chain.revisions),
      ]),
    !isCompleteSlice(slice) &&
      renderNotice(
        "caution",
        "This history was not checked as a whole",
        markup`<p>The page reads ${formatCount(slice.entries.length, "entry", "entries")} of it. The others may contain a fork or any other finding, so nothing here is called operative. To check them all:</p>
          ${renderTextBlock(`beforehand history --iss ${toSafeShellArgument(iss, "ISSUER")} --sub ${toSafeShellArgument(sub, "CLAIM_ID")}`)}`,
      ),
  ];
}

/** Returns `text` only if it has no shell metacharacters, since users paste the command into a shell. */
function toSafeShellArgument(text: string, placeholder: string): string {
  return /^\w[\w:./-]{0,200}$/.test(text) ? text : placeholder;
}

function renderClaimFacts({ iss, chain }: ClaimView, featuredRevision: Revision | undefined): Markup {
  const manifest = featuredRevision?.manifest;
  const [producer, notes] = [getChild(manifest?.fields.get("producer"), "id"), manifest?.fields.get("notes")];
  const uri = getChild(manifest?.fields.get("dataset"), "uri");
  const total = chain.revisions.length;
  const amendmentNote = total > 1 && ` It was amended ${total === 2 ? "once" : `${total - 1} times`}: see the history.`;
  return renderFacts([
    [
      "status",
      chain.operative && markup`${renderTag("operative", "good")} Revision ${total} of ${total}.${amendmentNote}`,
    ],
    ["registered", featuredRevision && renderRegistration(featuredRevision)],
    ["signed by", renderIssuerLink(iss, 1000)],
    [
      "dataset",
      manifest &&
        markup`<bdi>${truncateText(manifest.dataset.id)}</bdi><div class="muted">SHA-256 ${renderCode(manifest.dataset.hash)}</div>
          ${typeof uri === "string" && markup`<div class="muted">${renderCode(truncateText(uri))}</div>`}`,
    ],
    ["digest", featuredRevision && renderCode(featuredRevision.digest)],
    [
      "stated by the issuer",
      manifest &&
        markup`Produced by <bdi>${truncateText(`${producer}`)}</bdi>, created ${manifest.createdAt}
          ${typeof notes === "string" && markup`<blockquote>${truncateText(notes, 1000)}</blockquote>`}`,
    ],
    [
      "not shown",
      describeUnproven(featuredRevision ?? { manifest: chain.revisions.find((other) => other.manifest)?.manifest }),
    ],
  ]);
}

function renderRegistration({ first, published }: Revision): Markup {
  const publicationNote =
    published &&
    published !== first &&
    markup`; published ${formatTimeBound(published)}, ${renderEntryLink(published)}`;
  return markup`${formatTimeBound(first)}, ${renderEntryLink(first)}${first !== published && ", as a sealed revision"}${publicationNote}`;
}

function renderRevisionItem({ chain, findings }: ClaimView, revision: Revision, revisionNumber: number): Markup {
  const { digest, manifest, priorHash, predecessor, successors, published, first } = revision;
  const name = formatRevision(revision);
  const findingCodes = new Set(findings.filter(({ detail }) => detail.includes(name)).map(({ code }) => code));
  const isOperative = revision === chain.operative;
  const changes = getRevisionChanges(revision);
  const link = priorHash
    ? markup` · amends ${renderCode(abbreviateDigest(priorHash))}`
    : manifest && " · amends nothing";
  return markup`<li class="${findingCodes.size > 0 ? "bad" : isOperative ? "good" : "plain"}">
    <h3>${chain.operative && markup`<span class="muted">Revision ${revisionNumber}</span> `}${manifest ? markup`<bdi>${formatCriteria(manifest)}</bdi>` : "Sealed revision"}
      ${isOperative && renderTag("operative", "good")} ${successors.length > 0 && renderTag("superseded")} ${[...findingCodes].map((findingCode) => markup`${renderTag(findingCode, "bad")} `)}</h3>
    <p>Registered ${renderRegistration(revision)}</p>
    ${!manifest && markup`<p>The log contains only a digest. No manifest has been shown to match it.</p>`}
    ${changes ? renderChangeTable(changes) : manifest && priorHash && markup`<p>Its changes are not shown, since the revision that it amends is ${predecessor ? "sealed" : "not on this page"}.</p>`}
    <p class="muted">${renderCode(abbreviateDigest(digest))}${link} · <a href="${getEntryPath((published ?? first).inclusion.index)}">${manifest ? "whole manifest" : "headers"}</a></p></li>`;
}

function renderChangeTable(changes: readonly Change[]): Markup {
  if (changes.length === 0) return markup`<p>${capitalize(NO_CHANGES)}.</p>`;
  // Changes to the criteria sort first, so that other changes cannot displace them from the table.
  const getPriority = ({ path }: Change): number =>
    Number(["threshold", "comparator", "metric", "dataset.hash"].includes(path));
  const rows = changes
    .toSorted((a, b) => getPriority(b) - getPriority(a))
    .slice(0, MAX_CHANGES)
    .map(
      ({ path, before, after }) => markup`<tr><th scope="row">${renderCode(truncateText(path))}</th>
        <td>${before === undefined ? "absent" : markup`<del>${truncateText(before)}</del>`}</td>
        <td>${after === undefined ? "absent" : markup`<ins>${truncateText(after)}</ins>`}</td></tr>`,
    );
  return markup`<table class="changes"><thead><tr><th>Field</th><th>Before</th><th>After</th></tr></thead><tbody>${rows}</tbody></table>
    ${changes.length > MAX_CHANGES && markup`<p>And ${formatCount(changes.length - MAX_CHANGES, "more change")}, in the whole manifest.</p>`}`;
}

function renderRelatedSection(view: ClaimView, related: RelatedView): Markup {
  const { iss, chain } = view;
  const { claims, sealed, total, examinedCount, complete } = related;
  const items = claims.map(
    (manifest) =>
      markup`<li><a href="${getClaimPath({ iss, sub: manifest.claimId })}"><bdi>${formatCriteria(manifest)}</bdi></a> <span class="muted">${renderCode(manifest.claimId)}</span></li>`,
  );
  const summary = !chain.revisions.some(({ manifest }) => manifest)
    ? `Not compared, since this claim shows no dataset or model.${complete ? ` The issuer has ${formatCount(total, "other claim")}.` : ""}`
    : complete
      ? `${capitalize(formatRelatedCounts(related))}.`
      : `Not checked in full: this page compares only the issuer's newest ${formatCount(examinedCount, "entry", "entries")}.${claims.length > 0 ? ` It found ${formatRelatedCounts(related)}.` : ""}`;
  return markup`<p>${summary}${sealed > 0 && (complete || claims.length > 0) && " A sealed claim could be about anything."}</p>
    ${items.length > 0 && markup`<ul>${items}</ul>`}
    <p class="muted">Ten thresholds under ten claim ids would each have a clean history.</p>`;
}
