import { expect, test } from "vitest";
import { HEADER } from "../../src/core/cose/labels.ts";
import { signStatement } from "../../src/core/scitt/statement.ts";
import { encodeUtf8, fromHex } from "../../src/util/bytes.ts";
import { expectPostRejected, postToApp } from "../../test/support/http.ts";
import { openService } from "../../test/support/service.ts";
import { createTestManifest, createTestSigner, replaceSign1Parts } from "../../test/support/statements.ts";
import { MODES, PRIOR_HASH_LABEL, PRML_CONTENT_TYPE, SEQUENCING_LABEL, signManifest } from "./statement.ts";

const service = await openService();
const signer = await createTestSigner();
const manifest = createTestManifest();
const [text, digest] = [new TextDecoder().decode(manifest.canonical), fromHex(manifest.digest)];

const createTypeHeader = (type = PRML_CONTENT_TYPE) => [HEADER.contentType, type];
const [sha256, preimage] = [
  [HEADER.payloadHashAlg, -16],
  [HEADER.preimageContentType, PRML_CONTENT_TYPE],
];
const signToBytes = async (manifest, signer, mode, bare) =>
  (await signManifest(manifest, { signer }, { mode, bare })).bytes;
const postAndGetStatus = async (...args) => (await postToApp(service, await signToBytes(...args))).status;

test.each(MODES)("admits a %s statement, bare or not", async (mode) => {
  expect([
    await postAndGetStatus(manifest, signer, mode),
    await postAndGetStatus(manifest, signer, mode, true),
  ]).toEqual([201, 201]);
});

test.each([
  ["another content type", text, [createTypeHeader("application/json")], "does not admit the content type"],
  ["a numeric content type", text, [createTypeHeader(50)], "does not admit the content type"],
  ["the digest of another type", digest, [sha256, [preimage[0], "text/plain"]], "text/plain"],
  ["the content type in uppercase", text, [createTypeHeader(PRML_CONTENT_TYPE.toUpperCase())], "must be exactly"],
  [
    "the content type with a parameter",
    text,
    [createTypeHeader(`${PRML_CONTENT_TYPE}; charset=utf-8`)],
    "must be exactly",
  ],
  ["a comment", `# mine\n${text}`, [createTypeHeader()], "canonical"],
  ["CRLF line endings", text.replaceAll("\n", "\r\n"), [createTypeHeader()], "canonical"],
  ["keys out of order", `${text.replace(/^seed.*\n/m, "")}seed: 11\n`, [createTypeHeader()], "canonical"],
  ["a manifest with no metric", text.replace(/^metric.*\n/m, ""), [createTypeHeader()], "metric"],
  ["a manifest over 64 KiB", text.replace("riddles", "r".repeat(65_536)), [createTypeHeader()], "65536 bytes"],
  [
    "a sub that is not claim_id",
    text.replace(manifest.claimId, manifest.claimId.replace("019a", "019b")),
    [createTypeHeader()],
    "claim_id",
  ],
  ["a short digest", digest.subarray(1), [sha256, preimage], "32 bytes"],
  ["a digest in hex", manifest.digest, [], "32 bytes"],
  ["a digest that claims the content type", digest, [createTypeHeader()], "must not claim the content type"],
  ["a manifest in a Hash Envelope", text, [createTypeHeader(), sha256], "must not claim the content type"],
  [
    "an envelope with a content type",
    digest,
    [createTypeHeader("text/plain"), sha256, preimage],
    "must not have a content type",
  ],
  ["an envelope for another hash", digest, [[sha256[0], -43], preimage], "SHA-256"],
  ["an envelope with no hash", digest, [preimage], "SHA-256"],
  ["a sequencing claim that is a string", digest, [[SEQUENCING_LABEL, "yes"]], "boolean"],
  ["a prior hash in hex", digest, [[PRIOR_HASH_LABEL, manifest.digest]], "32 bytes"],
  [
    "a prior hash that the manifest lacks",
    text,
    [createTypeHeader(), [PRIOR_HASH_LABEL, digest]],
    "not the manifest's",
  ],
])("rejects %s", async (_, content, header, rule) => {
  const payload = typeof content === "string" ? encodeUtf8(content) : content;
  const { bytes } = await signStatement({ signer }, { sub: manifest.claimId, payload, header: new Map(header) });
  await expectPostRejected(service, bytes, rule, { status: payload.length > 65_536 ? 413 : 400 });
});

test.each(MODES)("rejects a %s statement with an unprotected header", async (mode) => {
  const bytes = replaceSign1Parts(await signToBytes(manifest, await createTestSigner(), mode), {
    unprotected: new Map([["note", 1]]),
  });
  await expectPostRejected(service, bytes, "unprotected header must be empty");
});

test.each(MODES)("a %s amendment needs its predecessor committed under the same iss and sub", async (mode) => {
  const [issuerSigner, otherSigner] = [await createTestSigner(), await createTestSigner()];
  const amendment = createTestManifest({ prior_hash: manifest.digest, threshold: 0.5 });
  const otherClaimAmendment = createTestManifest({
    prior_hash: manifest.digest,
    claim_id: manifest.claimId.replace("019a", "019b"),
  });
  await expectPostRejected(service, await signToBytes(amendment, issuerSigner, mode), "already committed");

  expect(
    await postAndGetStatus(
      manifest,
      issuerSigner,
      MODES.find((other) => other !== mode),
    ),
  ).toBe(201);
  await expectPostRejected(service, await signToBytes(amendment, otherSigner, mode), "already committed");
  await expectPostRejected(service, await signToBytes(otherClaimAmendment, issuerSigner, mode), "already committed");
  expect(await postAndGetStatus(amendment, issuerSigner, mode)).toBe(201);
});

test("records second roots, forks and future dates, so that they can be exposed", async () => {
  const [issuerSigner, prior_hash, initialSize] = [
    await createTestSigner(),
    manifest.digest,
    await service.getLogSize(),
  ];
  const revisions = [
    {},
    { seed: 1 },
    { prior_hash, seed: 2 },
    { prior_hash, seed: 3 },
    { created_at: "2999-01-01T00:00:00Z" },
  ];
  for (const fields of revisions)
    expect(await postAndGetStatus(createTestManifest(fields), issuerSigner, "full")).toBe(201);
  expect(await service.getLogSize()).toBe(initialSize + revisions.length);
});
