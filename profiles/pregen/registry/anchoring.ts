import { getInclusionSpans } from "../../../src/core/merkle/spans.ts";
import { readHashes, readRoot } from "../../../src/core/merkle/tree.ts";
import type { ServiceContent } from "../../../src/core/scitt/service-statement.ts";
import { createSingleFlight } from "../../../src/util/time.ts";
import { type AnchorProof, createAnchorProof, createAuditRootContent } from "../format/anchor.ts";
import type { AnchoredRoots } from "./anchored-roots.ts";
import { SINGLETON_ID } from "./state/records.ts";
import type { Anchor, RegistryStore, StoredEvent } from "./state/store.ts";

/** The operations of the transparency log that the registry uses. */
export interface AnchorLog {
  readonly roots: AnchoredRoots;
  register(content: ServiceContent): Promise<number>;
  getTransparentStatement(index: number): Promise<Uint8Array>;
  getWitnessProofs(index: number): Promise<Uint8Array[]>;
}

/** Registers the Merkle root of the audit events in the log. No other registry data enters the log. */
export class Anchoring {
  readonly #store: RegistryStore;
  readonly #log: AnchorLog;

  constructor(store: RegistryStore, log: AnchorLog) {
    this.#store = store;
    this.#log = log;
  }

  /**
   * Adds one anchor unless the last one covers every event, and returns whether it did. Concurrent calls share one run.
   */
  readonly anchorEvents: () => Promise<boolean> = createSingleFlight(() => this.#addAnchor());

  async getProof({ index, event }: StoredEvent): Promise<AnchorProof> {
    const { size, logIndex } = await this.#renewIfCompromised(await this.#waitForAnchor(index));
    const [path, statement, witnessProofs] = await Promise.all([
      readHashes(this.#store.readStoredHashes, getInclusionSpans(index, size)),
      this.#log.getTransparentStatement(logIndex),
      this.#log.getWitnessProofs(logIndex),
    ]);

    return createAnchorProof(event.event_hash, { index, size, path }, statement, witnessProofs);
  }

  /** A run that is in progress may have started before the event, so this can take two runs. */
  async #waitForAnchor(index: number): Promise<Anchor> {
    for (;;) {
      const anchor = await this.#store.findCoveringAnchor(index);
      if (anchor) return anchor;
      await this.anchorEvents();
    }
  }

  /** Registers the same root under the current key. The log deduplicates later repeats, so they add no entry. */
  async #renewIfCompromised({ size, logIndex }: Anchor): Promise<Anchor> {
    if (!(await this.#log.roots.isCompromised(logIndex))) return { size, logIndex };
    const root = await readRoot(this.#store.readStoredHashes, size);
    return { size, logIndex: await this.#log.register(createAuditRootContent({ size, root })) };
  }

  async #addAnchor(): Promise<boolean> {
    const store = this.#store;
    const anchoredSize = (await store.getLastAnchor())?.size ?? 0;
    const { size } = await store.getHead();
    if (size <= anchoredSize) return false;
    // The log must never get a root that contradicts an earlier one, unless an audit event has recorded the loss.
    if ((await store.get("loss", SINGLETON_ID))?.log_size === null) return false;
    await this.#log.roots.requireExtendedBy(store);
    const root = await readRoot(store.readStoredHashes, size);
    // After a crash between these two writes, the next run anchors the same events again.
    const logIndex = await this.#log.register(createAuditRootContent({ size, root }));
    await store.saveAnchor({ size, logIndex }, anchoredSize);
    return true;
  }
}
