import { InconclusiveError } from "../../util/errors.ts";
import type { Algorithm } from "./algorithms.ts";
import type { Jwk, KeyType, PublicKey } from "./keys.ts";

/** The cryptographic verification of a signature. Resolves to `false` if `key` is not on its curve. */
export type SignatureCheck = (
  algorithm: Algorithm,
  key: PublicKey,
  data: Uint8Array,
  signature: Uint8Array,
) => Promise<boolean>;

/** The primitives that a runtime provides. Key and signature acceptance rules are applied by the caller. */
export interface Backend {
  sha256(data: Uint8Array): Uint8Array;
  sha256Hex(data: Uint8Array | string): string;
  hmacSha256Hex(key: Uint8Array, text: string): string;
  verify: SignatureCheck;
  importSigner(algorithm: Algorithm, privateKey: Jwk): Promise<(data: Uint8Array) => Promise<Uint8Array>>;
  /** From the compressed form of a P-256 point to `04 || x || y` (SEC 1 §2.3.3). */
  decompressP256(point: Uint8Array): Promise<Uint8Array>;
}

/**
 * Call after a backend error. Any 57 bytes import as Ed448, so for that `type` it throws an unsupported-runtime error.
 */
export function throwIfEd448Unsupported(type: KeyType, cause: unknown): void {
  if (type === "Ed448") throw createUnsupportedError("Ed448", cause);
}

/** The error for a `feature`, such as a curve, that the runtime's cryptography lacks. */
export function createUnsupportedError(feature: string, cause: unknown): InconclusiveError {
  const message = `this runtime does not support ${feature}; use one that does, such as Node.js`;
  return new InconclusiveError("bad-algorithm", message, { cause });
}

/** Memoizes `derive` per key object, in a WeakMap. Importing a key costs as much as one verification. */
export function memoizeByKey<T>(derive: (key: PublicKey) => T): (key: PublicKey) => T {
  const derived = new WeakMap<PublicKey, T>();
  return (key) => {
    if (!derived.has(key)) derived.set(key, derive(key));
    return derived.get(key) as T;
  };
}
