/** Header parameters: RFC 9052 §3.1, RFC 9597, RFC 9360, RFC 9995 and RFC 9942. */
export const HEADER = {
  alg: 1,
  crit: 2,
  contentType: 3,
  kid: 4,
  claims: 15,
  x5chain: 33,
  x5t: 34,
  payloadHashAlg: 258,
  preimageContentType: 259,
  payloadLocation: 260,
  receipts: 394,
  vds: 395,
  proofs: 396,
} as const;

/** CWT claims: RFC 8392 §3.1. */
export const CLAIM = { iss: 1, sub: 2, exp: 4, nbf: 5, iat: 6 } as const;

export const SHA_256 = -16;

/** Hashes as COSE algorithms: RFC 9054 §3.2. */
export const HASHES = [
  { id: SHA_256, name: "sha256", hash: "SHA-256" },
  { id: -43, name: "sha384", hash: "SHA-384" },
  { id: -44, name: "sha512", hash: "SHA-512" },
] as const;
