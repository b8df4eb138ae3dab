import { joinBytes } from "../../util/bytes.ts";
import { sha256 } from "../crypto/primitives.ts";

// RFC 9162 §2.1.1. The prefixes are domain separators between leaves and inner nodes.
const LEAF = Uint8Array.of(0);
const NODE = 1;

export const HASH_SIZE = 32;

const nodeBuffer = new Uint8Array(1 + 2 * HASH_SIZE).fill(NODE, 0, 1);

export function hashLeaf(entry: Uint8Array): Uint8Array {
  return sha256(joinBytes([LEAF, entry]));
}

export function hashChildren(left: Uint8Array, right: Uint8Array): Uint8Array {
  if (left.length !== HASH_SIZE || right.length !== HASH_SIZE) throw new RangeError("a tree hash must have 32 bytes");
  nodeBuffer.set(left, 1);
  nodeBuffer.set(right, 1 + HASH_SIZE);
  return sha256(nodeBuffer);
}
