import { createHash, createPublicKey } from "node:crypto";
import * as transmute from "@transmute/cose";
import { Decoder } from "cbor-x";
import { coseVerify } from "cose-kit";
import { describe, expect, test } from "vitest";
import { MODES, signManifest } from "../../profiles/prml/statement.ts";
import { encodeJwk } from "../../src/core/crypto/keys.ts";
import { attachReceipts } from "../../src/core/scitt/transparent.ts";
import { toHex } from "../../src/util/bytes.ts";
import { openService } from "../support/service.ts";
import { createTestManifest, createTestSigner, flipBit, signSealedStatements } from "../support/statements.ts";

const { client, keys } = await openService();
const manifest = createTestManifest();
const decoder = new Decoder({ mapsAsObjects: false });

describe.each(["Ed25519", "P-256"].flatMap((type) => MODES.map((mode) => [mode, type])))(
  "a %s statement under %s",
  async (mode, type) => {
    const signer = await createTestSigner(type);
    const { bytes, iss } = await signManifest(manifest, { signer }, { mode });
    const receipt = await client.register(bytes);
    const transparent = attachReceipts(bytes, [receipt]);

    test("cose-kit verifies it, with or without its receipt, unless it is altered", async () => {
      const key = createPublicKey({ format: "jwk", key: encodeJwk(signer.publicKey) });
      const verdicts = [bytes, transparent, flipBit(bytes, bytes.length - 70)].map((b) =>
        coseVerify(Buffer.from(b), key),
      );
      expect((await Promise.all(verdicts)).map(({ isValid }) => isValid)).toEqual([true, true, false]);
    });

    test("cbor-x decodes it", () => {
      // Skips the tag, for which cose-kit registers its own decoder in cbor-x's shared table.
      const [protectedBytes, unprotected, payload] = decoder.decode(transparent.subarray(1));
      expect([...decoder.decode(protectedBytes).get(15)]).toEqual([
        [1, iss],
        [2, manifest.claimId],
      ]);
      expect(unprotected.get(394).map(toHex)).toEqual([toHex(receipt)]);
      expect(toHex(payload)).toBe(mode === "full" ? toHex(manifest.canonical) : manifest.digest);
    });
  },
);

test("@transmute/cose verifies our inclusion receipts, each for its own statement only", async () => {
  const jwk = { ...encodeJwk(keys.receipt.publicKey), alg: "ES256" };
  const verifier = transmute.detached.verifier({ resolver: { resolve: async () => jwk } });
  const computeSha256 = (...parts) => createHash("sha256").update(Buffer.concat(parts)).digest();
  const verifyReceipt = (receipt, statement) =>
    transmute.receipt.inclusion.verify({
      entry: computeSha256(Buffer.of(0), computeSha256(statement)),
      receipt,
      verifier,
    });

  for (const length of [1, 2, 3, 7]) {
    const statements = (await signSealedStatements(await createTestSigner(), length)).map(({ bytes }) => bytes);
    for (const [i, receipt] of (await client.registerBatch(statements)).entries()) {
      expect((await verifyReceipt(receipt, statements[i])).byteLength).toBe(32);
      await expect(verifyReceipt(receipt, flipBit(statements[i]))).rejects.toThrow();
    }
  }
});
