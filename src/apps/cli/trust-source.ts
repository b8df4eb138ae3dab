// Resolves the argument of `trust add` (a URL, a file, or only a fingerprint) to trust entries.

import { detectFileKind } from "../../../profiles/prml/file-kind.ts";
import { Connection } from "../../client/connection.ts";
import { isForeignServiceError, selectByFingerprint } from "../../client/foreign.ts";
import { isLoopbackUrl } from "../../client/transport.ts";
import { isDidKey } from "../../core/scitt/authenticate.ts";
import { parseFingerprint, type Trust, type TrustedService } from "../../core/scitt/trust.ts";
import { dropUnverifiedKeys } from "../../core/scitt/trust-edit.ts";
import { isFile, pathExists, readFile } from "../../platform/files.ts";
import { readPublicKey, readServiceFile } from "../../platform/public-key-files.ts";
import { MAX_TRUST_BYTES, readTrustIfPresent } from "../../platform/trust-file.ts";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { CommonFlags } from "./flags.ts";
import { printDiagnostic } from "./output.ts";
import { confirmFingerprint, createServiceClient, discoverAndConfirmService, getTrustPath } from "./session.ts";

export const URL_SCHEME: RegExp = /^[a-z][a-z\d+.-]*:\/\//i;

export async function resolveTrustSource(source: string | undefined, flags: CommonFlags): Promise<Trust> {
  const fingerprint = flags.fingerprint === undefined ? undefined : parseFingerprint(flags.fingerprint);
  if (flags.issuer !== undefined && (source === undefined || URL_SCHEME.test(source))) {
    throw new BeforehandError("usage", "--issuer needs a file with that issuer's public key");
  }
  if (source === undefined) {
    if (!fingerprint)
      throw new BeforehandError("usage", "specify a service's URL, a file of its keys, or --fingerprint");
    return { services: [{ fingerprint, urls: [], keys: [] }] };
  }
  if (URL_SCHEME.test(source)) return { services: [await fetchService(source, fingerprint, flags)] };
  if (flags.issuer !== undefined) {
    if (isDidKey(flags.issuer))
      throw new BeforehandError("usage", "a did:key encodes its own key, and needs no key file");
    return { services: [], issuers: [{ iss: flags.issuer, key: await readPublicKey(source) }] };
  }
  if (!(await pathExists(source))) {
    throw new BeforehandError(
      "usage",
      `there is no file at ${quote(source)}. A URL begins with https://, and a fingerprint follows --fingerprint`,
    );
  }
  const trust = await readServiceFile(source);
  const matchingServices = fingerprint
    ? trust.services.flatMap((service) => selectByFingerprint(fingerprint, service))
    : trust.services;
  const services =
    fingerprint && !(await isSignedFile(source)) ? matchingServices.map(dropUnverifiedKeys) : matchingServices;
  // A fingerprint authenticates one service, and nothing else in the file.
  const issuers = fingerprint ? [] : (trust.issuers ?? []);
  if (services.length + issuers.length === 0) {
    throw new BeforehandError(
      "untrusted",
      fingerprint ? `${source} contains no service of fingerprint ${fingerprint}` : `${source} contains no service`,
    );
  }
  if (trust.witnesses)
    printDiagnostic(`The witnesses in ${source} are not imported; choose yours with: beforehand trust witness`);
  return { services, issuers };
}

/** Whether `path` contains policy statements, which prove their keys. A pipe cannot be reread, so it counts as unsigned. */
async function isSignedFile(path: string): Promise<boolean> {
  return (await isFile(path)) && detectFileKind("", await readFile(path, MAX_TRUST_BYTES)) === "statement";
}

async function fetchService(url: string, fingerprint: string | undefined, flags: CommonFlags): Promise<TrustedService> {
  const client = createServiceClient(flags, url);
  // An explicit fingerprint overrides the existing pin for this URL.
  const trust = fingerprint ? undefined : await readTrustIfPresent(getTrustPath(flags));
  try {
    const { service } = await Connection.open(client, {
      trust,
      fingerprint,
      confirm: (discoveredService) =>
        isLoopbackUrl(client.url) || confirmFingerprint(client.url, discoveredService.fingerprint),
    });
    return service;
  } catch (error) {
    if (!isForeignServiceError(error)) throw error;
    return discoverAndConfirmService(client, trust, fingerprint);
  }
}
