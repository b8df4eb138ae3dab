import * as fc from "fast-check";
import { expect, test } from "vitest";
import { matchBeforehandError } from "../../../../test/support/matchers.ts";
import { computeNaiveIndexRoot } from "../../../../test/support/naive-index.ts";
import { flipBit } from "../../../../test/support/statements.ts";
import { sha256 } from "../../../core/crypto/primitives.ts";
import { computeIssuerKey, computeScopeKey, computeSubjectKey, toMapKey } from "../../../core/scitt/index/keys.ts";
import { getLeafEntryCount, verifyIndexProof } from "../../../core/scitt/index/proof.ts";
import { encodeUtf8, toHex } from "../../../util/bytes.ts";
import { EMPTY_TRIE, proveKey, TrieBuilder } from "./trie.ts";

/** Indexes `log` in epochs of `slicesPerEpoch` slices, and deletes the pages that are reported as replaced. */
async function buildIndex(log, sliceLength, slicesPerEpoch) {
  const pages = new Map();
  const readPages = async (pageNumbers) => pageNumbers.map((page) => pages.get(page));
  const indexedEntries = log.map(({ iss, sub, entry }) => ({
    issuerKey: computeIssuerKey(iss),
    subjectKey: computeScopeKey({ iss, sub }),
    entry,
  }));
  let state = EMPTY_TRIE;
  while (state.size < log.length) {
    const builder = new TrieBuilder(readPages, state);
    for (let i = 0; i < slicesPerEpoch && builder.size < log.length; i++) {
      await builder.add(indexedEntries.slice(builder.size, builder.size + sliceLength));
    }
    state = builder.getChanges();
    for (const [page, bytes] of state.pages) pages.set(page, Buffer.from(bytes));
    for (const page of state.replaced) expect(pages.delete(page)).toBe(true);
  }
  return { state, readPages, pages };
}

const createLog = (names) => names.map(([iss, sub], i) => ({ iss, sub, entry: sha256(encodeUtf8(`${i}`)) }));

test("the root equals the naive root for any batching, and every scope has a presence or absence proof", async () => {
  const sub = fc.oneof(
    fc.nat(40).map(String),
    fc.nat().map((n) => `one-long-prefix-${n}`),
    fc.string({ unit: "grapheme", minLength: 1 }),
  );
  const names = fc.array(fc.tuple(fc.nat(50).map(String), sub), { minLength: 1, maxLength: 600, size: "max" });
  await fc.assert(
    fc.asyncProperty(
      names,
      fc.integer({ min: 1, max: 200 }),
      fc.integer({ min: 1, max: 3 }),
      async (names, length, slicesPerEpoch) => {
        const log = createLog(names);
        const { state, readPages } = await buildIndex(log, length, slicesPerEpoch);
        expect(toHex(state.root)).toBe(toHex(computeNaiveIndexRoot(log)));
        for (const scope of [
          log[0],
          log.at(-1),
          { iss: log[0].iss },
          { iss: "nobody" },
          { iss: log[0].iss, sub: "7" },
        ]) {
          const key = toMapKey(computeScopeKey(scope));
          const expected = log.filter(({ iss, sub }) => iss === scope.iss && sub === (scope.sub ?? sub)).length;
          expect(getLeafEntryCount(verifyIndexProof(key, await proveKey(readPages, state, key), state.root))).toBe(
            expected,
          );
        }
      },
    ),
    { numRuns: 25 },
  );
});

test("a proof is short, reads few pages, and is valid only unmodified and for its own key", async () => {
  const log = createLog(Array.from({ length: 5000 }, (_, i) => ["iss", `${i}`.padStart(13, "0")]));
  const { state, readPages, pages } = await buildIndex(log, 100, 2);
  expect(toHex(state.root)).toBe(toHex(computeNaiveIndexRoot(log)));
  expect(pages.size).toBeLessThan(log.length / 8);

  const [key, neighbor] = [log[1234], log[1235]].map(({ iss, sub }) =>
    toMapKey(computeSubjectKey(computeIssuerKey(iss), sub)),
  );
  let readCount = 0;
  const readAndCount = (pageNumbers) => {
    readCount++;
    return readPages(pageNumbers);
  };
  const proof = await proveKey(readAndCount, state, key);
  expect([proof.path.length < 20, readCount < 6]).toEqual([true, true]);

  const alteredProofs = [
    ...[...proof.leaf.keys()].map((offset) => ({ ...proof, leaf: flipBit(proof.leaf, offset) })),
    ...proof.path.map(([bit, hash], i) => ({ ...proof, path: proof.path.with(i, [bit, flipBit(hash)]) })),
    ...proof.path.map(([bit, hash], i) => ({ ...proof, path: proof.path.with(i, [bit + 2 ** 16, hash]) })),
    { ...proof, path: proof.path.slice(1) },
    // Another key's leaf must not be accepted as proof of this key's absence.
    await proveKey(readPages, state, neighbor),
  ];
  for (const forged of alteredProofs)
    expect(() => verifyIndexProof(key, forged, state.root)).toThrow(matchBeforehandError("bad-proof"));
});
