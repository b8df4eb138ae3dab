import * as holder from "../../../../profiles/pregen/client/holder.ts";
import { requestChainCheck } from "../../../../profiles/pregen/client/operator.ts";
import type { AuditEvent } from "../../../../profiles/pregen/format/audit.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { formatDisplayTime, quote } from "../../../util/text.ts";
import type { CommonFlags } from "../flags.ts";
import { printDiagnostic, type Report } from "../output.ts";
import { createRegistryClient, toOutlineReport } from "./pregen-api.ts";
import { loadSigningKey, readJsonObjectFile } from "./pregen-inputs.ts";

/** One request to the registry's API, built from a command's arguments and options. */
export interface Invocation {
  readonly method: string;
  readonly path: string;
  readonly members: Record<string, unknown>;
  readonly flags: CommonFlags;
}

/** Sends `members` as the query of a GET, and as the body of any other method except DELETE. */
export async function callRoute({ method, path, members, flags }: Invocation): Promise<Report> {
  const client = await createRegistryClient(flags);
  const target = method === "GET" ? `${path}?${new URLSearchParams(members as Record<string, string>)}` : path;
  const body = ["GET", "DELETE"].includes(method) ? undefined : members;
  return toOutlineReport(await client.sendRequest(method, target, { body }));
}

/** Reports a page of audit events, one per line. */
export async function listEvents(invocation: Invocation): Promise<Report> {
  const { json } = await callRoute(invocation);
  const { items, next } = json as { items: AuditEvent[]; next: number | null };
  const lines = items.map(({ timestamp, action, entity_id, actor, metadata: { reason, licensee_id } }) => {
    const details = `${licensee_id ? ` for ${quote(licensee_id)}` : ""}${reason ? `: ${reason}` : ""}`;
    return `${formatDisplayTime(new Date(timestamp))}  ${action.padEnd(20)} ${entity_id}  by ${actor}${details}`;
  });
  return { json, lines: next === null ? lines : [...lines, `For the next page, pass --after ${next}`] };
}

/** Sends the JSON object in the `file` argument as the body. */
export async function uploadFile({ members, ...invocation }: Invocation): Promise<Report> {
  return callRoute({ ...invocation, members: { ...(await readJsonObjectFile(members.file as string)) } });
}

/** With `--self-custody`, adds the public key of `--key` to the body. */
export async function callWithSubjectKey({
  members: { self_custody, ...members },
  ...invocation
}: Invocation): Promise<Report> {
  const public_key_hex = self_custody ? (await loadSigningKey(invocation.flags)).hex : undefined;
  return callRoute({ ...invocation, members: { ...members, public_key_hex } });
}

export async function rotateToken({ flags }: Invocation): Promise<Report> {
  const client = await createRegistryClient(flags);
  let newToken: string | undefined;
  try {
    return toOutlineReport(await holder.rotateAccountToken(client, (token) => (newToken = token)));
  } catch (error) {
    // The revocation may have been committed, so the only valid token must still reach the user.
    if (newToken) printDiagnostic(`The new token is ${newToken}`);
    throw error;
  }
}

/** Options override the members of the `--terms` file. */
export async function issueLicense({ path, members, flags }: Invocation): Promise<Report> {
  const { terms: file, request_id, ...overrides } = members;
  const terms = { ...(file === undefined ? {} : await readJsonObjectFile(file as string)), ...overrides };
  if (!terms.scope) throw new BeforehandError("usage", "the license needs a scope, as in --scope image,video");
  // `path` is /v1/subjects/SUBJECT/licenses.
  const subject = decodeURIComponent(path.split("/").at(-2) as string);
  const options = { requestId: request_id as string | undefined, loadSubjectKey: () => loadSigningKey(flags) };
  const client = await createRegistryClient(flags);
  return toOutlineReport(await holder.issueLicense(client, subject, terms as holder.LicenseTerms, options));
}

export async function checkChain({ flags }: Invocation): Promise<Report> {
  const checkedCount = await requestChainCheck(await createRegistryClient(flags));
  return {
    json: { valid: true, checked: checkedCount },
    lines: [`The registry finds all ${checkedCount} of its audit events valid.`],
  };
}
