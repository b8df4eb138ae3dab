import { randomBytes } from "node:crypto";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { readCriteria } from "../../../profiles/prml/index.ts";
import { Client, Connection, encodeTransparentStatement, getIssuerName, type Registered } from "../../../src/index.ts";
import { CommandLine, measureDurationMs } from "../command-line.ts";
import { type Deployment, runOnSqlite } from "../deployments.ts";
import { registerStatements } from "../load.ts";
import { getEvidence, reportGeneration, requestAllowDecision } from "../provider-requests.ts";
import type { ReportRow } from "../report.ts";
import { type Measurement, runInterleaved } from "../rounds.ts";
import { BATCH_ROUTE, SINGLE_ROUTE } from "../routes.ts";
import type { BenchContext, Scenario } from "../scenario.ts";
import {
  createClaimSource,
  createIssuer,
  createManifest,
  createManifestYaml,
  createRevisionSource,
} from "../statements.ts";
import { createFilledLog } from "./large-log.ts";

interface FeatureContext {
  readonly bench: BenchContext;
  readonly deployment: Deployment;
  /** A command runner with its own directory, a signing key and a trust file for the service. */
  readonly cli: CommandLine;
}

/** Prepares an input of `size` units, and returns the commands to time on it. */
type Feature = (context: FeatureContext, size: number) => Promise<Record<string, Measurement>>;

const FILE = "claim.prml.yaml";
const CRITERIA_FLAGS = [
  "--metric",
  "accuracy",
  "--comparator",
  ">=",
  "--threshold",
  "0.9",
  "--producer",
  "evals.example",
];

export const growth: Scenario = {
  description: "each command on a large input, against one a tenth its size",
  slow: true,
  run: (bench) =>
    runOnSqlite(bench, async (deployment) => {
      const rows: ReportRow[] = [];
      for (const [unit, size, prepareFeature] of FEATURES) {
        const small = await prepareFeature(createContext(bench, deployment), size / 10);
        for (const [name, large] of Object.entries(await prepareFeature(createContext(bench, deployment), size))) {
          const samples = await runInterleaved(bench.rounds, { large, small: small[name] as Measurement });
          const [label, reference] = [
            `${name}, ${size.toLocaleString("en")} ${unit}`,
            { label: "a tenth", samples: samples.small },
          ];
          rows.push({ label, unit: " ms", samples: samples.large, reference, target: { max: 12 } });
        }
      }
      return rows;
    }),
};

function createContext(bench: BenchContext, deployment: Deployment): FeatureContext {
  const cli = new CommandLine(bench, { BEFOREHAND_SERVICE: deployment.url });
  cli.runCli("keygen");
  cli.runCli("trust", "add", deployment.url);
  return { bench, deployment, cli };
}

/** Runs a command after `prepare`, which is not timed. */
function measureCommand(cli: CommandLine, args: readonly string[], prepare?: () => unknown): Measurement {
  const run = measureDurationMs(() => cli.runCli(...args));
  return async () => {
    await prepare?.();
    return run();
  };
}

function createRemover({ directory }: CommandLine, ...names: string[]): () => void {
  return () => {
    for (const name of names) rmSync(join(directory, name), { recursive: true, force: true });
  };
}

const prepareManifest: Feature = async ({ cli }, kilobytes) => {
  const resetInput = (): void => {
    createRemover(cli, `${FILE}.scitt`, `${FILE}.cose`, `${FILE}.archive`)();
    writeFileSync(join(cli.directory, FILE), createManifestYaml(1000 * kilobytes));
  };
  return {
    hash: measureCommand(cli, ["hash", FILE], resetInput),
    sign: measureCommand(cli, ["sign", FILE], resetInput),
    register: measureCommand(cli, ["register", FILE], resetInput),
    verify: measureCommand(cli, ["verify", FILE]),
  };
};

function createDatasetFeature(fileBytes: number): Feature {
  return async ({ cli }, fileCount) => {
    mkdirSync(join(cli.directory, "data"));
    const content = randomBytes(fileBytes);
    for (let i = 0; i < fileCount; i++) writeFileSync(join(cli.directory, "data", `${i}`), content);
    return {
      init: measureCommand(cli, ["init", FILE, ...CRITERIA_FLAGS, "--dataset", "data"], createRemover(cli, FILE)),
    };
  };
}

