import { isLoopbackUrl } from "../../client/transport.ts";
import { BeforehandError } from "../../util/errors.ts";

/**
 * Makes `fetch` honor HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Loopback is never proxied: it is the only destination of
 * plain HTTP, where a proxy would read the token. Node's HTTP client is not loaded until the first request.
 */
export function installProxySupport(): void {
  if (!readVariable("https_proxy") && !readVariable("http_proxy")) return;
  const { fetch } = globalThis;
  const bypassedHosts = new Set(readVariable("no_proxy").match(/[^\s,]+/g));
  let configuredNoProxy: string | undefined;

  globalThis.fetch = async (input, init) => {
    const url = new URL(input instanceof Request ? input.url : input);
    // `fetch` matches no address ranges in NO_PROXY, so each host of 127.0.0.0/8 is added when it is first used.
    if (isLoopbackUrl(url.href)) bypassedHosts.add(url.hostname);
    const noProxy = bypassedHosts.has("*") ? "*" : [...bypassedHosts].join(",");
    if (noProxy !== configuredNoProxy) {
      process.getBuiltinModule("node:http").setGlobalProxyFromEnv({
        https_proxy: readProxyUrl("https_proxy"),
        http_proxy: readProxyUrl("http_proxy"),
        no_proxy: noProxy,
      });
      configuredNoProxy = noProxy;
    }
    return fetch(input, init);
  };
}

/** The lowercase variable takes precedence, as in curl and Node. */
function readVariable(name: string): string {
  return process.env[name] || process.env[name.toUpperCase()] || "";
}

/** A value without a scheme means http, as in curl. The error omits the value, which may contain a password. */
function readProxyUrl(name: string): string | undefined {
  const value = readVariable(name);
  if (!value) return undefined;
  const url = value.includes("://") ? value : `http://${value}`;
  if (URL.canParse(url)) return url;
  throw new BeforehandError("usage", `${name.toUpperCase()} is not a URL such as http://proxy.example:3128`);
}
