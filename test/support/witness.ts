import { afterAll } from "vitest";
import { startServer } from "../../src/apps/server/server.ts";
import { startWitness } from "../../src/apps/server/witness-server.ts";
import { createTempDirectory } from "./service.ts";

const servers = [];
afterAll(() => Promise.all(servers.map((server) => server.close())));

/** Starts an in-process service on a free port. */
export async function startLoopbackLog(data = createTempDirectory()) {
  const server = await startServer({ data, heads: createTempDirectory(), port: 0, rateLimit: "off" });
  servers.push(server);
  return { ...server, data, vkey: await server.tlog.getVkey() };
}

/** Starts an in-process witness for `logs` on a free port. `address` is the value for `serve --witness`. */
export async function startLoopbackWitness(logs, data = createTempDirectory(), rateLimit = "off") {
  const server = await startWitness({ data, port: 0, rateLimit, logs: logs.map(({ vkey }) => vkey) });
  servers.push(server);
  return { ...server, data, address: `${server.vkey}=${server.url}` };
}
