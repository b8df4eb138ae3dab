import { type ServerOptions, startServer } from "../../server/server.ts";
import { type ListenFlags, loadTlsOptions, runDaemon } from "../daemon.ts";

export interface ServeFlags extends ListenFlags, Omit<ServerOptions, "tls" | "logger"> {
  readonly witness?: readonly string[];
}

export function runServe(flags: ServeFlags): Promise<undefined> {
  return runDaemon(flags, async (logger) => {
    const tls = await loadTlsOptions(flags);
    const { url, log, tlog, close } = await startServer({
      ...flags,
      witnesses: flags.witness,
      tls,
      logger,
      ownsProcess: true,
    });
    const [vkey, { size }] = [await tlog.getVkey(), await log.reader.getHead()];
    return { details: { url, fingerprint: log.fingerprint, vkey, size }, close };
  });
}
