import type { StoredHashReader } from "../../core/merkle/tree.ts";
import type { HistoryScope } from "../../core/scitt/history-page.ts";
import type { Commit } from "../../core/scitt/receipt.ts";
import type { Clock } from "./clock.ts";
import type { IndexStore } from "./index/indexer.ts";

/** The keys by which a store looks up a statement. */
export interface EntryKeys {
  readonly issuerKey: Uint8Array;
  readonly subjectKey: Uint8Array;
  /** The digest that the statement commits to, as its profile defines it. A successor references this. */
  readonly digest: Uint8Array;
  /** SHA-256 of the statement. */
  readonly entry: Uint8Array;
}

export interface StoredStatement {
  readonly statement: Uint8Array;
  /** The unprotected `x5chain` as CBOR. It is stripped from the statement, but is needed to authenticate it. */
  readonly sideData?: Uint8Array | undefined;
}

/** A change to the policy, with its commit's first index and time. */
export interface StoredChange {
  readonly index: number;
  readonly statement: Uint8Array;
  readonly first: number;
  readonly time: number;
}

export interface NewEntry extends StoredStatement {
  readonly keys: EntryKeys;
  readonly changesPolicy: boolean;
  /** The tree hashes that this leaf completes; see `StoredHashReader`. */
  readonly hashes: Uint8Array;
}

/** An entry's index and size, without its statement. */
export interface EntrySummary {
  readonly index: number;
  /** The byte length of the statement and its side data. */
  readonly length: number;
}

/** The storage of a log. Reads return only durable data, and results are in the order of the arguments. */
export interface Store {
  /** The clock that all nodes use to date this log. */
  readonly clock: Clock;
  /**
   * Runs `work` under the writer lock. `work` should use only the store that it receives, and not after its single
   * `append`, which fails if the node has stalled and lost the lock.
   */
  withWriterLock<T>(work: (store: Store) => Promise<T>): Promise<T>;
  /**
   * Atomically adds a commit and its entries, provided that the log has exactly `commit.first` entries. Resolves once
   * they are durable. After a rejection they may or may not be stored; the caller must read to find out.
   */
  append(commit: Commit, entries: readonly NewEntry[]): Promise<void>;
  /** Throws unless a write as large as a small commit succeeds. It does not change the log. */
  probeWrite(): Promise<void>;

  getLastCommit(): Promise<Commit | undefined>;
  /** Returns the commit that added each entry. */
  getCommits(indexes: readonly number[]): Promise<Commit[]>;
  getStatements(indexes: readonly number[]): Promise<StoredStatement[]>;
  /** Returns the first `limit` policy changes with an index of at least `from`. */
  listPolicyChanges(from: number, limit: number): Promise<StoredChange[]>;
  readonly readStoredHashes: StoredHashReader;

  /** Returns the index of each statement, or `undefined` if it is not in the log. */
  findIndexes(statements: readonly EntryKeys[]): Promise<(number | undefined)[]>;
  /** Returns whether each subject has an entry with the given digest. */
  hasDigests(queries: readonly Pick<EntryKeys, "subjectKey" | "digest">[]): Promise<boolean[]>;
  /** Returns the first `limit` entries of `scope` with `from <= index < to`. */
  listEntries(scope: HistoryScope, from: number, to: number, limit: number): Promise<EntrySummary[]>;
  /** Returns the last index of `scope` that is less than `to`. */
  findLastIndex(scope: HistoryScope, to: number): Promise<number | undefined>;
  /** Returns the keys of the entries with `from <= index < to`. */
  listEntryKeys(from: number, to: number): Promise<Omit<EntryKeys, "digest">[]>;
  readonly index: IndexStore;

  close(): Promise<void>;
}
