import type { Context } from "hono";
import type * as v from "valibot";
import type { Rate } from "../../../../src/service/http/rate-limit.ts";
import {
  normalizeClientAddress,
  parseBearerToken,
  parseIntegerParameter,
} from "../../../../src/service/http/request.ts";
import { UploadLimiter } from "../../../../src/service/http/uploads.ts";
import { sha256Hex } from "../../format/canonical.ts";
import { type JsonRules, parseStrictJson } from "../../format/json.ts";
import {
  authenticate,
  findCredential,
  matchCredential,
  type RequestCredentials,
  requireCredential,
} from "../callers.ts";
import { createInvalidRequestError, createNotFoundError, RegistryHttpError } from "../errors.ts";
import type { Registry } from "../registry.ts";
import {
  type Caller,
  type Credential,
  getConfig,
  type RecordKind,
  type Records,
  SINGLETON_ID,
} from "../state/records.ts";
import type { Transaction } from "../state/transaction.ts";
import { createJsonResponse, parseRequest, rethrowAsInvalidRequest } from "./json.ts";
import { attachBodySchema } from "./operations.ts";
import { EVENT_FILTERS, PAGE_SIZE, type Page, RECORD_FILTERS, readPage } from "./pages.ts";
import { Throttle } from "./throttle.ts";

export interface RouteGuardOptions {
  /** Requests per second for each authenticated caller, and for each client address without a valid credential. */
  readonly rateLimit: Rate;
  /** With `all`, every route requires a credential. */
  readonly requireToken?: "writes" | "all" | undefined;
  getClientAddress(c: Context): string;
}

export type Handler = (c: Context) => Promise<Response>;
type Roles = readonly Caller["role"][];

/** An authenticated request. */
export interface AuthenticatedRequest<Body = unknown> {
  readonly caller: Credential;
  readonly licenseeId: string;
  readonly body: Body;
  param(name: string): string;
}

export const ANY_ROLE: Roles = ["provider", "account", "operator"];
/** The rate-limit cost of each page that a filtered list scans after the first. */
const REQUESTS_PER_SCANNED_PAGE = 10;
const MAX_BODY_BYTES = 64 * 1024;
/** An evidence bundle nests parts of a body more deeply, and must still be within `MAX_DEPTH`. */
const MAX_BODY_DEPTH = 32;
const JSON_TYPES = ["application/json"];
const BODY_HEADERS = ["content-type", "content-length", "transfer-encoding"];
const MAX_ID_HEADER_LENGTH = 200;
const UPLOAD_CAPACITY_BYTES = 16 * 1024 * 1024;

/** Wraps route handlers with authentication, rate limiting and body parsing. */
export class RouteGuard {
  readonly throttle: Throttle;
  readonly #registry: Registry;
  readonly #options: RouteGuardOptions;
  readonly #uploads: UploadLimiter;
  #isInitialized = false;

  constructor(registry: Registry, options: RouteGuardOptions) {
    this.#registry = registry;
    this.#options = options;
    this.throttle = new Throttle(options.rateLimit);
    this.#uploads = new UploadLimiter((c) => this.#getClientKey(c), UPLOAD_CAPACITY_BYTES);
  }

