import { pMapIterable } from "p-map";
import type { Client } from "../../client/client.ts";
import type { Span } from "../../core/merkle/spans.ts";
import { type BulkReader, type BulkStatement, createBulkReader, splitBulkRanges } from "../../core/scitt/bulk.ts";
import type { Commit } from "../../core/scitt/receipt.ts";
import { MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { createSqlBulkReader, readLogSize } from "../store/bulk-reader.ts";
import type { Database } from "../store/database.ts";
import { AuditFault } from "./fault.ts";

/** A reader for the first `size` entries of a log. */
export interface LogSource extends BulkReader {
  readonly size: number;
}

export function createHttpBulkReader(client: Client): BulkReader {
  return createBulkReader((path) => client.get(path, MEDIA_TYPE.cbor));
}

/**
 * Opens the log in a database as a source for `copyLog`.
 * @param database The log's database. A service may continue to append to it.
 * @returns A source that ends at the log's current size.
 * @throws The database's error if the log's tables cannot be read.
 */
export async function openLogSource(database: Database): Promise<LogSource> {
  return { ...createSqlBulkReader(database), size: await readLogSize(database) };
}

export interface BulkPage {
  readonly start: number;
  readonly statements: readonly BulkStatement[];
  /** The commits that start in this page's range. Empty on the later pages of a range. */
  readonly commits: readonly Commit[];
}

const READ_CONCURRENCY = 3;

/** Reads `span` in order, prefetching up to `READ_CONCURRENCY` ranges. */
export async function* readPages(reader: BulkReader, span: Span): AsyncGenerator<BulkPage> {
  const readRange = (range: Span) => Promise.all([range, reader.readStatements(range), reader.readCommits(range)]);
  for await (let [range, statements, commits] of pMapIterable(splitBulkRanges(span), readRange, {
    concurrency: READ_CONCURRENCY,
  })) {
    for (let { start, end } = range; ; commits = []) {
      if (statements.length === 0) throw new AuditFault(start, "the entry is missing");
      if (start + statements.length > end)
        throw new AuditFault(
          start,
          `the source returned ${statements.length} statements for a range of ${end - start} entries`,
        );
      yield { start, statements, commits };
      start += statements.length;
      if (start === end) break;
      statements = await reader.readStatements({ start, end });
    }
  }
}

/** Complete commits, with their statements. */
export interface Batch extends Span {
  readonly commits: readonly Commit[];
  readonly statements: readonly BulkStatement[];
}

/** A commit is buffered in memory, so its size is limited, to eight times the capacity of a service's queue. */
const MAX_COMMIT = { entries: 65_536, bytes: 256 * 1024 * 1024 };

/** Reads `source` from index `from`, which must start a commit, and checks that the commits are contiguous. */
export async function* readBatches(source: LogSource, from: number): AsyncGenerator<Batch> {
  const commits: Commit[] = [];
  const statements: BulkStatement[] = [];
  let [start, committedSize] = [from, from];
  for await (const page of readPages(source, { start: from, end: source.size })) {
    for (const commit of page.commits) {
      const { first, size } = commit;
      if (first > committedSize) throw new AuditFault(committedSize, "no commit adds this entry");
      if (first < committedSize) throw new AuditFault(first, "two commits add this entry");
      if (size <= first || size - first > MAX_COMMIT.entries || size > source.size) {
        throw new AuditFault(first, `the commit claims a size of ${size}, in a log of ${source.size} entries`);
      }
      committedSize = size;
      commits.push(commit);
    }
    statements.push(...page.statements);
    const readSize = start + statements.length;
    if (readSize > committedSize) throw new AuditFault(committedSize, "no commit adds this entry");

    const completeCommits = commits.splice(0, commits.findLastIndex(({ size }) => size <= readSize) + 1);
    const end = completeCommits.at(-1)?.size;
    if (end !== undefined) {
      yield { start, end, commits: completeCommits, statements: statements.splice(0, end - start) };
      start = end;
    } else if (statements.reduce((sum, { statement }) => sum + statement.length, 0) > MAX_COMMIT.bytes) {
      throw new AuditFault(start, `the commit has more than ${MAX_COMMIT.bytes} bytes`);
    }
  }
}
