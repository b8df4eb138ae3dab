import { type DestinationStream, type Logger, pino } from "pino";
import { readFile } from "../../platform/files.ts";
import { MAX_KEY_FILE_BYTES } from "../../platform/key-file.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { ListenOptions } from "../server/listener.ts";
import { printDiagnostic } from "./output.ts";

// Logging, signal handling and TLS options for the commands that run a server.

export interface ListenFlags {
  readonly tlsCert?: string;
  readonly tlsKey?: string;
  readonly logLevel: string;
}

/** Log lines beyond this limit are dropped while the reader of standard output is stalled. */
const MAX_BUFFERED_LOG_BYTES = 4 * 1024 * 1024;
/** How long the process waits for standard output to drain after the server has stopped. */
const FLUSH_TIMEOUT_MS = 2000;

/** A running server. `details` is included in its first log line. */
export interface Daemon {
  readonly details: object;
  close(): Promise<void>;
}

/** Runs the server that `start` returns until SIGINT or SIGTERM. */
export async function runDaemon(flags: ListenFlags, start: (logger: Logger) => Promise<Daemon>): Promise<undefined> {
  const formatters = { level: (level: string) => ({ level }) };
  const logger = pino({ level: flags.logLevel, base: null, formatters }, createLogDestination());
  // Installed first, so that a signal during start-up still ends in a clean shutdown.
  const signalReceived = waitForSignal();
  try {
    const daemon = await start(logger);
    logger.info(daemon.details, "listening");
    logger.info({ signal: await signalReceived }, "draining");
    await daemon.close();
    logger.info({}, "stopped");
  } finally {
    setTimeout(() => process.exit(), FLUSH_TIMEOUT_MS).unref();
  }
}

/** Writes to standard output, dropping lines that cannot be written. pino's own destination retries them forever. */
function createLogDestination(): DestinationStream {
  const { stdout } = process;
  let isFailing = false;
  const onWritten = (error?: Error | null): void => {
    if (error && !isFailing)
      printDiagnostic(`warning: log lines are dropped until standard output is writable: ${error.message}`);
    isFailing = Boolean(error);
  };
  // For other commands a failed write to standard output is a failure of the command.
  stdout.removeAllListeners("error").on("error", () => undefined);
  return {
    write(line) {
      // A full disk may have truncated the previous line.
      if (stdout.writableLength < MAX_BUFFERED_LOG_BYTES) stdout.write(isFailing ? `\n${line}` : line, onWritten);
    },
  };
}

async function waitForSignal(): Promise<string> {
  const signal = await new Promise<string>((resolve) => process.once("SIGINT", resolve).once("SIGTERM", resolve));
  // Under npm, Ctrl-C is delivered twice: by the terminal, and again by npm.
  process.on(signal, () => undefined);
  return signal;
}

export async function loadTlsOptions({ tlsCert, tlsKey }: ListenFlags): Promise<ListenOptions["tls"]> {
  if (!tlsCert && !tlsKey) return undefined;
  if (!tlsCert || !tlsKey)
    throw new BeforehandError("usage", "--tls-cert and --tls-key must both be set or both be omitted");
  const readPem = async (path: string): Promise<string> =>
    new TextDecoder().decode(await readFile(path, MAX_KEY_FILE_BYTES));
  return { cert: await readPem(tlsCert), key: await readPem(tlsKey) };
}
