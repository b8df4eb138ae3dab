// Regenerates vectors/. The keys and the clock are fixed and signing is deterministic, so the output is reproducible.
import { mkdirSync, writeFileSync } from "node:fs";
import { ed25519 } from "@noble/curves/ed25519.js";
import { p256 } from "@noble/curves/nist.js";
import { readManifest } from "../profiles/prml/manifest/read.ts";
import { prmlProfile } from "../profiles/prml/profile.ts";
import { MODES, signManifest } from "../profiles/prml/statement.ts";
import { EdDSA, ES256 } from "../src/core/crypto/algorithms.ts";
import { encodeJwk } from "../src/core/crypto/keys.ts";
import { sha256 } from "../src/core/crypto/primitives.ts";
import { type HistoryProof, readHistoryPage } from "../src/core/scitt/history-page.ts";
import { readEpoch } from "../src/core/scitt/index/epoch.ts";
import { attachReceipts, encodeTrust, parseStatement, type Signer, type Statement } from "../src/index.ts";
import { Log } from "../src/service/log/log.ts";
import { openSqliteInMemory } from "../src/service/store/drivers/sqlite/database.ts";
import { SqlStore } from "../src/service/store/sql-store.ts";
import { encodeUtf8, toBase64Url, toHex } from "../src/util/bytes.ts";

export const VECTORS_DIRECTORY: URL = new URL("../vectors/", import.meta.url);

/** The worked example of draft-ozturk-scitt-prml-profile-00. */
const EXAMPLE = {
  version: "prml/0.1",
  claim_id: "01900000-0000-7000-8000-000000000000",
  created_at: "2026-05-01T12:00:00Z",
  metric: "accuracy",
  comparator: ">=",
  threshold: 0.85,
  dataset: { id: "imagenet-val-2012", hash: "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855" },
  seed: 42,
  producer: { id: "studio-11.co" },
};

/** The draft's example sizes leave 44 bytes for `iss` and `kid` together, which is too few for a did:key. */
const SHORT_NAMES = { iss: "https://evals.example", kid: encodeUtf8("throwaway-ed25519-key-1") };

const MAX_DATABASE_BYTES = 16 * 1024 * 1024;
const REGISTERED_AT = Date.parse("2026-05-01T12:05:00Z");

/** Returns the content of each vector file, by file name. */
export async function generateVectors(): Promise<Map<string, Uint8Array>> {
  const manifest = readManifest(encodeUtf8(JSON.stringify(EXAMPLE)), { name: "example.json" });
  const signer = createEd25519Signer("issuer");
  const issuerJwk = { ...encodeJwk(signer.publicKey), d: toBase64Url(deriveTestSecret("issuer")) };

  const store = await SqlStore.open(openSqliteInMemory(MAX_DATABASE_BYTES));
  const keys = {
    root: createEd25519Signer("root"),
    receipt: createEs256Signer("receipt"),
    history: createEd25519Signer("history"),
    checkpoint: createEd25519Signer("checkpoint"),
    statement: createEd25519Signer("statement"),
  };
  const log = await Log.open({ store, keys, profiles: [prmlProfile], clock: () => REGISTERED_AT });

  const files = new Map<string, Uint8Array>([
    ["example.prml.yaml", manifest.canonical],
    ["throwaway-issuer.jwk", encodeUtf8(`${JSON.stringify(issuerJwk, null, 2)}\n`)],
    [
      "trust.json",
      encodeTrust({
        services: [{ fingerprint: log.fingerprint, urls: [], keys: (await log.reader.getPolicy()).serviceKeys }],
      }),
    ],
  ]);
  for (const mode of MODES) {
    const statement = await signManifest(manifest, { signer }, { mode });
    const { receipt } = await log.register(statement.bytes);
    const bare = await signManifest(manifest, { signer, ...SHORT_NAMES }, { mode, bare: true });
    files.set(`${mode}.statement.cose`, statement.bytes);
    files.set(`${mode}.receipt.cose`, receipt);
    files.set(`${mode}.scitt`, attachReceipts(statement.bytes, [receipt]));
    files.set(`${mode}.bare.cose`, bare.bytes);
  }
  files.set("index.json", await generateIndexVector(log));
  await store.close();
  return files;
}

/** Returns index.json: the log's entries, the index root, and proofs for a subject, an issuer and an absent subject. */
async function generateIndexVector(log: Log): Promise<Uint8Array> {
  const { size } = await log.reader.getHead();
  const statements = (await log.reader.getTransparentStatements([...Array(size).keys()])).map(parseStatement);
  const { iss, sub } = statements.at(-1) as Statement;
  const proofs = [];
  let root = "";
  for (const scope of [{ iss, sub }, { iss }, { iss, sub: "absent" }]) {
    const { leaf, path, epoch } = readHistoryPage(await log.histories.getPage(scope)).proof as HistoryProof;
    root = toHex(readEpoch(parseStatement(epoch)).root);
    proofs.push({ ...scope, leaf: toHex(leaf), path: path.map(([bit, sibling]) => [bit, toHex(sibling)]) });
  }
  const entries = statements.map(({ iss, sub, entry }) => ({ iss, sub, entry: toHex(entry) }));
  return encodeUtf8(`${JSON.stringify({ entries, root, proofs }, null, 2)}\n`);
}

function deriveTestSecret(role: string): Uint8Array {
  return sha256(encodeUtf8(`beforehand test vectors: ${role}`));
}

function createEd25519Signer(role: string): Signer {
  const secret = deriveTestSecret(role);
  return {
    algorithm: EdDSA,
    publicKey: { type: "Ed25519", x: ed25519.getPublicKey(secret) },
    sign: async (data) => ed25519.sign(data, secret),
  };
}

/** Uses deterministic nonces (RFC 6979), whereas the service's signer uses random ones. */
function createEs256Signer(role: string): Signer {
  const secret = deriveTestSecret(role);
  const point = p256.getPublicKey(secret, false);
  return {
    algorithm: ES256,
    publicKey: { type: "P-256", x: point.slice(1, 33), y: point.slice(33) },
    sign: async (data) => p256.sign(data, secret, { extraEntropy: false }),
  };
}

if (import.meta.main) {
  mkdirSync(VECTORS_DIRECTORY, { recursive: true });
  for (const [name, bytes] of await generateVectors()) {
    writeFileSync(new URL(name, VECTORS_DIRECTORY), bytes);
    console.log(`${String(bytes.length).padStart(5)}  vectors/${name}`);
  }
}
