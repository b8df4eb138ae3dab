import type { Context } from "hono";
import ipaddr from "ipaddr.js";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";

/**
 * Throws unless the body has one of `types` and a declared length of at most `limit`. Returns that length, if declared.
 */
export function checkBodyHeaders(c: Context, types: readonly string[], limit: number): number | undefined {
  const type = c.req.header("content-type")?.split(";")[0]?.trim().toLowerCase() ?? "";
  if (!types.includes(type)) {
    throw new BeforehandError(
      "unsupported-media-type",
      `Content-Type must be ${types.join(" or ")}, not ${quote(type)}`,
    );
  }
  const coding = c.req.header("content-encoding");
  if (coding !== undefined && coding.toLowerCase() !== "identity") {
    throw new BeforehandError(
      "unsupported-media-type",
      `the Content-Encoding ${quote(coding)} is not supported; send the body unencoded`,
    );
  }
  const contentLength = c.req.header("content-length");
  if (Number(contentLength) > limit) throw createTooLargeError(limit);
  return contentLength !== undefined && DECIMAL.test(contentLength) ? Number(contentLength) : undefined;
}

/** Returns the result of `read`. Throws `malformed` for a truncated body, or `too-large` for one over `limit` bytes. */
export async function awaitBody(
  read: Promise<ArrayBuffer | Uint8Array | undefined>,
  limit: number,
): Promise<Uint8Array> {
  let body: Awaited<typeof read>;
  try {
    body = await read;
  } catch (cause) {
    if (cause instanceof BeforehandError) throw cause;
    throw new BeforehandError("malformed", "the request ended before its body was complete", { cause });
  }
  if (!body || body.byteLength > limit) throw createTooLargeError(limit);
  return body instanceof Uint8Array ? body : new Uint8Array(body);
}

function createTooLargeError(limit: number): BeforehandError {
  return new BeforehandError("too-large", `the request body is too large, expected ${limit} bytes at most`);
}

const DECIMAL = /^(0|[1-9]\d{0,14})$/;

export function parseIntegerParameter(c: Context, name: string): number | undefined {
  const text = c.req.query(name);
  if (text !== undefined && !DECIMAL.test(text)) {
    throw new BeforehandError("usage", `query parameter "${name}" is ${quote(text)}, expected a non-negative integer`);
  }
  return text === undefined ? undefined : Number(text);
}

export function throwMissingParameter(name: string): never {
  throw new BeforehandError("usage", `query parameter "${name}" is required`);
}

/** Parses an entry ID. It is the entry's index, although the API documents it as opaque. */
export function parseEntryIndex(id: string): number {
  if (!DECIMAL.test(id)) throw new BeforehandError("not-found", `the log has no entry ${quote(id)}`);
  return Number(id);
}

/** Returns the token in the value of an `Authorization` header, if its scheme is Bearer (RFC 6750 §2.1). */
export function parseBearerToken(authorization: string | undefined): string | undefined {
  return /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
}

/** Returns the rate-limit key of `address`. An IPv6 client controls a whole /64, so the key is that prefix. */
export function normalizeClientAddress(address: string): string {
  if (!address.includes(":") || !ipaddr.isValid(address)) return address;
  const parsed = ipaddr.process(address);
  return parsed instanceof ipaddr.IPv6 ? parsed.parts.slice(0, 4).join(":") : parsed.toString();
}

/** Returns the last address in the header `name`, which the proxy appended. The client controls the earlier ones. */
export function parseAddressHeader(c: Context, name: string): string | undefined {
  const address = c.req.header(name)?.split(",").at(-1)?.trim() ?? "";
  return ipaddr.IPv4.isValidFourPartDecimal(address) || ipaddr.IPv6.isValid(address) ? address : undefined;
}
