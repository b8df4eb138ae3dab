import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { DEFAULT_RATE_LIMIT } from "../../../src/apps/shared/service.ts";
import { getClaimPath } from "../../../src/apps/web/paths.ts";
import { getIssuerName } from "../../../src/index.ts";
import { encodePostRequest, KeepAliveConnection } from "../keep-alive.ts";
import { registerStatements } from "../load.ts";
import type { ReportRow } from "../report.ts";
import { computeMedian, runInterleaved } from "../rounds.ts";
import { SINGLE_ROUTE } from "../routes.ts";
import type { BenchContext, Scenario } from "../scenario.ts";
import { startService } from "../services.ts";
import { createClaimSource, createIssuer, createManifest, createRevisionSource } from "../statements.ts";

const CONNECTION_COUNTS = [32, 128];
const WRITE_INTERVAL_MS = 20;
/** Time for the reader to spend its initial burst, so that a short round measures what it can sustain. */
const WARM_UP_MS = 1000;
/** The header that distinguishes the two clients, since both connect from loopback. */
const ADDRESS_HEADER = "X-Forwarded-For";

/** A request that the reader repeats, and the status of its first response. */
type Read = readonly [path: string, expectedStatus: number];

export const isolation: Scenario = {
  description: "one client's writes while another floods each kind of read, on a claim of twice --revisions",
  slow: true,
  async run(bench) {
    const data = bench.workspace.createDirectory();
    const reads = await fillLog(bench, data);
    const flags = ["--rate-limit", `${DEFAULT_RATE_LIMIT}`, "--client-address-header", ADDRESS_HEADER];
    const { url } = await startService(bench, data, ...flags);
    await measureWrites(url, 1);

    const rows: ReportRow[] = [];
    for (const [name, read] of Object.entries(reads)) {
      for (const connectionCount of CONNECTION_COUNTS) {
        const { flooded, idle } = await runInterleaved(bench.rounds, {
          flooded: () => measureWritesDuringReads(bench, url, read, connectionCount),
          idle: () => measureWrites(url, bench.duration),
        });
        const reference = { label: "idle", samples: idle };
        const label = `write beside ${connectionCount} x ${name}`;
        rows.push({ label, unit: " ms", samples: flooded, reference, target: { max: 5 } });
      }
    }
    return rows;
  },
};

/** Registers a long claim and the longest that has a bundle, with no rate limit. Returns the costliest reads of them. */
async function fillLog(bench: BenchContext, data: string): Promise<Record<string, Read>> {
  const { url, child } = await startService(bench, data);
  const registerClaim = async (revisionCount: number): Promise<{ iss: string; sub: string }> => {
    const [issuer, first] = [createIssuer(), createManifest()];
    await registerStatements(
      url,
      { route: SINGLE_ROUTE, connections: 1, statements: createRevisionSource(first, issuer) },
      revisionCount,
    );
    return { iss: getIssuerName(issuer), sub: first.claimId };
  };
  const [long, bundled] = [await registerClaim(Math.max(1001, 2 * bench.revisions)), await registerClaim(1000)];
  child.kill();
  await once(child, "exit");
  return {
    "bundle (413)": [`${getClaimPath(long)}/bundle`, 413],
    bundle: [`${getClaimPath(bundled)}/bundle`, 200],
    history: [`history?${new URLSearchParams(long)}`, 200],
    "claim page": [getClaimPath(long), 200],
    search: [`search?q=${"0".repeat(64)}`, 200],
    bulk: ["bulk/commits/0/1024", 200],
    tile: ["tile/0/000", 200],
    policy: ["policy", 200],
    probe: ["healthz", 200],
  };
}

let readerCount = 0;

/** Each round's reader is a new client, with a full rate-limit bucket. */
async function measureWritesDuringReads(
  bench: BenchContext,
  url: string,
  read: Read,
  connections: number,
): Promise<number> {
  const [path, expectedStatus] = read;
  const header = `${ADDRESS_HEADER}: 2001:db8:${(++readerCount).toString(16)}::1`;
  const floodArguments = [`${url}/${path}`, `${connections}`, `${bench.duration + 30}`, header];
  const reader = bench.workspace.trackChild(fork(new URL("../read-flood.ts", import.meta.url), floodArguments));
  const exited = once(reader, "exit");
  try {
    const [status] = await Promise.race([once(reader, "message"), exited]);
    if (status !== expectedStatus) throw new Error(`GET /${path} returned ${status}, expected ${expectedStatus}`);
    await sleep(WARM_UP_MS);
    const latencyMs = await measureWrites(url, bench.duration);
    if (reader.exitCode !== null) throw new Error(`the reader of /${path} exited before the round ended`);
    return latencyMs;
  } finally {
    reader.kill();
    await exited;
  }
}

/**
 * Returns the median latency of writes that are due at a fixed rate. Each is timed from when it was due, so a stall
 * counts against every write that it delays.
 */
async function measureWrites(url: string, seconds: number): Promise<number> {
  const address = new URL(url + SINGLE_ROUTE.path);
  const writeCount = Math.ceil((1000 * seconds) / WRITE_INTERVAL_MS);
  const statements = await Promise.all(Array.from({ length: writeCount }, createClaimSource()));
  const connection = await KeepAliveConnection.open(address);
  const latencies: number[] = [];
  let dueAt = performance.now();
  try {
    for (const { bytes } of statements) {
      const delayMs = dueAt - performance.now();
      if (delayMs > 0) {
        await sleep(delayMs);
        dueAt = performance.now();
      }
      const { status } = await connection.send(encodePostRequest(address, SINGLE_ROUTE.type, bytes));
      if (status !== 201) throw new Error(`a write returned ${status}, expected 201`);
      latencies.push(performance.now() - dueAt);
      dueAt += WRITE_INTERVAL_MS;
    }
  } finally {
    connection.close();
  }
  return computeMedian(latencies);
}
