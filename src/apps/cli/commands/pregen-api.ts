import { RegistryHttpClient } from "../../../../profiles/pregen/client/http-client.ts";
import { DEFAULT_SERVICE } from "../../../client/client.ts";
import type { CommonFlags } from "../flags.ts";
import { formatOutline, type Report } from "../output.ts";
import { getTokenSource } from "../session.ts";

/** Returns a client of the registry at --service, with the token in --token-file or BEFOREHAND_TOKEN. */
export async function createRegistryClient(flags: CommonFlags): Promise<RegistryHttpClient> {
  const token = getTokenSource(flags);
  const url = flags.service ?? DEFAULT_SERVICE;
  return new RegistryHttpClient({ url, token: typeof token === "function" ? await token() : token });
}

export function toOutlineReport(json: object): Report {
  return { json, lines: formatOutline(json) };
}
