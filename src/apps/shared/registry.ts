import type { Hono } from "hono";
import type { Vault } from "../../../profiles/pregen/format/vault.ts";
import { AnchoredRoots } from "../../../profiles/pregen/registry/anchored-roots.ts";
import type { AnchorLog } from "../../../profiles/pregen/registry/anchoring.ts";
import {
  createRegistryApp,
  createUnavailableApp,
  mergeWithLogApp,
  type RegistryAppOptions,
} from "../../../profiles/pregen/registry/http/app.ts";
import type { RouteGuardOptions } from "../../../profiles/pregen/registry/http/route-guard.ts";
import { Registry } from "../../../profiles/pregen/registry/registry.ts";
import type { SequencerOptions } from "../../../profiles/pregen/registry/state/sequencer.ts";
import { RegistryStore } from "../../../profiles/pregen/registry/state/store.ts";
import { encodeWitnessProof } from "../../core/scitt/witnessed.ts";
import type { Database } from "../../service/store/database.ts";
import { SqlStore } from "../../service/store/sql-store.ts";
import { BeforehandError } from "../../util/errors.ts";
import { createProblemLogger, type Logger, type Service } from "./service.ts";

export interface RegistryOptions extends Omit<SequencerOptions, "store" | "vault">, RouteGuardOptions {
  readonly database: Database;
  loadVault(): Promise<Vault>;
  readonly logger?: Logger | undefined;
  readonly onProblem?: RegistryAppOptions["onProblem"];
}

/**
 * Mounts a PRE-GEN registry next to a service's routes, on Node or in a Durable Object. The log neither waits for the
 * registry nor depends on it: while the registry cannot start, only its own routes return 503.
 */
export async function mountRegistry(
  { app, log, tlog }: Service,
  options: RegistryOptions,
): Promise<{ app: Hono; registry: Registry | undefined }> {
  const { database, logger } = options;
  const logProblem = createProblemLogger(logger);
  const onProblem: RegistryAppOptions["onProblem"] = (problem, request) => {
    options.onProblem?.(problem, request);
    logProblem(problem, request);
  };
  const appOptions = { ...options, onProblem };
  const logFailure = (err: unknown): void => logger?.error({ err }, "the PRE-GEN registry cannot start");

  const vault = await options.loadVault().catch(logFailure);
  if (!vault) {
    // The logged error may contain a file path, which must not reach clients.
    const error = new BeforehandError("unavailable", "the registry's master key is missing, unreadable or malformed");
    return { app: mergeWithLogApp(app, createUnavailableApp(error, appOptions)), registry: undefined };
  }
  const anchorLog: AnchorLog = {
    roots: new AnchoredRoots(await SqlStore.open(database)),
    register: async (content) => (await log.registerServiceStatement(content)).index,
    getTransparentStatement: (index) => log.reader.getEvidence(index),
    getWitnessProofs: async (index) => (await tlog.getWitnessProofs(index)).map(encodeWitnessProof),
  };
  const registry = new Registry(anchorLog, {
    ...options,
    vault,
    checkClock: (timeMs) => log.checkClockReading(timeMs),
    store: await RegistryStore.open(database),
  });
  registry.start().catch(logFailure);
  return { app: mergeWithLogApp(app, createRegistryApp(registry, appOptions)), registry };
}
