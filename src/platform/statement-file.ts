// The statement files of a signed file: `FILE.cose` after signing, and `FILE.scitt` after registration.

import { MAX_STATEMENT_BYTES, parseStatement, type Statement } from "../core/scitt/statement.ts";
import { getReceipts } from "../core/scitt/transparent.ts";
import { BeforehandError, tryOrUndefined } from "../util/errors.ts";
import { readFileIfPresent } from "./files.ts";

/** Large enough for the largest statement, its receipts and its issuer's credentials. */
export const MAX_EVIDENCE_BYTES: number = 4 * MAX_STATEMENT_BYTES;

/** Returns the path of the Transparent Statement for the file at `path`. */
export function getEvidencePath(path: string): string {
  return `${path}.scitt`;
}

/** Parses `bytes` as a statement. Returns `undefined` if they are absent or invalid. */
export function tryParseStatement(bytes: Uint8Array | undefined): Statement | undefined {
  return bytes && tryOrUndefined(() => parseStatement(bytes));
}

/**
 * Returns the unregistered statement at `outputPath`, or `undefined` if the file is absent or empty. Throws `usage` for
 * any other content, so that a mistyped path cannot overwrite a manifest, a key or a receipt.
 */
export async function readReplaceableStatement(outputPath: string): Promise<Statement | undefined> {
  const existingBytes = await readFileIfPresent(outputPath, MAX_EVIDENCE_BYTES);
  const statement = tryParseStatement(existingBytes);
  if (!existingBytes?.length || (statement && getReceipts(statement).length === 0)) return statement;
  throw new BeforehandError(
    "usage",
    `${outputPath} exists and is not a signed statement awaiting its receipt, so it is left as it is`,
  );
}
