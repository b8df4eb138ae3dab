import { toBeforehandError } from "../../../../src/util/errors.ts";
import { quote } from "../../../../src/util/text.ts";
import { parseDateTime } from "../../../../src/util/time.ts";
import { hashObservation, MAX_OBSERVATION_LEAD_MS, type Observation } from "../../format/observation.ts";
import type { ReceiptBody } from "../../format/receipt.ts";
import { verifyAuditEvent } from "../../verify/audit.ts";
import { createConflictError, createInvalidRequestError, createNotFoundError, RegistryHttpError } from "../errors.ts";
import { toCompositeKey } from "../ids.ts";
import { getOwnTrust } from "../manage/keys.ts";
import { type Credential, formatActor, getConfig, type StoredObservation, type Subject } from "../state/records.ts";
import type { RegistryStore } from "../state/store.ts";
import type { Transaction } from "../state/transaction.ts";
import { requireSubject } from "../subjects.ts";

/**
 * Bounds the size of an evidence bundle, which contains every event of its decision (§1.4). Other events occur once
 * each.
 */
const MAX_OBSERVATIONS = 1000;
const NO_AUTHORIZATION = { record_kind: "usage_observation", authorization: "not_granted_by_this_record" };

/** Records an observation (§1.6). Idempotent for an identical payload. */
export async function recordObservation(
  tx: Transaction,
  caller: Credential,
  observation: Observation,
): Promise<object> {
  const { event_id, event_type, output_id, decision_id, occurred_at } = observation;
  const [id, payload_hash] = [toCompositeKey(caller.id, event_id), hashObservation(observation)];
  const existing = await tx.get("observation", id);
  if (existing?.payload_hash === payload_hash) return toObservationView(existing);
  if (existing) throw createConflictError(`the event ${quote(event_id)} was reported with another payload`);

  if ((parseDateTime(occurred_at) as number) > (tx.now + 1) * 1000 + MAX_OBSERVATION_LEAD_MS)
    throw createInvalidRequestError(`occurred_at is in the future: ${occurred_at}`);
  const subject = await requireSubject(tx, observation.subject_id);
  if (decision_id !== undefined) await incrementObservationCount(tx, decision_id, caller, subject);
  const event = tx.addAuditEvent({
    action: "observation_received",
    actor: formatActor(caller),
    entity: ["observation", event_id],
    metadata: { ...NO_AUTHORIZATION, payload_hash, event_type, output_id, decision_id },
    decisionId: decision_id,
    subjectId: subject.subject_id,
  });
  return toObservationView(
    tx.put("observation", id, { observation, payload_hash, audit_event_id: event.id, event_index: event.index }),
  );
}

async function incrementObservationCount(
  tx: Transaction,
  decisionId: string,
  caller: Credential,
  subject: Subject,
): Promise<void> {
  const outcome = await tx.get("outcome", decisionId);
  const isCallersReceipt = async ({ provider_id, subject_id }: ReceiptBody): Promise<boolean> =>
    provider_id === caller.id && (await requireSubject(tx, subject_id)).serial === subject.serial;
  if (!outcome || outcome.released || !(await isCallersReceipt(outcome.receipt.receipt_body))) {
    throw createInvalidRequestError(
      `decision_id must name a decision on this subject that has this provider's receipt, but is ${quote(decisionId)}`,
    );
  }
  if (outcome.observations >= MAX_OBSERVATIONS) {
    throw createConflictError(
      `a decision accepts ${MAX_OBSERVATIONS} observations at most; report further ones without decision_id`,
    );
  }
  tx.put("outcome", decisionId, { ...outcome, observations: outcome.observations + 1 });
}

/** Returns a provider's own observation, only if it matches its signed audit event. */
export async function readObservation(store: RegistryStore, caller: Credential, eventId: string): Promise<object> {
  const stored = await store.get("observation", toCompositeKey(caller.id, eventId));
  if (!stored) throw createNotFoundError(`there is no observation ${quote(eventId)} that the caller can access`);
  const [recorded] = await store.listEvents(stored.event_index, 1);
  const verified = await verifyAuditEvent(recorded?.event, getOwnTrust(await getConfig(store))).catch(
    toBeforehandError,
  );
  if (verified instanceof Error || verified.event.metadata.payload_hash !== hashObservation(stored.observation)) {
    throw new RegistryHttpError(
      500,
      "PG_OBSERVATION_INTEGRITY_FAILED",
      `the observation ${quote(eventId)} does not match its audit event`,
      {},
    );
  }
  return { ...toObservationView(stored), observation: stored.observation, audit_event: verified.event };
}

function toObservationView({ observation, payload_hash, audit_event_id }: StoredObservation): object {
  return { event_id: observation.event_id, payload_hash, audit_event_id, ...NO_AUTHORIZATION };
}
