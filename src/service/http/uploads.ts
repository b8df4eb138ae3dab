import type { Context } from "hono";
import { readAtMost } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { awaitBody, checkBodyHeaders } from "./request.ts";

interface Upload {
  readonly client: string;
  readonly reservedBytes: number;
  readonly startedAt: number;
  readonly controller: AbortController;
  /** Bytes received so far, or infinity once the body is complete. */
  receivedBytes: number;
}

type BodyHandler = (body: Uint8Array) => Promise<Response>;

const DEFAULT_CAPACITY_BYTES = 256 * 1024 * 1024;
/** One client may reserve this fraction of the capacity. */
const MAX_CLIENT_FRACTION = 1 / 4;
/** A body up to this size uses no more memory than its connection's buffers, so it needs no reservation. */
const SMALL_BODY_BYTES = 16 * 1024;
/** When capacity is exhausted, an upload that is slower than this after `GRACE_PERIOD_MS` is aborted. */
const MIN_BYTES_PER_MS = 256;
const GRACE_PERIOD_MS = 2000;

/** Bounds the memory of request bodies, from before they are read until the response is ready. */
export class UploadLimiter {
  readonly #getClientKey: (c: Context) => string;
  readonly #capacityBytes: number;
  readonly #activeUploads = new Set<Upload>();

  constructor(getClientKey: (c: Context) => string, capacityBytes: number = DEFAULT_CAPACITY_BYTES) {
    this.#getClientKey = getClientKey;
    this.#capacityBytes = capacityBytes;
  }

  /** Reads a body of one of `types` and at most `limit` bytes, and returns the response of `handleBody`. */
  withBody(c: Context, types: readonly string[], limit: number, handleBody: BodyHandler): Promise<Response> {
    const maxLength = checkBodyHeaders(c, types, limit) ?? limit;
    if (maxLength > SMALL_BODY_BYTES || maxLength === limit)
      return this.#readLargeBody(c, maxLength, limit, handleBody);
    // The runtime enforces the declared length, and `arrayBuffer` is much faster than streaming.
    return awaitBody(c.req.raw.arrayBuffer(), limit).then(handleBody);
  }

  async #readLargeBody(c: Context, maxLength: number, limit: number, handleBody: BodyHandler): Promise<Response> {
    const upload = this.#reserve(this.#getClientKey(c), maxLength);
    try {
      const body = await awaitBody(readAtMost(countReceivedBytes(c.req.raw.body, upload), maxLength), limit);
      upload.receivedBytes = Number.POSITIVE_INFINITY;
      return await handleBody(body);
    } finally {
      this.#activeUploads.delete(upload);
    }
  }

  #reserve(client: string, reservedBytes: number): Upload {
    if (!this.#hasCapacity(client, reservedBytes)) {
      this.#abortStalled();
      if (!this.#hasCapacity(client, reservedBytes)) {
        throw new BeforehandError(
          "unavailable",
          `too many large uploads are in progress to reserve ${reservedBytes} bytes`,
          { retryAfter: 1 },
        );
      }
    }
    const upload = {
      client,
      reservedBytes,
      startedAt: Date.now(),
      controller: new AbortController(),
      receivedBytes: 0,
    };
    this.#activeUploads.add(upload);
    return upload;
  }

  #hasCapacity(client: string, bytes: number): boolean {
    let [totalBytes, clientBytes] = [bytes, bytes];
    for (const upload of this.#activeUploads) {
      totalBytes += upload.reservedBytes;
      if (upload.client === client) clientBytes += upload.reservedBytes;
    }
    return totalBytes <= this.#capacityBytes && clientBytes <= this.#capacityBytes * MAX_CLIENT_FRACTION;
  }

  #abortStalled(): void {
    for (const upload of this.#activeUploads) {
      if (upload.receivedBytes >= (Date.now() - upload.startedAt - GRACE_PERIOD_MS) * MIN_BYTES_PER_MS) continue;
      const message = `the body arrived too slowly (under ${MIN_BYTES_PER_MS} bytes/ms) while upload capacity was exhausted`;
      upload.controller.abort(new BeforehandError("too-slow", message, { retryAfter: 1 }));
      this.#activeUploads.delete(upload);
    }
  }
}

/**
 * Counts the bytes of `body` as they arrive. The source is never canceled, which would close the connection without a
 * response.
 */
function countReceivedBytes(body: Request["body"], upload: Upload): AsyncIterable<Uint8Array> | null {
  const counter = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, output) {
      upload.receivedBytes += chunk.length;
      output.enqueue(chunk);
    },
  });
  return body?.pipeThrough(counter, { signal: upload.controller.signal, preventCancel: true }) ?? null;
}
