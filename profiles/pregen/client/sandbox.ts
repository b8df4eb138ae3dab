import { POLICY_PATH } from "../format/directory.ts";
import type { RegistryHttpClient } from "./http-client.ts";

export interface Sandbox {
  readonly providerId: string;
  readonly licenseeId: string;
  /** The provider's token. */
  readonly token: string;
  readonly holderToken: string;
  readonly licenseeToken: string;
}

const DAY_SECONDS = 86_400;

/**
 * Populates a new sandbox registry with the five subjects that providers test their integrations against.
 * @param operator A client with the operator's token.
 * @returns The ids and tokens of the created provider and accounts.
 * @throws As `sendRequest` does.
 */
export async function populateSandbox(operator: RegistryHttpClient): Promise<Sandbox> {
  const [providerId, licenseeId] = ["sbx-provider", "sbx-licensee"];
  const addParty = async (collection: string, body: object): Promise<string> =>
    (await operator.sendRequest("POST", `/v1/admin/${collection}`, { body })).token as string;
  const token = await addParty("providers", { provider_id: providerId, sandbox: true });
  const holderToken = await addParty("accounts", { account_id: "sbx-holder", verified: true });
  const licenseeToken = await addParty("accounts", { account_id: licenseeId });
  const provider = operator.withToken(token);
  const holder = operator.withToken(holderToken);
  const licensee = operator.withToken(licenseeToken);
  const { code } = await licensee.sendRequest("POST", "/v1/connection-codes", { body: { provider_id: providerId } });
  await provider.sendRequest("POST", "/v1/connections", { body: { code, provider_user_id: "sbx-user" } });

  const now = Math.floor(Date.now() / 1000);
  const defaultTerms = {
    licensee_id: licenseeId,
    scope: ["image"],
    immutable_denials: ["adult"],
    contract_start: now - 2 * DAY_SECONDS,
    expires_at: now + 3650 * DAY_SECONDS,
  };
  const addLicensedSubject = async (subject_id: string, terms: object = {}): Promise<string> => {
    await holder.sendRequest("POST", "/v1/subjects", { body: { subject_id } });
    const body = { terms: { ...defaultTerms, ...terms } };
    return (await holder.sendRequest("POST", `/v1/subjects/${subject_id}/licenses`, { body })).license_id as string;
  };
  await addLicensedSubject("sbx-allowed");
  // Providers expect PG_NO_LICENSE here, which a revoked license produces only after it has expired.
  const revokedId = await addLicensedSubject("sbx-revoked", { expires_at: now - DAY_SECONDS });
  await holder.sendRequest("POST", `/v1/licenses/${encodeURIComponent(revokedId)}/revoke`);
  await addLicensedSubject("sbx-expired", { expires_at: now - DAY_SECONDS });
  await addLicensedSubject("sbx-exhausted", { max_uses: 0 });
  await addLicensedSubject("sbx-optedout");

  const { policy } = await operator.sendRequest("GET", POLICY_PATH);
  await operator.sendRequest("PATCH", "/v1/admin/policy", { body: { opt_out_cooling_seconds: 0 } });
  await holder.sendRequest("POST", "/v1/subjects/sbx-optedout/opt-outs");
  await operator.sendRequest("PATCH", "/v1/admin/policy", { body: policy as object });
  return { providerId, licenseeId, token, holderToken, licenseeToken };
}
