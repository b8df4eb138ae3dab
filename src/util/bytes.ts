import { base64urlnopad, hex } from "@scure/base";

export const toHex: (bytes: Uint8Array) => string = hex.encode;
export const fromHex: (text: string) => Uint8Array = hex.decode;
export const toBase64Url: (bytes: Uint8Array) => string = base64urlnopad.encode;
export const fromBase64Url: (text: string) => Uint8Array = base64urlnopad.decode;

const encoder = new TextEncoder();

export function encodeUtf8(text: string): Uint8Array {
  if (3 * text.length > MAX_SLAB_ALLOCATION_BYTES) return encoder.encode(text);
  return writeToSlab((destination) => encoder.encodeInto(text, destination).written);
}

/** Not constant-time: for public values only. */
export function equalBytes(a: Uint8Array, b: Uint8Array): boolean {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

// Allocating and collecting an ArrayBuffer costs more than a hash, so small results are views of a shared slab, like
// Node's pooled Buffers. Copy a long-lived value, or it retains its whole slab.
const SLAB_BYTES = 16 * 1024;
const MAX_SLAB_ALLOCATION_BYTES = SLAB_BYTES / 4;
let slab = new Uint8Array(0);
let slabOffset = 0;

function getSlabWithCapacity(): Uint8Array {
  if (slab.length - slabOffset < MAX_SLAB_ALLOCATION_BYTES) [slab, slabOffset] = [new Uint8Array(SLAB_BYTES), 0];
  return slab;
}

function allocate(length: number): Uint8Array {
  if (length > MAX_SLAB_ALLOCATION_BYTES) return new Uint8Array(length);
  const bytes = getSlabWithCapacity().subarray(slabOffset, slabOffset + length);
  slabOffset += length;
  return bytes;
}

export function allocateZeroed(length: number): Uint8Array {
  return allocate(length).fill(0);
}

/** Encodes each byte as one character. As a `Map` key this is much faster than hex, which is built by concatenation. */
export function toBinaryString(bytes: Uint8Array): string {
  return String.fromCharCode.apply(null, bytes as unknown as number[]);
}

/**
 * Calls `write` with 4 KiB of the slab, and returns the number of leading bytes that it reports, as a view. `write`
 * must not allocate from the slab.
 */
export function writeToSlab(write: (destination: Uint8Array) => number): Uint8Array {
  return allocate(write(getSlabWithCapacity().subarray(slabOffset, slabOffset + MAX_SLAB_ALLOCATION_BYTES)));
}

export function joinBytes(parts: readonly Uint8Array[]): Uint8Array {
  const joined = allocate(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    joined.set(part, offset);
    offset += part.length;
  }
  return joined;
}

/** Reads `stream` to its end. Returns `undefined` as soon as it exceeds `limit` bytes. */
export async function readAtMost(
  stream: AsyncIterable<Uint8Array> | null,
  limit: number,
): Promise<Uint8Array | undefined> {
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of stream ?? []) {
    length += chunk.length;
    if (length > limit) return undefined;
    chunks.push(chunk);
  }
  return joinBytes(chunks);
}
