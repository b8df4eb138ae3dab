import { fromHex, toHex } from "../../util/bytes.ts";

// Libraries disagree on Ed25519 points of small order: some reject them, others accept a signature that is valid for
// every message. Rejecting them before the backend runs makes the result the same on every runtime.

/** The y coordinates of the eight points of small order, little-endian. */
const SMALL_ORDER = [
  "0000000000000000000000000000000000000000000000000000000000000000",
  "0100000000000000000000000000000000000000000000000000000000000000",
  "ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
  "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
  "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
].map(fromHex);

/** 2^255 - 19 */
const FIELD_PRIME = fromHex("edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f");

/** Whether the first 32 bytes encode a point of small order, or a y coordinate outside the field. */
export function isWeakEd25519Point(point: Uint8Array): boolean {
  return compareY(point, FIELD_PRIME) >= 0 || SMALL_ORDER.some((y) => compareY(point, y) === 0);
}

function compareY(point: Uint8Array, y: Uint8Array): number {
  for (let i = 31; i >= 0; i--) {
    const mask = i === 31 ? 0x7f : 0xff; // The top bit is the sign of x (RFC 8032 §5.1.2).
    const difference = ((point[i] as number) & mask) - (y[i] as number);
    if (difference !== 0) return difference;
  }
  return 0;
}

const ED448_FIELD_PRIME = 2n ** 448n - 2n ** 224n - 1n;

/** Whether the first 57 bytes encode an Ed448 point of small order, or a y coordinate outside the field. */
export function isWeakEd448Point(point: Uint8Array): boolean {
  const bigEndian = Uint8Array.from(point.subarray(0, 57)).reverse();
  const y = BigInt.asUintN(455, BigInt(`0x${toHex(bigEndian)}`)); // The top bit is the sign of x (RFC 8032 §5.2.2).
  return y <= 1n || y >= ED448_FIELD_PRIME - 1n; // The four points of small order have y = 0, 1 or -1.
}
