import type { Context } from "hono";
import { quote } from "../../../../src/util/text.ts";
import { createInvalidRequestError } from "../errors.ts";
import type { RecordKind, Records } from "../state/records.ts";
import type { StoredEvent } from "../state/store.ts";

export const PAGE_SIZE = 200;
/** A filtered list reads at most this many pages for one response, and then returns the cursor that it reached. */
const MAX_SCANNED_PAGES = 10;

/** By query parameter: how to read the value that it is compared with, and the possible values if they are fixed. */
type Filters<Row> = Readonly<Record<string, { getValue(row: Row): unknown; values?: readonly string[] }>>;

export interface Page<Row, Cursor> {
  readonly rows: Row[];
  /** `null` at the end of the list. */
  readonly next: Cursor | null;
  readonly scannedPageCount: number;
}

const PENDING_ITEM_FILTERS: Filters<{ status: string; licensee_id: string }> = {
  status: { getValue: ({ status }) => status, values: ["pending", "approved", "declined"] },
  licensee_id: { getValue: ({ licensee_id }) => licensee_id },
};

export const RECORD_FILTERS: { readonly [K in RecordKind]?: Filters<Records[K]> } = {
  "license-request": PENDING_ITEM_FILTERS,
  review: PENDING_ITEM_FILTERS,
};

export const EVENT_FILTERS: Filters<StoredEvent> = {
  action: { getValue: ({ event }) => event.action },
  actor: { getValue: ({ event }) => event.actor },
  licensee_id: {
    getValue: ({ event: { metadata } }) =>
      ((metadata.signed_body ?? metadata.receipt_body ?? metadata) as { licensee_id?: string }).licensee_id,
  },
};

/**
 * Returns up to PAGE_SIZE rows that match the request's filters. Each filter is a comma-separated list of values.
 * @param readRows Returns up to PAGE_SIZE rows after a cursor, each with its own cursor.
 */
export async function readPage<Row, Cursor>(
  c: Context,
  filters: Filters<Row>,
  after: Cursor,
  readRows: (after: Cursor) => Promise<(readonly [Cursor, Row])[]>,
): Promise<Page<Row, Cursor>> {
  const matchesFilters = parseFilters(c, filters);
  const rows: Row[] = [];
  let next = after;
  for (let scannedPageCount = 1; ; scannedPageCount++) {
    const scanned = await readRows(next);
    for (const [cursor, row] of scanned) {
      next = cursor;
      if (matchesFilters(row) && rows.push(row) === PAGE_SIZE) return { rows, next, scannedPageCount };
    }
    if (scanned.length < PAGE_SIZE) return { rows, next: null, scannedPageCount };
    if (scannedPageCount === MAX_SCANNED_PAGES) return { rows, next, scannedPageCount };
  }
}

function parseFilters<Row>(c: Context, filters: Filters<Row>): (row: Row) => boolean {
  const predicates = Object.entries(filters).flatMap(([name, { getValue, values }]) => {
    const expected = c.req.queries(name)?.flatMap((list) => list.split(","));
    if (!expected) return [];
    const unknown = expected.find((value) => value === "" || values?.includes(value) === false);
    if (unknown !== undefined) {
      throw createInvalidRequestError(
        `query parameter "${name}" has ${quote(unknown)}, expected ${values?.join(", ") ?? "a value"}`,
      );
    }
    return [(row: Row) => expected.includes(getValue(row) as string)];
  });
  return (row) => predicates.every((predicate) => predicate(row));
}
