import { decode, encode } from "cborg";
import type { Admission, Admitter, SubmittedStatement } from "../../service/log/admission.ts";
import { type PackedAdmission, packAdmission, unpackAdmission } from "../../service/log/admission-wire.ts";

// The RPC messages between the Worker and the log's object. External clients cannot make RPC calls, and admission
// results are passed separately from all client-controlled data.

/** A registration request as plain data, since RPC would transfer a `Request` as a stream. */
export interface RegisterRequest {
  readonly url: string;
  readonly headers: [string, string][];
  readonly body: Uint8Array;
}

/**
 * When the Worker had received the whole body, in Unix milliseconds. The Worker overwrites any value from the client.
 */
export const ARRIVED_AT_HEADER = "beforehand-arrived-at";

export interface RegisterResponse {
  readonly status: number;
  readonly headers: [string, string][];
  readonly body: ArrayBuffer;
}

/** The Worker's admission results for a request's statements. */
export interface RemoteAdmission {
  /** The encoded result for a single statement, computed before the RPC call. */
  readonly encodedAdmissions?: Uint8Array | undefined;
  /** Calls back into the Worker to admit a batch, or a statement together with its issuer's key. */
  readonly requestAdmissions?: ((submitted: Uint8Array) => Promise<Uint8Array>) | undefined;
}

/** Runs in the Worker. Passing a callback costs an RPC round trip, so one is included only if it will be needed. */
export async function admitEagerly(statement: Uint8Array, admit: Admitter): Promise<RemoteAdmission> {
  const admissions = await admit([statement]);
  const encodedAdmissions = encodeAdmissions(admissions, [statement]);
  return admissions.some((admission) => "missingKey" in admission)
    ? { encodedAdmissions, ...admitLazily(admit) }
    : { encodedAdmissions };
}

/**
 * Runs in the Worker. A batch is verified only after the object's access checks, so a rejected client costs no
 * signature checks.
 */
export function admitLazily(admit: Admitter): RemoteAdmission {
  return {
    async requestAdmissions(bytes) {
      const submitted: SubmittedStatement[] = decode(bytes);
      return encodeAdmissions(await admit(submitted), submitted);
    },
  };
}

/** Runs in the log's object. Returns the admitter for one request. */
export function createRemoteAdmitter({ encodedAdmissions, requestAdmissions }: RemoteAdmission): Admitter {
  let precomputed = encodedAdmissions;
  return async (submitted) => {
    const encoded = precomputed ?? (await requestAdmissions?.(encode(submitted)));
    precomputed = undefined;
    const packedAdmissions: PackedAdmission[] = decode(encoded as Uint8Array);
    return submitted.map((statement, i) => unpackAdmission(packedAdmissions[i] as PackedAdmission, statement));
  };
}

function encodeAdmissions(admissions: readonly Admission[], submitted: readonly SubmittedStatement[]): Uint8Array {
  return encode(admissions.map((admission, i) => packAdmission(admission, submitted[i] as SubmittedStatement)));
}
