import { readManifest } from "../../profiles/prml/manifest/read.ts";
import { PRIOR_HASH_LABEL } from "../../profiles/prml/statement.ts";
import { decodeCbor, encodeCbor } from "../../src/core/cose/cbor.ts";
import { HEADER } from "../../src/core/cose/labels.ts";
import { decodeSign1, encodeSign1, encodeSigStructure } from "../../src/core/cose/sign1.ts";
import { sha256 } from "../../src/core/crypto/primitives.ts";
import { generateKey, importSigner } from "../../src/core/crypto/signature.ts";
import { signStatement } from "../../src/core/scitt/statement.ts";
import { encodeUtf8 } from "../../src/util/bytes.ts";

export async function createTestSigner(type = "Ed25519") {
  return importSigner(await generateKey(type));
}

export function createTestManifest(fields = {}) {
  const manifest = {
    version: "prml/0.1",
    claim_id: "019a4f3c-7b10-7c55-9d02-6e1f0a8b34c7",
    created_at: "2026-03-04T05:06:07Z",
    metric: "exact_match",
    comparator: ">=",
    threshold: 0.75,
    dataset: { id: "riddles", hash: "5f".repeat(32) },
    seed: 11,
    producer: { id: "lab.example" },
    ...fields,
  };
  return readManifest(encodeUtf8(JSON.stringify(manifest)), { name: "claim.json" });
}

let statementCounter = 0;

/** Signs a unique sealed statement. `after` is the statement that it names as its predecessor. */
export function signSealedStatement(signer, { sub = "claim", after } = {}) {
  const header = new Map(after ? [[PRIOR_HASH_LABEL, after.payload]] : []);
  return signStatement({ signer }, { sub, payload: sha256(encodeUtf8(`${statementCounter++}`)), header });
}

export function signSealedStatements(signer, length, options = {}) {
  return Promise.all(Array.from({ length }, () => signSealedStatement(signer, options)));
}

/** Returns the COSE_Sign1 `bytes` with `parts` replaced, without signing it again. */
export function replaceSign1Parts(bytes, parts) {
  return encodeSign1({ ...decodeSign1(bytes, "the fixture"), ...parts });
}

/** Returns the COSE_Sign1 `bytes` re-signed with `changes` in its protected header. `undefined` removes a parameter. */
export async function resignWithHeader(bytes, signer, changes) {
  const message = decodeSign1(bytes, "the fixture");
  const header = [...new Map([...message.protected, ...changes])].filter(([, value]) => value !== undefined);
  const protectedBytes = encodeCbor(new Map(header));
  return replaceSign1Parts(bytes, {
    protectedBytes,
    signature: await signer.sign(encodeSigStructure(protectedBytes, message.payload)),
  });
}

/** Returns the receipt's only proof, decoded to its three-element array. */
export function decodeReceiptProof(receipt) {
  const [[proof]] = decodeSign1(receipt, "the fixture").unprotected.get(HEADER.proofs).values();
  return decodeCbor(proof, "the fixture");
}

/** Replaces the receipt's proofs, which are not signed. `type` is -1 for inclusion and -2 for consistency. */
export function replaceReceiptProofs(receipt, proofs, type = -1) {
  return replaceSign1Parts(receipt, {
    unprotected: new Map([[HEADER.proofs, new Map([[type, proofs.map(encodeCbor)]])]]),
  });
}

export function flipBit(bytes, offset = 0) {
  return Uint8Array.from(bytes, (byte, i) => (i === offset ? byte ^ 1 : byte));
}
