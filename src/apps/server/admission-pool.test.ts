import { expect, onTestFinished, test } from "vitest";
import { createTestSigner, flipBit, signSealedStatement } from "../../../test/support/statements.ts";
import { encodeJwk } from "../../core/crypto/keys.ts";
import { signStatement } from "../../core/scitt/statement.ts";
import { toHex } from "../../util/bytes.ts";
import { AdmissionPool } from "./admission-pool.ts";

test("each statement gets its own outcome when submitted alone, concurrently or in a batch", async () => {
  const pool = await AdmissionPool.start(2);
  onTestFinished(() => pool.stop());
  const signers = [await createTestSigner(), await createTestSigner("P-256")];
  const statements = await Promise.all(Array.from({ length: 150 }, (_, i) => signSealedStatement(signers[i % 2])));
  const submitted = statements.map(({ bytes }, i) => (i % 3 === 0 ? flipBit(bytes, bytes.length - 1) : bytes));
  const expected = statements.map(({ entry }, i) => (i % 3 === 0 ? "bad-signature" : toHex(entry)));
  const summarizeOutcomes = (admissions) => admissions.flat().map(({ code, keys }) => code ?? toHex(keys.entry));

  expect(summarizeOutcomes(await pool.admit(submitted))).toEqual(expected);
  expect(summarizeOutcomes(await Promise.all(submitted.map((bytes) => pool.admit([bytes]))))).toEqual(expected);
  for (const i of [0, 1]) expect(summarizeOutcomes(await pool.admit([submitted[i]]))).toEqual([expected[i]]);
});

test("two logs in one process do not share their enrolled keys", async () => {
  const pools = await Promise.all([AdmissionPool.start(1), AdmissionPool.start(1)]);
  onTestFinished(() => Promise.all(pools.map((pool) => pool.stop())));
  const issuer = { signer: await createTestSigner(), iss: "https://evals.example", kid: Uint8Array.of(1) };
  const { bytes } = await signStatement(issuer, { sub: "s", payload: new Uint8Array(32) });
  await pools[0].admit([{ statement: bytes, key: encodeJwk(issuer.signer.publicKey), committed: true }]);
  const [[first], [second]] = [await pools[0].admit([bytes]), await pools[1].admit([bytes])];
  expect(["credential" in first, "missingKey" in second]).toEqual([true, true]);
});
