import { type Context, Hono } from "hono";
import { isDidKey } from "../../core/scitt/authenticate.ts";
import type { Registered } from "../../core/scitt/history.ts";
import type { PolicyState } from "../../core/scitt/policy/state.ts";
import { verifyPolicyChain } from "../../core/scitt/policy-chain.ts";
import { MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { encodeTrust } from "../../core/scitt/trust.ts";
import { BASIC_CHALLENGE } from "../../service/http/access.ts";
import type { PageRoutes } from "../../service/http/problems.ts";
import { recordReadWork } from "../../service/http/read-cost.ts";
import { parseEntryIndex, parseIntegerParameter } from "../../service/http/request.ts";
import { joinBytes, toBase64Url } from "../../util/bytes.ts";
import { BeforehandError, ERRORS } from "../../util/errors.ts";
import { formatCount } from "../../util/text.ts";
import { markup } from "./markup.ts";
import { renderBadge } from "./pages/badge.ts";
import { renderClaimPage } from "./pages/claim.ts";
import { renderEntryPage } from "./pages/entry.ts";
import { renderProblemPage } from "./pages/error.ts";
import { renderHomePage } from "./pages/home.ts";
import { findUniqueMatchPath, renderIssuerPage, renderLogPage, renderSearchPage } from "./pages/listing.ts";
import { renderVerifyPage } from "./pages/verify.ts";
import { parseIssuerSegment } from "./paths.ts";
import { buildClaimBundle, readClaim, readRelatedClaims } from "./read/claim.ts";
import { type PageSources, type ReadBudget, readEntries, readEntrySlice } from "./read/entries.ts";
import { searchLog } from "./read/search.ts";
import { createDownloadHeaders, HTML_TYPE, loadAssets, sendBody, sendPage } from "./send.ts";

export interface ExplorerOptions extends Omit<PageSources, "recordWork"> {
  /** The service's public URL. Defaults to the origin of each request. */
  readonly url?: string | undefined;
  readonly requireToken?: "writes" | "all" | undefined;
}

const LIST_BUDGET: ReadBudget = { entries: 50, bytes: 96 * 1024 };
const PAGE_PATH = /^\/($|(log|search|verify|issuers|claims)(\/|$))/;

/** Creates the HTML pages. They are not part of the API or its OpenAPI document. */
export function createExplorer(options: ExplorerOptions): PageRoutes {
  const { log, tlog, cosignatureCollector } = options;
  const app = new Hono();
  const getPublicUrl = (c: Context): string => options.url ?? new URL(c.req.url).origin;
  const getSources = (c: Context): PageSources => ({ ...options, recordWork: (work) => recordReadWork(c, work) });
  const getLogSize = async (): Promise<number> => (await log.reader.getHead()).size;

  app.get("/", async (c) => {
    const { entries: newestEntries } = await readEntrySlice(getSources(c), undefined, LIST_BUDGET);
    const [size, policyState, witnesses] = await Promise.all([
      getLogSize(),
      log.reader.getPolicy(),
      cosignatureCollector.getStatus(),
    ]);
    return sendPage(
      c,
      renderHomePage({
        url: getPublicUrl(c),
        size,
        policyState,
        witnesses,
        newestEntries,
        needsToken: !!options.requireToken,
      }),
    );
  });

  app.get("/search", async (c) => {
    const query = c.req.query("q")?.trim() ?? "";
    const matches = await searchLog(getSources(c), query);
    const matchPath = findUniqueMatchPath(matches);
    return matchPath ? c.redirect(matchPath) : sendPage(c, renderSearchPage(query, matches));
  });

  app.get("/log", async (c) => {
    const slice = await readEntrySlice(getSources(c), undefined, LIST_BUDGET, parseIntegerParameter(c, "before"));
    return sendPage(c, renderLogPage(slice, await getLogSize()));
  });

  app.get("/log/:id", async (c) => {
    const index = parseEntryIndex(c.req.param("id"));
    const [receipt] = (await log.reader.getReceipts([index])) as [Uint8Array];
    const [entry] = (await readEntries(getSources(c), [{ index, length: 0 }], 0)) as [Registered];
    const cosignatureCount = (await tlog.store.listCoveringCheckpoints(index)).length;
    return sendPage(c, renderEntryPage({ ...entry, index, receipt, cosignatureCount, logSize: await getLogSize() }));
  });

  app.get("/issuers/:issuer", async (c) => {
    const slice = await readEntrySlice(
      getSources(c),
      { issuer: parseIssuerSegment(c.req.param("issuer")) },
      LIST_BUDGET,
      parseIntegerParameter(c, "before"),
    );
    const iss = slice.entries[0]?.statement.iss;
    if (!iss)
      throw new BeforehandError(
        "not-found",
        slice.isOlderPage
          ? "this log contains no earlier entry of this issuer"
          : "this log contains no entry of this issuer",
      );
    return sendPage(c, renderIssuerPage(iss, slice, describeIssuerAuthentication(iss, await log.reader.getPolicy())));
  });

  app.get("/claims/:issuer/:claim", async (c) => {
    const view = await readClaim(getSources(c), c.req.param(), parseIntegerParameter(c, "before"));
    return sendPage(c, renderClaimPage(view, await readRelatedClaims(getSources(c), view), getPublicUrl(c)));
  });

  app.get("/claims/:issuer/:claim/badge.svg", async (c) =>
    sendBody(c, `${renderBadge(await readClaim(getSources(c), c.req.param()))}`, "image/svg+xml"),
  );

  app.get("/claims/:issuer/:claim/bundle", async (c) => {
    const related = c.req.query("related");
    const bundle = await buildClaimBundle(
      getSources(c),
      c.req.param(),
      related === undefined ? undefined : related !== "false",
    );
    return sendBody(
      c,
      bundle,
      MEDIA_TYPE.cbor,
      createDownloadHeaders(`${c.req.param("claim").replace(/[^\w-]/g, "")}.bundle`),
    );
  });

  app.get("/verify", async (c) => {
    const script = markup`<script type="module" src="scripts/${(await loadAssets()).entry}"></script>`;
    const policy = toBase64Url(joinBytes(await log.reader.getPolicyStatements()));
    return sendPage(c, renderVerifyPage(script, { fingerprint: log.fingerprint, policy }), 200, "script-src 'self'");
  });

  app.get("/scripts/:name", async (c) => {
    const script = (await loadAssets()).scripts.get(c.req.param("name"));
    if (script === undefined) throw new BeforehandError("not-found", "there is no such script; reload the page");
    return sendBody(c, script, "text/javascript; charset=utf-8", { "cache-control": "max-age=31536000, immutable" });
  });

  app.get("/verifier.html", async (c) =>
    sendBody(c, (await loadAssets()).standalone, HTML_TYPE, createDownloadHeaders("verifier.html")),
  );

  app.get("/trust.json", async (c) => {
    const statements = await log.reader.getPolicyStatements();
    recordReadWork(c, { signature: 2 * statements.length });
    const { service } = await verifyPolicyChain(statements);
    return sendBody(c, encodeTrust({ services: [service] }), "application/json", createDownloadHeaders("trust.json"));
  });

  return {
    app,
    renderProblem(c, problem) {
      // Browsers list XHTML in Accept when they navigate. Some API clients list HTML by default, so that is not tested.
      if (!PAGE_PATH.test(c.req.path) && !c.req.header("accept")?.includes("application/xhtml+xml")) return undefined;
      if (problem.retryAfter) c.header("retry-after", `${problem.retryAfter}`);
      if (problem.code === "unauthorized") c.header("www-authenticate", BASIC_CHALLENGE);
      return sendPage(c, renderProblemPage(problem), ERRORS[problem.code].status);
    },
  };
}

function describeIssuerAuthentication(iss: string, { root, enrollments }: PolicyState): string {
  if (iss === root) return "the service's root key, which signs its policy";
  if (isDidKey(iss)) return "its key alone, which the name encodes";
  const keys = enrollments.get(iss)?.keys;
  if (!keys) return "a certificate under one of the operator's trust anchors";
  const compromisedCount = keys.filter(({ compromise }) => compromise).length;
  return `the operator's enrollment of ${formatCount(keys.length, "key")}${compromisedCount > 0 ? `, ${compromisedCount} marked compromised` : ""}`;
}
