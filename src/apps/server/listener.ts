import { once } from "node:events";
import { createServer, type RequestListener, type Server } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { type AddressInfo, type Socket, Server as TcpServer } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { getConnInfo } from "@hono/node-server/conninfo";
import type { Context, Hono } from "hono";
import { LOOPBACK_HOST } from "../../client/transport.ts";
import { getErrorCode } from "../../platform/files.ts";
import { normalizeClientAddress, parseAddressHeader } from "../../service/http/request.ts";
import { BeforehandError, getErrorMessage } from "../../util/errors.ts";
import { createInvalidUrlResponse, HTTP_LIMITS, handleClientError, rejectInvalidRequest } from "./invalid-requests.ts";

export interface ListenOptions {
  readonly host: string;
  readonly port: number;
  /** A certificate chain and its private key, as PEM. */
  readonly tls?: { readonly cert: string; readonly key: string } | undefined;
  /** Permits plain HTTP on a `host` that is not loopback, where the network can read tokens. */
  readonly insecureHttp?: boolean | undefined;
  /** The limit on open connections. Defaults to 4,096. */
  readonly maxConnections?: number | undefined;
  /** Lets the adapter replace the global `Request` and `Response` with its faster implementations. */
  readonly ownsProcess?: boolean | undefined;
}

export interface Listener {
  readonly url: string;
  /** Sets the app that handles requests. Requests that arrive earlier wait for it. */
  serve(app: Hono): void;
  /** Accepts no more connections, and waits for the responses in progress. It may be called more than once. */
  close(): Promise<void>;
}

const DEFAULT_MAX_CONNECTIONS = 4096;
/** A connection with no traffic for this long is closed, as when a client stops reading its response. */
const IDLE_TIMEOUT_MS = 60_000;
/** The maximum time that a shutdown waits for slow clients before closing their connections. */
const SHUTDOWN_TIMEOUT_MS = 10_000;

function createHttpServer(onRequest: RequestListener, tls: ListenOptions["tls"]): Server {
  if (!tls) return createServer(HTTP_LIMITS, onRequest);
  try {
    return createTlsServer({ ...HTTP_LIMITS, handshakeTimeout: HTTP_LIMITS.headersTimeout, ...tls }, onRequest);
  } catch (cause) {
    throw new BeforehandError("usage", `cannot use the TLS certificate and key: ${getErrorMessage(cause)}`, { cause });
  }
}

/**
 * Binds the port. Call it before creating any state, so that a port in use or an invalid option creates no files.
 * On loopback it accepts only a loopback Host header, unless its `audience` is `public`, as behind a proxy.
 */
export async function listen(options: ListenOptions, audience: "local" | "public"): Promise<Listener> {
  const { host, port, tls, maxConnections = DEFAULT_MAX_CONNECTIONS, ownsProcess = false } = options;
  const urlHost = host.includes(":") ? `[${host}]` : host;
  if (!tls && !options.insecureHttp && !LOOPBACK_HOST.test(urlHost)) {
    throw new BeforehandError(
      "usage",
      `host ${host} is not loopback, so plain HTTP would expose requests and tokens to the network; set --tls-cert and --tls-key, an https --url for a service behind a TLS proxy, or --insecure-http`,
    );
  }
  let app: Hono | undefined;
  const appReady = Promise.withResolvers<Hono>();
  const onRequest = getRequestListener(
    (request, env) => app?.fetch(request, env) ?? appReady.promise.then(({ fetch }) => fetch(request, env)),
    { errorHandler: createInvalidUrlResponse, overrideGlobalObjects: ownsProcess },
  );
  const isLocal = audience === "local" && !tls && LOOPBACK_HOST.test(urlHost);
  const server = createHttpServer(
    (request, response) => rejectInvalidRequest(request, response, isLocal) || onRequest(request, response),
    tls,
  );
  const close = createGracefulClose(server, tls ? "secureConnection" : "connection");
  server.setTimeout(IDLE_TIMEOUT_MS).on("clientError", handleClientError);
  limitConnections(server, maxConnections);
  try {
    await once(server.listen({ host, port, backlog: 4096 }), "listening");
  } catch (cause) {
    const message =
      getErrorCode(cause) === "EADDRINUSE"
        ? `cannot listen on ${host}, port ${port}: it is in use; choose another with --port`
        : `cannot listen on ${host}, port ${port}: ${getErrorMessage(cause)}`;
    throw new BeforehandError("unavailable", message, { cause });
  }
  let closePromise: Promise<void> | undefined;
  return {
    url: `${tls ? "https" : "http"}://${urlHost}:${(server.address() as AddressInfo).port}`,
    serve(startedApp) {
      app = startedApp;
      appReady.resolve(app);
    },
    close() {
      // Start-up has failed, so the waiting requests will get no response.
      if (!app) server.closeAllConnections();
      closePromise ??= close();
      return closePromise;
    },
  };
}

function createGracefulClose(server: Server, connectionEvent: "connection" | "secureConnection"): Listener["close"] {
  const sockets = new Set<Socket>();
  server.on(connectionEvent, (socket: Socket) => sockets.add(socket.once("close", () => sockets.delete(socket))));
  return async () => {
    // `http.Server.close` treats a connection as idle once its response has ended, and discards unsent bytes.
    const closed = once(TcpServer.prototype.close.call(server), "close");
    // Without this header, a keep-alive connection stays open after its last response.
    server.prependListener("request", (_request, response) => response.setHeader("connection", "close"));
    const idleTimer = setInterval(() => {
      if ([...sockets].every(({ writableLength }) => writableLength === 0)) server.closeIdleConnections();
    }, 20);
    const shutdownTimer = setTimeout(() => server.closeAllConnections(), SHUTDOWN_TIMEOUT_MS);
    await closed;
    clearInterval(idleTimer);
    clearTimeout(shutdownTimer);
    server.close(); // Clears the server's connection-checking timer.
  };
}

/** Returns a function that reads a client's address from the proxy's `header`, or else from the socket, if there is one. */
export function createAddressReader(header: string | undefined): (c: Context) => string {
  return (c) => (header && parseAddressHeader(c, header)) || ((c.env && getConnInfo(c).remote.address) ?? "");
}

/**
 * Limits `server` to `maxConnections`, by closing the oldest connection of the client address that has the most.
 * `server.maxConnections` rejects the newest instead, so one client's idle sockets would block every other client.
 */
function limitConnections(server: TcpServer, maxConnections: number): void {
  const socketsByClient = new Map<string, Set<Socket>>();
  let openCount = 0;
  const removeSocket = (client: string, socket: Socket): void => {
    const sockets = socketsByClient.get(client);
    if (sockets?.delete(socket)) openCount--;
    if (sockets?.size === 0) socketsByClient.delete(client);
  };
  server.on("connection", (socket) => {
    const client = normalizeClientAddress(socket.remoteAddress ?? "");
    socketsByClient.set(client, (socketsByClient.get(client) ?? new Set<Socket>()).add(socket));
    socket.once("close", () => removeSocket(client, socket));
    if (++openCount <= maxConnections) return;
    const [busiestClient, sockets] = [...socketsByClient].reduce((a, b) => (b[1].size > a[1].size ? b : a));
    const oldestSocket = sockets.values().next().value as Socket;
    removeSocket(busiestClient, oldestSocket.destroy());
  });
}
