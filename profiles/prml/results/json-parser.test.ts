import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { createMutationArbitrary } from "../../../test/support/matchers.ts";
import { JsonParser, MAX_STRING_BYTES } from "./json-parser.ts";

const FULL_PROJECTION = {};
Object.assign(FULL_PROJECTION, { otherMembers: FULL_PROJECTION, elements: FULL_PROJECTION });

/** Reuses one buffer for every chunk, as the file reader does. */
function parseInChunks(input, projection = FULL_PROJECTION, chunkBytes = 4096) {
  const [bytes, buffer, parser] = [Buffer.from(input), Buffer.alloc(chunkBytes), new JsonParser(projection)];
  for (let offset = 0; offset < bytes.length; offset += chunkBytes) {
    parser.write(buffer.subarray(0, bytes.copy(buffer, 0, offset)));
  }
  return parser.end();
}

/** Removes the two intended differences from JSON.parse: bigints, and members named __proto__. */
const normalize = (value) =>
  JSON.stringify(value, (key, child) =>
    key === "__proto__" ? undefined : typeof child === "bigint" ? Number(child) : child,
  );

const syntaxCharacters = fc.string({ unit: fc.constantFrom(...'"\\[]{},:é😀\n\u0001u') });
const values = fc.array(
  fc.oneof(fc.jsonValue({ stringUnit: "binary" }), fc.dictionary(syntaxCharacters, syntaxCharacters)),
);
const chunkSizes = fc.integer({ min: 1, max: 40 });

describe("JsonParser", () => {
  test("agrees with JSON.parse for any chunk size", () =>
    fc.assert(
      fc.property(values, chunkSizes, fc.nat(2), (value, chunkBytes, indent) => {
        const text = JSON.stringify(value, null, indent);
        expect(normalize(parseInChunks(text, FULL_PROJECTION, chunkBytes))).toBe(normalize(JSON.parse(text)));
      }),
      { numRuns: 500 },
    ));

  test("skips what the projection omits, and streams rows in order", () =>
    fc.assert(
      fc.property(values, chunkSizes, (skipped, chunkBytes) => {
        const rows = [];
        const elements = { members: new Map([["id", {}]]) };
        const members = new Map([
          ["rows", { elements, onElement: (row) => rows.push(row) }],
          ["last", {}],
        ]);
        const text = JSON.stringify({ skipped, rows: skipped.map((other, id) => ({ other, id })), last: 1 });
        expect(parseInChunks(text, { members }, chunkBytes)).toEqual({ rows: [], last: 1 });
        expect(rows).toEqual(skipped.map((_, id) => ({ id })));
      }),
      { numRuns: 300 },
    ));

  test("accepts a mutated document only if JSON.parse returns the same value", () =>
    fc.assert(
      fc.property(
        createMutationArbitrary(Buffer.from('{"a":[1,-2.5e3,[],{}],"bc":{"d":"x\\n","e":null}}')),
        (bytes) => {
          const tryParse = (parse) => {
            try {
              return normalize(parse());
            } catch (error) {
              return error.name;
            }
          };
          // Unlike JSON.parse, the parser accepts a raw control character in a string.
          fc.pre(bytes.every((byte) => byte >= 0x20));
          expect(tryParse(() => parseInChunks(bytes, FULL_PROJECTION, 3))).toBe(
            tryParse(() => JSON.parse(Buffer.from(bytes))),
          );
        },
      ),
      { numRuns: 1000 },
    ));

  test.each([
    "",
    "[1,]",
    '{"a":}',
    '{"a":1,}',
    '{"a"}',
    "[1 2]",
    "[}",
    "{]",
    "1 1",
    "01",
    '"a',
    "[[]",
    '{"a":1,"a":1}',
  ])("rejects %j", (text) => expect(() => parseInChunks(text)).toThrow(SyntaxError));

  test("reads Python's constants, and a 64-bit seed exactly", () => {
    expect(parseInChunks('[NaN, -Infinity, "NaN", 18446744073709551615]')).toEqual([
      Number.NaN,
      -Infinity,
      "NaN",
      2n ** 64n - 1n,
    ]);
  });

  test.each([0, 1, 2, 3, 4, 5])("truncates a long string between escapes (offset %i)", (offset) => {
    const text = "x".repeat(offset) + "\u0001".repeat(MAX_STRING_BYTES);
    const [truncated, next] = parseInChunks(JSON.stringify([text, 1]));
    expect([truncated, next]).toEqual([text.slice(0, offset + Math.floor((MAX_STRING_BYTES - offset) / 6)), 1]);
  });
});
