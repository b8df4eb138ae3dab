import { readdirSync, readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { readCriteria, readManifest, verifyClaim } from "../../profiles/prml/index.ts";
import { MODES } from "../../profiles/prml/statement.ts";
import { generateVectors, VECTORS_DIRECTORY } from "../../scripts/vectors.ts";
import { verifySign1 } from "../../src/core/cose/sign1.ts";
import {
  getIssuerName,
  getReceipts,
  importSigner,
  parseStatement,
  parseTrust,
  verifyReceipt,
  verifyStatement,
} from "../../src/index.ts";
import { toHex } from "../../src/util/bytes.ts";
import { describeConformance } from "../support/conformance.ts";
import { computeNaiveIndexRoot } from "../support/naive-index.ts";

const DRAFT_DIGEST = "1a3466cc08ee7fb60a726ea1c4db6ecf48a9f847b9b7523bfb54b2ffaefee546";
const DRAFT_BYTE_COUNT = { manifest: 294, full: 488, "hash-only": 197 };

const readVectorBytes = (name: string): Uint8Array => new Uint8Array(readFileSync(new URL(name, VECTORS_DIRECTORY)));
const readVectorText = (name: string): string => new TextDecoder().decode(readVectorBytes(name));

const manifest = readManifest(readVectorBytes("example.prml.yaml"));
const trust = parseTrust(readVectorBytes("trust.json"));
const signer = await importSigner(JSON.parse(readVectorText("throwaway-issuer.jwk")));

test("regeneration reproduces the committed files byte for byte", async () => {
  const generated = await generateVectors();
  expect(readdirSync(VECTORS_DIRECTORY).sort()).toEqual([...generated.keys(), "README.md"].sort());
  for (const [name, bytes] of generated) expect(toHex(bytes), name).toBe(toHex(readVectorBytes(name)));
});

test("the manifest has the draft's size and digest", () => {
  expect(readVectorBytes("example.prml.yaml")).toHaveLength(DRAFT_BYTE_COUNT.manifest);
  expect(manifest.digest).toBe(DRAFT_DIGEST);
});

describe.each(MODES)("%s mode", (mode) => {
  const statement = parseStatement(readVectorBytes(`${mode}.statement.cose`));
  const receipt = readVectorBytes(`${mode}.receipt.cose`);
  const transparent = parseStatement(readVectorBytes(`${mode}.scitt`));

  test("the statement commits to the manifest under the published key", () => {
    expect(statement).toMatchObject({ iss: getIssuerName({ signer }), sub: manifest.claimId });
    expect(readCriteria(statement)).toMatchObject({ mode, digest: DRAFT_DIGEST, claimsSequencing: true });
  });

  test("the Transparent Statement is the statement with its receipt, and verifies", async () => {
    expect(toHex(transparent.bytes)).toBe(toHex(statement.bytes));
    expect(getReceipts(transparent).map(toHex)).toEqual([toHex(receipt)]);
    expect(await verifyStatement(transparent, trust)).toMatchObject({
      index: 1 + MODES.indexOf(mode),
      time: new Date("2026-05-01T12:05:00Z"),
    });
  });

  test("the manifest passes the profile's verification against it", async () => {
    const verification = await verifyClaim({ manifest, statement: readVectorBytes(`${mode}.scitt`) }, { trust });
    expect(verification).toMatchObject({ exit: 0, findings: [] });
  });

  test("the receipt is valid only for this statement, and only under the trust file", async () => {
    const bare = parseStatement(readVectorBytes(`${mode}.bare.cose`));
    await expect(verifyReceipt(receipt, bare.entry, trust)).rejects.toThrow("not for this statement");
    await expect(verifyStatement(transparent, { services: [] })).rejects.toMatchObject({ code: "untrusted" });
  });

  test("the bare statement has the draft's size and no extension", async () => {
    const bytes = readVectorBytes(`${mode}.bare.cose`);
    const bare = parseStatement(bytes);
    expect(bytes).toHaveLength(DRAFT_BYTE_COUNT[mode]);
    expect([...bare.message.protected.keys()]).toEqual(mode === "full" ? [1, 3, 4, 15] : [1, 4, 15]);
    expect(readCriteria(bare, mode)).toMatchObject({ digest: DRAFT_DIGEST, claimsSequencing: false });
    expect(await verifySign1(bare.message, bare.payload, signer.publicKey)).toBe(true);
  });
});

describeConformance("the published suite", (resolvePath) => {
  test("has the manifest as TV-001", () => {
    const [first] = JSON.parse(readFileSync(resolvePath("vectors/prml/v0.1-draft-edition.json"), "utf8"));
    expect(first).toMatchObject({ id: "TV-001", canonical: readVectorText("example.prml.yaml") });
  });
});

test("the index's root matches its specification", () => {
  const { entries, root } = JSON.parse(readVectorText("index.json"));
  const log = entries.map(({ entry, ...names }) => ({ ...names, entry: Buffer.from(entry, "hex") }));
  expect(computeNaiveIndexRoot(log).toString("hex")).toBe(root);
});
