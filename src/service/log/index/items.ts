import { sha256 } from "../../../core/crypto/primitives.ts";
import { MAP_KEY_BYTES } from "../../../core/scitt/index/keys.ts";
import {
  COUNT_OFFSET,
  getKeyBit,
  HASH_OFFSET,
  hashIndexNode,
  KEY_OFFSET,
  LEAF_BYTES,
  readUint,
  writeUint,
} from "../../../core/scitt/index/proof.ts";
import { joinBytes } from "../../../util/bytes.ts";

// An index page is a sequence of items in key order. An item is a leaf, or a branch that references the subtree in
// another page. Interior nodes are not stored: the first bit at which adjacent keys differ determines the tree's shape.

/** A leaf, or a branch of the same length: `01 || a key in its subtree || split bit || height || page || hash`. */
export type PageItem = Uint8Array;

const KEY_BITS = 8 * MAP_KEY_BYTES;

export function isBranch(item: PageItem): boolean {
  return item[0] === 1;
}

export function getPageNumber(branch: PageItem): number {
  return readUint(branch, COUNT_OFFSET + 3, 5);
}

/** Returns the number of page levels below the highest of `items`. */
export function getHeight(items: readonly PageItem[]): number {
  return items.reduce((max, item) => Math.max(max, isBranch(item) ? (item[COUNT_OFFSET + 2] as number) : 0), 0);
}

/** Creates the branch that references `page`. Its hash is set later by `setBranchHash`. */
export function createBranch(page: number, items: readonly PageItem[]): PageItem {
  const branch = joinBytes(items.slice(0, 1)).fill(1, 0, 1);
  writeUint(branch, COUNT_OFFSET, 2, splitItems(items).bit);
  branch[COUNT_OFFSET + 2] = Math.min(getHeight(items) + 1, 255);
  writeUint(branch, COUNT_OFFSET + 3, 5, page);
  return branch;
}

/** Sets the hash of `branch` from the `items` of its page, whose own branches must already be hashed. */
export function setBranchHash(branch: PageItem, items: readonly PageItem[]): PageItem {
  branch.set(hashItems(items), HASH_OFFSET);
  return branch;
}

export function parseItems({ buffer, byteOffset, length }: Uint8Array): PageItem[] {
  return Array.from(
    { length: length / LEAF_BYTES },
    (_, i) => new Uint8Array(buffer, byteOffset + i * LEAF_BYTES, LEAF_BYTES),
  );
}

/**
 * Returns a negative number if the key of `probe` precedes the subtree of `item`, a positive one if it follows, and 0
 * if it is inside.
 */
export function compareToItem(probe: PageItem, item: PageItem): number {
  const bit = findFirstDifferingBit(probe, item);
  if (bit >= (isBranch(item) ? readUint(item, COUNT_OFFSET, 2) : KEY_BITS)) return 0;
  return getKeyBit(probe, bit) ? 1 : -1;
}

/** Splits two or more `items` at their topmost node. */
export function splitItems(items: readonly PageItem[]): { bit: number; left: PageItem[]; right: PageItem[] } {
  const bit = findFirstDifferingBit(items[0] as PageItem, items.at(-1) as PageItem);
  const splitIndex = items.findIndex((item) => getKeyBit(item, bit));
  return { bit, left: items.slice(0, splitIndex), right: items.slice(splitIndex) };
}

export function hashItems(items: readonly PageItem[]): Uint8Array {
  const [first] = items as [PageItem];
  if (items.length === 1) return isBranch(first) ? first.subarray(HASH_OFFSET) : sha256(first);
  const { bit, left, right } = splitItems(items);
  return hashIndexNode(bit, hashItems(left), hashItems(right));
}

function findFirstDifferingBit(a: PageItem, b: PageItem): number {
  for (let i = 0; i < MAP_KEY_BYTES; i++) {
    const differingBits = (a[KEY_OFFSET + i] as number) ^ (b[KEY_OFFSET + i] as number);
    if (differingBits) return 8 * i + Math.clz32(differingBits) - 24;
  }
  return KEY_BITS;
}
