import { type FileHandle, open } from "node:fs/promises";
import { crc32 } from "node:zlib";
import yauzl, { type Entry, type ZipFile } from "yauzl";
import { getErrorMessage } from "../../../src/util/errors.ts";
import { DEFLATE, Decompressor, STORED, ZSTD } from "./decompressor.ts";

const BLOCK_BYTES = 2 ** 20;
/** Against decompression bombs: the members that are read may total 1 GiB plus 1000 times the size of the archive. */
const [BASE_OUTPUT_BYTES, MAX_COMPRESSION_RATIO] = [2 ** 30, 1000];
const NAME_FILTER_SLOTS = 2 ** 22;

/** Receives one member's content, and must not keep a chunk. `end` is called only if the checksum is correct. */
export interface MemberSink {
  write(chunk: Buffer): void;
  end(): void;
}

/** Returns a sink factory for each member to read, and undefined for each to skip. */
type MemberSelector = (name: string) => (() => MemberSink) | undefined;

interface Archive {
  readonly zip: ZipFile;
  readonly reader: BufferedReader;
}

/** Streams the selected members of a ZIP archive, in directory order. */
export async function readZipMembers(path: string, selectMember: MemberSelector): Promise<void> {
  await using file = await open(path);
  using deflate = new Decompressor(DEFLATE);
  using zstd = new Decompressor(ZSTD);
  const lastIndexes = await scanDirectory(file, selectMember);
  const archive = await openArchive(file);

  let index = -1;
  for await (const entry of (await openArchive(file)).zip.eachEntry()) {
    const name = entry.fileNameRaw.toString();
    const createSink = selectMember(name);
    index++;
    // A writer replaces a member by appending another of the same name, so the last one counts.
    if (!createSink || (lastIndexes.get(name) ?? index) !== index) continue;
    try {
      const method = entry.compressionMethod;
      const decompressor = { [DEFLATE]: deflate, [ZSTD]: zstd }[method];
      if (!decompressor && method !== STORED) throw new Error(`compression method ${method} is not supported`);
      await readMember(archive, entry, decompressor, createSink());
    } catch (cause) {
      throw new Error(`${name}: ${getErrorMessage(cause)}`, { cause });
    }
  }
}

/** Each result has its own buffer, so that the directory and the members can be read alternately. */
async function openArchive(file: FileHandle): Promise<Archive> {
  const reader = new BufferedReader(file);
  const options = { autoClose: false, decodeStrings: false };
  return { zip: await yauzl.fromRandomAccessReaderPromise(reader, (await file.stat()).size, options), reader };
}

/**
 * Enforces the output limit, and returns the last directory index of each selected name that may occur twice.
 * A log can have a million members, so a name is stored only if an earlier one had the same hash slot.
 */
async function scanDirectory(file: FileHandle, selectMember: MemberSelector): Promise<Map<string, number>> {
  const { zip } = await openArchive(file);
  const maxOutputBytes = BASE_OUTPUT_BYTES + MAX_COMPRESSION_RATIO * zip.fileSize;
  const usedSlots = new Uint8Array(NAME_FILTER_SLOTS);
  const lastIndexes = new Map<string, number>();
  let [index, outputBytes] = [-1, 0];
  for await (const entry of zip.eachEntry()) {
    const name = entry.fileNameRaw.toString();
    index++;
    if (!selectMember(name)) continue;
    outputBytes += Math.max(entry.uncompressedSize, entry.compressedSize);
    if (outputBytes > maxOutputBytes) {
      throw new Error(`its members are over the limit of ${maxOutputBytes} bytes for an archive of its size`);
    }
    const slot = crc32(name) % NAME_FILTER_SLOTS;
    if (usedSlots[slot]) lastIndexes.set(name, index);
    usedSlots[slot] = 1;
  }
  return lastIndexes;
}

async function readMember(
  { zip, reader }: Archive,
  entry: Entry,
  decompressor: Decompressor | undefined,
  sink: MemberSink,
): Promise<void> {
  const { compressedSize, uncompressedSize } = entry;
  let [byteCount, checksum] = [0, 0];
  const onData = (chunk: Buffer): void => {
    byteCount += chunk.length;
    if (byteCount > uncompressedSize) throw new Error(`it is larger than ${uncompressedSize} bytes, its stated size`);
    checksum = crc32(chunk, checksum);
    sink.write(chunk);
  };

  const { fileDataStart } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
  for (let offset = 0; offset < compressedSize; offset += BLOCK_BYTES) {
    const block = await reader.readRange(fileDataStart + offset, Math.min(BLOCK_BYTES, compressedSize - offset));
    if (decompressor) await decompressor.write(block, onData);
    else onData(block);
  }
  decompressor?.reset();
  if (checksum !== entry.crc32) throw new Error(`its CRC-32 is ${checksum}, expected ${entry.crc32}`);
  sink.end();
}

/** Serves yauzl's small sequential reads, two for each member, from one block in memory. */
class BufferedReader extends yauzl.RandomAccessReader {
  readonly #file: FileHandle;
  readonly #block: Buffer = Buffer.allocUnsafe(BLOCK_BYTES);
  #start: number = 0;
  #end: number = 0;

  constructor(file: FileHandle) {
    super();
    this.#file = file;
  }

  /** `length` is at most BLOCK_BYTES. The result is valid until the next read. */
  async readRange(position: number, length: number): Promise<Buffer> {
    if (position < this.#start || position + length > this.#end) {
      const { bytesRead } = await this.#file.read(this.#block, 0, BLOCK_BYTES, position);
      [this.#start, this.#end] = [position, position + bytesRead];
      if (bytesRead < length) throw new Error("the archive is truncated");
    }
    return this.#block.subarray(position - this.#start, position - this.#start + length);
  }

  override read(
    target: Buffer,
    offset: number,
    length: number,
    position: number,
    callback: (error: Error | null) => void,
  ): void {
    this.readRange(position, length).then((bytes) => {
      target.set(bytes, offset);
      callback(null);
    }, callback);
  }
}
