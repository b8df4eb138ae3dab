import { expect, test } from "vitest";
import { createTestSigner } from "../../test/support/statements.ts";
import { verifySignature } from "../core/crypto/signature.ts";
import { mapConcurrently } from "./async.ts";
import { sleep } from "./time.ts";

test.each(["Ed25519", "P-256"])("%s concurrent verifications each return their own result, in order", async (type) => {
  const { algorithm, publicKey, sign } = await createTestSigner(type);
  const indexes = Array.from({ length: 300 }, (_, i) => i);
  const isForged = (i) => i % 7 === 3;
  const signatures = await Promise.all(indexes.map((i) => sign(Uint8Array.of(isForged(i) ? i + 1 : i))));
  const verifyAtIndex = (i) => verifySignature(algorithm, publicKey, Uint8Array.of(i), signatures[i]);
  expect(await mapConcurrently(indexes, verifyAtIndex)).toEqual(indexes.map((i) => !isForged(i)));
});

test("the failure that is thrown is the first in order, not in time", async () => {
  const rejectAfter = (delay) => sleep(delay).then(() => Promise.reject(new Error(`after ${delay}`)));
  await expect(mapConcurrently([20, 0], rejectAfter)).rejects.toThrow("after 20");
});
