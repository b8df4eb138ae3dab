import { formatTimeBound } from "../../../../profiles/prml/format.ts";
import { tryReadCriteria } from "../../../../profiles/prml/statement.ts";
import { type Described, describeHeader, describePayload } from "../../../core/scitt/describe.ts";
import type { Registered } from "../../../core/scitt/history.ts";
import { parseReceipt } from "../../../core/scitt/receipt.ts";
import { toHex } from "../../../util/bytes.ts";
import { formatCount } from "../../../util/text.ts";
import type { Page } from "../layout.ts";
import {
  formatNumber,
  type Markup,
  markup,
  renderCode,
  renderFacts,
  renderTextBlock,
  truncateText,
} from "../markup.ts";
import { getEntryPath } from "../paths.ts";
import { renderInclusionDiagram } from "./diagrams.ts";
import { renderIssuerLink, renderStatementSummary } from "./listing.ts";

export interface EntryView extends Registered {
  readonly index: number;
  readonly receipt: Uint8Array;
  readonly cosignatureCount: number;
  readonly logSize: number;
}

/** The largest payload that is displayed. It exceeds the size of any manifest. */
const MAX_PAYLOAD_BYTES = 64 * 1024;
const MAX_HEADER_BYTES = 16 * 1024;

export function renderEntryPage(entry: EntryView): Page {
  const { index, statement, cosignatureCount, logSize } = entry;
  const { iss, sub, message, payload } = statement;
  const digest = tryReadCriteria(statement)?.digest;
  const receipt = parseReceipt(entry.receipt);
  const size = receipt.commit?.size as number;
  return {
    title: `Entry ${index}`,
    main: markup`<h1>Entry ${index}</h1><p class="summary">${renderStatementSummary(statement)}</p>
      ${renderFacts([
        ["registered", formatTimeBound(entry)],
        ["signed by", renderIssuerLink(iss, 1000)],
        ["subject", renderCode(truncateText(sub, 1000))],
        ["digest", digest && renderCode(digest)],
        ["statement's hash", renderCode(toHex(statement.entry))],
        [
          "cosigned by",
          cosignatureCount > 0
            ? formatCount(cosignatureCount, "witness", "witnesses")
            : "no witness, so only the service attests the time",
        ],
      ])}
      <p class="actions">
        <a class="button primary" href="entries/${index}/statement" download="entry-${index}.scitt">Download the statement</a>
        ${index > 0 && markup`<a class="button" href="${getEntryPath(index - 1)}">Previous entry</a>`}
        ${index + 1 < logSize && markup`<a class="button" href="${getEntryPath(index + 1)}">Next entry</a>`}
      </p>
      <h2>Payload</h2>${payload.length > MAX_PAYLOAD_BYTES ? renderTooLongNotice(payload) : renderPayload(payload)}
      <h2>Protected header</h2>
      ${message.protectedBytes.length > MAX_HEADER_BYTES ? renderTooLongNotice(message.protectedBytes) : renderTree(describeHeader(message.protected))}
      <h2>Inclusion path</h2>
      <p class="muted">The service signed the root when the log had ${formatCount(size, "entry", "entries")}. The receipt contains a hash for each branch that leaves the path.</p>
      ${renderInclusionDiagram(index, size)}
      <h2>The receipt's header</h2>${renderTree(describeHeader(receipt.message.protected))}`,
  };
}

function renderPayload(payload: Uint8Array): Markup {
  const { text, hex } = describePayload(payload) as { text?: string; hex?: string };
  return text === undefined
    ? markup`<p class="muted">${payload.length} bytes, in hex.</p>${renderTextBlock(truncateText(`${hex}`, 2048))}`
    : renderTextBlock(text);
}

function renderTooLongNotice({ length }: Uint8Array): Markup {
  return markup`<p class="empty">At ${formatNumber(length)} bytes, this is too long to show. Download the statement, and read it with <code>beforehand inspect</code>.</p>`;
}

function renderTree(members: Record<string, Described>): Markup {
  const rows = Object.entries(members).map(([name, value]) => {
    const isMap = typeof value === "object" && value !== null && !Array.isArray(value) && Object.keys(value).length > 0;
    const renderedValue = isMap
      ? renderTree(value)
      : renderCode(truncateText(typeof value === "string" ? value : JSON.stringify(value), 1000));
    return markup`<dt>${renderCode(truncateText(name))}</dt><dd>${renderedValue}</dd>`;
  });
  return markup`<dl class="facts tree">${rows}</dl>`;
}
