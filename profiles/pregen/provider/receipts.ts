import * as v from "valibot";
import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import { RegistryError, type RegistryHttpClient } from "../client/http-client.ts";
import { type JsonObject, sha256Hex } from "../format/canonical.ts";
import type { Decision } from "../format/decision.ts";
import type { SigningKey } from "../format/keys.ts";
import { listUnmetObligations } from "../format/obligations.ts";
import {
  encodeReceipt,
  hashReceipt,
  type LifecycleEvent,
  RECEIPT_V3,
  receiptBodySchema,
  type SignedReceipt,
} from "../format/receipt.ts";
import { validateShape } from "../format/schema.ts";

/** The return value of a generator. */
export interface GeneratedOutput<Output extends Uint8Array | string = Uint8Array | string> {
  readonly output: Output;
  /** The obligations that the generator applied, each with the decision's value. */
  readonly applied?: JsonObject | undefined;
  /** The lifecycle stage of the output. Defaults to `output_accepted`. */
  readonly event_type?: LifecycleEvent | undefined;
}

/** Creates the v3 receipt for an output. Throws if an obligation was not applied to it (P-8). */
export async function createReceipt(
  decision: Decision,
  { output, applied = {}, event_type = "output_accepted" }: GeneratedOutput,
  now: number,
  key: SigningKey | undefined,
): Promise<SignedReceipt> {
  if (typeof output !== "string" && !(output instanceof Uint8Array)) {
    throw new BeforehandError("usage", "the generator must return { output }, as bytes or a string");
  }
  const unmet = listUnmetObligations(decision.obligations, applied);
  if (unmet.length > 0) {
    throw new BeforehandError(
      "rejected",
      `the output is withheld: ${unmet.map(quote).join(", ")} must be applied to it`,
    );
  }
  const { decision_id, subject_id, licensee_id, provider_id, prompt_hash, model } = decision;
  const reported = {
    v: RECEIPT_V3,
    decision_id,
    subject_id,
    licensee_id,
    provider_id,
    prompt_hash,
    model,
    output_hash: sha256Hex(output),
    obligations_applied: applied,
    watermark_embedded: Boolean(applied.watermark),
    generated_at: Math.floor(now / 1000),
    event_type,
  };
  const body = validateShape(reported, receiptBodySchema, "the receipt");
  const signature = key ? await key.sign(encodeReceipt(body)) : "";
  return { receipt_body: body, receipt_hash: hashReceipt(body), provider_signature: signature };
}

/** Files `receipt` (§5.5), and checks that the registry recorded its hash. Idempotent. */
export async function fileReceipt(client: RegistryHttpClient, receipt: SignedReceipt): Promise<void> {
  const { subject_id: _subject, provider_id: _provider, licensee_id, ...reported } = receipt.receipt_body;
  const body = { ...reported, provider_signature: receipt.provider_signature || undefined };
  const response = await client
    .sendRequest("POST", "/v1/receipts", { body, licenseeId: licensee_id, isIdempotent: true })
    .catch((error) => {
      // The response to an earlier attempt may have been lost.
      if (error instanceof RegistryError && error.status === 409 && hasReceiptHash(error.body, receipt))
        return error.body;
      throw error;
    });
  if (!hasReceiptHash(response, receipt))
    throw new BeforehandError("bad-proof", `the registry did not record this receipt's hash ${receipt.receipt_hash}`);
}

function hasReceiptHash(response: unknown, { receipt_hash }: SignedReceipt): boolean {
  const matchingSchema = v.object({ receipt_hash: v.literal(receipt_hash) });
  return v.is(v.union([matchingSchema, v.object({ detail: matchingSchema })]), response);
}
