import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { CommandLine, measureDurationMs } from "../command-line.ts";
import { runInterleaved } from "../rounds.ts";
import type { Scenario } from "../scenario.ts";
import { startService } from "../services.ts";
import { createManifestYaml } from "../statements.ts";
import { stopProcess } from "../workspace.ts";

const FILE = "claim.prml.yaml";
/** Each run is short, so a stable median needs more samples. */
const RUNS_PER_ROUND = 5;

export const commands: Scenario = {
  description: "verify and hash as child processes, against node -e 0",
  async run(bench) {
    const cli = new CommandLine(bench);
    writeFileSync(join(cli.directory, FILE), createManifestYaml(0));
    const service = await startService(bench);
    cli.runCli("keygen");
    cli.runCli("register", FILE, "--service", service.url);
    await stopProcess(service.child);

    const { verify, hash, bare } = await runInterleaved(bench.rounds * RUNS_PER_ROUND, {
      verify: measureDurationMs(() => cli.runCli("verify", FILE, "--offline")),
      hash: measureDurationMs(() => cli.runCli("hash", FILE)),
      bare: measureDurationMs(() => cli.runNode("-e", "0")),
    });
    const commonFields = { unit: " ms", reference: { label: "node -e 0", samples: bare }, target: { max: 3 } };
    return [
      { label: "verify FILE --offline", samples: verify, ...commonFields },
      { label: "hash FILE", samples: hash, ...commonFields },
    ];
  },
};
