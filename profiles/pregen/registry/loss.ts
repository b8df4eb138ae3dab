import type { Database } from "../../../src/service/store/database.ts";
import { generateId } from "./ids.ts";
import { skipLostSerials } from "./serials.ts";
import type { Job } from "./state/jobs.ts";
import { type Counters, getConfig, type Loss, SINGLETON_ID } from "./state/records.ts";
import { RegistryStore } from "./state/store.ts";

/**
 * Records that `database` may lack changes that its registry had acknowledged. The registry recovers when it next
 * starts, before it serves any request. Call it while no node is running. It needs no master key, does nothing if
 * `database` contains no registry, and is safe to repeat.
 */
export async function markRegistryLoss(database: Database): Promise<void> {
  const store = await RegistryStore.find(database);
  await store?.saveLoss({ loss_id: generateId("loss"), log_size: null });
}

/**
 * Returns a job that disables every record that a lost change may have disabled, since the restored data does not
 * identify them. Each party then re-enables its own records.
 * @param logSize The log's current size.
 */
export function createLossRecovery({ loss_id }: Loss, logSize: number): Job {
  return {
    name: "loss_recovery",
    version: loss_id,
    async begin(tx) {
      tx.put("loss", SINGLETON_ID, { loss_id, log_size: logSize });
      // The id of a lost subject can be registered again, and no index records its earlier use.
      const config = await getConfig(tx);
      tx.put("config", SINGLETON_ID, { ...config, policy: { ...config.policy, review_registrations: true } });
      // Providers cache the subject index by this version, so it must not repeat a lost one.
      const counters = (await tx.get("counters", SINGLETON_ID)) as Counters;
      tx.put("counters", SINGLETON_ID, {
        ...counters,
        index_version: Math.max(counters.index_version + 1, tx.now * 1000),
      });
      return { log_size: logSize, next_serial: await skipLostSerials(tx) };
    },
    steps: [
      {
        kind: "credential",
        update: (tx, credential, id) =>
          tx.put("credential", id, { ...credential, revoked_at: credential.revoked_at ?? tx.now }),
      },
      { kind: "connection-code", update: (tx, code, id) => tx.put("connection-code", id, { ...code, expires_at: 0 }) },
      { kind: "connection", update: (tx, _, id) => tx.put("connection", id, { active: false }) },
      {
        kind: "review",
        update: (tx, review, id) =>
          review.status === "approved" && tx.put("review", id, { ...review, status: "pending" }),
      },
      {
        kind: "subject",
        // Providers compare revocation epochs, so the new one must exceed the lost ones too.
        update: (tx, subject, id) =>
          tx.put("subject", id, {
            ...subject,
            unconfirmed_since: tx.now,
            revocation_epoch: Math.max(subject.revocation_epoch + 1, tx.now),
          }),
      },
    ],
  };
}
