import { mapConcurrently } from "../../util/async.ts";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { formatCount, formatRfc3339 } from "../../util/text.ts";
import { computeConsistencyRoot } from "../merkle/check.ts";
import { type DatedHead, verifyDatedHead } from "./head.ts";
import { type HistoryProof, readHistoryPage } from "./history-page.ts";
import { EPOCH_CONTENT_TYPE, type Epoch, isIdleSince, readEpoch } from "./index/epoch.ts";
import { computeScopeKey, type HistoryScope, toMapKey } from "./index/keys.ts";
import { appendToLeaf, createEmptyLeaf, getLeafEntryCount, type Leaf, verifyIndexProof } from "./index/proof.ts";
import { extendTrust, type PolicyChain, verifyPolicyChain } from "./policy-chain.ts";
import { parseReceipt } from "./receipt.ts";
import { verifyServiceStatement } from "./service-statement.ts";
import { parseStatement, type Statement } from "./statement.ts";
import { attachEvidence, getReceipts } from "./transparent.ts";
import { restrictToService, type Trust, type TrustedService } from "./trust.ts";
import type { Inclusion } from "./verify-receipt.ts";
import { findTrustedInclusion, type Identity, verifyWithPolicyChains } from "./verify-statement.ts";

/** A statement, with what its receipt proved. */
export interface Registered {
  readonly statement: Statement;
  readonly inclusion: Inclusion & Partial<Identity>;
}

/** The point at which a history is complete: the log's first `size` entries, which were all its entries at `time`. */
export interface AsOf {
  readonly size: number;
  readonly time: Date;
}

export interface History extends HistoryScope {
  readonly service: TrustedService;
  readonly asOf: AsOf;
  readonly head: DatedHead;
  /** In log order, each one verified. */
  readonly entries: readonly Registered[];
  /** Always true: a history that cannot be proved complete is rejected. */
  readonly complete: true;
  /** Whether it was just fetched and is dated now. A bundle's is not. */
  readonly current: boolean;
  /** The pages that it was read from. */
  readonly pages: readonly Uint8Array[];
}

/**
 * Returns the first page or, with `cursor`, the page that starts at index `from` within the log's first `size` entries.
 */
export type PageSource = (cursor?: { from: number; size: number }) => Promise<Uint8Array | undefined>;

/** The maximum lag of a busy log's epoch behind its head. An older epoch under a new head could omit entries. */
export const MAX_EPOCH_AGE_S = 5;

/**
 * Selects entries of a long history. The index proves the listing by hashes, so only selected entries need signature
 * checks.
 */
export interface ScanOptions {
  /** Called for every statement in log order. The statements are proved only after the scan returns. */
  readonly shouldKeep: (statement: Statement) => boolean;
  readonly onProgress?: ((done: number, total: number) => void) | undefined;
}

/**
 * Reads the history of `scope` from `source`, and verifies against `trust` that it is complete and every entry is
 * valid.
 */
export async function verifyHistory(scope: HistoryScope, source: PageSource, trust: Trust): Promise<History> {
  const pages: Uint8Array[] = [];
  const recordingSource: PageSource = async (cursor) => {
    const page = await source(cursor);
    if (page) pages.push(page);
    return page;
  };
  const proved = await scanHistory(scope, recordingSource, trust, { shouldKeep: () => true });
  return { iss: scope.iss, sub: scope.sub, ...proved, complete: true, current: false, pages };
}

/**
 * Verifies that the history of `scope` is complete. Only the entries that `shouldKeep` selects are verified and returned.
 */
export async function scanHistory(
  scope: HistoryScope,
  source: PageSource,
  initialTrust: Trust,
  { shouldKeep, onProgress }: ScanOptions,
): Promise<Pick<History, "service" | "asOf" | "head" | "entries">> {
  let page = readHistoryPage((await source()) ?? rejectHistory("the history is missing"));
  const proof = page.proof ?? rejectHistory("the history has no proof");
  const policyChain = await verifyPolicyChain(proof.policy, initialTrust);
  const { service, ...head } = await verifyDatedHead(proof.head, await extendTrust(initialTrust, policyChain));
  const trust = restrictToService(initialTrust, service);
  const { epoch, asOf } = await verifyEpoch(head, proof, trust);

  const key = toMapKey(computeScopeKey(scope));
  const [indexed, listed] = [verifyIndexProof(key, proof, epoch.root), createEmptyLeaf(key)];
  const entries: Registered[] = [];
  let last: Statement | undefined;
  for (;;) {
    const selected: Statement[] = [];
    for (const transparent of page.entries) {
      last = parseListedStatement(scope, transparent);
      appendToLeaf(listed, getListedIndex(last), last.entry);
      if (shouldKeep(last)) selected.push(last);
    }
    const from =
      page.entries.length > 0 && getLeafEntryCount(listed) <= getLeafEntryCount(indexed) ? page.next : undefined;
    // Fetch the next page while verifying this one.
    const [nextPage, checked] = await Promise.all([
      from === undefined ? undefined : source({ from, size: epoch.size }),
      mapConcurrently(selected, (statement) => verifyEntry(statement, trust, policyChain)),
    ]);
    entries.push(...checked);
    onProgress?.(getLeafEntryCount(listed), getLeafEntryCount(indexed));
    if (from === undefined) break;
    page = readHistoryPage(nextPage ?? rejectHistory(`the history stops at entry ${page.next}`));
  }
  checkComplete(scope, listed, indexed);
  if (last) checkHeadExtends(head, await findTrustedInclusion(last, trust), proof.fromLast);
  return { service, asOf, head, entries };
}

