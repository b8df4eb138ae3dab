// npm run fixtures: writes test/fixtures/VERSION/, the stored data that every later release must still read.
// An existing directory is never overwritten. Its keys are for tests only.

import { execFileSync } from "node:child_process";
import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createSandbox } from "./bench/deployments.ts";
import { getEvidence, reportGeneration, requestAllowDecision } from "./bench/provider-requests.ts";
import type { BenchContext } from "./bench/scenario.ts";
import { CLI_PATH, startService } from "./bench/services.ts";
import { stopProcess, Workspace } from "./bench/workspace.ts";

const ISSUER = "https://evals.example";
const [AMENDED, SEALED] = ["amended.prml.yaml", "sealed.prml.yaml"];

const { version } = JSON.parse(readFileSync("package.json", "utf8"));
const destination = join("test/fixtures", version);
if (existsSync(destination)) {
  console.error(`${destination} already exists; set the new release's version in package.json first`);
  process.exit(1);
}

await using workspace = new Workspace();
const directory = workspace.createDirectory();
const sandbox = createSandbox({ workspace } as BenchContext, join(directory, "log"));
const service = await startService({ workspace } as BenchContext, join(directory, "log"));
const env = { BEFOREHAND_HOME: directory, BEFOREHAND_SERVICE: service.url };

function runCli(...args: string[]): string {
  return execFileSync(process.execPath, [CLI_PATH, ...args], { cwd: directory, env, encoding: "utf8" });
}

function initManifest(file: string): void {
  const criteriaFlags = ["--metric", "accuracy", "--comparator", ">=", "--threshold", "0.9"];
  runCli("init", file, ...criteriaFlags, "--dataset", "questions.jsonl", "--producer", "evals.example");
}

writeFileSync(join(directory, "questions.jsonl"), '{"question":"2 + 2","answer":"4"}\n');
const { iss: didKey } = JSON.parse(runCli("keygen", "--json"));
runCli("trust", "add", service.url, "--fingerprint", `${service.fingerprint}`);
runCli("policy", "enrol", ISSUER, "key.jwk", "--keys", "log/keys");

initManifest(AMENDED);
runCli("register", AMENDED, "--issuer", ISSUER);
writeFileSync(join(directory, AMENDED), readFileSync(join(directory, AMENDED), "utf8").replace("0.9", "0.85"));
runCli("amend", AMENDED, "--issuer", ISSUER);

initManifest(SEALED);
runCli("register", SEALED, "--hash-only", "--issuer", didKey);

runCli("bundle", AMENDED);
runCli("bundle", SEALED, "--reveal");

const provider = { ...sandbox, url: service.url };
const allow = await requestAllowDecision(provider);
await reportGeneration(provider, allow, 1);
writeFileSync(join(directory, "evidence.json"), JSON.stringify(await getEvidence(provider, allow)));
const { providerId, licenseeId, token, operatorPublicKeyHex } = sandbox;

const claims = [AMENDED, SEALED].map((file) => {
  const { iss, sub, digest, mode, index, registeredNoLaterThan } = JSON.parse(runCli("verify", file, "--json"));
  return { file, verified: { iss, sub, digest, mode, index, registeredNoLaterThan } };
});
const expected = {
  fingerprint: service.fingerprint,
  claims,
  registry: { providerId, licenseeId, token, operatorPublicKeyHex },
};
writeFileSync(join(directory, "expected.json"), `${JSON.stringify(expected, null, 2)}\n`);

await stopProcess(service.child);
cpSync(directory, destination, { recursive: true, filter: (path) => !path.endsWith(".gitignore") });
console.log(`wrote ${destination}`);
