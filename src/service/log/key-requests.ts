import { computeThumbprint } from "../../core/cose/key.ts";
import { encodeJwk, type PublicKey } from "../../core/crypto/keys.ts";
import { readChange } from "../../core/scitt/policy/change.ts";
import type { PolicyState } from "../../core/scitt/policy/state.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import {
  type Admission,
  type Admitted,
  type Admitter,
  formatKeyName,
  type KeyRequest,
  type StatementWithKey,
} from "./admission.ts";
import { policyProfile } from "./profile.ts";

type Retry = [index: number, StatementWithKey];

/**
 * Resolves each `KeyRequest` in `admissions` by resubmitting its statement with the requested key. The key may be
 * enrolled already or by a change in `statements`; the policy check at the entry's index decides whether it is valid.
 */
export async function resolveKeyRequests(
  statements: readonly Uint8Array[],
  admissions: Admission[],
  admit: Admitter,
  getPolicy: () => Promise<PolicyState>,
): Promise<Admitted[]> {
  if (!admissions.some(isKeyRequest)) return admissions as Admitted[];

  const policy = await getPolicy();
  const retries: Retry[] = [];
  const pendingByKeyName = new Map<string, number[]>();
  const queueRetry = (i: number, key: PublicKey, committed: boolean): void => {
    retries.push([i, { statement: statements[i] as Uint8Array, key: encodeJwk(key), committed }]);
  };
  for (const [i, admission] of admissions.entries()) {
    if (!isKeyRequest(admission)) continue;
    const { iss, kid } = admission.missingKey;
    const enrolledKey = policy.enrollments.get(iss)?.findKey(kid);
    if (enrolledKey) queueRetry(i, enrolledKey.key, true);
    else pendingByKeyName.set(formatKeyName(iss, kid), [...(pendingByKeyName.get(formatKeyName(iss, kid)) ?? []), i]);
  }

  // A rotation requires one key and supplies the next, so this may take several rounds. Each round reads only the
  // previous round's results.
  for (let results = admissions; ;) {
    for (const { name, key } of results.flatMap((admission) => listSuppliedKeys(admission, policy))) {
      for (const i of pendingByKeyName.get(name) ?? []) queueRetry(i, key, false);
      pendingByKeyName.delete(name);
    }
    const round = retries.splice(0);
    if (round.length === 0) break;
    results = await admit(round.map(([, withKey]) => withKey));
    for (const [n, [i]] of round.entries()) admissions[i] = results[n] as Admission;
  }
  return admissions.map((admission) =>
    isKeyRequest(admission) ? createUnknownKeyError(admission, policy) : admission,
  );
}

function isKeyRequest(admission: Admission): admission is KeyRequest {
  return "missingKey" in admission;
}

/**
 * Returns the key that a policy change enrolls. Only an authorized signer's change counts; otherwise anyone could send
 * a batch that takes one round per statement.
 */
function listSuppliedKeys(admission: Admission, { root }: PolicyState): { name: string; key: PublicKey }[] {
  if (!("profile" in admission) || admission.profile !== policyProfile.name) return [];
  const statement = parseStatement(admission.statement);
  const change = readChange(statement);
  if (change.action !== "add-key" && change.action !== "rotate-key") return [];
  if (statement.iss !== (change.action === "add-key" ? root : change.iss)) return [];
  const kid = change.action === "add-key" ? change.kid : undefined;
  return [{ name: formatKeyName(change.iss, kid ?? computeThumbprint(change.key)), key: change.key }];
}

function createUnknownKeyError({ missingKey: { iss, kid } }: KeyRequest, policy: PolicyState): BeforehandError {
  try {
    policy.getEnrollment(iss).getSigningKey(kid, Number.MAX_SAFE_INTEGER);
  } catch (error) {
    return toBeforehandError(error);
  }
  return new BeforehandError(
    "unavailable",
    "the signing key was enrolled during this request; send the statement again",
    {
      retryAfter: 1,
    },
  );
}
