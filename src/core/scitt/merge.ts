import { equalBytes, toHex } from "../../util/bytes.ts";
import { toBeforehandError } from "../../util/errors.ts";
import { isBytes } from "../cose/cbor.ts";
import { CLAIM, HEADER } from "../cose/labels.ts";
import { decodeSign1, getCwtClaim } from "../cose/sign1.ts";
import { COMMIT_LABEL, isLegacyReceipt } from "./receipt.ts";
import { parseStatement, type Statement } from "./statement.ts";
import { attachEvidence, getPolicyChains, getReceipts, MAX_RECEIPTS } from "./transparent.ts";

/**
 * Returns `fresh`, plus the evidence from other services in `earlier` if that is the same statement. Their receipts
 * stay first, since they have the earlier times. Malformed evidence is dropped.
 * @example encodeTransparentStatement(mergeEvidence(bytesOnDisk, registered.statement));
 */
export function mergeEvidence(earlier: Uint8Array, fresh: Statement): Statement {
  try {
    const old = parseStatement(earlier);
    if (!equalBytes(old.entry, fresh.entry)) return fresh;
    return attachEvidence(
      fresh,
      mergeReceipts(getReceipts(old), getReceipts(fresh)),
      keepLatest(
        getPolicyChains(old),
        getPolicyChains(fresh),
        ([genesis = new Uint8Array()]) => parseStatement(genesis).iss,
      ),
    );
  } catch (error) {
    toBeforehandError(error);
    return fresh;
  }
}

/**
 * Beforehand receipts always refer to the entry's first commit. A foreign service may use a new time for each receipt,
 * so its first one is kept too.
 */
function mergeReceipts(old: readonly Uint8Array[], fresh: readonly Uint8Array[]): Uint8Array[] {
  const services = old.map(getReceiptServiceId);
  const firstForeignReceipts = old.filter(
    (receipt, i) => !isBeforehandReceipt(receipt) && services.indexOf(services[i] as string) === i,
  );
  return keepLatest(firstForeignReceipts, keepLatest(old, fresh, getReceiptServiceId), toHex);
}

function isBeforehandReceipt(receipt: Uint8Array): boolean {
  return !isLegacyReceipt(receipt) && decodeSign1(receipt, "the receipt").protected.has(COMMIT_LABEL);
}

function keepLatest<Item>(old: readonly Item[], fresh: readonly Item[], getKey: (item: Item) => string): Item[] {
  return [...new Map([...old, ...fresh].map((item) => [getKey(item), item])).values()].slice(-MAX_RECEIPTS);
}

/** A bare RFC 9942 receipt identifies neither service nor key, so its own bytes are its identifier. */
function getReceiptServiceId(receipt: Uint8Array): string {
  if (isLegacyReceipt(receipt)) return toHex(receipt);
  const message = decodeSign1(receipt, "the receipt");
  const [iss, kid] = [getCwtClaim(message, CLAIM.iss), message.protected.get(HEADER.kid)];
  return typeof iss === "string" ? iss : toHex(isBytes(kid) ? kid : receipt);
}
