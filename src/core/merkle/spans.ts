// The shape of an RFC 9162 tree, with no hashing. Every node covers a span of leaves. A span whose width is a power
// of two is "perfect": it never changes once its last leaf is appended, so it is what a log stores. The other spans are
// along the right edge and are computed from perfect ones. Sizes may exceed 2^32, so there are no bit operators here.

/** The leaves from `start` up to, but not including, `end`. */
export interface Span {
  readonly start: number;
  readonly end: number;
}

/** The siblings on the path from a leaf to the root: its inclusion path (RFC 9162 §2.1.3.1). */
export function getInclusionSpans(index: number, size: number): Span[] {
  return getSiblingSpans(index, 1, size);
}

/**
 * A consistency path (RFC 9162 §2.1.4.1) is the old tree's last perfect span, followed by that span's siblings in
 * the new tree. When that span is the whole old tree it is omitted, since the verifier already has its hash.
 */
export function getConsistencySpans(oldSize: number, newSize: number): Span[] {
  if (oldSize === newSize) return [];
  const seed = getPerfectSpans({ start: 0, end: oldSize }).at(-1) as Span;
  const path = getSiblingSpans(seed.start, seed.end - seed.start, newSize);
  return seed.start === 0 ? path : [seed, ...path];
}

/** Splits a node's span into perfect ones, widest first: one for each binary digit 1 of its width. */
export function getPerfectSpans({ start, end }: Span): Span[] {
  const spans: Span[] = [];
  for (let width = 1; start < end; width *= 2) {
    if ((end - start) % (2 * width) === 0) continue;
    spans.unshift({ start: end - width, end });
    end -= width;
  }
  return spans;
}

function getSiblingSpans(start: number, width: number, size: number): Span[] {
  const spans: Span[] = [];
  for (; width < size; width *= 2) {
    if (start % (2 * width) !== 0) {
      spans.push({ start: start - width, end: start });
      start -= width;
    } else if (start + width < size) {
      spans.push({ start: start + width, end: Math.min(start + 2 * width, size) });
    }
  }
  return spans;
}
