import { findClosestWord, quote } from "../../../../src/util/text.ts";
import type { LicenseBody } from "../../format/license.ts";
import { OBLIGATIONS } from "../../format/obligations.ts";
import { foldTerm, includesTerm } from "../../format/term-matching.ts";
import { CATEGORIES, CHANNELS, RIGHTS, VOCABULARY_VERSION } from "../../format/vocabulary.ts";
import { COUNTRY_CODES, findCountryCode } from "../decide/territories.ts";
import { createInvalidRequestError } from "../errors.ts";
import type { Policy } from "../state/records.ts";

// The terms that a new license may use. A misspelled one would be signed, and then match no request.

interface TermKind {
  readonly builtIn: readonly string[];
  /** The policy setting with the operator's additions. */
  readonly setting: Extract<keyof Policy, `extra_${string}`>;
  /** Returns the built-in term of which the unknown `term` is a synonym or an alternative name. */
  readonly resolveTerm?: (term: string) => string | undefined;
  /** Returns whether `known` contains `term`. Defaults to a case-insensitive match. */
  readonly isKnownTerm?: (known: readonly string[], term: string) => boolean;
}

const TERM_KINDS = {
  category: {
    builtIn: CATEGORIES.listTerms(),
    setting: "extra_categories",
    resolveTerm: (term) => [...CATEGORIES.classifyTerm(term)][0],
    isKnownTerm: (known, term) =>
      includesTerm(known, term) || includesTerm(known, foldTerm(term).replace(/[ -]/g, "_")),
  },
  channel: {
    builtIn: CHANNELS.listNames(),
    setting: "extra_channels",
    resolveTerm: (term) => [...CHANNELS.classifyTerm(term)][0],
  },
  territory: { builtIn: COUNTRY_CODES, setting: "extra_territories", resolveTerm: findCountryCode },
  right: { builtIn: RIGHTS, setting: "extra_rights" },
  // A provider reads an obligation as a JSON member, so its case matters.
  obligation: {
    builtIn: OBLIGATIONS,
    setting: "extra_obligations",
    isKnownTerm: (known, term) => known.includes(term),
  },
} satisfies Record<string, TermKind>;

/** Throws a 422 for the first term of `body` that is neither built in nor added by the operator. */
export function requireKnownTerms(body: LicenseBody, policy: Policy): void {
  const geoFences = body.extensions.flatMap(({ territories }) => (territories as string[] | undefined) ?? []);
  for (const [member, kind, terms = []] of [
    ["immutable_denials", "category", body.immutable_denials],
    ["deny_categories", "category", body.deny_categories],
    ["required_obligations", "obligation", Object.keys(body.required_obligations)],
    ["allowed_channels", "channel", body.allowed_channels],
    ["allowed_territories", "territory", body.allowed_territories],
    ["allowed_regions_v2", "territory", body.allowed_regions_v2 as string[] | undefined],
    ["extensions", "territory", geoFences],
    ["granted_rights", "right", body.granted_rights],
  ] as const) {
    for (const term of terms) requireKnownTerm(member, kind, term, policy);
  }
}

/** @param member The name of the member that contains `term`, for the error message. */
export function requireKnownTerm(member: string, kind: keyof typeof TERM_KINDS, term: string, policy: Policy): void {
  const { builtIn, setting, resolveTerm, isKnownTerm = includesTerm }: TermKind = TERM_KINDS[kind];
  const known = [...builtIn, ...(policy[setting] ?? [])];
  if (isKnownTerm(known, term)) return;
  // Any two letters are one edit away from some country code.
  const candidates = new Map(
    known.filter(({ length }) => length > 2).map((knownTerm) => [knownTerm.toLowerCase(), knownTerm]),
  );
  const suggestion = resolveTerm?.(term) ?? candidates.get(findClosestWord(term, candidates.keys()) ?? "");
  const hint = suggestion ? `did you mean ${quote(suggestion)}?` : "/.well-known/pg-policy lists the known terms.";
  throw createInvalidRequestError(
    `${member} has the unknown ${kind} ${quote(term)}; ${hint} The operator can add terms to ${setting}`,
  );
}

/** The built-in terms, as the registry publishes them. The operator's additions are in its policy. */
export const PUBLISHED_VOCABULARY: object = {
  version: VOCABULARY_VERSION,
  categories: CATEGORIES.entries,
  channels: CHANNELS.entries,
  obligations: OBLIGATIONS,
  rights: RIGHTS,
  territories: COUNTRY_CODES,
};
