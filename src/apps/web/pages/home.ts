import type { Registered } from "../../../core/scitt/history.ts";
import { EPOCH_CONTENT_TYPE } from "../../../core/scitt/index/epoch.ts";
import type { PolicyState } from "../../../core/scitt/policy/state.ts";
import type { WitnessStatus } from "../../../service/log/cosignature-collector.ts";
import { formatCount } from "../../../util/text.ts";
import type { Page } from "../layout.ts";
import { type Content, formatNumber, markup, renderCode, renderFacts, renderTextBlock } from "../markup.ts";
import { getIssuerPath } from "../paths.ts";
import { renderEntryTable } from "./listing.ts";

export interface HomeView {
  readonly url: string;
  readonly size: number;
  readonly policyState: PolicyState;
  readonly witnesses: readonly WitnessStatus[];
  readonly newestEntries: readonly Registered[];
  readonly needsToken: boolean;
}

const RECENT_ENTRY_COUNT = 8;

export function renderHomePage({ url, size, policyState, witnesses, newestEntries, needsToken }: HomeView): Page {
  const { fingerprint, root } = policyState;
  const recentEntries = newestEntries
    .filter(({ statement }) => statement.contentType !== EPOCH_CONTENT_TYPE)
    .slice(0, RECENT_ENTRY_COUNT);
  const isNewLog = newestEntries.length === size && recentEntries.length === 1;
  return {
    title: "A transparency log",
    main: markup`<h1>A timestamped, append-only record</h1>
      <p class="summary">This is an append-only log of signed statements, such as the criteria that an evaluation must meet.
        Each gets a receipt with a date that its author does not control, and every amendment stays on the record.</p>
      <p class="actions"><a class="button primary" href="verify">Verify your files</a><a class="button" href="log">Browse the log</a></p>
      <h2>This service</h2>
      ${renderFacts([
        [
          "fingerprint",
          markup`${renderCode(fingerprint)}<div class="muted">Compare it with one that you got from the operator through another channel.</div>`,
        ],
        [
          "size",
          markup`${formatNumber(size)} ${size === 1 ? "entry" : "entries"} · <a href="checkpoint">signed checkpoint</a>`,
        ],
        ["policy", markup`${formatPolicy(policyState)} <a href="${getIssuerPath(root)}">The operator's statements</a>`],
        ["witnesses", renderWitnessList(witnesses)],
      ])}
      <h2>Recent entries</h2>
      ${isNewLog ? markup`<p class="empty">No claim has been registered yet. The commands below make the first.</p>` : renderEntryTable(recentEntries)}
      <h2>Register a claim</h2>
      <p>With the <code>beforehand</code> command${needsToken && markup`, and a token from the operator in <code>BEFOREHAND_TOKEN</code>`}:</p>
      ${renderTextBlock(`export BEFOREHAND_SERVICE=${url}
beforehand trust add ${url} --fingerprint ${fingerprint}
beforehand keygen
beforehand init claim.prml.yaml --metric accuracy --comparator '>=' --threshold 0.85 --dataset questions.jsonl
beforehand register claim.prml.yaml`)}
      <p class="muted">What you register is public permanently. <code>--hash-only</code> registers a sealed claim instead: only a salted digest.</p>`,
  };
}

function formatPolicy({ admits, enrollments, anchors }: PolicyState): string {
  const kinds = [
    ...admits.profiles.map((name) => name.toUpperCase()),
    ...admits.contentTypes.map((type) => (type === "*" ? "any type" : type)),
  ];
  const activeAnchorCount = anchors.all.filter(({ removed }) => removed === undefined).length;
  const issuers = [
    admits.didKey && "any did:key",
    enrollments.size > 0 && formatCount(enrollments.size, "enrolled issuer"),
    activeAnchorCount > 0 && `certificates under ${formatCount(activeAnchorCount, "trust anchor")}`,
  ].filter(Boolean);
  return `Admits ${kinds.join(", ") || "nothing"} from ${issuers.join(", ") || "nobody"}.`;
}

function renderWitnessList(witnesses: readonly WitnessStatus[]): Content {
  if (witnesses.length === 0) return "None, so only the service attests each time.";
  return witnesses.map(
    ({ vkey, lag }) =>
      markup`<div>${renderCode(vkey)}<div class="muted">${lag > 0 ? `has yet to cosign ${formatCount(lag, "entry", "entries")}` : "has cosigned every entry"}</div></div>`,
  );
}
