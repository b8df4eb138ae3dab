import { getClaimPath } from "../../../src/apps/web/paths.ts";
import { Client, getIssuerName, type Statement } from "../../../src/index.ts";
import { type Deployment, runOnPostgres, runOnSqlite, runOnWorkerd } from "../deployments.ts";
import { registerStatements } from "../load.ts";
import { getEvidence, requestAllowDecision } from "../provider-requests.ts";
import type { ReportRow } from "../report.ts";
import { computeMedian, measureMedianMs } from "../rounds.ts";
import { SINGLE_ROUTE } from "../routes.ts";
import type { Scenario } from "../scenario.ts";
import { createIssuer, createManifest, createRevisionSource } from "../statements.ts";
import { sampleClaims } from "./pages.ts";
import { BATCH_LOAD, CONCURRENT_LOAD } from "./registration.ts";

const ENTRY_COUNT = 20_000;
const REVISION_COUNT = 1000;
const CALLS_PER_READ = 21;
const LOAD_SECONDS = 8;

type Reads = Record<string, (i: number) => Promise<unknown>>;

export const reads: Scenario = {
  description: "each read over HTTP on each store, under full write load against idle",
  slow: true,
  async run(bench) {
    return [
      ...(await runOnSqlite(bench, (deployment) => measureRows("SQLite", deployment, CONCURRENT_LOAD.connections))),
      ...(await runOnPostgres(bench, (deployment) =>
        measureRows("PostgreSQL", deployment, CONCURRENT_LOAD.connections),
      )),
      ...(await runOnWorkerd(bench, (deployment) => measureRows("workerd", deployment, 64))),
    ];
  },
};

async function measureRows(store: string, deployment: Deployment, connections: number): Promise<ReportRow[]> {
  const calls = Object.entries(await prepareReads(deployment));
  const idleLatencies: number[] = [];
  for (const [, call] of calls) idleLatencies.push(await measureMedianMs(CALLS_PER_READ, call)());

  const load = { ...CONCURRENT_LOAD, connections };
  const { perSecond } = await registerStatements(deployment.url, load, 20 * connections);
  const loadedLatencies = calls.map((): number[] => []);
  let [isWriting, readLoop] = [false, Promise.resolve()];
  const readWhileWriting = async (): Promise<void> => {
    for (let i = 0; isWriting; i++) {
      for (const [readIndex, [, call]] of calls.entries()) {
        const milliseconds = await measureMedianMs(1, () => call(i))();
        if (isWriting) loadedLatencies[readIndex]?.push(milliseconds);
      }
    }
  };
  await registerStatements(deployment.url, load, Math.ceil(perSecond * LOAD_SECONDS), () => {
    isWriting = true;
    readLoop = readWhileWriting();
    return () => (isWriting = false);
  });
  await readLoop;
  return calls.map(([label], readIndex) => ({
    label: `${store}: ${label}`,
    unit: " ms",
    samples: [computeMedian(loadedLatencies[readIndex] as number[])],
    reference: { label: "idle", samples: [idleLatencies[readIndex] as number] },
  }));
}

async function prepareReads(deployment: Deployment): Promise<Reads> {
  const { url } = deployment;
  const client = new Client(url);
  const [issuer, first] = [createIssuer(), createManifest()];
  const allow = await requestAllowDecision(deployment);
  await registerStatements(url, BATCH_LOAD, ENTRY_COUNT);
  await registerStatements(
    url,
    { route: SINGLE_ROUTE, connections: 1, statements: createRevisionSource(first, issuer) },
    REVISION_COUNT,
  );
  const claims = await sampleClaims(client, ENTRY_COUNT);
  const getClaim = (i: number): Statement => claims[i % claims.length] as Statement;
  const pickIndex = (bound: number): number => Math.floor(Math.random() * bound);
  const fetchPath = (path: string): Promise<unknown> => client.get(path, "*/*");
  return {
    receipt: () => client.getReceipt(`${pickIndex(ENTRY_COUNT)}`),
    statement: () => client.getTransparentStatement(`${pickIndex(ENTRY_COUNT)}`),
    consistency: () => client.getConsistencyReceipt(1 + pickIndex(ENTRY_COUNT)),
    tile: () => fetchPath(`/tile/0/0${10 + pickIndex(60)}`),
    "bulk range": () => fetchPath(`/bulk/statements/${1024 * pickIndex(19)}/1024`),
    history: (i) => client.createHistoryPageSource(getClaim(i))(),
    "long claim": () => client.createHistoryPageSource({ iss: getIssuerName(issuer), sub: first.claimId })(),
    "large issuer": (i) => client.createHistoryPageSource({ iss: getClaim(i).iss })(),
    "claim page": (i) => fetchPath(`/${getClaimPath(getClaim(i))}`),
    decision: () => requestAllowDecision(deployment),
    evidence: () => getEvidence(deployment, allow),
  };
}
