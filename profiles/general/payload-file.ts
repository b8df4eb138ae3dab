import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { HEADER } from "../../src/core/cose/labels.ts";
import { decodeSign1, type Sign1 } from "../../src/core/cose/sign1.ts";
import { getPayloadHash, type HashEnvelope } from "../../src/core/scitt/hash-envelope.ts";
import { parseDetachedStatement, parseStatement, type Statement } from "../../src/core/scitt/statement.ts";
import { isFile, readFile, wrapReadErrors } from "../../src/platform/files.ts";
import { InconclusiveError, toBeforehandError } from "../../src/util/errors.ts";

export type HashName = HashEnvelope["hash"]["name"];

const CHUNK_BYTES = 2 ** 20;
/** A signature covers the payload itself, and the runtime verifies it in one call, so the payload must fit in memory. */
const MAX_DETACHED_PAYLOAD_BYTES = 256 * 2 ** 20;

/** Returns the `hashName` digest of the file at `path`, using constant memory. */
export function hashFile(path: string, hashName: HashName): Promise<Uint8Array> {
  return wrapReadErrors(path, async () => {
    const hash = createHash(hashName);
    for await (const chunk of createReadStream(path, { highWaterMark: CHUNK_BYTES })) hash.update(chunk);
    return hash.digest();
  });
}

/** Returns `FILE` if `statementPath` is `FILE.scitt` or `FILE.cose` and that file exists. */
export async function findPayloadFile(statementPath: string): Promise<string | undefined> {
  const path = statementPath.replace(/\.(scitt|cose)$/i, "");
  return path !== statementPath && (await isFile(path)) ? path : undefined;
}

/** Parses a statement. If its payload is detached, it is read from the file at `payloadPath`. */
export async function loadStatement(bytes: Uint8Array, payloadPath: string | undefined): Promise<Statement> {
  const message = decodeSign1(bytes, "the statement");
  if (message.payload || payloadPath === undefined) return parseStatement(bytes);
  return parseDetachedStatement(bytes, await readDetachedPayload(message, payloadPath));
}

/** Returns the content of the file at `path` or, if `message` is a Hash Envelope, its digest. */
async function readDetachedPayload(message: Sign1, path: string): Promise<Uint8Array> {
  if (message.protected.has(HEADER.payloadHashAlg)) return hashFile(path, getPayloadHash(message).name);
  return readFile(path, MAX_DETACHED_PAYLOAD_BYTES).catch((error) => {
    if (toBeforehandError(error).code !== "too-large") throw error;
    throw new InconclusiveError(
      "payload-missing",
      `the detached payload ${error.message}; ask its issuer to sign a Hash Envelope`,
    );
  });
}
