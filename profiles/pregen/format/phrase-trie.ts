interface TrieNode<Value> {
  readonly children: Map<string, TrieNode<Value>>;
  value?: Value;
}

/** Finds known phrases in a list of words. Word boundaries inside a phrase are ignored. */
export class PhraseTrie<Value> {
  readonly #root: TrieNode<Value> = { children: new Map() };

  /** @param phrase The words of the phrase, concatenated. */
  addPhrase(phrase: string, value: Value): void {
    let node = this.#root;
    for (const char of phrase) {
      const child = node.children.get(char) ?? { children: new Map() };
      node.children.set(char, child);
      node = child;
    }
    node.value = value;
  }

  /** Returns the value of each phrase that equals a run of consecutive `words`. */
  findPhrases(words: readonly string[]): Value[] {
    const values: Value[] = [];
    for (let start = 0; start < words.length; start++) {
      let node: TrieNode<Value> | undefined = this.#root;
      for (let end = start; node && end < words.length; end++) {
        for (const char of words[end] as string) node = node?.children.get(char);
        if (node?.value !== undefined) values.push(node.value);
      }
    }
    return values;
  }
}
