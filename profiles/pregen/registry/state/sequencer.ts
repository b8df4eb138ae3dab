import { PartialTree } from "../../../../src/core/merkle/tree.ts";
import { Conflict } from "../../../../src/service/store/database.ts";
import { BeforehandError } from "../../../../src/util/errors.ts";
import type { AuditRoot } from "../../format/anchor.ts";
import type { Vault } from "../../format/vault.ts";
import { Batch } from "./batch.ts";
import { RecordCache } from "./record-cache.ts";
import { getParentKey, type RecordSource } from "./records.ts";
import type { Head, RegistryStore } from "./store.ts";
import { Transaction } from "./transaction.ts";

/** A command may run more than once, so all of its effects must go through the transaction. */
export type Command<T> = (transaction: Transaction) => Promise<T>;

export interface SequencerOptions {
  readonly store: RegistryStore;
  readonly vault: Vault;
  /** Milliseconds since 1970. By default, the database's clock. */
  readonly clock?: (() => number) | undefined;
  /**
   * Rejects a clock reading that must not be signed. Time is monotonic, so one wrong reading would affect every later
   * event.
   */
  readonly checkClock?: ((timeMs: number) => Promise<void>) | undefined;
  /** Resolves once the requests that have already arrived were read, so that they share a commit. */
  readonly waitForPendingRequests?: (() => Promise<unknown>) | undefined;
  readonly onCommit?: (() => void) | undefined;
}

interface Submission {
  readonly readRecords: (records: RecordSource) => Promise<unknown> | undefined;
  readonly command: (transaction: Transaction, prefetched: unknown) => Promise<unknown>;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

const MAX_QUEUE_LENGTH = 8192;
const MAX_BATCH_SIZE = 128;
const MAX_ATTEMPTS = 20;

/**
 * Runs commands serially, and commits all queued commands in one transaction. Each commit appends audit events and
 * fails if the chain has grown in the meantime, so every response reflects all that any node acknowledged before it.
 */
export class Sequencer {
  readonly cache: RecordCache;
  readonly #options: SequencerOptions;
  readonly #queue: Submission[] = [];
  #running: Promise<void> | undefined;
  /** The right edge of the tree at the last commit. The next batch takes ownership of it. */
  #tree: PartialTree | undefined;
  /**
   * The newest state that this node has committed or read. Every later state must extend it. It needs no
   * `RollbackGuard` storage, because the roots anchored in the log detect a rollback across restarts.
   */
  #committed: (AuditRoot & { readonly hash: string }) | undefined;

  constructor(options: SequencerOptions) {
    this.#options = options;
    this.cache = new RecordCache(options.store);
  }

  /** Runs `command`, and settles once its changes are durable. */
  run<T>(command: Command<T>): Promise<T> {
    return this.runWithPrefetch(() => undefined, command);
  }

  /**
   * Like `run`, with the command's reads in `readRecords`, so that the commands of one commit share their queries.
   */
  runWithPrefetch<Read, T>(
    readRecords: (records: RecordSource) => Promise<Read> | undefined,
    command: (transaction: Transaction, prefetched: Read) => Promise<T>,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#queue.length >= MAX_QUEUE_LENGTH) {
        throw new BeforehandError("unavailable", `the registry's queue is full (${MAX_QUEUE_LENGTH} commands)`, {
          retryAfter: 1,
        });
      }
      this.#queue.push({ readRecords, command, resolve, reject } as Submission);
      this.#running ??= this.#processQueue();
    });
  }

  async drain(): Promise<void> {
    await this.#running;
  }

  async #processQueue(): Promise<void> {
    while (this.#queue.length > 0) {
      await this.#options.waitForPendingRequests?.();
      const submissions = this.#queue.splice(0, MAX_BATCH_SIZE);
      try {
        for (const settle of await this.#commitSubmissions(submissions)) settle();
      } catch (error) {
        for (const { reject } of submissions) reject(error);
      }
    }
    this.#running = undefined;
  }

  async #commitSubmissions(submissions: readonly Submission[]): Promise<(() => void)[]> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#options.store.withWriterLock((store) => this.#attemptCommit(store, submissions));
      } catch (cause) {
        if (cause instanceof Conflict && attempt < MAX_ATTEMPTS) continue;
        if (cause instanceof BeforehandError) throw cause;
        throw new BeforehandError("storage", "the registry cannot write its audit log", { cause, retryAfter: 1 });
      }
    }
  }

  async #attemptCommit(store: RegistryStore, submissions: readonly Submission[]): Promise<(() => void)[]> {
    const [head, clockTimeMs] = await Promise.all([store.getHead(), this.#options.clock?.() ?? store.getTime()]);
    await this.#options.checkClock?.(clockTimeMs);
    // Time must be monotonic, or an opt-out in effect could become pending again.
    const timeMs = Math.max(clockTimeMs, head.timeMs);
    const batch = await this.#beginBatch(store, head, timeMs);
    const prefetches = await Promise.allSettled(submissions.map(({ readRecords }) => readRecords(this.cache)));

    const settlers: (() => void)[] = [];
    for (const [i, { readRecords, command, resolve, reject }] of submissions.entries()) {
      const transaction = new Transaction(batch, this.#options.vault, Math.floor(timeMs / 1000), batch.size);
      const prefetch = prefetches[i] as PromiseSettledResult<unknown>;
      try {
        // A prefetched value is valid only until a command of this commit changes a record.
        const isCurrent = prefetch.status === "fulfilled" && batch.changes.size === 0;
        const result = await command(transaction, isCurrent ? prefetch.value : await readRecords(transaction));
        await batch.addTransaction(transaction);
        settlers.push(() => resolve(result));
      } catch (error) {
        settlers.push(() => reject(error));
      }
    }

    // The commit point. A crash before it stores nothing, and no signature has left this function. A crash after it
    // leaves stored decisions that no caller received.
    if (batch.size > head.size) await this.#appendBatch(store, batch, head, timeMs);
    const { size, lastHash: hash, tree } = batch;
    this.#committed = { size, hash, root: tree.computeRoot(size) };
    this.#tree = tree.copyRightEdge(size);
    return settlers;
  }

  async #beginBatch(store: RegistryStore, head: Head, timeMs: number): Promise<Batch> {
    const [committed, cachedTree] = [this.#committed, this.#tree];
    this.#tree = undefined;
    // An event's hash covers all earlier events, so an unchanged head needs no query.
    const isUnchanged = committed?.hash === head.hash;
    if (committed && !isUnchanged) await store.requireExtends(committed, "that this node committed");
    this.cache.clearIfStale(store, head.revision);
    const tree =
      (isUnchanged && cachedTree) || (await PartialTree.load(store.readStoredHashes, [{ start: 0, end: head.size }]));
    return new Batch(this.cache, head, tree, timeMs);
  }

  async #appendBatch(store: RegistryStore, batch: Batch, previousHead: Head, timeMs: number): Promise<void> {
    const { size } = batch;
    const revision = batch.changes.size > 0 ? size : previousHead.revision;
    const records = Array.from(batch.changes.values(), (change) => ({
      ...change,
      parent: getParentKey(change.kind, change.record),
      body: JSON.stringify(change.record),
    }));
    await store.append({ size, revision, timeMs, hash: batch.lastHash }, await batch.getSignedEvents(), records);
    this.cache.applyCommit(revision, records);
    this.#options.onCommit?.();
  }
}
