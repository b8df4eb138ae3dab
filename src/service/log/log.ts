import { sha256 } from "../../core/crypto/primitives.ts";
import { PolicyState } from "../../core/scitt/policy/state.ts";
import type { Commit } from "../../core/scitt/receipt.ts";
import { type ServiceContent, signServiceStatement } from "../../core/scitt/service-statement.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import { BeforehandError, unwrapSingleResult } from "../../util/errors.ts";
import {
  type Admission,
  type Admitted,
  type Admitter,
  type Candidate,
  createAdmitter,
  createCandidate,
} from "./admission.ts";
import { type Clock, ClockGuard, type Uptime } from "./clock.ts";
import { HistoryProver } from "./history-prover.ts";
import { Indexer } from "./index/indexer.ts";
import { resolveKeyRequests } from "./key-requests.ts";
import { createGenesis, Keyring, type LogKeys } from "./keyring.ts";
import { PolicyCache } from "./policy-cache.ts";
import { createServiceTypeError, prevalidateCertificatePaths } from "./policy-enforcement.ts";
import type { Profile } from "./profile.ts";
import { policyProfile, serviceProfile } from "./profile.ts";
import { type QueueLimit, RegistrationQueue } from "./queue.ts";
import { LogReader } from "./reader.ts";
import { type HeadStorage, RollbackGuard } from "./rollback-guard.ts";
import { type SequencedEntry, Sequencer } from "./sequencer.ts";
import type { Store } from "./store.ts";

export interface LogOptions {
  readonly store: Store;
  readonly keys: LogKeys;
  /** Opens an existing log even if `keys` lacks a service key, so that the root key can replace it. */
  readonly allowMissingKeys?: boolean | undefined;
  /** The supported profiles. A new log's policy admits all of them. */
  readonly profiles: readonly Profile[];
  readonly clock?: Clock | undefined;
  /** Distinguishes elapsed time from a clock step. Defaults to `performance.now`. */
  readonly uptime?: Uptime | undefined;
  /**
   * The operator's confirmation that the clock is correct, although it is behind the last commit or far ahead of it.
   */
  readonly confirmClock?: boolean | undefined;
  /** Returns where the log's head is recorded outside `store`. By default, it is recorded only in memory. */
  readonly openHeadStorages?: ((fingerprint: string) => Promise<HeadStorage[]>) | undefined;
  /** Parses, authenticates and validates statements. By default, that runs on this thread. */
  readonly admit?: Admitter | undefined;
  /** The limit on pending statements. Registrations beyond it are rejected with `unavailable`. */
  readonly queue?: QueueLimit | undefined;
  readonly onCommit?: ((commit: Commit) => void) | undefined;
}

export interface Registration {
  readonly index: number;
  readonly receipt: Uint8Array;
}

interface Guards {
  readonly rollbackGuard: RollbackGuard;
  readonly clockGuard: ClockGuard;
}

type Outcome = Registration | BeforehandError;

/**
 * A Transparency Service without the HTTP layer.
 * @example const { index, receipt } = await (await Log.open({ store, keys, profiles })).register(statement);
 */
export class Log {
  readonly fingerprint: string;
  readonly reader: LogReader;
  readonly histories: HistoryProver;
  /** The host must call its `step` about once a second. */
  readonly indexer: Indexer;
  readonly clock: Clock;
  readonly keyring: Keyring;
  readonly rollbackGuard: RollbackGuard;
  readonly #clockGuard: ClockGuard;
  readonly #store: Store;
  readonly #admit: Admitter;
  readonly #sequencer: Sequencer;
  readonly #queue: RegistrationQueue;

