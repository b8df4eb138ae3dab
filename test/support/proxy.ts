import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { afterAll } from "vitest";

const servers = [];
afterAll(() => {
  for (const server of servers) server.close().closeAllConnections();
});

/**
 * Starts a reverse proxy for `service` that records requests. `proxy.intercept(request, forward)` may return a
 * substitute response, or `undefined` to close the connection.
 */
export async function startRecordingProxy(service) {
  const proxy = { requests: [], intercept: (_request, forward) => forward() };
  const server = createServer(async (incoming, outgoing) => {
    const request = {
      method: incoming.method,
      url: incoming.url,
      headers: incoming.headers,
      body: await buffer(incoming),
    };
    proxy.requests.push(request);
    const { method, body, headers } = request;
    const forwardedHeaders = Object.entries(headers).filter(([name]) =>
      ["content-type", "authorization"].includes(name),
    );
    // `fetch` would decompress the response body but keep its Content-Encoding header.
    forwardedHeaders.push(["accept-encoding", "identity"]);
    const forward = (url = request.url) =>
      fetch(service.url + url, { method, headers: forwardedHeaders, body: method === "POST" ? body : undefined });
    const response = await proxy.intercept(request, forward);
    if (!response) return outgoing.destroy();
    outgoing.writeHead(response.status, Object.fromEntries(response.headers));
    outgoing.end(Buffer.from(await response.arrayBuffer()));
  });
  servers.push(server);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}` });
}

/** Forwards the next POST to the service and drops its response. */
export function dropNextPostResponse(proxy) {
  const { intercept } = proxy;
  proxy.intercept = async ({ method }, forward) => {
    const response = await forward();
    if (method !== "POST") return response;
    proxy.intercept = intercept;
  };
}
