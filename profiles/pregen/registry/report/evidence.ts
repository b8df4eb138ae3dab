import { toBeforehandError } from "../../../../src/util/errors.ts";
import { quote } from "../../../../src/util/text.ts";
import { EVIDENCE_V1, type Evidence, signEvidence } from "../../format/evidence.ts";
import { ANONYMOUS } from "../decide/decide.ts";
import { createNotFoundError } from "../errors.ts";
import { toCompositeKey } from "../ids.ts";
import { createKeySet } from "../manage/keys.ts";
import type { Registry } from "../registry.ts";
import { type Caller, type Credential, formatActor, getConfig, type RecordSource } from "../state/records.ts";
import type { StoredEvent } from "../state/store.ts";
import { canManage } from "../subjects.ts";

/** Returns the signed evidence bundle of a decision (§1.4). */
export async function createEvidence(
  { store, vault, anchoring }: Registry,
  caller: Credential,
  decisionId: string,
): Promise<Evidence> {
  const events = await store.listDecisionEvents(decisionId);
  const [decisionEvent] = events;
  if (!decisionEvent?.decision || !(await isParty(store, caller, decisionEvent)))
    throw createNotFoundError(`there is no decision ${quote(decisionId)} that the caller can access`);

  const { decision } = decisionEvent;
  const config = await getConfig(store);
  const key = await vault.getSigner(config.current_key);
  const license = decision.license_id ? await store.get("license", decision.license_id) : undefined;
  // The rest of the bundle is useful even while the log cannot register an anchor.
  const proof = await anchoring.getProof(decisionEvent).catch(toBeforehandError);
  return signEvidence(
    {
      schema_version: EVIDENCE_V1,
      decision_id: decisionId,
      policy_version: decisionEvent.event.metadata.policy_version as string,
      decision,
      decision_event: decisionEvent.event,
      license: license?.signed ?? null,
      related_events: events.map(({ event }) => event),
      inclusion_proof: proof instanceof Error ? null : proof,
      operator_keys: await createKeySet(config, key),
    },
    key,
  );
}

/** An anonymous request can claim any provider and licensee, which makes neither a party to it. */
async function isParty(
  records: RecordSource,
  caller: Caller,
  { event, decision, subjectId }: StoredEvent,
): Promise<boolean> {
  if (caller.role === "operator" || event.actor === formatActor(caller)) return true;
  if (caller.role !== "account") return false;
  if (caller.id === decision?.licensee_id && event.actor !== ANONYMOUS && decision.reason !== "PG_NO_PAIR") {
    // Some refusals come before the pair is checked, and a provider can name any account.
    if (await records.get("connection", toCompositeKey(decision.provider_id, caller.id))) return true;
  }
  const subject = subjectId === null ? undefined : await records.get("subject", subjectId);
  return subject !== undefined && canManage(caller, subject);
}
