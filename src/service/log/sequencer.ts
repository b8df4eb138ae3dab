import type { KnownHead } from "../../core/merkle/check.ts";
import { getInclusionSpans } from "../../core/merkle/spans.ts";
import { PartialTree } from "../../core/merkle/tree.ts";
import type { PolicyState } from "../../core/scitt/policy/state.ts";
import { type Commit, createInclusionReceiptEncoder, signHead, toReceiptTime } from "../../core/scitt/receipt.ts";
import { equalBytes, toBinaryString } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { createSingleFlight } from "../../util/time.ts";
import type { Admitted, Candidate } from "./admission.ts";
import type { Clock, ClockGuard } from "./clock.ts";
import type { Keyring } from "./keyring.ts";
import { PolicyCache } from "./policy-cache.ts";
import { enforcePolicy } from "./policy-enforcement.ts";
import type { Profile } from "./profile.ts";
import type { RollbackGuard } from "./rollback-guard.ts";
import { extendsHead } from "./rollback-guard.ts";
import { appendCandidate, createMissingPredecessorError, findMissingPredecessors } from "./sequencing-steps.ts";
import type { NewEntry, Store } from "./store.ts";

/** A candidate's index in the log. A duplicate has no `receipt`; its original one is built from the store. */
export interface SequencedEntry {
  readonly index: number;
  readonly receipt?: Uint8Array | undefined;
}

export interface SequencerOptions {
  readonly store: Store;
  readonly keyring: Keyring;
  readonly profiles: readonly Profile[];
  /** Defaults to the store's clock. */
  readonly clock?: Clock | undefined;
  readonly clockGuard: ClockGuard;
  readonly rollbackGuard: RollbackGuard;
  onCommit?: ((commit: Commit) => void) | undefined;
}

interface Submission {
  readonly admitted: readonly Admitted[];
  resolve(outcomes: (SequencedEntry | BeforehandError)[]): void;
  reject(error: unknown): void;
}

/** The state that the next commit extends. */
interface Tip extends KnownHead {
  readonly time: number;
  readonly tree: PartialTree;
  readonly policy: PolicyState;
}

/**
 * Orders candidates, one commit at a time. There is no timer: a commit starts as soon as the previous one ends, and
 * includes everything that arrived in between. Nodes that share a store are serialized by its writer lock.
 */
export class Sequencer {
  readonly #options: SequencerOptions;
  readonly #policyCache: PolicyCache;
  #pending: Submission[] = [];
  #isRunning = false;
  #tip: Tip | undefined;
  /** A commit that was reported as failed, but may have been stored. */
  #uncertainCommit: Commit | undefined;
  /** The error of the last batch, until a commit or a probe succeeds. */
  #lastFailure: unknown;

  constructor(options: SequencerOptions) {
    this.#options = options;
    this.#policyCache = new PolicyCache(options.store);
  }

