import { readdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";
import { describeConformance } from "../../../test/support/conformance.ts";
import { createTestSigner } from "../../../test/support/statements.ts";
import { parseCheckpoint } from "./checkpoint.ts";
import { cosign, verifyCosignatures } from "./cosignature.ts";
import { createNoteKey, encodeNote, parseNote, parseVkey, signNote, verifyNote } from "./note.ts";
import { formatTilePath, parseTilePath } from "./tile.ts";
import { TileReader } from "./tile-reader.ts";

describeConformance("C2SP data", (resolvePath) => {
  const getVectorPath = (name) => resolvePath("vectors/scitt/tlog", name);
  const readText = (name) => readFileSync(getVectorPath(name), "utf8");

  test("the specification's note verifies, and round-trips", async () => {
    const [note, key] = [readText("signed-note-example.txt"), parseVkey(readText("signed-note-example.vkey"), "log")];
    expect(encodeNote(await verifyNote(parseNote(note), [key]))).toBe(note);
    await expect(verifyNote(parseNote(`x${note}`), [key])).rejects.toMatchObject({ code: "bad-signature" });
  });

  test("Tessera's log verifies at every checkpoint", async () => {
    const names = readdirSync(getVectorPath(".")).filter((name) => name.startsWith("checkpoint."));
    expect(names).toHaveLength(12);
    for (const name of names) {
      const note = await verifyNote(parseNote(readText(name)), [parseVkey(readText("log.vkey"), "log")]);
      const reader = await TileReader.open(parseCheckpoint(note.text), (tile) => readFile(getVectorPath(tile)));
      let entryCount = 0;
      for await (const _ of reader.entries()) entryCount++;
      expect(`checkpoint.${entryCount}`).toBe(name);
    }
  });
});

test.each([
  ["tile/0/005", { level: 0, index: 5, width: 256 }],
  ["tile/1/x001/000.p/1", { level: 1, index: 1000, width: 1 }],
  ["tile/entries/x001/x234/067.p/255", { level: "entries", index: 1234067, width: 255 }],
])("%s is the path of its tile", (path, tile) => {
  expect([formatTilePath(tile), parseTilePath(path)]).toEqual([path, tile]);
});

test.each(["0/5", "00/005", "0/x000/005", "0/001/000", "0/000.p/0", "0/000.p/01", "0/000.p/256", "0/000/"])(
  "tile/%s is not a valid tile path",
  (path) => expect(parseTilePath(`tile/${path}`)).toBeUndefined(),
);

test("a note needs a known signer, and ignores the others", async () => {
  const [knownSigner, unknownSigner] = [await createTestSigner(), await createTestSigner()];
  const [knownNote, unknownNote] = [
    await signNote("a\n\nb\n", "log", knownSigner),
    await signNote("a\n\nb\n", "log", unknownSigner),
  ];
  const keys = [parseVkey(createNoteKey("log", "log", knownSigner.publicKey).vkey, "log")];
  const combinedNote = encodeNote({
    ...knownNote,
    signatures: [...Array(16).fill(unknownNote.signatures[0]), ...knownNote.signatures],
  });
  expect(encodeNote(await verifyNote(parseNote(combinedNote), keys))).toBe(encodeNote(knownNote));
  await expect(verifyNote(unknownNote, keys)).rejects.toMatchObject({ code: "untrusted" });
  for (const invalidNote of [
    combinedNote.trimEnd(),
    combinedNote.replace("a", "\t"),
    combinedNote.replace("—", "-"),
    "a\n",
  ]) {
    expect(() => parseNote(invalidNote)).toThrow("the signed note");
  }
});

test("a cosignature is a big-endian time, and a signature over that time and the checkpoint", async () => {
  const signer = await createTestSigner();
  const key = createNoteKey("witness", "witness", signer.publicKey);
  const signature = await cosign("text\n", 0x01020304, key, signer);
  const expected = await signer.sign(Buffer.from("cosignature/v1\ntime 16909060\ntext\n"));
  expect([...signature.bytes]).toEqual([0, 0, 0, 0, 1, 2, 3, 4, ...expected]);
  signature.bytes[7]--;
  await expect(verifyCosignatures({ text: "text\n", signatures: [signature] }, key)).rejects.toThrow("is invalid");
  expect(() => parseVkey(key.vkey, "log")).toThrow("its type is 4");
  expect(() => parseVkey(`x${key.vkey}`, "witness")).toThrow("its id does not match");
});
