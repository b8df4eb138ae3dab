import { createPublicKey } from "node:crypto";
import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { prmlProfile } from "../../../profiles/prml/profile.ts";
import { describeConformance } from "../../../test/support/conformance.ts";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import { computeNaiveInclusion, computeNaiveRoot } from "../../../test/support/naive-tree.ts";
import { openService } from "../../../test/support/service.ts";
import {
  createTestSigner,
  decodeReceiptProof,
  flipBit,
  replaceReceiptProofs,
  replaceSign1Parts,
  signSealedStatements,
} from "../../../test/support/statements.ts";
import { createAdmitter } from "../../service/log/admission.ts";
import { fromHex, toHex } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { decodeSign1, verifySign1 } from "../cose/sign1.ts";
import { decodeJwk } from "../crypto/keys.ts";
import { sha256 } from "../crypto/primitives.ts";
import { encodeInclusionReceipt, parseReceipt, signHead } from "./receipt.ts";
import { parseStatement } from "./statement.ts";
import { attachReceipts, getReceipts } from "./transparent.ts";
import { verifyConsistency, verifyReceipt } from "./verify-receipt.ts";
import { verifyStatement } from "./verify-statement.ts";

// Entry 0, then commits of three, one and three entries, a minute apart.
let now = Date.UTC(2027, 0, 4);
const { log, client, trust, keys } = await openService({ clock: () => now });
const untrustedService = await openService();
const leaves = [
  { ...parseStatement(await client.getTransparentStatement("0")), receipt: await client.getReceipt("0"), time: now },
];
for (const length of [3, 1, 3]) {
  now += 60_000;
  const statements = await signSealedStatements(await createTestSigner(), length);
  const outcomes = await log.registerAll(statements.map(({ bytes }) => bytes));
  leaves.push(...statements.map((statement, i) => ({ ...statement, ...outcomes[i], time: now })));
}
const entries = leaves.map(({ entry }) => entry);
const { bytes, entry, receipt } = leaves[5];
const [size, index, path] = decodeReceiptProof(receipt);
const verifyEntryReceipt = (receipt, verifierTrust = trust) => verifyReceipt(receipt, entry, verifierTrust);
const createStatementWithReceipts = (...receipts) => parseStatement(attachReceipts(bytes, receipts));

test("a receipt proves an index, a size, a root and a time", async () => {
  const { root, ...rest } = await verifyEntryReceipt(receipt);
  expect(rest).toMatchObject({ index: 5, size: 8, time: new Date(now), service: trust.services[0] });
  expect(toHex(root)).toBe(toHex(computeNaiveRoot(entries)));
});

test("rejects a service that is not pinned, and a pinned service's key that has another purpose", async () => {
  await expect(verifyEntryReceipt(receipt, untrustedService.trust)).rejects.toEqual(matchBeforehandError("untrusted"));
  await expect(verifyEntryReceipt(receipt, { services: [] })).rejects.toEqual(matchBeforehandError("untrusted"));
  const misused = await signHead(await log.reader.getHead(), { name: "it", signer: keys.history });
  await expect(verifyEntryReceipt(encodeInclusionReceipt(misused, index, path))).rejects.toEqual(
    matchBeforehandError("untrusted"),
  );
});

test("rejects a receipt for another statement", async () => {
  for (const other of leaves.toSpliced(5, 1)) {
    await expect(verifyEntryReceipt(other.receipt)).rejects.toEqual(
      matchBeforehandError("bad-proof", "not for this statement"),
    );
  }
});

test("rejects every other labeling of index and size, even one that leads to the same root", async () => {
  await expect(verifyEntryReceipt(replaceReceiptProofs(receipt, [[7, 5, path]]))).rejects.toEqual(
    matchBeforehandError("bad-proof", "labeled size 7"),
  );
  for (let s = 0; s <= 17; s++) {
    for (let i = 0; i <= s; i++) {
      if (s === size && i === index) continue;
      await expect(verifyEntryReceipt(replaceReceiptProofs(receipt, [[s, i, path]]))).rejects.toEqual(
        matchBeforehandError("bad-proof"),
      );
    }
  }
});

test("a proof moved into any other signed head returns the entry's own time, or is rejected", async () => {
  const consistency = await Promise.all([2, 3, 4, 5, 6, 7, 8].map((to) => client.getConsistencyReceipt(1, to)));
  for (const [i, leaf] of leaves.entries()) {
    const times = new Set();
    for (const signedHead of [...leaves.map(({ receipt }) => receipt), ...consistency]) {
      for (let size = i + 1; size <= entries.length; size++) {
        const moved = replaceReceiptProofs(signedHead, [[size, i, computeNaiveInclusion(i, entries.slice(0, size))]]);
        const outcome = await verifyReceipt(moved, leaf.entry, trust).catch(toBeforehandError);
        if (!(outcome instanceof BeforehandError)) times.add(outcome.time.getTime());
      }
    }
    expect([...times]).toEqual([leaf.time]);
  }
});

