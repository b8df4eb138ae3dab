import { encodeUtf8, joinBytes } from "../../../util/bytes.ts";
import { sha256 } from "../../crypto/primitives.ts";

/** One subject's entries, or with no `sub` all of an issuer's. */
export interface HistoryScope {
  readonly iss: string;
  readonly sub?: string | undefined;
}

// Names are arbitrary text of up to 8,192 characters, so stores and the index use fixed-length keys instead.

export function computeIssuerKey(iss: string): Uint8Array {
  return sha256(encodeUtf8(iss)).subarray(0, 16);
}

/** The length of the timestamp prefix of a UUIDv7 in text form. */
export const ORDERED_PREFIX_BYTES = 13;

/** Returns a key that starts with the prefix of `sub`, so that new claims are adjacent in an index. */
export function computeSubjectKey(issuer: Uint8Array, sub: string): Uint8Array {
  const name = encodeUtf8(sub);
  const key = sha256(joinBytes([issuer, name]));
  for (let i = 0; i < ORDERED_PREFIX_BYTES; i++) key[i] = name[i] ?? 0;
  return key;
}

/** The key under which a store finds a scope's entries. */
export function computeScopeKey({ iss, sub }: HistoryScope): Uint8Array {
  return sub === undefined ? computeIssuerKey(iss) : computeSubjectKey(computeIssuerKey(iss), sub);
}

export const MAP_KEY_BYTES = 33;

/** A scope's key in the verifiable index: its length, itself, and zeros. */
export function toMapKey(key: Uint8Array): Uint8Array {
  const padded = new Uint8Array(MAP_KEY_BYTES);
  padded[0] = key.length;
  padded.set(key, 1);
  return padded;
}
