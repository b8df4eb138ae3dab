import { encodeDidKey } from "../../core/cose/did-key.ts";
import { computeThumbprint } from "../../core/cose/key.ts";
import type { PublicKey } from "../../core/crypto/keys.ts";
import { computeIssuerKey } from "../../core/scitt/index/keys.ts";
import { createPolicyRejection } from "../../core/scitt/policy/change.ts";
import type { PolicyState, Position } from "../../core/scitt/policy/state.ts";
import { findActiveKey } from "../../core/scitt/service-key.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { Candidate } from "./admission.ts";
import type { Profile } from "./profile.ts";
import { generalProfile, policyProfile, serviceProfile } from "./profile.ts";

// The checks that depend on the policy at an entry's index (RFC 9943 §5.1.1.1).

/**
 * Throws unless `policy` admits `candidate` at `position`. A policy change is applied to `policy` here. Returns a
 * promise only for certificate path validation, so other entries avoid an `await`.
 */
export function enforcePolicy(
  candidate: Candidate,
  policy: PolicyState,
  position: Position,
  profiles: readonly Profile[],
): Promise<void> | undefined {
  const { credential, profile } = candidate;
  if (credential && "kid" in credential) {
    const { key } = policy.getEnrollment(credential.iss).getSigningKey(credential.kid, position.index);
    if (!equalBytes(computeThumbprint(key), credential.thumbprint)) {
      throw new BeforehandError(
        "bad-key",
        `the statement is not signed by the key that its kid names for ${quote(credential.iss)}`,
      );
    }
  }
  if (profile === policyProfile.name) {
    policy.apply(parseStatement(candidate.statement), position);
    return undefined;
  }
  if (profile === serviceProfile.name) {
    const serviceDid = encodeDidKey(findActiveKey(policy.serviceKeys, "statement")?.key as PublicKey);
    if (equalBytes(candidate.keys.issuerKey, computeIssuerKey(serviceDid))) return undefined;
    throw createServiceTypeError();
  }
  if (!credential && !policy.admits.didKey) {
    throw createPolicyRejection(
      "the policy does not admit did:key issuers; ask the operator to enroll your issuer name",
    );
  }
  checkAdmittedType(candidate, policy, profiles);
  if (!credential || !("chain" in credential)) return undefined;
  return policy.anchors.validateChain(credential.iss, credential.chain, position.index, position.time);
}

/**
 * Validates certificate paths outside the writer lock. Anyone can send a new chain, and each takes milliseconds, which
 * would delay other clients' commits. `enforcePolicy` still decides, but finds the result cached.
 */
export async function prevalidateCertificatePaths(
  outcomes: readonly (Candidate | BeforehandError)[],
  getPolicy: () => Promise<PolicyState>,
): Promise<void> {
  let policy: PolicyState | undefined;
  for (const outcome of outcomes) {
    const credential = outcome instanceof BeforehandError ? undefined : outcome.credential;
    if (!credential || !("chain" in credential)) continue;
    policy ??= await getPolicy();
    await policy.anchors
      .validateChain(credential.iss, credential.chain, policy.lastIndex + 1, new Date())
      .catch(toBeforehandError);
  }
}

export function createServiceTypeError(): BeforehandError {
  return createPolicyRejection("only the service may register a statement of a vnd.beforehand type");
}

function checkAdmittedType(
  { profile, contentType }: Candidate,
  { admits }: PolicyState,
  profiles: readonly Profile[],
): void {
  const isGeneral = profile === generalProfile.name;
  if (
    isGeneral
      ? admits.contentTypes.some((type) => matchesMediaType(type, contentType))
      : admits.profiles.includes(profile)
  )
    return;
  const typeDescription =
    contentType === undefined ? "a statement with no content type" : `the content type ${quote(contentType)}`;
  const admitted = profiles
    .filter(({ name }) => admits.profiles.includes(name))
    .map((knownProfile) => knownProfile.admits);
  const admittedDescription = [...admitted, ...admits.contentTypes].join("; ") || "its own changes";
  throw createPolicyRejection(
    `the policy does not admit ${isGeneral ? typeDescription : `the ${profile} profile`}, only ${admittedDescription}`,
  );
}

/** Media type names are case-insensitive, and parameters are not part of the name (RFC 6838 §4.2). */
function matchesMediaType(admitted: string, contentType: string | undefined): boolean {
  return admitted === "*" || admitted.toLowerCase() === contentType?.split(";")[0]?.trim().toLowerCase();
}
