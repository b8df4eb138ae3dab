import { abbreviateDigest } from "../../../../profiles/prml/findings.ts";
import { formatCriteria } from "../../../../profiles/prml/format.ts";
import { mayBePrml, tryReadCriteria } from "../../../../profiles/prml/statement.ts";
import type { Registered } from "../../../core/scitt/history.ts";
import { EPOCH_CONTENT_TYPE } from "../../../core/scitt/index/epoch.ts";
import { POLICY_CONTENT_TYPE } from "../../../core/scitt/policy/change.ts";
import type { Statement } from "../../../core/scitt/statement.ts";
import { formatDisplayTime } from "../../../util/text.ts";
import type { Page } from "../layout.ts";
import {
  type Content,
  formatNumber,
  type Markup,
  markup,
  renderCode,
  renderFacts,
  renderNotice,
  renderTag,
  truncateText,
} from "../markup.ts";
import { getClaimPath, getEntryPath, getIssuerPath } from "../paths.ts";
import type { EntrySlice } from "../read/entries.ts";
import type { SearchMatches } from "../read/search.ts";

const MAX_NAME_LENGTH = 80;

export function renderIssuerLink(iss: string, maxLength = MAX_NAME_LENGTH): Markup {
  return markup`<a href="${getIssuerPath(iss)}">${renderCode(truncateText(iss, maxLength))}</a>`;
}

export function renderEntryLink({ inclusion: { index } }: Registered): Markup {
  return markup`<a href="${getEntryPath(index)}">entry ${index}</a>`;
}

/** Renders a one-line summary. The statement's kind is in a tag, which issuer-controlled text cannot imitate. */
export function renderStatementSummary(statement: Statement): Markup {
  const criteria = tryReadCriteria(statement);
  if (criteria) {
    const { manifest, digest, priorHash } = criteria;
    const label = manifest ? markup`<bdi>${formatCriteria(manifest)}</bdi>` : renderCode(abbreviateDigest(digest));
    return markup`<a href="${getClaimPath(statement)}">${label}</a> ${!manifest && renderTag("sealed")} ${priorHash && renderTag("amendment")}`;
  }
  if (statement.contentType === EPOCH_CONTENT_TYPE) return renderTag("the service's index");
  const kind = statement.contentType === POLICY_CONTENT_TYPE ? "policy" : "general statement";
  return markup`${renderTag(kind)} ${renderCode(truncateText(statement.sub, MAX_NAME_LENGTH))}`;
}

export function renderEntryTable(
  entries: readonly Registered[],
  { showIssuers = true }: { readonly showIssuers?: boolean } = {},
): Markup {
  const rows = entries.map(
    ({ statement, inclusion: { index, time } }) => markup`<tr>
      <td><a href="${getEntryPath(index)}" aria-label="Entry ${index}">${index}</a></td>
      <td>${renderStatementSummary(statement)}${showIssuers && markup`<div class="issuer">${renderIssuerLink(statement.iss)}</div>`}</td>
      <td class="time">${time && formatDisplayTime(time)}</td></tr>`,
  );
  return markup`<table class="entries">
    <thead><tr><th>Entry</th><th>Statement</th><th class="time">Registered no later than</th></tr></thead>
    <tbody>${rows}</tbody></table>`;
}

export function renderPager(path: string, { olderCursor, isOlderPage }: EntrySlice): Content {
  return (
    (isOlderPage || olderCursor !== undefined) &&
    markup`<nav class="actions" aria-label="Pages">
      ${isOlderPage && markup`<a class="button" href="${path}">Newest entries</a>`}
      ${olderCursor !== undefined && markup`<a class="button" href="${path}?before=${olderCursor}">Older entries</a>`}</nav>`
  );
}

export function renderLogPage(slice: EntrySlice, size: number): Page {
  return {
    title: "The log",
    main: markup`<h1>The log</h1>
      <p class="summary">${formatNumber(size)} in all, newest first. No entry is ever changed or removed.</p>
      ${slice.entries.length > 0 ? renderEntryTable(slice.entries) : markup`<p class="empty">Nothing is older than entry 0.</p>`}
      ${renderPager("log", slice)}`,
  };
}

export function renderIssuerPage(iss: string, slice: EntrySlice, authentication: string): Page {
  return {
    title: `Issuer ${truncateText(iss, MAX_NAME_LENGTH)}`,
    main: markup`<p class="page-label">Issuer</p><h1 class="name">${renderCode(truncateText(iss, 1000))}</h1>
      ${renderFacts([
        ["known by", authentication],
        ["not shown", "who holds the key, or that they have no other key or log"],
      ])}
      <h2>Entries</h2>${renderEntryTable(slice.entries, { showIssuers: false })}${renderPager(getIssuerPath(iss), slice)}`,
  };
}

/** Returns the path of the only match, if the search was complete and found exactly one. */
export function findUniqueMatchPath({ iss, subjects, entries, complete }: SearchMatches): string | undefined {
  const paths = [
    ...(iss === undefined ? [] : [getIssuerPath(iss)]),
    ...subjects.map(({ statement, inclusion }) =>
      mayBePrml(statement) ? getClaimPath(statement) : getEntryPath(inclusion.index),
    ),
    ...entries.map(({ inclusion }) => getEntryPath(inclusion.index)),
  ];
  return complete && paths.length === 1 ? paths[0] : undefined;
}

export function renderSearchPage(query: string, { iss, subjects, entries, complete }: SearchMatches): Page {
  const hasMatches = iss !== undefined || subjects.length + entries.length > 0;
  return {
    title: "Search",
    main: markup`<p class="page-label">Search</p><h1 class="name">${query ? renderCode(truncateText(query)) : "What are you looking for?"}</h1>
      ${!complete && renderNotice("caution", "This search is incomplete", markup`<p>There may be matches that are not listed. An issuer's page lists all of its entries.</p>`)}
      ${iss !== undefined && markup`<h2>Issuer</h2><p>${renderIssuerLink(iss)}</p>`}
      ${
        subjects.length > 0 &&
        markup`<h2>Claims and subjects</h2><p class="muted">Anyone can use any claim id, so check the issuer. Each is shown by its newest entry.</p>${renderEntryTable(subjects)}`
      }
      ${entries.length > 0 && markup`<h2>Entries</h2>${renderEntryTable(entries)}`}
      ${
        !hasMatches &&
        markup`<p class="empty">${query && complete && "Nothing in this log matches. "}Search takes a whole claim id, an issuer's whole name, an entry's number, or all 64 digits of a digest.</p>`
      }`,
  };
}
