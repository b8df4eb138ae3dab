import { encodeSigStructure } from "../../core/cose/sign1.ts";
import { getDefaultAlgorithm } from "../../core/crypto/algorithms.ts";
import { verifySignature } from "../../core/crypto/signature.ts";
import { PartialTree } from "../../core/merkle/tree.ts";
import type { BulkStatement } from "../../core/scitt/bulk.ts";
import { MAX_EPOCH_AGE_S } from "../../core/scitt/history.ts";
import { EPOCH_CONTENT_TYPE, readEpoch } from "../../core/scitt/index/epoch.ts";
import { PolicyState } from "../../core/scitt/policy/state.ts";
import { type Commit, signHead, toReceiptTime } from "../../core/scitt/receipt.ts";
import { findActiveKey, formatServiceName, type ServiceKey } from "../../core/scitt/service-key.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import { equalBytes, toBinaryString } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { formatRfc3339 } from "../../util/text.ts";
import type { Candidate } from "../log/admission.ts";
import { PolicyCache } from "../log/policy-cache.ts";
import { enforcePolicy } from "../log/policy-enforcement.ts";
import type { Profile } from "../log/profile.ts";
import { serviceProfile } from "../log/profile.ts";
import { appendCandidate, createMissingPredecessorError, findMissingPredecessors } from "../log/sequencing-steps.ts";
import type { NewEntry, Store } from "../log/store.ts";
import { EpochVerifier } from "./epochs.ts";
import { AuditFault, createCommitFault, toAuditFault } from "./fault.ts";
import type { Batch } from "./source.ts";

export interface ReplayOptions {
  readonly profiles: readonly Profile[];
  /** The entry indexes of epochs whose late timestamp is accepted. A disk that stalls during a commit can cause one. */
  readonly excusedTimes?: readonly number[] | undefined;
}

const EMPTY_BYTES = new Uint8Array(0);

/**
 * Repeats the sequencer's computation, and compares the result with each commit. Do not reuse an instance after a
 * fault.
 */
export class Replay {
  /** `policyState` and `lastCommit` are `undefined` until entry 0 has been replayed. */
  policyState: PolicyState | undefined;
  lastCommit: Commit | undefined;
  #tree = new PartialTree();
  readonly #store: Store;
  readonly #options: ReplayOptions;

  /** Resumes from the last commit of `store`, whose content is assumed to be verified. */
  static async resume(store: Store, options: ReplayOptions): Promise<Replay> {
    const replay = new Replay(store, options);
    replay.lastCommit = await store.getLastCommit();
    if (replay.lastCommit) {
      replay.policyState = await new PolicyCache(store).getCurrent();
      replay.#tree = await PartialTree.load(store.readStoredHashes, [{ start: 0, end: replay.lastCommit.size }]);
    }
    return replay;
  }

  private constructor(store: Store, options: ReplayOptions) {
    this.#store = store;
    this.#options = options;
  }

  /** Verifies the next batch. Returns the entries and epochs that must be stored before the following batch. */
  async checkBatch(
    batch: Batch,
    admitted: readonly (Candidate | BeforehandError)[],
  ): Promise<{ entries: NewEntry[]; epochs: EpochVerifier }> {
    const candidates = admitted.map((outcome, i) => requireCandidate(batch.start + i, outcome, batch.statements[i]));
    await this.#checkDuplicatesAndPredecessors(batch, candidates);
    const entries: NewEntry[] = [];
    for (const commit of batch.commits) {
      await this.#replayCommit(
        commit,
        candidates.slice(commit.first - batch.start, commit.size - batch.start),
        entries,
      );
    }
    this.#tree = this.#tree.copyRightEdge(batch.end);
    return { entries, epochs: await this.#checkEpochs(batch, candidates) };
  }

  async #checkDuplicatesAndPredecessors({ start, commits }: Batch, candidates: readonly Candidate[]): Promise<void> {
    const loggedIndexes = await this.#store.findIndexes(candidates.map(({ keys }) => keys));
    // Candidates whose predecessors are not in the store, and so must be in an earlier commit of this batch.
    const unlinked = await findMissingPredecessors(this.#store, candidates);
    const getLinkKey = ({ keys }: Candidate, digest: Uint8Array): string =>
      toBinaryString(keys.subjectKey) + toBinaryString(digest);

    const [indexesByEntryHash, committedLinks] = [new Map<string, number>(), new Set<string>()];
    for (const { first, size } of commits) {
      const commitCandidates = candidates.slice(first - start, size - start);
      for (const [i, candidate] of commitCandidates.entries()) {
        const id = toBinaryString(candidate.keys.entry);
        const earlierIndex = loggedIndexes[first - start + i] ?? indexesByEntryHash.get(id);
        if (earlierIndex !== undefined) throw new AuditFault(first + i, `the entry repeats entry ${earlierIndex}`);
        indexesByEntryHash.set(id, first + i);
        if (
          unlinked.has(candidate) &&
          !committedLinks.has(getLinkKey(candidate, candidate.predecessor as Uint8Array))
        ) {
          throw toAuditFault(first + i, createMissingPredecessorError(candidate));
        }
      }
      if (unlinked.size > 0)
        for (const candidate of commitCandidates) committedLinks.add(getLinkKey(candidate, candidate.keys.digest));
    }
  }

