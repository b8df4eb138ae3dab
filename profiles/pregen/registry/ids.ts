import { v7 } from "uuid";
import { generateSecret } from "../../../src/service/store/tokens.ts";
import { toHex } from "../../../src/util/bytes.ts";

// Random bytes are pooled: each `getRandomValues` call costs as much as a few kilobytes, and a decision needs three
// values.
const randomPool = new Uint8Array(4096);
let poolOffset = randomPool.length;

function take16RandomBytes(): Uint8Array {
  if (poolOffset === randomPool.length) {
    crypto.getRandomValues(randomPool);
    poolOffset = 0;
  }
  poolOffset += 16;
  return randomPool.subarray(poolOffset - 16, poolOffset);
}

export function generateNonce(): string {
  return toHex(take16RandomBytes());
}

/** An id begins with a timestamp (UUIDv7), so inserts append to the end of an index. */
export function generateId(prefix: string): string {
  return `${prefix}_${v7({ random: take16RandomBytes() }).replaceAll("-", "")}`;
}

export const SECRET_PREFIX = "pgr_";

/** Returns a secret of 256 random bits, which needs no salt and no slow hash. */
export function generateRegistrySecret(): string {
  return generateSecret(SECRET_PREFIX);
}

/** Returns a composite key. The separator is a space, which no id in the registry contains. */
export function toCompositeKey(first: string, second: string): string {
  return `${first} ${second}`;
}
