import * as v from "valibot";
import { unsignedSchema } from "../../format/schema.ts";
import { OPERATOR } from "../callers.ts";
import { formatActor, getConfig, type Policy, SINGLETON_ID } from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";

/** A term has no comma, which is a list separator, and is ASCII, since an obligation is a signed JSON member name. */
const extraTermsSchema = v.exactOptional(
  v.pipe(
    v.array(
      v.pipe(
        v.string(),
        v.regex(/^[a-z\d]([\w .-]{0,62}[a-z\d])?$/i, "expected 1 to 64 of A-Z a-z 0-9 _ . - or space"),
      ),
    ),
    v.maxLength(256),
  ),
);

export const policySchema = v.strictObject({
  opt_out_cooling_seconds: v.exactOptional(v.pipe(unsignedSchema, v.maxValue(365 * 86_400))),
  review_registrations: v.exactOptional(v.boolean()),
  review_high_risk: v.exactOptional(v.boolean()),
  require_user_binding: v.exactOptional(v.boolean()),
  provider_rate_limit: v.exactOptional(unsignedSchema),
  extra_categories: extraTermsSchema,
  extra_channels: extraTermsSchema,
  extra_obligations: extraTermsSchema,
  extra_rights: extraTermsSchema,
  extra_territories: extraTermsSchema,
});

export const DEFAULT_POLICY: Policy = {
  opt_out_cooling_seconds: 14 * 86_400,
  review_registrations: false,
  review_high_risk: false,
  require_user_binding: true,
};

export async function changePolicy(tx: Transaction, changes: Partial<Policy>): Promise<Policy> {
  const config = await getConfig(tx);
  if (Object.keys(changes).length === 0) return config.policy;
  const entity = ["registry", config.prefix] as const;
  tx.addAuditEvent({ action: "policy_changed", actor: formatActor(OPERATOR), entity, metadata: changes });
  return tx.put("config", SINGLETON_ID, { ...config, policy: { ...config.policy, ...changes } }).policy;
}
