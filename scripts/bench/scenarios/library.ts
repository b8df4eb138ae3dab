import { verifyEvidence, verifyPastDecision } from "../../../profiles/pregen/index.ts";
import { readManifest, registerManifest, signManifest, verifyClaim } from "../../../profiles/prml/index.ts";
import { Client, Connection, generateKey, importSigner } from "../../../src/index.ts";
import { type Deployment, runOnSqlite } from "../deployments.ts";
import { getEvidence, requestAllowDecision } from "../provider-requests.ts";
import type { ReportRow } from "../report.ts";
import { measureMedianMs, runInterleaved } from "../rounds.ts";
import type { BenchContext, Scenario } from "../scenario.ts";
import { createManifest, createManifestYaml } from "../statements.ts";

const CALLS_PER_ROUND = 50;

export const library: Scenario = {
  description: "the library's calls, on a typical manifest and on one of 60 KB",
  run: (bench) => runOnSqlite(bench, (deployment) => measureRows(bench, deployment)),
};

async function measureRows({ rounds }: BenchContext, deployment: Deployment): Promise<ReportRow[]> {
  const connection = await Connection.open(new Client(deployment.url), deployment);
  const [{ trust }, issuer] = [connection, { signer: await importSigner(await generateKey()) }];
  const calls: Record<string, () => unknown> = {};
  for (const [size, bytes] of Object.entries({ "": createManifestYaml(0), ", 60 KB": createManifestYaml(60_000) })) {
    const manifest = readManifest(bytes);
    const { transparent: statement } = await registerManifest(manifest, { connection, issuer });
    calls[`readManifest${size}`] = () => readManifest(bytes);
    calls[`signManifest${size}`] = () => signManifest(manifest, issuer, { mode: "full" });
    calls[`verifyClaim${size}`] = async () => {
      if ((await verifyClaim({ manifest, statement }, { trust })).exit !== 0)
        throw new Error("verifyClaim rejected a valid claim");
    };
  }
  calls.registerManifest = () => registerManifest(createManifest(), { connection, issuer });

  const operatorKeys = [deployment.operatorPublicKeyHex];
  const allow = await requestAllowDecision(deployment);
  const evidence = await getEvidence(deployment, allow);
  calls.verifyPastDecision = () => verifyPastDecision(allow, { operatorKeys });
  calls.verifyEvidence = () => verifyEvidence(evidence, { operatorKeys, trust });

  const measurements = Object.entries(calls).map(([label, call]) => [label, measureMedianMs(CALLS_PER_ROUND, call)]);
  const measured = await runInterleaved<string>(rounds, Object.fromEntries(measurements));
  return Object.entries(measured).map(([label, samples]) => ({ label, unit: " ms", samples }));
}