  async #replayCommit(commit: Commit, candidates: readonly Candidate[], entries: NewEntry[]): Promise<void> {
    const { first, size } = commit;
    const time = toReceiptTime(commit.time);
    for (const [i, candidate] of candidates.entries()) {
      const index = first + i;
      try {
        const enforcement = this.policyState
          ? enforcePolicy(candidate, this.policyState, { index, first, time }, this.#options.profiles)
          : this.#replayGenesis(candidate);
        if (enforcement) await enforcement;
      } catch (error) {
        throw toAuditFault(index, error);
      }
      entries.push(appendCandidate(this.#tree, index, candidate));
    }
    if (!equalBytes(this.#tree.computeRoot(size), commit.root)) {
      throw createCommitFault(commit, "it has a root that does not match the entries");
    }
    await checkCommitSignature(commit, this.policyState as PolicyState);
    if (this.lastCommit && commit.time < this.lastCommit.time) {
      throw createCommitFault(
        commit,
        `it is dated ${this.lastCommit.time - commit.time} ms earlier than the previous commit`,
      );
    }
    this.lastCommit = commit;
  }

  async #replayGenesis({ statement }: Candidate): Promise<void> {
    this.policyState = await PolicyState.fromGenesis(parseStatement(statement));
  }

  async #checkEpochs(batch: Batch, candidates: readonly Candidate[]): Promise<EpochVerifier> {
    const keys = candidates.map((candidate) => candidate.keys);
    const epochs = await EpochVerifier.open(this.#store, batch.start, keys);
    for (const [i, candidate] of candidates.entries()) {
      const statement = candidate.profile === serviceProfile.name ? parseStatement(candidate.statement) : undefined;
      if (statement?.contentType !== EPOCH_CONTENT_TYPE) continue;
      const index = batch.start + i;
      try {
        const epoch = readEpoch(statement);
        if (epoch.size < 1 || epoch.size > index)
          throw new AuditFault(index, `the epoch claims ${epoch.size} entries, expected 1 to ${index}`);
        await this.#checkEpochTime(epoch, index, batch);
        await epochs.check(epoch, index);
      } catch (error) {
        throw toAuditFault(index, error);
      }
    }
    return epochs;
  }

  /** A commit is timestamped before it is durable, so an epoch may omit one that is up to `MAX_EPOCH_AGE_S` older. */
  async #checkEpochTime({ size, time }: { size: number; time: number }, index: number, batch: Batch): Promise<void> {
    const [nextCommit] =
      size < batch.start ? await this.#store.getCommits([size]) : [batch.commits.find((commit) => commit.size > size)];
    const registrationTime = toReceiptTime((nextCommit as Commit).time);
    if (time <= registrationTime.getTime() / 1000 + MAX_EPOCH_AGE_S || this.#options.excusedTimes?.includes(index))
      return;
    throw new AuditFault(
      index,
      `the epoch omits entry ${size}, although it is dated after that entry's registration at ${formatRfc3339(registrationTime)}`,
    );
  }
}

function requireCandidate(index: number, outcome: Candidate | BeforehandError, stored?: BulkStatement): Candidate {
  if (outcome instanceof BeforehandError) throw toAuditFault(index, outcome);
  const { statement, sideData = EMPTY_BYTES } = stored as BulkStatement;
  const isSameStatement = outcome.statement === statement || equalBytes(outcome.statement, statement);
  if (isSameStatement && equalBytes(outcome.sideData ?? EMPTY_BYTES, sideData)) return outcome;
  throw new AuditFault(index, "the statement or side data is not in the form that a log stores");
}

/** A commit is signed by the receipt key that is valid at its first entry, which the commit may itself register. */
async function checkCommitSignature(commit: Commit, { serviceKeys, fingerprint }: PolicyState): Promise<void> {
  const { key } = findActiveKey(serviceKeys, "receipt", commit.first) as ServiceKey;
  const algorithm = getDefaultAlgorithm(key.type);
  // Recompute the expected protected header with the sequencer's own code.
  const signer = { algorithm, publicKey: key, sign: async () => commit.signature };
  const { protectedBytes } = await signHead(commit, { name: formatServiceName(fingerprint), signer });
  if (!equalBytes(protectedBytes, commit.protectedBytes)) {
    throw createCommitFault(
      commit,
      "its protected header does not match its range, its time and the active receipt key",
    );
  }
  if (!(await verifySignature(algorithm, key, encodeSigStructure(protectedBytes, commit.root), commit.signature))) {
    throw createCommitFault(commit, `it is not signed by the receipt key that is active at index ${commit.first}`);
  }
}
