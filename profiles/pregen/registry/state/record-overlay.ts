import { toCacheKey } from "./record-cache.ts";
import { getParentKey, type RecordKind, type RecordSource, type Records } from "./records.ts";
import type { RecordKey } from "./store.ts";

export interface Change extends RecordKey {
  readonly record: Records[RecordKind];
}

export interface RecordLister {
  /** Returns up to `limit` records in the order of their ids: all of a kind, or those under one parent. */
  list<K extends RecordKind>(
    kind: K,
    parent: string | null,
    after: string,
    limit: number,
  ): Promise<[string, Records[K]][]>;
}

/** Uncommitted `changes` over the records of `base`. Reads return the records as they will be after the commit. */
export class RecordOverlay implements RecordSource, RecordLister {
  readonly changes: Map<string, Change> = new Map();
  readonly #base: RecordSource & RecordLister;

  constructor(base: RecordSource & RecordLister) {
    this.#base = base;
  }

  get<K extends RecordKind>(kind: K, id: string): Promise<Records[K] | undefined> {
    const change = this.changes.size > 0 ? this.changes.get(toCacheKey(kind, id)) : undefined;
    return change ? Promise.resolve(change.record as Records[K]) : this.#base.get(kind, id);
  }

  /** Returns a page of records with `changes` applied. No change may move a record away from `parent`. */
  async list<K extends RecordKind>(
    kind: K,
    parent: string | null,
    after: string,
    limit: number,
  ): Promise<[string, Records[K]][]> {
    const page = new Map(await this.#base.list(kind, parent, after, limit));
    for (const change of this.changes.values()) {
      if (change.kind !== kind || change.id <= after) continue;
      const record = change.record as Records[K];
      if (parent === null || getParentKey(kind, record) === parent) page.set(change.id, record);
    }
    return [...page].sort(([a], [b]) => (a < b ? -1 : 1)).slice(0, limit);
  }
}
