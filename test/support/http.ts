import { expect } from "vitest";
import { decodeCbor } from "../../src/core/cose/cbor.ts";

export function postToApp({ app }, body, { path = "/entries", ...headers } = {}) {
  const type = path.endsWith("/batch") ? "application/cbor-seq" : "application/cose";
  return app.request(path, { method: "POST", headers: { "content-type": type, ...headers }, body, duplex: "half" });
}

export async function readResponseBytes(response) {
  return new Uint8Array(await (await response).arrayBuffer());
}

/** Expects the response to be concise problem details (RFC 9290), and returns its status, title and detail. */
export async function readProblemDetails(pending) {
  const response = await pending;
  expect(response.headers.get("content-type")).toBe("application/concise-problem-details+cbor");
  const problem = decodeCbor(await readResponseBytes(response), "the problem");
  return { status: response.status, title: problem.get(-1), detail: problem.get(-2) };
}

/** Posts `body`, and expects an error whose detail contains `expectedDetail` and an unchanged log size. */
export async function expectPostRejected(service, body, expectedDetail, { status = 400, title, ...request } = {}) {
  const sizeBefore = await service.getLogSize();
  expect(await readProblemDetails(postToApp(service, body, request))).toEqual({
    status,
    title: title ?? expect.any(String),
    detail: expect.stringContaining(expectedDetail),
  });
  expect(await service.getLogSize()).toBe(sizeBefore);
}
