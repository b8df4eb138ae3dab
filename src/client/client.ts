import * as v from "valibot";
import { decodeCbor, splitSequence } from "../core/cose/cbor.ts";
import { decodeCoseKeySet } from "../core/cose/key.ts";
import type { PublicKey } from "../core/crypto/keys.ts";
import type { DatedHead } from "../core/scitt/head.ts";
import { type History, type PageSource, verifyHistory } from "../core/scitt/history.ts";
import type { HistoryScope } from "../core/scitt/history-page.ts";
import { getReceiptPosition } from "../core/scitt/policy-chain.ts";
import { MEDIA_TYPE, parseProblemDetail } from "../core/scitt/scrapi.ts";
import { parseStatement } from "../core/scitt/statement.ts";
import type { Trust } from "../core/scitt/trust.ts";
import { describeFutureTime, isFutureTime, MAX_CLOCK_SKEW_MS } from "../core/scitt/validity.ts";
import { joinBytes } from "../util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../util/errors.ts";
import { parseJson } from "../util/schemas.ts";
import { escapeControlCharacters, formatRfc3339, quote } from "../util/text.ts";
import {
  createRetryWaiter,
  type HttpResponse,
  normalizeServiceUrl,
  sendWithRetry,
  type TransportOptions,
} from "./transport.ts";

export const DEFAULT_SERVICE = "http://127.0.0.1:8080";

/** A fetched history's timestamp is not current: the response was replayed, or one of the two clocks is wrong. */
export class StaleHistoryError extends InconclusiveError {}

/** A fetched history is dated in the future. Its entries are proved, but it may have been signed at any earlier time. */
export class FutureHistoryError extends StaleHistoryError {
  readonly history: History;

  constructor(message: string, history: History) {
    super("bad-proof", message);
    this.history = history;
  }
}

export interface Health {
  readonly fingerprint: string;
  readonly size: number;
  readonly time: Date;
}

export interface PolicyQuery {
  readonly iss?: string | undefined;
  readonly topic?: string | undefined;
}

const healthSchema = v.object({
  fingerprint: v.string(),
  size: v.number(),
  time: v.pipe(v.string(), v.toDate()),
});

/**
 * An HTTP client for a Transparency Service. Only `history` verifies its response; `Connection` verifies every one.
 * @example const receipt = await new Client("https://log.example").register(statement.bytes);
 */
export class Client {
  readonly url: string;
  readonly #options: TransportOptions;

  /**
   * @param url The service's base URL.
   * @param options Authentication, timeouts and retries.
   * @throws BeforehandError `usage` if `url` is invalid, or uses http for a host other than loopback.
   */
  constructor(url: string = DEFAULT_SERVICE, options: TransportOptions = {}) {
    this.url = normalizeServiceUrl(url);
    this.#options = options;
  }

