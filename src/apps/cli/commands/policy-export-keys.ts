import { join } from "node:path";
import { computeThumbprintHex } from "../../../core/cose/key.ts";
import { decodeJwk, type Jwk, jwkSchema } from "../../../core/crypto/keys.ts";
import { PolicyState } from "../../../core/scitt/policy/state.ts";
import { KEY_PURPOSES } from "../../../core/scitt/service-key.ts";
import { MAX_STATEMENT_BYTES, parseStatement } from "../../../core/scitt/statement.ts";
import { pathExists, readFile, readFileIfPresent } from "../../../platform/files.ts";
import { MAX_KEY_FILE_BYTES } from "../../../platform/key-file.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { parseJson } from "../../../util/schemas.ts";
import { GENESIS_FILE, listServiceKeyFiles, readRootSuccessor } from "../../server/service-keys.ts";
import { encodeKeysSecret } from "../../worker/keys-secret.ts";
import type { Report } from "../output.ts";

export async function runExportKeys(flags: { keys: string; genesis: boolean }): Promise<Report> {
  const genesis = await readFileIfPresent(join(flags.keys, GENESIS_FILE), MAX_STATEMENT_BYTES);
  if (!genesis && (flags.genesis || !(await pathExists(flags.keys)))) {
    throw new BeforehandError("usage", `${flags.keys} has no ${GENESIS_FILE}; create it with: beforehand policy init`);
  }
  const fingerprint = genesis && (await PolicyState.fromGenesis(parseStatement(genesis))).fingerprint;
  const rootSuccessor = await readRootSuccessor(flags.keys);

  const keys: Jwk[] = [];
  for (const name of await listServiceKeyFiles(flags.keys)) {
    const path = join(flags.keys, name);
    const jwk = parseJson(await readFile(path, MAX_KEY_FILE_BYTES), jwkSchema, path, "usage");
    if (!jwk.d || [fingerprint, rootSuccessor].includes(computeThumbprintHex(decodeJwk(jwk)))) continue;
    // Only the log lists every root key, so a key that is not named for a purpose may be one.
    if (!KEY_PURPOSES.some((purpose) => name.startsWith(purpose))) {
      throw new BeforehandError(
        "usage",
        `${path} may be a root key; move it out of the directory, or begin its name with its purpose (${KEY_PURPOSES.join(", ")})`,
      );
    }
    keys.push(jwk);
  }
  const secret = encodeKeysSecret(keys, flags.genesis ? genesis : undefined, rootSuccessor);
  return { json: JSON.parse(secret), lines: [secret] };
}
