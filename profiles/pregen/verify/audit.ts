import { mapConcurrently } from "../../../src/util/async.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import { type AuditEvent, auditEventSchema, encodeAuditEvent } from "../format/audit.ts";
import { sha256Hex } from "../format/canonical.ts";
import { requireSignature } from "../format/keys.ts";
import { validateShape } from "../format/schema.ts";
import { type Operator, type OperatorTrust, requireTrustedOperator, restrictTrust } from "./operators.ts";

interface VerifiedEvent {
  readonly event: AuditEvent;
  readonly operator: Operator;
}

/**
 * Verifies the audit event `value` (§2.2), and returns it with its signer.
 * @throws BeforehandError if it is malformed, its key is not in `trust`, or its hash or signature is invalid.
 */
export async function verifyAuditEvent(value: unknown, trust: OperatorTrust): Promise<VerifiedEvent> {
  const event = validateShape(value, auditEventSchema, "an audit event");
  const name = `audit event ${quote(event.event_id)}`;
  const bytes = encodeAuditEvent(event);
  if (sha256Hex(bytes) !== event.event_hash) throw new BeforehandError("bad-proof", `${name} does not match its hash`);
  const operator = requireTrustedOperator(event.signing_key_id, trust);
  await requireSignature(operator.key, bytes, event.signature, `the signature of ${name}`);
  return { event, operator };
}

/**
 * Verifies `values`, consecutive events of one chain, oldest first. It cannot prove that the chain ends there.
 * @returns The first event, the last event and the signer of the first.
 * @throws BeforehandError if `values` is empty, a link is broken, or `verifyAuditEvent` throws.
 */
export async function verifyAuditChain(
  values: readonly unknown[],
  trust: OperatorTrust,
): Promise<{ first: AuditEvent; last: AuditEvent; operator: Operator }> {
  if (values.length === 0) throw new BeforehandError("malformed", "the audit chain has no events");
  const { event: first, operator } = await verifyAuditEvent(values[0], trust);
  let last = first;
  const registryTrust = restrictTrust(operator, trust);
  for (const { event } of await mapConcurrently(values.slice(1), (value) => verifyAuditEvent(value, registryTrust))) {
    if (event.prev_hash !== last.event_hash) {
      throw new BeforehandError(
        "bad-proof",
        `audit event ${quote(event.event_id)} does not follow ${quote(last.event_id)}`,
      );
    }
    last = event;
  }
  return { first, last, operator };
}
