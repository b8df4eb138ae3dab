export type KeyType = "Ed25519" | "Ed448" | "P-256" | "P-384" | "P-521" | "RSA";

export type Hash = "SHA-256" | "SHA-384" | "SHA-512";

export const HASH_BYTES: Readonly<Record<Hash, number>> = { "SHA-256": 32, "SHA-384": 48, "SHA-512": 64 };

export interface Algorithm {
  /** The COSE identifier. */
  readonly id: number;
  readonly name: string;
  /** The default key type. Use `isAlgorithmCompatible` to test a key, since EdDSA also accepts Ed448. */
  readonly keyType: KeyType;
  readonly hash: Hash | undefined;
}

export const EdDSA: Algorithm = { id: -8, name: "EdDSA", keyType: "Ed25519", hash: undefined };
export const ES256: Algorithm = { id: -7, name: "ES256", keyType: "P-256", hash: "SHA-256" };

export const ALGORITHMS: readonly Algorithm[] = [
  EdDSA,
  ES256,
  { id: -35, name: "ES384", keyType: "P-384", hash: "SHA-384" },
  { id: -36, name: "ES512", keyType: "P-521", hash: "SHA-512" },
  { id: -37, name: "PS256", keyType: "RSA", hash: "SHA-256" },
  { id: -38, name: "PS384", keyType: "RSA", hash: "SHA-384" },
  { id: -39, name: "PS512", keyType: "RSA", hash: "SHA-512" },
  // RFC 9864's fully specified identifiers come last, so that they are never the default: peers still reject them.
  { id: -9, name: "ESP256", keyType: "P-256", hash: "SHA-256" },
  { id: -51, name: "ESP384", keyType: "P-384", hash: "SHA-384" },
  { id: -52, name: "ESP512", keyType: "P-521", hash: "SHA-512" },
  { id: -19, name: "Ed25519", keyType: "Ed25519", hash: undefined },
  { id: -53, name: "Ed448", keyType: "Ed448", hash: undefined },
];

export function findAlgorithmById(id: unknown): Algorithm | undefined {
  return ALGORITHMS.find((algorithm) => algorithm.id === id);
}

/** Whether `algorithm` may be used with a key of this type. */
export function isAlgorithmCompatible(
  algorithm: Algorithm,
  key: { readonly type: KeyType; readonly alg?: string },
): boolean {
  if (key.alg !== undefined && key.alg !== algorithm.name) return false;
  return algorithm.keyType === key.type || (algorithm.id === EdDSA.id && key.type === "Ed448");
}

/** Returns the default signing algorithm for a key `type`. For RSA, `alg` selects the hash. */
export function getDefaultAlgorithm(type: KeyType, alg?: string): Algorithm {
  const key = type === "RSA" && alg ? { type, alg } : { type };
  return ALGORITHMS.find((algorithm) => isAlgorithmCompatible(algorithm, key)) as Algorithm;
}
