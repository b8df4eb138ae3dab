import { getConsistencySpans } from "../../core/merkle/spans.ts";
import { PartialTree } from "../../core/merkle/tree.ts";
import { type DatedHead, signDatedHead } from "../../core/scitt/head.ts";
import { encodeHistoryPage, type HistoryPage, type HistoryProof } from "../../core/scitt/history-page.ts";
import { isIdleSince } from "../../core/scitt/index/epoch.ts";
import { computeScopeKey, type HistoryScope, toMapKey } from "../../core/scitt/index/keys.ts";
import type { Commit } from "../../core/scitt/receipt.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import type { Clock } from "./clock.ts";
import type { Indexer, StoredEpoch } from "./index/indexer.ts";
import { proveKey } from "./index/trie.ts";
import type { Keyring } from "./keyring.ts";
import { type LogReader, limitByByteSize, MAX_PAGE_ENTRIES } from "./reader.ts";
import type { RollbackGuard } from "./rollback-guard.ts";
import type { Store } from "./store.ts";

export interface HistoryQuery extends HistoryScope {
  /** For a continuation page: `from` is the previous page's `next`, and `size` is the first page's epoch size. */
  readonly from?: number | undefined;
  readonly size?: number | undefined;
  readonly limit?: number | undefined;
}

export interface HistoryProverOptions {
  readonly store: Store;
  readonly reader: LogReader;
  readonly indexer: Indexer;
  readonly keyring: Keyring;
  readonly rollbackGuard: RollbackGuard;
  readonly clock: Clock;
}

/** The maximum difference between an epoch's time and its head's time. Verifiers allow much more. */
const MAX_EPOCH_AGE_MS = 3000;
/** A client rejects a head that is over 5 minutes old by its own clock. */
const MAX_EARLIER_HEAD_AGE_MS = 4 * 60_000;
const MAX_HEAD_ATTEMPTS = 4;
const MAX_INDEX_STEPS = 4;

/** Serves the entries of a scope with a proof of completeness. */
export class HistoryProver {
  readonly #options: HistoryProverOptions;

  constructor(options: HistoryProverOptions) {
    this.#options = options;
  }

