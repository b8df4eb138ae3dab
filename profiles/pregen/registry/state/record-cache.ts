import { LRUCache } from "lru-cache";
import type { RecordKind, RecordSource, Records } from "./records.ts";
import type { RecordKey, RegistryStore, StoredRecord } from "./store.ts";

interface CacheEntry {
  readonly record: unknown;
  /** Allocated once, because a frequently used record is read by every request. */
  readonly promise: Promise<unknown>;
}

interface CacheMiss extends RecordKey {
  resolve(record: unknown): void;
  reject(error: unknown): void;
}

/**
 * Fits the hot records. In a larger cache, cold records reach the old heap generation, which costs more than rereading
 * them.
 */
const MAX_RECORDS = 1024;
const MAX_CHARACTERS = 16 * 1024 * 1024;

export function toCacheKey(kind: RecordKind, id: string): string {
  return `${kind} ${id}`;
}

/** Caches the records of one revision. Misses in the same microtask are read in one query. */
export class RecordCache implements RecordSource {
  #store: RegistryStore;
  readonly #entries = new LRUCache<string, CacheEntry>({ max: MAX_RECORDS, maxSize: MAX_CHARACTERS });
  #revision: number | undefined;
  #misses: CacheMiss[] = [];

  constructor(store: RegistryStore) {
    this.#store = store;
  }

  /** Starts a commit attempt. Clears the cache unless `revision` is the cached revision. */
  clearIfStale(store: RegistryStore, revision: number): void {
    this.#store = store;
    if (revision !== this.#revision) this.#entries.clear();
    this.#revision = revision;
  }

  /** Applies the records that this node has just committed. */
  applyCommit(revision: number, changed: readonly StoredRecord[]): void {
    for (const change of changed) this.#setEntry(change, change.record, change.body);
    this.#revision = revision;
  }

  /** Returns a cached record, which may be stale, or `undefined` on a miss. */
  peek<K extends RecordKind>(kind: K, id: string): Records[K] | undefined {
    return this.#entries.peek(toCacheKey(kind, id))?.record as Records[K] | undefined;
  }

  get<K extends RecordKind>(kind: K, id: string): Promise<Records[K] | undefined> {
    const hit = this.#entries.get(toCacheKey(kind, id));
    if (hit) return hit.promise as Promise<Records[K] | undefined>;
    return new Promise((resolve, reject) => {
      const miss = { kind, id, resolve: resolve as CacheMiss["resolve"], reject };
      if (this.#misses.push(miss) === 1) queueMicrotask(() => this.#readMisses());
    });
  }

  /** Lists are not cached. */
  list<K extends RecordKind>(
    kind: K,
    parent: string | null,
    after: string,
    limit: number,
  ): Promise<[string, Records[K]][]> {
    return this.#store.list(kind, parent, after, limit);
  }

  async #readMisses(): Promise<void> {
    const [misses, revision] = [this.#misses, this.#revision];
    this.#misses = [];
    try {
      const bodies = await this.#store.getBodies(misses);
      for (const [i, miss] of misses.entries()) {
        const body = bodies[i];
        const record: unknown = body && JSON.parse(body);
        if (revision === this.#revision) this.#setEntry(miss, record, body);
        miss.resolve(record);
      }
    } catch (error) {
      for (const { reject } of misses) reject(error);
    }
  }

  #setEntry({ kind, id }: RecordKey, record: unknown, body = ""): void {
    const key = toCacheKey(kind, id);
    this.#entries.set(key, { record, promise: Promise.resolve(record) }, { size: key.length + body.length });
  }
}