test.each(
  [
    ["no proof", replaceReceiptProofs(receipt, []), "malformed"],
    ["a proof of another type", replaceReceiptProofs(receipt, [decodeReceiptProof(receipt)], -2), "malformed"],
    ["an unregistered proof type", replaceReceiptProofs(receipt, [decodeReceiptProof(receipt)], -3), "malformed"],
    ["a size above 2^53", replaceReceiptProofs(receipt, [[2n ** 60n, index, path]]), "malformed"],
    ["a short hash", replaceReceiptProofs(receipt, [[size, index, path.with(0, new Uint8Array(31))]]), "bad-proof"],
    ["an attached payload that is not the root", replaceSign1Parts(receipt, { payload: entry }), "bad-proof"],
  ].map(([name, bytes, code]) => ({ name, bytes, code })),
)("rejects a receipt with $name", ({ bytes, code }) => {
  return expect(verifyEntryReceipt(bytes)).rejects.toEqual(matchBeforehandError(code));
});

test("among several proofs, the index is that of the one that verifies", async () => {
  const proofs = [
    decodeReceiptProof(leaves[6].receipt),
    [7, index, path],
    [size, index, []],
    decodeReceiptProof(receipt),
  ];
  expect(await verifyEntryReceipt(replaceReceiptProofs(receipt, proofs))).toMatchObject({
    index,
    size,
    proof: { index, size },
  });
  await expect(verifyEntryReceipt(replaceReceiptProofs(receipt, proofs.slice(0, -1)))).rejects.toEqual(
    matchBeforehandError("bad-proof"),
  );
});

test("among several consistency proofs, the one from the known size is used", async () => {
  const receipts = await Promise.all([3, 4].map((oldSize) => client.getConsistencyReceipt(oldSize)));
  const combined = replaceReceiptProofs(receipts[0], receipts.map(decodeReceiptProof), -2);
  for (const size of [3, 4]) {
    expect(
      (await verifyConsistency(combined, { size, root: computeNaiveRoot(entries.slice(0, size)) }, trust)).size,
    ).toBe(8);
  }
});

test("one trusted receipt is enough, and a trusted service's failure is the one reported", async () => {
  const foreign = await untrustedService.client.register(bytes);
  expect((await verifyStatement(createStatementWithReceipts(foreign, Uint8Array.of(0), receipt), trust)).index).toBe(
    index,
  );
  const mismatchedReceipt = leaves[6].receipt;
  for (const receipts of [
    [foreign, mismatchedReceipt],
    [mismatchedReceipt, foreign],
  ]) {
    await expect(verifyStatement(createStatementWithReceipts(...receipts), trust)).rejects.toEqual(
      matchBeforehandError("bad-proof"),
    );
  }
  await expect(verifyStatement(createStatementWithReceipts(), trust)).rejects.toEqual(
    matchBeforehandError("bad-proof", "no receipt"),
  );
  await expect(verifyStatement(createStatementWithReceipts(...Array(17).fill(receipt)), trust)).rejects.toEqual(
    matchBeforehandError("malformed"),
  );
});

test("a valid receipt does not replace the issuer's signature", async () => {
  const permissiveService = await openService({ admit: createAdmitter([prmlProfile], async () => true) });
  const forged = flipBit(bytes, bytes.length - 10);
  const statement = parseStatement(attachReceipts(forged, [await permissiveService.client.register(forged)]));
  await expect(verifyStatement(statement, permissiveService.trust)).rejects.toEqual(
    matchBeforehandError("bad-signature"),
  );
});

test.each([3, 4])("a consistency receipt from size %d is valid for that tree and service only", async (size) => {
  const [proof, root] = [await client.getConsistencyReceipt(size), computeNaiveRoot(entries.slice(0, size))];
  expect((await verifyConsistency(proof, { size, root }, trust)).size).toBe(8);
  const relabeled = replaceReceiptProofs(proof, [decodeReceiptProof(proof).with(1, 7)], -2);
  await expect(verifyConsistency(relabeled, { size, root }, trust)).rejects.toEqual(
    matchBeforehandError("bad-proof", "labeled"),
  );
  await expect(verifyConsistency(proof, { size, root: flipBit(root) }, trust)).rejects.toEqual(
    matchBeforehandError("bad-proof"),
  );
  await expect(verifyConsistency(proof, { size: 2, root }, trust)).rejects.toEqual(matchBeforehandError("bad-proof"));
  await expect(verifyConsistency(proof, { size, root }, untrustedService.trust)).rejects.toEqual(
    matchBeforehandError("untrusted"),
  );
});

