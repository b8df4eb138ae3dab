import { computeThumbprintHex } from "../../core/cose/key.ts";
import { PolicyState } from "../../core/scitt/policy/state.ts";
import { toReceiptTime } from "../../core/scitt/receipt.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import type { Store } from "./store.ts";

const CHANGE_BATCH_SIZE = 1000;

/** Caches the policy state that results from a store's entries. Other nodes may append changes at any time. */
export class PolicyCache {
  readonly #store: Store;
  #policy: PolicyState | undefined;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Returns the policy state after every change that was committed before the call. */
  async getCurrent(store: Store = this.#store): Promise<PolicyState> {
    if (!this.#policy) {
      const [genesis] = await store.getStatements([0]);
      const initialPolicy = await PolicyState.fromGenesis(parseStatement(genesis?.statement as Uint8Array));
      this.#policy ??= initialPolicy;
    }
    const policy = this.#policy;
    for (let hasMore = true; hasMore;) {
      const changes = await store.listPolicyChanges(policy.lastIndex + 1, CHANGE_BATCH_SIZE);
      // A concurrent call may have applied some of these already.
      for (const { index, statement, first, time } of changes.filter(({ index }) => index > policy.lastIndex)) {
        policy.apply(parseStatement(statement), { index, first, time: toReceiptTime(time) });
      }
      hasMore = changes.length === CHANGE_BATCH_SIZE;
    }
    return policy;
  }

  /** Discards the cached state. Call it after applying changes that may not have been committed. */
  invalidate(): void {
    this.#policy = undefined;
  }
}

/** Names by key thumbprint, for each policy state. An index is stale once `lastIndex` has advanced. */
const nameIndexes = new WeakMap<PolicyState, { readonly upTo: number; readonly names: Map<string, string[]> }>();

/** Returns every name that the key with the hex `thumbprint` is or was enrolled for. */
export function findEnrolledNames(policy: PolicyState, thumbprint: string): readonly string[] {
  let index = nameIndexes.get(policy);
  if (index?.upTo !== policy.lastIndex) {
    index = { upTo: policy.lastIndex, names: new Map() };
    for (const { iss, keys } of policy.enrollments.values()) {
      for (const hex of keys.map(({ key }) => computeThumbprintHex(key)))
        index.names.set(hex, [...(index.names.get(hex) ?? []), iss]);
    }
    nameIndexes.set(policy, index);
  }
  return index.names.get(thumbprint) ?? [];
}
