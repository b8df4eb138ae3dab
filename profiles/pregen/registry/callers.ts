import { sha256Hex } from "../format/canonical.ts";
import { RegistryHttpError } from "./errors.ts";
import { generateRegistrySecret } from "./ids.ts";
import { type Caller, type Credential, formatActor, getConfig, type RecordSource } from "./state/records.ts";
import type { Transaction } from "./state/transaction.ts";

/** The credentials in a request's headers (§5.1). Each is "" if absent. */
export interface RequestCredentials {
  readonly secretHash: string;
  readonly providerId: string;
  readonly licenseeId: string;
}

export interface IssuedCredential {
  readonly credential_id: string;
  /** Returned only at issuance; the registry stores its hash. */
  readonly token: string;
}

export const OPERATOR: Caller = { role: "operator", id: "operator" };

/** Returns `credential` if it is not revoked and matches X-Provider-ID. */
export function matchCredential(
  credential: Credential | undefined,
  { providerId }: RequestCredentials,
): Credential | undefined {
  if (!credential || credential.revoked_at !== null) return undefined;
  return providerId === "" || (credential.role === "provider" && credential.id === providerId) ? credential : undefined;
}

export async function findCredential(
  records: RecordSource,
  presented: RequestCredentials,
): Promise<Credential | undefined> {
  if (presented.secretHash === "") return undefined;
  return matchCredential(await records.get("credential", presented.secretHash), presented);
}

export async function requireCredential(records: RecordSource, presented: RequestCredentials): Promise<Credential> {
  const caller = await findCredential(records, presented);
  if (!caller)
    throw new RegistryHttpError(
      401,
      "unauthorized",
      "the credential is missing, unknown, revoked or issued to another provider",
    );
  return caller;
}

export async function authenticate(
  records: RecordSource,
  presented: RequestCredentials,
  roles: readonly Caller["role"][],
): Promise<Credential> {
  const caller = await requireCredential(records, presented);
  if (!roles.includes(caller.role)) {
    throw new RegistryHttpError(
      403,
      "forbidden",
      `this route requires the role ${roles.join(" or ")}, but the credential has the role ${caller.role}`,
    );
  }
  // Only a sandbox has test subjects. In any other registry, a sandbox credential must not access its provider's
  // records.
  if (caller.sandbox && !(await getConfig(records)).sandbox) {
    throw new RegistryHttpError(403, "forbidden", "a sandbox credential can access test subjects only");
  }
  return caller;
}

export function issueCredential(tx: Transaction, issuer: Caller, holder: Caller, sandbox = false): IssuedCredential {
  const token = generateRegistrySecret();
  // The id is the token's hash, which identifies the token without revealing it.
  const credential_id = sha256Hex(token);
  const { role, id } = holder;
  const issued = { created_at: tx.now, issued_by: formatActor(issuer), revoked_at: null };
  tx.put("credential", credential_id, { credential_id, role, id, sandbox, ...issued });
  const metadata = { holder: formatActor(holder), sandbox };
  tx.addAuditEvent({
    action: "credential_issued",
    actor: formatActor(issuer),
    entity: ["credential", credential_id],
    metadata,
  });
  return { credential_id, token };
}
