import { joinBytes } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { Span } from "../merkle/spans.ts";

// C2SP tlog-tiles. A hash at level L is the root over 256^L leaves, and a tile is up to 256 adjacent hashes at one level.

export const TILE_WIDTH = 256;

export interface Tile {
  readonly level: number | "entries";
  readonly index: number;
  readonly width: number;
}

/** `tile/0/x001/234.p/7` is the first 7 hashes of tile 1234 at level 0. */
export function formatTilePath({ level, index, width }: Tile): string {
  const digits = `${index}`.padStart(3 * Math.ceil(`${index}`.length / 3), "0");
  return `tile/${level}/${digits.replace(/\d{3}(?=\d)/g, "x$&/")}${width < TILE_WIDTH ? `.p/${width}` : ""}`;
}

/** Parses a tile path. Returns `undefined` unless `path` is in canonical form. */
export function parseTilePath(path: string): Tile | undefined {
  const [, level, index, width = TILE_WIDTH] =
    /^tile\/(entries|\d)\/((?:x\d{3}\/){0,4}\d{3})(?:\.p\/([1-9]\d{0,2}))?$/.exec(path) ?? [];
  if (!level || !index) return undefined;
  const tile: Tile = {
    level: level === "entries" ? level : Number(level),
    index: Number(index.replace(/\D/g, "")),
    width: Number(width),
  };
  return formatTilePath(tile) === path ? tile : undefined;
}

/** The leaves under each of a tile's hashes. */
export function getTileSpans({ level, index, width }: Tile): Span[] {
  return Array.from({ length: width }, (_, i) => {
    const start = (index * TILE_WIDTH + i) * getLeavesPerHash(level);
    return { start, end: start + getLeavesPerHash(level) };
  });
}

/** Returns the tile with the width that it has in a log of `size` entries. */
export function getTile(level: Tile["level"], index: number, size: number): Tile {
  const hashes = Math.floor(size / getLeavesPerHash(level));
  return { level, index, width: Math.max(0, Math.min(TILE_WIDTH, hashes - index * TILE_WIDTH)) };
}

export function getLeavesPerHash(level: Tile["level"]): number {
  return level === "entries" ? 1 : TILE_WIDTH ** level;
}

/** Each entry follows its length, a big-endian uint16. */
export function encodeEntries(entries: readonly Uint8Array[]): Uint8Array {
  return joinBytes(entries.flatMap((entry) => [Uint8Array.of(entry.length >> 8, entry.length), entry]));
}

export function decodeEntries(bytes: Uint8Array): Uint8Array[] {
  const entries: Uint8Array[] = [];
  for (let offset = 0; offset < bytes.length;) {
    const end = offset + 2 + 256 * (bytes[offset] as number) + (bytes[offset + 1] ?? 0);
    if (end > bytes.length) throw new BeforehandError("malformed", "a tile of entries ends inside an entry");
    entries.push(bytes.subarray(offset + 2, end));
    offset = end;
  }
  return entries;
}
