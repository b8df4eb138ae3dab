import { randomUUID } from "node:crypto";
import { type FileHandle, link, mkdir, open, readdir, realpath, rename, rm, stat } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { getSystemErrorMap } from "node:util";
import envPaths from "env-paths";
import { encodeUtf8, readAtMost } from "../util/bytes.ts";
import { BeforehandError, getErrorMessage } from "../util/errors.ts";
import { escapeControlCharacters } from "../util/text.ts";
import { getOriginalError } from "./disposal.ts";

export const PRIVATE_FILE_MODE = 0o600;
export const PRIVATE_DIRECTORY_MODE = 0o700;

/** Reads a file or pipe of at most `limit` bytes. Returns `undefined` if it does not exist. */
export async function readFileIfPresent(path: string, limit: number): Promise<Uint8Array | undefined> {
  try {
    await using file = await open(path);
    const bytes = await readUpToLimit(file, limit);
    if (!bytes)
      throw new BeforehandError(
        "too-large",
        `${escapeControlCharacters(path)} is larger than the limit of ${limit} bytes`,
      );
    return bytes;
  } catch (error) {
    if (getErrorCode(error) === "ENOENT") return undefined;
    throw translateSystemError(error, "read", path);
  }
}

export async function readFile(path: string, limit: number): Promise<Uint8Array> {
  const bytes = await readFileIfPresent(path, limit);
  if (!bytes) throw new BeforehandError("usage", `cannot read ${escapeControlCharacters(path)}: no such file`);
  return bytes;
}

/**
 * Replaces a file atomically and durably. Follows a symbolic link and keeps the mode; `newMode` applies to a new file.
 */
export async function replaceFile(path: string, bytes: Uint8Array, newMode?: number): Promise<void> {
  const target = await realpath(path).catch(() => path);
  const existing = await stat(target).catch(() => undefined);
  if (existing && !existing.isFile())
    throw new BeforehandError("usage", `cannot write ${escapeControlCharacters(path)}: it is not a regular file`);
  await writeAtomically(target, bytes, existing ? existing.mode & 0o777 : newMode, rename);
}

/** Creates a file atomically and durably. Returns `false`, and writes nothing, if `path` exists. */
export async function createFile(path: string, bytes: Uint8Array, mode?: number): Promise<boolean> {
  try {
    await writeAtomically(path, bytes, mode, link);
    return true;
  } catch (error) {
    if (getErrorCode((error as Error).cause) === "EEXIST") return false;
    throw error;
  }
}

export async function createDirectory(path: string, mode?: number): Promise<void> {
  try {
    const outermost = await mkdir(resolve(path), { recursive: true, mode });
    if (outermost === undefined) return;
    for (let created = resolve(path); created.length >= outermost.length; created = dirname(created))
      await syncDirectory(dirname(created));
  } catch (error) {
    throw translateSystemError(error, "create the directory", path);
  }
}

/** Creates an owner-only directory. A new one gets a `.gitignore`, since the default paths may be inside a checkout. */
export async function createPrivateDirectory(path: string): Promise<void> {
  const isNew = !(await pathExists(path));
  await createDirectory(path, PRIVATE_DIRECTORY_MODE);
  if (isNew) await createFile(join(path, ".gitignore"), encodeUtf8("*\n"));
}

/** Returns the sorted entry names of a directory, or an empty array if it does not exist. */
export async function listDirectory(path: string): Promise<string[]> {
  try {
    return (await readdir(path)).sort();
  } catch (error) {
    if (getErrorCode(error) === "ENOENT") return [];
    throw translateSystemError(error, "read", path);
  }
}

export async function pathExists(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined)) !== undefined;
}

export async function isFile(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.isFile() === true;
}

export async function isDirectory(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.isDirectory() === true;
}

/** Runs `read`, and turns any failure into a "usage" error that names the path and the cause. */
export async function wrapReadErrors<Result>(path: string, read: () => Promise<Result>): Promise<Result> {
  try {
    return await read();
  } catch (cause) {
    const failedPath = (cause as NodeJS.ErrnoException).path ?? path;
    throw new BeforehandError(
      "usage",
      escapeControlCharacters(`cannot read ${failedPath}: ${describeSystemError(cause) ?? getErrorMessage(cause)}`),
      {
        cause,
      },
    );
  }
}

export function getErrorCode(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

async function writeAtomically(
  path: string,
  bytes: Uint8Array,
  mode: number | undefined,
  publish: typeof rename,
): Promise<void> {
  const temporaryPath = join(dirname(path), `.${randomUUID()}.tmp`);
  try {
    {
      await using file = await open(temporaryPath, "wx", mode);
      if (mode !== undefined) await file.chmod(mode); // `open` applies the umask.
      await file.writeFile(bytes);
      await file.sync();
    }
    await publish(temporaryPath, path);
    await syncDirectory(dirname(path));
  } catch (error) {
    throw translateSystemError(error, "write", path);
  } finally {
    await rm(temporaryPath, { force: true }).catch(() => undefined);
  }
}

/** A new directory entry is durable only once its directory is synced. Windows neither supports nor needs this. */
async function syncDirectory(path: string): Promise<void> {
  if (process.platform === "win32") return;
  await using directory = await open(path);
  await directory.sync();
}

async function readUpToLimit(file: FileHandle, limit: number): Promise<Uint8Array | undefined> {
  const status = await file.stat();
  if (!status.isFile()) return readAtMost(file.createReadStream({ autoClose: false }), limit);
  return status.size > limit ? undefined : file.readFile();
}

function translateSystemError(thrown: unknown, action: string, path: string): unknown {
  const error = getOriginalError(thrown);
  const reason = describeSystemError(error);
  if (!reason) return error;
  return new BeforehandError(
    action === "read" ? "usage" : "storage",
    `cannot ${action} ${escapeControlCharacters(path)}: ${reason}`,
    {
      cause: error,
    },
  );
}

/**
 * Returns a system error's description, such as "permission denied". zlib errors have an unrelated errno and no
 * syscall.
 */
function describeSystemError(error: unknown): string | undefined {
  const { errno = 0, syscall } = error as NodeJS.ErrnoException;
  return syscall && getSystemErrorMap().get(errno)?.[1];
}

/** Returns the per-user directory that contains the default key, the trust file and backups of sealed manifests. */
export function getHomeDirectory(): string {
  return process.env.BEFOREHAND_HOME || envPaths("beforehand", { suffix: "" }).config;
}
