import type { Span } from "../../core/merkle/spans.ts";
import type { EntrySummary } from "../log/store.ts";
import { type Database, selectRows, type Write } from "./database.ts";

// With a SQL index on the issuer, each commit would rewrite one page per issuer. Entries are instead added to
// index_issuers with each epoch, so that the entries of one epoch share those page writes. Later entries are scanned.

/** Selects one issuer's or one subject's entries by key. `undefined` selects the whole log. */
export type EntryFilter = { readonly issuer: Uint8Array } | { readonly subject: Uint8Array } | undefined;

/** The SQL expression for an entry's stored length in bytes. */
export const ENTRY_LENGTH_SQL = "LENGTH(statement) + COALESCE(LENGTH(side_data), 0)";

/** The SQL expression for the number of entries that index_issuers covers. */
const INDEXED_COUNT_SQL = "(SELECT COALESCE(MAX(size), 0) FROM index_epochs)";

/**
 * Returns the write that adds a span to index_issuers. Run it in the transaction that saves the epoch of size `end`.
 */
export function createIssuerIndexWrite({ start, end }: Span): Write {
  const sql = "INSERT INTO index_issuers SELECT issuer_key, idx FROM entries WHERE idx >= ? AND idx < ? ORDER BY 1, 2";
  return { sql, rows: [[start, end]] };
}

/** Returns the first index in the span that is missing from index_issuers, which indicates corruption. */
export async function findUnindexedIssuerEntry(database: Database, { start, end }: Span): Promise<number | undefined> {
  // `idx + 0` prevents SQLite from using that bound for the scan instead of `end`.
  const sql = `SELECT idx FROM entries e WHERE idx >= ? AND idx < ? AND idx + 0 < ${INDEXED_COUNT_SQL} AND NOT EXISTS (
    SELECT 1 FROM index_issuers f WHERE f.issuer_key = e.issuer_key AND f.idx = e.idx
  ) ORDER BY idx LIMIT 1`;
  const [row] = await selectRows<[number]>(database, sql, start, end);
  return row?.[0];
}

/** Whether index_issuers has exactly one row for each entry that it covers. */
export async function isIssuerIndexCountValid(database: Database): Promise<boolean> {
  const [row] = await selectRows(database, `SELECT COUNT(*) - ${INDEXED_COUNT_SQL} FROM index_issuers`);
  return row?.[0] === 0;
}

/** Returns the first `limit` entries in `span` that match `filter`, sorted by index in `order`. */
export async function listEntries(
  database: Database,
  filter: EntryFilter,
  span: Span,
  order: "ASC" | "DESC",
  limit: number,
): Promise<EntrySummary[]> {
  const summaries: EntrySummary[] = [];
  const queries = await planQueries(database, filter, span);
  for (const { select, keys, start, end } of order === "ASC" ? queries : queries.reverse()) {
    if (start >= end || summaries.length === limit) continue;
    const sql = `${select} idx >= ? AND idx < ? ORDER BY idx ${order} LIMIT ?`;
    const rows = await selectRows<[number, number]>(database, sql, ...keys, start, end, limit - summaries.length);
    summaries.push(...rows.map(([index, length]) => ({ index, length })));
  }
  return summaries;
}

/** The query for one part of a span. */
interface RangeQuery extends Span {
  /** The SQL that precedes the condition on `idx`. */
  readonly select: string;
  readonly keys: readonly Uint8Array[];
}

const SELECT_FROM_ENTRIES = `SELECT idx, ${ENTRY_LENGTH_SQL} FROM entries WHERE`;
// A subquery, since with a join PostgreSQL might scan the entries from index 0.
const SELECT_FROM_ISSUER_INDEX = `SELECT idx, (SELECT ${ENTRY_LENGTH_SQL} FROM entries e WHERE e.idx = f.idx) FROM index_issuers f WHERE`;

async function planQueries(database: Database, filter: EntryFilter, { start, end }: Span): Promise<RangeQuery[]> {
  if (!filter) return [{ select: SELECT_FROM_ENTRIES, keys: [], start, end }];
  if ("subject" in filter)
    return [{ select: `${SELECT_FROM_ENTRIES} subject_key = ? AND`, keys: [filter.subject], start, end }];
  const [[indexedCount] = [0]] = await selectRows<[number]>(database, `SELECT ${INDEXED_COUNT_SQL}`);
  return [
    {
      select: `${SELECT_FROM_ISSUER_INDEX} issuer_key = ? AND`,
      keys: [filter.issuer],
      start,
      end: Math.min(end, indexedCount),
    },
    {
      select: `${SELECT_FROM_ENTRIES} issuer_key = ? AND`,
      keys: [filter.issuer],
      start: Math.max(start, indexedCount),
      end,
    },
  ];
}
