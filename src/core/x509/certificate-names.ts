/** An attribute of a distinguished name. `value` is absent if it is not text. */
export interface Attribute {
  readonly oid: string;
  readonly value: string | undefined;
}

export type GeneralName =
  | { readonly form: "dns" | "email" | "uri"; readonly value: string }
  | { readonly form: "ip"; readonly value: Uint8Array }
  | { readonly form: "directory"; readonly value: readonly Attribute[] }
  | { readonly form: "other" };

/** The names and name constraints of a certificate as plain values, so that name checks do not load pkijs. */
export interface CertificateNames {
  /** How errors refer to the certificate. */
  readonly label: string;
  readonly attributes: readonly Attribute[];
  readonly altNames: readonly GeneralName[];
  readonly permitted: readonly GeneralName[];
  readonly excluded: readonly GeneralName[];
  readonly extendedUsages: readonly string[];
  readonly fulcioIssuer: string | undefined;
}

export const ATTRIBUTE_OIDS: ReadonlyMap<string, string> = new Map([
  ["CN", "2.5.4.3"],
  ["C", "2.5.4.6"],
  ["L", "2.5.4.7"],
  ["ST", "2.5.4.8"],
  ["STREET", "2.5.4.9"],
  ["O", "2.5.4.10"],
  ["OU", "2.5.4.11"],
]);

export function getAltNames({ altNames }: CertificateNames, form: "dns" | "email" | "uri"): string[] {
  return altNames.flatMap((name) => (name.form === form ? [name.value] : []));
}