  /**
   * Registers the encoded `statement` with any RFC 10103 service, and polls until its receipt is ready.
   * @returns The receipt, unverified.
   * @throws BeforehandError if the service rejects the statement, is unreachable, or exceeds the retry timeout.
   */
  async register(statement: Uint8Array): Promise<Uint8Array> {
    const waitForRetry = createRetryWaiter(this.#options);
    const entries = `${this.url}/entries`;
    let location = entries;
    let response = await this.#post(location, MEDIA_TYPE.cose, statement);
    // Drafts of the RFC used 302 and 303 for a pending registration.
    while ([202, 204, 302, 303].includes(response.status)) {
      if (location === entries && !response.headers.has("location")) {
        throw new BeforehandError(
          "unavailable",
          `the service responded with ${response.status} with no Location to poll`,
        );
      }
      const next = URL.parse(response.headers.get("location") ?? "", location);
      if (next?.origin !== new URL(this.url).origin) {
        throw new BeforehandError(
          "unavailable",
          `the service redirects to another host for the receipt: ${quote(next?.href)}`,
        );
      }
      location = next.href;
      await waitForRetry(
        response,
        new BeforehandError("unavailable", `the registration is still pending at ${location}`),
      );
      response = await sendWithRetry(location, { headers: { accept: MEDIA_TYPE.cose } }, this.#options);
    }
    return getSuccessBody(response);
  }

  /**
   * Registers the encoded `statements` in one request.
   * @returns For each statement in order, its unverified receipt or the error that rejected it.
   * @throws BeforehandError if the request as a whole fails.
   */
  async registerBatch(statements: readonly Uint8Array[]): Promise<(Uint8Array | BeforehandError)[]> {
    const response = await this.#post(`${this.url}/entries/batch`, MEDIA_TYPE.sequence, joinBytes(statements));
    const items = splitSequence(getSuccessBody(response), "the service's response");
    if (items.length !== statements.length) {
      throw new BeforehandError(
        "unavailable",
        `the service returned ${items.length} outcomes for ${statements.length} statements`,
      );
    }
    return items.map((item) => {
      const problem = parseProblemDetail(item);
      return problem === undefined ? item : new BeforehandError("rejected", escapeControlCharacters(problem));
    });
  }

  /**
   * Returns the unverified receipt of entry `id`.
   * @throws BeforehandError `not-found` if there is no such entry, or another code if the request fails.
   */
  getReceipt(id: string): Promise<Uint8Array> {
    return this.get(`/entries/${encodeURIComponent(id)}`, MEDIA_TYPE.cose);
  }

  /**
   * Returns the unverified Transparent Statement of entry `id`.
   * @throws BeforehandError `not-found` if there is no such entry, or another code if the request fails.
   */
  getTransparentStatement(id: string): Promise<Uint8Array> {
    return this.get(`/entries/${encodeURIComponent(id)}/statement`, MEDIA_TYPE.cose);
  }

  /**
   * Fetches the history of `scope`, and verifies against `trust` that it is complete and current. A replayed response
   * would omit every later entry.
   * @returns The verified history.
   * @throws StaleHistoryError if its timestamp is not current; BeforehandError if a request or a proof fails.
   */
  async getHistory(scope: HistoryScope, trust: Trust): Promise<History> {
    const requestTime = Date.now();
    const history = await verifyHistory(scope, this.createHistoryPageSource(scope), trust);
    const [futureNote] = describeFutureTime("the history", history.head.time);
    if (futureNote) throw new FutureHistoryError(futureNote, history);
    const staleness = getStalenessReason(history.head, requestTime);
    if (staleness) throw new StaleHistoryError("bad-proof", `the history ${staleness}`);
    return { ...history, current: true };
  }

  /** Returns a function that fetches the unverified history pages of issuer `iss` and, if set, subject `sub`. */
  createHistoryPageSource({ iss, sub }: HistoryScope): PageSource {
    return (cursor) => this.get("/history", MEDIA_TYPE.cbor, { iss, sub, ...cursor });
  }

  /**
   * Returns the unverified consistency receipt from tree size `from` to `to` (default: the current size).
   * @throws BeforehandError if the request fails.
   */
  getConsistencyReceipt(from: number, to?: number): Promise<Uint8Array> {
    return this.get("/consistency", MEDIA_TYPE.cose, { from, to });
  }

  /**
   * Returns, unverified, entry 0, the changes to the service's keys, and the changes for `iss` or `topic`.
   * @throws BeforehandError if the request fails.
   */
  async getPolicyStatements({ iss, topic }: PolicyQuery = {}): Promise<Uint8Array[]> {
    return splitSequence(await this.get("/policy", MEDIA_TYPE.sequence, { iss, topic }), "the service's policy");
  }

  /**
   * Returns every policy statement in log order, unverified.
   * @throws BeforehandError if a request fails or the pages are out of order.
   */
  async getPolicyChanges(): Promise<Uint8Array[]> {
    const statements: Uint8Array[] = [];
    for (let from = 0; ;) {
      const page = splitSequence(await this.get("/policy/changes", MEDIA_TYPE.sequence, { from }), "the policy");
      const last = page.at(-1);
      if (!last) return statements;
      const { index } = getReceiptPosition(parseStatement(last));
      if (index < from)
        throw new BeforehandError(
          "bad-proof",
          `the service's policy statements are not in log order: the page from index ${from} ends at index ${index}`,
        );
      statements.push(...page);
      from = index + 1;
    }
  }

  /**
   * Returns the receipt keys that an RFC 10103 service publishes, omitting unsupported key types.
   * @throws BeforehandError if the request fails or the key set is malformed.
   */
  async getReceiptKeys(): Promise<PublicKey[]> {
    const keys = decodeCbor(await this.get("/.well-known/scitt-keys", MEDIA_TYPE.cbor), "the service's key set");
    return decodeCoseKeySet(keys);
  }

  /**
   * Returns the fingerprint, tree size and time that the service reports, unverified.
   * @throws BeforehandError `unauthorized` if the service requires a token, or another code if the request fails.
   */
  async getHealth(): Promise<Health> {
    const response = await sendWithRetry(
      `${this.url}/healthz`,
      { headers: { accept: "application/json" } },
      this.#options,
    );
    // Without a token, a private service reports only that it is running.
    if (response.headers.has("www-authenticate"))
      throw new BeforehandError("unauthorized", "this service needs a token");
    return parseJson(getSuccessBody(response), healthSchema, "the service's health", "unavailable");
  }

  /**
   * Sends a GET request for `path` with the `accept` media type and the defined members of `query`.
   * @returns The response body, unverified.
   * @throws BeforehandError unless the status is 200 or 201.
   */
  async get(
    path: string,
    accept: string,
    query: Record<string, string | number | undefined> = {},
  ): Promise<Uint8Array> {
    const url = new URL(this.url + path);
    for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, `${value}`);
    return getSuccessBody(await sendWithRetry(url.href, { headers: { accept } }, this.#options));
  }

  #post(url: string, type: string, body: Uint8Array): Promise<HttpResponse> {
    const headers = { "content-type": type, accept: type };
    return sendWithRetry(url, { method: "POST", headers, body: body as BodyInit }, this.#options);
  }
}

/** Returns why a head is not current for a request sent at `requestTime` (epoch milliseconds), or `undefined`. */
export function getStalenessReason({ time }: DatedHead, requestTime: number): string | undefined {
  if (requestTime - MAX_CLOCK_SKEW_MS <= time.getTime() && !isFutureTime(time)) return undefined;
  return `is dated ${formatRfc3339(time)}, but the local clock reads ${formatRfc3339(new Date())}: it is stale, or a clock is wrong`;
}

function getSuccessBody({ status, headers, body }: HttpResponse): Uint8Array {
  if (status === 200 || status === 201) return body;
  const redirect = headers.has("location") ? `, pointing to ${quote(headers.get("location"))}` : "";
  throw new BeforehandError("unavailable", `the service responded with ${status}${redirect}`);
}
