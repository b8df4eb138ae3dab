import { createHash } from "node:crypto";

// A direct, unoptimized implementation of the index in docs/formats.md. It shares no code with src/.

const computeSha256 = (...parts) => createHash("sha256").update(Buffer.concat(parts)).digest();
const encodeUint = (byteLength, value) => Buffer.from(value.toString(16).padStart(2 * byteLength, "0"), "hex");
const getBit = (key, i) => (key[Math.floor(i / 8)] >> (7 - (i % 8))) & 1;

function computeNaiveKeys(iss, sub) {
  const issuer = computeSha256(Buffer.from(iss)).subarray(0, 16);
  const prefix = Buffer.concat([Buffer.from(sub), Buffer.alloc(13)]).subarray(0, 13);
  const subject = Buffer.concat([prefix, computeSha256(issuer, Buffer.from(sub)).subarray(13)]);
  return [Buffer.concat([Buffer.of(16), issuer, Buffer.alloc(16)]), Buffer.concat([Buffer.of(32), subject])];
}

/** Returns the index root for `log`, an array of `{ iss, sub, entry }`. */
export function computeNaiveIndexRoot(log) {
  const leaves = new Map();
  for (const [index, { iss, sub, entry }] of log.entries()) {
    for (const key of computeNaiveKeys(iss, sub)) {
      const { count, digest } = leaves.get(key.toString("hex")) ?? { count: 0, digest: Buffer.alloc(32) };
      leaves.set(key.toString("hex"), {
        key,
        count: count + 1,
        digest: computeSha256(Buffer.of(2), digest, encodeUint(8, index), entry),
      });
    }
  }
  const computeRoot = (subset, from) => {
    const [{ key, count, digest }] = subset;
    if (subset.length === 1) return computeSha256(Buffer.of(0), key, encodeUint(8, count), digest);
    const [zeros, ones] = [0, 1].map((value) => subset.filter((leaf) => getBit(leaf.key, from) === value));
    if (zeros.length === 0 || ones.length === 0) return computeRoot(subset, from + 1);
    return computeSha256(Buffer.of(1), encodeUint(2, from), computeRoot(zeros, from + 1), computeRoot(ones, from + 1));
  };
  return computeRoot([...leaves.values()], 0);
}
