import type { Context } from "hono";
import { MEDIA_TYPE } from "../../core/scitt/scrapi.ts";
import { encodeUtf8 } from "../../util/bytes.ts";

export const NO_STORE = { "cache-control": "no-store" } as const;
export const IMMUTABLE = { "cache-control": "public, max-age=31536000, immutable" } as const;

export function createResponse(
  body: string | Uint8Array,
  type: string,
  headers: Record<string, string> = {},
  status = 200,
): Response {
  // A read is charged by its Content-Length.
  const bytes = typeof body === "string" ? encodeUtf8(body) : body;
  return new Response(bytes as BodyInit, {
    status,
    headers: { "content-type": type, "content-length": `${bytes.length}`, ...headers },
  });
}

/** Returns `exactType` (RFC 9943) if the client accepts it, and otherwise `application/cose` (RFC 10103). */
export function negotiateCoseType(c: Context, exactType: string): string {
  return c.req.header("accept")?.includes(exactType) ? exactType : MEDIA_TYPE.cose;
}
