import * as v from "valibot";
import { quote } from "../../../../src/util/text.ts";
import { sha256Hex } from "../../format/canonical.ts";
import { idSchema, shortTextSchema } from "../../format/fields.ts";
import { createNotFoundError, RegistryHttpError } from "../errors.ts";
import { generateId, generateRegistrySecret, toCompositeKey } from "../ids.ts";
import { type Caller, type Credential, formatActor, type IdentityLink } from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { requireParty } from "./parties.ts";

// A licensee passes a one-time code to the provider, which redeems it together with its own id for that user (§5.1).

const CODE_LIFETIME_SECONDS = 600;

export const newCodeSchema = v.strictObject({ provider_id: idSchema });
export const redemptionSchema = v.strictObject({ code: shortTextSchema, provider_user_id: shortTextSchema });

export async function issueCode(tx: Transaction, licensee: Caller, provider_id: string): Promise<object> {
  await requireParty(tx, "provider", provider_id);
  const [code, expires_at] = [generateRegistrySecret(), tx.now + CODE_LIFETIME_SECONDS];
  tx.put("connection-code", sha256Hex(code), { provider_id, licensee_id: licensee.id, expires_at });
  tx.addAuditEvent({ action: "connection_offered", actor: formatActor(licensee), entity: ["provider", provider_id] });
  return { code, expires_at };
}

export async function redeemCode(
  tx: Transaction,
  provider: Credential,
  input: v.InferOutput<typeof redemptionSchema>,
): Promise<IdentityLink> {
  const { code, provider_user_id } = input;
  const storedCode = await tx.get("connection-code", sha256Hex(code));
  if (storedCode?.provider_id !== provider.id || storedCode.expires_at <= tx.now) {
    throw new RegistryHttpError(
      400,
      "invalid_code",
      "the code is unknown, used, expired or issued for another provider",
    );
  }
  const { provider_id, licensee_id } = storedCode;
  tx.put("connection-code", sha256Hex(code), { ...storedCode, expires_at: 0 });
  tx.put("connection", toCompositeKey(provider_id, licensee_id), { active: true });
  tx.addAuditEvent({ action: "licensee_connected", actor: formatActor(provider), entity: ["account", licensee_id] });

  const userKey = toCompositeKey(provider_id, provider_user_id);
  const existingUser = await tx.get("user", userKey);
  const existingLink = existingUser && (await tx.get("link", existingUser.link_id));
  // Licenses may be bound to the link, so it is reused when the same user connects again.
  if (existingLink?.licensee_id === licensee_id && !existingLink.revoked) return existingLink;
  if (existingUser) await revokeLink(tx, provider, existingUser.link_id);
  const link_id = generateId("pil");
  tx.put("user", userKey, { link_id });
  return tx.put("link", link_id, {
    provider_identity_link_id: link_id,
    provider_id,
    provider_user_id,
    licensee_id,
    revoked: false,
  });
}

export async function revokeLink(tx: Transaction, provider: Credential, linkId: string): Promise<IdentityLink> {
  const link = await tx.get("link", linkId);
  if (link?.provider_id !== provider.id)
    throw createNotFoundError(`there is no identity link ${quote(linkId)} that the caller can access`);
  tx.addAuditEvent({
    action: "identity_link_revoked",
    actor: formatActor(provider),
    entity: ["identity_link", linkId],
  });
  return tx.put("link", linkId, { ...link, revoked: true });
}

export async function disconnectProvider(tx: Transaction, licensee: Caller, providerId: string): Promise<object> {
  const connectionKey = toCompositeKey(providerId, licensee.id);
  if (!(await tx.get("connection", connectionKey)))
    throw createNotFoundError(`there is no connection to ${quote(providerId)}`);
  tx.addAuditEvent({ action: "licensee_disconnected", actor: formatActor(licensee), entity: ["provider", providerId] });
  return { provider_id: providerId, ...tx.put("connection", connectionKey, { active: false }) };
}
