import { createPrivateKey, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { pipeline } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { createCa, createLeafCertificate } from "../support/pki.ts";
import { spawnService } from "../support/service.ts";

const sharedWorkspace = new CliWorkspace();
const ca = await createCa();
const leaf = await createLeafCertificate(ca, { dns: ["log.localhost"] });
sharedWorkspace.write("ca.pem", new X509Certificate(ca.der).toString());
sharedWorkspace.write("cert.pem", new X509Certificate(leaf.der).toString());
sharedWorkspace.write(
  "key.pem",
  createPrivateKey({ key: leaf.jwk, format: "jwk" }).export({ type: "pkcs8", format: "pem" }),
);
const [tlsService, plainService] = await Promise.all([
  spawnService(
    undefined,
    "--tls-cert",
    sharedWorkspace.resolvePath("cert.pem"),
    "--tls-key",
    sharedWorkspace.resolvePath("key.pem"),
  ),
  spawnService(),
]);
const { port } = new URL(tlsService.url);
/** The client does not treat this name as loopback, and RFC 6761 §6.3 resolves it to this machine. */
const remoteService = { ...tlsService, url: `https://log.localhost:${port}` };

/** Starts a proxy that tunnels every CONNECT to `tlsService`, and records the requested targets. */
async function startProxy() {
  const targets = [];
  const server = createServer((request, response) => {
    targets.push(request.url);
    response.writeHead(502).end();
  });
  server.on("connect", (request, socket) => {
    targets.push(request.url);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    pipeline(socket, connect(Number(port), "127.0.0.1"), socket, () => undefined);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return { address: `127.0.0.1:${server.address().port}`, targets };
}

function runAudit({ url, fingerprint }, env) {
  const workspace = new CliWorkspace({ url }, { NODE_EXTRA_CA_CERTS: sharedWorkspace.resolvePath("ca.pem"), ...env });
  return workspace.run("audit", url, "--fingerprint", fingerprint);
}

test.each([
  ["HTTPS_PROXY", "http://"],
  ["https_proxy", ""],
  ["HTTP_PROXY", "http://"],
])("a command reaches the service through %s", async (name, scheme) => {
  const { address, targets } = await startProxy();
  expect(await runAudit(remoteService, { [name]: scheme + address })).toMatchObject({ exit: 0 });
  expect(new Set(targets)).toEqual(new Set([`log.localhost:${port}`]));
});

test.each([{ NO_PROXY: "other.localhost, log.localhost" }, { no_proxy: "*" }])("%j bypasses the proxy", async (env) => {
  const { address, targets } = await startProxy();
  // Whether the direct connection succeeds depends on the machine's resolver.
  const { text } = await runAudit(remoteService, { HTTPS_PROXY: address, ...env });
  expect(text).toMatch(/entries|no response from https:\/\/log\.localhost/);
  expect(targets).toEqual([]);
});

test("loopback is never proxied, even if Node is configured to use the proxy variables", async () => {
  const { address, targets } = await startProxy();
  const { token } = await sharedWorkspace.runJson(0, "token", "create", "ci", "--data", plainService.data);
  const env = { http_proxy: `http://${address}`, NODE_USE_ENV_PROXY: "1", BEFOREHAND_TOKEN: token };
  expect(await runAudit(plainService, env)).toMatchObject({ exit: 0 });
  expect(targets).toEqual([]);
});

test("an invalid proxy URL is reported without its password", async () => {
  const { exit, text } = await runAudit(remoteService, { HTTPS_PROXY: "http://user:secret@[" });
  expect([exit, text]).toEqual([1, expect.stringContaining("HTTPS_PROXY is not a URL")]);
  expect(text).not.toContain("secret");
});
