import { BeforehandError } from "../../util/errors.ts";
import { HEADER } from "../cose/labels.ts";
import type { Signer } from "../crypto/signature.ts";
import { resolveIssuerDidKey } from "./authenticate.ts";
import { getReceiptPosition } from "./policy-chain.ts";
import { getKeyRejectionReason, isSameKey } from "./service-key.ts";
import { type Statement, signStatement } from "./statement.ts";
import type { Trust } from "./trust.ts";
import type { Inclusion } from "./verify-receipt.ts";
import { verifyStatement } from "./verify-statement.ts";

// Statements that a service registers in its own log under the did:key of its statement key, such as index epochs.

export interface ServiceContent {
  readonly sub: string;
  /** Starts with `application/vnd.beforehand.`, a prefix that is reserved for the service. */
  readonly contentType: string;
  readonly payload: Uint8Array;
}

export function signServiceStatement(
  { sub, contentType, payload }: ServiceContent,
  signer: Signer,
): Promise<Statement> {
  return signStatement({ signer }, { sub, payload, header: new Map([[HEADER.contentType, contentType]]) });
}

/** Checks that a trusted service registered a statement of this type as its own. */
export async function verifyServiceStatement(
  statement: Statement,
  contentType: string,
  trust: Trust,
): Promise<Inclusion & { readonly index: number }> {
  const inclusion = await verifyStatement(statement, trust);
  const { index, first } = getReceiptPosition(statement);
  const [key, { keys }] = [await resolveIssuerDidKey(statement), inclusion.service];
  const serviceKey = keys.find((it) => it.purpose === "statement" && !it.unverified && isSameKey(it.key, key));
  // The commit that rotates the key may contain the old key's last statement.
  const rejectionReason = serviceKey
    ? getKeyRejectionReason(serviceKey, keys, { size: first })
    : "is not the service's";
  if (rejectionReason) throw new BeforehandError("bad-proof", `the key that signed entry ${index} ${rejectionReason}`);
  if (statement.contentType !== contentType) {
    throw new BeforehandError("bad-proof", `entry ${index} does not have the content type ${contentType}`);
  }
  return { ...inclusion, index };
}
