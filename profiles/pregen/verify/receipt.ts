import { BeforehandError } from "../../../src/util/errors.ts";
import { type Assertion, assertionSchema, encodeAssertion } from "../format/assertion.ts";
import { parseVerifyingKey, requireSignature } from "../format/keys.ts";
import { encodeReceipt, hashReceipt, type SignedReceipt, signedReceiptSchema } from "../format/receipt.ts";
import { validateShape } from "../format/schema.ts";
import { type Operator, type OperatorTrust, requireTrustedOperator } from "./operators.ts";

/**
 * Verifies the provider's signature over the receipt `value`, in the version that it states (§1.3), and returns the
 * receipt.
 * @param providerKey The provider's public key in hex.
 * @throws BeforehandError if it is malformed, or its signature or hash is invalid.
 */
export async function verifyProviderReceipt(value: unknown, providerKey: string): Promise<SignedReceipt> {
  const receipt = validateShape(value, signedReceiptSchema, "the receipt");
  const { receipt_body: body, provider_signature: signature } = receipt;
  await requireSignature(parseVerifyingKey(providerKey), encodeReceipt(body), signature, "the provider's signature");
  if (hashReceipt(body) !== receipt.receipt_hash) {
    throw new BeforehandError("bad-proof", `the receipt does not match its hash ${receipt.receipt_hash}`);
  }
  return receipt;
}

/**
 * Verifies the assertion `value` (§1.5). The caller must compare `output_hash` with the output, because an assertion
 * can be copied to any other output.
 * @returns The assertion and its signer.
 * @throws BeforehandError if it is malformed, its key is not in `trust`, or its signature is invalid.
 */
export async function verifyAssertion(
  value: unknown,
  trust: OperatorTrust,
): Promise<{ assertion: Assertion; operator: Operator }> {
  const assertion = validateShape(value, assertionSchema, "the assertion");
  const operator = requireTrustedOperator(assertion.signing_key_id, trust, assertion);
  await requireSignature(operator.key, encodeAssertion(assertion), assertion.signature, "the assertion's signature");
  return { assertion, operator };
}
