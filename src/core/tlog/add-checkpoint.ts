import { base64 } from "@scure/base";
import { BeforehandError } from "../../util/errors.ts";
import { parseHash, parseSize } from "./checkpoint.ts";
import { encodeNote, type Note, parseNote } from "./note.ts";

/** C2SP tlog-witness: what a log sends to `POST <witness>/add-checkpoint`. */
export interface AddCheckpoint {
  /** The tree size that the log believes the witness has stored. */
  readonly oldSize: number;
  /** The consistency path from `oldSize`. */
  readonly path: readonly Uint8Array[];
  readonly note: Note;
}

/** The size limit of a request or a response. */
export const MAX_MESSAGE_BYTES: number = 128 * 1024;
/** The media type of a 409 response, whose body is the witness's stored tree size. */
export const SIZE_MEDIA_TYPE = "text/x.tlog.size";
const MAX_PATH_LENGTH = 63;

export function encodeAddCheckpoint({ oldSize, path, note }: AddCheckpoint): string {
  return [`old ${oldSize}`, ...path.map((hash) => base64.encode(hash)), "", encodeNote(note)].join("\n");
}

export function parseAddCheckpoint(body: string): AddCheckpoint {
  const separatorIndex = body.indexOf("\n\n");
  const [first = "", ...hashes] = body.slice(0, separatorIndex).split("\n");
  if (separatorIndex < 0 || !first.startsWith("old ") || hashes.length > MAX_PATH_LENGTH) {
    throw new BeforehandError(
      "malformed",
      `expected "old SIZE", up to ${MAX_PATH_LENGTH} hashes, an empty line and a signed checkpoint`,
    );
  }
  return {
    oldSize: parseSize(first.slice("old ".length)),
    path: hashes.map(parseHash),
    note: parseNote(body.slice(separatorIndex + 2)),
  };
}
