// By default, verification fetches current state from the evidence's service, and falls back to offline on an outage.

import type { History } from "../core/scitt/history.ts";
import type { Statement } from "../core/scitt/statement.ts";
import type { Trust, TrustedService } from "../core/scitt/trust.ts";
import { verifyStatement } from "../core/scitt/verify-statement.ts";
import { BeforehandError, ERRORS, EXIT, toBeforehandError } from "../util/errors.ts";
import { Client, DEFAULT_SERVICE, StaleHistoryError } from "./client.ts";
import { Connection } from "./connection.ts";
import type { TransportOptions } from "./transport.ts";

/** Timeouts when the service is optional. They apply per request, so a long history does not exceed them. */
const OPTIONAL_SERVICE_TIMEOUTS: TransportOptions = { timeoutMs: 3000, retryTimeoutMs: 3000 };

export interface NetworkOptions {
  readonly trust: Trust;
  /** The service to query. An outage is then an error. */
  readonly connection?: Connection | undefined;
  /** Makes an outage an error. */
  readonly online?: boolean | undefined;
  /** Opens no socket. */
  readonly offline?: boolean | undefined;
  /** A URL to try besides those in `trust`. With `online`, the only one. */
  readonly service?: string | undefined;
  /** Creates the client for a URL, for example to add a token. */
  readonly createClient?: ((url: string, options: TransportOptions) => Client) | undefined;
}

/** Where a verification gets the service's current state. */
export interface Network {
  /** Absent when verifying offline. */
  readonly connection?: Connection | undefined;
  /** Why the service that was tried could not be used. */
  readonly outage?: string | undefined;
  /** Whether an outage is an error. */
  readonly isRequired: boolean;
}

/**
 * Calls `verify` with a connection to the service that `evidence` is from, if `options` has a URL for it. Unless
 * the service is required, an outage makes it call `verify` again with no connection.
 * @throws BeforehandError if a required service is unreachable, or if the service's response is provably wrong.
 */
export async function verifyWithNetwork<Result>(
  evidence: Statement | History | undefined,
  options: NetworkOptions,
  verify: (network: Network) => Promise<Result>,
): Promise<Result> {
  const { connection, online, offline, trust } = options;
  if (offline && (online || connection))
    throw new BeforehandError("usage", 'option "offline" cannot be combined with "online" or "connection"');
  if (offline) return verify({ isRequired: false });
  if (connection) return verify({ connection, isRequired: true });

  const service = evidence && ("service" in evidence ? evidence.service : await findService(evidence, trust));
  if (online) {
    const urls = options.service === undefined ? (service?.urls ?? []) : [options.service];
    return verify({
      connection: await connectToFirst(urls.length > 0 ? urls : [DEFAULT_SERVICE], options),
      isRequired: true,
    });
  }
  const urls = service ? listUrls(service, options) : [];
  if (urls.length === 0) return verify({ isRequired: false });
  const opened = await connectToFirst(urls, options, service?.fingerprint).catch(toBeforehandError);
  const result =
    opened instanceof BeforehandError
      ? opened
      : await verify({ connection: opened, isRequired: false }).catch(toOutageError);
  return result instanceof BeforehandError ? verify({ outage: result.message, isRequired: false }) : result;
}

/** Returns `error` if it means only that the service returned no usable response; rethrows any other value. */
export function toOutageError(error: unknown): BeforehandError {
  const failure = toBeforehandError(error);
  if (failure instanceof StaleHistoryError || ERRORS[failure.code].exit === EXIT.error) return failure;
  throw failure;
}

/**
 * Returns a trusted service whose receipt `statement` carries, preferring one that has a URL. One without a fingerprint
 * is foreign, and has no history.
 */
async function findService(statement: Statement, trust: Trust): Promise<TrustedService | undefined> {
  for (const hasUrl of [true, false]) {
    const services = trust.services.filter(({ fingerprint, urls }) => fingerprint && urls.length > 0 === hasUrl);
    if (services.length === 0) continue;
    const inclusion = await verifyStatement(statement, { ...trust, services }).catch(toBeforehandError);
    if (!(inclusion instanceof BeforehandError)) return inclusion.service;
  }
  return undefined;
}

function listUrls({ urls }: TrustedService, { service, trust }: NetworkOptions): string[] {
  const isPinned = trust.services.some((trusted) => service !== undefined && trusted.urls.includes(service));
  return service === undefined || isPinned ? [...urls] : [service, ...urls];
}

/** Tries every URL at once, cancels the slower attempts, and throws the first URL's error if all fail. */
async function connectToFirst(
  urls: readonly string[],
  options: NetworkOptions,
  fingerprint?: string,
): Promise<Connection> {
  const { trust, online, createClient = (url, transport) => new Client(url, transport) } = options;
  const cancellations = urls.map(() => new AbortController());
  const attempts = urls.map(async (url, i) => {
    const transport = { ...(!online && OPTIONAL_SERVICE_TIMEOUTS), signal: cancellations[i]?.signal };
    return { i, connection: await Connection.open(createClient(url, transport), { trust, fingerprint }) };
  });
  const first = await Promise.any(attempts).catch(({ errors }: AggregateError) => Promise.reject(errors[0]));
  for (const cancellation of cancellations.toSpliced(first.i, 1)) cancellation.abort();
  return first.connection;
}
