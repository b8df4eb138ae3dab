import * as v from "valibot";
import { type CborMap, decodeCbor } from "../../core/cose/cbor.ts";
import { byteStringsSchema, bytesSchema, createRecordSchema, encodeRecord, toCborMap } from "../../core/cose/schema.ts";
import { isConsistent } from "../../core/merkle/check.ts";
import { addTrustedService, type Trust } from "../../core/scitt/trust.ts";
import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { parseWithSchema } from "../../util/schemas.ts";
import { formatRfc3339 } from "../../util/text.ts";
import { type SignedHead, type VerifiedHead, verifySignedHead } from "./signed-head.ts";

/** The root of the second head's log at the first head's size, and the consistency path from there. */
export interface PrefixProof {
  readonly root: Uint8Array;
  readonly path: readonly Uint8Array[];
}

/** Two signed heads of one log that contradict each other. */
export interface ForkEvidence<Head extends SignedHead = SignedHead> {
  readonly first: Head;
  readonly second: Head;
  readonly prefix?: PrefixProof | undefined;
}

export interface Contradiction {
  readonly kind: "two-roots" | "rollback" | "other-prefix";
  readonly detail: string;
}

/** Returns the contradiction that two verified heads prove, or `undefined` if they prove none. */
export function findContradiction({ first, second, prefix }: ForkEvidence<VerifiedHead>): Contradiction | undefined {
  if (second.size === first.size) {
    const detail = `it signed two different roots for ${first.size} entries`;
    return equalBytes(first.root, second.root) ? undefined : { kind: "two-roots", detail };
  }
  if (second.size < first.size) {
    const detail = `it signed a head of ${first.size} entries dated ${formatRfc3339(first.time)}, and one of only ${second.size} dated ${formatRfc3339(second.time)}`;
    return second.time > first.time ? { kind: "rollback", detail } : undefined;
  }
  if (!prefix || equalBytes(prefix.root, first.root)) return undefined;
  if (!isConsistent({ size: first.size, root: prefix.root }, second, prefix.path)) return undefined;
  const detail = `it signed a root for ${first.size} entries, and a log of ${second.size} whose first ${first.size} have another`;
  return { kind: "other-prefix", detail };
}

const EVIDENCE_FORMAT = "beforehand-fork/1";

export const signedHeadSchema: v.GenericSchema<unknown, SignedHead> = createRecordSchema({
  head: bytesSchema,
  policy: byteStringsSchema,
});

const evidenceSchema = createRecordSchema({
  format: v.literal(EVIDENCE_FORMAT),
  first: signedHeadSchema,
  second: signedHeadSchema,
  prefix: v.optional(createRecordSchema({ root: bytesSchema, path: byteStringsSchema })),
});

export function convertSignedHeadToCbor({ head, policy }: SignedHead): CborMap {
  return toCborMap({ head, policy });
}

export function encodeForkEvidence({ first, second, prefix }: ForkEvidence): Uint8Array {
  return encodeRecord({
    format: EVIDENCE_FORMAT,
    first: convertSignedHeadToCbor(first),
    second: convertSignedHeadToCbor(second),
    prefix: prefix && toCborMap({ root: prefix.root, path: prefix.path }),
  });
}

/**
 * Verifies a fork evidence file offline, and returns its heads and their contradiction.
 * @param trust The known history of the log's keys, so that heads signed with a stolen, retired key are rejected.
 */
export async function verifyForkEvidence(
  bytes: Uint8Array,
  trust: Trust,
): Promise<ForkEvidence<VerifiedHead> & Contradiction> {
  const label = "the evidence of a fork";
  const evidence = parseWithSchema(decodeCbor(bytes, label), evidenceSchema, label, "malformed");
  // For the same reason, each head is also verified against the other head's policy statements.
  let mergedTrust = trust;
  for (const signed of [evidence.first, evidence.second]) {
    mergedTrust = addTrustedService(mergedTrust, (await verifySignedHead(signed, mergedTrust)).service);
  }
  const [first, second] = [
    await verifySignedHead(evidence.first, mergedTrust),
    await verifySignedHead(evidence.second, mergedTrust),
  ];
  if (first.service.fingerprint !== second.service.fingerprint) {
    throw new BeforehandError(
      "bad-proof",
      `the two heads belong to different logs: fingerprints ${first.service.fingerprint} and ${second.service.fingerprint}`,
    );
  }
  const verifiedEvidence = { first, second, prefix: evidence.prefix };
  const contradiction = findContradiction(verifiedEvidence);
  if (!contradiction) throw new BeforehandError("bad-proof", "the file shows no contradiction between its two heads");
  return { ...verifiedEvidence, ...contradiction };
}
