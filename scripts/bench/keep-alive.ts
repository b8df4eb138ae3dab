// A minimal HTTP/1.1 client. Node's client uses about as much CPU as the service, and they share the same cores.
import { once } from "node:events";
import { connect, type Socket } from "node:net";

export interface HttpResponse {
  readonly status: number;
  readonly body: Buffer;
  /** Whether the server closes the connection after this response. */
  readonly closesConnection: boolean;
}

const RESPONSE_TIMEOUT_MS = 60_000;
const CRLF = "\r\n";
/** Shared by all connections, so data must be copied out before the next read. */
const readBuffer = Buffer.allocUnsafe(1024 * 1024);

export function encodePostRequest(
  url: URL,
  type: string,
  body: Uint8Array,
  extraHeaders: readonly string[] = [],
): Buffer {
  const headers = [`Host: ${url.host}`, `Content-Type: ${type}`, `Content-Length: ${body.length}`, ...extraHeaders];
  return Buffer.concat([Buffer.from([`POST ${url.pathname} HTTP/1.1`, ...headers, CRLF].join(CRLF)), body]);
}

/** A persistent connection that sends one request at a time, without pipelining. */
export class KeepAliveConnection {
  readonly #socket: Socket;
  readonly #responseTimer = setTimeout(
    () => this.#handleError(new Error(`no response within ${RESPONSE_TIMEOUT_MS} ms`)),
    RESPONSE_TIMEOUT_MS,
  ).unref();
  #received: Buffer | undefined;
  #pendingRequest: { resolve(response: HttpResponse): void; reject(error: Error): void } | undefined;
  #failure: Error | undefined;

  static async open(url: URL): Promise<KeepAliveConnection> {
    const connection = new KeepAliveConnection(url);
    await once(connection.#socket, "connect");
    return connection;
  }

  private constructor({ hostname, port }: URL) {
    const onread = { buffer: readBuffer, callback: (length: number): boolean => this.#handleData(length) };
    this.#socket = connect({ host: hostname.replace(/[[\]]/g, ""), port: Number(port || 80), noDelay: true, onread });
    this.#socket.on("error", (error) => this.#handleError(error));
    this.#socket.on("close", () => this.#handleError(new Error("the service closed a connection without responding")));
  }

  send(request: Buffer): Promise<HttpResponse> {
    return new Promise((resolve, reject) => {
      if (this.#failure) throw this.#failure;
      this.#pendingRequest = { resolve, reject };
      this.#socket.write(request);
      this.#responseTimer.refresh();
    });
  }

  close(): void {
    clearTimeout(this.#responseTimer);
    this.#socket.destroy();
  }

  #handleData(length: number): boolean {
    const chunk = readBuffer.subarray(0, length);
    const received = this.#received ? Buffer.concat([this.#received, chunk]) : Buffer.from(chunk);
    const response = parseResponse(received);
    this.#received = response ? undefined : received;
    if (response) this.#pendingRequest?.resolve(response);
    return true;
  }

  #handleError(error: Error): void {
    this.#failure ??= error;
    this.#pendingRequest?.reject(error);
  }
}

/** Returns `undefined` until `bytes` contains a complete response. */
function parseResponse(bytes: Buffer): HttpResponse | undefined {
  const headEnd = bytes.indexOf(CRLF + CRLF);
  if (headEnd < 0) return undefined;
  const head = bytes.toString("latin1", 0, headEnd);
  const rest = bytes.subarray(headEnd + 2 * CRLF.length);
  const length = Number(/\ncontent-length: *(\d+)/i.exec(head)?.[1] ?? 0);
  if (rest.length < length) return undefined;
  const body = length === 0 && /\ntransfer-encoding: *chunked/i.test(head) ? decodeChunkedBody(rest) : rest;
  return (
    body && {
      status: Number(head.slice(9, 12)),
      body,
      closesConnection: /^HTTP\/1\.0|\nconnection: *close/i.test(head),
    }
  );
}

/** Decodes a chunked body (RFC 9112 §7.1). Returns `undefined` if it is incomplete. */
function decodeChunkedBody(bytes: Buffer): Buffer | undefined {
  const chunks: Buffer[] = [];
  for (let offset = 0; ;) {
    const lineEnd = bytes.indexOf(CRLF, offset);
    if (lineEnd < 0) return undefined;
    const size = Number.parseInt(bytes.toString("latin1", offset, lineEnd), 16);
    const start = lineEnd + CRLF.length;
    offset = start + size + CRLF.length;
    if (!(offset <= bytes.length)) return undefined;
    if (size === 0) return Buffer.concat(chunks);
    chunks.push(bytes.subarray(start, start + size));
  }
}
