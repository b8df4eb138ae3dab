// The baseline on workerd: it verifies a statement and inserts it in a Durable Object. It builds no tree, signs no
// receipt, parses no manifest, and imports no product code.
import { DurableObject } from "cloudflare:workers";
import { base58 } from "@scure/base";
import { decode, encode } from "cborg";

const CLAIMS = 15;
const [ISS, SUB] = [1, 2];
const issuerKeys = new Map<string, CryptoKey>();

export class LogObject extends DurableObject<unknown> {
  constructor(...args: ConstructorParameters<typeof DurableObject>) {
    super(...args);
    this.ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS entries (idx INTEGER PRIMARY KEY, iss, sub, statement)");
  }

  async insert(iss: string, sub: string, statement: Uint8Array): Promise<void> {
    this.ctx.storage.sql.exec("INSERT INTO entries (iss, sub, statement) VALUES (?, ?, ?)", iss, sub, statement);
  }
}

/** Unused, but wrangler.toml binds this class. */
export class HeadObject extends DurableObject<unknown> {}

export default {
  async fetch(request: Request, env: { LOG: { getByName(name: string): LogObject } }): Promise<Response> {
    const statement = new Uint8Array(await request.arrayBuffer());
    const [header, , payload, signature] = decode(statement.subarray(1), { useMaps: true });
    const claims = decode(header, { useMaps: true }).get(CLAIMS);
    const signed = encode(["Signature1", header, new Uint8Array(0), payload]);
    if (
      !(await crypto.subtle.verify("Ed25519", await getIssuerKey(claims.get(ISS)), signature, signed as BufferSource))
    ) {
      return new Response(null, { status: 400 });
    }
    await env.LOG.getByName("log").insert(claims.get(ISS), claims.get(SUB), statement);
    return new Response("inserted", { status: 201 });
  },
};

/** Returns the cached public key of `iss`, which must be an Ed25519 did:key. */
async function getIssuerKey(iss: string): Promise<CryptoKey> {
  if (!issuerKeys.has(iss)) {
    const x = base58.decode(iss.slice("did:key:z".length)).slice(2);
    issuerKeys.set(iss, await crypto.subtle.importKey("raw", x, "Ed25519", false, ["verify"]));
  }
  return issuerKeys.get(iss) as CryptoKey;
}
