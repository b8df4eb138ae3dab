import { encodeUtf8, equalBytes, toHex } from "../../util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { type Cbor, type CborMap, isBytes, type Label } from "../cose/cbor.ts";
import { computeThumbprint } from "../cose/key.ts";
import { CLAIM, HEADER } from "../cose/labels.ts";
import { getCwtClaim, type Sign1, verifySign1 } from "../cose/sign1.ts";
import { exportSpki } from "../crypto/backend-web.ts";
import type { PublicKey } from "../crypto/keys.ts";
import { sha256 } from "../crypto/primitives.ts";
import type { Signer } from "../crypto/signature.ts";
import { getKeyRejectionReason, type KeyPurpose, parseServiceFingerprint } from "./service-key.ts";
import type { Trust, TrustedService } from "./trust.ts";

// Signing by a service and identification of the signer, for receipts and history pages.

export interface ServiceSigner {
  /** The service's `iss`. */
  readonly name: string;
  readonly signer: Signer;
}

export function createServiceHeader({ name, signer }: ServiceSigner, sub: string, iat: number | undefined): CborMap {
  const claims = new Map<Label, Cbor>().set(CLAIM.iss, name).set(CLAIM.sub, sub);
  if (iat !== undefined) claims.set(CLAIM.iat, iat);
  return new Map<Label, Cbor>().set(HEADER.kid, computeThumbprint(signer.publicKey)).set(HEADER.claims, claims);
}

export interface SignatureContext {
  readonly trust: Trust;
  readonly purpose: KeyPurpose;
  /** The error message for a signature that does not verify under a trusted key. */
  readonly mismatchMessage: string;
  /** The log's size, and the first index of a commit, as far as the signature covers them. */
  readonly size: number | undefined;
  readonly first?: number | undefined;
}

/** Returns the trusted service whose key, valid for the purpose and log range in `signing`, signed `message`. */
export async function verifyServiceSignature(
  message: Sign1,
  payload: Uint8Array,
  context: SignatureContext,
): Promise<TrustedService> {
  const { trust, purpose, mismatchMessage } = context;
  const kid = message.protected.get(HEADER.kid);
  const failedKeys: { key: PublicKey; service: TrustedService }[] = [];
  for (const service of trust.services) {
    for (const serviceKey of service.keys) {
      if (serviceKey.purpose !== purpose || serviceKey.unverified) continue;
      // A bare RFC 9942 receipt has no kid, and foreign services have their own kid schemes, so each of their keys is
      // tried.
      if (service.fingerprint && isBytes(kid) && !equalBytes(kid, computeThumbprint(serviceKey.key))) continue;
      if (!(await isSignedBy(message, payload, serviceKey.key))) {
        failedKeys.push({ key: serviceKey.key, service });
        continue;
      }
      const rejectionReason = getKeyRejectionReason(serviceKey, service.keys, context);
      if (!rejectionReason) return service;
      throw new BeforehandError(
        serviceKey.compromised ? "compromised" : "bad-proof",
        `the ${purpose}'s key ${rejectionReason}`,
      );
    }
  }
  // A failure refutes the message only if it is attributable to that key. A service with a fingerprint always sets kid.
  for (const { key, service } of failedKeys) {
    if (isBytes(kid)) {
      if (await isKeyId(kid, key)) throw new BeforehandError("bad-proof", mismatchMessage);
    } else if (!service.fingerprint) {
      throw new BeforehandError(
        "bad-proof",
        `${mismatchMessage}; it has no kid, so it may instead be another service's`,
      );
    }
  }
  throw createUntrustedSignerError(getCwtClaim(message, CLAIM.iss), context, failedKeys.length > 0);
}

/** Whether `kid` is derived from `key`: its RFC 9679 thumbprint or, as in CCF, the SHA-256 of its SPKI in hex. */
async function isKeyId(kid: Uint8Array, key: PublicKey): Promise<boolean> {
  if (equalBytes(kid, computeThumbprint(key))) return true;
  const spki = await exportSpki(key).catch(() => undefined);
  return spki !== undefined && equalBytes(kid, encodeUtf8(toHex(sha256(spki))));
}

function createUntrustedSignerError(
  name: Cbor,
  { trust, purpose }: SignatureContext,
  hasTriedKeys: boolean,
): InconclusiveError {
  const createError = (detail: string, kind?: string): InconclusiveError =>
    new InconclusiveError("untrusted", `the ${purpose} is signed by a service or key that is not trusted${detail}`, {
      reason: kind ? { kind } : undefined,
    });
  const fingerprint = parseServiceFingerprint(name);
  if (fingerprint) {
    // The fingerprint is shown as its operator publishes it, so that the two can be compared.
    const claimed = ` (it claims the fingerprint ${fingerprint})`;
    if (trust.services.some((service) => service.fingerprint === fingerprint)) {
      return createError(
        `${claimed}; that service is trusted, but no policy statement in the evidence registers this key: fetch the evidence again`,
      );
    }
    return createError(
      `${claimed}; if you rely on that service, confirm the fingerprint with its operator and trust it`,
      "signer-fingerprint-untrusted",
    );
  }
  const issuerClause = name === undefined ? "" : ` (its iss is ${quote(name)})`;
  const caveat = hasTriedKeys ? `. If you trust its key already, the ${purpose} or the statement has been altered` : "";
  return createError(
    `${issuerClause}; get the service's public key from its operator and trust it${caveat}`,
    "signer-key-untrusted",
  );
}

const lastChecked = new WeakMap<
  PublicKey,
  { readonly parts: readonly Uint8Array[]; readonly isValid: Promise<boolean> }
>();

/**
 * Verifies `message`, caching the last result per key: a commit's receipts share one signature, and are consecutive in
 * a history or a batch.
 */
function isSignedBy(message: Sign1, payload: Uint8Array, key: PublicKey): Promise<boolean> {
  const parts = [message.protectedBytes, payload, message.signature];
  const last = lastChecked.get(key);
  if (last?.parts.every((part, i) => equalBytes(part, parts[i] as Uint8Array))) return last.isValid;
  const isValid = verifySign1(message, payload, key);
  lastChecked.set(key, { parts: parts.map((part) => new Uint8Array(part)), isValid });
  return isValid;
}
