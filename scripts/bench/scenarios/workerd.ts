import { getLocalKeyVariables, startWranglerDev } from "../../wrangler.ts";
import { createLoadMeasurement, type Load } from "../load.ts";
import { runInterleaved } from "../rounds.ts";
import type { Scenario } from "../scenario.ts";
import { CONCURRENT_LOAD } from "./registration.ts";

const LOAD: Load = { ...CONCURRENT_LOAD, connections: 64 };

export const workerd: Scenario = {
  description: "registrations a second on local workerd, against a Worker that only verifies and inserts",
  async run({ workspace, rounds, duration }) {
    const directory = workspace.createDirectory();
    const service = await startWranglerDev({
      directory,
      variables: { ...getLocalKeyVariables(directory), BEFOREHAND_RATE_LIMIT: "off" },
    });
    const baseline = await startWranglerDev({
      directory: workspace.createDirectory(),
      main: "scripts/bench/plain-worker.ts",
    });
    try {
      const samples = await runInterleaved(rounds, {
        service: await createLoadMeasurement(service.url, LOAD, duration),
        baseline: await createLoadMeasurement(baseline.url, { ...LOAD, withoutReceipts: true }, duration),
      });
      const reference = { label: "plain Worker", samples: samples.baseline };
      return [
        { label: "workerd, 64 connections", unit: "/s", samples: samples.service, reference, target: { min: 0.7 } },
      ];
    } finally {
      await Promise.all([service.stop(), baseline.stop()]);
    }
  },
};
