import { closeSync, constants, openSync, readSync, writeSync } from "node:fs";
import { access, open, realpath } from "node:fs/promises";
import { dirname, join, resolve, sep } from "node:path";
import * as v from "valibot";
import { createDirectory, getErrorCode, getHomeDirectory, PRIVATE_DIRECTORY_MODE } from "../../platform/files.ts";
import type { TreeReader } from "../../service/log/rollback-guard.ts";
import { type HeadRecord, type HeadStorage, RollbackError, RollbackGuard } from "../../service/log/rollback-guard.ts";
import { equalBytes, fromHex, toHex } from "../../util/bytes.ts";
import { BeforehandError, getErrorMessage, toBeforehandError } from "../../util/errors.ts";
import { hexDigestSchema, parseJson, uintSchema } from "../../util/schemas.ts";
import { getKeysDirectory, type KeysOptions } from "./service-keys.ts";

export interface HeadFileOptions extends KeysOptions {
  /** The directory, outside `data`, that records each log's head by fingerprint. By default, `heads` in the home directory. */
  readonly heads?: string | undefined;
}

/** One disk sector, so that overwriting a record is atomic and allocates no space. */
const RECORD_BYTES = 512;

const recordSchema = v.object({
  size: v.pipe(uintSchema, v.minValue(1)),
  root: v.pipe(hexDigestSchema, v.transform(fromHex)),
  time: v.optional(uintSchema),
  abandonedRoots: v.optional(v.array(hexDigestSchema)),
});

/** Returns a guard over a stopped log's head files, for `checkDatabase`, `findConflicts` and `acceptLoss`. Writes nothing. */
export function openRollbackGuard(options: HeadFileOptions, tree: TreeReader, fingerprint: string): RollbackGuard {
  return new RollbackGuard(tree, listHeadFiles(options, fingerprint));
}

/**
 * Returns the head files of a log that is about to sign. At least one survives a restore of the database.
 * @param onSkipped Called if the default directory is unusable, and the keys directory is sufficient.
 */
export async function prepareHeadFiles(
  options: HeadFileOptions,
  fingerprint: string,
  onSkipped: (reason: string) => void,
): Promise<HeadStorage[]> {
  const [keysDirectoryFile, fingerprintFile] = listHeadFiles(options, fingerprint);
  const reason = await findUnusableReason(fingerprintFile.location, options);
  if (reason === undefined) return [keysDirectoryFile, fingerprintFile];
  if (options.heads !== undefined || (await isRestoredWithDatabase(getKeysDirectory(options), options))) {
    throw new BeforehandError(
      "usage",
      `cannot record the log's head outside the data directory: ${reason}; set --heads to a writable directory that is not restored with the database`,
    );
  }
  onSkipped(reason);
  return [keysDirectoryFile];
}

/** Rethrows `error`, adding the recovery commands to the message of a `RollbackError`. */
export function rethrowWithRecoveryHint(error: unknown): never {
  if (!(error instanceof RollbackError)) throw error;
  throw new BeforehandError(
    error.code,
    `${error.message}. Serve the newest database, or update this one with \`beforehand restore --mirror DIR\`, or accept the loss and the fork with \`beforehand restore --accept-loss\`. A new log needs new keys`,
  );
}

function listHeadFiles(options: HeadFileOptions, fingerprint: string): [HeadFile, HeadFile] {
  const directory = options.heads ?? join(getHomeDirectory(), "heads");
  return [
    new HeadFile(resolve(getKeysDirectory(options), "head.json")),
    new HeadFile(resolve(directory, `${fingerprint}.json`)),
  ];
}

async function findUnusableReason(path: string, options: HeadFileOptions): Promise<string | undefined> {
  const directory = dirname(path);
  const failure = await createDirectory(directory, PRIVATE_DIRECTORY_MODE).catch(toBeforehandError);
  if (failure) return failure.message;
  if (await isRestoredWithDatabase(directory, options)) return `${directory} is inside ${options.data}`;
  return access(directory, constants.W_OK).then(() => undefined, getErrorMessage);
}

async function isRestoredWithDatabase(directory: string, { data, databaseUrl }: HeadFileOptions): Promise<boolean> {
  return !databaseUrl && join(await realpath(directory), sep).startsWith(join(await realpath(data), sep));
}

/**
 * A record as one line of JSON, overwritten in place. A write reaches the kernel before it returns, and so survives
 * the process. The file is opened for each access, since other processes share it and a restore may replace it.
 */
class HeadFile implements HeadStorage {
  readonly location: string;
  /** The content last read or written, which need not be parsed again. */
  #cachedRecord: { readonly bytes: Uint8Array; readonly record: HeadRecord } | undefined;
  #isDirty = false;

  constructor(path: string) {
    this.location = path;
  }

  read(): HeadRecord | undefined {
    let bytes = this.#readBytes();
    if (this.#cachedRecord && equalBytes(bytes, this.#cachedRecord.bytes)) return this.#cachedRecord.record;
    // A read that overlaps another process's write can mix two records.
    for (let next = this.#readBytes(); !equalBytes(next, bytes); next = this.#readBytes()) bytes = next;
    if (bytes.length === 0) return undefined;
    this.#cachedRecord = { bytes, record: parseJson(bytes, recordSchema, this.location, "storage") };
    return this.#cachedRecord.record;
  }

  write(record: HeadRecord): void {
    const bytes = Buffer.from(`${JSON.stringify({ ...record, root: toHex(record.root) }).padEnd(RECORD_BYTES - 1)}\n`);
    this.#accessFile("write", constants.O_WRONLY | constants.O_CREAT, (descriptor) => {
      const byteCount = writeSync(descriptor, bytes, 0, bytes.length, 0);
      if (byteCount < bytes.length) throw new Error(`wrote ${byteCount} of ${bytes.length} bytes`);
    });
    this.#cachedRecord = { bytes, record };
    this.#isDirty = true;
  }

  async flush(): Promise<void> {
    if (!this.#isDirty) return;
    this.#isDirty = false;
    try {
      await syncPath(this.location, "r+");
      // The file may be new. Windows cannot sync a directory, and does not need to.
      if (process.platform !== "win32") await syncPath(dirname(this.location), "r");
    } catch (cause) {
      this.#isDirty = true;
      throw this.#createError("sync", cause);
    }
  }

  /** Returns the file's content, or an empty array if it does not exist. */
  #readBytes(): Uint8Array {
    const buffer = Buffer.allocUnsafe(RECORD_BYTES);
    try {
      const byteCount = this.#accessFile("read", constants.O_RDONLY, (descriptor) => readSync(descriptor, buffer));
      return buffer.subarray(0, byteCount);
    } catch (error) {
      if (["ENOENT", "ENOTDIR"].includes(getErrorCode((error as Error).cause) ?? "")) return new Uint8Array();
      throw error;
    }
  }

  #accessFile<Result>(action: string, flags: number, useDescriptor: (descriptor: number) => Result): Result {
    try {
      const descriptor = openSync(this.location, flags);
      try {
        return useDescriptor(descriptor);
      } finally {
        closeSync(descriptor);
      }
    } catch (cause) {
      throw this.#createError(action, cause);
    }
  }

  #createError(action: string, cause: unknown): BeforehandError {
    const message = `cannot ${action} the head file ${this.location}: ${getErrorCode(cause) ?? getErrorMessage(cause)}`;
    return new BeforehandError("storage", message, { cause, retryAfter: 1 });
  }
}

async function syncPath(path: string, flags: string): Promise<void> {
  await using file = await open(path, flags);
  await file.sync();
}
