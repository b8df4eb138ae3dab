import { BeforehandError } from "../../util/errors.ts";
import { parseWithSchema, uintSchema } from "../../util/schemas.ts";
import { decodeCbor } from "../cose/cbor.ts";
import { HEADER } from "../cose/labels.ts";
import { bytesSchema, createRecordSchema, encodeRecord } from "../cose/schema.ts";
import { checkCritical, createSign1, decodeSign1, encodeSign1 } from "../cose/sign1.ts";
import { createServiceHeader, type ServiceSigner, verifyServiceSignature } from "./service-message.ts";
import type { Trust, TrustedService } from "./trust.ts";
import { getIssuedAt } from "./validity.ts";

const HEAD_CONTENT_TYPE = "application/vnd.beforehand.head+cbor";

/**
 * A service's signed assertion that at `time` its log had at most `size` entries. A receipt with an earlier time for a
 * later entry refutes it.
 */
export interface DatedHead {
  readonly size: number;
  readonly root: Uint8Array;
  readonly time: Date;
}

const DESCRIPTION = "the dated head";
const headSchema = createRecordSchema({ size: uintSchema, root: bytesSchema });

export async function signDatedHead({ size, root, time }: DatedHead, service: ServiceSigner): Promise<Uint8Array> {
  // Rounded down: entries may have been appended after `time`, so a later second would be false.
  const header = createServiceHeader(service, "head", Math.floor(time.getTime() / 1000));
  const payload = encodeRecord({ size, root });
  return encodeSign1(await createSign1(header.set(HEADER.contentType, HEAD_CONTENT_TYPE), payload, service.signer));
}

export async function verifyDatedHead(
  bytes: Uint8Array,
  trust: Trust,
): Promise<DatedHead & { service: TrustedService }> {
  const message = decodeSign1(bytes, DESCRIPTION);
  checkCritical(message, []);
  const [payload, time] = [message.payload ?? new Uint8Array(0), getIssuedAt(message)];
  const { size, root } = parseWithSchema(decodeCbor(payload, DESCRIPTION), headSchema, DESCRIPTION, "malformed");
  if (!time) throw new BeforehandError("malformed", `${DESCRIPTION} has no date`);
  const mismatchMessage = `${DESCRIPTION} has been altered since the service signed it`;
  return {
    size,
    root,
    time,
    service: await verifyServiceSignature(message, payload, {
      trust,
      purpose: "history",
      mismatchMessage,
      size,
    }),
  };
}
