import { createHash, type Hash } from "node:crypto";
import { readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { open, stat } from "node:fs/promises";
import { setImmediate } from "node:timers/promises";
import { wrapReadErrors } from "../../../src/platform/files.ts";

const CHUNK_BYTES = 2 ** 20;
/** Metadata of Git, Hugging Face and macOS Finder, which differs between two copies of the same data. */
const IGNORED_METADATA = /\/(\.git|\.cache\/huggingface|\.DS_Store)$/;

/** Small files are read synchronously, which is faster than the thread pool. The event loop runs at this interval. */
const BLOCKING_MS = 10;

type OnProgress = (doneBytes: number, totalBytes: number) => void;

/** `name` is the path as `find .` prints it. Both are bytes, since a file's name need not be UTF-8. */
interface FileLocation {
  path: Buffer;
  name: Buffer;
}

interface DatasetFile extends FileLocation {
  size: number;
}

/**
 * Returns the SHA-256 of the file at `path`, in lowercase hex. For a directory it is the SHA-256 of the `sha256sum -z`
 * output for its files, sorted bytewise by name. `onProgress` receives byte counts; for a pipe, `totalBytes` equals
 * `doneBytes`. Throws `usage` if `path` is unreadable or an empty directory.
 */
export function hashDataset(path: string, onProgress?: OnProgress): Promise<string> {
  return wrapReadErrors(path, async () => {
    const root = await stat(path);
    if (!root.isDirectory()) return createFileHasher(root.size, onProgress)(path);

    const files: DatasetFile[] = [];
    for await (const file of yieldPeriodically(walkFiles({ path: Buffer.from(path), name: Buffer.from(".") }, [])))
      files.push(file);
    if (files.length === 0) throw new Error("the directory contains no files");
    const totalBytes = files.reduce((total, file) => total + file.size, 0);
    const hashFile = createFileHasher(totalBytes, onProgress);
    const listing: Hash = createHash("sha256");
    for await (const file of yieldPeriodically(files.sort((a, b) => Buffer.compare(a.name, b.name)))) {
      listing
        .update(`${await hashFile(file.path, file.size)}  `)
        .update(file.name)
        .update("\0");
    }
    return listing.digest("hex");
  });
}

/** Returns a function that hashes files sequentially, with one shared buffer and one progress count. */
function createFileHasher(
  totalBytes: number,
  onProgress?: OnProgress,
): (path: string | Buffer, size?: number) => Promise<string> {
  const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
  let doneBytes = 0;
  return async (path, size = Number.POSITIVE_INFINITY) => {
    const hash: Hash = createHash("sha256");
    for await (const bytes of size < CHUNK_BYTES / 4 ? [readFileSync(path)] : readChunks(path, chunk)) {
      hash.update(bytes);
      doneBytes += bytes.length;
      onProgress?.(doneBytes, Math.max(doneBytes, totalBytes));
    }
    return hash.digest("hex");
  };
}

async function* readChunks(path: string | Buffer, chunk: Buffer): AsyncGenerator<Buffer> {
  const file = await open(path);
  try {
    while (true) {
      const { bytesRead } = await file.read(chunk, 0, chunk.length, null);
      if (bytesRead === 0) return;
      yield chunk.subarray(0, bytesRead);
    }
  } finally {
    await file.close();
  }
}

/** Yields `items`, and lets the event loop run every `BLOCKING_MS`. */
async function* yieldPeriodically<T>(items: Iterable<T>): AsyncGenerator<T> {
  let lastYieldMs = performance.now();
  for (const item of items) {
    yield item;
    if (performance.now() - lastYieldMs < BLOCKING_MS) continue;
    await setImmediate();
    lastYieldMs = performance.now();
  }
}

/**
 * Follows symbolic links, because dataset caches consist of them. Rejects what `find` would omit (a dangling link, a
 * cycle, a pipe), so that only `IGNORED_METADATA` is left unhashed.
 */
function* walkFiles(directory: FileLocation, ancestors: readonly string[]): Generator<DatasetFile> {
  const realPath = realpathSync.native(directory.path, "latin1");
  if (ancestors.includes(realPath)) throw new Error(`${directory.name} links to a directory that contains it`);

  for (const entry of readdirSync(directory.path, "buffer")) {
    const location: FileLocation = { path: joinPath(directory.path, entry), name: joinPath(directory.name, entry) };
    if (IGNORED_METADATA.test(location.name.toString())) continue;
    const target = statSync(location.path);
    if (target.isDirectory()) yield* walkFiles(location, [...ancestors, realPath]);
    else if (target.isFile()) yield { ...location, size: target.size };
    else throw new Error(`${location.name} is neither a file nor a directory`);
  }
}

function joinPath(directory: Buffer, name: Buffer): Buffer {
  return Buffer.concat([directory, Buffer.from("/"), name]);
}
