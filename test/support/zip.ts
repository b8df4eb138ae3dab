import { crc32, deflateRawSync, zstdCompressSync } from "node:zlib";

/** Encodes `values` as little-endian fields. Each is [width in bytes, value]. */
function packFields(...values) {
  return Buffer.concat(
    values.map(([width, value]) => {
      const bytes = Buffer.alloc(Math.max(width, 8));
      bytes.writeBigUInt64LE(BigInt(value));
      return bytes.subarray(0, width);
    }),
  );
}

/** Returns a ZIP64 archive, the format of large logs. The samples written by Inspect cover plain ZIP. */
export function createZip(members) {
  const [body, directory] = [[], []];
  let offset = 0;
  for (const { name, method, packed, content, size = content.length } of members) {
    const commonFields = packFields(
      [4, 45],
      [2, method],
      [4, 0],
      [4, crc32(content)],
      [4, packed.length],
      [4, size],
      [2, name.length],
    );
    const localRecord = Buffer.concat([
      packFields([4, 0x04034b50]),
      commonFields,
      packFields([2, 0]),
      Buffer.from(name),
      packed,
    ]);
    directory.push(packFields([4, 0x02014b50], [2, 45]), commonFields, packFields([2, 12], [10, 0], [4, 0xffffffff]));
    directory.push(Buffer.from(name), packFields([2, 1], [2, 8], [8, offset]));
    body.push(localRecord);
    offset += localRecord.length;
  }
  const centralDirectory = Buffer.concat(directory);
  return Buffer.concat([
    ...body,
    centralDirectory,
    packFields(
      [4, 0x06064b50],
      [8, 44],
      [12, 0],
      [8, members.length],
      [8, members.length],
      [8, centralDirectory.length],
      [8, offset],
    ),
    packFields([4, 0x07064b50], [4, 0], [8, offset + centralDirectory.length], [4, 1]),
    packFields([4, 0x06054b50], [4, 0], [4, 0xffffffff], [4, 0xffffffff], [4, 0xffffffff], [2, 0]),
  ]);
}

/** Returns a Zstandard frame that contains `blocks` as raw blocks (RFC 8878 §3.1.1). */
export function createZstdFrame(blocks, windowLog = 21) {
  const header = packFields([4, 0xfd2fb528], [1, 0], [1, (windowLog - 10) << 3]);
  const framed = blocks.flatMap((block, index) => [
    packFields([3, block.length * 8 + Number(index === blocks.length - 1)]),
    block,
  ]);
  return Buffer.concat([header, ...framed]);
}

const COMPRESSORS = { 0: (content) => content, 8: deflateRawSync, 93: zstdCompressSync };

/** Returns a member for `createZip`, compressed with ZIP method 0 (stored), 8 (deflate) or 93 (zstd). */
export function createZipMember(name, text, method = 93) {
  const content = Buffer.from(text);
  return { name, method, packed: COMPRESSORS[method](content), content };
}
