import { iso31661 } from "iso-3166/1.js";

/** The assigned codes of ISO 3166-1 alpha-2. */
export const COUNTRY_CODES: readonly string[] = iso31661.map(({ alpha2 }) => alpha2);

let codeByName: Map<string, string> | undefined;

/** Returns the alpha-2 code for a country's code or English name, or for a subdivision code such as "US-CA". */
export function findCountryCode(territory: string): string | undefined {
  const text = territory.normalize("NFKC").trim();
  codeByName ??= indexCountryNames();
  return codeByName.get(toCountryKey(text)) ?? codeByName.get(toCountryKey(/^(\w\w)-\w{1,3}$/.exec(text)?.[1] ?? ""));
}

function indexCountryNames(): Map<string, string> {
  const styles = (["long", "short"] as const).map((style) => new Intl.DisplayNames("en", { type: "region", style }));
  return new Map(
    iso31661.flatMap(({ alpha2, alpha3, name }) =>
      [alpha2, alpha3, name, ...styles.map((style) => style.of(alpha2) ?? name)].map(
        (alias) => [toCountryKey(alias), alpha2] as const,
      ),
    ),
  );
}

function toCountryKey(name: string): string {
  return name
    .normalize("NFKD")
    .replace(/[\p{M}.\s_]/gu, "")
    .toLowerCase();
}
