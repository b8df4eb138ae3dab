interface PendingItem<Item, Result> {
  readonly item: Item;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

export interface BatcherOptions<Item, Result> {
  /** Returns one result for each item, in order. */
  run(items: Item[]): Promise<Result[]>;
  /** A batch of this size is dispatched immediately. */
  readonly maxSize: number;
  /** While this returns true, a smaller batch is not dispatched. */
  isBusy?(): boolean;
}

/** Groups single items into batches. By default, a batch contains the items added in one event loop iteration. */
export class Batcher<Item, Result> {
  readonly #options: BatcherOptions<Item, Result>;
  #pending: PendingItem<Item, Result>[] = [];

  constructor(options: BatcherOptions<Item, Result>) {
    this.#options = options;
  }

  add(item: Item): Promise<Result> {
    return new Promise((resolve, reject) => {
      const pendingCount = this.#pending.push({ item, resolve, reject });
      if (pendingCount === 1) setImmediate(this.dispatch);
      else if (pendingCount === this.#options.maxSize) this.dispatch();
    });
  }

  /** Runs the pending batch if it is due. Call it whenever `isBusy` may have become false. */
  readonly dispatch = (): void => {
    const { run, maxSize, isBusy } = this.#options;
    const pending = this.#pending;
    if (pending.length === 0 || (pending.length < maxSize && isBusy?.())) return;
    this.#pending = [];
    run(pending.map(({ item }) => item)).then(
      (results) => {
        for (const [i, { resolve }] of pending.entries()) resolve(results[i] as Result);
      },
      (error) => {
        for (const { reject } of pending) reject(error);
      },
    );
  };
}
