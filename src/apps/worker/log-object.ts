import { DurableObject } from "cloudflare:workers";
import { type Context, Hono } from "hono";
import { Vault } from "../../../profiles/pregen/format/vault.ts";
import type { Registry } from "../../../profiles/pregen/registry/registry.ts";
import { RegistryStore } from "../../../profiles/pregen/registry/state/store.ts";
import { addErrorHandlers } from "../../service/http/problems.ts";
import { parseAddressHeader } from "../../service/http/request.ts";
import type { Admitter } from "../../service/log/admission.ts";
import { Log } from "../../service/log/log.ts";
import { createDurableObjectDatabase } from "../../service/store/drivers/durable-object.ts";
import { SqlStore } from "../../service/store/sql-store.ts";
import { BeforehandError, getErrorMessage } from "../../util/errors.ts";
import { revokeCredentialsAfterLoss } from "../shared/database.ts";
import { PROFILES } from "../shared/profiles.ts";
import { mountRegistry } from "../shared/registry.ts";
import { assembleService, createProblemLogger, type Service } from "../shared/service.ts";
import { Alarm } from "./alarm.ts";
import { type HeadNamespace, HeadObjectStorage, rethrowWithRecoveryHint } from "./head-storage.ts";
import { KEYS_SECRET } from "./keys-secret.ts";
import { logger } from "./logger.ts";
import { createOperatorApp, OPERATOR_PATH } from "./operator.ts";
import {
  ARRIVED_AT_HEADER,
  createRemoteAdmitter,
  type RegisterRequest,
  type RegisterResponse,
  type RemoteAdmission,
} from "./rpc.ts";
import { readSettings } from "./settings.ts";

// An isolate has 128 MB, and a statement is copied several times before it is stored.
const QUEUE_LIMIT = { statements: 4096, bytes: 16 * 1024 * 1024 };
const MAX_UPLOAD_BYTES = 32 * 1024 * 1024;
const MAX_ARRIVAL_REORDER_MS = 60_000;

interface OpenService extends Service {
  readonly operatorApp: Hono | undefined;
  readonly registry: Registry | undefined;
}

/**
 * The single Durable Object that stores the log. Every request passes through it, so its limits apply across all
 * isolates.
 */
export class LogObject extends DurableObject<{ readonly HEAD: HeadNamespace }> {
  readonly #alarm = new Alarm(this.ctx.storage);
  #servicePromise: Promise<OpenService> | undefined;
  #hasAllKeys = false;
  #lastArrivalMs = 0;

  fetch(request: Request): Promise<Response> {
    return this.#handleRequest(request);
  }

  async register({ url, headers, body }: RegisterRequest, admission: RemoteAdmission): Promise<RegisterResponse> {
    const request = new Request(url, { method: "POST", headers, body: body as BodyInit });
    request.headers.set("content-length", `${body.length}`);
    const response = await this.#handleRequest(request, createRemoteAdmitter(admission));
    return { status: response.status, headers: [...response.headers], body: await response.arrayBuffer() };
  }

  alarm(): Promise<void> {
    return this.#alarm.runJobs(this.#openWithAllKeys());
  }

  async #handleRequest(request: Request, admit?: Admitter): Promise<Response> {
    const arrivalMs = Number(request.headers.get(ARRIVED_AT_HEADER));
    // An arrival time far in the future came from a wrong clock, and must not persist once that is corrected.
    const isStale = arrivalMs > 0 && this.#lastArrivalMs - arrivalMs > MAX_ARRIVAL_REORDER_MS;
    if (isStale || arrivalMs > this.#lastArrivalMs) this.#lastArrivalMs = arrivalMs;
    const isForOperator = new URL(request.url).pathname.startsWith(OPERATOR_PATH);
    const { app, operatorApp } = await (isForOperator ? this.#getService() : this.#openWithAllKeys()).catch(
      createStartupFailureApp,
    );
    return isForOperator && operatorApp ? operatorApp.fetch(request) : app.fetch(request, { admit });
  }

