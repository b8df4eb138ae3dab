import "reflect-metadata";
import { createHash, generateKeyPairSync } from "node:crypto";
import * as x509 from "@peculiar/x509";
import { getWebKeyParameters } from "../../src/core/crypto/backend-web.ts";
import type { Jwk, KeyType } from "../../src/core/crypto/keys.ts";
import { generateKey, importSigner, type Signer } from "../../src/core/crypto/signature.ts";

export interface CertificateOptions {
  /** A distinguished name, such as `CN=Evals, O=Example`. */
  subject?: string;
  dns?: string[];
  uris?: string[];
  emails?: string[];
  /** Extended key usages, as OIDs. */
  eku?: string[];
  /** Defaults to P-256. An RSA key has `rsaBits` bits, which defaults to 2048. */
  keyType?: KeyType;
  rsaBits?: number;
  /** The hash with which the issuer signs this certificate. */
  hash?: string;
  /** The validity period defaults to 2020-01-01 through 2045-01-01. */
  notBefore?: Date;
  notAfter?: Date;
  ca?: boolean;
  pathLength?: number;
  /** `null` omits the key usage extension. */
  usages?: (keyof typeof x509.KeyUsageFlags)[] | null;
  permitted?: x509.JsonGeneralName[];
  excluded?: x509.JsonGeneralName[];
  extensions?: { oid: string; critical: boolean; value: Uint8Array }[];
}

export interface TestCertificate {
  readonly der: Uint8Array;
  /** The x5chain: this certificate, followed by each issuer's up to and including the root. */
  readonly chain: Uint8Array[];
  readonly subject: string;
  readonly jwk: Jwk;
  /** Throws if the key is RSA with fewer than 2048 bits. */
  readonly signer: Signer;
}

/** Creates a root CA, or an intermediate CA if `issuer` is set. */
export function createCa(options: CertificateOptions = {}, issuer?: TestCertificate): Promise<TestCertificate> {
  return issueCertificate(
    { subject: `CN=CA ${issuer?.chain.length ?? 0}`, ca: true, usages: ["keyCertSign"], ...options },
    issuer,
  );
}

/** Creates an end-entity certificate, which is self-signed if `issuer` is undefined. */
export function createLeafCertificate(
  issuer: TestCertificate | undefined,
  options: CertificateOptions = {},
): Promise<TestCertificate> {
  return issueCertificate({ subject: "CN=Leaf", ca: false, usages: ["digitalSignature"], ...options }, issuer);
}

/** Returns the did:x509 for the root `ca` and `policies`, such as "subject:CN:Leaf". */
export function formatDidX509(ca: TestCertificate, policies: string, hash = "sha256"): string {
  return `did:x509:0:${hash}:${createHash(hash).update(ca.der).digest("base64url")}::${policies}`;
}

async function issueCertificate(
  options: CertificateOptions,
  issuer: TestCertificate | undefined,
): Promise<TestCertificate> {
  const { subject = "", keyType = "P-256", rsaBits = 2048, hash = "SHA-256" } = options;
  const jwk: Jwk =
    keyType === "RSA"
      ? generateKeyPairSync("rsa", { modulusLength: rsaBits }).privateKey.export({ format: "jwk" })
      : await generateKey(keyType);
  const getAlgorithm = ({ crv }: Jwk) => ({
    ...(crv ? getWebKeyParameters(crv as KeyType) : { name: "RSASSA-PKCS1-v1_5" }),
    hash,
  });
  const { kty, crv, x, y, n, e } = jwk;
  const issuerJwk = issuer?.jwk ?? jwk;
  const certificate = await x509.X509CertificateGenerator.create({
    subject,
    issuer: issuer?.subject ?? subject,
    notBefore: options.notBefore ?? new Date("2020-01-01"),
    notAfter: options.notAfter ?? new Date("2045-01-01"),
    publicKey: await crypto.subtle.importKey("jwk", { kty, crv, x, y, n, e }, getAlgorithm(jwk), true, ["verify"]),
    signingKey: await crypto.subtle.importKey("jwk", issuerJwk, getAlgorithm(issuerJwk), false, ["sign"]),
    signingAlgorithm: getAlgorithm(issuerJwk),
    extensions: createExtensions(options),
  });
  const der = new Uint8Array(certificate.rawData);
  const signer = rsaBits < 2048 ? undefined : await importSigner(jwk);
  return {
    der,
    chain: [der, ...(issuer?.chain ?? [])],
    subject,
    jwk,
    get signer() {
      if (!signer) throw new Error(`cannot sign with an RSA key of ${rsaBits} bits; the minimum is 2048`);
      return signer;
    },
  };
}

function createExtensions(options: CertificateOptions): x509.Extension[] {
  const { dns = [], uris = [], emails = [], usages, eku, permitted, excluded } = options;
  const toGeneralNames = (type: x509.GeneralNameType, values: string[]) => values.map((value) => ({ type, value }));
  const names = [...toGeneralNames("dns", dns), ...toGeneralNames("url", uris), ...toGeneralNames("email", emails)];
  const encodeSubtrees = (tag: number, bases?: x509.JsonGeneralName[]) =>
    bases
      ? [
          encodeTlv(
            tag,
            ...bases.map(({ type, value }) =>
              encodeTlv(0x30, new Uint8Array(new x509.GeneralName(type, value).rawData)),
            ),
          ),
        ]
      : [];
  return [
    new x509.BasicConstraintsExtension(options.ca === true, options.pathLength, true),
    usages &&
      new x509.KeyUsagesExtension(
        usages.reduce((bits, usage) => bits | x509.KeyUsageFlags[usage], 0),
        true,
      ),
    names.length > 0 && new x509.SubjectAlternativeNameExtension(names),
    eku && new x509.ExtendedKeyUsageExtension(eku),
    (permitted || excluded) &&
      new x509.Extension(
        "2.5.29.30",
        true,
        encodeTlv(0x30, ...encodeSubtrees(0xa0, permitted), ...encodeSubtrees(0xa1, excluded)),
      ),
    ...(options.extensions ?? []).map(
      ({ oid, critical, value }) => new x509.Extension(oid, critical, new Uint8Array(value)),
    ),
  ].filter((extension) => extension instanceof x509.Extension);
}

/** Encodes a DER tag-length-value item. The content must be shorter than 256 bytes. */
function encodeTlv(tag: number, ...parts: Uint8Array[]): Uint8Array<ArrayBuffer> {
  const content = Buffer.concat(parts);
  return Uint8Array.of(tag, ...(content.length < 128 ? [] : [0x81]), content.length, ...content);
}
