import * as v from "valibot";
import { parseWithSchema, uintSchema } from "../../util/schemas.ts";
import { END_OF_YEAR_9999 } from "../../util/time.ts";
import { decodeCbor, encodeCbor } from "../cose/cbor.ts";
import { bytesSchema } from "../cose/schema.ts";
import type { Span } from "../merkle/spans.ts";
import type { Commit } from "./receipt.ts";

// The format of the bulk routes, from which auditors and mirrors read a log.

/** No range crosses a multiple of this width, so all readers request the same cacheable ranges. */
export const BULK_WIDTH = 1024;

export interface BulkStatement {
  readonly statement: Uint8Array;
  readonly sideData?: Uint8Array | undefined;
}

/** A source of unverified log data. */
export interface BulkReader {
  /** Returns the first statements of `range`: at least one, and all unless they are large. */
  readStatements(range: Span): Promise<BulkStatement[]>;
  /** Returns the commits whose first entry is in `range`. */
  readCommits(range: Span): Promise<Commit[]>;
}

export function* splitBulkRanges({ start, end }: Span): Generator<Span> {
  while (start < end) {
    const next = Math.min(end, start - (start % BULK_WIDTH) + BULK_WIDTH);
    yield { start, end: next };
    start = next;
  }
}

function formatBulkPath(kind: "statements" | "commits", { start, end }: Span): string {
  return `/bulk/${kind}/${start}/${end - start}`;
}

const statementsSchema = v.array(v.strictTuple([bytesSchema, v.nullable(bytesSchema)]));
const timeSchema = v.pipe(uintSchema, v.maxValue(1000 * END_OF_YEAR_9999));
const commitsSchema = v.array(
  v.strictTuple([uintSchema, uintSchema, bytesSchema, timeSchema, bytesSchema, bytesSchema]),
);

export function encodeStatements(statements: readonly BulkStatement[]): Uint8Array {
  return encodeCbor(statements.map(({ statement, sideData }) => [statement, sideData ?? null]));
}

export function encodeCommits(commits: readonly Commit[]): Uint8Array {
  return encodeCbor(commits.map((it) => [it.first, it.size, it.root, it.time, it.protectedBytes, it.signature]));
}

/** Parses the `rows` of a query result or a response. `description` names them in errors. */
export function parseBulkStatements(rows: unknown, description: string): BulkStatement[] {
  return parseWithSchema(rows, statementsSchema, description, "malformed").map(([statement, sideData]) => ({
    statement,
    sideData: sideData ?? undefined,
  }));
}

export function parseBulkCommits(rows: unknown, description: string): Commit[] {
  return parseWithSchema(rows, commitsSchema, description, "malformed").map(
    ([first, size, root, time, protectedBytes, signature]) => ({ first, size, root, time, protectedBytes, signature }),
  );
}

/** Reads the bulk routes through `get`. */
export function createBulkReader(get: (path: string) => Promise<Uint8Array>): BulkReader {
  const read = async <T>(path: string, parseRows: (rows: unknown, description: string) => T): Promise<T> =>
    parseRows(decodeCbor(await get(path), path), path);
  return {
    readStatements: (range) => read(formatBulkPath("statements", range), parseBulkStatements),
    readCommits: (range) => read(formatBulkPath("commits", range), parseBulkCommits),
  };
}
