// The baseline: an unoptimized Transparency Service, with one durable transaction and one signature for
// each request. It imports no product code, so changes to the product do not affect it.
import { createPublicKey, generateKeyPairSync, hash, type KeyObject, sign } from "node:crypto";
import { join } from "node:path";
import { serve } from "@hono/node-server";
import { base58 } from "@scure/base";
import Sqlite from "better-sqlite3";
import { Encoder, Tag } from "cbor-x";
import { coseVerify } from "cose-kit";
import { Hono } from "hono";
import { parse as parseYaml } from "yaml";

const HEADER = { alg: 1, claims: 15, vds: 395, proofs: 396 };
const CLAIM = { iss: 1, sub: 2, iat: 6 };
const ES256 = -7;
const INCLUSION = -1;

const cbor = new Encoder({ mapsAsObjects: false, useRecords: false, tagUint8Array: false });
const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });

const db = new Sqlite(join(process.argv[2] as string, "baseline.sqlite"));
db.pragma("journal_mode = WAL");
db.pragma("synchronous = FULL");
db.pragma("fullfsync = ON");
db.exec("CREATE TABLE entries (idx INTEGER PRIMARY KEY, iss TEXT, sub TEXT, statement BLOB, subtree BLOB)");
db.exec("CREATE INDEX entries_by_subject ON entries (iss, sub)");
const insertStatement = db.prepare("INSERT INTO entries VALUES (?, ?, ?, ?, ?)");

const issuerKeys = new Map<string, KeyObject>();
/** The roots of the tree's perfect subtrees, smallest first. They are also the next leaf's inclusion path. */
let frontier: Buffer[] = [];
let size = 0;

const app = new Hono();

app.post("/entries", async (c) => {
  const statement = Buffer.from(await c.req.arrayBuffer());
  const getClaims = (message: { protectedHeaders: Map<number, unknown> }): Map<number, string> =>
    message.protectedHeaders.get(HEADER.claims) as Map<number, string>;
  const { isValid, decoded } = await coseVerify(statement, async (message) =>
    getIssuerKey(getClaims(message).get(CLAIM.iss) as string),
  );
  const claims = getClaims(decoded);
  const manifest = parseYaml(Buffer.from(decoded.payload).toString());
  if (!isValid || manifest.claim_id !== claims.get(CLAIM.sub)) return c.body(null, 400);

  const { index, path, root } = appendEntry(claims.get(CLAIM.iss) as string, manifest.claim_id, statement);
  return c.body(signReceipt(index, path, root), 201, {
    "content-type": "application/cose",
    location: `/entries/${index}`,
  });
});

app.get("/.well-known/scitt-keys", (c) => {
  const { x, y } = publicKey.export({ format: "jwk" });
  const decodeCoordinate = (text = ""): Buffer => Buffer.from(text, "base64url");
  // RFC 9053 §7.1.1: kty EC2, crv P-256, x, y.
  const key = new Map<number, unknown>().set(1, 2).set(-1, 1).set(-2, decodeCoordinate(x)).set(-3, decodeCoordinate(y));
  return c.body(new Uint8Array(cbor.encode([key])), 200, { "content-type": "application/cbor" });
});

// On a slow disk one event-loop iteration can exceed the default of 5 s, and Node then resets connections that are in use.
const serverOptions = { keepAliveTimeout: 600_000 };

serve({ fetch: app.fetch, hostname: "127.0.0.1", port: 0, serverOptions }, ({ port }) =>
  console.log(JSON.stringify({ url: `http://127.0.0.1:${port}`, msg: "listening" })),
);

/** Returns the cached public key of `iss`, which must be an Ed25519 did:key. */
function getIssuerKey(iss: string): KeyObject {
  if (!issuerKeys.has(iss)) {
    const x = Buffer.from(base58.decode(iss.slice("did:key:z".length)).subarray(2)).toString("base64url");
    issuerKeys.set(iss, createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } }));
  }
  return issuerKeys.get(iss) as KeyObject;
}

function appendEntry(iss: string, sub: string, statement: Buffer): { index: number; path: Buffer[]; root: Buffer } {
  const [index, path] = [size, frontier];
  const hashChildren = (right: Buffer, left: Buffer): Buffer => computeSha256(Buffer.of(1), left, right);
  const leaf = computeSha256(Buffer.of(0), computeSha256(statement));
  let mergedSubtreeCount = 0;
  while ((index >> mergedSubtreeCount) & 1) mergedSubtreeCount++;
  const subtree = path.slice(0, mergedSubtreeCount).reduce(hashChildren, leaf);

  insertStatement.run(index, iss, sub, statement, subtree);
  [size, frontier] = [index + 1, [subtree, ...path.slice(mergedSubtreeCount)]];
  return { index, path, root: frontier.reduce(hashChildren) };
}

function signReceipt(index: number, path: Buffer[], root: Buffer): Uint8Array<ArrayBuffer> {
  const iat = Math.ceil(Date.now() / 1000);
  const claims = new Map<number, unknown>().set(CLAIM.iss, "baseline").set(CLAIM.sub, "log").set(CLAIM.iat, iat);
  const header = cbor.encode(new Map().set(HEADER.alg, ES256).set(HEADER.claims, claims).set(HEADER.vds, 1));
  const signedBytes = cbor.encode(["Signature1", header, Buffer.alloc(0), root]);
  const signature = sign("sha256", signedBytes, { key: privateKey, dsaEncoding: "ieee-p1363" });
  const proofs = new Map([[INCLUSION, [cbor.encode([index + 1, index, path])]]]);
  return new Uint8Array(cbor.encode(new Tag([header, new Map([[HEADER.proofs, proofs]]), null, signature], 18)));
}

function computeSha256(...parts: Buffer[]): Buffer {
  return hash("sha256", Buffer.concat(parts), "buffer");
}
