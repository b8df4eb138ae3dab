import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { createEvalArchive, createInspectLog, writeAndReadResults } from "../../../test/support/result-files.ts";
import { createZip, createZipMember, createZstdFrame } from "../../../test/support/zip.ts";

const startedAt = new Date("2027-01-04T10:00:00Z");
const log = createInspectLog({ startedAt });
const HEADER_TEXT = JSON.stringify({ ...log, samples: undefined });
const header = createZipMember("header.json", HEADER_TEXT, 8);
const startMember = createZipMember(
  "_journal/start.json",
  JSON.stringify({ eval: { ...log.eval, created: startedAt } }),
);
const rows = log.samples.map((row) => createZipMember(`samples/${row.id}_epoch_1.json`, JSON.stringify(row)));

/** Returns a header member that spans several blocks and output chunks. */
const createLargeHeader = (method) => createZipMember("header.json", HEADER_TEXT.padStart(3 * 2 ** 20), method);

function splitIntoFrames(member) {
  const frames = [member.content.subarray(0, 50), member.content.subarray(50)];
  return { ...member, method: 93, packed: Buffer.concat(frames.map((frame) => createZipMember("", frame).packed)) };
}

describe("an .eval log", () => {
  const journalMembers = Array.from({ length: 20_000 }, (_, index) => ({
    ...startMember,
    name: `_journal/${index}.json`,
  }));

  test.each([
    ["deflated", [header]],
    ["stored", [createZipMember("header.json", HEADER_TEXT, 0)]],
    ["in several zstd frames", [splitIntoFrames(header)]],
    ["large and stored", [createLargeHeader(0)]],
    ["large and deflated", [createLargeHeader(8)]],
    ["large and in several zstd frames", [splitIntoFrames(createLargeHeader(0))]],
    ["with a replaced header and a replaced row", [createZipMember("header.json", "{}"), header, rows[0]]],
    ["with a directory larger than the read buffer", [...journalMembers, header]],
  ])("%s is read", async (_, members) => {
    expect(await writeAndReadResults(createZip([...rows, ...members]))).toMatchObject({
      value: 0.75,
      recomputedFrom: "4 rows",
    });
  });

  test("without a header is unfinished", async () => {
    const unfinished = { value: undefined, incomplete: { code: "unfinished-run" } };
    expect(await writeAndReadResults(createZip([startMember]))).toMatchObject({ ...unfinished, startedAt });
    expect(await writeAndReadResults(createZip([]))).toMatchObject(unfinished);
  });

  const hugeWindow = { ...header, method: 93, packed: createZstdFrame([header.content], 30) };

  test.each([
    ["a decompression bomb", { ...header, size: 2 ** 31 }, "over the limit"],
    ["deflate over its stated size", { ...header, size: 10 }, "larger than 10 bytes"],
    ["zstd over its stated size", { ...splitIntoFrames(header), size: 10 }, "larger than 10 bytes"],
    ["a large member over its stated size", { ...createLargeHeader(93), size: 2 ** 21 }, "larger than 2097152 bytes"],
    ["a huge zstd window", hugeWindow, "too much memory"],
    ["a wrong checksum", { ...header, content: Buffer.from(HEADER_TEXT.toUpperCase()) }, "CRC-32"],
    ["an unknown method", { ...header, method: 12 }, "method 12"],
  ])("with %s is rejected", async (_, member, cause) => {
    await expect(writeAndReadResults(createZip([member]))).rejects.toMatchObject({
      code: "usage",
      message: expect.stringContaining(cause),
    });
  });

  test.each([8, 93])("never returns another value when damaged (method %i)", async (method) => {
    const archive = createEvalArchive(log, method);
    const offsets = fc.nat(archive.length - 1);
    const changed = fc
      .tuple(offsets, fc.nat(255))
      .map(([offset, byte]) => Buffer.from(archive).fill(byte, offset, offset + 1));
    const truncated = offsets.map((length) => archive.subarray(0, length));
    await fc.assert(
      fc.asyncProperty(fc.oneof({ arbitrary: changed, weight: 4 }, truncated), async (damaged) => {
        const result = await writeAndReadResults(damaged).then(
          ({ value }) => value,
          ({ code }) => code,
        );
        expect([0.75, undefined, "usage"]).toContain(result);
      }),
      { numRuns: 200 },
    );
  });
});
