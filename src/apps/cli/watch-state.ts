import { join } from "node:path";
import { decodeCbor, encodeCbor } from "../../core/cose/cbor.ts";
import { sha256Hex } from "../../core/crypto/primitives.ts";
import { lockDirectory } from "../../platform/directory-lock.ts";
import {
  createDirectory,
  createFile,
  PRIVATE_DIRECTORY_MODE,
  pathExists,
  readFileIfPresent,
  replaceFile,
} from "../../platform/files.ts";
import {
  convertSignedHeadToCbor,
  encodeForkEvidence,
  type ForkEvidence,
  signedHeadSchema,
} from "../../service/audit/fork.ts";
import type { MonitorStore } from "../../service/audit/monitor.ts";
import { type SignedHead, type VerifiedHead, verifySignedHead } from "../../service/audit/signed-head.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { parseWithSchema } from "../../util/schemas.ts";
import { formatErrorMessage } from "./hints/index.ts";

export const MAX_FORK_BYTES: number = 64 * 1024 * 1024;

const HEAD_FILE = "head.cbor";

/** The state directory of `watch`: the last accepted head, and any fork evidence. It is locked by one process at a time. */
export class WatchState implements MonitorStore {
  readonly close: () => void;
  readonly #directory: string;

  /** `isNewWatch` must be explicit: a watch that restarted silently would accept a log that has since forked. */
  static async open(directory: string, isNewWatch: boolean): Promise<WatchState> {
    if (isNewWatch === (await pathExists(join(directory, HEAD_FILE)))) {
      throw new BeforehandError(
        "usage",
        isNewWatch
          ? `a watch has already started in ${directory}; omit --start to resume it`
          : `there is no saved head in ${directory}. If it was lost, restore it; to begin a new watch, pass --start`,
      );
    }
    await createDirectory(directory, PRIVATE_DIRECTORY_MODE);
    return new WatchState(directory);
  }

  private constructor(directory: string) {
    this.#directory = directory;
    this.close = lockDirectory(directory);
  }

  async readHead(): Promise<VerifiedHead> {
    const path = join(this.#directory, HEAD_FILE);
    try {
      const bytes = (await readFileIfPresent(path, MAX_FORK_BYTES)) ?? new Uint8Array(0);
      return await verifySignedHead(parseWithSchema(decodeCbor(bytes, "it"), signedHeadSchema, "it", "malformed"));
    } catch (cause) {
      const message = `the saved head ${path} is damaged, and must be restored: ${formatErrorMessage(toBeforehandError(cause))}`;
      throw new BeforehandError("storage", message, { cause });
    }
  }

  saveHead(head: SignedHead): Promise<void> {
    return replaceFile(join(this.#directory, HEAD_FILE), encodeCbor(convertSignedHeadToCbor(head)));
  }

  /** Returns the path of the new file. Its name is derived from its content, so evidence is never overwritten. */
  async saveEvidence(evidence: ForkEvidence): Promise<string> {
    const bytes = encodeForkEvidence(evidence);
    const path = join(this.#directory, `${sha256Hex(bytes).slice(0, 16)}.fork`);
    await createFile(path, bytes);
    return path;
  }
}
