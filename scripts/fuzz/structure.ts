import { decode, encode, Tagged } from "cborg";
import { mutateBytes, type SeededRandom } from "./mutate.ts";

// The decoder rejects most byte-level mutations. These mutations keep the syntax valid, so they reach later checks.

const SIGN1_TAG = 18;
const EDGE_VALUES: readonly unknown[] = [
  null,
  true,
  0,
  -1,
  1.5,
  2 ** 32,
  2 ** 53 - 1,
  -(2 ** 53),
  1e300,
  "",
  "\0",
  "a",
];

/** Changes one value in a CBOR item, including items nested in byte strings. */
export function mutateCbor(bytes: Uint8Array, rng: SeededRandom): Uint8Array {
  try {
    const tags = { [SIGN1_TAG]: Tagged.decoder(SIGN1_TAG) };
    return encode(mutateValue(decode(bytes, { useMaps: true, tags }), rng));
  } catch {
    return mutateJson(bytes, rng);
  }
}

export function mutateJson(bytes: Uint8Array, rng: SeededRandom): Uint8Array {
  try {
    return Buffer.from(JSON.stringify(mutateValue(JSON.parse(Buffer.from(bytes).toString()), rng)));
  } catch {
    return mutateBytes(bytes, rng);
  }
}

function mutateValue(value: unknown, rng: SeededRandom): unknown {
  if (rng.nextInt(12) === 0) return rng.pick([...EDGE_VALUES, [], {}, [value], new Uint8Array(rng.nextInt(34))]);
  if (value instanceof Uint8Array) return mutateCbor(value, rng);
  if (value instanceof Tagged) return new Tagged(value.tag, mutateValue(value.value, rng));
  if (typeof value === "string") return Buffer.from(mutateBytes(Buffer.from(value), rng)).toString();
  if (typeof value !== "object" || value === null) return rng.pick([...EDGE_VALUES, Number(value) + 1]);

  const members: [unknown, unknown][] = value instanceof Map ? [...value] : Object.entries(value);
  const index = rng.nextInt(members.length);
  const [name = "", member = null] = members[index] ?? [];
  const choice = rng.nextInt(12);
  if (choice === 0) members.splice(index, 1);
  else if (choice === 1) members.splice(index, 0, [rng.pick(["__proto__", "constructor", 2, 33]), member]);
  else members[index] = [name, mutateValue(member, rng)];
  if (Array.isArray(value)) return members.map(([, item]) => item);
  return value instanceof Map ? new Map(members) : Object.fromEntries(members as [string, unknown][]);
}
