import { PartialTree, readRoot } from "../../../src/core/merkle/tree.ts";
import { AuditFault, createCorruptionError } from "../../../src/service/audit/fault.ts";
import { verifyChecksums } from "../../../src/service/audit/stored-rows.ts";
import type { Database } from "../../../src/service/store/database.ts";
import { SqlStore } from "../../../src/service/store/sql-store.ts";
import { equalBytes, joinBytes } from "../../../src/util/bytes.ts";
import { hashAuditLeaf } from "../format/anchor.ts";
import { AnchoredRoots } from "./anchored-roots.ts";
import { verifyEventBatch } from "./report/chain.ts";
import { CHECKSUMMED_TABLES } from "./state/migrations.ts";
import { RegistryStore } from "./state/store.ts";

/**
 * Verifies a registry's audit chain, also against every root in the log. Returns the number of events.
 * @param logSize The audited size of the log, which is in the same database.
 * @param lastExemptIndex The last log entry whose root may cover events that a restore lost.
 */
export async function auditRegistry(database: Database, logSize: number, lastExemptIndex = 0): Promise<number> {
  const store = await RegistryStore.open(database);
  await verifyChecksums(database, CHECKSUMMED_TABLES);
  const eventCount = await checkEvents(store);
  const roots = new AnchoredRoots(await SqlStore.open(database));
  let lastMismatchIndex: number | undefined;
  for await (const { index, size, root } of roots.listRoots(lastExemptIndex + 1, logSize)) {
    if (size > eventCount || !equalBytes(await readRoot(store.readStoredHashes, size), root)) lastMismatchIndex = index;
  }
  if (lastMismatchIndex === undefined) return eventCount;
  throw new AuditFault(
    lastMismatchIndex,
    "it is the last anchored root that covers audit events that the registry has lost or changed",
  );
}

/** Verifies the events and the tree's stored hashes. Returns the number of events. */
async function checkEvents(store: RegistryStore): Promise<number> {
  // A running registry adds events faster than they can be verified, so the end index is fixed here.
  const { size: end } = await store.getHead();
  let [tree, size] = [new PartialTree(), 0];
  while (size < end) {
    const { events, problem } = await verifyEventBatch(store, size);
    if (problem || events.length === 0)
      throw createCorruptionError(`in the registry, ${problem ?? `event ${size} is missing`}`);
    const stored = await store.readStoredHashes(events.map(({ index }) => index));
    for (const [i, { index, event }] of events.entries()) {
      const hashes = joinBytes(tree.append(size, hashAuditLeaf(event.event_hash)));
      if (index !== size++ || !equalBytes(hashes, stored[i] as Uint8Array)) {
        throw createCorruptionError(`the registry's tree is wrong at event ${index}`);
      }
    }
    tree = tree.copyRightEdge(size);
    const unindexedEventIndex = await store.findUnindexedEvent({ start: size - events.length, end: size });
    if (unindexedEventIndex !== undefined)
      throw createCorruptionError(`the registry's usage does not list event ${unindexedEventIndex}`);
  }
  return size;
}
