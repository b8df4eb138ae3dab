import type { KnownHead } from "../../core/merkle/check.ts";
import { readRoot, type StoredHashReader } from "../../core/merkle/tree.ts";
import { equalBytes, toHex } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { Store } from "./store.ts";

/** The state that a service stores outside its database, so that a database restore does not change it. */
export interface HeadRecord extends KnownHead {
  /** The last accepted clock reading, in milliseconds since 1970. See `ClockGuard`. */
  readonly time?: number | undefined;
  /** The hexadecimal roots whose loss the operator has accepted, oldest first. A witness may still return one. */
  readonly abandonedRoots?: readonly string[] | undefined;
}

/** Stores one record. `read` and `write` run on the commit path: they are synchronous and must not wait for a disk. */
export interface HeadStorage {
  /** Names the storage in error messages. */
  readonly location: string;
  read(): HeadRecord | undefined;
  write(record: HeadRecord): void;
  /** Resolves once the last write is durable. */
  flush(): Promise<void>;
}

/** A head that the log has signed and that the database does not extend. */
export interface HeadConflict extends KnownHead {
  /** Where the head was found. */
  readonly source: string;
}

export class RollbackError extends BeforehandError {
  readonly conflict: HeadConflict;

  constructor(conflict: HeadConflict, storedSize: number) {
    const { size, root, source } = conflict;
    super(
      "storage",
      `rollback detected: the database (size ${storedSize}) does not extend the signed head (size ${size}, root ${toHex(root)}) from ${source}; signing would fork the log and is disabled`,
    );
    this.conflict = conflict;
  }
}

/** Keeps an encoded record within one disk sector. */
const MAX_ABANDONED_ROOTS = 5;
const TIME_UPDATE_INTERVAL_MS = 3_600_000;

/**
 * Prevents a log from signing on top of an older copy of its database. Each head passes through `recordHead` before a
 * signature over it leaves the process. Signing is disabled while any record is not a prefix of the stored tree.
 */
export class RollbackGuard {
  readonly #tree: TreeReader;
  readonly #storages: readonly HeadStorage[];
  #error: RollbackError | undefined;

  constructor(tree: TreeReader, storages: readonly HeadStorage[] = []) {
    this.#tree = tree;
    // The record in memory detects a database that is rolled back, together with every storage, under a running process.
    this.#storages = [...storages, createMemoryStorage()];
  }

  /** Throws a `RollbackError` unless the database extends every recorded head. Writes nothing. */
  async checkDatabase(): Promise<void> {
    const [conflict] = await this.findConflicts();
    if (conflict) throw await this.#createError(conflict, this.#tree);
  }

