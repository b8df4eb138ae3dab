import { toMapKey } from "../../../core/scitt/index/keys.ts";
import { appendToLeaf, createEmptyLeaf, getKeyBit, type IndexProof } from "../../../core/scitt/index/proof.ts";
import { joinBytes } from "../../../util/bytes.ts";
import { BeforehandError } from "../../../util/errors.ts";
import {
  compareToItem,
  createBranch,
  getHeight,
  getPageNumber,
  hashItems,
  isBranch,
  type PageItem,
  parseItems,
  setBranchHash,
  splitItems,
} from "./items.ts";

/** Reads pages by number. Pages are immutable, so an epoch stays readable while the next is being built. */
export type PageReader = (pages: readonly number[]) => Promise<(Uint8Array | undefined)[]>;

/** The state of an index. Pages are numbered in creation order, so writes are sequential. */
export interface TrieState {
  /** The number of log entries that it covers. */
  readonly size: number;
  /** The top page, which is also the newest. */
  readonly top: number;
}

export const EMPTY_TRIE: TrieState = { size: 0, top: 0 };

/** A builder's output, to be stored in one transaction. */
export interface TrieChanges extends TrieState {
  readonly root: Uint8Array;
  readonly pages: readonly (readonly [page: number, bytes: Uint8Array])[];
  /** The pages that only earlier states use. */
  readonly replaced: readonly number[];
}

export type IndexedEntry = Readonly<Record<"issuerKey" | "subjectKey" | "entry", Uint8Array>>;

/** One changed leaf costs two hashes for each item of its page. */
const MAX_ITEMS = 32;

/** One scope's new entries. */
interface Update {
  readonly probe: PageItem;
  readonly entries: [index: number, entry: Uint8Array][];
}

/**
 * Extends an index with a log's next entries. It is a B-tree except that a full page splits at its topmost node, so
 * every page is a fragment of the unique trie that the keys determine.
 */
export class TrieBuilder {
  readonly #readPages: PageReader;
  readonly #newPages = new Map<number, PageItem[]>();
  /**
   * Unhashed branches by page, lowest first. With many issuers each `add` changes the same pages, so hashing is
   * deferred.
   */
  readonly #unhashed = new Map<number, PageItem>();
  readonly #replaced: number[] = [];
  #size: number;
  #top: number;
  #lastPage: number;

  constructor(readPages: PageReader, { size, top }: TrieState) {
    this.#readPages = readPages;
    this.#size = size;
    this.#top = this.#lastPage = top;
  }

  get size(): number {
    return this.#size;
  }

