import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ExactMean } from "./exact-mean.ts";

function computeMean(values, weights = []) {
  const mean = new ExactMean();
  for (const [index, value] of values.entries()) mean.add(value, weights[index]);
  return mean.value;
}

const getBits = (value) => new BigUint64Array(Float64Array.of(value).buffer)[0];

/** Returns the nonnegative double that `bits` encodes, in units of 2^-1074. */
function decodeBits(bits) {
  const [exponent, fraction] = [bits >> 52n, bits & (2n ** 52n - 1n)];
  return exponent === 0n ? fraction : (fraction + 2n ** 52n) << (exponent - 1n);
}

const finite = fc.double({ noNaN: true, noDefaultInfinity: true });

describe("ExactMean", () => {
  test("is the nearest double to the exact mean, with ties to even", () => {
    const magnitudes = fc.oneof(
      finite.map(Math.abs),
      fc.nat(100).map((percent) => percent / 100),
    );
    fc.assert(
      fc.property(fc.array(magnitudes, { minLength: 1 }), (values) => {
        const sum = values.reduce((total, value) => total + decodeBits(getBits(value)), 0n);
        const getSquaredError = (bits) => (decodeBits(bits) * BigInt(values.length) - sum) ** 2n;
        const bits = getBits(computeMean(values));
        return [bits + 1n, bits - 1n]
          .filter((neighbor) => neighbor >= 0n)
          .every((neighbor) => getSquaredError(bits) + (bits % 2n) <= getSquaredError(neighbor));
      }),
      { numRuns: 1000 },
    );
  });

  test("of equal values is that value, for any weights", () =>
    fc.assert(
      fc.property(
        finite,
        fc.array(fc.double({ min: 1e-9, max: 1e9, noNaN: true }), { minLength: 1 }),
        (value, weights) =>
          computeMean(
            weights.map(() => value),
            weights,
          ) === value,
      ),
    ));

  test("of integers is their IEEE quotient", () =>
    fc.assert(
      fc.property(
        fc.array(fc.integer(), { minLength: 1 }),
        (values) => computeMean(values) === values.reduce((sum, value) => sum + value) / values.length,
      ),
    ));

  test("is exact despite cancellation and intermediate overflow", () =>
    expect(computeMean([1e308, 1e308, 5, -1e308, -1e308])).toBe(1));

  test.each([[[]], [[1, Number.NaN, 1]], [[Infinity]]])("of %j is NaN", (values) =>
    expect(computeMean(values)).toBeNaN(),
  );
});
