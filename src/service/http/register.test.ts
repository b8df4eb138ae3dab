import { base58 } from "@scure/base";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { expectPostRejected, postToApp, readResponseBytes } from "../../../test/support/http.ts";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import { openService } from "../../../test/support/service.ts";
import {
  createTestSigner,
  flipBit,
  replaceSign1Parts,
  resignWithHeader,
  signSealedStatement,
  signSealedStatements,
} from "../../../test/support/statements.ts";
import { formatDidKeyUrl } from "../../core/cose/did-key.ts";
import { computeThumbprint } from "../../core/cose/key.ts";
import { HEADER } from "../../core/cose/labels.ts";
import { MAX_BATCH_BYTES, MAX_BATCH_STATEMENTS } from "../../core/scitt/scrapi.ts";
import { MAX_STATEMENT_BYTES, parseStatement } from "../../core/scitt/statement.ts";
import { verifyReceipt } from "../../core/scitt/verify-receipt.ts";
import { encodeUtf8, fromHex, joinBytes, toHex } from "../../util/bytes.ts";

const service = await openService();
const [signer, otherSigner, ecdsaSigner] = [
  await createTestSigner(),
  await createTestSigner(),
  await createTestSigner("P-256"),
];
const { bytes: validBytes, message, iss } = await signSealedStatement(signer);
const changeHeader = (...changes) => resignWithHeader(validBytes, signer, changes);
const createClaimsHeader = (iss, sub = "claim") => [HEADER.claims, new Map().set(1, iss).set(2, sub)];

describe("POST /entries", () => {
  test.each([
    ["Ed25519", async () => (await signSealedStatement(signer)).bytes],
    ["P-256", async () => (await signSealedStatement(ecdsaSigner)).bytes],
    ["a DID URL as kid", () => changeHeader([HEADER.kid, encodeUtf8(formatDidKeyUrl(iss))])],
    ["a crit that the service supports", () => changeHeader([HEADER.crit, [HEADER.claims]])],
    ["an unknown label that is not critical", () => changeHeader(["note", 1])],
  ])("returns a receipt and its Location for %s", async (_, createBody) => {
    const statement = parseStatement(await createBody());
    const response = await postToApp(service, statement.bytes);
    expect([response.status, response.headers.get("content-type")]).toEqual([201, "application/cose"]);
    const receipt = await readResponseBytes(response);
    expect((await verifyReceipt(receipt, statement.entry, service.trust)).index).toBe((await service.getLogSize()) - 1);
    expect(await readResponseBytes(service.app.request(new URL(response.headers.get("location"))))).toEqual(receipt);
  });

  test("uses RFC 9943's media types on request, and its public URL in Location", async () => {
    const proxiedService = await openService({ url: "https://log.example/scitt" });
    const accept = "application/scitt-receipt+cose";
    const { headers } = await postToApp(proxiedService, validBytes, {
      "content-type": "Application/SCITT-statement+cose; a=b",
      accept,
    });
    expect(headers.get("content-type")).toBe(accept);
    expect(headers.get("location")).toMatch(/^https:\/\/log\.example\/scitt\/entries\/./);
  });

  const identity = fromHex(`01${"00".repeat(31)}`);
  const smallOrderKeyHeaders = [
    createClaimsHeader(`did:key:z${base58.encode(Uint8Array.of(0xed, 1, ...identity))}`),
    [HEADER.kid, computeThumbprint({ type: "Ed25519", x: identity })],
  ];
  const forger = { sign: async () => joinBytes([identity, new Uint8Array(32)]) };
  const replaceProtectedHeader = (hex) => replaceSign1Parts(validBytes, { protectedBytes: fromHex(hex) });

  test.each(
    [
      [
        "a wrong signature",
        replaceSign1Parts(validBytes, { signature: flipBit(message.signature) }),
        "signature does not verify",
      ],
      [
        "a short signature",
        replaceSign1Parts(validBytes, { signature: new Uint8Array(3) }),
        "signature does not verify",
      ],
      [
        "a changed payload",
        replaceSign1Parts(validBytes, { payload: flipBit(message.payload) }),
        "signature does not verify",
      ],
      ["another signer's signature", resignWithHeader(validBytes, otherSigner, []), "under the issuer's key"],
      [
        "another signer's key",
        resignWithHeader(validBytes, otherSigner, [[HEADER.kid, computeThumbprint(otherSigner.publicKey)]]),
        "issuer's key",
      ],
      ["a key of small order", resignWithHeader(validBytes, forger, smallOrderKeyHeaders), "small order"],
      ["an issuer with no known key", changeHeader(createClaimsHeader("https://evals.example")), "is not enrolled"],
      ["an empty body", new Uint8Array(0), "truncated", "Malformed request"],
      ["a truncated body", validBytes.subarray(0, -1), "truncated"],
      ["trailing bytes", joinBytes([validBytes, validBytes]), "more bytes follow"],
      ["no tag", validBytes.subarray(1), "tag 18"],
      ["an over-deep body", new Uint8Array(100_000).fill(0x81), "nests deeper"],
      ["an over-deep header", replaceProtectedHeader(`a100${"81".repeat(1000)}00`), "nests deeper"],
      ["duplicate labels", replaceProtectedHeader("a201270127"), "duplicate label 1"],
      [
        "a label in both headers",
        replaceSign1Parts(validBytes, { unprotected: new Map([[HEADER.alg, -8]]) }),
        "duplicate label 1",
      ],
      ["an unknown crit", changeHeader([HEADER.crit, [999]], [999, 0]), "unknown label 999"],
      ["a detached payload", replaceSign1Parts(validBytes, { payload: null }), "detached", "Payload Missing"],
      ["no alg", changeHeader([HEADER.alg, undefined]), "no alg", "Bad Signature Algorithm"],
      ["an unknown alg", changeHeader([HEADER.alg, -999]), "alg -999"],
      ["the alg of another kind of key", changeHeader([HEADER.alg, -7]), "is incompatible"],
      ["no kid", changeHeader([HEADER.kid, undefined]), "kid"],
      ["no claims", changeHeader([HEADER.claims, undefined]), "CWT Claims"],
      ["an empty sub", changeHeader(createClaimsHeader(iss, "")), "claim sub"],
      ["an overlong iss", changeHeader(createClaimsHeader("x".repeat(8193))), "claim iss"],
      ["a content type in bytes", changeHeader([HEADER.contentType, encodeUtf8("a/b")]), "content type"],
    ].map(([name, body, expectedMessage, title]) => ({ name, body, expectedMessage, title })),
  )("rejects $name", async ({ body, expectedMessage, title }) => {
    await expectPostRejected(service, await body, expectedMessage, { title });
  });

  test("rejects another media type", () => {
    return expectPostRejected(service, validBytes, "application/cose", {
      status: 415,
      "content-type": "application/json",
    });
  });

  test("rejects an oversized body: unread if its length is declared, and part-way if it never ends", async () => {
    let sentByteCount = 0;
    const enqueueChunk = (controller) => {
      sentByteCount += 65_536;
      controller.enqueue(new Uint8Array(65_536));
    };
    const createEndlessStream = () => new ReadableStream({ pull: enqueueChunk }, { highWaterMark: 0 });
    const expectedMessage = `${MAX_STATEMENT_BYTES} bytes at most`;
    await expectPostRejected(service, createEndlessStream(), expectedMessage, {
      status: 413,
      "content-length": `${MAX_STATEMENT_BYTES + 1}`,
    });
    expect(sentByteCount).toBe(0);
    await expectPostRejected(service, createEndlessStream(), expectedMessage, { status: 413 });
    expect(sentByteCount).toBeLessThan(2 * MAX_STATEMENT_BYTES);
  });

  test("rejects a body that is truncated", () => {
    const body = new ReadableStream({ pull: (controller) => controller.error(new Error("reset")) });
    return expectPostRejected(service, body, "ended before");
  });

  test("a mutated statement returns 400, unless it parses to the same statement", async () => {
    await service.log.register(validBytes);
    const sizeBefore = await service.getLogSize();
    const property = fc.asyncProperty(createMutationArbitrary(validBytes), async (bytes) => {
      const { status } = await postToApp(service, bytes);
      if (status !== 400) expect([status, toHex(parseStatement(bytes).bytes)]).toEqual([201, toHex(validBytes)]);
    });
    await fc.assert(property, { numRuns: 500 });
    expect(await service.getLogSize()).toBe(sizeBefore);
  });
});

