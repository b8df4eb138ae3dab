import * as fc from "fast-check";
import { expect, test } from "vitest";
import { emitCanonical } from "./emit.ts";
import { serializeScalar } from "./scalar-format.ts";
import type { Mapping, Value } from "./value.ts";

const createMapping = (entries: Record<string, Value>): Mapping => new Map(Object.entries(entries));

test("sorts keys, and puts a sequence's dashes at its key's indent", () => {
  const steps = [createMapping({ with: [true, null], run: "a" }), createMapping({}), 2n];
  expect(emitCanonical(createMapping({ z: [], plan: createMapping({ steps }) }))).toBe(
    "plan:\n  steps:\n  - run: a\n    with:\n    - true\n    - null\n  - {}\n  - 2\nz: []\n",
  );
});

test("orders keys as their UTF-8 bytes", async () => {
  const key = fc.string({ unit: fc.constantFrom("a", "é", "\uFB00", "\u{10000}", "\u{10001}"), minLength: 1 });
  await fc.assert(
    fc.property(fc.uniqueArray(key), (keys) => {
      const sorted = keys.toSorted((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
      expect(emitCanonical(new Map(keys.map((key) => [key, null])))).toBe(
        sorted.map((key) => `${key}: null\n`).join(""),
      );
    }),
  );
});

test.each<[string, Value, string]>([
  ["prml/0.1", 7n, "7.0"],
  ["prml/0.1", -0, "-0.0"],
  ["prml/0.2", 7, "7"],
  ["prml/0.2", -0, "0"],
  ["prml/0.2", 7.5, "7.5"],
  ["prml/0.2", 2n ** 53n - 1n, "9007199254740991"],
  ["prml/0.2", 2n ** 53n + 1n, "9007199254740992.0"],
])("%s writes the threshold %s as %s", (version, threshold, expected) => {
  expect(emitCanonical(createMapping({ version, threshold }))).toBe(`threshold: ${expected}\nversion: ${version}\n`);
});

test.each([
  [0.0001, "0.0001"],
  [0.00009, "9.0e-05"],
  [9999999999999998, "9999999999999998.0"],
  [1e16, "1.0e+16"],
  [-1.25e100, "-1.25e+100"],
])("serializes the float %d as %s", (float, expected) => {
  expect(serializeScalar(float)).toBe(expected);
});

test.each(["", " a", "a:", "a: b", "a #b", "-", "? a", "Off", "=", "1_0", "1:30", ".inf", "2026-01-02", ">="])(
  "quotes %j",
  (text) => expect(serializeScalar(text)).toBe(`'${text}'`),
);

test.each(["y", "oFF", "it's", "-a", "a#b", "1e5", "089", "<=", "\u00A0a"])("leaves %j plain", (text) => {
  expect(serializeScalar(text)).toBe(text);
});
