import { toHex } from "../../util/bytes.ts";
import { formatRfc3339 } from "../../util/text.ts";
import { type Cbor, type CborMap, decodeCbor, Float, isBytes, type Label, Tagged } from "../cose/cbor.ts";
import { CLAIM, HEADER } from "../cose/labels.ts";
import type { Sign1 } from "../cose/sign1.ts";
import { findAlgorithmById } from "../crypto/algorithms.ts";
import { parseReceipt } from "./receipt.ts";
import { POLICY_CHAINS_LABEL } from "./transparent.ts";
import { getIssuedAt } from "./validity.ts";

// Converts COSE messages to human-readable values, without verifying them.

export type Described = null | boolean | number | string | Described[] | { [name: string]: Described };

export function describeSign1(message: Sign1): Record<string, Described> {
  const { payload, signature } = message;
  const unprotected = new Map(message.unprotected);
  unprotected.delete(HEADER.receipts);
  unprotected.delete(HEADER.proofs);
  unprotected.delete(POLICY_CHAINS_LABEL);
  return {
    protected: describeHeader(message.protected),
    ...(unprotected.size > 0 && { unprotected: describeHeader(unprotected) }),
    payload: payload && describePayload(payload),
    signature: toHex(signature),
  };
}

export function describeReceipt(bytes: Uint8Array): Record<string, Described> {
  const { message, inclusion, consistency, ccf } = parseReceipt(bytes);
  const time = getIssuedAt(message);
  const proofs = [...inclusion, ...consistency].map((proof) => ({ ...proof, path: proof.path.map(toHex) }));
  const ccfProofs = ccf ? [...ccf.inclusion, ...ccf.consistency] : [];
  return {
    ...describeSign1(message),
    time: time ? formatRfc3339(time) : null,
    proofs: [...proofs, ...ccfProofs.map((proof) => describeValue(decodeCbor(proof, "the proof")))],
  };
}

export function describeHeader(header: CborMap): Record<string, Described> {
  return describeMap(header, HEADER, (label, value) => {
    if (label === HEADER.alg) return findAlgorithmById(value)?.name ?? describeValue(value);
    return label === HEADER.claims && value instanceof Map ? describeMap(value, CLAIM) : describeValue(value);
  });
}

/** A known label keeps its number and a text label its quotes, so that no two labels have the same output. */
function describeMap(
  map: CborMap,
  names: Record<string, number> = {},
  describe: (label: Label, value: Cbor) => Described = (_label, value) => describeValue(value),
): Record<string, Described> {
  const formatLabel = (label: Label): string => {
    const name = Object.keys(names).find((name) => names[name] === label);
    return name ? `${name} (${label})` : JSON.stringify(label);
  };
  return Object.fromEntries([...map].map(([label, value]) => [formatLabel(label), describe(label, value)]));
}

function describeValue(value: Cbor): Described {
  if (isBytes(value)) return `h'${toHex(value)}'`;
  if (value instanceof Map) return describeMap(value);
  if (Array.isArray(value)) return value.map(describeValue);
  if (value instanceof Tagged) return { tag: value.tag, value: describeValue(value.value) };
  if (value instanceof Float) return { float: `${value.value}` };
  return typeof value === "bigint" ? `${value}` : (value ?? null);
}

/**
 * Returns `payload` as text if it is UTF-8 without control characters, which a digest almost never is; otherwise as
 * hex.
 */
export function describePayload(payload: Uint8Array): Described {
  const text = new TextDecoder().decode(payload);
  const isReadable = !/[^\P{Cc}\t\r\n]|\uFFFD/u.test(text);
  return isReadable ? { octets: payload.length, text } : { octets: payload.length, hex: toHex(payload) };
}
