import { createHash } from "node:crypto";

// A direct, unoptimized implementation of RFC 9162 §2.1 over an array of entries. It shares no code with src/.

const computeSha256 = (...parts) => createHash("sha256").update(Buffer.concat(parts)).digest();
const getSplitIndex = (n) => 2 ** Math.ceil(Math.log2(n) - 1);

export function computeNaiveRoot(entries) {
  if (entries.length === 1) return computeSha256(Buffer.of(0), entries[0]);
  const k = getSplitIndex(entries.length);
  return computeSha256(Buffer.of(1), computeNaiveRoot(entries.slice(0, k)), computeNaiveRoot(entries.slice(k)));
}

export function computeNaiveInclusion(m, entries) {
  if (entries.length === 1) return [];
  const k = getSplitIndex(entries.length);
  const [left, right] = [entries.slice(0, k), entries.slice(k)];
  return m < k
    ? [...computeNaiveInclusion(m, left), computeNaiveRoot(right)]
    : [...computeNaiveInclusion(m - k, right), computeNaiveRoot(left)];
}

export function computeNaiveConsistency(m, entries, isCompleteSubtree = true) {
  if (m === entries.length) return isCompleteSubtree ? [] : [computeNaiveRoot(entries)];
  const k = getSplitIndex(entries.length);
  const [left, right] = [entries.slice(0, k), entries.slice(k)];
  return m <= k
    ? [...computeNaiveConsistency(m, left, isCompleteSubtree), computeNaiveRoot(right)]
    : [...computeNaiveConsistency(m - k, right, false), computeNaiveRoot(left)];
}
