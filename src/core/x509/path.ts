import * as pkijs from "pkijs";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { escapeControlCharacters, quote } from "../../util/text.ts";
import { MAX_CHAIN_BYTES } from "../cose/x5chain.ts";
import { EdDSA } from "../crypto/algorithms.ts";
import { verifySignature } from "../crypto/signature.ts";
import {
  type Certificate,
  createCertificateError,
  createUnsupportedCertificateError,
  EDWARDS,
  readCertificate,
  USAGE,
} from "./certificate.ts";
import { checkConstraints, checkIssuerHost } from "./constraints.ts";
import { DID_X509_PREFIX, findNamedCa } from "./did-x509.ts";

export type Validity = Pick<Certificate, "label" | "notBefore" | "notAfter">;

const STRONG_HASHES = ["SHA-256", "SHA-384", "SHA-512"];

// Passed to every call, because pkijs's default is a global that it cannot set up in every runtime.
const webCrypto = new pkijs.CryptoEngine({ crypto: globalThis.crypto });

export async function checkAnchor(der: Uint8Array): Promise<Certificate> {
  if (der.length > MAX_CHAIN_BYTES) throw new BeforehandError("malformed", "the anchor is too large for a certificate");
  const anchor = readCertificate(der, "the anchor");
  checkCa(anchor);
  return anchor;
}

/** Performs the time-independent part of path validation. Returns each certificate's validity period. */
export async function checkPath(chain: readonly Uint8Array[], anchor: Uint8Array, iss: string): Promise<Validity[]> {
  if (equalBytes(chain[0] as Uint8Array, anchor)) {
    throw new BeforehandError(
      "bad-key",
      "the leaf certificate is the anchor itself, and cannot vouch for its own name",
    );
  }
  const path = await buildPath(chain, await checkAnchor(anchor));
  const encoded = path.map(({ der }) => der);
  if (iss.startsWith(DID_X509_PREFIX)) findNamedCa(encoded, iss, "on the path to the anchor");

  for (const [height, ca] of path.entries()) {
    if (height === 0) continue;
    checkCa(ca);
    // A CA that renews its own key is exempt from both limits (RFC 5280 §6.1.3 b, §6.1.4 l).
    const intermediates = path.slice(1, height).filter(({ parsed }) => !parsed.subject.isEqual(parsed.issuer));
    if (intermediates.length > ca.pathLength)
      throw createCertificateError(ca, `allows a path length of only ${ca.pathLength}`);
    for (const subordinate of [path[0] as Certificate, ...intermediates]) checkConstraints(ca, subordinate);
    checkIssuerHost(ca, iss);
  }
  await runEngine(path);
  return path.map(({ label, notBefore, notAfter }) => ({ label, notBefore, notAfter }));
}

function checkCa(certificate: Certificate): void {
  if (!certificate.isCa) throw createCertificateError(certificate, "is not a CA");
  if (!(certificate.usage & USAGE.keyCertSign))
    throw createCertificateError(certificate, "lacks the key usage keyCertSign");
}

/**
 * Follows the chain in its order (RFC 9360 §2) as far as the anchor, checking each signature.
 * pkijs's own search would never return from two CAs that certify each other.
 */
async function buildPath(chain: readonly Uint8Array[], anchor: Certificate): Promise<Certificate[]> {
  let last = readCertificate(chain[0] as Uint8Array, "the leaf certificate");
  const path = [last];
  while (!(await isIssuedBy(last, anchor))) {
    const der = chain[path.length];
    if (!der) throw createCertificateError(last, `was not issued by ${anchor.label}`);
    const next = readCertificate(der, `certificate ${path.length + 1} of x5chain`);
    if (!(await isIssuedBy(last, next))) throw createCertificateError(last, `was not issued by ${next.label}`);
    if (path.some(({ parsed }) => equalBytes(parsed.tbsView, next.parsed.tbsView)))
      throw createCertificateError(next, "is repeated");
    path.push(next);
    last = next;
  }
  return [...path, anchor];
}

async function isIssuedBy(certificate: Certificate, issuer: Certificate): Promise<boolean> {
  const { parsed } = certificate;
  if (!parsed.issuer.isEqual(issuer.parsed.subject)) return false;
  const { algorithmId } = parsed.signatureAlgorithm;
  const edwards = EDWARDS[algorithmId]; // pkijs has no EdDSA.
  if (edwards) {
    const signature = parsed.signatureValue.valueBlock.valueHexView;
    return issuer.key.type === edwards && verifySignature(EdDSA, issuer.key, parsed.tbsView, signature);
  }
  if (!STRONG_HASHES.includes(webCrypto.getHashAlgorithm(parsed.signatureAlgorithm))) {
    throw createUnsupportedCertificateError(
      certificate,
      `is signed with SHA-1 or another unsupported algorithm (${quote(algorithmId)})`,
    );
  }
  return parsed.verify(issuer.parsed, webCrypto).catch(() => false);
}

/** Runs pkijs's validation engine on `path`, which adds certificate policy checks. */
async function runEngine(path: readonly Certificate[]): Promise<void> {
  // The engine requires a time, so pass one at which the path is valid. If there is none, `validatePath` rejects every
  // time.
  const start = Math.max(...path.map(({ notBefore }) => notBefore.getTime()));
  if (path.some(({ notAfter }) => notAfter.getTime() < start)) return;

  const certificates = path.map(({ parsed }) => parsed);
  const engine = new pkijs.CertificateChainValidationEngine({
    trustedCerts: certificates.slice(-1),
    certs: certificates.slice(0, -1).reverse(), // The engine treats the last as the leaf.
    checkDate: new Date(start),
    findIssuer: async (certificate) => certificates.slice(certificates.indexOf(certificate) + 1).slice(0, 1),
  });
  const { result, resultMessage } = await engine.verify({}, webCrypto);
  if (!result) {
    throw new BeforehandError(
      "bad-key",
      `the path fails its policy or name constraints: ${escapeControlCharacters(resultMessage)}`,
    );
  }
}
