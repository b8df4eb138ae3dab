import * as v from "valibot";
import { BeforehandError } from "../../../util/errors.ts";
import { hexDigestSchema, uintSchema } from "../../../util/schemas.ts";

// A retired root key still matches the fingerprint. An attacker with it can sign a second entry 0, or a second continuation
// of the real one, that registers their own receipt key and so proves any index and any time. An index or a key alone
// therefore cannot revoke it: a verifier has to pin the exact key changes that led to the handover.

/** A log's latest change of root key, as a verifier pins it. */
export interface Handover {
  /** The thumbprint of the successor, in hex. */
  readonly rootKey: string;
  /** The index of the entry that registered the handover. */
  readonly index: number;
  /** The payload digests of entry 0 and of each change on the `keys` topic, up to and including the handover. */
  readonly keyChain: readonly string[];
}

export const handoverSchema: v.GenericSchema<unknown, Handover> = v.strictObject({
  rootKey: hexDigestSchema,
  index: uintSchema,
  keyChain: v.pipe(v.array(hexDigestSchema), v.minLength(2, "expected at least 2 digests")),
});

/**
 * Throws unless `keyChain` extends the pinned chain, or is a prefix of it that predates the handover.
 * @param lastIndex The highest log index that the source of `keyChain` covers.
 */
export function checkKeyChain(pinned: Handover | undefined, keyChain: readonly string[], lastIndex = 0): void {
  if (!pinned) return;
  if (pinned.keyChain.some((digest, i) => i < keyChain.length && keyChain[i] !== digest)) {
    throw new BeforehandError(
      "compromised",
      `the policy statements contradict the handover to the root key ${pinned.rootKey} at entry ${pinned.index}; a retired root key has signed two histories of this service's keys`,
    );
  }
  if (keyChain.length < pinned.keyChain.length && lastIndex >= pinned.index) {
    throw new BeforehandError(
      "bad-proof",
      `the policy statements reach entry ${lastIndex}, but omit the handover to the root key ${pinned.rootKey} at entry ${pinned.index}`,
    );
  }
}

/** Returns the later of two handovers, or `known` if they are the same. Throws if they contradict each other. */
export function selectLatestHandover(known: Handover | undefined, other: Handover | undefined): Handover | undefined {
  if (!known || !other) return known ?? other;
  checkKeyChain(known, other.keyChain);
  return other.keyChain.length > known.keyChain.length ? other : known;
}
