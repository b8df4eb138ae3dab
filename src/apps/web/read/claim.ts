import { encodeBundle } from "../../../../profiles/prml/bundle.ts";
import { buildChain, type Chain, getReportableFindings } from "../../../../profiles/prml/chain/chain.ts";
import { findRelatedClaims, type Related } from "../../../../profiles/prml/chain/related.ts";
import { collectRevisions } from "../../../../profiles/prml/chain/revision.ts";
import { collectWitnessProofs } from "../../../../profiles/prml/evidence-assembly.ts";
import type { Finding, FindingCode } from "../../../../profiles/prml/findings.ts";
import { type HistoryScope, readHistoryPage } from "../../../core/scitt/history-page.ts";
import { computeIssuerKey } from "../../../core/scitt/index/keys.ts";
import { encodeWitnessProof } from "../../../core/scitt/witnessed.ts";
import { limitByByteSize, MAX_PAGE_ENTRIES } from "../../../service/log/reader.ts";
import { equalBytes } from "../../../util/bytes.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { parseIssuerSegment, parseSubjectSegment } from "../paths.ts";
import {
  type EntrySlice,
  isCompleteSlice,
  type PageSources,
  type ReadBudget,
  readEntries,
  readEntrySlice,
} from "./entries.ts";

/** The part of a claim that one page reads. */
export interface ClaimView {
  readonly iss: string;
  readonly sub: string;
  readonly slice: EntrySlice;
  readonly chain: Chain;
  readonly findings: readonly Finding[];
}

/** The related claims among the issuer's newest entries. */
export interface RelatedView extends Related {
  readonly examinedCount: number;
  /** Whether all of the issuer's entries were read, and all of the claim's revisions were compared. */
  readonly complete: boolean;
}

export const CLAIM_BUDGET: ReadBudget = { entries: 50, bytes: 96 * 1024 };
export const RELATED_BUDGET: ReadBudget = { entries: 80, bytes: 96 * 1024 };

/** Findings that a slice of a valid history can produce. */
const COMPLETE_HISTORY_FINDINGS: readonly FindingCode[] = ["link-unknown", "reversed-order"];

/** The path parameters that name a claim. */
type ClaimPath = Record<"issuer" | "claim", string>;

/** Reads a claim's newest entries within `budget`, and takes `iss` and `sub` from the newest one. */
async function findClaim(
  sources: PageSources,
  claimPath: ClaimPath,
  budget: ReadBudget,
  before?: number,
): Promise<Pick<ClaimView, "iss" | "sub" | "slice">> {
  const issuer = parseIssuerSegment(claimPath.issuer);
  const slice = await readEntrySlice(
    sources,
    { subject: parseSubjectSegment(issuer, claimPath.claim) },
    budget,
    before,
  );
  const newestStatement = slice.entries[0]?.statement;
  if (!newestStatement || !equalBytes(computeIssuerKey(newestStatement.iss), issuer)) {
    throw new BeforehandError(
      "not-found",
      slice.isOlderPage ? "this log contains no earlier entry of this claim" : "this log contains no such claim",
    );
  }
  return { iss: newestStatement.iss, sub: newestStatement.sub, slice };
}

export async function readClaim(sources: PageSources, claimPath: ClaimPath, before?: number): Promise<ClaimView> {
  const { iss, sub, slice } = await findClaim(sources, claimPath, CLAIM_BUDGET, before);
  const isComplete = isCompleteSlice(slice);
  const chain = buildChain(slice.entries, { listed: isComplete });
  const findings = getReportableFindings(chain).filter(
    ({ code }) => isComplete || !COMPLETE_HISTORY_FINDINGS.includes(code),
  );
  return { iss, sub, slice, chain, findings };
}

export async function readRelatedClaims(
  sources: PageSources,
  { iss, sub, chain, slice }: ClaimView,
): Promise<RelatedView> {
  const issuerSlice = await readEntrySlice(sources, { issuer: computeIssuerKey(iss) }, RELATED_BUDGET);
  const complete = isCompleteSlice(issuerSlice) && isCompleteSlice(slice);
  const entries = issuerSlice.entries.filter(({ statement }) => statement.sub !== sub).reverse();
  return { ...findRelatedClaims({ entries }, chain), examinedCount: issuerSlice.entries.length, complete };
}

/**
 * Returns the bundle of the claim's latest revision, as `beforehand bundle` writes it. Throws if the history exceeds
 * one page.
 * @param includeRelated Whether to include the issuer's history. By default it is included if it fits one page.
 */
export async function buildClaimBundle(
  sources: PageSources,
  claimPath: ClaimPath,
  includeRelated?: boolean,
): Promise<Uint8Array> {
  const { log, store, tlog } = sources;
  const { iss, sub } = await findClaim(sources, claimPath, { entries: 1, bytes: 0 });
  if (includeRelated && !(await fitsOnePage(sources, { iss }))) throwTooLargeError();
  const history = (await readWholeHistory(sources, { iss, sub })) ?? throwTooLargeError();
  const issuerPage = includeRelated === false ? undefined : await readWholeHistory(sources, { iss });
  if (includeRelated && !issuerPage) throwTooLargeError();
  const issuerHistory = issuerPage ? [issuerPage] : [];
  const summaries = await store.listEntries(
    { iss, sub },
    0,
    Number.MAX_SAFE_INTEGER,
    readHistoryPage(history).entries.length,
  );
  const { revisions } = collectRevisions(await readEntries(sources, summaries, Number.POSITIVE_INFINITY), []);
  const latestIndex = [...revisions.values()].at(-1)?.first.inclusion.index;
  if (latestIndex === undefined)
    throw new BeforehandError("not-found", "this subject has no PRML statement, and so no bundle");
  const witnessProofs = await collectWitnessProofs([...revisions.values()], async ({ index }) =>
    (await tlog.getWitnessProofs(index as number)).map(encodeWitnessProof),
  );
  const statement = await log.reader.getEvidence(latestIndex);
  sources.recordWork({ row: revisions.size + witnessProofs.length, provedByte: statement.length });
  return encodeBundle({ statement, history: [history], issuerHistory, disclosures: [], witnessProofs });
}

/** Returns the history of `scope` as one encoded page, or `undefined` if it exceeds one page. */
async function readWholeHistory(sources: PageSources, scope: HistoryScope): Promise<Uint8Array | undefined> {
  if (!(await fitsOnePage(sources, scope))) return undefined;
  const page = await sources.log.histories.getPage(scope);
  sources.recordWork({ signature: 2, provedByte: page.length });
  // The history may have grown since it was measured.
  return readHistoryPage(page).next === undefined ? page : undefined;
}

/** Whether the history of `scope` fits one page. Uses entry lengths; reads no statement and builds no proof. */
async function fitsOnePage({ store, recordWork }: PageSources, scope: HistoryScope): Promise<boolean> {
  const summaries = await store.listEntries(scope, 0, Number.MAX_SAFE_INTEGER, MAX_PAGE_ENTRIES + 1);
  recordWork({ row: summaries.length });
  return summaries.length <= MAX_PAGE_ENTRIES && limitByByteSize(summaries).length === summaries.length;
}

function throwTooLargeError(): never {
  throw new BeforehandError(
    "too-large",
    `a downloaded bundle is limited to a history of ${MAX_PAGE_ENTRIES} entries or 4 MiB; download the statement, then run: beforehand bundle FILE.scitt`,
  );
}
