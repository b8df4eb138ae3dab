import type { PartialTree } from "../../../../src/core/merkle/tree.ts";
import { joinBytes } from "../../../../src/util/bytes.ts";
import { hashAuditLeaf } from "../../format/anchor.ts";
import { formatAuditTimestamp, signAuditEvent } from "../../format/audit.ts";
import type { PendingSignature, SigningKey } from "../../format/keys.ts";
import { type RecordLister, RecordOverlay } from "./record-overlay.ts";
import type { RecordSource } from "./records.ts";
import type { Head, NewEvent } from "./store.ts";
import type { EventDraft, Transaction } from "./transaction.ts";

interface ChainedEvent {
  readonly draft: EventDraft;
  readonly event: PendingSignature;
}

/** The pending changes and events of one commit. Reads return the records as they will be after it. */
export class Batch extends RecordOverlay {
  readonly tree: PartialTree;
  /** The size of the whole chain, including the pending events. */
  size: number;
  lastHash: string;
  readonly #timestamp: string;
  readonly #events: Promise<NewEvent>[] = [];
  #key: SigningKey | undefined;

  constructor(base: RecordSource & RecordLister, { size, hash }: Head, tree: PartialTree, timeMs: number) {
    super(base);
    this.tree = tree;
    this.size = size;
    this.lastHash = hash;
    this.#timestamp = formatAuditTimestamp(timeMs);
  }

  /** Appends a transaction's events to the chain. The batch is modified only after the last step that can fail. */
  async addTransaction(transaction: Transaction): Promise<void> {
    const { drafts, changes } = transaction;
    if (drafts.length === 0) {
      if (changes.size > 0) throw new Error(`the transaction changed ${changes.size} records without an audit event`);
      return;
    }
    // Only a record change can replace the operator key.
    const key = (changes.size === 0 && this.#key) || (await transaction.getOperatorKey());
    let prev_hash = this.lastHash;
    const chained = drafts.map(({ id: event_id, draft }): ChainedEvent => {
      const { action, actor, entity, metadata = {} } = draft;
      const [entity_type, entity_id] = entity;
      const timestamp = this.#timestamp;
      const event = signAuditEvent(
        { event_id, action, entity_type, entity_id, actor, timestamp, metadata, prev_hash },
        key,
      );
      prev_hash = event.hash;
      return { draft, event };
    });

    for (const link of chained) {
      this.#events.push(toSignedEvent(link, joinBytes(this.tree.append(this.size++, hashAuditLeaf(link.event.hash)))));
    }
    this.lastHash = prev_hash;
    this.#key = key;
    for (const [key, change] of changes) this.changes.set(key, change);
  }

  /** Events are linked by hash, not by signature, so they are signed concurrently and awaited only here. */
  getSignedEvents(): Promise<NewEvent[]> {
    return Promise.all(this.#events);
  }
}

async function toSignedEvent({ draft, event }: ChainedEvent, hashes: Uint8Array): Promise<NewEvent> {
  const { decisionId, subjectId } = draft;
  return { hash: event.hash, json: await event.json, hashes, decisionId, subjectId, decision: await draft.decision };
}
