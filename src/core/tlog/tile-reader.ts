import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { sha256 } from "../crypto/primitives.ts";
import { HASH_SIZE, hashChildren, hashLeaf } from "../merkle/hash.ts";
import { getPerfectSpans } from "../merkle/spans.ts";
import type { Checkpoint } from "./checkpoint.ts";
import { decodeEntries, formatTilePath, getLeavesPerHash, getTile, TILE_WIDTH, type Tile } from "./tile.ts";

/** Returns the resource at a tile `path` such as `tile/0/000`, or `undefined` if it does not exist. */
export type TileSource = (path: string) => Promise<Uint8Array | undefined>;

export const EMPTY_ROOT: Uint8Array = sha256(new Uint8Array(0)).slice();

/**
 * Reads a tiled log at a checkpoint. Every entry is verified against the checkpoint's root before it is returned.
 * @example for await (const entry of (await TileReader.open(checkpoint, source)).entries()) console.log(entry);
 */
export class TileReader {
  readonly #size: number;
  readonly #source: TileSource;
  /** By level: the partial tile's hashes, which the root covers directly. */
  readonly #edge: Uint8Array[][] = [];
  /** By level: the full tile that was read last. Reading in order needs no other. */
  readonly #recent = new Map<number, { index: number; hashes: Uint8Array[] }>();

  /**
   * Reads the right-edge tiles from `source`, and verifies them against the checkpoint's `size` and `root`.
   * @returns The reader.
   * @throws BeforehandError if a tile is missing or malformed, or the tiles do not yield `root`.
   */
  static async open({ size, root }: Checkpoint, source: TileSource): Promise<TileReader> {
    const reader = new TileReader(size, source);
    for (let level = 0; getLeavesPerHash(level) <= size; level++) {
      const tile = getTile(level, Math.floor(size / getLeavesPerHash(level + 1)), size);
      reader.#edge.push(tile.width > 0 ? await reader.#readTile(tile, splitHashes) : []);
    }
    const subtreeRoots = reader.#edge.toReversed().flatMap(computeSubtreeRoots);
    const computedRoot = size === 0 ? EMPTY_ROOT : subtreeRoots.reduceRight((right, left) => hashChildren(left, right));
    if (!equalBytes(computedRoot, root))
      throw new BeforehandError("bad-proof", "the tiles do not lead to the signed root");
    return reader;
  }

  private constructor(size: number, source: TileSource) {
    this.#size = size;
    this.#source = source;
  }

  /**
   * Yields the verified entries from index `from` to the checkpoint's size.
   * @throws BeforehandError if a tile is missing or malformed, or does not match its hash.
   */
  async *entries(from = 0): AsyncGenerator<Uint8Array> {
    for (let index = Math.floor(from / TILE_WIDTH); index * TILE_WIDTH < this.#size; index++) {
      const entries = await this.#readTile(getTile("entries", index, this.#size), decodeEntries);
      const leaves = await this.#readVerifiedHashes(0, index);
      const mismatchIndex = entries.findIndex((entry, i) => !equalBytes(hashLeaf(entry), leaves[i] as Uint8Array));
      if (mismatchIndex >= 0)
        throw new BeforehandError("bad-proof", `entry ${index * TILE_WIDTH + mismatchIndex} does not match its leaf`);
      yield* entries.slice(Math.max(0, from - index * TILE_WIDTH));
    }
  }

  /** Returns a tile's hashes. A full tile is verified against one hash of the level above. */
  async #readVerifiedHashes(level: number, index: number): Promise<Uint8Array[]> {
    const tile = getTile(level, index, this.#size);
    if (tile.width < TILE_WIDTH) return this.#edge[level] as Uint8Array[];
    const recent = this.#recent.get(level);
    if (recent?.index === index) return recent.hashes;

    const hashes = await this.#readTile(tile, splitHashes);
    const parentHashes = await this.#readVerifiedHashes(level + 1, Math.floor(index / TILE_WIDTH));
    if (!equalBytes(computeRoot(hashes), parentHashes[index % TILE_WIDTH] as Uint8Array)) {
      throw new BeforehandError("bad-proof", `${formatTilePath(tile)} does not lead to the signed root`);
    }
    this.#recent.set(level, { index, hashes });
    return hashes;
  }

  /** A log may drop a partial tile once the full one exists. */
  async #readTile(tile: Tile, split: (bytes: Uint8Array) => Uint8Array[]): Promise<Uint8Array[]> {
    for (const width of new Set([tile.width, TILE_WIDTH])) {
      const path = formatTilePath({ ...tile, width });
      const bytes = await this.#source(path);
      if (!bytes) continue;
      const items = split(bytes);
      if (items.length !== width)
        throw new BeforehandError("malformed", `${path} contains ${items.length} items, expected ${width}`);
      return items.slice(0, tile.width);
    }
    throw new BeforehandError("not-found", `the log does not serve ${formatTilePath(tile)}`);
  }
}

function splitHashes(bytes: Uint8Array): Uint8Array[] {
  if (bytes.length % HASH_SIZE !== 0) throw new BeforehandError("malformed", "a tile ends inside a hash");
  return Array.from({ length: bytes.length / HASH_SIZE }, (_, i) => bytes.subarray(i * HASH_SIZE, (i + 1) * HASH_SIZE));
}

function computeSubtreeRoots(hashes: readonly Uint8Array[]): Uint8Array[] {
  return getPerfectSpans({ start: 0, end: hashes.length }).map(({ start, end }) =>
    computeRoot(hashes.slice(start, end)),
  );
}

/** Computes the Merkle root of `hashes`, whose length must be a power of two. */
function computeRoot(hashes: readonly Uint8Array[]): Uint8Array {
  if (hashes.length === 1) return hashes[0] as Uint8Array;
  return hashChildren(computeRoot(hashes.slice(0, hashes.length / 2)), computeRoot(hashes.slice(hashes.length / 2)));
}
