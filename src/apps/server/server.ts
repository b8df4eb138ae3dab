import { resolve } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { Hono } from "hono";
import { normalizeServiceUrl } from "../../client/transport.ts";
import { createCloseFunction, rethrowOriginalError } from "../../platform/disposal.ts";
import type { CosignatureCollector } from "../../service/log/cosignature-collector.ts";
import type { Log } from "../../service/log/log.ts";
import type { Tlog } from "../../service/log/tlog.ts";
import type { BeforehandError } from "../../util/errors.ts";
import { JOB_INTERVAL_MS, listBackgroundJobs } from "../shared/background-jobs.ts";
import { mountRegistry } from "../shared/registry.ts";
import { assembleService, DEFAULT_RATE_LIMIT, parseWitnessAddress } from "../shared/service.ts";
import { rethrowWithRecoveryHint } from "./head-files.ts";
import { createAddressReader, type ListenOptions, listen } from "./listener.ts";
import { Metrics } from "./metrics.ts";
import { type OpenLogOptions, openLog } from "./open-log.ts";
import { startPeriodicJob } from "./periodic-job.ts";
import { hasRegistry, readVault } from "./registry-keys.ts";
import { SigningThread } from "./signing-thread.ts";

export interface ServerOptions extends OpenLogOptions, Partial<ListenOptions> {
  /** The address at which clients reach the service, if it is behind a proxy. */
  readonly url?: string | undefined;
  /** Requests per second for each client. */
  readonly rateLimit?: number | "off" | undefined;
  /** Which requests need a token. By default, none. */
  readonly requireToken?: "writes" | "all" | undefined;
  /** The header in which a proxy sends the client's address. By default, no header is trusted. */
  readonly clientAddressHeader?: string | undefined;
  /** The witnesses from which cosignatures are requested, each as `VKEY=URL`. */
  readonly witnesses?: readonly string[] | undefined;
}

export interface Server {
  /** The URL on which the server listens. */
  readonly url: string;
  readonly log: Log;
  readonly app: Hono;
  readonly tlog: Tlog;
  readonly cosignatureCollector: CosignatureCollector;
  /** Completes the requests in progress, then releases every resource. It may be called more than once. */
  close(): Promise<void>;
}

/**
 * Starts a Transparency Service. An empty data directory or database becomes a new log.
 * @param options The storage location, listening address and access rules.
 * @returns The listening server.
 * @throws BeforehandError `usage` for an invalid option, `unavailable` if the port is in use or a key is missing, or
 * `storage` if the database is locked, unusable or rolled back.
 * @example const server = await startServer({ data: "./data", port: 0 });
 */
export function startServer(options: ServerOptions): Promise<Server> {
  return assembleServer({ ...options, data: resolve(options.data) }).catch(rethrowOriginalError);
}

async function assembleServer(options: ServerOptions): Promise<Server> {
  await using stack = new AsyncDisposableStack();
  const { host = "127.0.0.1", port = 8080, rateLimit = DEFAULT_RATE_LIMIT, clientAddressHeader: header } = options;
  const { requireToken, logger } = options;
  const url = options.url && normalizeServiceUrl(options.url);
  const witnesses = (options.witnesses ?? []).map(parseWitnessAddress);

  const insecureHttp = options.insecureHttp || url?.startsWith("https:");
  const listener = await listen({ ...options, host, port, insecureHttp }, url === undefined ? "local" : "public");
  stack.defer(listener.close);

  const metrics = new Metrics();
  const { log, store, database } = await openLog(options, metrics, stack);
  const commonOptions = {
    database,
    rateLimit,
    requireToken,
    logger,
    getClientAddress: createAddressReader(header),
    onProblem: ({ code }: BeforehandError): void => metrics.recordRejection(code),
  };
  const service = assembleService({ ...commonOptions, log, store, witnesses, metrics, url });
  const { tlog, cosignatureCollector } = service;
  await cosignatureCollector.checkCheckpoints().catch(rethrowWithRecoveryHint);
  await log.indexer.step().catch((err) => logger?.error({ err }, "cannot extend the index"));
  metrics.registerGauges(log, cosignatureCollector);
  stack.defer(() => cosignatureCollector.stop());

  const signingThread = new SigningThread();
  stack.defer(() => signingThread.stop());
  const { app, registry } = (await hasRegistry(options))
    ? await mountRegistry(service, {
        ...commonOptions,
        loadVault: () => readVault(options, signingThread.importSigner),
        waitForPendingRequests: setImmediate,
      })
    : { ...service, registry: undefined };
  for (const { description, run, isReentrant } of listBackgroundJobs(service, registry)) {
    const onError = (err: unknown): void => logger?.error({ err }, `cannot ${description}`);
    stack.defer(startPeriodicJob(JOB_INTERVAL_MS, isReentrant ? async () => void run().catch(onError) : run, onError));
  }
  if (registry) stack.defer(() => registry.sequencer.drain());

  listener.serve(app);
  // Added again so that it runs first: requests in progress need the log.
  stack.defer(listener.close);
  return { url: listener.url, log, app, tlog, cosignatureCollector, close: createCloseFunction(stack) };
}
