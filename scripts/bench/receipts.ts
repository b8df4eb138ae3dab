import { decodeCbor } from "../../src/core/cose/cbor.ts";
import { decodeCoseKey } from "../../src/core/cose/key.ts";
import { verifySign1 } from "../../src/core/cose/sign1.ts";
import { computeInclusionRoot } from "../../src/core/merkle/check.ts";
import { hashLeaf } from "../../src/core/merkle/hash.ts";
import { parseReceipt } from "../../src/core/scitt/receipt.ts";
import type { PublicKey } from "../../src/index.ts";

export async function fetchPublishedKeys(url: string): Promise<PublicKey[]> {
  const response = await fetch(`${url}/.well-known/scitt-keys`, { redirect: "error" });
  const keys = response.ok && decodeCbor(new Uint8Array(await response.arrayBuffer()), "the key set");
  if (!Array.isArray(keys)) throw new Error(`${url} publishes no key set, so its receipts cannot be checked`);
  return keys.map(decodeCoseKey);
}

/** Verifies the inclusion proof and signature (RFC 9942 §5.2). Tries every key, because `kid` conventions vary. */
export async function checkReceipt(receipt: Uint8Array, entry: Uint8Array, keys: readonly PublicKey[]): Promise<void> {
  const { message, inclusion } = parseReceipt(receipt);
  for (const proof of inclusion) {
    const root = computeInclusionRoot(hashLeaf(entry), proof);
    for (const key of keys) if (await verifySign1(message, root, key)) return;
  }
  throw new Error("a receipt does not prove its statement under any of the service's keys");
}