  /**
   * Commits entry 0, a policy that is admitted unchecked (RFC 9943 §5.1.2). Returns `false` if the log is not empty.
   */
  commitGenesis(genesis: Candidate, policy: PolicyState): Promise<boolean> {
    return this.#options.store.withWriterLock(async (store) => {
      if (await store.getLastCommit()) return false;
      const { clock = store.clock } = this.#options;
      await this.#signAndAppend(store, [genesis], { size: 0, tree: new PartialTree(), policy }, await clock());
      return true;
    });
  }

  /**
   * Returns one outcome for each element of `admitted`, in order; errors are passed through. Candidates of one call
   * share a commit, so none can be another's predecessor.
   */
  submit(admitted: readonly Admitted[]): Promise<(SequencedEntry | BeforehandError)[]> {
    if (admitted.every(isRejection)) return Promise.resolve([...admitted]);
    return new Promise((resolve, reject) => {
      this.#pending.push({ admitted, resolve, reject });
      if (this.#isRunning) return;
      this.#isRunning = true;
      queueMicrotask(() => this.#processBatches());
    });
  }

  /** Throws if the last batch failed and the store still rejects writes. Concurrent callers share one probe. */
  readonly checkWritable: () => Promise<void> = createSingleFlight(async () => {
    const failure = this.#lastFailure;
    if (!failure) return;
    await this.#options.store.probeWrite();
    if (this.#lastFailure === failure) this.#lastFailure = undefined;
  });

  async #processBatches(): Promise<void> {
    while (this.#pending.length > 0) {
      const batch = this.#pending;
      this.#pending = [];
      try {
        const candidates = batch
          .flatMap(({ admitted }) => admitted)
          .filter((item): item is Candidate => !isRejection(item));
        const outcomes = await this.#options.store.withWriterLock((store) => this.#commitBatch(store, candidates));
        let outcomeIndex = 0;
        for (const { admitted, resolve } of batch) {
          resolve(
            admitted.map((item) =>
              isRejection(item) ? item : (outcomes[outcomeIndex++] as SequencedEntry | BeforehandError),
            ),
          );
        }
      } catch (error) {
        this.#lastFailure = error;
        for (const { reject } of batch) reject(error);
      }
    }
    this.#isRunning = false;
  }

  async #commitBatch(store: Store, candidates: readonly Candidate[]): Promise<(SequencedEntry | BeforehandError)[]> {
    const { clock = store.clock, clockGuard, rollbackGuard } = this.#options;
    // Issued concurrently, so that they share a round trip.
    const [lastCommit, existingIndexes, now] = await Promise.all([
      store.getLastCommit(),
      store.findIndexes(candidates.map(({ keys }) => keys)),
      clock(),
    ]);
    if (!lastCommit)
      throw new BeforehandError(
        "storage",
        "rollback detected: the database has no commits; signing would fork the log",
      );
    const [tip] = await Promise.all([
      this.#loadTip(store, lastCommit),
      rollbackGuard.recordHead(lastCommit, lastCommit, store),
    ]);
    if (existingIndexes.every((index) => index !== undefined)) return existingIndexes.map((index) => ({ index }));

    // Cleared until this commit is known to be durable. After a failure, the tip is reloaded from the store.
    this.#tip = undefined;
    const time = await clockGuard.getCommitTime(clock, now, tip.time);
    const policyIndexBefore = tip.policy.lastIndex;
    try {
      const { results, newCandidates } = await this.#assignIndexes(store, candidates, existingIndexes, tip, time);
      const commit = newCandidates.length > 0 ? await this.#signAndAppend(store, newCandidates, tip, time) : undefined;
      // No receipt is returned before this. A crash above leaves the database ahead of the head records, which is safe.
      if (commit) await rollbackGuard.recordHead(commit, tip);
      this.#tip = commit ? { ...commit, tree: tip.tree.copyRightEdge(commit.size), policy: tip.policy } : tip;
      const buildReceipt = commit && createReceiptBuilder(commit, tip.tree);
      return results.map((index) => {
        if (typeof index !== "number") return index;
        return index < tip.size ? { index } : { index, receipt: buildReceipt?.(index) };
      });
    } catch (error) {
      if (tip.policy.lastIndex !== policyIndexBefore) this.#policyCache.invalidate();
      throw error;
    }
  }

  async #signAndAppend(
    store: Store,
    newCandidates: readonly Candidate[],
    { tree, size: first, policy }: Pick<Tip, "tree" | "size" | "policy">,
    time: number,
  ): Promise<Commit> {
    const size = first + newCandidates.length;
    const entries = newCandidates.map((candidate, i) => appendCandidate(tree, first + i, candidate));
    const signer = await this.#options.keyring.getSigner("receipt", policy);
    const commit = await signHead({ first, size, root: tree.computeRoot(size), time }, signer);

    // The commit point. A crash before it leaves nothing, since the signature has not left this function. A crash after
    // it leaves unacknowledged entries, whose senders get their receipts by resubmitting them.
    await this.#appendCommit(store, commit, entries);
    return commit;
  }

  async #appendCommit(store: Store, commit: Commit, entries: readonly NewEntry[]): Promise<void> {
    try {
      await store.append(commit, entries);
    } catch (error) {
      this.#uncertainCommit = commit;
      await this.#resolveUncertainCommit(this.#options.store).catch(() => undefined);
      throw error;
    }
    this.#reportCommit(commit);
  }

  /** If a failed commit was stored anyway, readers will serve its receipts, so it is reported like a successful one. */
  async #resolveUncertainCommit(store: Store): Promise<void> {
    const commit = this.#uncertainCommit;
    if (!commit || !(await extendsHead(store, commit))) return;
    this.#reportCommit(commit);
    await this.#options.rollbackGuard.recordHead(commit, commit, store);
  }

  #reportCommit(commit: Commit): void {
    this.#lastFailure = undefined;
    this.#uncertainCommit = undefined;
    this.#options.onCommit?.(commit);
  }

  /** Runs the checks that depend on the log's contents. `append` fails if the log's size has changed since. */
  async #assignIndexes(
    store: Store,
    candidates: readonly Candidate[],
    existingIndexes: readonly (number | undefined)[],
    { size, policy }: Tip,
    time: number,
  ): Promise<{ results: (number | BeforehandError)[]; newCandidates: Candidate[] }> {
    const { profiles } = this.#options;
    const missingPredecessors = await findMissingPredecessors(store, candidates);

    const newCandidates: Candidate[] = [];
    const assignedIndexes = new Map<string, number>();
    const results: (number | BeforehandError)[] = [];
    const commit = { first: size, time: toReceiptTime(time) };
    for (const [i, candidate] of candidates.entries()) {
      const id = toBinaryString(candidate.keys.entry);
      const existingIndex = existingIndexes[i] ?? assignedIndexes.get(id);
      const index = existingIndex ?? size + newCandidates.length;
      try {
        if (existingIndex === undefined) {
          if (candidate.exceededLimit) throw new BeforehandError("too-large", candidate.exceededLimit);
          if (missingPredecessors.has(candidate)) throw createMissingPredecessorError(candidate);
          const validation = enforcePolicy(candidate, policy, { index, ...commit }, profiles);
          if (validation) await validation;
          newCandidates.push(candidate);
          assignedIndexes.set(id, index);
        }
        results.push(index);
      } catch (error) {
        results.push(toBeforehandError(error));
      }
    }
    return { results, newCandidates };
  }

  /** Returns the tip for `lastCommit`, reloading it after another node's commit or a failure. */
  async #loadTip(store: Store, lastCommit: Commit): Promise<Tip> {
    if (this.#tip && equalBytes(lastCommit.root, this.#tip.root)) return this.#tip;

    // Under a newly acquired writer lock no earlier write is in flight, so a commit that is absent now is lost.
    await this.#resolveUncertainCommit(store);
    this.#uncertainCommit = undefined;

    const [tree, policy] = await Promise.all([
      PartialTree.load(store.readStoredHashes, [{ start: 0, end: lastCommit.size }]),
      this.#policyCache.getCurrent(store),
    ]);
    this.#tip = { ...lastCommit, tree, policy };
    return this.#tip;
  }
}

function isRejection(admitted: Admitted): admitted is BeforehandError {
  return admitted instanceof BeforehandError;
}

function createReceiptBuilder(commit: Commit, tree: PartialTree): (index: number) => Uint8Array {
  const encodeReceipt = createInclusionReceiptEncoder(commit);
  return (index) => encodeReceipt(index, tree.hashSpans(getInclusionSpans(index, commit.size)));
}
