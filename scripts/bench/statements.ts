import sodium from "sodium-native";
import { v7 as uuidV7 } from "uuid";
import { readCanonical } from "../../profiles/prml/manifest/canonical-reader.ts";
import type { Manifest } from "../../profiles/prml/manifest/manifest.ts";
import { signManifest } from "../../profiles/prml/statement.ts";
import { EdDSA } from "../../src/core/crypto/algorithms.ts";
import { getIssuerName, type Issuer, type Statement } from "../../src/index.ts";

/** Each call signs and returns a new, unique statement. */
export type StatementSource = () => Promise<Statement>;

/** Returns a did:key issuer that signs with libsodium, which shortens the preparation of each round. */
export function createIssuer(): Issuer {
  const x = Buffer.alloc(sodium.crypto_sign_PUBLICKEYBYTES);
  const secret = Buffer.alloc(sodium.crypto_sign_SECRETKEYBYTES);
  sodium.crypto_sign_keypair(x, secret);
  const sign = async (data: Uint8Array): Promise<Uint8Array> => {
    const signature = Buffer.allocUnsafe(sodium.crypto_sign_BYTES);
    sodium.crypto_sign_detached(signature, data as Buffer, secret);
    return signature;
  };
  const signer = { algorithm: EdDSA, publicKey: { type: "Ed25519", x }, sign } as const;
  return { signer, iss: getIssuerName({ signer }) };
}

/** Returns a source of full-payload statements for new claims, signed by `issuers` in round-robin order. */
export function createClaimSource(issuers: readonly Issuer[] = [createIssuer()]): StatementSource {
  let statementCount = 0;
  return () => signManifest(createManifest(), issuers[statementCount++ % issuers.length] as Issuer, { mode: "full" });
}

/** Returns a source of `first` and then successive amendments. Each must be committed before the next is sent. */
export function createRevisionSource(first: Manifest, issuer: Issuer): StatementSource {
  let latest: Manifest | undefined;
  return () => {
    latest = latest ? createManifest(latest) : first;
    return signManifest(latest, issuer, { mode: "full" });
  };
}

export function createManifest(predecessor?: Manifest): Manifest {
  const [wholeSeconds] = new Date().toISOString().split(".");
  const priorHashLine = predecessor ? `prior_hash: ${predecessor.digest}\n` : "";
  return readCanonical(
    Buffer.from(`claim_id: ${predecessor?.claimId ?? uuidV7()}
comparator: '>='
created_at: '${wholeSeconds}Z'
dataset:
  hash: ${"5f".repeat(32)}
  id: riddles-validation
metric: accuracy
${priorHashLine}producer:
  id: evals.example
seed: ${Math.floor(Math.random() * 1e6)}
threshold: 0.85
version: prml/0.1
`),
  );
}

/** Returns a new manifest with about `argumentBytes` of `metric_args`. Its YAML comment makes it non-canonical. */
export function createManifestYaml(argumentBytes: number): Buffer {
  const lines = Array.from({ length: argumentBytes / 30 }, (_, i) => `  option_${i + 10_000}: some value ${i % 100}\n`);
  const args = lines.length > 0 ? `metric_args:\n${lines.join("")}` : "";
  return Buffer.from(`# The criteria for the next release\n${Buffer.from(createManifest().canonical)}${args}`);
}
