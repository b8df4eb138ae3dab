import * as pkijs from "pkijs";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError, getErrorMessage, InconclusiveError } from "../../util/errors.ts";
import { escapeControlCharacters, quote } from "../../util/text.ts";
import { type PublicKey, SUPPORTED_KEYS, validatePublicKey } from "../crypto/keys.ts";
import { ATTRIBUTE_OIDS, type Attribute, type CertificateNames, type GeneralName } from "./certificate-names.ts";

/** The extensions that are processed, here or by pkijs's engine, and so may be critical. */
const EXTENSION = {
  keyUsage: "2.5.29.15",
  subjectAltName: "2.5.29.17",
  basicConstraints: "2.5.29.19",
  nameConstraints: "2.5.29.30",
  certificatePolicies: "2.5.29.32",
  policyMappings: "2.5.29.33",
  policyConstraints: "2.5.29.36",
  extendedKeyUsage: "2.5.29.37",
  inhibitAnyPolicy: "2.5.29.54",
} as const;
const PROCESSED_OIDS: readonly string[] = Object.values(EXTENSION);
const FULCIO_ISSUER = "1.3.6.1.4.1.57264.1.1";

/** Bits of the first byte of keyUsage. */
export const USAGE = { digitalSignature: 0x80, keyCertSign: 0x04 } as const;

const RSA = "1.2.840.113549.1.1.1";
const EC = "1.2.840.10045.2.1";
export const EDWARDS: Readonly<Record<string, "Ed25519" | "Ed448">> = {
  "1.3.101.112": "Ed25519",
  "1.3.101.113": "Ed448",
};
const CURVES: Readonly<Record<string, "P-256" | "P-384" | "P-521">> = {
  "1.2.840.10045.3.1.7": "P-256",
  "1.3.132.0.34": "P-384",
  "1.3.132.0.35": "P-521",
};

/** Every name is compared with every constraint, so their numbers are bounded. */
const MAX_NAMES = 256;

export interface Certificate extends CertificateNames {
  readonly der: Uint8Array;
  readonly parsed: pkijs.Certificate;
  /** Escaped for display. */
  readonly subject: string;
  readonly key: PublicKey;
  readonly notBefore: Date;
  readonly notAfter: Date;
  readonly isCa: boolean;
  readonly pathLength: number;
  /** All bits are set if the certificate has no keyUsage. */
  readonly usage: number;
}

export function createCertificateError({ label }: Pick<CertificateNames, "label">, cause: string): BeforehandError {
  return new BeforehandError("bad-key", `${label} ${cause}`);
}

/** The error for a certificate that may be valid, but uses a feature that is not implemented here. */
export function createUnsupportedCertificateError(
  { label }: Pick<CertificateNames, "label">,
  cause: string,
): InconclusiveError {
  return new InconclusiveError("bad-key", `${label} ${cause}`);
}

/** Parses a certificate. Throws if it is unusable at every position of a path. `description` names it in errors. */
export function readCertificate(der: Uint8Array, description: string): Certificate {
  try {
    return parseCertificate(der, description);
  } catch (cause) {
    if (cause instanceof BeforehandError) throw cause;
    const message = `${description} is not a DER X.509 certificate: ${escapeControlCharacters(getErrorMessage(cause).slice(0, 200))}`;
    throw new BeforehandError("malformed", message, { cause });
  }
}

function parseCertificate(der: Uint8Array, description: string): Certificate {
  const parsed = pkijs.Certificate.fromBER(new Uint8Array(der));
  // pkijs reads BER and ignores what follows it, either of which would give one certificate many fingerprints.
  if (!equalBytes(new Uint8Array(parsed.toSchema().toBER()), der))
    throw new Error("it has trailing bytes or a non-DER encoding");
  if (!parsed.signature.isEqual(parsed.signatureAlgorithm)) throw new Error("it names two signature algorithms");
  const [notBefore, notAfter] = [parsed.notBefore.value, parsed.notAfter.value];
  if (Number.isNaN(notBefore.getTime() + notAfter.getTime())) throw new Error("it has an invalid date");

  const attributes = parseAttributes(parsed.subject);
  const subject = describeName(attributes);
  const label = `${description} (${quote(subject)})`;
  const extensions = parseExtensions(parsed, label);
  const getExtension = <T>(name: keyof typeof EXTENSION, type: new () => T): T | undefined => {
    const found = extensions.get(EXTENSION[name]);
    if (found && !(found.parsedValue instanceof type)) throw new Error(`its ${name} cannot be read`);
    return found?.parsedValue as T | undefined;
  };
  const basicConstraints = getExtension("basicConstraints", pkijs.BasicConstraints);
  const constraints = getExtension("nameConstraints", pkijs.NameConstraints);
  const fulcio = extensions.get(FULCIO_ISSUER)?.extnValue.valueBlock.valueHexView;
  return {
    der,
    parsed,
    label,
    subject,
    attributes,
    notBefore,
    notAfter,
    key: parsePublicKey(parsed.subjectPublicKeyInfo, label),
    isCa: basicConstraints?.cA === true,
    pathLength:
      typeof basicConstraints?.pathLenConstraint === "number"
        ? basicConstraints.pathLenConstraint
        : Number.POSITIVE_INFINITY,
    usage: parseKeyUsage(extensions.get(EXTENSION.keyUsage)),
    altNames: parseGeneralNames(getExtension("subjectAltName", pkijs.AltName)?.altNames, label),
    permitted: parseGeneralNames(constraints?.permittedSubtrees?.map(getSubtreeBase), label),
    excluded: parseGeneralNames(constraints?.excludedSubtrees?.map(getSubtreeBase), label),
    extendedUsages: getExtension("extendedKeyUsage", pkijs.ExtKeyUsage)?.keyPurposes ?? [],
    fulcioIssuer: fulcio && new TextDecoder().decode(fulcio),
  };
}

