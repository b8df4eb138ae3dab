import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import * as v from "valibot";
import { describe, expect, test } from "vitest";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { describeConformance } from "../../../test/support/conformance.ts";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import { SMALL_ORDER_KEY } from "../fixtures.ts";
import { toCanonicalJson } from "./canonical.ts";
import { computeCheckCharacter, createLicenseId, formatSubjectCode, getNamespace, parseCode } from "./code.ts";
import { parseStrictJson } from "./json.ts";
import { parseVerifyingKey } from "./keys.ts";
import { hashObservation, observationSchema } from "./observation.ts";
import { getReason, POLICY_VERSION, REASONS } from "./reasons.ts";

const textArbitrary = fc.string({
  unit: fc.oneof(
    fc.string({ unit: "binary", minLength: 1, maxLength: 1 }),
    fc.constantFrom(...'"\\:{[09\0\ue000\u{10000}'),
  ),
});
const { value: signableArbitrary } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(textArbitrary, fc.maxSafeInteger(), fc.boolean(), fc.constant(null)),
    fc.array(tie("value"), { maxLength: 4 }),
    fc.dictionary(textArbitrary, tie("value"), { maxKeys: 4, noNullPrototype: true }),
  ),
}));

/** UTF-8 bytes sort as code points do. */
function serializeNaively(value) {
  if (Array.isArray(value)) return `[${value.map(serializeNaively)}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const names = Object.keys(value).sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
  return `{${names.map((name) => `${JSON.stringify(name)}:${serializeNaively(value[name])}`)}}`;
}

describe("canonical JSON", () => {
  test("§2: members are sorted in code point order, and none is dropped", () => {
    const value = parseStrictJson('{"\u{10000}":1,"\ue000":2,"__proto__":{"constructor":3},"9":4,"10":5,"":6}', "it");
    expect(toCanonicalJson(value)).toBe('{"":6,"10":5,"9":4,"__proto__":{"constructor":3},"\ue000":2,"\u{10000}":1}');
  });

  test.each(
    [1.5, 2 ** 53, -(2 ** 53), Number.NaN, 1n, "\ud800", new Date(0), new Map(), [undefined], { "\udc00": 1 }].map(
      (it) => [it],
    ),
  )("cannot serialize %o", (value) =>
    expect(() => toCanonicalJson({ a: [value] })).toThrow(matchBeforehandError("malformed", "cannot contain")),
  );

  test("rejects a cycle", () => {
    const cycle = [];
    cycle.push(cycle);
    expect(() => toCanonicalJson(cycle)).toThrow(matchBeforehandError("malformed", "levels"));
  });

  test("matches a reference implementation, and round-trips", async () => {
    await fc.assert(
      fc.property(signableArbitrary, (value) => {
        expect(toCanonicalJson(parseStrictJson(encodeUtf8(JSON.stringify(value, null, 1)), "it"))).toBe(
          serializeNaively(value),
        );
      }),
      { numRuns: 500 },
    );
  });
});

describe("parseStrictJson", () => {
  test.each([
    ['{"a":1,"a":2}', "twice"],
    ['[{"a":{"b":1},"\\u0061":2}]', "twice"],
    ['{"a":1.0}', "not an integer"],
    ['{"a":1e2}', "not an integer"],
    ['{"a":9007199254740992}', "not an integer"],
    ['{"a":"\\ud800"}', "surrogate"],
    ['{"\\udc00":1}', "surrogate"],
    ["[".repeat(5000) + "]".repeat(5000), "levels"],
    [Uint8Array.of(0x22, 0xff, 0x22), "UTF-8"],
    ["", "not JSON"],
  ])("rejects case %#", (input, cause) =>
    expect(() => parseStrictJson(input, "it")).toThrow(matchBeforehandError("malformed", cause)),
  );

  test("accepts fractions, and rejects NUL, only with the matching option", () => {
    expect(parseStrictJson('[0.5,"\\u0000"]', "it", { allowFractions: true })).toEqual([0.5, "\0"]);
    expect(() => parseStrictJson("1e999", "it", { allowFractions: true })).toThrow(
      matchBeforehandError("malformed", "finite"),
    );
    expect(() => parseStrictJson('"\\u0000"', "it", { rejectNul: true })).toThrow(
      matchBeforehandError("malformed", "NUL"),
    );
  });

  test("every accepted value can be signed", async () => {
    const sample = encodeUtf8('{"a":[1,-20,"x\\"y\\ud83c\\udfac"],"b":{"a":null,"é":true}}');
    await fc.assert(
      fc.property(createMutationArbitrary(sample), (bytes) => {
        let value: unknown;
        try {
          value = parseStrictJson(bytes, "it");
        } catch (error) {
          return void expect(error).toEqual(matchBeforehandError("malformed"));
        }
        expect(toCanonicalJson(value)).toBe(serializeNaively(value));
      }),
      { numRuns: 3000 },
    );
  });
});

describe("PG codes", () => {
  test.each(["PG-00004²*", "PG-００００42*", "PG-ſTD-000123", "PG-000042*\nx", "PG-NWRD-STD-000123", "PG-00042*", ""])(
    "%j has an invalid format",
    (code) => expect(parseCode(code)).toEqual({ valid: false, error: "invalid_format" }),
  );

  test("a typo is distinguished from an invalid format, and legacy codes have no check character", () => {
    for (const code of ["PG-000043*", "PG-NWRE-000042=", "PG-OWN-000001-K7M2QX9"]) {
      expect(parseCode(code).error).toBe("mistyped");
    }
    expect(parseCode(" pg-sub-12 ")).toEqual({ valid: true, code: "PG-SUB-12", kind: "subject", namespace: "" });
  });

  test("an issued code is valid, and is invalid with one symbol changed", async () => {
    const serialArbitrary = fc.integer({ min: 1, max: Number.MAX_SAFE_INTEGER });
    const symbolArbitrary = fc.constantFrom(..."0123456789ABCDEFGHJKMNPQRSTVWXYZ");
    await fc.assert(
      fc.property(
        fc.constantFrom("", "NWRD"),
        serialArbitrary,
        fc.nat(),
        symbolArbitrary,
        (prefix, serial, randomIndex, typo) => {
          for (const code of [formatSubjectCode(prefix, serial), createLicenseId(prefix, "PRM", serial, "K7M2QX")]) {
            expect(parseCode(code.toLowerCase())).toMatchObject({ valid: true, code, namespace: prefix });
            const index = randomIndex % code.length;
            expect(parseCode(code.slice(0, index) + typo + code.slice(index + 1)).valid).toBe(code[index] === typo);
          }
        },
      ),
      { numRuns: 500 },
    );
  });

  test("any other text is invalid, without an exception", async () => {
    await fc.assert(
      fc.property(textArbitrary, (tail) => {
        expect(parseCode(`PG-²${tail}`).valid).toBe(false);
        expect(getNamespace(`PG-²${tail}`)).toBeUndefined();
        expect(computeCheckCharacter(`${tail}O`)).toBeUndefined();
      }),
    );
  });
});

test("a key of small order is rejected", () => {
  expect(() => parseVerifyingKey(SMALL_ORDER_KEY)).toThrow(matchBeforehandError("bad-key", "small order"));
});

describe("observations", () => {
  const validObservation = {
    event_id: "e:1",
    output_id: "o.1",
    subject_id: "ada",
    event_type: "output.created",
    output_hash: "a".repeat(64),
    occurred_at: "2027-01-01T00:00:00+01:00",
  };

  test("a fractional confidence has one serialization", () => {
    const hashWithConfidence = (numberLiteral) => {
      const visual_match = parseStrictJson(`{"method":"m","confidence":${numberLiteral}}`, "it", {
        allowFractions: true,
      });
      return hashObservation(v.parse(observationSchema, { ...validObservation, visual_match }));
    };
    expect(hashWithConfidence("0.50")).toBe(hashWithConfidence("5e-1"));
    expect(hashWithConfidence("0.5")).not.toBe(hashWithConfidence("0.51"));
  });

  test.each([
    { extra: 1 },
    { event_id: "a b" },
    { occurred_at: "2027-02-30T00:00:00Z" },
    { occurred_at: "2027-01-01T00:00:00" },
    { event_type: "output.modified" },
    { event_type: "output.modified", parent_output_hash: validObservation.output_hash },
    { publication_url: "https://a.example/x" },
    { event_type: "output.published", publication_url: "https://a.example/x?" },
  ])("%j is rejected", (changes) => expect(v.is(observationSchema, { ...validObservation, ...changes })).toBe(false));
});

test("P-6: an unknown reason code is a hard refusal", () => {
  for (const code of ["PG_NEW", "constructor", ""])
    expect(getReason(code)).toMatchObject({ hard: true, disposition: "deny" });
});

describeConformance("the refusal table", (path) => {
  test("has the standard's codes, hardness and dispositions", () => {
    const table = JSON.parse(readFileSync(path("vectors/pregen/refusal-codes.json"), "utf8"));
    expect(Object.entries(REASONS).map(([code, { hard, disposition }]) => [code, hard, disposition])).toEqual(
      table.codes.map(({ code, hard, disposition }) => [code, hard, disposition]),
    );
    expect(POLICY_VERSION).toBe(table.current_policy_version);
  });
});