  /** Rejects while the secret lacks a service key. The operator's routes skip this, since they can replace the key. */
  async #openWithAllKeys(): Promise<OpenService> {
    const service = await this.#getService();
    if (!this.#hasAllKeys) await service.log.keyring.checkKeys(await service.log.reader.getPolicy());
    this.#hasAllKeys = true;
    return service;
  }

  /** Opens the service once. A failure is not cached, so the next request retries. */
  #getService(): Promise<OpenService> {
    this.#servicePromise ??= this.#openService().catch((error) => {
      this.#servicePromise = undefined;
      throw error;
    });
    return this.#servicePromise;
  }

  async #openService(): Promise<OpenService> {
    const { keys, confirmClock, acceptedLoss, operatorToken, pregenKey, ...settings } = await readSettings(this.env);
    const database = createDurableObjectDatabase(this.ctx.storage);
    const store = await SqlStore.open(database);
    if (!keys.genesis && !(await store.getLastCommit())) {
      throw new BeforehandError(
        "storage",
        `the Durable Object contains no log, and ${KEYS_SECRET} has no entry 0 to create one`,
      );
    }
    const headStorage = await HeadObjectStorage.open(this.env.HEAD, store, acceptedLoss, () =>
      revokeCredentialsAfterLoss(database),
    );
    // In production, Date.now() does not advance past an overdue timer, so it could date a commit before its statements
    // arrived, or miss an expiry. A dated head asserts only that the log was no larger at that time, so an early date
    // is safe.
    const getTimeMs = (): number => Math.max(Date.now(), this.#lastArrivalMs);
    const onCommit = (): void => this.#alarm.scheduleAlarm();
    const log = await Log.open({
      store,
      keys,
      allowMissingKeys: true,
      profiles: PROFILES,
      clock: getTimeMs,
      confirmClock,
      queue: QUEUE_LIMIT,
      onCommit,
      // performance.now() follows the wall clock here. An object stays in memory only while in use, so no uptime is
      // needed.
      uptime: () => 0,
      openHeadStorages: async () => [headStorage],
    }).catch(rethrowWithRecoveryHint);
    await log.syncHeadRecords();
    const getClientAddress = (c: Context): string => parseAddressHeader(c, "cf-connecting-ip") ?? "";
    const service = assembleService({
      ...settings,
      log,
      store,
      database,
      logger,
      uploadBytes: MAX_UPLOAD_BYTES,
      getClientAddress,
      getAdmitter: (c) => c.env.admit,
    });
    await service.cosignatureCollector.checkCheckpoints().catch(rethrowWithRecoveryHint);
    // A witness may have been added since the last commit.
    const witnesses = await service.cosignatureCollector.getStatus();
    if ((await log.indexer.getLag()) > 0 || witnesses.some(({ lag }) => lag > 0)) this.#alarm.scheduleAlarm();
    const { app, registry } =
      pregenKey || (await RegistryStore.find(database))
        ? await mountRegistry(service, {
            ...settings,
            database,
            loadVault: async () => new Vault(pregenKey ?? ""),
            getClientAddress,
            clock: getTimeMs,
            logger,
            onCommit,
          })
        : { ...service, registry: undefined };
    const operatorApp = operatorToken ? createOperatorApp(service, operatorToken, registry) : undefined;
    return { ...service, app, registry, operatorApp };
  }
}

function createStartupFailureApp(cause: unknown): Pick<OpenService, "app" | "operatorApp"> {
  const reason = cause instanceof BeforehandError ? getErrorMessage(cause) : "see the Worker's logs";
  const isKeyMissing = cause instanceof BeforehandError && cause.reason?.kind === "missing-service-key";
  const message = isKeyMissing
    ? `the service cannot start: ${reason}; to replace it, run \`beforehand policy replace-service-keys\` (see docs/keys.md)`
    : `the service cannot start: ${reason}`;
  const app = new Hono().all("*", () => {
    throw new BeforehandError("unavailable", message, { cause });
  });
  return { app: addErrorHandlers(app, createProblemLogger(logger)), operatorApp: undefined };
}
