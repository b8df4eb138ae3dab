import * as v from "valibot";
import { equalBytes, toHex } from "../../util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { parseWithSchema, uintSchema } from "../../util/schemas.ts";
import { formatCount, formatRfc3339 } from "../../util/text.ts";
import { decodeCbor } from "../cose/cbor.ts";
import { computeThumbprintHex } from "../cose/key.ts";
import { byteStringsSchema, createRecordSchema, encodeRecord } from "../cose/schema.ts";
import { computeInclusionRoot, type InclusionProof } from "../merkle/check.ts";
import { hashLeaf } from "../merkle/hash.ts";
import { getInclusionSpans } from "../merkle/spans.ts";
import { formatOrigin, parseCheckpoint } from "../tlog/checkpoint.ts";
import { verifyCosignatures } from "../tlog/cosignature.ts";
import { type NoteKey, parseNote } from "../tlog/note.ts";
import type { Trust, TrustedService } from "./trust.ts";
import type { Inclusion } from "./verify-receipt.ts";

/** A checkpoint with cosignatures, and an entry's inclusion path in it. */
export interface WitnessProof {
  readonly index: number;
  readonly path: readonly Uint8Array[];
  /** The signed note. */
  readonly checkpoint: string;
}

/** The cosignatures of trusted witnesses that cover an entry. */
export interface Witnessed {
  readonly required: number;
  /** Each key once, earliest first, with the size of the log that it cosigned. */
  readonly witnesses: readonly { readonly vkey: string; readonly size: number; readonly time: Date }[];
  /**
   * The time by which the required number of witnesses, at least one, had cosigned. Independent of the service's clock.
   */
  readonly noLaterThan: Date | undefined;
}

const proofSchema = createRecordSchema({
  index: uintSchema,
  path: byteStringsSchema,
  checkpoint: v.string(),
});

export function encodeWitnessProof({ index, path, checkpoint }: WitnessProof): Uint8Array {
  return encodeRecord({ index, path, checkpoint });
}

export function decodeWitnessProof(bytes: Uint8Array): WitnessProof {
  return parseWithSchema(decodeCbor(bytes, "a witness proof"), proofSchema, "a witness proof", "malformed");
}

/**
 * Counts the witnesses in `trust` that cosigned `entry`, whose `inclusion` is already verified. The log's own
 * checkpoint signature is not required, so the evidence stays valid after that key is retired.
 * @param proofs Encoded witness proofs. Those of other entries are ignored.
 * @returns The witnesses, and the time by which they had cosigned.
 * @throws InconclusiveError if there are fewer than `trust` requires; BeforehandError if a proof is invalid.
 * @example const { noLaterThan } = await checkWitnesses(statement.entry, inclusion, proofs, trust);
 */
export async function checkWitnesses(
  entry: Uint8Array,
  inclusion: Inclusion,
  proofs: readonly Uint8Array[],
  trust: Trust,
): Promise<Witnessed> {
  const trusted = trust.witnesses?.keys ?? [];
  const entryProofs = proofs.map(decodeWitnessProof).filter(({ index }) => index === inclusion.index);
  const earliest = new Map<string, Witnessed["witnesses"][number]>();
  for (const proof of entryProofs) {
    const note = parseNote(proof.checkpoint);
    for (const witness of trusted) {
      for (const { seconds } of await verifyCosignatures(note, witness)) {
        const size = verifyCheckpointInclusion(note.text, proof, entry, inclusion);
        // A witness's time is rounded down, so the bound is the end of that second.
        const time = new Date(1000 * (seconds + 1));
        const known = earliest.get(getWitnessId(witness));
        if (!known || time < known.time) earliest.set(getWitnessId(witness), { vkey: witness.vkey, size, time });
      }
    }
  }

  const witnesses = [...earliest.values()].sort((a, b) => a.time.getTime() - b.time.getTime());
  const required = getRequiredWitnessCount(trust, inclusion.service);
  if (witnesses.length < required) {
    throw new InconclusiveError(
      "untrusted",
      `the trust file requires ${formatCount(required, "witness", "witnesses")}, and the evidence shows ${witnesses.length}; once they have cosigned, fetch their cosignatures from the service, or ask for a new bundle if this is a claim`,
      { reason: { kind: "too-few-witnesses" } },
    );
  }
  return { required, witnesses, noLaterThan: witnesses[Math.max(required, 1) - 1]?.time };
}

/** Identifies a witness by its key, so that one key under several names counts once. */
export function getWitnessId({ key }: NoteKey): string {
  return computeThumbprintHex(key);
}

export function serializeWitnessed({ required, witnesses, noLaterThan }: Witnessed): object {
  return {
    noLaterThan: noLaterThan ? formatRfc3339(noLaterThan) : null,
    required,
    witnesses: witnesses.map(({ vkey, size, time }) => ({ vkey, size, noLaterThan: formatRfc3339(time) })),
  };
}

export function getRequiredWitnessCount({ services, witnesses }: Trust, { fingerprint }: TrustedService): number {
  // A service known by its keys alone could be any of those known by their fingerprints alone.
  const candidates = fingerprint ? [{ fingerprint }] : services.filter(({ keys }) => keys.length === 0);
  const thresholds = candidates.map((service) => witnesses?.requiredOf[service.fingerprint ?? ""] ?? 0);
  return Math.max(witnesses?.required ?? 0, ...thresholds);
}

/**
 * Returns the checkpoint's size. Throws unless it is of the receipt's log, and includes `entry` after the same
 * preceding entries.
 */
function verifyCheckpointInclusion(
  text: string,
  proof: WitnessProof,
  entry: Uint8Array,
  { service, proof: receipted }: Inclusion,
): number {
  const { origin, size, root } = parseCheckpoint(text);
  if (!receipted || !service.fingerprint || origin !== formatOrigin(service.fingerprint)) {
    throw new BeforehandError("bad-proof", "the cosigned checkpoint is of another log than the receipt");
  }
  const cosigned = { ...proof, size };
  if (!equalBytes(computeInclusionRoot(hashLeaf(entry), cosigned), root)) {
    throw new BeforehandError("bad-proof", `the cosigned checkpoint does not include this statement at ${proof.index}`);
  }
  if (getLeftSiblingHashes(cosigned) !== getLeftSiblingHashes(receipted)) {
    throw new BeforehandError("bad-proof", "the log has forked: the receipt is not of the branch that was cosigned");
  }
  return size;
}

/** A path's left siblings cover all earlier entries, and are the same in a tree of any size. */
function getLeftSiblingHashes({ index, size, path }: InclusionProof): string {
  return getInclusionSpans(index, size)
    .flatMap(({ end }, i) => (end <= index ? toHex(path[i] as Uint8Array) : []))
    .join();
}
