/** Large enough to keep every core busy. */
const BATCH_SIZE = 256;

/** Maps `items` in concurrent batches. If calls fail, throws the error of the first in `items` order. */
export async function mapConcurrently<Item, Result>(
  items: readonly Item[],
  mapper: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = [];
  for (let start = 0; start < items.length; start += BATCH_SIZE) {
    for (const outcome of await Promise.allSettled(
      items.slice(start, start + BATCH_SIZE).map((item) => mapper(item)),
    )) {
      if (outcome.status === "rejected") throw outcome.reason;
      results.push(outcome.value);
    }
  }
  return results;
}
