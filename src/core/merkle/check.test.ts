import { readdirSync, readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { describeConformance } from "../../../test/support/conformance.ts";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { computeNaiveConsistency, computeNaiveInclusion, computeNaiveRoot } from "../../../test/support/naive-tree.ts";
import { flipBit } from "../../../test/support/statements.ts";
import { encodeUtf8, equalBytes } from "../../util/bytes.ts";
import { toBeforehandError } from "../../util/errors.ts";
import { computeConsistencyRoot, computeInclusionRoot } from "./check.ts";
import { hashLeaf } from "./hash.ts";

function yieldsRoot(root, compute) {
  try {
    return equalBytes(compute(), root);
  } catch (error) {
    return !toBeforehandError(error);
  }
}

function corruptPath(path) {
  const extra = new Uint8Array(32);
  return [
    [...path, extra],
    [extra, ...path],
    ...path.flatMap((hash, i) => [path.with(i, flipBit(hash)), path.with(i, hash.subarray(1)), path.toSpliced(i, 1)]),
  ];
}

describe("the naive tree's proofs up to size 17", () => {
  const allEntries = Array.from({ length: 17 }, (_, i) => encodeUtf8(`entry ${i}`));
  const cases = allEntries.flatMap((_, last) =>
    allEntries.slice(0, last + 1).map((_, i) => [i, allEntries.slice(0, last + 1)]),
  );

  test("inclusion is valid, but not with a hash flipped, truncated, removed or added, or at another index", () => {
    for (const [index, entries] of cases) {
      const [root, leaf, path] = [
        computeNaiveRoot(entries),
        hashLeaf(entries[index]),
        computeNaiveInclusion(index, entries),
      ];
      const isValid = (change, from = leaf) =>
        yieldsRoot(root, () => computeInclusionRoot(from, { size: entries.length, index, path, ...change }));
      expect(isValid({}, flipBit(leaf))).toBe(false);
      expect(corruptPath(path).filter((path) => isValid({ path }))).toEqual([]);
      expect([...allEntries.keys()].filter((index) => isValid({ index }))).toEqual([index]);
    }
  });

  test("consistency is valid, but not with a hash flipped, truncated, removed or added, or from another root", () => {
    for (const [last, entries] of cases) {
      const [oldSize, newSize, root] = [last + 1, entries.length, computeNaiveRoot(entries)];
      const [oldRoot, path] = [computeNaiveRoot(entries.slice(0, oldSize)), computeNaiveConsistency(oldSize, entries)];
      const isValid = (from, path) => yieldsRoot(root, () => computeConsistencyRoot(from, { oldSize, newSize, path }));
      expect(isValid(oldRoot, path)).toBe(true);
      expect(isValid(flipBit(oldRoot), path)).toBe(false);
      expect(corruptPath(path).filter((path) => isValid(oldRoot, path))).toEqual([]);
    }
  });
});

test.each([-1, 0.5, Number.NaN, Number.POSITIVE_INFINITY, 2 ** 53])("%d is not a valid index or size", (n) => {
  const [hash, path] = [new Uint8Array(32), []];
  expect(() => computeInclusionRoot(hash, { size: 1, index: n, path })).toThrow(matchBeforehandError("bad-proof"));
  expect(() => computeInclusionRoot(hash, { size: n, index: 0, path })).toThrow(matchBeforehandError("bad-proof"));
  expect(() => computeConsistencyRoot(hash, { oldSize: n, newSize: n, path })).toThrow(
    matchBeforehandError("bad-proof"),
  );
});

describeConformance("transparency-dev/merkle", (resolvePath) => {
  const directory = resolvePath("vectors/scitt/merkle");
  const names = readdirSync(directory, { recursive: true }).filter((name) => name.endsWith(".json"));
  const decodeBase64 = (base64) => Buffer.from(base64 ?? "", "base64");

  test("all test vectors are present", () => expect(names).toHaveLength(74 + 77));

  test.each(names)("%s", (name) => {
    const testCase = JSON.parse(readFileSync(resolvePath(directory, name), "utf8"));
    const proof = (testCase.proof ?? []).map(decodeBase64);
    const isValid = name.startsWith("inclusion")
      ? yieldsRoot(decodeBase64(testCase.root), () =>
          computeInclusionRoot(decodeBase64(testCase.leafHash), {
            size: testCase.treeSize,
            index: testCase.leafIdx,
            path: proof,
          }),
        )
      : yieldsRoot(decodeBase64(testCase.root2), () =>
          computeConsistencyRoot(decodeBase64(testCase.root1), {
            oldSize: testCase.size1,
            newSize: testCase.size2,
            path: proof,
          }),
        );
    expect(isValid).toBe(!testCase.wantErr);
  });
});
