import * as v from "valibot";
import { type CborMap, encodeCbor, isBytes } from "./cbor.ts";

// Schemas for our own CBOR documents, which are maps with text keys.

export const bytesSchema: v.GenericSchema<unknown, Uint8Array> = v.custom<Uint8Array>(
  isBytes,
  "expected a byte string",
);

export const byteStringsSchema: v.GenericSchema<unknown, Uint8Array[]> = v.array(bytesSchema);

export function createRecordSchema<const Members extends v.ObjectEntries>(
  members: Members,
): v.GenericSchema<unknown, v.InferOutput<v.StrictObjectSchema<Members, undefined>>> {
  return v.pipe(
    v.instance(Map, "expected a map"),
    v.transform((map): unknown => Object.fromEntries(map)),
    v.strictObject(members),
  );
}

/** Converts `members` to the map that `createRecordSchema` parses, omitting those that are `undefined`. */
export function toCborMap(members: object): CborMap {
  return new Map(Object.entries(members).filter(([, value]) => value !== undefined));
}

export function encodeRecord(members: object): Uint8Array {
  return encodeCbor(toCborMap(members));
}
