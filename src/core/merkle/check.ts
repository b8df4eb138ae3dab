import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError, tryOrUndefined } from "../../util/errors.ts";
import { HASH_SIZE, hashChildren } from "./hash.ts";
import { getConsistencySpans, getInclusionSpans, type Span } from "./spans.ts";

// The first two functions compute the root from a proof, since a receipt signs a root that it does not contain.

/** A tree's size and root hash. */
export interface KnownHead {
  readonly size: number;
  readonly root: Uint8Array;
}

export interface InclusionProof {
  readonly size: number;
  readonly index: number;
  readonly path: readonly Uint8Array[];
}

export interface ConsistencyProof {
  readonly oldSize: number;
  readonly newSize: number;
  readonly path: readonly Uint8Array[];
}

/** RFC 9162 §2.1.3.2. */
export function computeInclusionRoot(leaf: Uint8Array, { size, index, path }: InclusionProof): Uint8Array {
  if (!(Number.isSafeInteger(size) && Number.isSafeInteger(index) && 0 <= index && index < size)) {
    throw new BeforehandError("bad-proof", `a tree of ${size} entries has no entry ${index}`);
  }
  const spans = getInclusionSpans(index, size);
  checkPathShape(leaf, path, spans);
  return path.reduce(
    (hash, sibling, i) => ((spans[i] as Span).end <= index ? hashChildren(sibling, hash) : hashChildren(hash, sibling)),
    leaf,
  );
}

/** RFC 9162 §2.1.4.2. Returns the new root. Throws unless `path` also yields `oldRoot`. */
export function computeConsistencyRoot(oldRoot: Uint8Array, { oldSize, newSize, path }: ConsistencyProof): Uint8Array {
  if (!(Number.isSafeInteger(newSize) && Number.isSafeInteger(oldSize) && 0 < oldSize && oldSize <= newSize)) {
    throw new BeforehandError("bad-proof", `there is no consistency proof from size ${oldSize} to size ${newSize}`);
  }
  const spans = getConsistencySpans(oldSize, newSize);
  // Between equal sizes nothing is hashed: the caller's comparison of the two roots is the whole check.
  if (oldSize < newSize || path.length > 0) checkPathShape(oldRoot, path, spans);

  let [oldHash, newHash] = [oldRoot, oldRoot];
  path.forEach((hash, i) => {
    const { end } = spans[i] as Span;
    if (end === oldSize) [oldHash, newHash] = [hash, hash];
    else if (end < oldSize) [oldHash, newHash] = [hashChildren(hash, oldHash), hashChildren(hash, newHash)];
    else newHash = hashChildren(newHash, hash);
  });
  if (!equalBytes(oldHash, oldRoot)) {
    throw new BeforehandError("bad-proof", `the tree of size ${newSize} does not extend the one of size ${oldSize}`);
  }
  return newHash;
}

/** Whether `path` proves that `older` is a prefix of `newer`. */
export function isConsistent(older: KnownHead, newer: KnownHead, path: readonly Uint8Array[]): boolean {
  const root = tryOrUndefined(() =>
    computeConsistencyRoot(older.root, { oldSize: older.size, newSize: newer.size, path }),
  );
  return root !== undefined && equalBytes(root, newer.root);
}

function checkPathShape(start: Uint8Array, path: readonly Uint8Array[], spans: readonly Span[]): void {
  if (path.length !== spans.length) {
    throw new BeforehandError(
      "bad-proof",
      `the proof has ${path.length} hashes, expected ${spans.length} for its tree sizes`,
    );
  }
  if ([start, ...path].some((hash) => hash.length !== HASH_SIZE)) {
    throw new BeforehandError("bad-proof", `a hash in the proof does not have ${HASH_SIZE} bytes`);
  }
}
