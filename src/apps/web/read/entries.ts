import type { Registered } from "../../../core/scitt/history.ts";
import { type Commit, toReceiptTime } from "../../../core/scitt/receipt.ts";
import { parseStatement } from "../../../core/scitt/statement.ts";
import type { ReadWork } from "../../../service/http/read-cost.ts";
import type { CosignatureCollector } from "../../../service/log/cosignature-collector.ts";
import type { Log } from "../../../service/log/log.ts";
import { limitByByteSize } from "../../../service/log/reader.ts";
import type { EntrySummary, Store } from "../../../service/log/store.ts";
import type { Tlog } from "../../../service/log/tlog.ts";
import type { EntryFilter } from "../../../service/store/entry-filter.ts";
import type { EntrySearch } from "../../../service/store/entry-search.ts";

/** The read-only data sources of the pages. */
export interface PageSources {
  readonly log: Log;
  readonly store: Store;
  readonly entrySearch: EntrySearch;
  readonly tlog: Tlog;
  readonly cosignatureCollector: Pick<CosignatureCollector, "getStatus">;
  /** Adds to the cost of the request that is being served. */
  recordWork(work: ReadWork): void;
}

/** Consecutive entries that match a filter. */
export interface EntrySlice {
  /** The entries, newest first. */
  readonly entries: readonly Registered[];
  /** The `before` value of the next older slice, if there is one. */
  readonly olderCursor: number | undefined;
  /** Whether the request was for a slice other than the newest. */
  readonly isOlderPage: boolean;
}

/** The limits of one slice. It ends with the first statement at which the total size exceeds `bytes`. */
export interface ReadBudget {
  readonly entries: number;
  readonly bytes: number;
}

export async function readEntrySlice(
  sources: PageSources,
  filter: EntryFilter,
  budget: ReadBudget,
  before?: number,
): Promise<EntrySlice> {
  const summaries = await sources.entrySearch.listNewest(filter, before ?? Number.MAX_SAFE_INTEGER, budget.entries + 1);
  const entries = await readEntries(sources, summaries.slice(0, budget.entries), budget.bytes);
  const olderCursor = entries.length < summaries.length ? entries.at(-1)?.inclusion.index : undefined;
  return { entries, olderCursor, isOlderPage: before !== undefined };
}

export function isCompleteSlice({ olderCursor, isOlderPage }: EntrySlice): boolean {
  return olderCursor === undefined && !isOlderPage;
}

/**
 * Reads the leading entries of `summaries`, up to about `maxBytes`. They were verified at admission, so no signature is
 * checked and no proof is built.
 */
export async function readEntries(
  { log, store, recordWork }: PageSources,
  summaries: readonly EntrySummary[],
  maxBytes: number,
): Promise<Registered[]> {
  const indexes = limitByByteSize(summaries, maxBytes);
  const [storedEntries, commits, { enrollments }] = await Promise.all([
    store.getStatements(indexes),
    store.getCommits(indexes),
    log.reader.getPolicy(),
  ]);
  recordWork({
    parsedEntry: storedEntries.length,
    parsedByte: storedEntries.reduce((sum, entry) => sum + entry.statement.length, 0),
  });
  return storedEntries.map((entry, i) => {
    const statement = parseStatement(entry.statement);
    const compromise = enrollments.get(statement.iss)?.findKey(statement.kid)?.compromise;
    // The only receipt fields that `buildChain` reads.
    const inclusion = { index: indexes[i], time: toReceiptTime((commits[i] as Commit).time), compromise };
    return { statement, inclusion: inclusion as Registered["inclusion"] };
  });
}
