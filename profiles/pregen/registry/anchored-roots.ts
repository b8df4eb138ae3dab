import { encodeDidKey } from "../../../src/core/cose/did-key.ts";
import { parseStatement } from "../../../src/core/scitt/statement.ts";
import { PolicyCache } from "../../../src/service/log/policy-cache.ts";
import type { Store } from "../../../src/service/log/store.ts";
import { AUDIT_ROOT_CONTENT_TYPE, AUDIT_ROOT_SUB, type AuditRoot, parseAuditRoot } from "../format/anchor.ts";
import { SINGLETON_ID } from "./state/records.ts";
import type { RegistryStore } from "./state/store.ts";

const ROOT_BATCH_SIZE = 1000;

/** Reads the audit roots that are in the log. A registry's own list of anchors would be rolled back with its events. */
export class AnchoredRoots {
  readonly #log: Store;
  readonly #policyCache: PolicyCache;

  constructor(log: Store) {
    this.#log = log;
    this.#policyCache = new PolicyCache(log);
  }

  async getLogSize(): Promise<number> {
    return (await this.#log.getLastCommit())?.size ?? 0;
  }

  /** Whether the root in entry `index` was signed by a key that has since been marked compromised. */
  async isCompromised(index: number): Promise<boolean> {
    const { serviceKeys } = await this.#policyCache.getCurrent();
    const issuers = serviceKeys.filter(({ compromised }) => compromised).map(({ key }) => encodeDidKey(key));
    const stored = issuers.length > 0 ? await this.#log.getStatements([index]) : [];
    return stored.some(({ statement }) => issuers.includes(parseStatement(statement).iss));
  }

  /** Yields the roots in the entries with `start <= index < end`. */
  async *listRoots(start: number, end: number): AsyncGenerator<AuditRoot & { index: number }> {
    if (start >= end) return;
    const { serviceKeys } = await this.#policyCache.getCurrent();
    for (const { key } of serviceKeys.filter(({ purpose }) => purpose === "statement")) {
      const scope = { iss: encodeDidKey(key), sub: AUDIT_ROOT_SUB };
      for (let from = start; from < end;) {
        const indexes = (await this.#log.listEntries(scope, from, end, ROOT_BATCH_SIZE)).map(({ index }) => index);
        for (const [i, stored] of (await this.#log.getStatements(indexes)).entries()) {
          const { contentType, payload } = parseStatement(stored.statement);
          if (contentType === AUDIT_ROOT_CONTENT_TYPE)
            yield { ...parseAuditRoot(payload), index: indexes[i] as number };
        }
        from = (indexes[ROOT_BATCH_SIZE - 1] ?? end) + 1;
      }
    }
  }

  /** Throws unless `store` extends the last anchor that it knows and every later root, apart from an accepted loss. */
  async requireExtendedBy(store: RegistryStore): Promise<void> {
    const [anchor, loss] = await Promise.all([store.getLastAnchor(), store.get("loss", SINGLETON_ID)]);
    if (loss?.log_size === null) return;
    const start = Math.max(anchor?.logIndex ?? 0, loss?.log_size ?? 0);
    for await (const root of this.listRoots(start, await this.getLogSize())) {
      await store.requireExtends(root, `anchored in entry ${root.index}`);
    }
  }
}
