import { dirname } from "node:path";
import { encodeTrust, NO_TRUST, parseTrust, type Trust } from "../core/scitt/trust.ts";
import { equalBytes } from "../util/bytes.ts";
import { createDirectory, PRIVATE_DIRECTORY_MODE, readFile, readFileIfPresent, replaceFile } from "./files.ts";

export const MAX_TRUST_BYTES: number = 4 * 1024 * 1024;

/**
 * Reads a trust file.
 * @param path The path of the JSON trust file.
 * @returns The services that it trusts.
 * @throws BeforehandError if the file is missing, unreadable, larger than 4 MiB or invalid.
 * @example await verifyFile("claim.prml.yaml", { trust: await readTrustFile("trust.json") });
 */
export async function readTrustFile(path: string): Promise<Trust> {
  return parseTrust(await readFile(path, MAX_TRUST_BYTES), path);
}

/** Reads a trust file, or returns `NO_TRUST` if it does not exist. */
export async function readTrustIfPresent(path: string): Promise<Trust> {
  const bytes = await readFileIfPresent(path, MAX_TRUST_BYTES);
  return bytes ? parseTrust(bytes, path) : NO_TRUST;
}

/**
 * Applies `change` to the current content of the trust file at `path`, so that other processes' additions are kept.
 * A missing file is treated as empty.
 * @returns Whether the content changed.
 * @throws BeforehandError if the file is invalid, or cannot be read or written.
 */
export async function updateTrustFile(path: string, change: (trust: Trust) => Trust): Promise<boolean> {
  const before = await readTrustIfPresent(path);
  const after = encodeTrust(change(before));
  if (equalBytes(after, encodeTrust(before))) return false;
  await createDirectory(dirname(path), PRIVATE_DIRECTORY_MODE);
  await replaceFile(path, after);
  return true;
}
