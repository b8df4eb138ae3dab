import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdir, mkdtemp, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, test } from "vitest";
import { hashDataset } from "./dataset.ts";

const computeSha256 = (data: string | Buffer): string => createHash("sha256").update(data).digest("hex");

let directory: string;
const resolvePath = (name: string): string => join(directory, name);
beforeEach(async () => {
  directory = await mkdtemp(join(tmpdir(), "dataset-"));
});
afterEach(() => rm(directory, { recursive: true }));

describe("a file", () => {
  test.each([0, 5, 3 * 2 ** 20 + 1])("of %i bytes is hashed without normalization", async (size) => {
    const bytes = Buffer.alloc(size, "\uFEFFa\r\n");
    await writeFile(resolvePath("data"), bytes);
    expect(await hashDataset(resolvePath("data"))).toBe(computeSha256(bytes));
  });

  test("may be a pipe", async () => {
    execFileSync("mkfifo", [resolvePath("pipe")]);
    const progress: number[][] = [];
    const [hash] = await Promise.all([
      hashDataset(resolvePath("pipe"), (...step) => progress.push(step)),
      writeFile(resolvePath("pipe"), "abc"),
    ]);
    expect([hash, progress]).toEqual([computeSha256("abc"), [[3, 3]]]);
  });

  test("that is missing is rejected with its path", async () => {
    const message = `cannot read ${resolvePath("absent")}: no such file or directory`;
    await expect(hashDataset(resolvePath("absent"))).rejects.toMatchObject({ code: "usage", message });
  });
});

describe("a directory", () => {
  test("is the hash of its listing, with progress over all its files", async () => {
    await writeFile(resolvePath("b"), "22");
    await writeFile(resolvePath("a"), "1");
    const progress: number[][] = [];
    const hash = await hashDataset(`${directory}/`, (...step) => progress.push(step));
    expect(hash).toBe(computeSha256(`${computeSha256("1")}  ./a\0${computeSha256("22")}  ./b\0`));
    expect(progress.join(" ")).toBe("1,3 3,3");
  });

  // Only Linux guarantees GNU coreutils and allows file names that are not UTF-8.
  test.runIf(process.platform === "linux")("returns what the documented pipeline prints", async () => {
    for (const name of ["a", "empty", ".git", "a/.cache", "a/.cache/huggingface"]) await mkdir(resolvePath(name));
    for (const name of [".git/HEAD", "a/.cache/huggingface/etag", "a/.cache/data", ".DS_Store"])
      await writeFile(resolvePath(name), name);
    const names = ["a/z", "a.b", "a-b", "B", ".hidden", "-n", "two words", "new\nline", "back\\slash", "\uFF5E", "😀"];
    for (const name of names) await writeFile(resolvePath(name), name);
    await writeFile(Buffer.concat([Buffer.from(resolvePath("latin")), Buffer.of(0xe9)]), "");
    await symlink("a.b", resolvePath("file-link"));
    await symlink("a", resolvePath("directory-link"));

    const page = await readFile(new URL("../../../docs/results.md", import.meta.url), "utf8");
    const pipeline = page.match(/^find .*$/m)?.[0] ?? "false";
    const stdout = execFileSync("sh", ["-c", pipeline], { cwd: directory, encoding: "utf8" });
    expect(stdout).toBe(`${await hashDataset(directory)}  -\n`);
  });

  test.each<[string, () => unknown, RegExp]>([
    ["no files", () => mkdir(resolvePath("empty")), /contains no files/],
    ["a dangling link", () => symlink("gone", resolvePath("link")), /link: no such file/],
    ["a symlink cycle", () => symlink(".", resolvePath("loop")), /\.\/loop links to a directory that contains it/],
    ["a pipe", () => execFileSync("mkfifo", [resolvePath("pipe")]), /\.\/pipe is neither a file nor a directory/],
  ])("with %s is rejected", async (_, createEntry, cause) => {
    await createEntry();
    await expect(hashDataset(directory)).rejects.toMatchObject({
      code: "usage",
      message: expect.stringMatching(cause),
    });
  });
});
