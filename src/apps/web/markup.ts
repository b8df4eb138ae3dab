import { html, raw } from "hono/html";
import type { HtmlEscapedString } from "hono/utils/html";

import { escapeControlCharacters, formatCount } from "../../util/text.ts";

export type Markup = HtmlEscapedString;
export type Content = Markup | string | number | false | undefined | readonly Content[];

/** Hono's `html` tag, which escapes HTML, with control characters escaped first. All markup must use this. */
export function markup(strings: TemplateStringsArray, ...values: Content[]): Markup {
  return html(strings, ...values.map(escapeContent)) as Markup;
}

function escapeContent(value: Content): unknown {
  if (Array.isArray(value)) return value.map(escapeContent);
  return typeof value === "string" ? escapeControlCharacters(value) : value;
}

/** Truncates untrusted `text` to `maxLength` characters, and states how many were omitted. */
export function truncateText(text: string, maxLength = 200): string {
  return text.length > maxLength
    ? `${text.slice(0, maxLength)}… (${formatNumber(text.length - maxLength)} more characters)`
    : text;
}

const NUMBER_FORMAT = new Intl.NumberFormat("en");
export const formatNumber = (value: number): string => NUMBER_FORMAT.format(value);

export const capitalize = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export const renderCode = (text: string): Markup => markup`<code>${text}</code>`;

const MAX_LINES = 1000;

/** Renders preformatted text. Each line is an element, so that a wrapped line cannot be mistaken for a new one. */
export function renderTextBlock(text: string): Markup {
  const lines = text.trimEnd().split(/\r?\n/);
  const shownLines = lines.slice(0, MAX_LINES).map((line) => markup`<span>${line}${raw("\n")}</span>`);
  const omittedCount = lines.length - shownLines.length;
  return markup`<pre>${shownLines}</pre>${omittedCount > 0 && markup`<p class="muted">And ${formatCount(omittedCount, "more line")}.</p>`}`;
}

/** Renders a description list, omitting rows without a value. */
export function renderFacts(rows: readonly (readonly [label: string, value: Content])[]): Markup {
  const items = rows.map(
    ([label, value]) => (value || value === 0) && markup`<dt>${capitalize(label)}</dt><dd>${value}</dd>`,
  );
  return markup`<dl class="facts">${items}</dl>`;
}

export type Tone = "good" | "bad" | "caution" | "plain";

export const renderTag = (text: string, tone: Tone = "plain"): Markup =>
  markup`<span class="tag ${tone}">${text}</span>`;

export function renderNotice(tone: Tone, heading: string, body: Content): Markup {
  return markup`<div class="notice ${tone}"><h2>${heading}</h2>${body}</div>`;
}

export function renderFindingList(findings: readonly { readonly code: string; readonly detail: string }[]): Markup {
  const items = findings.map(
    ({ code, detail }) => markup`<li>${renderTag(code, "bad")} ${truncateText(detail, 600)}</li>`,
  );
  return markup`<ul class="findings">${items}</ul>`;
}

export function renderNoteList(notes: readonly string[]): Content {
  return notes.length > 0 && markup`<ul class="muted">${notes.map((note) => markup`<li>Note: ${note}.</li>`)}</ul>`;
}
