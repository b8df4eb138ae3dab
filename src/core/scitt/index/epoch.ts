import { parseWithSchema, uintSchema } from "../../../util/schemas.ts";
import { decodeCbor } from "../../cose/cbor.ts";
import { bytesSchema, createRecordSchema, encodeRecord } from "../../cose/schema.ts";
import type { ServiceContent } from "../service-statement.ts";
import type { Statement } from "../statement.ts";

export const EPOCH_CONTENT_TYPE = "application/vnd.beforehand.index+cbor";

/** The index over a log's first `size` entries. */
export interface Epoch {
  readonly size: number;
  readonly root: Uint8Array;
  /** Epoch seconds at which the log had at most `size` entries. */
  readonly time: number;
}

const epochSchema = createRecordSchema({ size: uintSchema, root: bytesSchema, time: uintSchema });

export function encodeEpochContent({ size, root, time }: Epoch): ServiceContent {
  const payload = encodeRecord({ size, root, time });
  return { sub: "index", contentType: EPOCH_CONTENT_TYPE, payload };
}

export function readEpoch({ payload }: Statement): Epoch {
  return parseWithSchema(decodeCbor(payload, "the epoch"), epochSchema, "the epoch", "malformed");
}

/** Whether the only entry after `epoch`, in a log of `size` entries, is the epoch's own statement at `index`. */
export function isIdleSince(epoch: Epoch, index: number | undefined, size: number): boolean {
  return index === epoch.size && size === index + 1;
}
