import type { Hono } from "hono";
import { SECRET_PREFIX } from "../../../profiles/pregen/registry/ids.ts";
import { normalizeServiceUrl } from "../../client/transport.ts";
import { parseVkey } from "../../core/tlog/note.ts";
import { type AppOptions, createApp } from "../../service/http/app.ts";
import type { OnProblem } from "../../service/http/problems.ts";
import { CosignatureCollector, type WitnessAddress } from "../../service/log/cosignature-collector.ts";
import type { Log } from "../../service/log/log.ts";
import type { Store } from "../../service/log/store.ts";
import { Tlog } from "../../service/log/tlog.ts";
import { createSqlBulkReader } from "../../service/store/bulk-reader.ts";
import type { Database } from "../../service/store/database.ts";
import { EntrySearch } from "../../service/store/entry-search.ts";
import { createSqlTlogStore } from "../../service/store/tlog-store.ts";
import { TokenStore } from "../../service/store/tokens.ts";
import { BeforehandError, ERRORS } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { createExplorer } from "../web/explorer.ts";

/** A structured logger, such as pino's. */
export type Logger = Record<"debug" | "info" | "error", (fields: object, message: string) => void>;

export const DEFAULT_RATE_LIMIT = 200;
const MAX_LOGGED_PATH_LENGTH = 500;

export interface ServiceOptions extends Omit<AppOptions, "tlog" | "tokens" | "pages"> {
  readonly database: Database;
  readonly store: Store;
  readonly witnesses: readonly WitnessAddress[];
  readonly logger?: Logger | undefined;
}

export interface Service {
  readonly app: Hono;
  readonly log: Log;
  readonly tlog: Tlog;
  readonly tokens: TokenStore;
  /** The host must run `listBackgroundJobs` about once a second, to keep its digest index current. */
  readonly entrySearch: EntrySearch;
  readonly cosignatureCollector: CosignatureCollector;
}

/** Builds the components that depend on an open log and its database, on Node or in a Durable Object. */
export function assembleService({ database, store, witnesses, logger, ...options }: ServiceOptions): Service {
  const { log } = options;
  const tlog = new Tlog(log, createSqlTlogStore(database, store));
  const tokens = new TokenStore(database);
  const cosignatureCollector = new CosignatureCollector(tlog, witnesses, {
    onFailure: ({ key, url }, reason) => logger?.error({ witness: key.name, url, reason }, "no cosignature"),
  });
  const entrySearch = new EntrySearch(database);
  const logProblem = createProblemLogger(logger);
  const app = createApp({
    ...options,
    tlog,
    bulk: createSqlBulkReader(database),
    tokens,
    ignoredTokenPrefix: SECRET_PREFIX,
    pages: createExplorer({ ...options, store, entrySearch, tlog, cosignatureCollector }),
    onProblem(problem, request) {
      options.onProblem?.(problem, request);
      logProblem(problem, request);
    },
  });
  return { app, log, tlog, tokens, entrySearch, cosignatureCollector };
}

/** Returns a handler that logs each error response to `logger`. */
export function createProblemLogger(logger: Logger | undefined): OnProblem {
  return ({ code, message, cause }, request) => {
    const { status } = ERRORS[code];
    // 429s are logged at debug level, so that a request flood does not become a log flood.
    const level = cause && status >= 500 ? "error" : status === 429 ? "debug" : "info";
    logger?.[level](
      { ...request, path: request.path.slice(0, MAX_LOGGED_PATH_LENGTH), status, code, detail: message, err: cause },
      "request rejected",
    );
  };
}

/** Parses `VKEY=URL`. */
export function parseWitnessAddress(text: string): WitnessAddress {
  const [, vkey, url] = /^([^+]+\+[^=]+)=(.+)$/.exec(text) ?? [];
  if (!vkey || !url) throw new BeforehandError("usage", `invalid witness ${quote(text)}, expected VKEY=URL`);
  return { key: parseVkey(vkey, "witness"), url: normalizeServiceUrl(url) };
}
