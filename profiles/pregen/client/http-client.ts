import * as v from "valibot";
import {
  type HttpResponse,
  mapStatusToErrorCode,
  normalizeServiceUrl,
  sendOnce,
  type TransportOptions,
} from "../../../src/client/transport.ts";
import { MEDIA_TYPE, parseProblemDetail } from "../../../src/core/scitt/scrapi.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { parseWithSchema } from "../../../src/util/schemas.ts";
import { escapeControlCharacters } from "../../../src/util/text.ts";
import { sleep } from "../../../src/util/time.ts";
import type { JsonObject } from "../format/canonical.ts";
import { DECISION_V1 } from "../format/decision.ts";
import { idSchema } from "../format/fields.ts";
import { parseStrictJson } from "../format/json.ts";
import { jsonObjectSchema } from "../format/schema.ts";

export interface RegistryHttpClientOptions extends Pick<TransportOptions, "fetch" | "timeoutMs"> {
  /** The registry's base URL. It must use HTTPS unless its host is a loopback address. */
  readonly url: string;
  /** The bearer token of an operator, an account or a provider. Public routes need none. */
  readonly token?: string | undefined;
  /** Sent as X-Provider-ID. If it is omitted for a provider's token, the client learns it from the registry. */
  readonly providerId?: string | undefined;
  /** Defaults to 16 MiB. */
  readonly maxResponseBytes?: number | undefined;
}

export interface RequestOptions {
  /** Sent as JSON. */
  readonly body?: object | undefined;
  /** Sent as X-Licensee-ID. */
  readonly licenseeId?: string | undefined;
  /** Enables retries. It is off by default, because a request whose response is lost may have been committed. */
  readonly isIdempotent?: boolean | undefined;
}

const RETRY_DELAYS_MS = [200, 400];
const MAX_DETAIL_LENGTH = 2000;

const errorBodySchema = v.pipe(v.string(), v.parseJson(), v.looseObject({ detail: v.unknown() }));
const structuredDetailSchema = v.object({ error_description: v.string() });
const providerChallengeSchema = v.object({ error: v.literal("missing_provider_id"), provider_id: idSchema });

/** Thrown for a response whose status is not 2xx. */
export class RegistryError extends BeforehandError {
  readonly status: number;
  /** The JSON error body, or `undefined` if the response has none. */
  readonly body: unknown;

  /** @param token Redacted from `message` and `body`, in case the server echoes it. */
  constructor({ status, headers, body: bytes }: HttpResponse, token: string | undefined) {
    const redactToken = (text: string): string => (token ? text.replaceAll(token, "[the token]") : text);
    const parsed = v.safeParse(errorBodySchema, redactToken(new TextDecoder().decode(bytes)));
    const body = parsed.success ? parsed.output : undefined;
    // A service without a registry routes the request to its log, whose errors have another media type.
    const hasNoRegistry = status === 404 && headers.get("content-type") === MEDIA_TYPE.problem;
    const detail = hasNoRegistry
      ? "this service has no registry"
      : redactToken(formatDetail(body?.detail) ?? parseProblemDetail(bytes) ?? "no explanation");
    super(
      mapStatusToErrorCode(status),
      `the registry responded with ${status}: ${escapeControlCharacters(detail.slice(0, MAX_DETAIL_LENGTH))}`,
      {
        retryAfter: Number(headers.get("retry-after")) || undefined,
        reason: hasNoRegistry ? { kind: "registry-missing" } : undefined,
      },
    );
    this.status = status;
    this.body = body;
  }
}

/** The HTTP client of a registry (§5.1), for any role. It follows no redirect, so the token reaches one origin only. */
export class RegistryHttpClient {
  /** The normalized base URL. */
  readonly url: string;
  readonly #options: RegistryHttpClientOptions;

  /** @throws BeforehandError `usage` if `url`, `token` or `providerId` is invalid. */
  constructor(options: RegistryHttpClientOptions) {
    this.url = normalizeServiceUrl(options.url);
    if (options.providerId !== undefined) validateHeaderValue("providerId", options.providerId);
    if (options.token !== undefined) validateHeaderValue("token", options.token);
    this.#options = options;
  }

  /** Returns a client of the same registry that authenticates with `token`. Throws as the constructor does. */
  withToken(token: string): RegistryHttpClient {
    return new RegistryHttpClient({ ...this.#options, token, providerId: undefined });
  }

  /**
   * Sends a request, and returns the JSON object in its response.
   * @param path The path and query, relative to `url`.
   * @throws RegistryError if the status is not 2xx.
   * @throws BeforehandError `unavailable` if there is no response, or `malformed` if its body is not a JSON object.
   */
  async sendRequest(method: string, path: string, options: RequestOptions = {}): Promise<JsonObject> {
    for (const delayMs of options.isIdempotent ? RETRY_DELAYS_MS : []) {
      try {
        return await this.#sendOnce(method, path, options, this.#options.providerId);
      } catch (error) {
        if (!(error instanceof BeforehandError && error.code === "unavailable")) throw error;
        await sleep(delayMs);
      }
    }
    return this.#sendOnce(method, path, options, this.#options.providerId);
  }

  async #sendOnce(method: string, path: string, options: RequestOptions, providerId?: string): Promise<JsonObject> {
    const { token, fetch, timeoutMs, maxResponseBytes } = this.#options;
    const { body, licenseeId } = options;
    if (licenseeId) validateHeaderValue("licensee_id", licenseeId);
    const headers = {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body && { "content-type": "application/json" }),
      ...(providerId && { "x-provider-id": providerId }),
      ...(licenseeId && { "x-licensee-id": licenseeId }),
      ...(path === "/v1/verify" && { "x-prampta-expected-schema-version": DECISION_V1 }),
    };
    const request = { method, headers, ...(body && { body: JSON.stringify(body) }) };
    const response = await sendOnce(this.url + path, request, { fetch, timeoutMs }, maxResponseBytes);
    if (200 <= response.status && response.status < 300) {
      const label = "the registry's response";
      return parseWithSchema(parseStrictJson(response.body, label), jsonObjectSchema, label, "malformed");
    }
    const error = new RegistryError(response, token);
    // This 401 changes nothing and names the token's provider, so the request is always safe to repeat.
    if (!providerId && error.status === 401 && v.is(providerChallengeSchema, error.body)) {
      return this.#sendOnce(method, path, options, error.body.provider_id);
    }
    throw error;
  }
}

function formatDetail(detail: unknown): string | undefined {
  if (v.is(structuredDetailSchema, detail)) return detail.error_description;
  return typeof detail === "string" ? detail : JSON.stringify(detail);
}

/** `fetch` would trim some values, and reject others with an error that quotes them. */
function validateHeaderValue(name: string, value: unknown): void {
  if (typeof value === "string" && /^[!-~]([ -~]*[!-~])?$/.test(value)) return;
  throw new BeforehandError("usage", `${name} must be printable ASCII, not empty, with no space at either end`);
}
