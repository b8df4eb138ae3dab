import type { Transform } from "node:stream";
import { constants, createInflateRaw, createZstdDecompress } from "node:zlib";

/** ZIP compression methods (APPNOTE §4.4.5). */
export const [STORED, DEFLATE, ZSTD] = [0, 8, 93] as const;

const CHUNK_BYTES = 2 ** 17;
/** A window of 32 MiB, the largest that Inspect's own viewer decodes. */
const MAX_WINDOW_LOG = 25;

/**
 * Decompresses ZIP members one after another through a single zlib stream.
 * A log has a member for each sample, and a stream for each would retain 100 MB of garbage between collections.
 */
export class Decompressor implements Disposable {
  readonly #stream: Transform & { reset?(): void };
  #onData: (chunk: Buffer) => void = () => {};
  #onError: (error: Error) => void = () => {};

  constructor(method: typeof DEFLATE | typeof ZSTD) {
    this.#stream =
      method === DEFLATE
        ? createInflateRaw({ chunkSize: CHUNK_BYTES })
        : createZstdDecompress({ chunkSize: CHUNK_BYTES, params: { [constants.ZSTD_d_windowLogMax]: MAX_WINDOW_LOG } });
    this.#stream.on("error", (error) => this.#onError(error));
    this.#stream.on("data", (chunk: Buffer) => {
      try {
        this.#onData(chunk);
        // Frees a chunk that owns its whole buffer now. The collector would wait for 64 MB of them.
        if (chunk.length === chunk.buffer.byteLength) (chunk.buffer as ArrayBuffer).transfer(0);
      } catch (error) {
        this.#onError(error as Error);
        this.#stream.destroy();
      }
    });
  }

  /**
   * Resolves once `onData` has received all output of `block`, in chunks that are valid only during the call.
   * Rejects if the data is invalid or `onData` throws.
   */
  write(block: Buffer, onData: (chunk: Buffer) => void): Promise<void> {
    return new Promise((resolve, reject) => {
      [this.#onData, this.#onError] = [onData, reject];
      this.#stream.write(block, (error) => (error ? reject(error) : resolve()));
    });
  }

  /** Call between members. */
  reset(): void {
    this.#stream.reset?.();
  }

  [Symbol.dispose](): void {
    this.#stream.destroy();
  }
}