  /** The root hash. Requires at least one `add`. */
  get root(): Uint8Array {
    this.hashPages(Number.POSITIVE_INFINITY);
    return hashItems(this.#newPages.get(this.#top) as PageItem[]);
  }

  async add(entries: readonly IndexedEntry[]): Promise<void> {
    const [top = []] = this.#size > 0 ? await this.#takePages([this.#top]) : [];
    let items = await this.#applyUpdates(top, createUpdates(entries, this.#size));
    while (items.length > MAX_ITEMS) items = this.#packItems(items);
    this.#top = this.#createPage(items);
    this.#size += entries.length;
  }

  /** Hashes up to `pageCount` pages in advance of `root`. Returns whether any remain. */
  hashPages(pageCount: number): boolean {
    let remaining = pageCount;
    for (const [page, branch] of this.#unhashed) {
      if (remaining-- === 0) return true;
      setBranchHash(branch, this.#newPages.get(page) as PageItem[]);
      this.#unhashed.delete(page);
    }
    return false;
  }

  /** Returns the pages to store and delete. Requires at least one `add`. */
  getChanges(): TrieChanges {
    const { root } = this;
    const pages = [...this.#newPages].map(([page, items]) => [page, joinBytes(items)] as const);
    return { size: this.#size, top: this.#top, root, pages, replaced: this.#replaced };
  }

  /** Merges `updates` into one page's `items`. The result may exceed `MAX_ITEMS`. */
  async #applyUpdates(items: readonly PageItem[], updates: readonly Update[]): Promise<PageItem[]> {
    const merged: PageItem[] = [];
    const descents: { offset: number; branch: PageItem; updates: Update[] }[] = [];
    let itemIndex = 0;
    for (const update of updates) {
      while (itemIndex < items.length && compareToItem(update.probe, items[itemIndex] as PageItem) > 0)
        merged.push(items[itemIndex++] as PageItem);
      const [item, descent] = [items[itemIndex], descents.at(-1)];
      if (!item || compareToItem(update.probe, item) < 0) merged.push(foldEntries(update.probe, update));
      else if (!isBranch(item)) merged.push(foldEntries(joinBytes([items[itemIndex++] as PageItem]), update));
      else if (descent?.branch === item) descent.updates.push(update);
      else descents.push({ offset: merged.length, branch: item, updates: [update] });
    }
    merged.push(...items.slice(itemIndex));

    const childPages =
      descents.length > 0 ? await this.#takePages(descents.map(({ branch }) => getPageNumber(branch))) : [];
    const { length: initialLength } = merged;
    for (const [i, { offset, updates }] of descents.entries()) {
      const packed = this.#packItems(await this.#applyUpdates(childPages[i] as PageItem[], updates));
      merged.splice(offset + merged.length - initialLength, 1, ...packed);
    }
    return this.#compactItems(merged);
  }

  /**
   * New keys are inserted where they diverge, which may be near the root. Moving the lowest subtrees into child pages
   * first keeps the tree shallow.
   */
  #compactItems(items: PageItem[]): PageItem[] {
    const packSubtrees = (subtree: PageItem[], height: number): PageItem[] => {
      if (subtree.length === 1) return subtree;
      if (getHeight(subtree) <= height) return this.#packItems(subtree);
      const { left, right } = splitItems(subtree);
      return [...packSubtrees(left, height), ...packSubtrees(right, height)];
    };
    let compacted = items;
    for (let height = 0; compacted.length > MAX_ITEMS && height < getHeight(items); height++)
      compacted = packSubtrees(compacted, height);
    return compacted;
  }

  /** Stores `items` in new pages, and returns the items that reference them in the parent page. */
  #packItems(items: PageItem[]): PageItem[] {
    if (items.length === 1) return items;
    if (items.length <= MAX_ITEMS) {
      const page = this.#createPage(items);
      const branch = createBranch(page, items);
      this.#unhashed.set(page, branch);
      return [branch];
    }
    const { left, right } = splitItems(items);
    return [...this.#packItems(left), ...this.#packItems(right)];
  }

  #createPage(items: PageItem[]): number {
    this.#newPages.set(++this.#lastPage, items);
    return this.#lastPage;
  }

  /** Reads pages that are about to be replaced. */
  async #takePages(pages: readonly number[]): Promise<PageItem[][]> {
    const storedPages = pages.filter((page) => !this.#newPages.has(page));
    const storedItems = storedPages.length > 0 ? await readItems(this.#readPages, storedPages) : [];
    this.#replaced.push(...storedPages);
    return pages.map((page) => {
      const newPage = this.#newPages.get(page);
      this.#newPages.delete(page);
      this.#unhashed.delete(page);
      return newPage ?? (storedItems.shift() as PageItem[]);
    });
  }
}

/** Returns the leaf that a lookup of `key` reaches, and the sibling hashes on its path. */
export async function proveKey(readPages: PageReader, { top }: TrieState, key: Uint8Array): Promise<IndexProof> {
  const probe = createEmptyLeaf(key);
  const path: [number, Uint8Array][] = [];
  for (let page = top; ;) {
    let [items] = (await readItems(readPages, [page])) as [PageItem[]];
    while (items.length > 1) {
      const { bit, left, right } = splitItems(items);
      const [pathItems, siblingItems] = getKeyBit(probe, bit) ? [right, left] : [left, right];
      path.unshift([bit, hashItems(siblingItems)]);
      items = pathItems;
    }
    const [item] = items as [PageItem];
    if (!isBranch(item)) return { leaf: item, path };
    page = getPageNumber(item);
  }
}

async function readItems(readPages: PageReader, pages: readonly number[]): Promise<PageItem[][]> {
  return (await readPages(pages)).map((bytes, i) => {
    if (bytes) return parseItems(bytes);
    const message = `index page ${pages[i]} was deleted by a newer epoch during the read; retry`;
    throw new BeforehandError("unavailable", message, { retryAfter: 1 });
  });
}

/** Returns updates in key order. Each entry belongs to two scopes: its issuer's and its subject's. */
function createUpdates(entries: readonly IndexedEntry[], first: number): Update[] {
  return (["issuerKey", "subjectKey"] as const).flatMap((scope) => {
    // The sort is stable, so a scope's entries stay in log order.
    const order = [...entries.keys()].sort((a, b) => compareKeys(entries[a]?.[scope], entries[b]?.[scope]));
    const updates: Update[] = [];
    let lastKey: Uint8Array | undefined;
    for (const i of order) {
      const { [scope]: key, entry } = entries[i] as IndexedEntry;
      if (!lastKey || compareKeys(key, lastKey) !== 0)
        updates.push({ probe: createEmptyLeaf(toMapKey(key)), entries: [] });
      updates.at(-1)?.entries.push([first + i, entry]);
      lastKey = key;
    }
    return updates;
  });
}

function compareKeys(a: Uint8Array = new Uint8Array(), b: Uint8Array = a): number {
  let i = 0;
  while (i < a.length - 1 && a[i] === b[i]) i++;
  return (a[i] as number) - (b[i] as number);
}

function foldEntries(leaf: PageItem, { entries }: Update): PageItem {
  for (const [index, entry] of entries) appendToLeaf(leaf, index, entry);
  return leaf;
}
