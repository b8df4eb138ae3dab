import { decodeCbor } from "../../core/cose/cbor.ts";
import { HEADER } from "../../core/cose/labels.ts";
import { decodeSign1, encodeSign1 } from "../../core/cose/sign1.ts";
import { getConsistencySpans, getInclusionSpans } from "../../core/merkle/spans.ts";
import { PartialTree } from "../../core/merkle/tree.ts";
import type { PolicyState } from "../../core/scitt/policy/state.ts";
import { type Commit, encodeConsistencyReceipt, encodeInclusionReceipt, signHead } from "../../core/scitt/receipt.ts";
import { findActiveKey } from "../../core/scitt/service-key.ts";
import { parseStatement, type Statement } from "../../core/scitt/statement.ts";
import { attachEvidence, encodeTransparentStatement } from "../../core/scitt/transparent.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { Keyring } from "./keyring.ts";
import type { PolicyCache } from "./policy-cache.ts";
import type { Store, StoredStatement } from "./store.ts";

export const MAX_PAGE_ENTRIES = 1000;
/** A page ends with the statement that takes it past this size. */
const MAX_PAGE_BYTES = 4 * 1024 * 1024;

/** Reads committed entries and builds their proofs. Every call queries the store, so all nodes return the same data. */
export class LogReader {
  readonly #store: Store;
  readonly #policyCache: PolicyCache;
  readonly #keyring: Keyring;

  constructor(store: Store, policyCache: PolicyCache, keyring: Keyring) {
    this.#store = store;
    this.#policyCache = policyCache;
    this.#keyring = keyring;
  }

  readonly getPolicy = (): Promise<PolicyState> => this.#policyCache.getCurrent();

  async getHead(): Promise<Commit> {
    return (await this.#store.getLastCommit()) as Commit; // A log is never empty: entry 0 is its policy.
  }

  /** Returns a receipt for each index, against the commit that added the entry, so its time never changes. */
  async getReceipts(indexes: readonly number[]): Promise<Uint8Array[]> {
    const commits = await this.#resignCompromised(await this.#store.getCommits(indexes));
    const paths = indexes.map((index, i) => {
      const { size } = commits[i] as Commit;
      if (index >= size) throw new BeforehandError("not-found", `the log has no entry ${index}`);
      return getInclusionSpans(index, size);
    });
    const tree = await PartialTree.load(this.#store.readStoredHashes, paths.flat());
    return paths.map((spans, i) =>
      encodeInclusionReceipt(commits[i] as Commit, indexes[i] as number, tree.hashSpans(spans)),
    );
  }

  /** Returns the statement at each index with its receipt. */
  async getTransparentStatements(indexes: readonly number[]): Promise<Uint8Array[]> {
    const receipts = await this.getReceipts(indexes);
    const stored = await this.#store.getStatements(indexes);
    return stored.map((entry, i) =>
      encodeTransparentStatement(attachEvidence(parseStoredStatement(entry), [receipts[i] as Uint8Array])),
    );
  }

  /** Returns the statement at `index` with its receipt and the policy statements that an offline verifier needs. */
  async getEvidence(index: number): Promise<Uint8Array> {
    const receipts = await this.getReceipts([index]);
    const statement = parseStoredStatement((await this.#store.getStatements([index]))[0] as StoredStatement);
    return encodeTransparentStatement(
      attachEvidence(statement, receipts, [await this.getPolicyStatements(statement.iss)]),
    );
  }

  /** Returns entry 0, the service key changes, and the changes that concern `iss` or `topics`. */
  async getPolicyStatements(iss?: string, ...topics: string[]): Promise<Uint8Array[]> {
    return this.getTransparentStatements((await this.getPolicy()).getEvidenceIndexes(iss, ...topics));
  }

  /** Returns one page of policy changes, starting at index `from`. */
  async getPolicyChanges(from: number): Promise<Uint8Array[]> {
    const changes = await this.#store.listPolicyChanges(from, MAX_PAGE_ENTRIES);
    return this.getTransparentStatements(
      limitByByteSize(changes.map(({ index, statement }) => ({ index, length: statement.length }))),
    );
  }

  /** Returns a consistency receipt from size `from` to `requestedSize`, which defaults to the current size. */
  async getConsistencyReceipt(from: number, requestedSize: number | undefined): Promise<Uint8Array> {
    const currentSize = (await this.getHead()).size;
    const size = requestedSize ?? currentSize;
    if (!(0 < from && from < size && size <= currentSize)) {
      throw new BeforehandError(
        "usage",
        `a consistency receipt requires 0 < from < to <= ${currentSize} (the log size), but from is ${from} and to is ${size}`,
      );
    }
    const spans = getConsistencySpans(from, size);
    const tree = await PartialTree.load(this.#store.readStoredHashes, [...spans, { start: 0, end: size }]);
    const [{ time }] = (await this.#store.getCommits([size - 1])) as [Commit];
    // Any size can be requested, so this head is signed on demand. It adds no entries, so it is not valid in an
    // inclusion receipt.
    const signer = await this.#keyring.getSigner("receipt", await this.getPolicy());
    const head = await signHead({ first: size, size, root: tree.computeRoot(size), time }, signer);
    return encodeConsistencyReceipt(head, from, tree.hashSpans(spans));
  }

  /** Re-signs, with the active key and unchanged content, each commit whose key is marked compromised. */
  async #resignCompromised(commits: readonly Commit[]): Promise<Commit[]> {
    const policy = await this.getPolicy();
    const resigned = new Map<number, Commit>();
    for (const commit of commits) {
      if (resigned.has(commit.first) || !findActiveKey(policy.serviceKeys, "receipt", commit.first)?.compromised)
        continue;
      resigned.set(commit.first, await signHead(commit, await this.#keyring.getSigner("receipt", policy)));
    }
    return commits.map((commit) => resigned.get(commit.first) ?? commit);
  }
}

/** Returns the indexes of the leading `entries`, up to and including the one that exceeds `maxBytes` in total. */
export function limitByByteSize(
  entries: readonly { index: number; length: number }[],
  maxBytes = MAX_PAGE_BYTES,
): number[] {
  const indexes: number[] = [];
  let byteCount = 0;
  for (const { index, length } of entries) {
    if (byteCount > maxBytes) break;
    indexes.push(index);
    byteCount += length;
  }
  return indexes;
}

/** Parses a stored statement, restoring the unprotected `x5chain` that authenticating it requires. */
export function parseStoredStatement({ statement, sideData }: StoredStatement): Statement {
  if (!sideData) return parseStatement(statement);
  const unprotected = new Map([[HEADER.x5chain, decodeCbor(sideData, "the stored chain")]]);
  return parseStatement(encodeSign1({ ...decodeSign1(statement, "the stored statement"), unprotected }));
}
