// Node's HTTP limits, and the responses to requests that are rejected before they reach the app.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { LOOPBACK_HOST } from "../../client/transport.ts";
import { encodeProblem, MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { getErrorCode } from "../../platform/files.ts";
import { createResponse } from "../../service/http/response.ts";
import { BeforehandError, ERRORS } from "../../util/errors.ts";

export const HTTP_LIMITS = {
  headersTimeout: 10_000,
  requestTimeout: 30_000,
  connectionsCheckingInterval: 1000,
  // The socket timeout covers idle connections. A keep-alive timeout would reset the timer twice per request.
  keepAliveTimeout: 0,
  // A history URL can contain two names of 8,192 characters, at up to nine bytes per percent-encoded character.
  maxHeaderSize: 160 * 1024,
  // Node would reject a missing Host with an empty body. The adapter rejects it too, and lets us send the cause.
  requireHostHeader: false,
};

const MAX_UNCHECKED_URL_LENGTH = 256;

/**
 * The `clientError` handler: sends problem details for a request that Node's parser rejected, and destroys `socket`.
 */
export function handleClientError(error: Error, socket: Duplex & { _httpMessage?: ServerResponse }): void {
  // Like Node's default handler, write nothing once a response has started.
  if (socket.writable && !socket._httpMessage?.headersSent) {
    const problem = translateClientError(error);
    const [{ status, title }, body] = [ERRORS[problem.code], encodeProblem(problem)];
    const headers = `content-type: ${MEDIA_TYPE.problem}\r\ncontent-length: ${body.length}\r\nconnection: close`;
    socket.write(Buffer.concat([Buffer.from(`HTTP/1.1 ${status} ${title}\r\n${headers}\r\n\r\n`), body]));
  }
  socket.destroy();
}

function translateClientError(error: Error): BeforehandError {
  const { headersTimeout, requestTimeout, maxHeaderSize } = HTTP_LIMITS;
  switch (getErrorCode(error)) {
    case "ERR_HTTP_REQUEST_TIMEOUT":
      return new BeforehandError(
        "too-slow",
        `request timed out: the limit is ${headersTimeout / 1000} s for its headers, and ${requestTimeout / 1000} s in total`,
      );
    case "HPE_HEADER_OVERFLOW":
      return new BeforehandError("headers-too-large", `the URL and headers exceed the limit of ${maxHeaderSize} bytes`);
    default:
      return new BeforehandError("malformed", `the request is not valid HTTP/1.1: ${error.message}`);
  }
}

export function createInvalidUrlResponse(): Response {
  const body = encodeProblem(new BeforehandError("malformed", "the request's Host and target do not form a valid URL"));
  return createResponse(body, MEDIA_TYPE.problem, {}, 400);
}

/**
 * Responds with 400 to an undecodable long URL, or to a non-loopback Host if `isLocal`. Returns whether it responded.
 */
export function rejectInvalidRequest(
  { url = "", headers }: IncomingMessage,
  response: ServerResponse,
  isLocal: boolean,
): boolean {
  const cause =
    // Hono would decode each invalid escape separately, which takes half a second for a long URL.
    (url.length > MAX_UNCHECKED_URL_LENGTH && !isDecodable(url) && "the URL is not percent-encoded UTF-8") ||
    // Prevents DNS rebinding, in which a web page resolves its own host name to 127.0.0.1 to read a local service.
    (isLocal &&
      !LOOPBACK_HOST.test(headers.host ?? "localhost") &&
      "this service accepts only a localhost Host header; behind a proxy, start it with --url");
  if (!cause) return false;
  response
    .writeHead(400, { "content-type": MEDIA_TYPE.problem })
    .end(encodeProblem(new BeforehandError("malformed", cause)));
  return true;
}

function isDecodable(url: string): boolean {
  try {
    return decodeURIComponent(url) !== "";
  } catch {
    return false;
  }
}
