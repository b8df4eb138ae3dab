import { encodePostRequest, type HttpResponse, KeepAliveConnection } from "./keep-alive.ts";
import { checkReceipt, fetchPublishedKeys } from "./receipts.ts";
import { computeMedian, type Measurement } from "./rounds.ts";
import type { Route } from "./routes.ts";
import type { StatementSource } from "./statements.ts";

export interface Load {
  readonly route: Route;
  readonly connections: number;
  readonly statements: StatementSource;
  /** Skips receipt verification, for a baseline that returns no receipts. */
  readonly withoutReceipts?: boolean;
}

export interface LoadResult {
  /** The number of statements that received a receipt. */
  readonly registered: number;
  readonly perSecond: number;
  readonly medianLatencyMs: number;
}

interface PreparedRequest {
  readonly bytes: Buffer;
  /** The log entry that each statement's receipt must prove. */
  readonly entries: readonly Uint8Array[];
}

interface Exchange {
  readonly response: HttpResponse;
  readonly latencyMs: number;
}

const RECEIPT_SAMPLE_SIZE = 100;
const WARM_UP_SECONDS = [0.5, 1, 1];

/** Warms up the service at `url`. Each round of the returned measurement posts `seconds` times the previous rate. */
export async function createLoadMeasurement(
  url: string,
  load: Load,
  seconds: number,
  metric: "perSecond" | "medianLatencyMs" = "perSecond",
): Promise<Measurement> {
  let rate = 0;
  const runRound = async (roundSeconds: number): Promise<number> => {
    const minStatementCount = 2 * load.connections * load.route.statementsPerRequest;
    const result = await registerStatements(url, load, Math.max(minStatementCount, Math.ceil(rate * roundSeconds)));
    rate = result.perSecond;
    return result[metric];
  };
  for (const roundSeconds of WARM_UP_SECONDS) await runRound(roundSeconds);
  return () => runRound(seconds);
}

/** Registers `statementCount` new statements. Signing, connecting and receipt verification are not timed. */
export async function registerStatements(
  url: string,
  load: Load,
  statementCount: number,
  onSending?: () => () => void,
): Promise<LoadResult> {
  const address = new URL(url + load.route.path);
  const requests = await prepareRequests(address, load, statementCount);
  const onSent = onSending?.();
  const { exchanges, seconds } = await sendRequests(address, requests, load.connections).finally(onSent);

  const receipts: { receipt: Uint8Array; entry: Uint8Array; latencyMs: number }[] = [];
  let firstError: string | undefined;
  for (const [requestIndex, { response, latencyMs }] of exchanges.entries()) {
    const { entries } = requests[requestIndex] as PreparedRequest;
    for (const [i, outcome] of load.route.parseOutcomes(response, entries.length).entries()) {
      if (typeof outcome === "string") firstError ??= outcome;
      else receipts.push({ receipt: outcome, entry: entries[i] as Uint8Array, latencyMs });
    }
  }
  if (receipts.length < statementCount) {
    const message = `${statementCount - receipts.length} of ${statementCount} statements received no receipt from ${url}: ${firstError}`;
    if (receipts.length === 0) throw new Error(message);
    console.warn(`not counted: ${message}`);
  }

  if (!load.withoutReceipts) {
    const keys = await fetchPublishedKeys(url);
    const stride = Math.ceil(receipts.length / RECEIPT_SAMPLE_SIZE);
    const sample = receipts.filter((_, i) => i % stride === 0);
    for (const { receipt, entry } of sample) await checkReceipt(receipt, entry, keys);
  }

  const medianLatencyMs = computeMedian(receipts.map(({ latencyMs }) => latencyMs));
  return { registered: receipts.length, perSecond: receipts.length / seconds, medianLatencyMs };
}

async function prepareRequests(
  address: URL,
  { route, statements }: Load,
  statementCount: number,
): Promise<PreparedRequest[]> {
  const requests: PreparedRequest[] = [];
  for (let remaining = statementCount; remaining > 0; remaining -= route.statementsPerRequest) {
    const signedStatements = await Promise.all(
      Array.from({ length: Math.min(remaining, route.statementsPerRequest) }, statements),
    );
    const body = Buffer.concat(signedStatements.map(({ bytes }) => bytes));
    requests.push({
      bytes: encodePostRequest(address, route.type, body),
      entries: signedStatements.map(({ entry }) => entry),
    });
  }
  return requests;
}

/** Sends `requests` in a closed loop: each connection sends its next request as soon as it receives a response. */
export async function sendRequests(
  address: URL,
  requests: readonly PreparedRequest[],
  connectionCount: number,
): Promise<{ exchanges: Exchange[]; seconds: number }> {
  const connections = await Promise.all(
    Array.from({ length: connectionCount }, () => KeepAliveConnection.open(address)),
  );
  const exchanges = new Array<Exchange>(requests.length);
  let nextRequestIndex = 0;

  const runConnection = async (first: KeepAliveConnection): Promise<void> => {
    let connection = first;
    try {
      while (nextRequestIndex < requests.length) {
        const requestIndex = nextRequestIndex++;
        const sendTime = performance.now();
        const response = await connection.send((requests[requestIndex] as PreparedRequest).bytes);
        exchanges[requestIndex] = { response, latencyMs: performance.now() - sendTime };
        if (!response.closesConnection) continue;
        connection.close();
        connection = await KeepAliveConnection.open(address);
      }
    } finally {
      connection.close();
    }
  };

  const startTime = performance.now();
  await Promise.all(connections.map(runConnection));
  return { exchanges, seconds: (performance.now() - startTime) / 1000 };
}
