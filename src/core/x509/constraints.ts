import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import type { Attribute, CertificateNames, GeneralName } from "./certificate-names.ts";
import { getIssuerHost } from "./names.ts";

// Name constraints (RFC 5280 §4.2.1.10). pkijs ignores the anchor's, accepts a certificate if any one name is
// permitted, and lets a lower CA widen a higher CA's subtrees. Here each CA's constraints apply to every name below it.

const EMAIL_ADDRESS = "1.2.840.113549.1.9.1";

export function checkConstraints(ca: CertificateNames, subordinate: CertificateNames): void {
  for (const name of listNames(subordinate)) {
    const matchBases = (bases: readonly GeneralName[]): (boolean | undefined)[] =>
      bases.filter(({ form }) => form === name.form).map((base) => isWithin(name, base));
    if (!isAllowed(matchBases(ca.permitted), matchBases(ca.excluded))) {
      const nameText =
        "value" in name && typeof name.value === "string" ? quote(name.value) : `of the form ${name.form}`;
      throw createConstraintError(`the name ${nameText} in ${subordinate.label}`, ca);
    }
  }
}

/** A DNS name and a URI can each prove `https://host`, so a CA that is limited in one form may not use the other. */
export function checkIssuerHost(ca: CertificateNames, iss: string): void {
  const host = getIssuerHost(iss) ?? (/^https?:/i.test(iss) ? getUriHost(iss) : null);
  if (host === null) return;
  const matchBases = (bases: readonly GeneralName[]): (boolean | undefined)[] =>
    bases.flatMap((base) =>
      base.form === "dns" || base.form === "uri" ? [isHostWithin(host, base.value, base.form === "dns")] : [],
    );
  if (!isAllowed(matchBases(ca.permitted), matchBases(ca.excluded)))
    throw createConstraintError(`the issuer ${quote(iss)}`, ca);
}

function createConstraintError(description: string, ca: CertificateNames): BeforehandError {
  return new BeforehandError("bad-key", `${description} is outside the name constraints of ${ca.label}`);
}

/** Fails closed: an `undefined` comparison result neither permits a name nor clears it of an exclusion. */
function isAllowed(permitted: (boolean | undefined)[], excluded: (boolean | undefined)[]): boolean {
  return (permitted.length === 0 || permitted.includes(true)) && excluded.every((within) => within === false);
}

function listNames({ attributes, altNames }: CertificateNames): GeneralName[] {
  const emails = attributes.filter(({ oid }) => oid === EMAIL_ADDRESS);
  const names: GeneralName[] = [...altNames, ...emails.map(({ value = "" }) => ({ form: "email" as const, value }))];
  return attributes.length > 0 ? [...names, { form: "directory", value: attributes }] : names;
}

function isWithin(name: GeneralName, base: GeneralName): boolean | undefined {
  if (name.form === "dns" && base.form === "dns") return isHostWithin(name.value, base.value, true);
  if (name.form === "uri" && base.form === "uri") return isHostWithin(getUriHost(name.value), base.value, false);
  if (name.form === "email" && base.form === "email") {
    const [local, host, ...extraParts] = name.value.split("@");
    if (extraParts.length > 0) return undefined;
    const atIndex = base.value.lastIndexOf("@");
    return (
      (atIndex < 0 || local === base.value.slice(0, atIndex)) &&
      isHostWithin(host, base.value.slice(atIndex + 1), false)
    );
  }
  if (name.form === "directory" && base.form === "directory") {
    return base.value.every((attribute, i) => isSameAttribute(attribute, name.value[i]));
  }
  if (name.form === "ip" && base.form === "ip") {
    const [address, range] = [name.value, base.value]; // A range is an address and then a mask.
    const computeMaskedDifference = (byte: number, i: number): number =>
      (byte ^ (range[i] ?? 0)) & (range[address.length + i] ?? 0);
    return range.length === 2 * address.length && !address.some(computeMaskedDifference);
  }
  return undefined;
}

/** A base with a leading dot means its subdomains. Any other means itself, and for DNS names its subdomains too. */
function isHostWithin(host: string | undefined, base: string, withSubdomains: boolean): boolean | undefined {
  if (!host || !/^(\*\.)?[\w-]+(\.[\w-]+)*$/.test(host)) return undefined;
  const [name, domain] = [host.toLowerCase(), base.toLowerCase()];
  if (domain === "" || domain.startsWith(".")) return name.endsWith(domain);
  return name === domain || (withSubdomains && name.endsWith(`.${domain}`));
}

function getUriHost(uri: string): string | undefined {
  return /^[a-z][a-z0-9+.-]*:\/\/([^/?#@:]+)(:\d*)?($|[/?#])/i.exec(uri)?.[1];
}

function isSameAttribute(a: Attribute, b: Attribute | undefined): boolean {
  const normalize = (text: string): string => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
  return (
    a.oid === b?.oid && a.value !== undefined && b.value !== undefined && normalize(a.value) === normalize(b.value)
  );
}