  async getPage({ iss, sub, from, size, limit = MAX_PAGE_ENTRIES }: HistoryQuery): Promise<Uint8Array> {
    if (limit < 1 || limit > MAX_PAGE_ENTRIES)
      throw new BeforehandError("usage", `query parameter "limit" is ${limit}, expected 1 to ${MAX_PAGE_ENTRIES}`);
    if ((from === undefined) !== (size === undefined))
      throw new BeforehandError("usage", 'query parameters "from" and "size" must both be set or both be omitted');
    const scope = { iss, sub };
    if (from !== undefined && size !== undefined)
      return encodeHistoryPage(await this.#listEntries(scope, from, size, limit));

    const { epoch, head } = await this.#getFreshEpoch(scope);
    const proof = await this.#buildProof(scope, epoch, head);
    return encodeHistoryPage({ ...(await this.#listEntries(scope, 0, epoch.size, limit)), proof });
  }

  /** Returns the current head, dated and signed. */
  async getSignedHead(): Promise<Uint8Array> {
    return this.#signHead(await this.#readDatedHead());
  }

  async #signHead(head: DatedHead): Promise<Uint8Array> {
    const { keyring, reader, rollbackGuard } = this.#options;
    await rollbackGuard.recordHead(head);
    return signDatedHead(head, await keyring.getSigner("history", await reader.getPolicy()));
  }

  /**
   * Reads the tree size within the second that dates it, so an honest log never signs a smaller head with a later date.
   */
  async #readDatedHead(): Promise<DatedHead> {
    const { clock, reader } = this.#options;
    for (let attempt = 0; attempt < MAX_HEAD_ATTEMPTS; attempt++) {
      const [before, { size, root }, after] = [await clock(), await reader.getHead(), await clock()];
      if (Math.floor(before / 1000) === Math.floor(after / 1000)) return { size, root, time: new Date(before) };
    }
    throw new BeforehandError(
      "unavailable",
      `cannot read the log's head within one clock second after ${MAX_HEAD_ATTEMPTS} attempts`,
      { retryAfter: 1 },
    );
  }

  /** Returns an epoch that covers every acknowledged entry of `scope`, building one if necessary. */
  async #getFreshEpoch(scope: HistoryScope): Promise<{ epoch: StoredEpoch; head: DatedHead }> {
    const { store, indexer } = this.#options;
    const newestIndex = (await store.findLastIndex(scope, Number.MAX_SAFE_INTEGER)) ?? -1;
    for (let stepCount = 0; stepCount <= MAX_INDEX_STEPS; stepCount++) {
      const failure = stepCount > 0 && (await indexer.step().catch(toBeforehandError));
      if (failure instanceof BeforehandError)
        return (await this.#findEarlierEpoch(newestIndex)) ?? Promise.reject(failure);
      const epoch = await store.index.getLatestEpoch(true);
      const head = await this.#readDatedHead();
      if (!epoch) continue;
      const isRecent = Math.abs(head.time.getTime() - 1000 * epoch.time) <= MAX_EPOCH_AGE_MS;
      if (isIdleSince(epoch, epoch.index, head.size) || (isRecent && newestIndex < epoch.size)) return { epoch, head };
    }
    throw new BeforehandError(
      "unavailable",
      `the index is still behind the log after ${MAX_INDEX_STEPS} epochs; retry`,
      { retryAfter: 1 },
    );
  }

  /**
   * The fallback for a log that cannot register an epoch, as on a full disk. Returns the last epoch with the head and
   * time of its commit, or `undefined` if that would omit entry `newestIndex` or a policy change, or a client would
   * reject it.
   */
  async #findEarlierEpoch(newestIndex: number): Promise<{ epoch: StoredEpoch; head: DatedHead } | undefined> {
    const { store, clock } = this.#options;
    const epoch = await store.index.getLatestEpoch(true);
    if (!epoch || newestIndex >= epoch.size) return undefined;
    const [{ size, root, time }] = (await store.getCommits([epoch.index as number])) as [Commit];
    const isProvable = Math.abs(time - 1000 * epoch.time) <= MAX_EPOCH_AGE_MS;
    const isRecent = (await clock()) - time <= MAX_EARLIER_HEAD_AGE_MS;
    if (!isProvable || !isRecent || (await store.listPolicyChanges(size, 1)).length > 0) return undefined;
    return { epoch, head: { size, root, time: new Date(time) } };
  }

  async #buildProof(scope: HistoryScope, epoch: StoredEpoch, head: DatedHead): Promise<HistoryProof> {
    const { store, reader } = this.#options;
    const index = epoch.index as number;
    const lastIndex = await store.findLastIndex(scope, epoch.size);
    const commits = await store.getCommits(lastIndex === undefined ? [index] : [index, lastIndex]);
    const paths = commits.map(({ size }) => getConsistencySpans(size, head.size));
    const tree = await PartialTree.load(store.readStoredHashes, paths.flat());
    const [fromEpoch = [], fromLast = []] = paths.map((spans) => tree.hashSpans(spans));
    // One call, so that the statements share their queries.
    const changes = (await reader.getPolicy()).getEvidenceIndexes(scope.iss);
    const [statement, ...policy] = await reader.getTransparentStatements([index, ...changes]);
    return {
      ...(await proveKey(store.index.readPages, epoch, toMapKey(computeScopeKey(scope)))),
      head: await this.#signHead(head),
      epoch: statement as Uint8Array,
      fromEpoch,
      fromLast,
      policy,
    };
  }

  async #listEntries(scope: HistoryScope, from: number, size: number, limit: number): Promise<HistoryPage> {
    const summaries = await this.#options.store.listEntries(scope, from, size, limit + 1);
    const indexes = limitByByteSize(summaries.slice(0, limit));
    return {
      entries: await this.#options.reader.getTransparentStatements(indexes),
      next: summaries[indexes.length]?.index,
    };
  }
}
