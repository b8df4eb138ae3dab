import { LRUCache } from "lru-cache";
import { PhraseTrie } from "./phrase-trie.ts";
import { listSingulars, listVariants, normalizeTerm, splitSubwords, splitWords } from "./spelling.ts";

interface ThesaurusEntry {
  /** Each matches whole words. */
  readonly synonyms: readonly string[];
  /** Each matches anywhere inside a word. */
  readonly stems?: readonly string[];
}

interface ParsedTerm<Name> {
  /** The entries that the term refers to. */
  readonly names: ReadonlySet<Name>;
  readonly subwords: readonly string[];
}

interface DenyList<Name> {
  readonly names: ReadonlySet<Name>;
  readonly variants: PhraseTrie<true>;
}

const MAX_CACHED_CHARACTERS = 256 * 1024;

/** Named entries with synonyms, and the test of whether a denied term applies to a requested one. */
export class Thesaurus<Name extends string> {
  readonly entries: Readonly<Record<Name, ThesaurusEntry>>;
  readonly #synonyms = new PhraseTrie<Name>();
  readonly #stems: (readonly [stem: string, name: Name])[] = [];
  readonly #unrelatedWords: ReadonlySet<string>;
  readonly #denyLists = new WeakMap<readonly string[], DenyList<Name>>();
  readonly #cache = new LRUCache<string, ParsedTerm<Name>>({
    max: 4096,
    maxSize: MAX_CACHED_CHARACTERS,
    sizeCalculation: (_, term) => term.length + 1,
    memoMethod: (term) => this.#parseTerm(term),
  });

  /** @param unrelatedWords Words that contain a stem, or are a variant of a synonym, by coincidence. */
  constructor(entries: Record<Name, ThesaurusEntry>, unrelatedWords: readonly string[] = []) {
    this.entries = entries;
    this.#unrelatedWords = new Set(unrelatedWords.map(normalizeTerm));
    for (const name of this.listNames()) {
      const { synonyms, stems = [] } = entries[name];
      for (const variant of [name, ...synonyms].map(normalizeTerm).flatMap((word) => this.#listVariants(word))) {
        this.#synonyms.addPhrase(variant, name);
      }
      this.#stems.push(...stems.map((stem) => [normalizeTerm(stem), name] as const));
    }
  }

  listNames(): Name[] {
    return Object.keys(this.entries) as Name[];
  }

  /** Returns every name and synonym. */
  listTerms(): string[] {
    return this.listNames().flatMap((name) => [name, ...this.entries[name].synonyms]);
  }

  /** Returns the entries that `term` refers to, in any spelling. */
  classifyTerm(term: string): ReadonlySet<Name> {
    return this.#cache.memo(term).names;
  }

  /** Returns a term of `requested` that shares an entry with a term of `denied`, or contains a variant of one. */
  findDenied(denied: readonly string[], requested: readonly string[]): string | undefined {
    if (denied.length === 0 || requested.length === 0) return undefined;
    const denyList = this.#denyLists.get(denied) ?? this.#compileDenyList(denied);
    return requested.find((term) => {
      const { names, subwords } = this.#cache.memo(term);
      return !names.isDisjointFrom(denyList.names) || denyList.variants.findPhrases(subwords).length > 0;
    });
  }

  #compileDenyList(denied: readonly string[]): DenyList<Name> {
    const variants = new PhraseTrie<true>();
    for (const word of denied.map(normalizeTerm)) {
      for (const variant of [...this.#listVariants(word), ...listSingulars(word)]) variants.addPhrase(variant, true);
    }
    const denyList = { names: new Set(denied.flatMap((term) => [...this.classifyTerm(term)])), variants };
    this.#denyLists.set(denied, denyList);
    return denyList;
  }

  #listVariants(word: string): string[] {
    return listVariants(word).filter((variant) => variant === word || !this.#unrelatedWords.has(variant));
  }

  #parseTerm(term: string): ParsedTerm<Name> {
    const subwords = splitSubwords(term);
    const words = splitWords(term)
      .filter((word) => !this.#unrelatedWords.has(word))
      .join(" ");
    const names = new Set([
      ...this.#synonyms.findPhrases(subwords),
      ...this.#stems.filter(([stem]) => words.includes(stem)).map(([, name]) => name),
    ]);
    return { names, subwords };
  }
}
