import { Client } from "../../../src/index.ts";
import { createLoadMeasurement, registerStatements } from "../load.ts";
import { runInterleaved } from "../rounds.ts";
import type { BenchContext, Scenario } from "../scenario.ts";
import { getResidentMegabytes, startService } from "../services.ts";
import { stopProcess } from "../workspace.ts";
import { measureProvedHistory } from "./proved-history.ts";
import { BATCH_LOAD, CONCURRENT_LOAD } from "./registration.ts";

/** Limits the number of signed statements in the load generator's memory. */
const FILL_BATCH_SIZE = 50_000;

export const largeLog: Scenario = {
  description: "rate, memory and start-up with --entries in the log, against a new log",
  slow: true,
  async run(bench) {
    const { data, fillingMegabytes } = await createFilledLog(bench);
    const restarts = await runInterleaved(bench.rounds, { ready: () => measureStartupSeconds(bench, data) });

    const service = await startService(bench, data);
    const { large, empty } = await runInterleaved(bench.rounds, {
      large: await createLoadMeasurement(service.url, CONCURRENT_LOAD, bench.duration),
      empty: await createLoadMeasurement((await startService(bench)).url, CONCURRENT_LOAD, bench.duration),
    });
    const label = `${bench.entries.toLocaleString("en")} entries`;
    return [
      { label, unit: "/s", samples: large, reference: { label: "new log", samples: empty }, target: { min: 0.8 } },
      {
        label: "  resident under that load",
        unit: " MB",
        samples: [getResidentMegabytes(service)],
        target: { max: 400 },
      },
      { label: "  resident while filling", unit: " MB", samples: [fillingMegabytes], target: { max: 400 } },
      ...(await measureProvedHistory(service)),
      { label: "  ready after a restart", unit: " s", samples: restarts.ready, target: { max: 2 } },
    ];
  },
};

/** Registers `bench.entries` real statements through the batch route, and leaves the service stopped. */
export async function createFilledLog(bench: BenchContext): Promise<{ data: string; fillingMegabytes: number }> {
  const data = bench.workspace.createDirectory();
  const service = await startService({ ...bench, profile: undefined }, data);
  for (let size = 0; size < bench.entries;) {
    size += (await registerStatements(service.url, BATCH_LOAD, Math.min(FILL_BATCH_SIZE, bench.entries - size)))
      .registered;
    if (process.stderr.isTTY) process.stderr.write(`filling: ${size.toLocaleString("en")}\r`);
  }
  const fillingMegabytes = getResidentMegabytes(service);
  await stopProcess(service.child);
  return { data, fillingMegabytes };
}

async function measureStartupSeconds(bench: BenchContext, data: string): Promise<number> {
  const { url, child, readySeconds } = await startService({ ...bench, profile: undefined }, data);
  const { size } = await new Client(url).getHealth();
  if (size < bench.entries) throw new Error(`the log has ${size} entries after a restart, expected ${bench.entries}`);
  await stopProcess(child);
  return readySeconds;
}
