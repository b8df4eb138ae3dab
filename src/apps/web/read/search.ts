import type { Registered } from "../../../core/scitt/history.ts";
import { computeIssuerKey } from "../../../core/scitt/index/keys.ts";
import type { SearchResult } from "../../../service/store/entry-search.ts";
import { fromHex } from "../../../util/bytes.ts";
import { type PageSources, readEntries } from "./entries.ts";

/** Every interpretation of a search query. */
export interface SearchMatches {
  /** The query, if it is an issuer's name. */
  readonly iss: string | undefined;
  /** One entry of each claim or subject with that name. */
  readonly subjects: readonly Registered[];
  /** The entry with that index, or the entries with that digest. */
  readonly entries: readonly Registered[];
  readonly complete: boolean;
}

const INDEX_QUERY = /^(?:#|entry )?(\d{1,15})$/i;
const DIGEST_QUERY = /^(?:sha256:)?([0-9a-f]{64})$/i;
const MAX_READ_BYTES = 256 * 1024;
const NO_RESULTS: SearchResult = { entries: [], complete: true };

export async function searchLog(sources: PageSources, query: string): Promise<SearchMatches> {
  const { entrySearch } = sources;
  sources.recordWork({ search: 1 });
  const [index, digest] = [INDEX_QUERY.exec(query)?.[1], DIGEST_QUERY.exec(query)?.[1]];
  const issuerEntries = await entrySearch.listNewest({ issuer: computeIssuerKey(query) }, Number.MAX_SAFE_INTEGER, 1);
  const subjectResult = await entrySearch.findBySubject(query);
  const digestResult = digest ? await entrySearch.findByDigest(fromHex(digest.toLowerCase())) : NO_RESULTS;
  const indexCandidates = index ? await entrySearch.listNewest(undefined, Number(index) + 1, 1) : [];
  const matchedSummaries = [
    ...indexCandidates.filter((entry) => entry.index === Number(index)),
    ...digestResult.entries,
  ];

  const subjects = await readEntries(sources, subjectResult.entries, MAX_READ_BYTES);
  const entries = await readEntries(sources, matchedSummaries, MAX_READ_BYTES);
  const isFullyRead = subjects.length === subjectResult.entries.length && entries.length === matchedSummaries.length;
  const complete = subjectResult.complete && digestResult.complete && isFullyRead;
  return { iss: issuerEntries.length > 0 ? query : undefined, subjects, entries, complete };
}
