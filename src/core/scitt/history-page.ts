import * as v from "valibot";
import { parseWithSchema, uintSchema } from "../../util/schemas.ts";
import { decodeCbor } from "../cose/cbor.ts";
import { byteStringsSchema, bytesSchema, createRecordSchema, encodeRecord, toCborMap } from "../cose/schema.ts";
import type { IndexProof } from "./index/proof.ts";

export type { HistoryScope } from "./index/keys.ts";

/** Part of a history. It needs no signature: the first page's proof covers them all. */
export interface HistoryPage {
  /** Transparent Statements, in log order. */
  readonly entries: readonly Uint8Array[];
  /** The index from which the next page starts, if there is one. */
  readonly next?: number | undefined;
  readonly proof?: HistoryProof | undefined;
}

/** Proves that a scope has exactly the listed entries, possibly none. */
export interface HistoryProof extends IndexProof {
  /** The policy statements that prove the service's keys and the issuer's. */
  readonly policy: readonly Uint8Array[];
  /** A dated head, freshly signed. */
  readonly head: Uint8Array;
  /** The Transparent Statement that registered the index's root. */
  readonly epoch: Uint8Array;
  /** Consistency paths to the head, from the receipt of the epoch and from that of the last entry. */
  readonly fromEpoch: readonly Uint8Array[];
  readonly fromLast: readonly Uint8Array[];
}

const DESCRIPTION = "the history";

const pageSchema = createRecordSchema({
  entries: byteStringsSchema,
  next: v.optional(uintSchema),
  proof: v.optional(
    createRecordSchema({
      policy: byteStringsSchema,
      head: bytesSchema,
      epoch: bytesSchema,
      fromEpoch: byteStringsSchema,
      fromLast: byteStringsSchema,
      leaf: bytesSchema,
      path: v.array(v.strictTuple([uintSchema, bytesSchema])),
    }),
  ),
});

export function encodeHistoryPage({ proof, ...page }: HistoryPage): Uint8Array {
  return encodeRecord({ ...page, proof: proof && toCborMap(proof) });
}

/** Decodes a page without verifying it. */
export function readHistoryPage(bytes: Uint8Array): HistoryPage {
  return parseWithSchema(decodeCbor(bytes, DESCRIPTION), pageSchema, DESCRIPTION, "malformed");
}
