import { type Token, TokenStore } from "../../../service/store/tokens.ts";
import { formatRfc3339 } from "../../../util/text.ts";
import { type DatabaseOptions, openExistingDatabase } from "../../server/database.ts";
import { printDiagnostic, type Report } from "../output.ts";

export async function runTokenCreate(name: string, flags: DatabaseOptions & Pick<Token, "rateLimit">): Promise<Report> {
  await using database = await openExistingDatabase(flags);
  const token = await new TokenStore(database).create(name, flags.rateLimit);
  printDiagnostic(`Created the token ${name}. It is shown only once; the client sets BEFOREHAND_TOKEN to it.`);
  return { json: { name, rateLimit: flags.rateLimit, token }, lines: [token] };
}

export async function runTokenList(flags: DatabaseOptions): Promise<Report> {
  await using database = await openExistingDatabase(flags);
  const tokens = await new TokenStore(database).list();
  const width = Math.max(...tokens.map(({ name }) => name.length));
  const lines = tokens.map(
    ({ name, createdAt, rateLimit }) =>
      `${name.padEnd(width)}  created ${formatRfc3339(createdAt)}  ${formatRateLimit(rateLimit)}`,
  );
  return { json: { tokens }, lines: lines.length > 0 ? lines : ["There are no tokens."] };
}

export async function runTokenRevoke(name: string, flags: DatabaseOptions): Promise<Report> {
  await using database = await openExistingDatabase(flags);
  await new TokenStore(database).revoke(name);
  return { json: { revoked: name }, lines: [`Revoked the token ${name}.`] };
}

function formatRateLimit(rate: Token["rateLimit"]): string {
  if (rate === undefined) return "the service's rate limit";
  return rate === "off" ? "no rate limit" : `${rate} requests per second`;
}
