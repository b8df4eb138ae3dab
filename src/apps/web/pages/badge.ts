import { formatTimeBound } from "../../../../profiles/prml/format.ts";
import { formatCount } from "../../../util/text.ts";
import { type Markup, markup } from "../markup.ts";
import type { ClaimView } from "../read/claim.ts";
import { isCompleteSlice } from "../read/entries.ts";

const COLORS = { registered: "#0f6660", findings: "#b3261e", unknown: "#6b5b1e" };
const CHARACTER_WIDTH = 6.2;
const PADDING = 7;

/** Renders a claim's badge. It contains no issuer-controlled text, and never states an evaluation result. */
export function renderBadge(view: ClaimView): Markup {
  const [label, message, color] = getBadgeContent(view);
  const [labelWidth, messageWidth] = [measureText(label), measureText(message)];
  const renderText = (text: string, x: number, width: number): Markup =>
    markup`<text x="${x + PADDING}" y="14" textLength="${width - 2 * PADDING}" lengthAdjust="spacingAndGlyphs">${text}</text>`;
  return markup`<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="${label}: ${message}" width="${labelWidth + messageWidth}" height="20" viewBox="0 0 ${labelWidth + messageWidth} 20">
<rect width="${labelWidth + messageWidth}" height="20" rx="3" fill="${color}"/><path d="M${labelWidth} 0H3a3 3 0 0 0-3 3v14a3 3 0 0 0 3 3H${labelWidth}z" fill="#444"/>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">${renderText(label, 0, labelWidth)}${renderText(message, labelWidth, messageWidth)}</g></svg>`;
}

function measureText(text: string): number {
  return Math.round(text.length * CHARACTER_WIDTH) + 2 * PADDING;
}

function getBadgeContent({
  slice,
  chain: { revisions },
  findings,
}: ClaimView): [label: string, message: string, color: string] {
  const latest = revisions.at(-1);
  if (findings.length > 0) return ["claim", formatCount(findings.length, "finding"), COLORS.findings];
  if (!latest || !isCompleteSlice(slice)) return ["claim", "history not checked", COLORS.unknown];
  const kind = latest.first === latest.published ? "criteria" : "sealed claim";
  const label = revisions.length > 1 ? `${kind}, revision ${revisions.length}` : kind;
  return [label, `registered ${formatTimeBound(latest.first)}`, COLORS.registered];
}
