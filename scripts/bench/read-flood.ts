// Sends one client's reads in a closed loop on each connection, ignoring Retry-After. It is a separate process, so that
// its event loop does not delay the writes that are being timed. Arguments: URL CONNECTIONS SECONDS HEADER.
import { KeepAliveConnection } from "./keep-alive.ts";

const [target = "", connectionCount, seconds, header] = process.argv.slice(2);
const url = new URL(target);
const request = Buffer.from(`GET ${url.pathname}${url.search} HTTP/1.1\r\nHost: ${url.host}\r\n${header}\r\n\r\n`);
const { promise: firstResponse, resolve } = Promise.withResolvers<number>();

async function repeatRequest(): Promise<never> {
  const connection = await KeepAliveConnection.open(url);
  for (;;) resolve((await connection.send(request)).status);
}

setTimeout(() => process.exit(), 1000 * Number(seconds));
for (let i = 0; i < Number(connectionCount); i++) void repeatRequest();
process.send?.(await firstResponse);
