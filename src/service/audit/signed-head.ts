import { getStalenessReason } from "../../client/client.ts";
import type { Connection } from "../../client/connection.ts";
import { type DatedHead, verifyDatedHead } from "../../core/scitt/head.ts";
import { type IdentifiedService, verifyPolicyChain } from "../../core/scitt/policy-chain.ts";
import { MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import type { Trust } from "../../core/scitt/trust.ts";
import { describeFutureTime } from "../../core/scitt/validity.ts";
import { BeforehandError } from "../../util/errors.ts";

/** A dated head, with the policy statements that identify its signing key. */
export interface SignedHead {
  readonly head: Uint8Array;
  readonly policy: readonly Uint8Array[];
}

export interface VerifiedHead extends SignedHead, DatedHead {
  readonly service: IdentifiedService;
}

/**
 * Verifies a head against its policy statements, and identifies its log. The caller decides whether that log is
 * trusted.
 */
export async function verifySignedHead({ head, policy }: SignedHead, knownTrust?: Trust): Promise<VerifiedHead> {
  const { service } = await verifyPolicyChain(policy, knownTrust);
  return { ...(await verifyDatedHead(head, { services: [service] })), head, policy, service };
}

/**
 * Fetches and verifies the service's current head. A stale head is rejected, since replaying one would hide later
 * entries.
 */
export async function fetchCurrentHead(connection: Connection): Promise<VerifiedHead> {
  const requestTime = Date.now();
  // The head is fetched first, so that the policy chain is recent enough to contain its key.
  const head = await connection.client.get("/head", MEDIA_TYPE.cose);
  const verifiedHead = await verifySignedHead(
    { head, policy: (await connection.getPolicyChain()).statements },
    connection.trust,
  );
  const [futureNote] = describeFutureTime("the head", verifiedHead.time);
  if (futureNote) throw new BeforehandError("unavailable", futureNote);
  const staleness = getStalenessReason(verifiedHead, requestTime);
  if (staleness) throw new BeforehandError("unavailable", `the head ${staleness}`);
  return verifiedHead;
}