describe("POST /entries/batch", () => {
  const batch = { path: "/entries/batch" };
  const getIndex = async (receipt, { entry }) => (await verifyReceipt(receipt, entry, service.trust)).index;

  test("returns one outcome for each statement, in order", async () => {
    const [a, b] = await signSealedStatements(signer, 2);
    const size = await service.getLogSize();
    const oversized = replaceSign1Parts(validBytes, { payload: new Uint8Array(MAX_STATEMENT_BYTES) });
    const invalidStatements = [flipBit(a.bytes, a.bytes.length - 1), fromHex("a201000100"), oversized];
    const outcomes = await service.client.registerBatch([a.bytes, ...invalidStatements, b.bytes, a.bytes]);
    expect(outcomes.slice(1, 4)).toEqual(
      ["signature", "duplicate", "at most"].map((expectedMessage) => matchBeforehandError("rejected", expectedMessage)),
    );
    const indexes = [await getIndex(outcomes[0], a), await getIndex(outcomes[4], b), await getIndex(outcomes[5], a)];
    expect(indexes).toEqual([size, size + 1, size]);
    expect(await service.getLogSize()).toBe(size + 2);
  });

  test("rejects a successor whose predecessor shares its request, and accepts it on retry", async () => {
    const first = await signSealedStatement(signer);
    const second = await signSealedStatement(signer, { after: first });
    const sendBatch = () => service.client.registerBatch([first.bytes, second.bytes]);
    const [receipt, rejection] = await sendBatch();
    expect(rejection).toEqual(matchBeforehandError("rejected", "already committed"));
    expect(await getIndex((await sendBatch())[1], second)).toBe((await getIndex(receipt, first)) + 1);
  });

  test("accepts an empty batch and one of the maximum size", async () => {
    expect(await service.client.registerBatch([])).toEqual([]);
    const outcomes = await service.client.registerBatch(Array(MAX_BATCH_STATEMENTS).fill(validBytes));
    expect(outcomes.filter((outcome) => outcome instanceof Uint8Array)).toHaveLength(MAX_BATCH_STATEMENTS);
  });

  test("rejects the whole batch if it is truncated, too long or too large", async () => {
    const { bytes } = await signSealedStatement(signer);
    await expectPostRejected(service, joinBytes([bytes, validBytes.subarray(0, -1)]), "truncated", batch);
    const oversizedBatch = joinBytes(Array(MAX_BATCH_STATEMENTS + 1).fill(bytes));
    await expectPostRejected(service, oversizedBatch, "statements at most", { ...batch, status: 413 });
    await expectPostRejected(service, new Uint8Array(MAX_BATCH_BYTES + 1), "bytes at most", { ...batch, status: 413 });
  });
});
