import type { Context } from "hono";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { encodeUtf8 } from "../../util/bytes.ts";
import { createContentSecurityPolicy, type Page, renderDocument } from "./layout.ts";

/** Loaded on first use, so that a service that serves no page does not keep the verifier in memory. */
export const loadAssets = (): Promise<typeof import("#web-assets")> => import("#web-assets");

export const HTML_TYPE = "text/html; charset=utf-8";

export async function sendPage(
  c: Context,
  page: Page,
  status: ContentfulStatusCode = 200,
  ...allowedDirectives: string[]
): Promise<Response> {
  const { style } = await loadAssets();
  // Relative, so that the pages work under any path prefix of a proxy.
  const base = "../".repeat(c.req.path.split("/").length - 2) || "./";
  const policy = createContentSecurityPolicy(
    style,
    "img-src data:",
    "base-uri 'self'",
    "form-action 'self'",
    "frame-ancestors 'none'",
    ...allowedDirectives,
  );
  c.status(status);
  return sendBody(c, `${renderDocument(page, style, base)}`, HTML_TYPE, { "content-security-policy": policy });
}

export function sendBody(
  c: Context,
  body: string | Uint8Array,
  type: string,
  headers: Record<string, string> = {},
): Response {
  // A read is charged by its Content-Length.
  const bytes = typeof body === "string" ? encodeUtf8(body) : body;
  return c.body(bytes as Uint8Array<ArrayBuffer>, {
    headers: {
      "content-type": type,
      "content-length": `${bytes.length}`,
      "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
      "x-content-type-options": "nosniff",
      "referrer-policy": "no-referrer",
      "cache-control": "no-cache",
      ...headers,
    },
  });
}

export function createDownloadHeaders(name: string): Record<string, string> {
  return { "content-disposition": `attachment; filename="${name}"` };
}
