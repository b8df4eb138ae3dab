import { type ChildProcess, fork } from "node:child_process";
import { availableParallelism } from "node:os";
import { createLoadMeasurement } from "../load.ts";
import { runInterleaved } from "../rounds.ts";
import type { Scenario } from "../scenario.ts";
import { startBaseline } from "../services.ts";
import { CONCURRENT_LOAD } from "./registration.ts";

const SIGNATURE_LOOP_URL = new URL("../signature-loop.ts", import.meta.url);

export const ceiling: Scenario = {
  description: "Ed25519 verifications a second on all cores: the upper bound of the registration rate",
  async run(bench) {
    const loops = Array.from({ length: availableParallelism() }, () =>
      bench.workspace.trackChild(fork(SIGNATURE_LOOP_URL)),
    );
    await Promise.all(loops.map(waitForMessage));

    const { checks, baseline } = await runInterleaved(bench.rounds, {
      async checks() {
        for (const loop of loops) loop.send(bench.duration);
        const rates = await Promise.all(loops.map(waitForMessage));
        return rates.reduce((sum: number, rate) => sum + Number(rate), 0);
      },
      baseline: await createLoadMeasurement((await startBaseline(bench)).url, CONCURRENT_LOAD, bench.duration),
    });
    const reference = { label: "baseline", samples: baseline };
    return [{ label: "signature checks alone", unit: "/s", samples: checks, reference }];
  },
};

function waitForMessage(loop: ChildProcess): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const handleExit = (): void => reject(new Error("a signature loop exited early"));
    loop.once("exit", handleExit).once("message", (message) => {
      loop.off("exit", handleExit);
      resolve(message);
    });
  });
}
