import { toBeforehandError } from "../../../../src/util/errors.ts";
import { GENESIS } from "../../format/audit.ts";
import { verifyAuditChain } from "../../verify/audit.ts";
import { createInvalidRequestError } from "../errors.ts";
import { getOwnTrust } from "../manage/keys.ts";
import { getConfig } from "../state/records.ts";
import type { RegistryStore, StoredEvent } from "../state/store.ts";

const EVENT_BATCH_SIZE = 2000;

/**
 * Verifies the hashes, signatures and links of one batch of events from index `from`, including the link to its
 * predecessor.
 */
export async function verifyEventBatch(
  store: RegistryStore,
  from: number,
): Promise<{ events: StoredEvent[]; problem: string | undefined }> {
  const overlap = Math.min(from, 1);
  const stored = await store.listEvents(from - overlap, overlap + EVENT_BATCH_SIZE);
  if (stored.length === 0 && from > 0)
    throw createInvalidRequestError(`from is ${from}, which is past the end of the chain`);
  const events = stored.slice(overlap);
  const chain = stored.map(({ event }) => event);
  const checked = await verifyAuditChain(chain, getOwnTrust(await getConfig(store))).catch(toBeforehandError);
  if (checked instanceof Error) return { events, problem: checked.message };
  const isGenesisMissing = from === 0 && checked.first.prev_hash !== GENESIS;
  return { events, problem: isGenesisMissing ? "the first event is missing" : undefined };
}

/** Returns the response of the verify-chain route. `next` is the first index of the next batch. */
export async function getChainStatus(store: RegistryStore, from: number): Promise<object> {
  const { events, problem } = await verifyEventBatch(store, from);
  if (problem) return { valid: false, problem };
  const checked = events.length;
  return { valid: true, checked, next: checked === EVENT_BATCH_SIZE ? from + checked : null };
}
