import pg from "pg";
import { BeforehandError, getErrorMessage } from "../../../../util/errors.ts";
import { escapeControlCharacters, quote } from "../../../../util/text.ts";

const CONNECT_TIMEOUT_MS = 5000;
/** With the operating system's default, a dead server is detected only after two hours. */
const KEEP_ALIVE_MS = 10_000;
const LOCAL_HOST_PATTERN = /^(\/.*|localhost|127\.0\.0\.1|::1)$/;
/** The modes of libpq, and the driver's own `no-verify`. */
const SSL_MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full", "no-verify"];

/** Returns the client configuration for `connectionString`. No error quotes the URL, which may contain a password. */
export function createClientConfig(connectionString: string): pg.ClientConfig {
  // With an @ after the host, part of a password would be parsed as a host or database name, which errors quote.
  if (!/^postgres(ql)?:\/\/[^/?#]*(\/[^@]*)?$/.test(connectionString)) {
    throw new BeforehandError(
      "usage",
      "the database URL must have the form postgres://USER:PASSWORD@HOST:PORT/NAME, with any other @ / ? or # percent-encoded",
    );
  }
  const types = new pg.TypeOverrides();
  for (const type of [pg.types.builtins.INT8, pg.types.builtins.NUMERIC]) types.setTypeParser(type, Number);
  return {
    connectionString,
    types,
    ...getTlsOptions(connectionString),
    fallback_application_name: "beforehand",
    connectionTimeoutMillis: CONNECT_TIMEOUT_MS,
    keepAlive: true,
    keepAliveInitialDelayMillis: KEEP_ALIVE_MS,
  };
}

export function createConnectionError(error: unknown): BeforehandError {
  const reason = getDriverMessage(error);
  const suggestion = /SSL|certificate/.test(reason) ? "; add sslrootcert=FILE or sslmode=disable to the URL" : "";
  return new BeforehandError(
    "storage",
    `cannot use the PostgreSQL database: ${escapeControlCharacters(reason)}${suggestion}`,
  );
}

/** A host with several addresses fails with one error for each, and no message of its own. */
export function getDriverMessage(error: unknown): string {
  return getErrorMessage(error instanceof AggregateError ? error.errors[0] : error);
}

/** The driver uses plaintext by default, and for any PGSSLMODE that it does not know. Only `disable` may do that here. */
function getTlsOptions(connectionString: string): Pick<pg.ClientConfig, "ssl"> {
  const sslMode = getSslMode(connectionString);
  const { host, ssl } = resolveConfig({ connectionString });
  if (ssl || sslMode === "disable" || LOCAL_HOST_PATTERN.test(host)) return {};
  // The URL's parameters override the `ssl` option.
  if (resolveConfig({ connectionString, ssl: true }).ssl) return { ssl: true };
  throw new BeforehandError("usage", 'the "ssl" parameter of the database URL turns TLS off; only sslmode=disable may');
}

function getSslMode(connectionString: string): string | undefined {
  const query = /^[^?#]*\?([^#]*)/.exec(connectionString)?.[1];
  const urlMode = new URLSearchParams(query).getAll("sslmode").at(-1);
  const sslMode = urlMode || process.env.PGSSLMODE;
  if (!sslMode || SSL_MODES.includes(sslMode)) return sslMode;
  // The URL's value is not repeated, since a missing "&" would make a password part of it.
  const subject = urlMode ? "the sslmode of the database URL" : `PGSSLMODE ${quote(sslMode)}`;
  throw new BeforehandError("usage", `${subject} is unknown, expected one of ${SSL_MODES.join(", ")}`);
}

/** Applies the driver's own precedence of URL, options and environment. Opens no connection. */
function resolveConfig(config: pg.ClientConfig): Pick<pg.Client, "host" | "ssl"> {
  try {
    return new pg.Client(config);
  } catch (error) {
    throw createConnectionError(error);
  }
}
