// Decodes a COSE message and checks each of its parts independently, for diagnosis. It reaches no verdict.

import { toHex } from "../../util/bytes.ts";
import { BeforehandError, InconclusiveError, toBeforehandError, tryOrUndefined } from "../../util/errors.ts";
import { HEADER } from "../cose/labels.ts";
import { decodeSign1, encodeWithoutUnprotected } from "../cose/sign1.ts";
import { sha256 } from "../crypto/primitives.ts";
import { type Described, describeReceipt, describeSign1 } from "./describe.ts";
import type { PolicyChain } from "./policy-chain.ts";
import { parseStatement, type Statement } from "./statement.ts";
import { getReceipts } from "./transparent.ts";
import type { Trust } from "./trust.ts";
import { findValidityViolation } from "./validity.ts";
import {
  loadPolicyChains,
  verifySignatureOnly,
  verifyStatementReceipt,
  verifyWithPolicyChains,
} from "./verify-statement.ts";

export type Inspection = Record<string, Described>;

export interface InspectOptions {
  readonly trust: Trust;
  /** Returns the text that explains a failed check. */
  readonly formatError: (error: BeforehandError) => string;
  /** Replaces `parseStatement`, for a caller that can supply a detached payload. */
  readonly loadStatement?: (bytes: Uint8Array) => Promise<Statement>;
}

const KEY_SOURCES = {
  "did:key": "the did:key",
  "trust file": "a key in the trust file",
  enrolment: "a key enrolled in the service's log",
  anchor: "its own certificate, which has a path to an anchor in the service's log",
  "did:x509": "its own certificate, which has a path to the CA that the did:x509 names",
  certificate: "its own certificate, whose path was not checked",
};

/** In the result, `holds` is `false` for a check that failed, and `null` for one that could not be performed. */
export function describeFailedCheck(error: unknown, { formatError }: InspectOptions): Inspection {
  return { holds: error instanceof InconclusiveError ? null : false, because: formatError(toBeforehandError(error)) };
}

/** Describes the statement or receipt in `bytes`. Throws `malformed` if it is not a COSE_Sign1 message. */
export async function inspectMessage(bytes: Uint8Array, options: InspectOptions): Promise<Inspection> {
  const { trust, loadStatement = async () => parseStatement(bytes) } = options;
  const describeFailure = (error: unknown): Inspection => describeFailedCheck(error, options);
  const message = decodeSign1(bytes, "the file");
  if (message.protected.has(HEADER.vds)) {
    const because = "a bare receipt does not contain its statement; inspect the Transparent Statement";
    return { kind: "receipt", holds: null, because, ...describeReceipt(bytes) };
  }
  const statement = await loadStatement(bytes).catch(toBeforehandError);
  const policy = await loadPolicyChains({ message }, trust).catch(toBeforehandError);
  const { extended, policyChains } = policy instanceof BeforehandError ? { extended: trust, policyChains: [] } : policy;

  // A message that is not a valid statement is still decoded, and its receipts are still checked.
  const loggedBytes = encodeWithoutUnprotected(message, bytes);
  const loggedStatement =
    statement instanceof BeforehandError ? { bytes: loggedBytes, entry: sha256(loggedBytes) } : statement;
  // Without a detached payload the entry is unknown, so a receipt that does not match is not refuted.
  const missingPayload = !message.payload && statement instanceof InconclusiveError ? statement : undefined;
  const receipts = await Promise.all(
    getReceipts({ message }).map(async (receipt) => ({
      ...(await verifyStatementReceipt(loggedStatement, receipt, extended).then(
        ({ root }) => ({ holds: true, root: toHex(root) }),
        (error) => describeFailure(error instanceof InconclusiveError ? error : (missingPayload ?? error)),
      )),
      ...tryOrUndefined(() => describeReceipt(receipt)),
    })),
  );
  const isRegistered = receipts.some(({ holds }) => holds);
  const violation = findValidityViolation(message);
  return {
    kind: receipts.length > 0 ? "transparent statement" : "signed statement",
    entry: toHex(loggedStatement.entry),
    ...describeSign1(message),
    signatureCheck:
      statement instanceof BeforehandError
        ? describeFailure(statement)
        : await findKeySource(statement, extended, isRegistered ? policyChains : undefined).then(
            (source) => ({ holds: true, under: KEY_SOURCES[source] }),
            describeFailure,
          ),
    ...(violation && { validityCheck: { holds: false, because: `the statement ${violation}` } }),
    ...(policy instanceof BeforehandError && { policyCheck: describeFailure(policy) }),
    ...(receipts.length > 0 && { receipts }),
  };
}

/** Verifies the signature as `verifyStatement` does or, if no trusted log identifies the issuer, under any known key. */
async function findKeySource(
  statement: Statement,
  trust: Trust,
  policyChains: readonly PolicyChain[] | undefined,
): Promise<keyof typeof KEY_SOURCES> {
  const outcome =
    policyChains && (await verifyWithPolicyChains(statement, trust, policyChains).catch(toBeforehandError));
  if (!outcome || (outcome instanceof InconclusiveError && outcome.code === "untrusted")) {
    return verifySignatureOnly(statement, trust);
  }
  if (outcome instanceof BeforehandError) throw outcome;
  return outcome.vouchedBy;
}
