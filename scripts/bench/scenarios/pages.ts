import { tryReadCriteria } from "../../../profiles/prml/statement.ts";
import { getClaimPath, getEntryPath, getIssuerPath } from "../../../src/apps/web/paths.ts";
import { Client, getIssuerName, parseStatement, type Statement } from "../../../src/index.ts";
import { registerStatements } from "../load.ts";
import type { ReportRow } from "../report.ts";
import { measureMedianMs, runInterleaved } from "../rounds.ts";
import { SINGLE_ROUTE } from "../routes.ts";
import type { Scenario } from "../scenario.ts";
import { startService } from "../services.ts";
import { createIssuer, createManifest, createRevisionSource } from "../statements.ts";
import { createFilledLog } from "./large-log.ts";

const SAMPLE_COUNT = 40;

export const pages: Scenario = {
  description: "the explorer's pages, with --entries from one issuer and a claim of --revisions",
  slow: true,
  async run(bench) {
    const { url } = await startService(bench, (await createFilledLog(bench)).data);
    const [issuer, first] = [createIssuer(), createManifest()];
    await registerStatements(
      url,
      { route: SINGLE_ROUTE, connections: 1, statements: createRevisionSource(first, issuer) },
      bench.revisions,
    );
    const longClaimPath = getClaimPath({ iss: getIssuerName(issuer), sub: first.claimId });
    const claims = await sampleClaims(new Client(url), bench.entries);

    const paths: Record<string, (claim: Statement) => string> = {
      home: () => "",
      claim: getClaimPath,
      "long claim": () => longClaimPath,
      "long claim badge": () => `${longClaimPath}/badge.svg`,
      issuer: ({ iss }) => getIssuerPath(iss),
      entry: () => getEntryPath(Math.floor(Math.random() * bench.entries)),
      "search by claim id": ({ sub }) => `search?q=${sub}`,
      "search by digest": (claim) => `search?q=${tryReadCriteria(claim)?.digest}`,
    };
    const measurements = Object.entries(paths).map(([label, getPath]) => [
      label,
      measureMedianMs(SAMPLE_COUNT, (i) => fetchPage(`${url}/${getPath(claims[i] as Statement)}`)),
    ]);
    const measured = await runInterleaved<string>(bench.rounds, Object.fromEntries(measurements));
    return Object.entries(measured).map(
      ([label, samples]): ReportRow => ({ label, unit: " ms", samples, target: { max: 20 } }),
    );
  },
};

export async function sampleClaims(client: Client, size: number): Promise<Statement[]> {
  const claims: Statement[] = [];
  while (claims.length < SAMPLE_COUNT) {
    const statement = parseStatement(await client.getTransparentStatement(`${Math.floor(Math.random() * size)}`));
    if (tryReadCriteria(statement)) claims.push(statement);
  }
  return claims;
}

/** Follows redirects, so the time of a search includes its result page. */
async function fetchPage(url: string): Promise<void> {
  const response = await fetch(url);
  const text = await response.text();
  if (!response.ok || text.includes("Nothing in this log matches")) throw new Error(`${url} was not found`);
}
