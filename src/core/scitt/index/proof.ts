import { allocateZeroed, equalBytes } from "../../../util/bytes.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { sha256 } from "../../crypto/primitives.ts";
import { HASH_SIZE } from "../../merkle/hash.ts";
import { MAP_KEY_BYTES } from "./keys.ts";

// The verifiable index is a crit-bit tree: each inner node stores the first bit at which its keys differ, and keys with
// a 0 there are on its left. A key therefore leads to exactly one leaf, which either has that key or proves it absent.

/** `00 || key || count || digest`: a scope's entry count, and the hash chain over its entries. */
export type Leaf = Uint8Array;

export interface IndexProof {
  /** The leaf to which the key leads. */
  readonly leaf: Leaf;
  /** From that leaf up: each node's bit, and the hash of its other child. */
  readonly path: readonly (readonly [bit: number, sibling: Uint8Array])[];
}

export const KEY_OFFSET = 1;
export const COUNT_OFFSET: number = KEY_OFFSET + MAP_KEY_BYTES;
export const HASH_OFFSET: number = COUNT_OFFSET + 8;
export const LEAF_BYTES: number = HASH_OFFSET + HASH_SIZE;

const nodeBuffer = new Uint8Array(3 + 2 * HASH_SIZE).fill(1, 0, 1);
const chainBuffer = new Uint8Array(1 + HASH_SIZE + 8 + HASH_SIZE).fill(2, 0, 1);

export function createEmptyLeaf(key: Uint8Array): Leaf {
  const leaf = allocateZeroed(LEAF_BYTES);
  leaf.set(key, KEY_OFFSET);
  return leaf;
}

/** Adds a scope's next entry to its leaf, in place: the digest becomes `H(02 || digest || index || entry)`. */
export function appendToLeaf(leaf: Leaf, index: number, entry: Uint8Array): void {
  for (let i = 0; i < HASH_SIZE; i++) chainBuffer[1 + i] = leaf[HASH_OFFSET + i] as number;
  writeUint(chainBuffer, 1 + HASH_SIZE, 8, index);
  chainBuffer.set(entry, 1 + HASH_SIZE + 8);
  leaf.set(sha256(chainBuffer), HASH_OFFSET);
  writeUint(leaf, COUNT_OFFSET, 8, getLeafEntryCount(leaf) + 1);
}

export function getLeafEntryCount(leaf: Leaf): number {
  return readUint(leaf, COUNT_OFFSET, 8);
}

/** `H(01 || bit || left || right)`. A leaf's hash is that of its bytes. */
export function hashIndexNode(bit: number, left: Uint8Array, right: Uint8Array): Uint8Array {
  writeUint(nodeBuffer, 1, 2, bit);
  nodeBuffer.set(left, 3);
  nodeBuffer.set(right, 3 + HASH_SIZE);
  return sha256(nodeBuffer);
}

/** A bit of the key in a leaf, counting from the most significant. */
export function getKeyBit(leaf: Leaf, bit: number): number {
  return ((leaf[KEY_OFFSET + (bit >> 3)] as number) >> (7 - (bit & 7))) & 1;
}

/** Verifies a proof against `root`, and returns the leaf for `key`, which is empty if the key is absent. */
export function verifyIndexProof(key: Uint8Array, { leaf, path }: IndexProof, root: Uint8Array): Leaf {
  const absentLeaf = createEmptyLeaf(key);
  const isWellFormed =
    leaf.length === LEAF_BYTES &&
    leaf[0] === 0 &&
    path.every(([bit, sibling], i) => bit < (path[i - 1]?.[0] ?? 8 * MAP_KEY_BYTES) && sibling.length === HASH_SIZE);
  const hashPathStep = (hash: Uint8Array, [bit, sibling]: IndexProof["path"][number]): Uint8Array =>
    getKeyBit(absentLeaf, bit) ? hashIndexNode(bit, sibling, hash) : hashIndexNode(bit, hash, sibling);
  if (!isWellFormed || !equalBytes(path.reduce(hashPathStep, sha256(leaf)), root)) {
    throw new BeforehandError("bad-proof", "the history's proof does not lead to the index's registered root");
  }
  return equalBytes(leaf.subarray(KEY_OFFSET, COUNT_OFFSET), key) ? leaf : absentLeaf;
}

export function writeUint(bytes: Uint8Array, offset: number, byteLength: number, value: number): void {
  for (let i = byteLength - 1, rest = value; i >= 0; i--, rest = Math.floor(rest / 256)) bytes[offset + i] = rest % 256;
}

export function readUint(bytes: Uint8Array, offset: number, byteLength: number): number {
  let value = 0;
  for (let i = 0; i < byteLength; i++) value = value * 256 + (bytes[offset + i] as number);
  return value;
}
