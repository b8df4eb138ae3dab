import { setTimeout as sleep } from "node:timers/promises";
import { AUDIT_ROOT_CONTENT_TYPE, parseAuditRoot } from "../../../profiles/pregen/format/anchor.ts";
import { toSigningKey } from "../../../profiles/pregen/format/keys.ts";
import { signLicenseBody } from "../../../profiles/pregen/format/license.ts";
import { createLicenseBody, termsSchema } from "../../../profiles/pregen/format/license-terms.ts";
import { verifyPastDecision } from "../../../profiles/pregen/verify/decision.ts";
import { generateKey, importSigner } from "../../../src/core/crypto/signature.ts";
import type { Commit } from "../../../src/core/scitt/receipt.ts";
import { Client, parseStatement } from "../../../src/index.ts";
import { createHttpBulkReader, readBatches } from "../../../src/service/audit/source.ts";
import { parseWithSchema } from "../../../src/util/schemas.ts";
import { type Deployment, runOnSqlite } from "../deployments.ts";
import { encodePostRequest } from "../keep-alive.ts";
import { createLoadMeasurement, sendRequests } from "../load.ts";
import { createDecisionRequest, getProviderHeaders } from "../provider-requests.ts";
import type { ReportRow } from "../report.ts";
import { computeMedian, type Measurement, runInterleaved } from "../rounds.ts";
import type { BenchContext, Scenario } from "../scenario.ts";
import { startBaseline } from "../services.ts";
import { CONCURRENT_LOAD } from "./registration.ts";

const { connections: CONNECTIONS } = CONCURRENT_LOAD;
const DECISION_SAMPLE_SIZE = 100;
const SUBJECT_BATCH_SIZE = 5000;
const WARM_UP_SECONDS = [0.5, 1, 1];

export const pregen: Scenario = {
  description: "signed, audited PRE-GEN decisions, for one subject and for --subjects of them",
  run: (bench) => runOnSqlite(bench, (registry) => measureRows(bench, registry)),
};

async function measureRows(bench: BenchContext, registry: Deployment): Promise<ReportRow[]> {
  await addSubjects(registry, bench.subjects);
  const pickSubject = (): string => `subject-${Math.floor(Math.random() * bench.subjects)}`;
  const { one, baseline, many, singleConnection } = await runInterleaved(bench.rounds, {
    one: await createDecisionMeasurement(registry, () => "sbx-allowed", CONNECTIONS, bench.duration),
    baseline: await createLoadMeasurement((await startBaseline(bench)).url, CONCURRENT_LOAD, bench.duration),
    many: await createDecisionMeasurement(registry, pickSubject, CONNECTIONS, bench.duration),
    singleConnection: await createDecisionMeasurement(registry, pickSubject, 1, bench.duration),
  });
  const rate = { unit: "/s", reference: { label: "baseline", samples: baseline }, target: { min: 3, goal: 5 } };
  const anchoringDelays = await measureAnchoringDelays(registry);
  return [
    { label: "decisions, 1 subject", samples: one, ...rate },
    { label: `decisions, ${bench.subjects.toLocaleString("en")}`, samples: many, ...rate },
    { label: "decision, 1 connection", unit: " ms", samples: singleConnection, target: { max: 2 } },
    { label: "maximum anchoring delay", unit: " s", samples: [Math.max(...anchoringDelays)], target: { max: 2 } },
  ];
}

/** Returns, for each audit root under full load, the seconds from its first new event to its commit. */
async function measureAnchoringDelays(registry: Deployment): Promise<number[]> {
  const client = new Client(registry.url);
  const from = (await client.getHealth()).size;
  await (await createDecisionMeasurement(registry, () => "sbx-allowed", CONNECTIONS, 10))();
  await sleep(2000);
  const roots: { size: number; time: number }[] = [];
  for await (const { start, statements, commits } of readBatches(
    { ...createHttpBulkReader(client), ...(await client.getHealth()) },
    from,
  )) {
    for (const [i, { statement }] of statements.entries()) {
      const { contentType, payload } = parseStatement(statement);
      const { time } = commits.find(({ size }) => size > start + i) as Commit;
      if (contentType === AUDIT_ROOT_CONTENT_TYPE) roots.push({ size: parseAuditRoot(payload).size, time });
    }
  }
  const headers = { authorization: `Bearer ${registry.operatorToken}` };
  return Promise.all(
    roots.slice(1).map(async ({ time }, i) => {
      const after = (roots[i]?.size as number) - 1;
      const { items } = await (await fetch(`${registry.url}/v1/admin/events?after=${after}`, { headers })).json();
      return (time - Date.parse(items[0].timestamp)) / 1000;
    }),
  );
}

