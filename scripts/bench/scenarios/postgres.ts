import { PostgresServer } from "../../../test/support/postgres-server.ts";
import { createLoadMeasurement } from "../load.ts";
import { runInterleaved } from "../rounds.ts";
import type { Scenario } from "../scenario.ts";
import { startBaseline, startService } from "../services.ts";
import { stopProcess } from "../workspace.ts";
import { CONCURRENT_LOAD } from "./registration.ts";

export const postgres: Scenario = {
  description: "registrations a second at 256 connections, on a temporary PostgreSQL server on the same machine",
  async run(bench) {
    await using server = await PostgresServer.create();
    const node = await startService(bench, undefined, "--database-url", await server.createDatabase());
    const { service, baseline } = await runInterleaved(bench.rounds, {
      service: await createLoadMeasurement(node.url, CONCURRENT_LOAD, bench.duration),
      baseline: await createLoadMeasurement((await startBaseline(bench)).url, CONCURRENT_LOAD, bench.duration),
    });
    await stopProcess(node.child);
    const reference = { label: "baseline", samples: baseline };
    return [{ label: "PostgreSQL, 256 connections", unit: "/s", samples: service, reference, target: { min: 3 } }];
  },
};
