import type { Context, MiddlewareHandler } from "hono";
import { auth as basicCredentials } from "hono/utils/basic-auth";
import { BeforehandError } from "../../util/errors.ts";
import { sleep } from "../../util/time.ts";
import { HEALTH_PATHS } from "./health-routes.ts";
import { type Rate, RateLimiter } from "./rate-limit.ts";
import { getReadCost } from "./read-cost.ts";
import { ReadScheduler } from "./read-scheduler.ts";
import { normalizeClientAddress, parseBearerToken } from "./request.ts";
import { NO_STORE } from "./response.ts";

interface TokenInfo {
  readonly name: string;
  readonly rateLimit: Rate | undefined;
}

export interface AccessOptions {
  /** Requests per second for each address, and for each token without its own limit. */
  readonly rateLimit: Rate;
  readonly tokens?: { find(secret: string): Promise<TokenInfo | undefined> } | undefined;
  /** Tokens with this prefix belong to another app at this address, and are treated as absent. */
  readonly ignoredTokenPrefix?: string | undefined;
  readonly requireToken?: "writes" | "all" | undefined;
  getClientAddress(c: Context): string;
}

/** Makes a browser prompt for the token as a password. Chromium reads only the first challenge of a header. */
export const BASIC_CHALLENGE = 'Basic realm="beforehand"';
/** The `WWW-Authenticate` header of a 401 response. */
export const CHALLENGE: string = `Bearer realm="beforehand", ${BASIC_CHALLENGE}`;

const TOKEN_VARIABLE = "tokenHolder";
const READ_METHODS = ["GET", "HEAD", "OPTIONS"];
/** Health checks and 429 responses are exempt from the rate limit, but are delayed above this rate per client. */
const EXEMPT_RESPONSES_PER_SECOND = 100;
const EXEMPT_RESPONSE_DELAY_MS = 500;

/** Bearer-token authentication and per-client rate limiting. A token never identifies a statement's issuer. */
export class AccessControl {
  readonly #options: AccessOptions;
  readonly #rateLimiter = new RateLimiter();
  readonly #exemptRateLimiter = new RateLimiter();
  readonly #readScheduler = new ReadScheduler();

  constructor(options: AccessOptions) {
    this.#options = options;
  }

  /** Returns the key under which a request is rate-limited: its token, or else its address. */
  getClientKey(c: Context): string {
    const token: TokenInfo | undefined = c.get(TOKEN_VARIABLE);
    return token ? `token ${token.name}` : normalizeClientAddress(this.#options.getClientAddress(c));
  }

  /** Charges the client for `requestCount` additional requests. */
  charge(c: Context, requestCount: number): void {
    const rate = this.#getRateLimit(c);
    if (rate !== "off") this.#rateLimiter.charge(this.getClientKey(c), rate, requestCount);
  }

  #getRateLimit(c: Context): Rate {
    return (c.get(TOKEN_VARIABLE) as TokenInfo | undefined)?.rateLimit ?? this.#options.rateLimit;
  }

  /**
   * Even cheap responses would saturate the event loop if a client could repeat them immediately on many connections.
   */
  async #delayIfFlooding(c: Context): Promise<void> {
    const client = this.getClientKey(c);
    if (this.#exemptRateLimiter.getDebtMs(client, EXEMPT_RESPONSES_PER_SECOND) > 0)
      await sleep(EXEMPT_RESPONSE_DELAY_MS);
    else this.#exemptRateLimiter.debit(client, EXEMPT_RESPONSES_PER_SECOND, 1);
  }

  /** Authenticates and rate-limits a request. */
  readonly middleware: MiddlewareHandler = async (c, next) => {
    const { tokens, requireToken, ignoredTokenPrefix } = this.#options;
    const authorization = c.req.header("authorization");
    const credentials =
      ignoredTokenPrefix && authorization?.startsWith(`Bearer ${ignoredTokenPrefix}`) ? undefined : authorization;
    const token = credentials === undefined ? undefined : await tokens?.find(parseSecret(credentials, c));
    if (token) c.set(TOKEN_VARIABLE, token);

    // Rate limiting precedes any 401, so that failed authentications count against their address.
    const isRead = READ_METHODS.includes(c.req.method);
    const isHealthCheck = isRead && HEALTH_PATHS.includes(c.req.path);
    const rate = this.#getRateLimit(c);
    if (rate !== "off") {
      try {
        if (isHealthCheck) await this.#delayIfFlooding(c);
        else this.#rateLimiter.admit(this.getClientKey(c), rate);
      } catch (error) {
        await this.#delayIfFlooding(c);
        throw error;
      }
    }

    if (!token) {
      if (credentials !== undefined) throw new BeforehandError("unauthorized", "the token is unknown or revoked");
      if (requireToken === "all" && (!isHealthCheck || c.req.path === "/healthz")) {
        if (!isHealthCheck) throw new BeforehandError("unauthorized", "this service requires a token");
        return c.json({ status: "ok" }, 200, { ...NO_STORE, "www-authenticate": CHALLENGE });
      }
      if (requireToken && !isRead) {
        throw new BeforehandError("unauthorized", "this service requires a token to register");
      }
    }
    if (rate === "off" || !isRead || isHealthCheck) await next();
    else await this.#readScheduler.runRead(this.getClientKey(c), rate, () => next().then(() => getReadCost(c)));
    if (requireToken === "all") c.header("cache-control", "private, no-store");
    return undefined;
  };
}

/** Returns the bearer token, or the Basic password (RFC 7617) with any user name. */
function parseSecret(credentials: string, c: Context): string {
  return parseBearerToken(credentials) ?? basicCredentials(c.req.raw)?.password ?? "";
}
