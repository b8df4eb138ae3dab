import type { JsonObject } from "../../../../profiles/pregen/format/canonical.ts";
import { parseStrictJson } from "../../../../profiles/pregen/format/json.ts";
import { type SigningKey, toSigningKey } from "../../../../profiles/pregen/format/keys.ts";
import { jsonObjectSchema } from "../../../../profiles/pregen/format/schema.ts";
import { readFile } from "../../../platform/files.ts";
import { BeforehandError, toBeforehandError } from "../../../util/errors.ts";
import { parseWithSchema } from "../../../util/schemas.ts";
import { escapeControlCharacters } from "../../../util/text.ts";
import type { CommonFlags } from "../flags.ts";
import { formatErrorMessage } from "../hints/index.ts";
import type { Report } from "../output.ts";
import { createMissingKeyError, findSigner } from "../signer.ts";

// The local inputs of the `pregen` commands: the signing key and JSON files.

const MAX_FILE_BYTES = 64 * 1024;

export async function runPregenPublicKey(flags: CommonFlags): Promise<Report> {
  const { hex, id } = await loadSigningKey(flags);
  return { json: { publicKeyHex: hex, keyId: id }, lines: [hex] };
}

export async function loadSigningKey(flags: CommonFlags): Promise<SigningKey> {
  const signer = await findSigner(flags);
  if (!signer) throw createMissingKeyError();
  return toSigningKey(signer);
}

/** Reads a JSON object that the user wrote. It is input, not evidence, so any error in it is a usage error. */
export async function readJsonObjectFile(path: string): Promise<JsonObject> {
  const bytes = await readFile(path, MAX_FILE_BYTES);
  try {
    return parseWithSchema(
      parseStrictJson(bytes, escapeControlCharacters(path)),
      jsonObjectSchema,
      escapeControlCharacters(path),
      "usage",
    );
  } catch (error) {
    throw new BeforehandError("usage", formatErrorMessage(toBeforehandError(error)));
  }
}
