import { buildClaimChains } from "../../../../profiles/prml/chain/chain.ts";
import { fetchRelated, findRelatedClaims } from "../../../../profiles/prml/chain/related.ts";
import { type FileHistory, fetchFileHistory } from "../../../../profiles/prml/files/history.ts";
import type { Connection } from "../../../client/connection.ts";
import { resolveIssuer } from "../../../client/enrolled-issuer.ts";
import { resolveDidKey } from "../../../core/cose/did-key.ts";
import { isDidKey } from "../../../core/scitt/authenticate.ts";
import type { History } from "../../../core/scitt/history.ts";
import { readHistoryPage } from "../../../core/scitt/history-page.ts";
import { getIssuerName } from "../../../core/scitt/statement.ts";
import { getRequiredWitnessCount } from "../../../core/scitt/witnessed.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { type CommonFlags, isSetOnCommandLine } from "../flags.ts";
import { formatErrorMessage } from "../hints/index.ts";
import { printDiagnostic, type Report } from "../output.ts";
import { createHistoryReport } from "../reports/history.ts";
import { connectToService, loadTrust } from "../session.ts";
import { createMissingKeyError, findSigner } from "../signer.ts";
import { createProgressBar } from "../terminal.ts";

export interface HistoryFlags extends CommonFlags {
  readonly iss?: string;
  readonly sub?: string;
  readonly assumeSequencing?: boolean;
  readonly related?: boolean;
}

export async function runHistory(path: string | undefined, flags: HistoryFlags): Promise<Report> {
  let connection: Connection | undefined;
  const fileHistory = await loadHistory(path, flags, async () => {
    connection = await connectToService(flags);
    return connection;
  });
  const { history, issuerHistory, disclosures } = fileHistory;
  if (!connection && isSetOnCommandLine(flags, "service")) {
    printDiagnostic(
      "warning: --service has no effect on `beforehand history` of a bundle, which contains its own history",
    );
  }
  if (getRequiredWitnessCount(await loadTrust(flags), history.service) > 0) {
    printDiagnostic(
      "Witnesses not checked: this history relies on the service alone. `beforehand verify` enforces your witness quorum.",
    );
  }
  const claims = buildClaimChains(history, { disclosures, assumeSequencing: flags.assumeSequencing });

  if (connection && history.entries.length === 0) {
    return createHistoryReport(history, claims, { isUnknownIssuer: !(await hasIssuerSigned(connection, history)) });
  }
  const chain = history.sub === undefined || flags.related === false ? undefined : claims.get(history.sub);
  if (!chain) return createHistoryReport(history, claims);
  const related = connection
    ? await fetchRelated(connection, { history, chain }, createProgressBar("looking for related claims"))
    : issuerHistory && findRelatedClaims(issuerHistory, chain);
  return createHistoryReport(history, claims, { related });
}

/** For an empty `history`: whether its issuer has any entry. For one claim, this fetches a page of the issuer's history. */
async function hasIssuerSigned({ client }: Connection, { iss, sub }: History): Promise<boolean> {
  return (
    sub !== undefined &&
    readHistoryPage((await client.createHistoryPageSource({ iss })()) as Uint8Array).entries.length > 0
  );
}

async function loadHistory(
  path: string | undefined,
  flags: HistoryFlags,
  connect: () => Promise<Connection>,
): Promise<FileHistory> {
  const { iss = flags.issuer, sub } = flags;
  // A mistyped did:key would have an empty history, and so no findings.
  if (iss !== undefined && isDidKey(iss)) {
    await resolveDidKey(iss).catch((error) => Promise.reject(new BeforehandError("usage", formatErrorMessage(error))));
  }
  if (path === undefined) {
    if (iss === undefined) throw new BeforehandError("usage", "specify a file, or an issuer with --iss");
    if (sub === undefined && flags.related === false) {
      throw new BeforehandError("usage", "--no-related applies to one claim; specify a file or --sub");
    }
    return { history: await (await connect()).getHistory({ iss, sub }) };
  }
  if (sub !== undefined) throw new BeforehandError("usage", "the file names its own subject; omit --sub");
  const resolveOwnIssuer = async (connection: Connection, claimId: string): Promise<string> => {
    const signer = await findSigner(flags);
    if (!signer) throw createMissingKeyError("or specify the issuer with --iss");
    return getIssuerName(await resolveIssuer(connection, { signer }, claimId));
  };
  return fetchFileHistory(path, { trust: await loadTrust(flags), connect, iss, resolveOwnIssuer });
}
