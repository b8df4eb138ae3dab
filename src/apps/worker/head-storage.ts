import type { TreeReader } from "../../service/log/rollback-guard.ts";
import { type HeadRecord, type HeadStorage, RollbackError, RollbackGuard } from "../../service/log/rollback-guard.ts";
import { toHex } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { createSingleFlight } from "../../util/time.ts";
import type { HeadObject } from "./head-object.ts";

export interface HeadNamespace {
  getByName(name: string): Pick<HeadObject, "read" | "write">;
}

const OBJECT_NAME = "head";

/** A write-behind cache of the record in the `HeadObject`. The log's object is its only client. */
export class HeadObjectStorage implements HeadStorage {
  readonly location = "the head object";
  // A stub may be unusable once it has thrown, so each call creates a new one.
  readonly #namespace: HeadNamespace;
  #record: HeadRecord | undefined;
  #savedRecord: HeadRecord | undefined;

  /**
   * @param acceptedLoss The root whose loss the operator has accepted. It does not apply after a later
   * restore.
   * @param markLoss Completes before the record is replaced, so a crash between the two repeats it and cannot skip it.
   */
  static async open(
    namespace: HeadNamespace,
    tree: TreeReader,
    acceptedLoss: string | undefined,
    markLoss: () => Promise<void>,
  ): Promise<HeadObjectStorage> {
    const storage = new HeadObjectStorage(namespace, await namespace.getByName(OBJECT_NAME).read());
    const record = storage.read();
    const guard = new RollbackGuard(tree, [storage]);
    if (record && toHex(record.root) === acceptedLoss && (await guard.findConflicts()).length > 0) {
      await markLoss();
      await guard.acceptLoss();
    }
    return storage;
  }

  private constructor(namespace: HeadNamespace, record: HeadRecord | undefined) {
    this.#namespace = namespace;
    this.#record = this.#savedRecord = record;
  }

  read(): HeadRecord | undefined {
    return this.#record;
  }

  /** The output gate releases this call and the commit's receipts together, once the commit is durable. */
  write(record: HeadRecord): void {
    this.#record = record;
    // The alarm that follows each commit flushes again, and reports a failure.
    this.flush().catch(() => undefined);
  }

  async flush(): Promise<void> {
    while (this.#savedRecord !== this.#record) await this.#saveRecord();
  }

  readonly #saveRecord = createSingleFlight(async () => {
    const record = this.#record as HeadRecord;
    await this.#namespace.getByName(OBJECT_NAME).write(record);
    this.#savedRecord = record;
  });
}

/** Rethrows `error`, adding the Worker's recovery setting to the message of a `RollbackError`. */
export function rethrowWithRecoveryHint(error: unknown): never {
  if (!(error instanceof RollbackError)) throw error;
  throw new BeforehandError(
    error.code,
    `${error.message}. Undo the restore, or accept the loss and the fork with BEFOREHAND_ACCEPT_LOSS=${toHex(error.conflict.root)}`,
  );
}
