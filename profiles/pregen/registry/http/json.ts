import type * as v from "valibot";
import { createResponse, NO_STORE } from "../../../../src/service/http/response.ts";
import { toBeforehandError } from "../../../../src/util/errors.ts";
import { parseWithSchema } from "../../../../src/util/schemas.ts";
import { createInvalidRequestError } from "../errors.ts";

export function parseRequest<T>(value: unknown, schema: v.GenericSchema<unknown, T>): T {
  return rethrowAsInvalidRequest(() => parseWithSchema(value, schema, "the request", "usage"));
}

/** @param body An object, or its serialized JSON. */
export function createJsonResponse(
  body: object | string,
  status = 200,
  headers: Record<string, string> = {},
): Response {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return createResponse(text, "application/json", { ...NO_STORE, ...headers }, status);
}

export function rethrowAsInvalidRequest<T>(parseInput: () => T): T {
  try {
    return parseInput();
  } catch (error) {
    throw createInvalidRequestError(toBeforehandError(error).message);
  }
}
