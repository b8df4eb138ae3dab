import { pMapIterable } from "p-map";
import { PolicyState } from "../../core/scitt/policy/state.ts";
import type { Commit } from "../../core/scitt/receipt.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import { encodeSubmission } from "../../core/scitt/transparent.ts";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { Admission, Admitter } from "../log/admission.ts";
import { resolveKeyRequests } from "../log/key-requests.ts";
import { parseStoredStatement } from "../log/reader.ts";
import type { NewEntry, Store } from "../log/store.ts";
import { createWriteBuffer, type Database } from "../store/database.ts";
import { dropSubjectIndex } from "../store/migrations.ts";
import { SqlStore } from "../store/sql-store.ts";
import { AuditFault, createCommitFault, toAuditFault } from "./fault.ts";
import { Replay, type ReplayOptions } from "./replay.ts";
import { type Batch, type LogSource, readBatches } from "./source.ts";

export interface CopyOptions extends ReplayOptions {
  readonly admit: Admitter;
  /** Store only the state needed to resume: no statements except policy changes. The target cannot then be served. */
  readonly stateOnly?: boolean | undefined;
  /** Called with each verified batch before it is written. It may throw to reject the batch. */
  inspect?(batch: Batch, entries: readonly NewEntry[], policyState: PolicyState): Promise<void>;
  onProgress?(copiedCount: number, size: number): void;
}

export interface CopyResult {
  /** The size of the target before the copy. */
  readonly from: number;
  readonly lastCommit: Commit;
  readonly policyState: PolicyState;
  /** The store over the target. The caller that opened the database closes it. */
  readonly store: Store;
}

const ADMISSION_CONCURRENCY = 3;
const EMPTY_BYTES = new Uint8Array(0);

/**
 * Verifies the commits of `source` that `target` lacks, and appends them with their index. If the copy is interrupted,
 * `target` is a valid prefix of `source`.
 * @param source The log to read.
 * @param target The database to extend. It must have no other writer.
 * @param options The profiles and the admitter that verify each entry.
 * @returns The target's previous size, last commit, policy state and store.
 * @throws BeforehandError `bad-proof` at the first invalid entry, or if `source` does not extend `target`.
 * @example await copyLog(await openLogSource(mirror), backup, { profiles, admit });
 */
export async function copyLog(source: LogSource, target: Database, options: CopyOptions): Promise<CopyResult> {
  const { admit, inspect, onProgress, stateOnly } = options;
  const { view, runInTransaction } = createWriteBuffer(target);
  const store = await SqlStore.open(view);
  // A replay does not read this index, so maintaining it would only slow the writes.
  if (stateOnly) await dropSubjectIndex(target);
  const replay = await Replay.resume(store, options);
  const from = replay.lastCommit?.size ?? 0;
  if (replay.lastCommit) await checkExtends(source, replay.lastCommit);

  // Signature verification needs no state, so it runs a few batches ahead.
  const admitBatch = async (batch: Batch) => {
    const submissions = restoreSubmissions(batch);
    return { batch, submissions, admissions: await admit(submissions) };
  };
  const admittedBatches = pMapIterable(readBatches(source, from), admitBatch, { concurrency: ADMISSION_CONCURRENCY });
  for await (const { batch, submissions, admissions } of admittedBatches) {
    const getPolicyState = async (): Promise<PolicyState> =>
      replay.policyState ?? createInitialPolicy(admissions[0] as Admission);
    const admitted = await resolveKeyRequests(submissions, admissions, admit, getPolicyState);
    const { entries, epochs } = await replay.checkBatch(batch, admitted);
    await inspect?.(batch, entries, replay.policyState as PolicyState);

    const storedEntries = stateOnly ? entries.map(omitStatement) : entries;
    await runInTransaction(async () => {
      for (const commit of batch.commits) {
        await store.append(commit, storedEntries.slice(commit.first - batch.start, commit.size - batch.start));
      }
      await epochs.save();
    });
    onProgress?.(batch.end, source.size);
  }
  const { lastCommit, policyState } = replay;
  if (!lastCommit || !policyState) throw new AuditFault(0, "the entry is missing");
  return { from, lastCommit, policyState, store };
}

async function checkExtends(source: LogSource, lastCopied: Commit): Promise<void> {
  if (source.size < lastCopied.size) {
    throw new AuditFault(
      source.size,
      `the entry is missing, although an earlier copy of the log has ${lastCopied.size} entries`,
    );
  }
  const [sourceCommit] = await source.readCommits({ start: lastCopied.first, end: lastCopied.first + 1 });
  if (!sourceCommit || !equalBytes(sourceCommit.root, lastCopied.root)) {
    throw createCommitFault(
      lastCopied,
      "it differs from the commit in the earlier copy: this is a fork, or another log",
    );
  }
}

function restoreSubmissions({ start, statements }: Batch): Uint8Array[] {
  return statements.map((stored, i) => {
    try {
      return stored.sideData ? encodeSubmission(parseStoredStatement(stored)) : stored.statement;
    } catch (error) {
      throw toAuditFault(start + i, error);
    }
  });
}

/** Returns the initial policy state, which resolves the keys of named issuers in the first batch. */
async function createInitialPolicy(genesis: Admission): Promise<PolicyState> {
  try {
    if (genesis instanceof BeforehandError) throw genesis;
    if ("missingKey" in genesis) throw new AuditFault(0, "the genesis statement is not signed by a root key");
    return await PolicyState.fromGenesis(parseStatement(genesis.statement));
  } catch (error) {
    throw toAuditFault(0, error);
  }
}

function omitStatement(entry: NewEntry): NewEntry {
  return entry.changesPolicy ? entry : { ...entry, statement: EMPTY_BYTES, sideData: undefined };
}
