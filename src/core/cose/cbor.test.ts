import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import { fromHex, joinBytes, toHex } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { decodeCbor, encodeCbor, Float, MAX_DEPTH, MAX_ITEMS, splitSequence, Tagged } from "./cbor.ts";

const parseHex = (hex) => fromHex(hex.replaceAll(" ", ""));
const decodeHex = (hex) => decodeCbor(parseHex(hex), "the item");

test.each([
  ["a repeated label", "a2 01 00 01 00", "duplicate label 1"],
  ["a label repeated in a non-minimal encoding", "a2 01 00 1b0000000000000001 00", "duplicate label 1"],
  ["a repeated text label in a nested map", "81 bf 6161 00 6161 00 ff", 'duplicate label "a"'],
  ["arrays too deep", `${"81".repeat(MAX_DEPTH + 1)}00`, "nests deeper"],
  ["maps too deep", `${"a100".repeat(MAX_DEPTH + 1)}00`, "nests deeper"],
  ["tags too deep", `${"c1".repeat(50_000)}00`, "nests deeper"],
  ["too many items", `9f${"00".repeat(MAX_ITEMS)}ff`, "more than"],
  ["bad UTF-8", "62 c328", "UTF-8"],
  ["an encoded surrogate", "63 eda080", "UTF-8"],
  ["a float as a label", "a1 f93c00 00", "neither an integer nor text"],
  ["bytes as a label", "a1 4101 00", "neither an integer nor text"],
  ["trailing bytes", "00 00", "more bytes follow"],
  ["empty input", "", "truncated"],
  ["a string longer than the input", "5a ffffffff 00", "truncated"],
  ["an array longer than the input", "9a ffffffff 00", "truncated"],
  ["a break in a definite array", "81 ff", "stray break"],
  ["a break instead of a value", "bf 01 ff", "stray break"],
  ["a tag above 2^53", "db ffffffffffffffff 00", "tag above"],
])("rejects %s", (_, hex, expectedMessage) =>
  expect(() => decodeHex(hex)).toThrow(matchBeforehandError("malformed", expectedMessage)),
);

test.each([
  ["tag 1, as a tag", "c1 1a00000005", new Tagged(1, 5)],
  ["a bignum, without computing it", "c2 4101", new Tagged(2, Uint8Array.of(1))],
  ["lengths that are not shortest", "9802 590001 07 1801", [Uint8Array.of(7), 1]],
  ["an indefinite array", "9f 01 ff", [1]],
  ["1 and '1' as two labels", "a2 01 00 6131 00", new Map().set(1, 0).set("1", 0)],
  ["1.0 as a float", "f93c00", new Float(1)],
  ["an integer above 2^53 exactly", "1b ffffffffffffffff", 2n ** 64n - 1n],
  ["a leading byte order mark", "63 efbbbf", "\ufeff"],
  ["the maximum depth", `${"81".repeat(MAX_DEPTH)}00`, JSON.parse(`${"[".repeat(MAX_DEPTH)}0${"]".repeat(MAX_DEPTH)}`)],
])("decodes %s", (_, hex, value) => expect(decodeHex(hex)).toStrictEqual(value));

test("writes integers from 2^32 up as integers, and bytes with no tag", () => {
  expect(toHex(encodeCbor([2 ** 32, Uint8Array.of(1)]))).toBe("821b00000001000000004101");
});

test("a sequence is split without validating its items, up to maxItems", () => {
  const items = ["a201000100", "62c328", `${"81".repeat(100)}00`, "9fbf0102ffff"];
  expect(splitSequence(parseHex(items.join("")), "it").map(toHex)).toEqual(items);
  expect(splitSequence(parseHex("01 02 ff"), "it", 2).map(toHex)).toEqual(["01", "02"]);
  expect(() => splitSequence(parseHex("01 82 00"), "it")).toThrow(matchBeforehandError("malformed", "truncated"));
});

const text = fc.string({ unit: "binary" });
const { item } = fc.letrec((tie) => ({
  item: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(fc.maxSafeInteger(), text, fc.uint8Array(), fc.constantFrom(null, true, false)),
    fc.array(tie("item"), { maxLength: 4 }),
    fc.array(fc.tuple(fc.oneof(fc.integer(), text), tie("item")), { maxLength: 4 }).map((pairs) => new Map(pairs)),
    fc.tuple(fc.nat(), tie("item")).map(([tag, value]) => new Tagged(tag, value)),
  ),
}));

test("every value round-trips, alone or in a sequence", async () => {
  await fc.assert(
    fc.property(fc.array(item, { maxLength: 4 }), (values) => {
      const items = splitSequence(joinBytes(values.map(encodeCbor)), "it");
      expect(items.map((bytes) => toHex(encodeCbor(decodeCbor(bytes, "it"))))).toEqual(
        values.map((value) => toHex(encodeCbor(value))),
      );
    }),
    { numRuns: 300 },
  );
});

test("corrupted input is rejected with a BeforehandError, or else decodeCbor and splitSequence agree on its length", async () => {
  await fc.assert(
    fc.property(item.map(encodeCbor).chain(createMutationArbitrary), (bytes) => {
      try {
        decodeCbor(bytes, "it");
      } catch (error) {
        return error instanceof BeforehandError;
      }
      return splitSequence(bytes, "it").length === 1;
    }),
    { numRuns: 2000 },
  );
});
