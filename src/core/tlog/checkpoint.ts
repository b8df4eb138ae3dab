import { base64 } from "@scure/base";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { sha256Hex } from "../crypto/primitives.ts";
import { HASH_SIZE } from "../merkle/hash.ts";
import { fromBase64 } from "./note.ts";

/** C2SP tlog-checkpoint: the text of a note that states a log's head. */
export interface Checkpoint {
  readonly origin: string;
  readonly size: number;
  readonly root: Uint8Array;
}

/** A Beforehand log is named by its fingerprint, which is independent of its URL. */
export function formatOrigin(fingerprint: string): string {
  return `beforehand/${fingerprint}`;
}

/** C2SP tlog-witness: the path, below a witness's URL, of the latest checkpoint that it has cosigned for a log. */
export function getLatestCheckpointPath(origin: string): string {
  return `/${sha256Hex(origin)}/checkpoint`;
}

export function formatCheckpoint({ origin, size, root }: Checkpoint): string {
  return `${origin}\n${size}\n${base64.encode(root)}\n`;
}

/**
 * Parses the `text` of a checkpoint note, ignoring extension lines.
 * @returns Its origin, size and root hash.
 * @throws BeforehandError `malformed` if a line is empty, or the size or hash is invalid.
 */
export function parseCheckpoint(text: string): Checkpoint {
  const lines = text.slice(0, -1).split("\n");
  const [origin = "", size = "", root = ""] = lines;
  if (lines.includes("")) throw new BeforehandError("malformed", "the checkpoint has an empty line");
  return { origin, size: parseSize(size), root: parseHash(root) };
}

export function parseSize(line: string): number {
  if (/^(0|[1-9]\d*)$/.test(line) && Number.isSafeInteger(Number(line))) return Number(line);
  throw new BeforehandError("malformed", `${quote(line)} is not the size of a log`);
}

export function parseHash(line: string): Uint8Array {
  const hash = fromBase64(line);
  if (hash?.length === HASH_SIZE) return hash;
  throw new BeforehandError("malformed", `${quote(line)} is not a SHA-256 hash in base64`);
}
