// npm run bench -- [scenario...] [options]. This process is the load generator; the services under test are its children.
import { availableParallelism, cpus } from "node:os";
import { Command, InvalidArgumentError } from "commander";
import { isLoopbackUrl } from "../../src/client/transport.ts";
import { getErrorMessage } from "../../src/util/errors.ts";
import { formatRow, HEADING } from "./report.ts";
import type { BenchOptions, Scenario } from "./scenario.ts";
import { SCENARIOS } from "./scenarios/index.ts";
import { Workspace } from "./workspace.ts";

const scenarioHelp = Object.entries(SCENARIOS).map(
  ([name, { description, slow }]) => `  ${name.padEnd(12)}${description}${slow ? " (only when named)" : ""}`,
);

const program = new Command("npm run bench --")
  .argument("[scenario...]")
  .option("--duration <seconds>", "target duration of a round", parsePositiveNumber, 3)
  .option("--rounds <n>", "rounds for each measurement", parsePositiveInteger, 5)
  .option("--entries <n>", "the size of the large log", parsePositiveInteger, 1_000_000)
  .option("--revisions <n>", "the length of the long history; the short one has a tenth", parsePositiveInteger, 10_000)
  .option("--subjects <n>", "the number of subjects in the PRE-GEN registry", parsePositiveInteger, 100_000)
  .option(
    "--url <url>",
    "measure this SCRAPI service on loopback instead; the statements stay in its log",
    parseLoopbackUrl,
  )
  .option("--profile <dir>", "start the service with --cpu-prof, writing to DIR/SCENARIO")
  .addHelpText("after", `\nScenarios:\n${scenarioHelp.join("\n")}`)
  .parse();

const options = program.opts<BenchOptions>();
if (options.url && options.profile) program.error("error: --profile cannot be combined with --url");
const selectedNames = program.args.length > 0 ? program.args : Object.keys(SCENARIOS).filter(runsByDefault);
for (const name of selectedNames) {
  if (!Object.hasOwn(SCENARIOS, name))
    program.error(`error: unknown scenario "${name}"; expected one of:\n${scenarioHelp.join("\n")}`);
  if (options.url && !SCENARIOS[name]?.withUrl) program.error(`error: scenario "${name}" does not support --url`);
}

console.log(`Node ${process.versions.node}, ${availableParallelism()} cores of ${cpus()[0]?.model}`);
console.log(`Medians of ${options.rounds} interleaved rounds, ${options.duration} s each under load\n\n${HEADING}`);
for (const name of selectedNames) {
  await using workspace = new Workspace();
  try {
    const rows = await (SCENARIOS[name] as Scenario).run({ ...options, name, workspace });
    for (const row of rows) console.log(formatRow(row));
  } catch (error) {
    console.error(`${name} failed: ${getErrorMessage(error)}`);
    process.exitCode = 1;
  }
}

function runsByDefault(name: string): boolean {
  const { slow, withUrl } = SCENARIOS[name] as Scenario;
  return options.url ? withUrl === "any service" : !slow;
}

function parsePositiveNumber(text: string): number {
  if (Number.isFinite(Number(text)) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("Expected a positive number.");
}

function parsePositiveInteger(text: string): number {
  if (Number.isInteger(parsePositiveNumber(text))) return Number(text);
  throw new InvalidArgumentError("Expected an integer.");
}

function parseLoopbackUrl(text: string): string {
  if (URL.parse(text)?.protocol === "http:" && isLoopbackUrl(text)) return text.replace(/\/+$/, "");
  throw new InvalidArgumentError("Expected an http:// URL on a loopback address.");
}
