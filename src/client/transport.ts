import { parseProblemDetail } from "../core/scitt/scrapi.ts";
import { readAtMost } from "../util/bytes.ts";
import { BeforehandError, type ErrorCode, getErrorMessage } from "../util/errors.ts";
import { escapeControlCharacters, quote } from "../util/text.ts";
import { sleep } from "../util/time.ts";

export interface TransportOptions {
  readonly fetch?: ((url: string, init: RequestInit) => Response | Promise<Response>) | undefined;
  /**
   * A bearer token, or a function that returns one. It is sent only to the service's origin: redirects are not
   * followed.
   */
  readonly token?: string | (() => Promise<string>) | undefined;
  /** The timeout of one request. Default: one minute. */
  readonly timeoutMs?: number | undefined;
  /** Cancels every request. */
  readonly signal?: AbortSignal | undefined;
  /** The total time to keep retrying or polling when the service asks for it. Default: two minutes. */
  readonly retryTimeoutMs?: number | undefined;
  /** Extracts the message from an error response, for a service that does not use concise problem details. */
  readonly parseErrorMessage?: ((response: HttpResponse) => string | undefined) | undefined;
  /** Called before each retry delay. */
  readonly onWait?: ((seconds: number, reason: string) => void) | undefined;
}

export interface HttpResponse {
  readonly status: number;
  readonly headers: Headers;
  readonly body: Uint8Array;
}

const MAX_RESPONSE_BYTES = 16 * 1024 * 1024;
const DEFAULT_TIMEOUT_MS = 60_000;
const DEFAULT_RETRY_TIMEOUT_MS = 120_000;

/** Matches a loopback host and optional port, as written in a URL or a Host header. */
export const LOOPBACK_HOST: RegExp = /^(localhost|127(\.\d+){3}|\[::1\])(:\d+)?$/i;

export function isLoopbackUrl(url: string): boolean {
  return LOOPBACK_HOST.test(new URL(url).host);
}

/** Returns the canonical form of a service URL, under which it is pinned. Throws `usage` if `text` is invalid. */
export function normalizeServiceUrl(text: string): string {
  const url = URL.parse(text);
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    const description = url?.password ? "a URL with a password" : quote(text);
    throw new BeforehandError("usage", `${description} is not a valid service URL, such as https://log.example`);
  }
  if (url.protocol === "http:" && !isLoopbackUrl(text)) {
    throw new BeforehandError("usage", `${url.origin} is not a loopback host, so its URL must use https`);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

/** Sends a request, retries when the service asks for it, and throws on any other 4xx or 5xx. Follows no redirect. */
export async function sendWithRetry(url: string, init: RequestInit, options: TransportOptions): Promise<HttpResponse> {
  const waitForRetry = createRetryWaiter(options);
  const token = typeof options.token === "function" ? await options.token() : options.token;
  const request = token === undefined ? init : addBearerToken(init, token);
  for (;;) {
    const response = await sendOnce(url, request, options);
    const { status, headers, body } = response;
    if (status < 400) return response;
    const problem = options.parseErrorMessage?.(response) ?? parseProblemDetail(body) ?? "no explanation";
    const detail = escapeControlCharacters((token ? problem.replaceAll(token, "[the token]") : problem).slice(0, 2000));
    const error = new BeforehandError(mapStatusToErrorCode(status), `the service responded with ${status}: ${detail}`);
    if (status !== 429 && !([408, 503].includes(status) && headers.has("retry-after"))) throw error;
    await waitForRetry(response, error);
  }
}

function addBearerToken(init: RequestInit, token: string): RequestInit {
  // RFC 6750 §2.1. `fetch` rejects some invalid tokens itself, but its error message would contain the token.
  if (!/^[\w.~+/-]+=*$/.test(token)) {
    throw new BeforehandError("usage", "the token is empty, or has a character that no bearer token has");
  }
  const headers = new Headers(init.headers);
  headers.set("authorization", `Bearer ${token}`);
  return { ...init, headers };
}

/**
 * Returns a function that sleeps for a response's Retry-After, or throws `timeoutError` if that exceeds the retry
 * timeout.
 */
export function createRetryWaiter(
  options: TransportOptions,
): (response: HttpResponse, timeoutError: BeforehandError) => Promise<void> {
  const deadline = Date.now() + (options.retryTimeoutMs ?? DEFAULT_RETRY_TIMEOUT_MS);
  return async ({ headers }, timeoutError) => {
    // RFC 9110 §10.2.3: seconds, or an HTTP-date, which `Date.parse` reads and Temporal does not.
    const retryAfter = headers.get("retry-after") ?? "";
    const milliseconds = Math.max(
      100,
      (/^\d+$/.test(retryAfter) ? 1000 * Number(retryAfter) : Date.parse(retryAfter) - Date.now()) || 500,
    );
    if (Date.now() + milliseconds > deadline) throw timeoutError;
    options.onWait?.(milliseconds / 1000, timeoutError.message);
    await sleep(milliseconds);
  };
}

/** Sends one request and reads the whole response, whatever its status. Follows no redirect. */
export async function sendOnce(
  url: string,
  init: RequestInit,
  {
    fetch = globalThis.fetch,
    timeoutMs = DEFAULT_TIMEOUT_MS,
    signal,
  }: Pick<TransportOptions, "fetch" | "timeoutMs" | "signal">,
  maxBytes: number = MAX_RESPONSE_BYTES,
): Promise<HttpResponse> {
  try {
    const timeout = AbortSignal.timeout(timeoutMs);
    const response = await fetch(url, {
      ...init,
      redirect: "manual",
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    const body = await readAtMost(response.body, maxBytes);
    if (!body) throw new Error(`its response exceeds ${maxBytes} bytes`);
    return { status: response.status, headers: response.headers, body };
  } catch (cause) {
    // If a host name has several addresses, Node's socket error has a `code` and no message.
    const socketError = (cause as { cause?: { code?: string } }).cause;
    const detail = getErrorMessage(socketError ?? cause) || socketError?.code || getErrorMessage(cause);
    throw new BeforehandError(
      "unavailable",
      `no response from ${new URL(url).origin}: ${escapeControlCharacters(detail)}`,
      {
        cause,
        reason: socketError?.code === "ECONNREFUSED" ? { kind: "connection-refused" } : undefined,
      },
    );
  }
}

export function mapStatusToErrorCode(status: number): ErrorCode {
  if (status >= 500) return "unavailable";
  if (status === 401) return "unauthorized";
  return status === 404 ? "not-found" : status === 429 ? "rate-limited" : "rejected";
}