  /**
   * Opens the log in `options.store`, and creates entry 0 if the store is empty.
   * @param options The store, the keys and the supported profiles.
   * @returns The open log.
   * @throws BeforehandError if a required key is missing, or a `RollbackError` if the store does not extend a recorded
   * head.
   */
  static async open(options: LogOptions): Promise<Log> {
    const { store, keys, profiles } = options;
    const lastCommit = await store.getLastCommit();
    const policyCache = new PolicyCache(store);
    const genesis = lastCommit ? undefined : await createGenesis(keys, profiles);
    const policy = await (genesis ? PolicyState.fromGenesis(genesis) : policyCache.getCurrent());
    const guards = await openGuards(options, policy.fingerprint, lastCommit);
    const log = new Log(options, policy.fingerprint, policyCache, guards);
    if (genesis || !options.allowMissingKeys) await log.keyring.checkKeys(policy);
    if (!genesis) return log;
    const genesisCandidate = createCandidate(genesis, policyProfile.name, { digest: sha256(genesis.payload) });
    // If another node has created the log concurrently, reopen it with that node's entry 0.
    return (await log.#sequencer.commitGenesis(genesisCandidate, policy)) ? log : Log.open(options);
  }

  private constructor(options: LogOptions, fingerprint: string, policyCache: PolicyCache, guards: Guards) {
    const { store, keys, profiles, onCommit } = options;
    const { rollbackGuard, clockGuard } = guards;
    this.fingerprint = fingerprint;
    this.clock = options.clock ?? store.clock;
    this.rollbackGuard = rollbackGuard;
    this.#store = store;
    this.#clockGuard = clockGuard;
    this.#queue = new RegistrationQueue(options.queue);
    this.#admit = options.admit ?? createAdmitter(profiles);
    this.keyring = new Keyring(keys, () => rollbackGuard.assertCanSign());
    this.reader = new LogReader(store, policyCache, this.keyring);
    this.#sequencer = new Sequencer({
      store,
      keyring: this.keyring,
      profiles,
      clock: options.clock,
      ...guards,
      onCommit,
    });
    const readClock = (): Promise<number> => this.#readCheckedClock();
    this.indexer = new Indexer({
      store,
      clock: readClock,
      register: async (content) => (await this.registerServiceStatement(content)).index,
    });
    this.histories = new HistoryProver({
      store,
      clock: readClock,
      reader: this.reader,
      indexer: this.indexer,
      keyring: this.keyring,
      rollbackGuard,
    });
  }

  /**
   * Registers one Signed Statement. A duplicate returns its first registration, so retries are safe.
   * @param statement The encoded COSE_Sign1 message.
   * @returns The index and receipt, once the entry is durable.
   * @throws BeforehandError if the statement is rejected or the log is unavailable.
   */
  register(statement: Uint8Array): Promise<Registration> {
    return this.registerAll([statement]).then(unwrapSingleResult);
  }

  /**
   * Registers `statements` in one commit.
   * @param statements The encoded Signed Statements.
   * @param admit Replaces the log's own admitter, and is equally trusted.
   * @returns A registration or an error for each statement, in order.
   * @throws BeforehandError only if the log cannot commit, as when the queue is full or the store fails.
   */
  async registerAll(statements: readonly Uint8Array[], admit: Admitter = this.#admit): Promise<Outcome[]> {
    const release = this.#queue.reserve(statements);
    try {
      const admissions = await admit(statements);
      const admitted = admissions.every(isReady)
        ? admissions
        : await this.#prepareCandidates(statements, admissions, admit);
      const sequenced = await this.#sequencer.submit(admitted);
      return sequenced.every(isFinalOutcome) ? sequenced : await this.#addOriginalReceipts(sequenced);
    } finally {
      release();
    }
  }

  /**
   * Signs `content` with the service's statement key and registers it, bypassing the queue limit.
   * @returns The entry's index, with its receipt unless it is a duplicate.
   * @throws BeforehandError if the log cannot sign or commit.
   */
  async registerServiceStatement(content: ServiceContent): Promise<SequencedEntry> {
    this.#queue.checkOpen();
    const { signer } = await this.keyring.getSigner("statement", await this.reader.getPolicy());
    const statement = await signServiceStatement(content, signer);
    const candidate = createCandidate(statement, serviceProfile.name, { digest: statement.entry });
    return unwrapSingleResult(await this.#sequencer.submit([candidate]));
  }

  /**
   * Throws the error that a registration would fail with now, if any. Writes to the store only after a failed commit.
   */
  async checkReady(): Promise<void> {
    this.#queue.checkOpen();
    const head = await this.reader.getHead();
    await this.rollbackGuard.recordHead(head);
    await this.#clockGuard.getCommitTime(this.clock, await this.clock(), head.time);
    await this.keyring.getSigner("receipt", await this.reader.getPolicy());
    await this.#sequencer.checkWritable();
  }

  /**
   * Checks the head records against the database, updates them and makes them durable. Call it about once a second.
   * @throws RollbackError if the database does not extend a recorded head.
   */
  async syncHeadRecords(): Promise<void> {
    const [head, now] = await Promise.all([this.reader.getHead(), this.clock()]);
    await this.rollbackGuard.recordHead(head);
    if (this.#clockGuard.acceptReading(now)) this.rollbackGuard.recordTime(this.#clockGuard.latestReading);
    await this.rollbackGuard.flush();
  }

  /** Throws if `now`, a reading of the log's clock, is a large forward step that has not been confirmed. */
  async checkClockReading(now: number): Promise<void> {
    if (!this.#clockGuard.acceptReading(now)) this.#clockGuard.checkReading(now, (await this.reader.getHead()).time);
  }

  /** Rejects new statements, and resolves once all pending ones have an outcome. The store stays open. */
  drain(): Promise<void> {
    return this.#queue.drain();
  }

  /** Returns the time for a signed head or an index epoch. Throws after a large forward step. */
  async #readCheckedClock(): Promise<number> {
    const now = await this.clock();
    await this.checkClockReading(now);
    return now;
  }

  /**
   * Does the work that uncommon statements need outside the writer lock: resolves a named key, checks a reserved type
   * or validates a certificate path.
   */
  async #prepareCandidates(
    statements: readonly Uint8Array[],
    admissions: Admission[],
    admit: Admitter,
  ): Promise<Admitted[]> {
    const admitted = await resolveKeyRequests(statements, admissions, admit, this.reader.getPolicy);
    for (const [i, outcome] of admitted.entries()) {
      if (outcome instanceof BeforehandError || !isReserved(outcome)) continue;
      admitted[i] = (await this.#findReservedTypeError(outcome)) ?? outcome;
    }
    await prevalidateCertificatePaths(admitted, this.reader.getPolicy);
    return admitted;
  }

  /** Prevents an attacker with a stolen key from doing permanent damage through the public routes. */
  async #findReservedTypeError({ profile, statement, keys }: Candidate): Promise<BeforehandError | undefined> {
    if (profile === policyProfile.name) {
      return this.keyring.findRotationError(parseStatement(statement), await this.reader.getPolicy());
    }
    // New service statements come only from `registerServiceStatement`. A forged epoch signed with a stolen key would
    // fail every later audit.
    const [index] = await this.#store.findIndexes([keys]);
    return index === undefined ? createServiceTypeError() : undefined;
  }

  async #addOriginalReceipts(sequenced: readonly (SequencedEntry | BeforehandError)[]): Promise<Outcome[]> {
    const duplicates = sequenced.filter((result) => !isFinalOutcome(result)) as SequencedEntry[];
    const receipts = await this.reader.getReceipts(duplicates.map(({ index }) => index));
    return sequenced.map((result) =>
      isFinalOutcome(result) ? result : { ...result, receipt: receipts.shift() as Uint8Array },
    );
  }
}