function checkComplete({ sub }: HistoryScope, listed: Leaf, indexed: Leaf): void {
  if (equalBytes(listed, indexed)) return;
  const [listedCount, indexedCount] = [getLeafEntryCount(listed), getLeafEntryCount(indexed)];
  const subject = sub === undefined ? "the history of the issuer" : "the history";
  if (listedCount === indexedCount)
    rejectHistory(`${subject} lists other entries than the index contains, or in another order`);
  rejectHistory(
    `${subject} lists ${formatCount(listedCount, "entry", "entries")}, but the index contains ${indexedCount}`,
  );
}

/**
 * Compares `history` with the `receipted` entries from the same service, and returns its entries.
 * @throws BeforehandError if it omits one, which proves a false index, a rollback or a fork.
 * @throws InconclusiveError if it is a stored history that predates one.
 */
export function checkHistoryIncludes(history: History, receipted: readonly Registered[]): readonly Registered[] {
  const listed = new Map(history.entries.map(({ inclusion }) => [inclusion.index, inclusion.root]));
  for (const { inclusion } of receipted) {
    if (!history.current && (inclusion.index ?? 0) >= history.asOf.size) {
      throw new InconclusiveError(
        "bad-proof",
        `the bundle's history ends at entry ${history.asOf.size - 1}, but there is a receipt for entry ${inclusion.index} of the same claim; use a newer bundle`,
      );
    }
    const root =
      listed.get(inclusion.index) ??
      rejectHistory(`the history omits entry ${inclusion.index}, for which there is a receipt`);
    // An entry's receipt is always issued against its first commit, so two for one index have one root.
    if (!equalBytes(root, inclusion.root))
      rejectHistory(`the history is of another tree than the local receipt for entry ${inclusion.index}`);
  }
  return history.entries;
}

async function verifyEpoch(head: DatedHead, proof: HistoryProof, trust: Trust): Promise<{ epoch: Epoch; asOf: AsOf }> {
  const statement = parseStatement(proof.epoch);
  const inclusion = await verifyServiceStatement(statement, EPOCH_CONTENT_TYPE, trust);
  checkHeadExtends(head, inclusion, proof.fromEpoch);
  const epoch = readEpoch(statement);
  if (epoch.size > inclusion.index) rejectHistory("the history uses an epoch that covers entries later than itself");
  if (isIdleSince(epoch, inclusion.index, head.size)) return { epoch, asOf: { size: epoch.size, time: head.time } };

  const time = new Date(1000 * epoch.time);
  if (Math.abs(head.time.getTime() - time.getTime()) > 1000 * MAX_EPOCH_AGE_S || Number.isNaN(time.getTime())) {
    rejectHistory(
      `the history is dated ${formatRfc3339(head.time)}, but uses an epoch of another time, which could omit entries`,
    );
  }
  return { epoch, asOf: { size: epoch.size, time } };
}

function checkHeadExtends(head: DatedHead, { size = 0, root, index }: Inclusion, path: readonly Uint8Array[]): void {
  if (size > head.size) rejectHistory(`the history has a head that is older than the receipt for entry ${index}`);
  if (!equalBytes(computeConsistencyRoot(root, { oldSize: size, newSize: head.size, path }), head.root)) {
    rejectHistory(`the history has a head that does not extend the receipt for entry ${index}`);
  }
}

function parseListedStatement(scope: HistoryScope, bytes: Uint8Array): Statement {
  const listed = parseStatement(bytes);
  if (listed.iss === scope.iss && listed.sub === (scope.sub ?? listed.sub)) return listed;
  return rejectHistory("the history lists an entry of another issuer or subject");
}

/**
 * Returns the index in the statement's receipt. The receipt is unverified, but the index leaf commits to this value.
 */
function getListedIndex(listed: Statement): number {
  const [receipt, another] = getReceipts(listed);
  const index = receipt && !another ? parseReceipt(receipt).inclusion[0]?.index : undefined;
  return index ?? rejectHistory("the history lists an entry of unknown position");
}

async function verifyEntry(listed: Statement, trust: Trust, policyChain: PolicyChain): Promise<Registered> {
  const statement = attachEvidence(listed, getReceipts(listed), [policyChain.statements]);
  const inclusion = await verifyWithPolicyChains(statement, trust, [policyChain]);
  return inclusion.index !== getListedIndex(listed)
    ? rejectHistory("the history lists an entry of unknown position")
    : { statement, inclusion };
}

function rejectHistory(message: string): never {
  throw new BeforehandError("bad-proof", message);
}
