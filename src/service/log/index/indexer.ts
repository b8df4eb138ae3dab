import { type Epoch, encodeEpochContent, isIdleSince } from "../../../core/scitt/index/epoch.ts";
import type { Commit } from "../../../core/scitt/receipt.ts";
import type { ServiceContent } from "../../../core/scitt/service-statement.ts";
import { createSingleFlight, sleep } from "../../../util/time.ts";
import type { Clock } from "../clock.ts";
import {
  EMPTY_TRIE,
  type IndexedEntry,
  type PageReader,
  TrieBuilder,
  type TrieChanges,
  type TrieState,
} from "./trie.ts";

export interface StoredEpoch extends Epoch, TrieState {
  /** The log index of the epoch's statement, once it is registered. */
  readonly index: number | undefined;
}

/** The storage of the index. All of it can be rebuilt from the log. */
export interface IndexStore {
  readonly readPages: PageReader;
  /** Returns the newest epoch or, with `registered`, the newest whose statement is in the log. */
  getLatestEpoch(registered: boolean): Promise<StoredEpoch | undefined>;
  /** Stores `epoch` and returns `true`, unless another node has stored one since the epoch of size `previousSize`. */
  saveEpoch(epoch: TrieChanges & Epoch, previousSize: number): Promise<boolean>;
  markRegistered(size: number, index: number): Promise<void>;
}

/** The part of `Store` that the indexer uses. */
interface IndexerStore {
  readonly index: IndexStore;
  getLastCommit(): Promise<Commit | undefined>;
  getCommits(indexes: readonly number[]): Promise<Commit[]>;
  listEntryKeys(from: number, to: number): Promise<IndexedEntry[]>;
}

export interface IndexerOptions {
  readonly store: IndexerStore;
  readonly clock: Clock;
  register(content: ServiceContent): Promise<number>;
}

/** Bounds the pages in memory when the index has fallen behind. */
const MAX_EPOCH_ENTRIES = 50_000;
/** About a few milliseconds of indexing, during which requests are blocked. */
const ENTRY_BATCH_SIZE = 1000;
const PAGE_BATCH_SIZE = 200;

/** Builds the verifiable index off the commit path, in epochs, and registers each epoch's root in the log. */
export class Indexer {
  readonly #options: IndexerOptions;

  constructor(options: IndexerOptions) {
    this.#options = options;
  }

  /**
   * Adds one epoch, unless the log has been idle since the last. Returns whether there was work. Concurrent calls share
   * one run.
   */
  readonly step: () => Promise<boolean> = createSingleFlight(() => this.#runStep());

  /** Returns the number of entries that the registered index does not cover, excluding its own statement. */
  async getLag(): Promise<number> {
    const { store } = this.#options;
    const epoch = await store.index.getLatestEpoch(true);
    return ((await store.getLastCommit()) as Commit).size - (epoch ? epoch.size + 1 : 0);
  }

  async #runStep(): Promise<boolean> {
    const { store, register } = this.#options;
    const lastEpoch = await store.index.getLatestEpoch(false);
    // A crash may have occurred between storing an epoch and registering it. Every node signs the same statement for
    // it.
    const epoch = lastEpoch && lastEpoch.index === undefined ? lastEpoch : await this.#buildEpoch(lastEpoch);
    if (typeof epoch === "boolean") return epoch;
    await store.index.markRegistered(epoch.size, await register(encodeEpochContent(epoch)));
    return true;
  }

  /** Returns the new epoch, `false` if there is nothing to index, or `true` if another node stored it first. */
  async #buildEpoch(lastEpoch: StoredEpoch | undefined): Promise<Epoch | boolean> {
    const { store, clock } = this.#options;
    // The clock is read first, so the log's size at that time was at most the size read next.
    const now = await clock();
    const logSize = ((await store.getLastCommit()) as Commit).size;
    if (lastEpoch && isIdleSince(lastEpoch, lastEpoch.index, logSize)) return false;

    const builder = new TrieBuilder(store.index.readPages, lastEpoch ?? EMPTY_TRIE);
    const size = Math.min(logSize, builder.size + MAX_EPOCH_ENTRIES);
    while (builder.size < size) {
      await builder.add(await store.listEntryKeys(builder.size, Math.min(size, builder.size + ENTRY_BATCH_SIZE)));
      if (builder.size < size) await sleep();
    }
    while (builder.hashPages(PAGE_BATCH_SIZE)) await sleep();
    const time = size === logSize ? now : ((await store.getCommits([size]))[0] as Commit).time;
    const epoch = { ...builder.getChanges(), time: Math.floor(time / 1000) };
    return (await store.index.saveEpoch(epoch, lastEpoch?.size ?? 0)) ? epoch : true;
  }
}
