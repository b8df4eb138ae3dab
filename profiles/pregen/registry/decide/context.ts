import type { VerifyRequest } from "../../format/request.ts";
import { findCredential, type RequestCredentials } from "../callers.ts";
import { toCompositeKey } from "../ids.ts";
import {
  type Account,
  type Config,
  type Credential,
  getConfig,
  type IdentityLink,
  type License,
  type RecordSource,
  type Subject,
} from "../state/records.ts";
import { findSubject } from "../subjects.ts";

/** All records that the evaluation of one request reads. */
export interface DecisionContext {
  readonly request: VerifyRequest;
  readonly config: Config;
  /** The provider's credential, if it matches X-Provider-ID. */
  readonly caller: Credential | undefined;
  readonly licenseeId: string;
  readonly connected: boolean;
  readonly subject: Subject | undefined;
  readonly owner: Account | undefined;
  readonly licenses: readonly License[];
  /** The identity link for each end-user identifier in the request. */
  readonly links: readonly (IdentityLink | undefined)[];
}

export async function loadDecisionContext(
  records: RecordSource,
  presented: RequestCredentials,
  request: VerifyRequest,
): Promise<DecisionContext> {
  const { providerId, licenseeId } = presented;
  const [config, caller, subject] = await Promise.all([
    getConfig(records),
    providerId ? findCredential(records, presented) : undefined,
    findSubject(records, request.subject_id),
  ]);
  if (!caller || !subject) {
    return {
      request,
      config,
      caller,
      licenseeId,
      connected: false,
      subject,
      owner: undefined,
      licenses: [],
      links: [],
    };
  }
  const [connection, owner, grant, links] = await Promise.all([
    records.get("connection", toCompositeKey(providerId, licenseeId)),
    records.get("account", subject.owner),
    records.get("grant", toCompositeKey(subject.subject_id, licenseeId)),
    loadIdentityLinks(records, providerId, request),
  ]);
  const licenses = (await Promise.all(grant?.license_ids.map((id) => records.get("license", id)) ?? [])) as License[];
  return {
    request,
    config,
    caller,
    licenseeId,
    connected: connection?.active === true,
    subject,
    owner,
    licenses,
    links,
  };
}

async function loadIdentityLinks(
  records: RecordSource,
  providerId: string,
  request: VerifyRequest,
): Promise<DecisionContext["links"]> {
  const { provider_user_id: userId, provider_identity_link_id: linkId } = request;
  const links: (IdentityLink | undefined)[] = [];
  if (linkId) links.push(await records.get("link", linkId));
  if (userId) {
    const user = await records.get("user", toCompositeKey(providerId, userId));
    links.push(user && (await records.get("link", user.link_id)));
  }
  return links.map((link) => (link?.provider_id === providerId ? link : undefined));
}
