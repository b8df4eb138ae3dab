import { Hono } from "hono";
import { getPath } from "hono/utils/url";
import { createOpenApiDocument } from "../../../../src/service/http/openapi.ts";
import { toProblem } from "../../../../src/service/http/problems.ts";
import { type BeforehandError, ERRORS } from "../../../../src/util/errors.ts";
import { quote } from "../../../../src/util/text.ts";
import { DIRECTORY_PATH, POLICY_PATH } from "../../format/directory.ts";
import { createNotFoundError, RegistryHttpError } from "../errors.ts";
import { generateId } from "../ids.ts";
import type { Registry } from "../registry.ts";
import { addHolderRoutes } from "./holder-routes.ts";
import { createJsonResponse } from "./json.ts";
import { listOperations } from "./operations.ts";
import { addOperatorRoutes } from "./operator-routes.ts";
import { addProviderRoutes } from "./provider-routes.ts";
import { addPublicRoutes } from "./public-routes.ts";
import { RouteGuard, type RouteGuardOptions } from "./route-guard.ts";

export interface RegistryAppOptions extends RouteGuardOptions {
  onProblem?:
    | ((problem: BeforehandError, request: { method: string; path: string; request_id: string }) => void)
    | undefined;
}

const PATHS_OUTSIDE_V1 = new Set(["/keys", "/keys/", "/version", DIRECTORY_PATH, POLICY_PATH]);

/**
 * Creates the registry's HTTP app. Routing is not strict, because existing clients send some paths with a trailing
 * slash.
 */
export function createRegistryApp(registry: Registry, options: RegistryAppOptions): Hono {
  const app = new Hono({ strict: false });
  const guard = new RouteGuard(registry, options);
  for (const addRoutes of [addProviderRoutes, addPublicRoutes, addHolderRoutes, addOperatorRoutes])
    addRoutes(app, guard, registry);

  app.notFound(
    guard.handlePublic((c) =>
      Promise.reject(createNotFoundError(`there is no route for ${c.req.method} ${quote(c.req.path)}`)),
    ),
  );

  app.onError((error, c) => reportError(error, c.req.raw, options));

  // Not a middleware, which would disable Hono's fast path for routes with a single handler.
  const { fetch } = app;
  app.fetch = (request, ...rest) =>
    registry.isStarted
      ? fetch(request, ...rest)
      : registry.start().then(
          () => fetch(request, ...rest),
          (error) => reportError(error, request, options),
        );
  return app;
}

/** Replaces the app of a registry that cannot be opened, and responds to every request with `error`. */
export function createUnavailableApp(error: BeforehandError, options: RegistryAppOptions): Hono {
  return new Hono().notFound((c) => reportError(error, c.req.raw, options));
}

function reportError(error: unknown, request: Request, { onProblem }: RegistryAppOptions): Response {
  const problem = toProblem(error);
  const request_id = generateId("rid");
  onProblem?.(problem, { method: request.method, path: getPath(request), request_id });
  return createErrorResponse(problem, request_id);
}

/**
 * Dispatches each request to `log` or `registry` by path. Each app has its own credentials, limits and error format.
 */
export function mergeWithLogApp(log: Hono, registry: Hono): Hono {
  const combined = new Hono();
  let registryPaths: object | undefined;
  const mergeOpenApi = async (logResponse: Response): Promise<Response> => {
    if (!logResponse.ok || !logResponse.body) return logResponse;
    const document = (await logResponse.json()) as { paths: object };
    registryPaths ??= (createOpenApiDocument(listOperations(registry), registry.routes) as { paths: object }).paths;
    const paths = { ...document.paths, ...registryPaths };
    return createJsonResponse({ ...document, paths }, 200, { "cache-control": "private, no-store" });
  };
  combined.fetch = (request, ...rest) => {
    const path = getPath(request);
    if (path.startsWith("/v1/") || PATHS_OUTSIDE_V1.has(path)) return registry.fetch(request, ...rest);
    const response = log.fetch(request, ...rest);
    return path === "/openapi.json" ? Promise.resolve(response).then(mergeOpenApi) : response;
  };
  return combined;
}

/** The standard's SDKs display `detail`, so it is a string unless a client must branch on its members. */
function createErrorResponse(problem: BeforehandError, request_id: string): Response {
  const { code, message, retryAfter } = problem;
  const {
    status,
    errorId: error,
    members,
  } = problem instanceof RegistryHttpError
    ? problem
    : { status: ERRORS[code].status, errorId: code.replaceAll("-", "_"), members: undefined };
  const detail = members ? { error, error_description: message, ...members } : message;
  return createJsonResponse({ error, ...members, detail, request_id }, status, {
    ...(retryAfter && { "retry-after": `${retryAfter}` }),
    ...(status === 401 && { "www-authenticate": "Bearer" }),
  });
}
