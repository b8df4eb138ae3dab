import { startWitness, type WitnessServerOptions } from "../../server/witness-server.ts";
import { type ListenFlags, loadTlsOptions, runDaemon } from "../daemon.ts";

export interface WitnessFlags
  extends ListenFlags,
    Pick<WitnessServerOptions, "data" | "rateLimit" | "clientAddressHeader"> {
  readonly log: readonly string[];
}

export function runWitness(flags: WitnessFlags): Promise<undefined> {
  return runDaemon(flags, async (logger) => {
    const { url, vkey, close } = await startWitness({
      ...flags,
      logs: flags.log,
      tls: await loadTlsOptions(flags),
      logger,
    });
    return { details: { url, vkey }, close };
  });
}
