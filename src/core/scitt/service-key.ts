import { equalBytes, fromBase64Url, fromHex, toBase64Url, toHex } from "../../util/bytes.ts";
import { computeThumbprint } from "../cose/key.ts";
import type { PublicKey } from "../crypto/keys.ts";

/** Each key of a service has one purpose (RFC 9943 §9.4). The root key, which signs the policy, is separate. */
export const KEY_PURPOSES = ["receipt", "history", "checkpoint", "statement"] as const;
export type KeyPurpose = (typeof KEY_PURPOSES)[number];

/** ES256 is the one algorithm that every other verifier reads. */
export function getKeyTypeForPurpose(purpose: KeyPurpose): "P-256" | "Ed25519" {
  return purpose === "receipt" ? "P-256" : "Ed25519";
}

/** A key signs from the commit that registers it up to the commit that registers its successor. */
export interface ServiceKey {
  readonly purpose: KeyPurpose;
  readonly key: PublicKey;
  /** The first index that it signs for. */
  readonly from?: number | undefined;
  /** The first index that it does not sign for. */
  readonly until?: number | undefined;
  /** A compromised key can sign any index and time, so all its signatures are rejected. */
  readonly compromised?: boolean | undefined;
  /** An unverified key is not accepted as a signer until policy statements prove it. */
  readonly unverified?: boolean | undefined;
}

/**
 * Marks a key from an unauthenticated file as unverified. It is not accepted as a signer, but its retirement or
 * compromise applies.
 */
export function markKeyUnverified({ purpose, key, until, compromised }: ServiceKey): ServiceKey {
  return { purpose, key, until, compromised, unverified: true };
}

export function isSameKey(a: PublicKey, b: PublicKey): boolean {
  return equalBytes(computeThumbprint(a), computeThumbprint(b));
}

/**
 * Returns why `signer` may not sign a tree of `size` entries or the commit that starts at `first`, or `undefined` if it
 * may.
 */
export function getKeyRejectionReason(
  signer: ServiceKey,
  serviceKeys: readonly ServiceKey[],
  { first, size }: { first?: number | undefined; size?: number | undefined },
): string | undefined {
  const { purpose, from = 0, until, compromised } = signer;
  if (compromised) return "has been marked compromised; fetch the evidence again from the service";
  if (until !== undefined && (size === undefined || size > until)) return `was retired at entry ${until}`;
  if (first === undefined || first >= from) return undefined;
  // A compromised key's entries get their receipts again from its successors.
  const owner = findActiveKey(serviceKeys, purpose, first);
  return owner?.compromised ? undefined : `signs only from entry ${from}`;
}

/** Returns the key for `purpose` that signs the entry at `index` (default: the current key). */
export function findActiveKey(
  keys: readonly ServiceKey[],
  purpose: KeyPurpose,
  index = Number.MAX_SAFE_INTEGER,
): ServiceKey | undefined {
  return keys.find(
    (it) =>
      it.purpose === purpose &&
      !it.unverified &&
      (it.from ?? 0) <= index &&
      index < (it.until ?? Number.POSITIVE_INFINITY),
  );
}

/** Merges key records monotonically, so that older statements cannot revert a retirement or a compromise. */
export function mergeKeys(known: readonly ServiceKey[], incoming: readonly ServiceKey[]): ServiceKey[] {
  const merged = known.map((old) => {
    const fresh = incoming.find(({ key }) => isSameKey(key, old.key));
    if (!fresh) return old;
    const { from = fresh.from } = old;
    const until = old.until === undefined ? fresh.until : Math.min(old.until, fresh.until ?? old.until);
    return { ...fresh, from, until, compromised: old.compromised || fresh.compromised };
  });
  return [...merged, ...incoming.filter((fresh) => !known.some(({ key }) => isSameKey(key, fresh.key)))];
}

const THUMBPRINT_URI = "urn:ietf:params:oauth:ckt:sha-256:";

/** The `iss` of a service's receipts: its fingerprint as a URI (RFC 9679 §5.6), which is independent of its URL. */
export function formatServiceName(fingerprint: string): string {
  return `${THUMBPRINT_URI}${toBase64Url(fromHex(fingerprint))}`;
}

/** Returns the fingerprint that a thumbprint URI encodes, or `undefined` if `name` is not one. */
export function parseServiceFingerprint(name: unknown): string | undefined {
  const encoded = typeof name === "string" && name.startsWith(THUMBPRINT_URI) ? name.slice(THUMBPRINT_URI.length) : "";
  // 32 bytes leave two padding bits in the last character.
  return /^[\w-]{42}[AEIMQUYcgkosw048]$/.test(encoded) ? toHex(fromBase64Url(encoded)) : undefined;
}
