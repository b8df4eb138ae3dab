import { BeforehandError, type ErrorCode } from "../../util/errors.ts";
import {
  type Admission,
  type Candidate,
  getStatementBytes,
  type KeyRequest,
  type SubmittedStatement,
} from "./admission.ts";

// Admission is stateless, so it can run in another thread or isolate. These functions convert its result to and from a
// CBOR-encodable form.

type OptionalFields = Partial<Omit<Candidate, "keys" | "profile">>;
type Keys = readonly [issuerKey: Uint8Array, subjectKey: Uint8Array, digest: Uint8Array, entry: Uint8Array];

export type PackedAdmission =
  KeyRequest | readonly [ErrorCode, message: string] | readonly [profile: string, ...Keys, OptionalFields];

/**
 * @param submitted The admitter's input. The receiver has it, so the statement is included only if its stored bytes
 * differ.
 */
export function packAdmission(admission: Admission, submitted: SubmittedStatement): PackedAdmission {
  if (admission instanceof BeforehandError) return [admission.code, admission.message];
  if ("missingKey" in admission) return admission;
  const { keys, profile, statement, predecessor, contentType, exceededLimit, credential, sideData } = admission;
  const fields: OptionalFields = {
    ...(statement !== getStatementBytes(submitted) && { statement }),
    ...(predecessor && { predecessor }),
    ...(contentType !== undefined && { contentType }),
    ...(exceededLimit && { exceededLimit }),
    ...(credential && { credential }),
    ...(sideData && { sideData }),
  };
  return [profile, keys.issuerKey, keys.subjectKey, keys.digest, keys.entry, fields];
}

export function unpackAdmission(packed: PackedAdmission, submitted: SubmittedStatement): Admission {
  if ("missingKey" in packed) return packed;
  if (packed.length === 2) return new BeforehandError(...packed);
  const [profile, issuerKey, subjectKey, digest, entry, fields] = packed;
  return {
    keys: { issuerKey, subjectKey, digest, entry },
    profile,
    statement: getStatementBytes(submitted),
    ...fields,
  };
}
