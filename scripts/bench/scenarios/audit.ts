import { CommandLine, measureDurationMs } from "../command-line.ts";
import { createLoadMeasurement } from "../load.ts";
import { type Measurement, runInterleaved } from "../rounds.ts";
import type { Scenario } from "../scenario.ts";
import { startService } from "../services.ts";
import { createFilledLog } from "./large-log.ts";
import { BATCH_LOAD } from "./registration.ts";

export const audit: Scenario = {
  description: "audit of --entries as a child process, against the batch route",
  slow: true,
  async run(bench) {
    const { data } = await createFilledLog(bench);
    const { url, fingerprint = "" } = await startService(bench, data);
    const cli = new CommandLine(bench);
    const megabytes: number[] = [];
    const runAudit = (target: string, entries: number): number => {
      const run = cli.runMeasuringMemory(
        "audit",
        target,
        "--json",
        ...(target === url ? ["--fingerprint", fingerprint] : []),
      );
      const { size } = JSON.parse(run.output);
      if (size < entries) throw new Error(`the audit covered ${size} of ${entries} entries`);
      return run.megabytes;
    };
    const createRateMeasurement = (target: string): Measurement => {
      const run = measureDurationMs(() => megabytes.push(runAudit(target, bench.entries)));
      return async () => (1000 * bench.entries) / (await run());
    };
    const { service, batch, directory } = await runInterleaved(bench.rounds, {
      service: createRateMeasurement(url),
      batch: await createLoadMeasurement((await startService(bench)).url, BATCH_LOAD, 3 * bench.duration),
      directory: createRateMeasurement(data),
    });
    const entries = Math.ceil(bench.entries / 5);
    const smallLogMemory = {
      label: "a fifth as many",
      samples: [runAudit((await createFilledLog({ ...bench, entries })).data, entries)],
    };
    const commonFields = { unit: "/s", reference: { label: "batch route", samples: batch }, target: { min: 1 } };
    return [
      { label: "audit URL", samples: service, ...commonFields },
      { label: "audit DIR", samples: directory, ...commonFields },
      { label: "  its peak memory", unit: " MB", samples: megabytes, reference: smallLogMemory, target: { max: 1.25 } },
    ];
  },
};
