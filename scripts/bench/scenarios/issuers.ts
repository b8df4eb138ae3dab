import { join } from "node:path";
import { ROOT_KEY_FILE } from "../../../src/apps/server/service-keys.ts";
import { computeExpiry, signChangeAfter } from "../../../src/client/policy.ts";
import { MAX_BATCH_STATEMENTS } from "../../../src/core/scitt/scrapi.ts";
import {
  type Action,
  BeforehandError,
  Client,
  Connection,
  generateKey,
  type Issuer,
  importSigner,
  type Signer,
  signNextChange,
} from "../../../src/index.ts";
import { readKeyFile } from "../../../src/platform/key-file.ts";
import { createCa, createLeafCertificate } from "../../../test/support/pki.ts";
import { createLoadMeasurement } from "../load.ts";
import type { ReportRow } from "../report.ts";
import { computeMedian, type Measurement, runInterleaved } from "../rounds.ts";
import type { BenchContext, Scenario } from "../scenario.ts";
import { startService } from "../services.ts";
import { createClaimSource, createIssuer } from "../statements.ts";
import { CONCURRENT_LOAD } from "./registration.ts";

const ISSUER_COUNT = 10_000;
const ENROLLMENTS_PER_ROUND = 25;

interface Operator {
  readonly connection: Connection;
  readonly root: Signer;
}

export const issuers: Scenario = {
  description: "each kind of issuer at 256 connections, against one did:key",
  slow: true,
  async run(bench) {
    const [ed25519, es256] = [createNamedIssuer(), createNamedIssuer(await importSigner(await generateKey("P-256")))];
    const namedIssuers = Array.from({ length: ISSUER_COUNT }, () => createNamedIssuer());
    const ca = await createCa();
    const leaf = await createLeafCertificate(await createCa({}, ca), {
      dns: ["certified.example"],
      keyType: "Ed25519",
    });
    const certified = { signer: leaf.signer, iss: "https://certified.example", chain: leaf.chain.slice(0, -1) };
    const anchor: Action = { action: "add-anchor", certificate: ca.der, names: [certified.iss] };

    // Each case has its own service, so that idle times before a round and log sizes are comparable.
    const createRateMeasurement = async (
      signingIssuers: readonly Issuer[],
      changes: readonly Action[] = [],
    ): Promise<Measurement> => {
      const operator = await createOperator(bench);
      await applyPolicyActions(operator, changes);
      const load = { ...CONCURRENT_LOAD, statements: createClaimSource(signingIssuers) };
      return createLoadMeasurement(operator.connection.client.url, load, bench.duration);
    };
    const X509_LABEL = "a repeated X.509 chain";
    const { didKey, ...others } = await runInterleaved(bench.rounds, {
      didKey: await createRateMeasurement([createIssuer()]),
      "named Ed25519": await createRateMeasurement([ed25519], [createAddKeyAction(ed25519)]),
      "named ES256": await createRateMeasurement([es256], [createAddKeyAction(es256)]),
      "10,000 did:key issuers": await createRateMeasurement(Array.from({ length: ISSUER_COUNT }, createIssuer)),
      "10,000 enrolled issuers": await createRateMeasurement(namedIssuers, namedIssuers.map(createAddKeyAction)),
      [X509_LABEL]: await createRateMeasurement([certified], [anchor]),
    });
    return Object.entries(others).map(
      ([label, samples]): ReportRow => ({
        label,
        unit: "/s",
        samples,
        reference: { label: "did:key", samples: didKey },
        target: { min: label === X509_LABEL ? 0.5 : 0.8 },
      }),
    );
  },
};

export const enrolment: Scenario = {
  description: "the time of the next enrollment, with 10,000 issuers enrolled and with none",
  async run(bench) {
    const [emptyLog, populatedLog] = [await createOperator(bench), await createOperator(bench)];
    await applyPolicyActions(
      populatedLog,
      Array.from({ length: ISSUER_COUNT }, () => createAddKeyAction(createNamedIssuer())),
    );
    const { none, many } = await runInterleaved(bench.rounds, {
      none: () => measureEnrollmentMs(emptyLog),
      many: () => measureEnrollmentMs(populatedLog),
    });
    return [
      { label: "enrollment after 10,000", unit: " ms", samples: many, reference: { label: "none", samples: none } },
    ];
  },
};

/** Returns the median time of the steps of `policy enrol`: read the topic, sign, register and verify the receipt. */
async function measureEnrollmentMs({ connection, root }: Operator): Promise<number> {
  const durationsMs: number[] = [];
  while (durationsMs.length < ENROLLMENTS_PER_ROUND) {
    const [action, startTime] = [createAddKeyAction(createNamedIssuer()), performance.now()];
    await connection.register(await signNextChange(connection, action, root));
    durationsMs.push(performance.now() - startTime);
  }
  return computeMedian(durationsMs);
}

async function createOperator(bench: BenchContext): Promise<Operator> {
  const data = bench.workspace.createDirectory();
  const { url, fingerprint } = await startService(bench, data);
  const root = (await readKeyFile(join(data, "keys", ROOT_KEY_FILE))) as Signer;
  return { connection: await Connection.open(new Client(url), { fingerprint }), root };
}

/** Registers `actions` in batches. Each must start a new topic, so that they can be signed independently. */
async function applyPolicyActions({ connection, root }: Operator, actions: readonly Action[]): Promise<void> {
  const [{ policyState }, expires] = [await connection.getPolicyChain(), await computeExpiry(connection, {})];
  for (let from = 0; from < actions.length; from += MAX_BATCH_STATEMENTS) {
    const batch = actions.slice(from, from + MAX_BATCH_STATEMENTS);
    const signed = await Promise.all(batch.map((action) => signChangeAfter(policyState, action, root, expires)));
    const outcomes = await connection.client.registerBatch(signed.map(({ bytes }) => bytes));
    for (const outcome of outcomes) if (outcome instanceof BeforehandError) throw outcome;
  }
}

function createNamedIssuer(signer: Signer = createIssuer().signer): Issuer & { iss: string } {
  return { signer, iss: `https://${crypto.randomUUID()}.example` };
}

function createAddKeyAction({ iss, signer }: Issuer & { iss: string }): Action {
  return { action: "add-key", iss, key: signer.publicKey };
}
