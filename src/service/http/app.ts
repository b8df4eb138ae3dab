import { type Context, Hono } from "hono";
import { splitSequence } from "../../core/cose/cbor.ts";
import type { BulkReader } from "../../core/scitt/bulk.ts";
import { encodeProblem, MAX_BATCH_BYTES, MAX_BATCH_STATEMENTS, MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { MAX_STATEMENT_BYTES } from "../../core/scitt/statement.ts";
import { joinBytes } from "../../util/bytes.ts";
import { BeforehandError, unwrapSingleResult } from "../../util/errors.ts";
import type { Admitter } from "../log/admission.ts";
import type { Log } from "../log/log.ts";
import type { Tlog } from "../log/tlog.ts";
import { AccessControl, type AccessOptions } from "./access.ts";
import { addBulkRoutes } from "./bulk-routes.ts";
import { addHealthRoutes } from "./health-routes.ts";
import { createOpenApiDocument, OPERATIONS } from "./openapi.ts";
import { addErrorHandlers, type OnProblem, type PageRoutes } from "./problems.ts";
import { addReadRoutes } from "./read-routes.ts";
import { createResponse, negotiateCoseType } from "./response.ts";
import { addTlogRoutes } from "./tlog-routes.ts";
import { UploadLimiter } from "./uploads.ts";

export interface AppOptions extends AccessOptions {
  readonly log: Log;
  /** Serves checkpoints and tiles. Without it, those routes are absent. */
  readonly tlog?: Tlog | undefined;
  /** Serves auditors and monitors. Without it, the bulk routes are absent. */
  readonly bulk?: BulkReader | undefined;
  readonly pages?: PageRoutes | undefined;
  /** The service's public URL. Defaults to the origin of each request. */
  readonly url?: string | undefined;
  /** The maximum total size of large request bodies in memory. Defaults to 256 MiB. */
  readonly uploadBytes?: number | undefined;
  readonly metrics?:
    | {
        /** Returns the response of `GET /metrics`. */
        renderMetrics(): Promise<Response>;
        /** Starts timing a registration, and returns the function to call when its statements have outcomes. */
        startRegistrationTimer(statementCount: number): () => void;
      }
    | undefined;
  /** Returns the admitter for this request, if it is not the log's own. */
  getAdmitter?(c: Context): Admitter | undefined;
  /** Called for every request that gets an error response. */
  readonly onProblem?: OnProblem | undefined;
}

/** A registration counts as one request per `STATEMENTS_PER_REQUEST` or per `BYTES_PER_REQUEST`, whichever is more. */
const STATEMENTS_PER_REQUEST = 10;
const BYTES_PER_REQUEST = 8 * 1024;

/**
 * Creates the HTTP app of a Transparency Service.
 * @param options The log to serve, its access rules and the optional route groups.
 * @returns A Hono app. It converts errors to problem details responses instead of throwing.
 * @example const response = await createApp({ log, rateLimit: "off", getClientAddress }).request("/healthz");
 */
export function createApp(options: AppOptions): Hono {
  const { log, tlog, url, metrics, onProblem } = options;
  const access = new AccessControl(options);
  const app: Hono = new Hono().use(access.middleware);
  const uploads = new UploadLimiter((c) => access.getClientKey(c), options.uploadBytes);
  const registerStatements = (c: Context, statements: readonly Uint8Array[]): ReturnType<Log["registerAll"]> => {
    const byteCount = statements.reduce((sum, { length }) => sum + length, 0);
    const requestCount = Math.ceil(Math.max(statements.length / STATEMENTS_PER_REQUEST, byteCount / BYTES_PER_REQUEST));
    if (requestCount > 1) access.charge(c, requestCount - 1);
    const outcomes = log.registerAll(statements, options.getAdmitter?.(c));
    const stopTimer = metrics?.startRegistrationTimer(statements.length);
    if (stopTimer) outcomes.then(stopTimer, stopTimer);
    return outcomes;
  };
  addHealthRoutes(app, log);
  if (metrics) app.get("/metrics", metrics.renderMetrics);
  app.get("/openapi.json", (c) => c.json(createOpenApiDocument(OPERATIONS, app.routes)));

  app.post("/entries", (c) =>
    uploads.withBody(c, [MEDIA_TYPE.cose, MEDIA_TYPE.statement], MAX_STATEMENT_BYTES, async (statement) => {
      const { index, receipt } = unwrapSingleResult(throwIfRetryable(await registerStatements(c, [statement])));
      const location = `${url ?? c.req.url.slice(0, c.req.url.indexOf("/", "https://".length))}/entries/${index}`;
      return createResponse(receipt, negotiateCoseType(c, MEDIA_TYPE.receipt), { location }, 201);
    }),
  );

  app.post("/entries/batch", (c) =>
    uploads.withBody(c, [MEDIA_TYPE.sequence], MAX_BATCH_BYTES, async (body) => {
      const statements = splitSequence(body, "the batch", MAX_BATCH_STATEMENTS + 1);
      if (statements.length > MAX_BATCH_STATEMENTS) {
        throw new BeforehandError(
          "too-large",
          `the batch is too large, expected ${MAX_BATCH_STATEMENTS} statements at most`,
        );
      }
      const outcomes = throwIfRetryable(await registerStatements(c, statements));
      const items = outcomes.map((outcome) =>
        outcome instanceof BeforehandError ? encodeProblem(outcome) : outcome.receipt,
      );
      return createResponse(joinBytes(items), MEDIA_TYPE.sequence);
    }),
  );

  addReadRoutes(app, log);
  if (tlog) addTlogRoutes(app, tlog);
  if (options.bulk) addBulkRoutes(app, log, options.bulk);

  if (options.pages) app.route("/", options.pages.app);

  return addErrorHandlers(app, onProblem, options.pages);
}

/** Fails the whole request with 503 if any outcome is retryable, since resubmitting any statement is safe. */
function throwIfRetryable<Outcome>(outcomes: Outcome[]): Outcome[] {
  for (const outcome of outcomes) {
    if (!(outcome instanceof BeforehandError && outcome.retryAfter)) continue;
    throw new BeforehandError("unavailable", outcome.message, { retryAfter: outcome.retryAfter });
  }
  return outcomes;
}