/** Throws a `RollbackError` if the store does not extend a recorded head. */
async function openGuards(options: LogOptions, fingerprint: string, lastCommit: Commit | undefined): Promise<Guards> {
  const { store, clock = store.clock, uptime, confirmClock } = options;
  const rollbackGuard = new RollbackGuard(store, await options.openHeadStorages?.(fingerprint));
  await rollbackGuard.checkDatabase();
  const now = await clock();
  const lastReading = lastCommit ? Math.max(lastCommit.time, rollbackGuard.getRecordedTime()) : now;
  const confirmation = confirmClock ? { now, lastCommitTime: lastCommit?.time ?? 0 } : undefined;
  return { rollbackGuard, clockGuard: new ClockGuard({ lastReading, confirmation, uptime }) };
}

/** Returns whether `#prepareCandidates` can be skipped, which is true for nearly every statement. */
function isReady(admission: Admission): admission is Admitted {
  if (admission instanceof BeforehandError) return true;
  if ("missingKey" in admission || isReserved(admission)) return false;
  return !(admission.credential && "chain" in admission.credential);
}

function isReserved({ profile }: Candidate): boolean {
  return profile === policyProfile.name || profile === serviceProfile.name;
}

function isFinalOutcome(result: SequencedEntry | BeforehandError): result is Outcome {
  return result instanceof BeforehandError || result.receipt !== undefined;
}