const prepareSignedFiles: Feature = async ({ cli }, fileCount) => {
  const [signNextClaim, names] = [createClaimSource(), Array.from({ length: fileCount }, (_, i) => `signed/${i}.cose`)];
  const resetInput = async (): Promise<void> => {
    createRemover(cli, "signed")();
    mkdirSync(join(cli.directory, "signed"));
    for (const name of names) writeFileSync(join(cli.directory, name), (await signNextClaim()).bytes);
  };
  return { submit: measureCommand(cli, ["submit", ...names], resetInput) };
};

/** Writes the manifest of the newest entry in `scope` to FILE, and its Transparent Statement to FILE.scitt. */
async function saveNewestEntry(
  { deployment, cli }: FeatureContext,
  scope: { iss: string; sub: string },
): Promise<void> {
  const { entries } = await (await Connection.open(new Client(deployment.url), deployment)).getHistory(scope);
  const { statement } = entries.at(-1) as Registered;
  writeFileSync(join(cli.directory, FILE), readCriteria(statement).manifest?.canonical as Uint8Array);
  writeFileSync(join(cli.directory, `${FILE}.scitt`), encodeTransparentStatement(statement));
}

const prepareLongClaim: Feature = async (context, revisions) => {
  const [{ cli, deployment }, issuer, first] = [context, createIssuer(), createManifest()];
  await registerStatements(
    deployment.url,
    { route: SINGLE_ROUTE, connections: 1, statements: createRevisionSource(first, issuer) },
    revisions,
  );
  await saveNewestEntry(context, { iss: getIssuerName(issuer), sub: first.claimId });
  return {
    bundle: measureCommand(cli, ["bundle", FILE], createRemover(cli, `${FILE}.bundle`)),
    "verify BUNDLE": measureCommand(cli, ["verify", `${FILE}.bundle`]),
  };
};

const prepareLargeIssuer: Feature = async (context, claims) => {
  const [{ cli, deployment }, issuer, verifiedManifest] = [context, createIssuer(), createManifest()];
  await registerStatements(
    deployment.url,
    { route: BATCH_ROUTE, connections: 2, statements: createClaimSource([issuer]) },
    claims,
  );
  await registerStatements(
    deployment.url,
    { route: SINGLE_ROUTE, connections: 1, statements: createRevisionSource(verifiedManifest, issuer) },
    1,
  );
  await saveNewestEntry(context, { iss: getIssuerName(issuer), sub: verifiedManifest.claimId });
  return {
    "history --iss": measureCommand(cli, ["history", "--iss", getIssuerName(issuer)]),
    "verify --online": measureCommand(cli, ["verify", FILE, "--online"]),
  };
};

const prepareLargeLog: Feature = async ({ bench, cli }, entries) => {
  const { data } = await createFilledLog({ ...bench, entries });
  const restoreArgs = ["restore", "copy", "--data", "restored", "--keys", join(data, "keys")];
  return {
    backup: measureCommand(cli, ["backup", "copy", "--data", data], createRemover(cli, "copy")),
    restore: measureCommand(cli, [...restoreArgs, "--accept-loss"], createRemover(cli, "restored")),
  };
};

const prepareObservedDecision: Feature = async ({ deployment, cli }, observations) => {
  const allow = await requestAllowDecision(deployment);
  await reportGeneration(deployment, allow, observations);
  writeFileSync(join(cli.directory, "evidence.json"), JSON.stringify(await getEvidence(deployment, allow)));
  const args = ["pregen", "verify", "evidence.json", "--anchored", "--operator-key", deployment.operatorPublicKeyHex];
  return { "pregen verify": measureCommand(cli, args) };
};

const FEATURES: readonly (readonly [unit: string, size: number, Feature])[] = [
  ["KB", 60, prepareManifest],
  ["MB", 500, createDatasetFeature(1_000_000)],
  ["files", 20_000, createDatasetFeature(100)],
  ["files", 3000, prepareSignedFiles],
  ["revisions", 3000, prepareLongClaim],
  ["claims", 10_000, prepareLargeIssuer],
  ["entries", 100_000, prepareLargeLog],
  ["events", 1000, prepareObservedDecision],
];
