import type { Context, Env, Hono } from "hono";
import { encodeProblem, MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { BeforehandError, ERRORS } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { CHALLENGE } from "./access.ts";
import { createResponse, NO_STORE } from "./response.ts";

/** HTML routes, which an app serves under the same access control as its API. */
export interface PageRoutes {
  readonly app: Hono;
  /** Renders `problem` as a page, or returns `undefined` if the request is not for a page. */
  renderProblem(c: Context, problem: BeforehandError): Promise<Response> | undefined;
}

export type OnProblem = (problem: BeforehandError, request: { method: string; path: string }) => void;

/** Makes `app` respond to errors with concise problem details. */
export function addErrorHandlers<E extends Env>(
  app: Hono<E>,
  onProblem: OnProblem | undefined,
  pages?: PageRoutes,
): Hono<E> {
  app.notFound((c) => {
    throw new BeforehandError("not-found", `there is no route for ${c.req.method} ${quote(c.req.path)}`);
  });

  app.onError((error, c) => {
    const problem = toProblem(error);
    onProblem?.(problem, { method: c.req.method, path: c.req.path });
    const page = pages?.renderProblem(c, problem);
    if (page) return page;
    // Errors are not cacheable: a missing resource, such as a tile, may exist soon.
    const headers: Record<string, string> = { ...NO_STORE };
    if (problem.retryAfter) headers["retry-after"] = `${problem.retryAfter}`;
    if (problem.code === "unauthorized") headers["www-authenticate"] = CHALLENGE;
    return createResponse(encodeProblem(problem), MEDIA_TYPE.problem, headers, ERRORS[problem.code].status);
  });

  return app;
}

/** Converts `error` for a response. An unexpected error's message may be sensitive, so it is only logged. */
export function toProblem(error: unknown): BeforehandError {
  if (error instanceof BeforehandError) return error;
  return new BeforehandError("internal", "unexpected internal error in the service", { cause: error });
}
