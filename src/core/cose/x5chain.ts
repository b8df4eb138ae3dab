import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { computeHash } from "../crypto/primitives.ts";
import { type Cbor, isBytes } from "./cbor.ts";
import { HASHES, HEADER } from "./labels.ts";
import type { Sign1 } from "./sign1.ts";

const MAX_CHAIN_LENGTH = 8;
export const MAX_CHAIN_BYTES = 64 * 1024;

/**
 * Returns the certificates that the signature covers (RFC 9360), leaf first, as views of the message. An unprotected
 * chain is unauthenticated, so it is used only with a protected x5t.
 */
export function getCertificateChain(message: Sign1): Uint8Array[] | undefined {
  const hasThumbprint = message.protected.has(HEADER.x5t);
  const isProtected = message.protected.has(HEADER.x5chain);
  if (!hasThumbprint && !isProtected) return undefined;

  const header = isProtected ? message.protected : message.unprotected;
  if (!header.has(HEADER.x5chain)) {
    throw new InconclusiveError(
      "bad-key",
      "x5t names a certificate, but the statement has no x5chain; ask the issuer for the statement with its x5chain",
    );
  }
  const item = header.get(HEADER.x5chain);
  const chain = Array.isArray(item) ? item : [item];
  if (!chain.every(isBytes)) {
    throw new BeforehandError("malformed", "x5chain must be a byte string, or an array of them");
  }
  checkChainSize(chain);
  if (hasThumbprint) checkThumbprint(message.protected.get(HEADER.x5t), chain[0] as Uint8Array);
  return chain;
}

export function checkChainSize(chain: readonly Uint8Array[]): void {
  if (chain.length === 0 || chain.length > MAX_CHAIN_LENGTH) {
    throw new BeforehandError(
      "malformed",
      `x5chain must have 1 to ${MAX_CHAIN_LENGTH} certificates, not ${chain.length}`,
    );
  }
  if (chain.reduce((bytes, { length }) => bytes + length, 0) > MAX_CHAIN_BYTES) {
    throw new BeforehandError("malformed", `x5chain is larger than ${MAX_CHAIN_BYTES / 1024} KiB`);
  }
}

function checkThumbprint(x5t: Cbor, leaf: Uint8Array): void {
  const [id, expected] = Array.isArray(x5t) && x5t.length === 2 ? x5t : [];
  if (!isBytes(expected)) throw new BeforehandError("malformed", "x5t must be [hash algorithm, digest]");
  const hash = HASHES.find((known) => known.id === id)?.hash;
  if (!hash) {
    throw new InconclusiveError("bad-key", `x5t uses the hash ${quote(id)}; use SHA-256, SHA-384 or SHA-512`);
  }
  if (!equalBytes(computeHash(hash, leaf), expected)) {
    throw new BeforehandError("bad-key", "x5t is not the digest of the first certificate of x5chain");
  }
}
