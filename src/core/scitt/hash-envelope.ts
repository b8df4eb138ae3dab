import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { HASHES, HEADER } from "../cose/labels.ts";
import type { Sign1 } from "../cose/sign1.ts";
import { HASH_BYTES } from "../crypto/algorithms.ts";
import type { Statement } from "./statement.ts";

/** A statement whose payload is the digest of other content (RFC 9995). */
export interface HashEnvelope {
  readonly hash: (typeof HASHES)[number];
  /** The content's type. */
  readonly contentType: string | number | undefined;
  /** A URL of the content. It is only a hint, and is never fetched. */
  readonly location: string | undefined;
}

const LABELS = [HEADER.payloadHashAlg, HEADER.preimageContentType, HEADER.payloadLocation];

export function parseHashEnvelope({ message, payload }: Statement): HashEnvelope | undefined {
  if (LABELS.some((label) => message.unprotected.has(label)))
    throw new BeforehandError("malformed", "a Hash Envelope must have its parameters protected");
  if (!LABELS.some((label) => message.protected.has(label))) return undefined;
  const [, contentType, location] = LABELS.map((label) => message.protected.get(label));
  const hash = getPayloadHash(message);
  const digestLength = HASH_BYTES[hash.hash];
  if (payload.length !== digestLength)
    throw new BeforehandError(
      "malformed",
      `a Hash Envelope with ${hash.name} has ${digestLength} bytes, not ${payload.length}`,
    );
  if (message.protected.has(HEADER.contentType) || message.unprotected.has(HEADER.contentType)) {
    throw new BeforehandError(
      "malformed",
      "a Hash Envelope must not have a content type (3); use label 259 for the preimage's content type",
    );
  }
  if (contentType !== undefined && typeof contentType !== "string" && typeof contentType !== "number") {
    throw new BeforehandError("malformed", "a Hash Envelope must have text or an integer under 259");
  }
  if (location !== undefined && typeof location !== "string")
    throw new BeforehandError("malformed", "a Hash Envelope must have text under 260");
  return { hash, contentType, location };
}

/** The hash algorithm that a Hash Envelope names under 258. */
export function getPayloadHash(message: Sign1): HashEnvelope["hash"] {
  const id = message.protected.get(HEADER.payloadHashAlg);
  const hash = HASHES.find((known) => known.id === id);
  if (hash) return hash;
  const errorMessage = `a Hash Envelope must name SHA-256, SHA-384 or SHA-512 under 258, not ${quote(id)}`;
  throw typeof id === "number"
    ? new InconclusiveError("malformed", errorMessage)
    : new BeforehandError("malformed", errorMessage);
}
