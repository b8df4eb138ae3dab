import { lstatSync, readdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { matchBeforehandError } from "../../test/support/matchers.ts";
import { createTempDirectory } from "../../test/support/service.ts";
import { encodeUtf8 } from "../util/bytes.ts";
import { createFile, readFile, readFileIfPresent, replaceFile } from "./files.ts";

test("reading distinguishes a missing file, an oversized file and a directory", async () => {
  const directory = createTempDirectory();
  const path = join(directory, "file");
  expect(await readFileIfPresent(path, 4)).toBeUndefined();
  await expect(readFile(path, 4)).rejects.toEqual(matchBeforehandError("usage", "no such file"));
  writeFileSync(path, "four");
  expect(await readFile(path, 4)).toHaveLength(4);
  await expect(readFile(path, 3)).rejects.toEqual(matchBeforehandError("too-large"));
  for (const limit of [1, 2 ** 20])
    await expect(readFile(directory, limit)).rejects.toEqual(matchBeforehandError("usage", "directory"));
});

test("exactly one concurrent createFile call succeeds, and no temporary file remains", async () => {
  const directory = createTempDirectory();
  const created = await Promise.all([0, 1, 2].map((n) => createFile(join(directory, "file"), encodeUtf8(`${n}`))));
  expect(created.filter(Boolean)).toHaveLength(1);
  expect(readFileSync(join(directory, "file"), "utf8")).toBe(`${created.indexOf(true)}`);
  expect(readdirSync(directory)).toEqual(["file"]);
});

test("replacing keeps a file's mode and the link to it, and rejects a directory", async () => {
  const directory = createTempDirectory();
  const [path, link] = [join(directory, "file"), join(directory, "link")];
  writeFileSync(path, "old", { mode: 0o600 });
  symlinkSync(path, link);
  await replaceFile(link, encodeUtf8("new"), 0o644);
  expect([readFileSync(path, "utf8"), statSync(path).mode & 0o777]).toEqual(["new", 0o600]);
  expect(lstatSync(link).isSymbolicLink()).toBe(true);
  await expect(replaceFile(directory, encodeUtf8("new"))).rejects.toEqual(
    matchBeforehandError("usage", "not a regular file"),
  );
});
