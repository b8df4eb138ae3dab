import { splitBulkRanges } from "../../core/scitt/bulk.ts";
import type { Epoch } from "../../core/scitt/index/epoch.ts";
import { equalBytes } from "../../util/bytes.ts";
import type { StoredEpoch } from "../log/index/indexer.ts";
import { EMPTY_TRIE, type IndexedEntry, TrieBuilder } from "../log/index/trie.ts";
import type { Store } from "../log/store.ts";
import { AuditFault } from "./fault.ts";

/** Rebuilds the index from replayed entries, and compares each registered epoch with it. Use one instance per batch. */
export class EpochVerifier {
  readonly #store: Store;
  readonly #storedCount: number;
  readonly #pendingEntries: readonly IndexedEntry[];
  readonly #savedEpoch: StoredEpoch | undefined;
  readonly #builder: TrieBuilder;
  #newestEpoch: (Epoch & { index: number }) | undefined;

  /** @param pendingEntries The entries that follow the first `storedCount`, and are not yet in `store`. */
  static async open(
    store: Store,
    storedCount: number,
    pendingEntries: readonly IndexedEntry[] = [],
  ): Promise<EpochVerifier> {
    return new EpochVerifier(store, storedCount, pendingEntries, await store.index.getLatestEpoch(false));
  }

  private constructor(
    store: Store,
    storedCount: number,
    pendingEntries: readonly IndexedEntry[],
    savedEpoch?: StoredEpoch,
  ) {
    this.#store = store;
    this.#storedCount = storedCount;
    this.#pendingEntries = pendingEntries;
    this.#savedEpoch = savedEpoch;
    this.#builder = new TrieBuilder(store.index.readPages, savedEpoch ?? EMPTY_TRIE);
  }

  async check(epoch: Epoch, index: number): Promise<void> {
    if (!equalBytes(await this.computeRoot(epoch.size), epoch.root)) {
      throw new AuditFault(
        index,
        `the entry registers an index root that does not match the log's first ${epoch.size} entries`,
      );
    }
    if (epoch.size === this.#builder.size) this.#newestEpoch = { ...epoch, index };
  }

  async computeRoot(size: number): Promise<Uint8Array> {
    if (size === this.#savedEpoch?.size) return this.#savedEpoch.root;
    // An epoch's size decreases only when an operator rebuilds the index.
    const builder =
      size < this.#builder.size ? new TrieBuilder(this.#store.index.readPages, EMPTY_TRIE) : this.#builder;
    for (const { start, end } of splitBulkRanges({ start: builder.size, end: Math.min(size, this.#storedCount) })) {
      await builder.add(await this.#store.listEntryKeys(start, end));
    }
    if (builder.size < size)
      await builder.add(this.#pendingEntries.slice(builder.size - this.#storedCount, size - this.#storedCount));
    return builder.root;
  }

  /** Writes the index of the newest verified epoch to the store. */
  async save(): Promise<void> {
    if (!this.#newestEpoch) return;
    const { size, time, index } = this.#newestEpoch;
    const savedSize = this.#savedEpoch?.size ?? 0;
    if (size > savedSize) await this.#store.index.saveEpoch({ ...this.#builder.getChanges(), time }, savedSize);
    await this.#store.index.markRegistered(size, index);
  }
}
