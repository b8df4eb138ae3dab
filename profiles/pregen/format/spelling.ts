import { foldTerm } from "./term-matching.ts";

// Reduces the spellings of a term to one form, so that "N.S.F.W.", "nsfw" and "ｎｓｆｗ" compare equal.
// The result is lossy. Use it to match denials only, never grants.

/** Digits, symbols, and Cyrillic and Greek letters that substitute for a Latin letter. "1" can be "i" or "l". */
const HOMOGLYPHS = {
  a: "4@аαɑ",
  b: "вβ",
  c: "сϲ",
  d: "ԁ",
  e: "3еε",
  g: "ɡ",
  h: "нһη",
  i: "1lıіӏι",
  j: "ј",
  k: "кκ",
  m: "мμ",
  n: "ν",
  o: "0оο",
  p: "рρ",
  s: "5$ѕ",
  t: "7тτ",
  w: "ԝ",
  x: "хχ",
  y: "уυ",
};
const LATIN_BY_HOMOGLYPH = new Map(
  Object.entries(HOMOGLYPHS).flatMap(([latin, homoglyphs]) => Array.from(homoglyphs, (char) => [char, latin] as const)),
);

/** Accents, invisible characters and apostrophes. */
const IGNORED_CHARACTERS = /[\p{M}\p{Default_Ignorable_Code_Point}'’]/gu;
const WORD_PATTERN = /[\p{L}\p{N}@$]+/gu;
/** Matches the boundary inside a word such as "hateSpeech" or "gore2". */
const INNER_BOUNDARY = /(?<=\p{Ll})(?=\p{Lu})|(?<=\p{L})(?=\p{N})|(?<=\p{N})(?=\p{L})/gu;
/** Bounds the variants of a word, whose total size is quadratic in its length. */
const MAX_TRANSPOSITIONS = 20;

/** Returns the normalized words of `term`. A term with no letter or digit, such as an emoji, is only case-folded. */
export function splitWords(term: string): string[] {
  const words = stripIgnored(term)
    .toLowerCase()
    .replace(/(?<=\d)\+/g, "plus")
    .match(WORD_PATTERN);
  return words?.map((word) => word.replace(/./gu, (char) => LATIN_BY_HOMOGLYPH.get(char) ?? char)) ?? [foldTerm(term)];
}

/** Like `splitWords`, but also splits where the case changes and around digits. */
export function splitSubwords(term: string): string[] {
  return splitWords(stripIgnored(term).replace(INNER_BOUNDARY, " "));
}

/** Returns `term` as one normalized word. */
export function normalizeTerm(term: string): string {
  return splitSubwords(term).join("");
}

/** Returns the normalized `word`, its English plurals, and each form with two adjacent inner letters transposed. */
export function listVariants(word: string): string[] {
  const plural = /(s|x|ch|sh)$/.test(word) ? `${word}es` : `${word.replace(/(?<=[^aeiou])y$/, "ie")}s`;
  // The first and last letters are not transposed: otherwise "gore" would match "ogre", and "bear" would match "bare".
  const transposed = Array.from(
    { length: Math.min(word.length - 3, MAX_TRANSPOSITIONS) },
    (_, i) => word.slice(0, i + 1) + word[i + 2] + word[i + 1] + word.slice(i + 3),
  );
  return [word, plural, ...transposed];
}

/** Returns each word of which the normalized `word` could be the English plural. */
export function listSingulars(word: string): string[] {
  return /..[^s]s$/.test(word) ? [word.slice(0, -1), word.replace(/ies$/, "y").replace(/(?<=s|x|ch|sh)es$/, "")] : [];
}

function stripIgnored(term: string): string {
  return term.normalize("NFKD").replace(IGNORED_CHARACTERS, "");
}
