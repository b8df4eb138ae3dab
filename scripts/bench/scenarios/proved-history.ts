import { readHistoryPage } from "../../../src/core/scitt/history-page.ts";
import { Client, Connection, parseStatement, type Statement } from "../../../src/index.ts";
import { registerStatements } from "../load.ts";
import type { ReportRow } from "../report.ts";
import { computeMedian } from "../rounds.ts";
import type { Service } from "../services.ts";
import { CONCURRENT_LOAD } from "./registration.ts";

const SAMPLE_COUNT = 300;

/** Times history requests with proofs for randomly sampled claims, first idle and then under full write load. */
export async function measureProvedHistory({ url, fingerprint }: Service): Promise<ReportRow[]> {
  const client = new Client(url);
  const { size } = await client.getHealth();
  const claims: Statement[] = [];
  while (claims.length < SAMPLE_COUNT) {
    const statement = parseStatement(await client.getTransparentStatement(`${Math.floor(Math.random() * size)}`));
    if (statement.sub !== "index") claims.push(statement);
  }
  const { entries } = await (await Connection.open(client, { fingerprint })).getHistory(claims[0] as Statement);
  if (entries.length === 0) throw new Error("a registered claim has an empty history");

  const proofBytes: number[] = [];
  const measureHistoryRequest = async ({ iss, sub }: Statement): Promise<number> => {
    const startTime = performance.now();
    const page = new Uint8Array(
      await (await fetch(`${url}/history?${new URLSearchParams({ iss, sub })}`)).arrayBuffer(),
    );
    const elapsedMs = performance.now() - startTime;
    proofBytes.push(page.length - readHistoryPage(page).entries.reduce((sum, { length }) => sum + length, 0));
    return elapsedMs;
  };
  const idleLatencies: number[] = [];
  for (const claim of claims) idleLatencies.push(await measureHistoryRequest(claim));

  let isWriting = false;
  const loadedLatencies: number[] = [];
  const load = registerStatements(url, CONCURRENT_LOAD, 30_000, () => {
    isWriting = true;
    return () => (isWriting = false);
  });
  const loadFinished = load.then(() => true);
  for (let i = 0; !(await Promise.race([loadFinished, new Promise((resolve) => setTimeout(resolve, 20))])); i++) {
    if (isWriting) loadedLatencies.push(await measureHistoryRequest(claims[i % SAMPLE_COUNT] as Statement));
  }
  return [
    { label: "  proved history", unit: " ms", samples: [computeMedian(idleLatencies)], target: { max: 5 } },
    { label: "  proved history under load", unit: " ms", samples: [computeMedian(loadedLatencies)] },
    { label: "  maximum proof size", unit: " KB", samples: [Math.max(...proofBytes) / 1000], target: { max: 8 } },
  ];
}
