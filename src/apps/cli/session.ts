import { join } from "node:path";
import { Client, DEFAULT_SERVICE } from "../../client/client.ts";
import { Connection } from "../../client/connection.ts";
import {
  discoverService,
  ForeignService,
  getThumbprints,
  isForeignServiceError,
  selectByFingerprint,
} from "../../client/foreign.ts";
import { isLoopbackUrl, type TransportOptions } from "../../client/transport.ts";
import { markKeyUnverified } from "../../core/scitt/service-key.ts";
import {
  addTrustedService,
  parseFingerprint,
  restrictToService,
  type Trust,
  type TrustedService,
} from "../../core/scitt/trust.ts";
import { getHomeDirectory, readFileIfPresent } from "../../platform/files.ts";
import { readTrustFile, readTrustIfPresent, updateTrustFile } from "../../platform/trust-file.ts";
import type { StoreTrust } from "../../service/audit/audit.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { CommonFlags } from "./flags.ts";
import { printDiagnostic } from "./output.ts";
import { isInteractive, promptForConfirmation } from "./terminal.ts";

// Resolves the common options to a trust file, a token and a connection to a service.

const MAX_SECRET_FILE_BYTES = 16 * 1024;

export function getTrustPath({ trust }: CommonFlags): string {
  return trust ?? join(getHomeDirectory(), "trust.json");
}

/** Loads the trust file. With `--fingerprint`, only that service is trusted, whether or not the file lists it. */
export async function loadTrust(flags: CommonFlags): Promise<Trust> {
  const trust = await (flags.trust === undefined
    ? readTrustIfPresent(getTrustPath(flags))
    : readTrustFile(flags.trust));
  if (flags.fingerprint === undefined) return trust;
  const fingerprint = parseFingerprint(flags.fingerprint);
  const [knownService] = trust.services.flatMap((service) => selectByFingerprint(fingerprint, service));
  if (!knownService) return restrictToService(trust, { fingerprint, urls: [], keys: [] });
  // A `--trust` file may have come with the evidence, and can list any keys under another service's fingerprint.
  const isUnverified = flags.trust !== undefined && knownService.fingerprint !== undefined;
  return restrictToService(
    trust,
    isUnverified ? { ...knownService, keys: knownService.keys.map(markKeyUnverified) } : knownService,
  );
}

/** Creates a client for `url`. The token is sent only to the origin of `--service`. */
export function createServiceClient(
  flags: CommonFlags,
  url: string = flags.service ?? DEFAULT_SERVICE,
  transport: TransportOptions = {},
): Client {
  const isServiceOrigin = URL.parse(url)?.origin === URL.parse(flags.service ?? DEFAULT_SERVICE)?.origin;
  return new Client(url, {
    ...transport,
    token: isServiceOrigin ? getTokenSource(flags) : undefined,
    onWait: (seconds, reason) => printDiagnostic(`waiting ${seconds} s: ${reason}`),
  });
}

/** Connects for reading. The service must already be trusted, and nothing is pinned. */
export async function connectToService(flags: CommonFlags, url?: string): Promise<Connection> {
  return Connection.open(createServiceClient(flags, url), {
    trust: await loadTrust(flags),
    fingerprint: flags.fingerprint,
  });
}

/** Connects for registering. Pins a new service if it is on loopback, matches `--fingerprint`, or the user confirms. */
export async function connectAndPin(flags: CommonFlags): Promise<Connection> {
  const [client, path] = [createServiceClient(flags), getTrustPath(flags)];
  const trust = await readTrustIfPresent(path);
  const connection = await Connection.open(client, {
    trust,
    fingerprint: flags.fingerprint,
    confirm: ({ fingerprint }) => isLoopbackUrl(client.url) || confirmFingerprint(client.url, fingerprint),
  });
  const { service } = connection;
  const isKnown = trust.services.some(({ fingerprint }) => fingerprint === service.fingerprint);
  await updateTrustFile(path, (current) => addTrustedService(current, service));
  if (!isKnown) printDiagnostic(`Pinned ${client.url} in ${path}`, `Its fingerprint is ${service.fingerprint}`);
  return connection;
}

/** Like `connectAndPin`, but also accepts an RFC 10103 service that is not Beforehand. */
export async function connectToAnyService(flags: CommonFlags): Promise<Connection | ForeignService> {
  try {
    return await connectAndPin(flags);
  } catch (error) {
    if (!isForeignServiceError(error)) throw error;
  }
  const [client, path] = [createServiceClient(flags), getTrustPath(flags)];
  const trust = await readTrustIfPresent(path);
  const service = await discoverAndConfirmService(client, trust, flags.fingerprint);
  const knownThumbprints = trust.services.flatMap(getThumbprints);
  const newThumbprints = getThumbprints(service).filter((thumbprint) => !knownThumbprints.includes(thumbprint));
  await updateTrustFile(path, (current) => addTrustedService(current, service));
  if (newThumbprints.length > 0)
    printDiagnostic(
      `Pinned ${client.url} in ${path}`,
      ...newThumbprints.map((thumbprint) => `It has the key ${thumbprint}`),
    );
  return new ForeignService(client, restrictToService(trust, service));
}

export function discoverAndConfirmService(
  client: Client,
  trust: Trust | undefined,
  fingerprint?: string,
): Promise<TrustedService> {
  const confirmKeys = (keys: string[]): Promise<boolean> =>
    promptForConfirmation(
      `${client.url} has the keys`,
      ...keys.map((thumbprint) => `  ${thumbprint}`),
      "Did its operator give you every one of them?",
    );
  return discoverService(client, {
    trust,
    fingerprint,
    confirm: (keys) => isLoopbackUrl(client.url) || (isInteractive() && confirmKeys(keys)),
  });
}

export async function confirmFingerprint(url: string, fingerprint: string): Promise<boolean> {
  if (!isInteractive()) return false;
  return promptForConfirmation(
    `${url} has the fingerprint`,
    `  ${fingerprint}`,
    "Is that the one its operator gave you?",
  );
}

/** Loads the trust for an audit. The log is required to be trusted only if `--trust` or `--fingerprint` is set. */
export async function loadStoreTrust(flags: CommonFlags): Promise<StoreTrust> {
  return { trust: await loadTrust(flags), mustBeTrusted: flags.trust !== undefined || flags.fingerprint !== undefined };
}

/** Returns the bearer token. No option accepts it directly, since other local users can read process arguments. */
export function getTokenSource({ tokenFile }: CommonFlags): TransportOptions["token"] {
  if (tokenFile === undefined) return process.env.BEFOREHAND_TOKEN?.trim() || undefined;
  let token: Promise<string> | undefined;
  return () => (token ??= readSecretFile(tokenFile, "--token-file"));
}

/** Reads the secret at `path`, which is the value of the command-line option `option`. */
export async function readSecretFile(path: string, option: string): Promise<string> {
  const bytes = await readFileIfPresent(path, MAX_SECRET_FILE_BYTES);
  // The message omits the path, which may be the secret itself.
  if (!bytes) throw new BeforehandError("usage", `there is no file at the path given with ${option}`);
  return new TextDecoder().decode(bytes).trim();
}
