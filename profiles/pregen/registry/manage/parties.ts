import * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import { idSchema, publicKeySchema, shortTextSchema } from "../../format/fields.ts";
import { type IssuedCredential, issueCredential, OPERATOR } from "../callers.ts";
import { createConflictError, createInvalidRequestError, createNotFoundError } from "../errors.ts";
import {
  type Caller,
  type Credential,
  formatActor,
  MEMBER_ROLES,
  type RecordSource,
  type Records,
} from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { requireConfig } from "./keys.ts";

// Providers, accounts and their credentials. The operator manages all of them; an account manages its own credentials.

const MAX_OWN_CREDENTIALS = 16;

type Party = "provider" | "account";

const memberListSchema = v.pipe(
  v.array(v.strictObject({ account_id: idSchema, role: v.picklist(MEMBER_ROLES) })),
  v.maxLength(1000),
);
const sandboxSchema = v.optional(v.boolean(), false);

export const newProviderSchema = v.strictObject({
  provider_id: idSchema,
  name: v.optional(shortTextSchema),
  signing_public_key_hex: v.nullish(publicKeySchema, null),
  sandbox: sandboxSchema,
});
export const providerChangeSchema = v.strictObject({
  name: v.exactOptional(shortTextSchema),
  signing_public_key_hex: v.exactOptional(v.nullable(publicKeySchema)),
});
export const newAccountSchema = v.strictObject({
  account_id: idSchema,
  name: v.optional(shortTextSchema),
  verified: v.optional(v.boolean(), false),
});
export const accountChangeSchema = v.strictObject({
  name: v.exactOptional(shortTextSchema),
  verified: v.exactOptional(v.boolean()),
  members: v.exactOptional(memberListSchema),
});
export const holderSchema = v.pipe(
  v.string(),
  v.regex(/^(operator|(provider|account):.+)$/, "expected operator, provider:ID or account:ID"),
  v.transform((text): Caller => {
    const [role, id] = text.split(/:(.*)/) as [Caller["role"], string];
    return role === "operator" ? OPERATOR : { role, id };
  }),
);
export const newCredentialSchema = v.strictObject({ holder: holderSchema, sandbox: sandboxSchema });

export function addProvider(
  tx: Transaction,
  { sandbox, ...input }: v.InferOutput<typeof newProviderSchema>,
): Promise<object> {
  return addParty(tx, "provider", input.provider_id, { ...input, name: input.name ?? input.provider_id }, sandbox);
}

export function addAccount(tx: Transaction, input: v.InferOutput<typeof newAccountSchema>): Promise<object> {
  return addParty(
    tx,
    "account",
    input.account_id,
    { ...input, name: input.name ?? input.account_id, members: [] },
    false,
  );
}

export async function changeParty<P extends Party>(
  tx: Transaction,
  party: P,
  id: string,
  changes: Partial<Records[P]>,
): Promise<object> {
  const changed = { ...(await requireParty(tx, party, id)), ...changes };
  tx.addAuditEvent({
    action: `${party}_changed`,
    actor: formatActor(OPERATOR),
    entity: [party, id],
    metadata: changes,
  });
  return tx.put(party, id, changed);
}

export async function addCredential(
  tx: Transaction,
  { holder, sandbox }: v.InferOutput<typeof newCredentialSchema>,
): Promise<object> {
  if (holder.role !== "operator") await requireParty(tx, holder.role, holder.id);
  if (sandbox && holder.role !== "provider")
    throw createInvalidRequestError(
      `only a provider can have a sandbox credential, but the holder's role is ${holder.role}`,
    );
  return issueCredential(tx, OPERATOR, holder, sandbox);
}

export async function revokeCredential(tx: Transaction, caller: Credential, credentialId: string): Promise<Credential> {
  const credential = await tx.get("credential", credentialId);
  const isPermitted = credential && (caller.role === "operator" || formatActor(credential) === formatActor(caller));
  if (!isPermitted) throw createNotFoundError("there is no credential with the given id");
  if (credentialId === caller.credential_id)
    throw createConflictError("a credential cannot revoke itself; authenticate with another credential");
  return credential.revoked_at === null ? markRevoked(tx, caller, credential) : credential;
}

export async function addOwnCredential(tx: Transaction, caller: Credential): Promise<IssuedCredential> {
  if ((await listActiveCredentials(tx, caller)).length >= MAX_OWN_CREDENTIALS) {
    throw createConflictError(
      `an account can issue itself at most ${MAX_OWN_CREDENTIALS} active credentials; revoke one first`,
    );
  }
  return issueCredential(tx, caller, caller);
}

/** Runs in one transaction, so that a stolen token cannot issue another between the listing and the revocation. */
export async function revokeOtherCredentials(tx: Transaction, holder: Caller, keptId: string): Promise<string[]> {
  const others = (await listActiveCredentials(tx, holder)).filter(({ credential_id }) => credential_id !== keptId);
  return others.map((credential) => markRevoked(tx, holder, credential).credential_id);
}

export const operatorTokenSchema = v.strictObject({ revoke_others: v.optional(v.boolean(), false) });

/** For a caller who has proved control of the deployment itself, and needs no registry credential. */
export async function issueOperatorToken(
  tx: Transaction,
  { revoke_others }: v.InferOutput<typeof operatorTokenSchema>,
): Promise<IssuedCredential> {
  await requireConfig(tx);
  const issued = issueCredential(tx, OPERATOR, OPERATOR);
  if (revoke_others) await revokeOtherCredentials(tx, OPERATOR, issued.credential_id);
  return issued;
}

export async function requireParty<P extends Party>(records: RecordSource, party: P, id: string): Promise<Records[P]> {
  const record = await records.get(party, id);
  if (!record) throw createNotFoundError(`there is no ${party} ${quote(id)}`);
  return record;
}

async function listActiveCredentials(tx: Transaction, holder: Caller): Promise<Credential[]> {
  const credentials = await Array.fromAsync(tx.listAll("credential", formatActor(holder)));
  return credentials.filter(({ revoked_at }) => revoked_at === null);
}

function markRevoked(tx: Transaction, caller: Caller, credential: Credential): Credential {
  const { credential_id } = credential;
  tx.addAuditEvent({ action: "credential_revoked", actor: formatActor(caller), entity: ["credential", credential_id] });
  return tx.put("credential", credential_id, { ...credential, revoked_at: tx.now });
}

async function addParty<P extends Party>(
  tx: Transaction,
  party: P,
  id: string,
  record: Records[P],
  sandbox: boolean,
): Promise<object> {
  if (await tx.get(party, id)) throw createConflictError(`the ${party} ${quote(id)} already exists`);
  tx.addAuditEvent({
    action: `${party}_registered`,
    actor: formatActor(OPERATOR),
    entity: [party, id],
    metadata: { ...record },
  });
  return { ...tx.put(party, id, record), ...issueCredential(tx, OPERATOR, { role: party, id }, sandbox) };
}
