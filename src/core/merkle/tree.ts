import { HASH_SIZE, hashChildren } from "./hash.ts";
import { getPerfectSpans, type Span } from "./spans.ts";

/**
 * Reads the stored hashes of the given leaves. Each leaf stores, concatenated, the hashes of the perfect spans that end
 * with it: its own, then those of width 2, 4 and so on. That is two hashes a leaf on average, written once.
 */
export type StoredHashReader = (leaves: readonly number[]) => Promise<readonly Uint8Array[]>;

/** The hashes of some spans of a stored tree, such as those of a proof. */
export async function readHashes(read: StoredHashReader, spans: readonly Span[]): Promise<Uint8Array[]> {
  return (await PartialTree.load(read, spans)).hashSpans(spans);
}

/** The root that a stored tree had at `size` leaves. */
export async function readRoot(read: StoredHashReader, size: number): Promise<Uint8Array> {
  return (await PartialTree.load(read, [{ start: 0, end: size }])).computeRoot(size);
}

/** The part of a Merkle tree that is in memory. */
export class PartialTree {
  /** By the span's last leaf. */
  readonly #storedHashes = new Map<number, Uint8Array[]>();
  /** Right-edge hashes, which every proof of one commit shares, by the span's first leaf. */
  readonly #edgeHashes = new Map<number, { end: number; hash: Uint8Array }>();

  /** Loads the stored hashes that `spans` require: O(log n) leaves for a proof or a root. */
  static async load(read: StoredHashReader, spans: readonly Span[]): Promise<PartialTree> {
    const leaves = [...new Set(spans.flatMap(getPerfectSpans).map(({ end }) => end - 1))];
    const tree = new PartialTree();
    for (const [i, stored] of (await read(leaves)).entries()) {
      const hashes = Array.from({ length: stored.length / HASH_SIZE }, (_, level) =>
        stored.subarray(level * HASH_SIZE, (level + 1) * HASH_SIZE),
      );
      tree.#storedHashes.set(leaves[i] as number, hashes);
    }
    return tree;
  }

  /** Returns a copy with only the hashes required to append to a tree of `size` leaves and prove the new leaves. */
  copyRightEdge(size: number): PartialTree {
    const tree = new PartialTree();
    for (const { end } of getPerfectSpans({ start: 0, end: size }))
      tree.#storedHashes.set(end - 1, this.#getStoredHashes(end - 1));
    return tree;
  }

  /** Adds the leaf at `index`, which must be the next one, and returns the hashes to store with it. */
  append(index: number, leaf: Uint8Array): readonly Uint8Array[] {
    const hashes = [leaf];
    for (let width = 1, level = 0; (index + 1) % (2 * width) === 0; width *= 2, level++) {
      hashes.push(hashChildren(this.#getStoredHashes(index - width)[level] as Uint8Array, hashes[level] as Uint8Array));
    }
    this.#storedHashes.set(index, hashes);
    return hashes;
  }

  computeRoot(size: number): Uint8Array {
    return this.hashSpan({ start: 0, end: size });
  }

  hashSpans(spans: readonly Span[]): Uint8Array[] {
    return spans.map((span) => this.hashSpan(span));
  }

  hashSpan(span: Span): Uint8Array {
    let level = 0;
    let width = 1;
    for (; 2 * width <= span.end - span.start; width *= 2) level++;
    const split = span.start + width;
    const left = this.#getStoredHashes(split - 1)[level] as Uint8Array;
    if (split === span.end) return left;

    const known = this.#edgeHashes.get(span.start);
    if (known?.end === span.end) return known.hash;
    const hash = hashChildren(left, this.hashSpan({ start: split, end: span.end }));
    this.#edgeHashes.set(span.start, { end: span.end, hash });
    return hash;
  }

  #getStoredHashes(leaf: number): Uint8Array[] {
    const hashes = this.#storedHashes.get(leaf);
    if (!hashes) throw new RangeError(`the hashes of leaf ${leaf} are not loaded`);
    return hashes;
  }
}
