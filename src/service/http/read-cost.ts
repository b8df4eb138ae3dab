import type { Context } from "hono";

// A cost unit is about one millisecond of one core. Cost is computed from the work done instead of timed, because a
// Worker's clock does not advance while code runs.

/**
 * The cost of each kind of work. Every read is charged for `responseByte`; a route adds work that its response size
 * does not reflect.
 */
const UNIT_COSTS = {
  responseByte: 1 / (64 * 1024),
  /** A byte of a statement for which a receipt is built. */
  provedByte: 1 / (16 * 1024),
  /** A row that is fetched by its key, or listed from an index. */
  row: 1 / 128,
  /** A stored statement that is decoded and interpreted. */
  parsedEntry: 1 / 8,
  parsedByte: 1 / (8 * 1024),
  signature: 1 / 2,
  /** A search scans a bounded number of rows that it does not return. */
  search: 8,
} as const;

/** The amount of each kind of work that a read has done. */
export type ReadWork = Partial<Record<keyof typeof UNIT_COSTS, number>>;

const COST_VARIABLE = "readCost";

/** Adds `work` to the cost of the request, which is charged whether or not the request succeeds. */
export function recordReadWork(c: Context, work: ReadWork): void {
  let cost: number = c.get(COST_VARIABLE) ?? 0;
  for (const [kind, amount] of Object.entries(work)) cost += amount * UNIT_COSTS[kind as keyof ReadWork];
  c.set(COST_VARIABLE, cost);
}

/** Returns the cost of a request whose handler has finished. */
export function getReadCost(c: Context): number {
  return (c.get(COST_VARIABLE) ?? 0) + Number(c.res.headers.get("content-length")) * UNIT_COSTS.responseByte;
}