/** Creates `count` subjects, each with a license. They share one key, so that the registry does not generate one each. */
async function addSubjects(registry: Deployment, count: number): Promise<void> {
  const key = toSigningKey(await importSigner(await generateKey()));
  const terms = parseWithSchema(
    { licensee_id: registry.licenseeId, scope: ["image"] },
    termsSchema,
    "the terms",
    "usage",
  );
  const headers = [`Authorization: Bearer ${registry.holderToken}`];
  const createLicenseRequest = async (id: string): Promise<[string, object]> => {
    const body = createLicenseBody(terms, id, Math.floor(Date.now() / 1000) - 1);
    return [`/v1/subjects/${id}/licenses`, { terms: body, subject_signature: await signLicenseBody(body, key) }];
  };
  for (let first = 0; first < count; first += SUBJECT_BATCH_SIZE) {
    const ids = Array.from({ length: Math.min(SUBJECT_BATCH_SIZE, count - first) }, (_, i) => `subject-${first + i}`);
    const subjects = ids.map((subject_id): [string, object] => [
      "/v1/subjects",
      { subject_id, public_key_hex: key.hex },
    ]);
    await postAll(registry, headers, subjects, CONNECTIONS);
    await postAll(registry, headers, await Promise.all(ids.map(createLicenseRequest)), CONNECTIONS);
  }
}

/**
 * Measures decisions a second, or the median latency if `connections` is 1. Checks that every decision is an allow,
 * and verifies a sample.
 */
async function createDecisionMeasurement(
  registry: Deployment,
  getSubjectId: () => string,
  connections: number,
  seconds: number,
): Promise<Measurement> {
  const { operatorPublicKeyHex } = registry;
  const headers = Object.entries(getProviderHeaders(registry)).map((header) => header.join(": "));
  let rate = 0;
  const runRound = async (roundSeconds: number): Promise<number> => {
    const decisionRequests = Array.from(
      { length: Math.max(2 * connections, Math.ceil(rate * roundSeconds)) },
      (_, i): [string, object] => ["/v1/verify", createDecisionRequest(getSubjectId(), `${i}`)],
    );
    const { exchanges, seconds } = await postAll(registry, headers, decisionRequests, connections);
    const stride = Math.ceil(exchanges.length / DECISION_SAMPLE_SIZE);
    for (const [i, { response }] of exchanges.entries()) {
      const decision = JSON.parse(`${response.body}`);
      if (!decision.allowed) throw new Error(`expected an allow decision, received reason ${decision.reason}`);
      if (i % stride === 0) await verifyPastDecision(decision, { operatorKeys: [operatorPublicKeyHex] });
    }
    rate = exchanges.length / seconds;
    return connections === 1 ? computeMedian(exchanges.map(({ latencyMs }) => latencyMs)) : rate;
  };
  for (const roundSeconds of WARM_UP_SECONDS) await runRound(roundSeconds);
  return () => runRound(seconds);
}

async function postAll(
  { url }: Deployment,
  headers: readonly string[],
  calls: readonly [path: string, body: object][],
  connections: number,
): ReturnType<typeof sendRequests> {
  const requests = calls.map(([path, body]) => ({
    bytes: encodePostRequest(new URL(url + path), "application/json", Buffer.from(JSON.stringify(body)), headers),
    entries: [],
  }));
  const sent = await sendRequests(new URL(url), requests, connections);
  const failed = sent.exchanges.find(({ response }) => response.status >= 300);
  if (failed) throw new Error(`the registry returned ${failed.response.status}: ${failed.response.body}`);
  return sent;
}
