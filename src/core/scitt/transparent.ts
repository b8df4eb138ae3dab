// The contents of a statement's unprotected header: receipts, policy chains and a certificate chain.

import { BeforehandError } from "../../util/errors.ts";
import { type Cbor, type CborMap, isBytes } from "../cose/cbor.ts";
import { HEADER } from "../cose/labels.ts";
import { encodeSign1, type Sign1 } from "../cose/sign1.ts";
import { parseStatementHeaders, type Statement } from "./statement.ts";

export const MAX_RECEIPTS = 16;

/** A Beforehand extension, unprotected: for each service, the policy statements that prove its keys and the issuer's. */
export const POLICY_CHAINS_LABEL = "beforehand.policy";

/**
 * Returns a Transparent Statement (RFC 9943 §7). With `policyChains`, a verifier needs only the service's fingerprint.
 */
export function attachEvidence(
  statement: Statement,
  receipts: readonly Uint8Array[],
  policyChains: readonly (readonly Uint8Array[])[] = [],
): Statement {
  const unprotected = getSideData(statement.message).set(HEADER.receipts, [...receipts]);
  if (policyChains.length > 0) unprotected.set(POLICY_CHAINS_LABEL, policyChains as Uint8Array[][]);
  return { ...statement, message: { ...statement.message, unprotected } };
}

/**
 * Attaches `receipts` to the encoded `statement`, whose payload may be detached, replacing any existing evidence.
 * @returns The encoded Transparent Statement.
 * @throws BeforehandError if `statement` is malformed.
 */
export function attachReceipts(statement: Uint8Array, receipts: readonly Uint8Array[]): Uint8Array {
  return encodeTransparentStatement(attachEvidence(parseStatementHeaders(statement), receipts));
}

/** Returns the registration request body: the logged bytes, with the unprotected certificate chain if there is one. */
export function encodeSubmission({ bytes, chain, message }: Statement): Uint8Array {
  if (!chain || message.protected.has(HEADER.x5chain)) return bytes;
  return encodeSign1({ ...message, unprotected: getSideData(message) });
}

function getSideData({ unprotected }: Sign1): CborMap {
  return new Map(unprotected.has(HEADER.x5chain) ? [[HEADER.x5chain, unprotected.get(HEADER.x5chain)]] : []);
}

/** Returns the encoding of a statement with its unprotected header, including its receipts. */
export function encodeTransparentStatement({ message }: Statement): Uint8Array {
  return encodeSign1(message);
}

/**
 * Returns the receipts of a Transparent Statement, unverified.
 * @throws BeforehandError `malformed` unless header 394 is an array of at most 16 byte strings.
 */
export function getReceipts({ message }: Pick<Statement, "message">): Uint8Array[] {
  const receipts = message.unprotected.get(HEADER.receipts) ?? [];
  if (!Array.isArray(receipts) || !receipts.every(isBytes) || receipts.length > MAX_RECEIPTS) {
    throw new BeforehandError("malformed", `receipts (394) must be an array of at most ${MAX_RECEIPTS} byte strings`);
  }
  return receipts;
}

/** Returns the policy chains of a Transparent Statement, unverified. */
export function getPolicyChains({ message }: Pick<Statement, "message">): Uint8Array[][] {
  const policyChains = message.unprotected.get(POLICY_CHAINS_LABEL) ?? [];
  const isPolicyChain = (item: Cbor): item is Uint8Array[] => Array.isArray(item) && item.every(isBytes);
  if (!Array.isArray(policyChains) || !policyChains.every(isPolicyChain) || policyChains.length > MAX_RECEIPTS) {
    throw new BeforehandError(
      "malformed",
      `"${POLICY_CHAINS_LABEL}" must contain at most ${MAX_RECEIPTS} arrays of byte strings`,
    );
  }
  return policyChains;
}