  /** Returns the recorded heads that the database does not extend, largest first. Writes nothing. */
  findConflicts(): Promise<HeadConflict[]> {
    return selectConflicts(this.#tree, this.#listHeads(this.#readRecords()));
  }

  /** Durably replaces each conflicting record with the database's head. The log forks at its next commit. */
  async acceptLoss(): Promise<void> {
    const [conflicts, head] = [await this.findConflicts(), await this.#tree.getLastCommit()];
    if (conflicts.length === 0) return;
    if (!head) throw new BeforehandError("usage", "cannot accept the loss of the whole log; a new log needs new keys");
    const roots = new Set([...this.#listAbandonedRoots(), ...conflicts.map(({ root }) => toHex(root))]);
    const abandonedRoots = [...roots].slice(-MAX_ABANDONED_ROOTS);
    for (const storage of this.#storages) {
      const record = storage.read();
      if (record) storage.write({ ...record, size: head.size, root: head.root, abandonedRoots });
    }
    await this.flush();
  }

  /** Throws once a rollback has been detected. Only a restart resets that. */
  assertCanSign(): void {
    if (this.#error) throw this.#error;
  }

  /**
   * Checks the records against the database, then advances them to `head`. A conflict disables signing.
   * @param head A head of the tree in the database.
   * @param parent A head that `head` is known to extend. Records that equal either one cost no query.
   * @param tree The view of the database to query, for a caller that has the writer lock.
   */
  async recordHead(head: KnownHead, parent: KnownHead = head, tree: TreeReader = this.#tree): Promise<void> {
    this.assertCanSign();
    let records = this.#readRecords();
    const unverified = this.#listHeads(records).filter(
      (recorded) => !isSameHead(recorded, head) && !isSameHead(recorded, parent),
    );
    if (unverified.length > 0) {
      const [conflict] = await selectConflicts(tree, unverified, head.size);
      if (conflict) await this.#disableSigning(conflict, tree);
      this.assertCanSign();
      records = this.#readRecords(); // A commit may have advanced them during the query.
    }
    for (const [i, storage] of this.#storages.entries()) {
      if ((records[i]?.size ?? 0) < head.size) storage.write({ ...records[i], size: head.size, root: head.root });
    }
  }

  /** Disables signing unless the database extends `head`. The caller must have verified the log's signature on it. */
  async checkSignedHead(head: KnownHead, source: string): Promise<void> {
    if (this.#listAbandonedRoots().includes(toHex(head.root)) || (await extendsHead(this.#tree, head))) return;
    await this.#disableSigning({ size: head.size, root: head.root, source }, this.#tree);
  }

  /** Returns the latest recorded clock reading, or 0. */
  getRecordedTime(): number {
    return Math.max(...this.#readRecords().map((record) => record?.time ?? 0));
  }

  /** Records an accepted clock reading, about once an hour. */
  recordTime(time: number): void {
    for (const storage of this.#storages) {
      const record = storage.read();
      if (record && Math.abs(time - (record.time ?? 0)) >= TIME_UPDATE_INTERVAL_MS) storage.write({ ...record, time });
    }
  }

  async flush(): Promise<void> {
    await Promise.all(this.#storages.map((storage) => storage.flush()));
  }

  /** Storing the conflicting head makes `checkDatabase` fail at every start, until the database extends that head. */
  async #disableSigning(conflict: HeadConflict, tree: TreeReader): Promise<never> {
    const error = await this.#createError(conflict, tree);
    this.#error ??= error;
    for (const storage of this.#storages) {
      const record = storage.read();
      const isLargerConflict = record && record.size >= conflict.size && !(await extendsHead(tree, record));
      if (!isLargerConflict) storage.write({ ...record, size: conflict.size, root: conflict.root });
    }
    await this.flush();
    throw error;
  }

  async #createError(conflict: HeadConflict, tree: TreeReader): Promise<RollbackError> {
    return new RollbackError(conflict, (await tree.getLastCommit())?.size ?? 0);
  }

  #readRecords(): (HeadRecord | undefined)[] {
    return this.#storages.map((storage) => storage.read());
  }

  #listHeads(records: readonly (HeadRecord | undefined)[]): HeadConflict[] {
    return this.#storages.flatMap(({ location }, i) => {
      const record = records[i];
      return record ? [{ size: record.size, root: record.root, source: location }] : [];
    });
  }

  #listAbandonedRoots(): string[] {
    return this.#readRecords().flatMap((record) => record?.abandonedRoots ?? []);
  }
}

/** Returns the distinct `heads` that `tree` does not extend, largest first. `tree` has at least `minSize` entries. */
async function selectConflicts(tree: TreeReader, heads: HeadConflict[], minSize = 0): Promise<HeadConflict[]> {
  const distinct = heads.filter((head, i) => heads.findIndex((other) => isSameHead(head, other)) === i);
  const isExtended = await Promise.all(distinct.map((head) => extendsHead(tree, head, minSize)));
  return distinct.filter((_, i) => !isExtended[i]).sort((a, b) => b.size - a.size);
}

function isSameHead(a: KnownHead, b: KnownHead): boolean {
  return a.size === b.size && equalBytes(a.root, b.root);
}

function createMemoryStorage(): HeadStorage {
  let stored: HeadRecord | undefined;
  return {
    location: "the memory of this process",
    read: () => stored,
    write(record) {
      stored = record;
    },
    flush: () => Promise.resolve(),
  };
}

/** Read-only access to the Merkle tree in a store. */
export type TreeReader = Pick<Store, "getLastCommit" | "readStoredHashes">;

/** The part of a `TreeReader` that a prefix check needs. The PRE-GEN registry's audit tree provides it too. */
interface PrefixReader {
  readonly readStoredHashes: StoredHashReader;
  getLastCommit(): Promise<{ readonly size: number } | undefined>;
}

/**
 * Returns whether the stored tree has the given head as a prefix.
 * @param minSize A size that the tree is known to have reached, which can save a query.
 */
export async function extendsHead(tree: PrefixReader, { size, root }: KnownHead, minSize = 0): Promise<boolean> {
  if (size > minSize && size > ((await tree.getLastCommit())?.size ?? 0)) return false;
  return equalBytes(await readRoot(tree.readStoredHashes, size), root);
}
