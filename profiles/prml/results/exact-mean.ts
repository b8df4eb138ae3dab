/** The rational number `mantissa` × 2^`exponent`. Every finite double is one, as are their sums and products. */
interface Dyadic {
  readonly mantissa: bigint;
  readonly exponent: number;
}

/** A midpoint between two doubles has at most 1075 decimal places, so later digits matter only as zero or nonzero. */
const DECIMAL_PLACES = 1075;
/** Above the rounding error of adding ten million doubles one by one, relative to the largest of them. */
const RELATIVE_TOLERANCE = 1e-8;

/** A weighted mean that is rounded once, so that ten values of 0.8 have the mean 0.8, in any order. */
export class ExactMean {
  #valueSum: Dyadic = toDyadic(0);
  #weightSum: Dyadic = toDyadic(0);
  /** Both are NaN once an input was not finite. */
  #minimum = Number.POSITIVE_INFINITY;
  #maximum = Number.NEGATIVE_INFINITY;

  add(value: number, weight = 1): void {
    if (!Number.isFinite(value) || !Number.isFinite(weight)) {
      this.#minimum = this.#maximum = Number.NaN;
      return;
    }
    const [x, w] = [toDyadic(value), toDyadic(weight)];
    this.#valueSum = addDyadic(this.#valueSum, {
      mantissa: x.mantissa * w.mantissa,
      exponent: x.exponent + w.exponent,
    });
    this.#weightSum = addDyadic(this.#weightSum, w);
    this.#minimum = Math.min(this.#minimum, value);
    this.#maximum = Math.max(this.#maximum, value);
  }

  /** The double nearest to the exact mean. NaN if the weights sum to zero or an input was not finite. */
  get value(): number {
    if (Number.isNaN(this.#maximum) || this.#weightSum.mantissa === 0n) return Number.NaN;
    const [numerator, denominator] = alignMantissas(this.#valueSum, this.#weightSum);
    const scaled = numerator * 10n ** BigInt(DECIMAL_PLACES);
    const stickyDigit = scaled % denominator === 0n ? 0 : 1;
    return Number(`${scaled / denominator}${stickyDigit}e-${DECIMAL_PLACES + 1}`);
  }

  /** Whether `reported` differs from the exact mean by no more than a harness's floating-point summation can. */
  agreesWith(reported: number): boolean {
    return Math.abs(reported - this.value) <= this.#tolerance;
  }

  /** Whether `reported` is between the minimum and the maximum value, as any weighted mean is. */
  isInRange(reported: number): boolean {
    return this.#minimum - this.#tolerance <= reported && reported <= this.#maximum + this.#tolerance;
  }

  get #tolerance(): number {
    return RELATIVE_TOLERANCE * Math.max(Math.abs(this.#minimum), Math.abs(this.#maximum));
  }
}

function toDyadic(value: number): Dyadic {
  let [scaled, exponent] = [value, 0];
  // Scaling by a power of two is exact, and a double with a fraction is below 2^52, so it cannot overflow.
  for (; !Number.isInteger(scaled); exponent -= 32) scaled *= 2 ** 32;
  return { mantissa: BigInt(scaled), exponent };
}

function addDyadic(a: Dyadic, b: Dyadic): Dyadic {
  const [x, y] = alignMantissas(a, b);
  return { mantissa: x + y, exponent: Math.min(a.exponent, b.exponent) };
}

/** Returns both mantissas at the smaller of the two exponents. */
function alignMantissas(a: Dyadic, b: Dyadic): [bigint, bigint] {
  const shift = BigInt(a.exponent - b.exponent);
  return shift > 0n ? [a.mantissa << shift, b.mantissa] : [a.mantissa, b.mantissa << -shift];
}
