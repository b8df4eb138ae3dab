import { encodeDidKey } from "../../../core/cose/did-key.ts";
import { ALGORITHMS } from "../../../core/crypto/algorithms.ts";
import { encodeJwk } from "../../../core/crypto/keys.ts";
import { createKeyFile } from "../../../platform/key-file.ts";
import { formatRow, type Report } from "../output.ts";
import { getDefaultKeyPath } from "../signer.ts";

export interface KeygenFlags {
  readonly alg?: string;
  readonly out?: string;
}

export async function runKeygen({ alg, out = getDefaultKeyPath() }: KeygenFlags): Promise<Report> {
  const { publicKey, algorithm } = await createKeyFile(out, ALGORITHMS.find(({ name }) => name === alg)?.keyType);
  const iss = ["Ed25519", "P-256"].includes(publicKey.type) ? encodeDidKey(publicKey) : null;
  return {
    json: { file: out, alg: algorithm.name, iss, publicKey: encodeJwk(publicKey) },
    lines: [
      `WROTE  ${out}, a private ${algorithm.name} key that only you can read`,
      formatRow("signs as", iss ?? "a name that is enrolled or certified for it; it has no did:key"),
    ],
  };
}