  /**
   * Returns a handler that needs no credential, subject to the rate limits.
   * @param isDecision Whether the registry signs and stores a response even for an anonymous caller.
   */
  handlePublic(
    handle: (c: Context, presented: RequestCredentials) => Promise<Response>,
    { isDecision = false } = {},
  ): Handler {
    return async (c) => {
      const presented = parseCredentials(c);
      await this.#enforceRateLimits(c, presented, isDecision);
      if (Math.max(presented.providerId.length, presented.licenseeId.length) > MAX_ID_HEADER_LENGTH) {
        throw createInvalidRequestError(
          `X-Provider-ID and X-Licensee-ID may have ${MAX_ID_HEADER_LENGTH} characters at most`,
        );
      }
      // PostgreSQL cannot store NUL, so it is rejected for every store.
      if (c.req.url.includes("%00")) throw createInvalidRequestError("the URL has a NUL character (%00)");
      this.#isInitialized ||= (await this.#registry.store.get("config", SINGLETON_ID)) !== undefined;
      if (!this.#isInitialized)
        throw createNotFoundError("there is no registry here; its operator must initialize one");
      if (this.#options.requireToken !== "all") return handle(c, presented);
      await requireCredential(this.#registry.store, presented);
      const response = await handle(c, presented);
      response.headers.set("cache-control", "private, no-store");
      return response;
    };
  }

  /** Returns a read-only handler for `roles`. It reads from the database, bypassing the record cache. */
  handleRead(roles: Roles, readResponse: (request: AuthenticatedRequest, c: Context) => Promise<object>): Handler {
    return this.handlePublic(async (c, presented) => {
      const caller = requireProviderId(await authenticate(this.#registry.store, presented, roles), presented);
      c.set("caller", caller);
      return createJsonResponse(await readResponse(createAuthenticatedRequest(c, caller, presented, undefined), c));
    });
  }

  /**
   * Returns a handler for `roles` that runs `applyChange` in a transaction, which also checks the credential.
   * @param options.prepare Reads immutable data before the transaction.
   */
  handleWrite<Body, Prepared = undefined>(
    roles: Roles,
    schema: v.GenericSchema<unknown, Body>,
    applyChange: (tx: Transaction, request: AuthenticatedRequest<Body>, prepared: Prepared) => Promise<object>,
    options: {
      status?: 201;
      rules?: JsonRules;
      prepare?: (request: AuthenticatedRequest<Body>) => Promise<Prepared>;
    } = {},
  ): Handler {
    const { store, sequencer } = this.#registry;
    const handler = this.handlePublic(async (c, presented) => {
      // Also authenticated before the transaction, so that an unauthenticated request's body is never read.
      const caller = requireProviderId(await authenticate(store, presented, roles), presented);
      return this.withBody(c, MAX_BODY_BYTES, options.rules, async (value) => {
        const request = createAuthenticatedRequest(c, caller, presented, parseRequest(value, schema));
        const prepared = (await options.prepare?.(request)) as Prepared;
        const result = await sequencer.run(async (tx) => {
          await authenticate(tx, presented, roles);
          return applyChange(tx, request, prepared);
        });
        return createJsonResponse(result, options.status);
      });
    });
    return attachBodySchema(schema, handler);
  }

  /** Parses the JSON body, of at most `maxBytes`, and passes it to `handle`. An absent body is `{}`. */
  withBody(
    c: Context,
    maxBytes: number,
    rules: JsonRules | undefined,
    handle: (value: unknown) => Promise<Response>,
  ): Promise<Response> {
    const isEmpty = c.req.header("content-length") === "0" || BODY_HEADERS.every((name) => !c.req.header(name));
    if (isEmpty || c.req.method === "DELETE") return handle({});
    const parseBody = (bytes: Uint8Array): unknown =>
      parseStrictJson(bytes, "the body", { rejectNul: true, maxDepth: MAX_BODY_DEPTH, ...rules });
    return this.#uploads.withBody(c, JSON_TYPES, maxBytes, (bytes) =>
      handle(bytes.length === 0 ? {} : rethrowAsInvalidRequest(() => parseBody(bytes))),
    );
  }

  /** Returns the caller of a public route whose response depends on it, or `undefined` without a valid credential. */
  async identifyCaller(presented: RequestCredentials): Promise<Credential | undefined> {
    const caller = await findCredential(this.#registry.store, presented);
    return caller && requireProviderId(caller, presented);
  }

  /** Returns one page of records, starting after the cursor `?after=`. */
  async listRecords<K extends RecordKind>(
    c: Context,
    kind: K,
    parent: string | null,
    toView: (record: Records[K]) => object = (record) => record,
  ): Promise<object> {
    const page = await readPage<Records[K], string>(
      c,
      RECORD_FILTERS[kind] ?? {},
      c.req.query("after") ?? "",
      (after) => this.#registry.store.list(kind, parent, after, PAGE_SIZE),
    );
    return this.#renderPage(c, page, toView);
  }

  /** Returns one page of a subject's audit events with their decisions, starting after the cursor `?after=`. */
  async listUsage(c: Context, subjectId: string): Promise<object> {
    const page = await readPage(c, EVENT_FILTERS, parseIntegerParameter(c, "after") ?? -1, async (after) => {
      const events = await this.#registry.store.listSubjectEvents(subjectId, after + 1, PAGE_SIZE);
      return events.map((stored) => [stored.index, stored] as const);
    });
    return this.#renderPage(c, page, ({ event, decision }) => ({ ...event, decision }));
  }

  #renderPage<Row>(c: Context, page: Page<Row, unknown>, toView: (row: Row) => object): object {
    this.throttle.chargeRead(c.get("caller"), (page.scannedPageCount - 1) * REQUESTS_PER_SCANNED_PAGE);
    return { items: page.rows.map((row) => toView(row)), next: page.next };
  }

  /** Applies the rate limits. The cache may be briefly stale, which is acceptable for rate limiting. */
  async #enforceRateLimits(c: Context, presented: RequestCredentials, isDecision: boolean): Promise<void> {
    const { sequencer, store } = this.#registry;
    const cached = sequencer.cache.peek("credential", presented.secretHash);
    const caller = cached ? matchCredential(cached, presented) : await findCredential(store, presented);
    // A decision is anonymous unless X-Provider-ID names the credential's provider.
    if (!caller || (isDecision && !presented.providerId))
      return this.throttle.admitAnonymous(this.#getClientKey(c), isDecision);
    const access = ["GET", "HEAD"].includes(c.req.method) ? "read" : "write";
    if (caller.role !== "provider" || access === "read") return this.throttle.admitCaller(caller, access);
    const { policy } = sequencer.cache.peek("config", SINGLETON_ID) ?? (await getConfig(store));
    this.throttle.admitProviderWrite(caller, policy.provider_rate_limit ?? 0);
  }

  #getClientKey(c: Context): string {
    return normalizeClientAddress(this.#options.getClientAddress(c));
  }
}

function parseCredentials(c: Context): RequestCredentials {
  const secret = parseBearerToken(c.req.header("authorization"));
  return {
    secretHash: secret ? sha256Hex(secret) : "",
    providerId: c.req.header("x-provider-id") ?? "",
    licenseeId: c.req.header("x-licensee-id") ?? "",
  };
}

/** §5.1. The error includes `provider_id`, which the holder of the credential is entitled to know. */
function requireProviderId(caller: Credential, { providerId }: RequestCredentials): Credential {
  if (caller.role !== "provider" || providerId !== "") return caller;
  const message = "a request with a provider's credential must have the header X-Provider-ID";
  throw new RegistryHttpError(401, "missing_provider_id", message, { provider_id: caller.id });
}

function createAuthenticatedRequest<Body>(
  c: Context,
  caller: Credential,
  { licenseeId }: RequestCredentials,
  body: Body,
): AuthenticatedRequest<Body> {
  return { caller, licenseeId, body, param: (name) => c.req.param(name) as string };
}
