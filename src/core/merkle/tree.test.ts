import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { describeConformance } from "../../../test/support/conformance.ts";
import { computeNaiveConsistency, computeNaiveInclusion, computeNaiveRoot } from "../../../test/support/naive-tree.ts";
import { encodeUtf8, fromHex, joinBytes, toHex } from "../../util/bytes.ts";
import { hashLeaf } from "./hash.ts";
import { getConsistencySpans, getInclusionSpans } from "./spans.ts";
import { PartialTree } from "./tree.ts";

const createEntries = (length) => Array.from({ length }, (_, i) => encodeUtf8(`entry ${i}`));

/** Stores a tree as a log does, keeping only its right edge in memory, and returns a function that hashes spans. */
function createSpanHasher(entries) {
  let edge = new PartialTree();
  const rows = entries.map((entry, i) => {
    edge = edge.copyRightEdge(i);
    return joinBytes(edge.append(i, hashLeaf(entry)));
  });
  return async (spans) => {
    const tree = await PartialTree.load(async (leaves) => leaves.map((leaf) => rows[leaf]), spans);
    return spans.map((span) => toHex(tree.hashSpan(span)));
  };
}

test("every root and proof up to size 33 is the naive tree's", async () => {
  const allEntries = createEntries(33);
  const hashSpans = createSpanHasher(allEntries);
  for (let size = 1; size <= allEntries.length; size++) {
    const entries = allEntries.slice(0, size);
    expect(await hashSpans([{ start: 0, end: size }])).toEqual([toHex(computeNaiveRoot(entries))]);
    for (let i = 0; i < size; i++) {
      expect(await hashSpans(getInclusionSpans(i, size))).toEqual(computeNaiveInclusion(i, entries).map(toHex));
      expect(await hashSpans(getConsistencySpans(i + 1, size))).toEqual(
        computeNaiveConsistency(i + 1, entries).map(toHex),
      );
    }
  }
});

test.each([1000, 2 ** 20 - 1, 2 ** 32 + 1, 2 ** 53 - 1])("a proof at size %d reads O(log n) leaves", async (size) => {
  for (const index of [1, Math.floor(size / 3), size - 1]) {
    for (const spans of [getInclusionSpans(index, size), getConsistencySpans(index, size), [{ start: 0, end: size }]]) {
      const requestedLeaves = [];
      const readLeaves = async (leaves) => {
        requestedLeaves.push(...leaves);
        return leaves.map(() => new Uint8Array(53 * 32));
      };
      const tree = await PartialTree.load(readLeaves, spans);
      expect(spans.map((span) => tree.hashSpan(span).length)).toEqual(spans.map(() => 32));
      expect(requestedLeaves.length).toBeLessThanOrEqual(2 * Math.ceil(Math.log2(size)));
      expect(Math.max(...requestedLeaves)).toBeLessThan(size);
    }
  }
});

describeConformance("proofs for transparency-dev/merkle's tree", (resolvePath) => {
  const entries = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"];
  const hashSpans = createSpanHasher(entries.map(fromHex));
  const readVector = (name) =>
    JSON.parse(readFileSync(resolvePath("vectors/scitt/merkle", name, "happy-path.json"), "utf8"));
  const convertToHex = (base64) => Buffer.from(base64, "base64").toString("hex");

  test.each([0, 1, 2, 3])("case %d", async (n) => {
    const { leafIdx, treeSize, root, proof } = readVector(`inclusion/${n}`);
    expect(await hashSpans([{ start: 0, end: treeSize }])).toEqual([convertToHex(root)]);
    expect(await hashSpans(getInclusionSpans(leafIdx, treeSize))).toEqual((proof ?? []).map(convertToHex));
    const consistency = readVector(`consistency/${n}`);
    const spans = getConsistencySpans(consistency.size1, consistency.size2);
    expect(await hashSpans(spans)).toEqual((consistency.proof ?? []).map(convertToHex));
  });
});
