/** A seeded pseudorandom number generator (mulberry32), so that a run is reproducible. */
export class SeededRandom {
  #state: number;

  constructor(seed: number) {
    this.#state = seed;
  }

  nextInt(bound: number): number {
    this.#state = (this.#state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(this.#state ^ (this.#state >>> 15), 1 | this.#state);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed);
    return Math.floor((((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32) * bound);
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.nextInt(choices.length)] as T;
  }
}

/** CBOR and DER headers that declare a huge length, a different type or an indefinite length. */
const BINARY_TOKENS =
  "00 7f 80 9f a0 bf c2 d2 f6 f7 ff 5f 3080 84ffffffff 5affffffff 9affffffff 1bffffffffffffffff f97e00 eda080"
    .split(" ")
    .map((hex) => Buffer.from(hex, "hex"));
const TEXT_TOKENS = [
  ...`[ ] { } " ' \\ : , - # & * ! | > ? % --- __proto__ 1e999 -0 .nan \\ud800 \\u0000 99999999999999999999`.split(" "),
  ...["\n", "\r", "\t", " ", "\n  ", "- ", "&a ", "*a", "<<: ", "!!binary ", "\u2028", "\ufeff", "😀"],
].map((word) => Buffer.from(word));

const MAX_REPEAT_EXPONENT = 16;

/** Returns a copy of `sample` with one to four random edits. */
export function mutateBytes(sample: Uint8Array, rng: SeededRandom): Uint8Array {
  let bytes = Buffer.from(sample);
  for (let edits = 1 + rng.nextInt(1 + rng.nextInt(4)); edits > 0; edits--) {
    const [offset, sourceOffset] = [rng.nextInt(bytes.length), rng.nextInt(bytes.length)];
    const replaceBytes = (count: number, part: Uint8Array): Buffer<ArrayBuffer> =>
      Buffer.concat([bytes.subarray(0, offset), part, bytes.subarray(offset + count)]);
    const token = rng.pick(rng.pick([BINARY_TOKENS, TEXT_TOKENS]));
    const slice = bytes.subarray(sourceOffset, sourceOffset + rng.nextInt(64));
    bytes = rng.pick([
      () => replaceBytes(1, Uint8Array.of((bytes[offset] ?? 0) ^ (1 << rng.nextInt(8)))),
      () => replaceBytes(1, Uint8Array.of(rng.nextInt(256))),
      () => replaceBytes(token.length, token),
      () => replaceBytes(0, token),
      () => replaceBytes(slice.length, slice),
      () => replaceBytes(0, slice),
      () => replaceBytes(1 + rng.nextInt(16), new Uint8Array(0)),
      () => replaceBytes(rng.nextInt(4) ? 1 : bytes.length, new Uint8Array(0)),
      // Long repetitions expose quadratic time and unbounded recursion.
      () => replaceBytes(0, Buffer.alloc(token.length * 2 ** rng.nextInt(MAX_REPEAT_EXPONENT), token)),
    ])();
  }
  return new Uint8Array(bytes);
}