test("a corrupted Transparent Statement is rejected with a BeforehandError, or yields the same result", async () => {
  const summarizeVerification = async (bytes) => {
    const statement = parseStatement(bytes);
    const { index, size, time } = await verifyStatement(statement, trust);
    return `${toHex(statement.entry)} ${index} ${size} ${time.getTime()}`;
  };
  const transparent = attachReceipts(bytes, [receipt]);
  const expectedResult = await summarizeVerification(transparent);
  const corruptedBytes = fc.oneof(
    createMutationArbitrary(transparent),
    createMutationArbitrary(receipt).map((r) => attachReceipts(bytes, [r])),
  );
  const property = fc.asyncProperty(corruptedBytes, async (bytes) => {
    const outcome = await summarizeVerification(bytes).catch(toBeforehandError);
    return outcome instanceof BeforehandError || outcome === expectedResult;
  });
  await fc.assert(property, { numRuns: 1000 });
});

describeConformance("other services' vds 1 receipts", (resolvePath) => {
  const readVector = (...parts) => readFileSync(resolvePath("vectors/scitt", ...parts));
  const parseKey = (pem) => decodeJwk(createPublicKey(pem).export({ format: "jwk" }));
  const createTrust = (pem) => ({ services: [{ urls: [], keys: [{ purpose: "receipt", key: parseKey(pem) }] }] });
  const verifyVector = (name) => {
    const [statement, receipt, key] = ["statement.cose", "receipt.cose", "log-key.pub"].map((f) =>
      readVector("scitt-cose", name, f),
    );
    return verifyReceipt(receipt, sha256(statement), createTrust(key));
  };

  test.each(["valid-es256", "fail-tampered-path", "fail-unsupported-vds"])(
    "%s: the statement verifies",
    async (name) => {
      const message = decodeSign1(readVector("scitt-cose", name, "statement.cose"), "it");
      const payload = readVector("scitt-cose", name, "payload.bin");
      expect(await verifySign1(message, payload, parseKey(readVector("scitt-cose", name, "issuer-key.pub")))).toBe(
        true,
      );
    },
  );

  test("valid-es256 returns its root, and no position or time, since it signs none", async () => {
    const { root, ...rest } = await verifyVector("valid-es256");
    expect(toHex(root)).toBe(JSON.parse(readVector("scitt-cose/valid-es256/expected.json")).reconstructed_root);
    expect(rest).toMatchObject({ index: undefined, size: undefined, time: undefined });
  });

  test("its Transparent Statement contains that receipt, and equals the statement without it", () => {
    const message = decodeSign1(readVector("scitt-cose/valid-es256/transparent-statement.cose"), "it");
    expect(getReceipts({ message }).map(toHex)).toEqual([toHex(readVector("scitt-cose/valid-es256/receipt.cose"))]);
    const stripped = replaceSign1Parts(readVector("scitt-cose/valid-es256/transparent-statement.cose"), {
      unprotected: new Map(),
    });
    expect(toHex(stripped)).toBe(toHex(readVector("scitt-cose/valid-es256/statement.cose")));
  });

  test("the two failing receipts fail, each for its own reason", async () => {
    await expect(verifyVector("fail-tampered-path")).rejects.toEqual(matchBeforehandError("bad-proof"));
    await expect(verifyVector("fail-unsupported-vds")).rejects.toEqual(matchBeforehandError("malformed"));
  });

  test("the EdDSA receipts verify, one with an empty path", async () => {
    const shared = JSON.parse(readVector("scitt-cose/shared-vector.json"));
    for (const { leaf_entry, our_receipt } of [shared, shared.direction_flip]) {
      const { bytes_hex, ts_public_key_pem, verify_result } = our_receipt;
      const { root } = await verifyReceipt(fromHex(bytes_hex), fromHex(leaf_entry.hex), createTrust(ts_public_key_pem));
      expect(toHex(root)).toBe(verify_result.root);
    }
  });

  test("the working group's examples parse", () => {
    const [consistency, inclusion] = ["consistency-receipt.cbor", "inclusion-receipt.cbor"].map((name) =>
      parseReceipt(readVector("receipt-shapes", name)),
    );
    expect(inclusion.inclusion).toMatchObject([{ size: 5, index: 3, path: { length: 3 } }]);
    expect(consistency.consistency).toMatchObject([{ oldSize: 3, newSize: 5, path: { length: 4 } }]);
  });
});
