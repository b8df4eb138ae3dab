import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { PublicKey } from "../crypto/keys.ts";
import { createCertificateError, readCertificate, USAGE } from "./certificate.ts";
import { type CertificateNames, getAltNames } from "./certificate-names.ts";
import { checkPolicies, DID_X509_PREFIX, findNamedCa } from "./did-x509.ts";
import { getIssuerHost, isKeyDerivedName, isStringOrUri } from "./names.ts";

export function validateLeafCertificate(chain: readonly Uint8Array[], iss: string): PublicKey {
  if (!isStringOrUri(iss)) {
    throw new BeforehandError(
      "malformed",
      `iss ${quote(iss)} must have 1 to 8192 characters, and be a URI if it has a colon`,
    );
  }
  if (isKeyDerivedName(iss))
    throw new BeforehandError("bad-key", `${quote(iss)} names a key, for which no CA can vouch`);
  const leaf = readCertificate(chain[0] as Uint8Array, "the leaf certificate");
  if (leaf.isCa) throw createCertificateError(leaf, "is a CA, which may not sign statements");
  if (!(leaf.usage & USAGE.digitalSignature))
    throw createCertificateError(leaf, "lacks the key usage digitalSignature");
  if (iss.startsWith(DID_X509_PREFIX)) {
    findNamedCa(chain, iss);
    checkPolicies(leaf, iss);
  } else if (!certifiesIssuer(leaf, iss)) throw createCertificateError(leaf, `has no subjectAltName for ${quote(iss)}`);
  return leaf.key;
}

/** Whether a subjectAltName of `leaf` matches `iss`. Wildcards and the common name are ignored. */
function certifiesIssuer(leaf: CertificateNames, iss: string): boolean {
  const host = getIssuerHost(iss);
  return (
    (iss.includes(":") && getAltNames(leaf, "uri").includes(iss)) ||
    getAltNames(leaf, "dns").some((name) => name.toLowerCase() === host) ||
    getAltNames(leaf, "email").some((address) => `mailto:${address}` === iss)
  );
}
