// An example consumer of the installed package: it starts a server, registers a claim, and verifies it offline.

import { Client, Connection, EXIT, generateKey, importSigner } from "beforehand";
import { verifyFile } from "beforehand/node";
import { judge, type Manifest, readManifest, registerManifest, verifyClaim } from "beforehand/prml";
import { startServer } from "beforehand/server";

const manifest: Manifest = readManifest(
  new TextEncoder().encode(`version: prml/0.1
claim_id: 019a4f3c-7b10-7c55-9d02-6e1f0a8b34c7
created_at: '2026-03-04T05:06:07Z'
metric: accuracy
comparator: '>='
threshold: 0.85
dataset: { id: riddles, hash: '${"5f".repeat(32)}' }
seed: 11
producer: { id: evals.example }
`),
);

const server = await startServer({ data: "library-data", port: 0 });
const connection = await Connection.open(new Client(server.url), { fingerprint: server.log.fingerprint });
const issuer = { signer: await importSigner(await generateKey("Ed25519")) };
const { transparent } = await registerManifest(manifest, { connection, issuer });
await server.close();

const { trust } = connection;
const verification = await verifyClaim({ manifest, statement: transparent }, { trust });
if (!judge(verification, { observation: { value: 0.871 } }).verdict?.passed) throw new Error("the claim did not pass");

const { exit } = await verifyFile("claim.prml.yaml", { trust });
if (exit !== EXIT.evidence)
  throw new Error(`a receipt from another log returned exit code ${exit}, expected ${EXIT.evidence}`);
