import { type BeforehandError, ERRORS, tryOrUndefined } from "../../util/errors.ts";
import { type Cbor, decodeCbor, encodeCbor, type Label } from "../cose/cbor.ts";

// The HTTP API (RFC 10103) definitions that the client and the server share.

export const MEDIA_TYPE = {
  cose: "application/cose",
  statement: "application/scitt-statement+cose",
  receipt: "application/scitt-receipt+cose",
  cbor: "application/cbor",
  sequence: "application/cbor-seq",
  problem: "application/concise-problem-details+cbor",
} as const;

export const MAX_BATCH_STATEMENTS = 1000;
export const MAX_BATCH_BYTES = 8 * 1024 * 1024;

// RFC 9290 §2.
const TITLE = -1;
const DETAIL = -2;

export function encodeProblem({ code, message }: BeforehandError): Uint8Array {
  return encodeCbor(new Map<Label, Cbor>().set(TITLE, ERRORS[code].title).set(DETAIL, message));
}

/** Returns the detail or title of a concise problem details body, or `undefined` if `bytes` is not one. */
export function parseProblemDetail(bytes: Uint8Array): string | undefined {
  const problem = tryOrUndefined(() => decodeCbor(bytes, "the problem"));
  const text = problem instanceof Map ? (problem.get(DETAIL) ?? problem.get(TITLE)) : undefined;
  return typeof text === "string" ? text : undefined;
}
