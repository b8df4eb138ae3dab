import { getIssuerName } from "../../../src/index.ts";
import { CommandLine, measureDurationMs } from "../command-line.ts";
import { registerStatements } from "../load.ts";
import { type Measurement, runInterleaved } from "../rounds.ts";
import { SINGLE_ROUTE } from "../routes.ts";
import type { BenchContext, Scenario } from "../scenario.ts";
import { type Service, startService } from "../services.ts";
import { createIssuer, createManifest, createRevisionSource } from "../statements.ts";

export const history: Scenario = {
  description: "the history command over --revisions, against a tenth as many",
  async run(bench) {
    const service = await startService(bench);
    const [longCount, shortCount] = [bench.revisions, Math.ceil(bench.revisions / 10)];
    const { long, short } = await runInterleaved(bench.rounds, {
      long: await createHistoryMeasurement(bench, service, longCount),
      short: await createHistoryMeasurement(bench, service, shortCount),
    });
    const reference = { label: `of ${shortCount.toLocaleString("en")}`, samples: short };
    const label = `history of ${longCount.toLocaleString("en")}`;
    return [{ label, unit: " ms", samples: long, reference, target: { max: 12 } }];
  },
};

/** Registers a claim with `revisions` revisions. Each round of the returned measurement fetches and verifies them all. */
async function createHistoryMeasurement(
  bench: BenchContext,
  { url, fingerprint = "" }: Service,
  revisions: number,
): Promise<Measurement> {
  const [issuer, first] = [createIssuer(), createManifest()];
  await registerStatements(
    url,
    { route: SINGLE_ROUTE, connections: 1, statements: createRevisionSource(first, issuer) },
    revisions,
  );

  const cli = new CommandLine(bench);
  const scopeFlags = ["--iss", getIssuerName(issuer), "--sub", first.claimId, "--no-related"];
  const runHistory = (): string =>
    cli.runCli("history", ...scopeFlags, "--json", "--service", url, "--fingerprint", fingerprint);
  const { entries } = JSON.parse(runHistory());
  if (entries.length !== revisions) throw new Error(`the history has ${entries.length} of ${revisions} revisions`);
  return measureDurationMs(runHistory);
}
