import type { JsonObject } from "../../format/canonical.ts";
import type { SigningKey } from "../../format/keys.ts";
import type { Vault } from "../../format/vault.ts";
import { generateId } from "../ids.ts";
import { toCacheKey } from "./record-cache.ts";
import { type RecordLister, RecordOverlay } from "./record-overlay.ts";
import { getConfig, type RecordKind, type RecordSource, type Records } from "./records.ts";

export interface EventDraft {
  readonly action: string;
  readonly actor: string;
  readonly entity: readonly [type: string, id: string];
  readonly metadata?: JsonObject | undefined;
  /** The decision whose evidence bundle includes the event. */
  readonly decisionId?: string | undefined;
  /** The subject whose rights-holder may read the event. */
  readonly subjectId?: string | undefined;
  /** The JSON of the decision that the event records. */
  readonly decision?: Promise<string> | undefined;
}

const LIST_BATCH_SIZE = 1000;

/** One command's view of the registry. Its records and events are discarded if the command throws. */
export class Transaction extends RecordOverlay {
  readonly drafts: { readonly id: string; readonly draft: EventDraft }[] = [];
  readonly vault: Vault;
  /** Unix seconds. */
  readonly now: number;
  readonly #firstEventIndex: number;

  constructor(base: RecordSource & RecordLister, vault: Vault, now: number, firstEventIndex: number) {
    super(base);
    this.vault = vault;
    this.now = now;
    this.#firstEventIndex = firstEventIndex;
  }

  async *listAll<K extends RecordKind>(kind: K, parent: string): AsyncGenerator<Records[K]> {
    for (let after: string | undefined = ""; after !== undefined;) {
      const page: [string, Records[K]][] = await this.list(kind, parent, after, LIST_BATCH_SIZE);
      for (const [, record] of page) yield record;
      after = page[LIST_BATCH_SIZE - 1]?.[0];
    }
  }

  put<K extends RecordKind>(kind: K, id: string, record: Records[K]): Records[K] {
    this.changes.set(toCacheKey(kind, id), { kind, id, record });
    return record;
  }

  addAuditEvent(draft: EventDraft): { readonly id: string; readonly index: number } {
    const id = generateId("evt");
    return { id, index: this.#firstEventIndex + this.drafts.push({ id, draft }) - 1 };
  }

  async getOperatorKey(): Promise<SigningKey> {
    return this.vault.getSigner((await getConfig(this)).current_key);
  }
}
