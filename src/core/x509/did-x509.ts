import { toBase64Url } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { Hash } from "../crypto/algorithms.ts";
import { computeHash } from "../crypto/primitives.ts";
import { ATTRIBUTE_OIDS, type CertificateNames, getAltNames } from "./certificate-names.ts";

// did:x509:0:<hash>:<fingerprint of a CA>::<policy>:<value>..., where the leaf must satisfy every policy.

export const DID_X509_PREFIX = "did:x509:";

const HEAD = /^did:x509:0:sha(256|384|512):([\w-]+)$/;
const VALUE = /^([\w.-]|%[0-9a-fA-F]{2})+$/;

interface DidX509 {
  readonly hash: Hash;
  readonly fingerprint: string;
  readonly policies: readonly string[];
}

function parseDidX509(did: string): DidX509 {
  const [head = "", ...policies] = did.split("::");
  const [, bits, fingerprint] = HEAD.exec(head) ?? [];
  if (!fingerprint || policies.length === 0) {
    throw new BeforehandError("bad-key", `${quote(did)} is not did:x509:0:<hash>:<fingerprint>::<policy>`);
  }
  return { hash: `SHA-${bits}` as Hash, fingerprint, policies };
}

/** Returns the CA certificate that `did` identifies. `location` describes `certificates` in errors. */
export function findNamedCa(certificates: readonly Uint8Array[], did: string, location = "in x5chain"): Uint8Array {
  const { hash, fingerprint } = parseDidX509(did);
  const named = certificates.slice(1).find((der) => toBase64Url(computeHash(hash, der)) === fingerprint);
  if (!named) throw new BeforehandError("bad-key", `the CA that the did:x509 names is not ${location}`);
  return named;
}

export function checkPolicies(leaf: CertificateNames, did: string): void {
  for (const policy of parseDidX509(did).policies) {
    if (!satisfiesPolicy(leaf, policy)) {
      throw new BeforehandError("bad-key", `${leaf.label} does not meet the did:x509 policy ${quote(policy)}`);
    }
  }
}

function satisfiesPolicy(leaf: CertificateNames, policy: string): boolean {
  const [name, ...encoded] = policy.split(":");
  const values = encoded.map(decodeValue);
  const [first, second] = values;
  if (name === "eku" && values.length === 1) return leaf.extendedUsages.includes(first as string);
  if (name === "fulcio-issuer" && values.length === 1) return leaf.fulcioIssuer === `https://${first}`;
  if (name === "san" && values.length === 2 && (first === "dns" || first === "email" || first === "uri")) {
    return getAltNames(leaf, first).includes(second as string);
  }
  if (name === "subject" && values.length > 0 && values.length % 2 === 0) return hasSubject(leaf, values);
  throw new BeforehandError("bad-key", `the did:x509 policy ${quote(policy)} is unknown or ill-formed`);
}

/** The method has no repeated attributes, in the DID or in the certificate. */
function hasSubject({ attributes }: CertificateNames, pairs: readonly string[]): boolean {
  const oids = pairs.filter((_, i) => i % 2 === 0).map((key) => ATTRIBUTE_OIDS.get(key) ?? key);
  return (
    new Set(oids).size === oids.length &&
    oids.every((oid, i) => {
      const found = attributes.filter((attribute) => attribute.oid === oid);
      return found.length === 1 && found[0]?.value === pairs[2 * i + 1];
    })
  );
}

function decodeValue(encoded: string): string {
  try {
    if (VALUE.test(encoded)) return decodeURIComponent(encoded);
  } catch {
    // Not UTF-8: rejected below.
  }
  throw new BeforehandError("bad-key", `the did:x509 value ${quote(encoded)} is not percent-encoded UTF-8`);
}
