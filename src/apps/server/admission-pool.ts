import { availableParallelism } from "node:os";
import { Batcher } from "../../platform/batcher.ts";
import { verifyWithSodium } from "../../platform/sodium.ts";
import { Thread } from "../../platform/thread.ts";
import { type Admission, type Admitter, createAdmitter, type SubmittedStatement } from "../../service/log/admission.ts";
import { type PackedAdmission, unpackAdmission } from "../../service/log/admission-wire.ts";
import { PROFILES } from "../shared/profiles.ts";

/** Large enough to amortize a message, and small enough that a thread starts while the next batch is being read. */
const BATCH_SIZE = 64;
/** With this many batches queued per thread, admission is the bottleneck, so the core reserved for HTTP is used too. */
const MAX_QUEUED_BATCHES = 3;
/** The main thread cannot saturate more worker threads than this. */
const MAX_THREADS = 6;

type AdmissionThread = Thread<readonly SubmittedStatement[], PackedAdmission[]>;

/** Parses, authenticates and examines statements off the main thread. */
export class AdmissionPool {
  readonly #threads: readonly AdmissionThread[];
  /** The threads for single statements. Each has its own request, so one core is reserved for HTTP. */
  readonly #singleStatementThreads: readonly AdmissionThread[];
  readonly #admitLocally = createLocalAdmitter();
  readonly #batcher = new Batcher<SubmittedStatement, Admission[]>({
    maxSize: BATCH_SIZE,
    isBusy: () => findLeastLoaded(this.#singleStatementThreads).pendingCallCount > 0,
    run: async (batch) => {
      // Admitting one statement takes less time than a round trip to a thread.
      const admissions = await (batch.length === 1
        ? this.#admitLocally(batch)
        : this.#admitOnThread(this.#selectThread(), batch));
      return admissions.map((admission) => [admission]);
    },
  });

  static async start(threadCount = Math.min(availableParallelism(), MAX_THREADS)): Promise<AdmissionPool> {
    const startThread = (): Promise<AdmissionThread> => Thread.start("#admission-worker");
    return new AdmissionPool(await Promise.all(Array.from({ length: threadCount }, startThread)));
  }

  private constructor(threads: readonly AdmissionThread[]) {
    this.#threads = threads;
    this.#singleStatementThreads = threads.slice(0, Math.max(1, availableParallelism() - 1));
  }

  readonly admit: Admitter = (statements) =>
    statements.length === 1 ? this.#batcher.add(statements[0] as SubmittedStatement) : this.#admitInBatches(statements);

  async stop(): Promise<void> {
    await Promise.all(this.#threads.map((thread) => thread.stop()));
  }

  #selectThread(): AdmissionThread {
    const preferredThread = findLeastLoaded(this.#singleStatementThreads);
    return preferredThread.pendingCallCount < MAX_QUEUED_BATCHES ? preferredThread : findLeastLoaded(this.#threads);
  }

  async #admitInBatches(statements: readonly SubmittedStatement[]): Promise<Admission[]> {
    const batches: Promise<Admission[]>[] = [];
    for (let i = 0; i < statements.length; i += BATCH_SIZE) {
      batches.push(this.#admitOnThread(findLeastLoaded(this.#threads), statements.slice(i, i + BATCH_SIZE)));
    }
    return (await Promise.all(batches)).flat();
  }

  async #admitOnThread(thread: AdmissionThread, statements: readonly SubmittedStatement[]): Promise<Admission[]> {
    const packedAdmissions = await thread.call(statements).finally(this.#batcher.dispatch);
    return packedAdmissions.map((admission, i) => unpackAdmission(admission, statements[i] as SubmittedStatement));
  }
}

function findLeastLoaded(threads: readonly AdmissionThread[]): AdmissionThread {
  return threads.reduce((a, b) => (b.pendingCallCount < a.pendingCallCount ? b : a));
}

/**
 * Returns an admitter that runs on the calling thread. It caches one log's enrolled keys, so logs must not share it.
 */
export function createLocalAdmitter(): Admitter {
  return createAdmitter(PROFILES, verifyWithSodium);
}
