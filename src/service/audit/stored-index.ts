import { isBytes } from "../../core/cose/cbor.ts";
import { EPOCH_CONTENT_TYPE, readEpoch } from "../../core/scitt/index/epoch.ts";
import { COUNT_OFFSET, KEY_OFFSET, LEAF_BYTES } from "../../core/scitt/index/proof.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { isUint } from "../../util/schemas.ts";
import type { StoredEpoch } from "../log/index/indexer.ts";
import {
  createBranch,
  getPageNumber,
  hashItems,
  isBranch,
  type PageItem,
  parseItems,
  setBranchHash,
} from "../log/index/items.ts";
import type { Store } from "../log/store.ts";
import type { Database } from "../store/database.ts";
import { SqlIndexStore } from "../store/sql-index-store.ts";
import { EpochVerifier } from "./epochs.ts";
import { AuditFault } from "./fault.ts";
import type { LogSource } from "./source.ts";

// A store's pages are verified against its epochs' roots, and those roots against the replay. The pages need not equal
// the replay's, since their layout depends on how the entries were batched.

const MAX_ATTEMPTS = 5;

/** Returns the store's epochs, after verifying that their live pages hash to their roots. */
export async function checkStoredPages(database: Database): Promise<StoredEpoch[]> {
  const store = new SqlIndexStore(database);
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const epochs = await store.listEpochs();
    const liveEpochs = [epochs.at(-1), epochs.findLast(({ index }) => index !== undefined)];
    let firstInvalid: { epoch: StoredEpoch; page: number } | undefined;
    for (const epoch of epochs) {
      const page = await findInvalidPage(store, epoch, liveEpochs.includes(epoch));
      if (page !== undefined) firstInvalid ??= { epoch, page };
    }
    if (!firstInvalid) return epochs;
    // A running service deletes old epochs with their pages, so a missing page is a fault only if its epoch still
    // exists.
    const { epoch, page } = firstInvalid;
    if ((await store.listEpochs()).some(({ size }) => size === epoch.size)) {
      throw createEpochFault(epoch, `it has a damaged or missing page (page ${page} or an ancestor)`);
    }
  }
  throw new BeforehandError(
    "unavailable",
    `the index changed during each of ${MAX_ATTEMPTS} read attempts; audit a backup, or the URL`,
  );
}

/** Compares `epochs` with the statements that register them, which `replayStore` has verified. */
export async function checkStoredEpochs(
  epochs: readonly StoredEpoch[],
  source: LogSource,
  replayStore: Store,
): Promise<void> {
  for (const epoch of epochs) {
    const { size, root, time, index } = epoch;
    if (!isUint(size) || size < 1 || size > source.size)
      throw createEpochFault(epoch, `its size is out of range, expected 1 to ${source.size}`);
    if (index === undefined) {
      const expected = await (await EpochVerifier.open(replayStore, source.size)).computeRoot(size);
      if (!equalBytes(root, expected)) throw createEpochFault(epoch, "it has a root that does not match the entries");
      continue;
    }
    const [stored] =
      isUint(index) && index < source.size ? await source.readStatements({ start: index, end: index + 1 }) : [];
    const statement = stored && !stored.sideData ? parseStatement(stored.statement) : undefined;
    const registered = statement?.contentType === EPOCH_CONTENT_TYPE ? readEpoch(statement) : undefined;
    if (registered?.size !== size || registered.time !== time || !equalBytes(registered.root, root)) {
      throw createEpochFault(epoch, "it differs from the epoch that this entry registers");
    }
  }
}

async function findInvalidPage(
  store: SqlIndexStore,
  epoch: StoredEpoch,
  checksDescendants: boolean,
): Promise<number | undefined> {
  /** A page that is marked obsolete while this epoch uses it would be deleted, so it is treated as missing. */
  const readItems = async (pages: readonly number[]): Promise<(PageItem[] | undefined)[]> => {
    const isObsolete = await store.areObsolete(pages, epoch.size);
    return (await store.readPages(pages)).map((bytes, i) => (isObsolete[i] ? undefined : parsePage(bytes)));
  };
  const findInvalidDescendant = async (items: readonly PageItem[]): Promise<number | undefined> => {
    const branches = items.filter(isBranch);
    const children = branches.length > 0 ? await readItems(branches.map(getPageNumber)) : [];
    for (const [i, branch] of branches.entries()) {
      const [page, child] = [getPageNumber(branch), children[i]];
      const invalidPage =
        child && equalBytes(setBranchHash(createBranch(page, child), child), branch)
          ? await findInvalidDescendant(child)
          : page;
      if (invalidPage !== undefined) return invalidPage;
    }
    return undefined;
  };
  const [top] = await readItems([epoch.top]);
  if (!top || !isBytes(epoch.root) || !equalBytes(hashItems(top), epoch.root)) return epoch.top;
  return checksDescendants ? findInvalidDescendant(top) : undefined;
}

/** Returns the items of a page, or `undefined` if it is malformed. Hashing requires the keys to be sorted. */
function parsePage(bytes: unknown): PageItem[] | undefined {
  if (!isBytes(bytes) || bytes.length === 0 || bytes.length % LEAF_BYTES !== 0) return undefined;
  const items = parseItems(bytes);
  const isSortedAfter = (item: PageItem, previous: PageItem): boolean => {
    let offset = KEY_OFFSET;
    while (offset < COUNT_OFFSET - 1 && item[offset] === previous[offset]) offset++;
    return (item[offset] as number) > (previous[offset] as number);
  };
  return items.every((item, i) => i === 0 || isSortedAfter(item, items[i - 1] as PageItem)) ? items : undefined;
}

function createEpochFault({ size, index }: StoredEpoch, cause: string): AuditFault {
  return new AuditFault(index ?? size - 1, `the store's index of ${size} entries is invalid: ${cause}`);
}