function parseExtensions(parsed: pkijs.Certificate, label: string): Map<string, pkijs.Extension> {
  const extensions = new Map<string, pkijs.Extension>();
  for (const extension of parsed.extensions ?? []) {
    const oid = extension.extnID;
    if (extensions.has(oid)) throw new Error(`it repeats the extension ${oid}`);
    if (PROCESSED_OIDS.includes(oid)) {
      // pkijs returns an empty value for a malformed extension, which would constrain nothing.
      const value = extension.parsedValue;
      if (!value || "parsingError" in value) throw new Error(`its extension ${oid} cannot be read`);
    } else if (extension.critical)
      throw createUnsupportedCertificateError({ label }, `has the unknown critical extension ${quote(oid)}`);
    extensions.set(oid, extension);
  }
  return extensions;
}

function parseKeyUsage(extension: pkijs.Extension | undefined): number {
  if (!extension) return 0xff;
  const [tag, , unusedBits = 0, ...valueBytes] = extension.extnValue.valueBlock.valueHexView;
  if (tag !== 0x03) throw new Error("its keyUsage is not a bit string");
  return (valueBytes[0] ?? 0) & (valueBytes.length === 1 ? 0xff << unusedBits : 0xff);
}

function parsePublicKey({ algorithm, subjectPublicKey }: pkijs.PublicKeyInfo, label: string): PublicKey {
  const bytes = subjectPublicKey.valueBlock.valueHexView;
  const validateKey = (key: PublicKey): PublicKey => {
    try {
      return validatePublicKey(key);
    } catch (error) {
      throw createCertificateError({ label }, `has an unacceptable key: ${getErrorMessage(error)}`);
    }
  };
  const edwards = EDWARDS[algorithm.algorithmId];
  if (edwards) return validateKey({ type: edwards, x: bytes });
  if (algorithm.algorithmId === RSA) {
    const { modulus, publicExponent } = pkijs.RSAPublicKey.fromBER(new Uint8Array(bytes));
    const stripSignByte = (valueBytes: Uint8Array): Uint8Array => valueBytes.subarray(valueBytes[0] === 0 ? 1 : 0);
    const [n, e] = [modulus.valueBlock.valueHexView, publicExponent.valueBlock.valueHexView];
    return validateKey({ type: "RSA", n: stripSignByte(n), e: stripSignByte(e) });
  }
  const curve = algorithm.algorithmId === EC && CURVES[String(algorithm.algorithmParams?.valueBlock)];
  if (!curve || bytes[0] !== 0x04) {
    throw createUnsupportedCertificateError({ label }, `has an unsupported or compressed key: use ${SUPPORTED_KEYS}`);
  }
  const middle = (bytes.length + 1) >> 1;
  return validateKey({ type: curve, x: bytes.subarray(1, middle), y: bytes.subarray(middle) });
}

function getSubtreeBase({ base, minimum, maximum }: pkijs.GeneralSubtree): pkijs.GeneralName {
  if (minimum !== 0 || maximum !== undefined) throw new Error("a name constraint has a minimum or a maximum");
  return base;
}

/** The numbers are GeneralName's tags (RFC 5280 §4.2.1.6). */
function parseGeneralNames(names: readonly pkijs.GeneralName[] = [], label: string): GeneralName[] {
  if (names.length > MAX_NAMES) throw createCertificateError({ label }, `lists more than ${MAX_NAMES} names`);
  return names.map(({ type, value }): GeneralName => {
    if (type === 1) return { form: "email", value };
    if (type === 2) return { form: "dns", value };
    if (type === 4) return { form: "directory", value: parseAttributes(value) };
    if (type === 6) return { form: "uri", value };
    return type === 7 ? { form: "ip", value: value.valueBlock.valueHexView } : { form: "other" };
  });
}

function parseAttributes({ typesAndValues }: pkijs.RelativeDistinguishedNames): Attribute[] {
  return typesAndValues.map(({ type, value }) => {
    const text: unknown = value.valueBlock.value;
    return { oid: type, value: typeof text === "string" ? text : undefined };
  });
}

function describeName(attributes: readonly Attribute[]): string {
  const getShortName = (oid: string): string => [...ATTRIBUTE_OIDS].find(([, known]) => known === oid)?.[0] ?? oid;
  return escapeControlCharacters(attributes.map(({ oid, value }) => `${getShortName(oid)}=${value ?? "?"}`).join(", "));
}
