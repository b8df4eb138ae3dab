import { execFile } from "node:child_process";
import { rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { readFileIfPresent, replaceFile } from "../../../src/platform/files.ts";

const MAX_FILE_BYTES = 2 ** 24;
const RULE_COMMENT = "# Sealed by beforehand, which keeps a backup under sealed/ in BEFOREHAND_HOME.";

/** Returns the content of `path` in Git's index, or undefined if it is untracked or Git is not installed. */
export async function readIndexedFile(path: string): Promise<Uint8Array | undefined> {
  const options = { cwd: dirname(path), encoding: "buffer", maxBuffer: MAX_FILE_BYTES } as const;
  return promisify(execFile)("git", ["cat-file", "blob", `:./${basename(path)}`], options).then(
    ({ stdout }) => stdout,
    () => undefined,
  );
}

/** Returns a .gitignore pattern that matches only the file `name`, in the .gitignore's own directory. */
export function escapeIgnorePattern(name: string): string {
  // The format has no escape for a line break, so that matches as any one character.
  return `/${name.replace(/[\\*?[ ]/g, "\\$&").replace(/[\r\n]/g, "?")}`;
}

/** Adds `pattern` to `directory/.gitignore`, or removes what an earlier call added. Other lines are preserved. */
export async function setIgnoreRule(directory: string, pattern: string, isIgnored: boolean): Promise<void> {
  const path = join(directory, ".gitignore");
  // Latin-1 maps bytes to characters one to one, so a file in any encoding is written back unchanged.
  const text = Buffer.from((await readFileIfPresent(path, MAX_FILE_BYTES)) ?? []).toString("latin1");
  const lines = [RULE_COMMENT, Buffer.from(pattern).toString("latin1")];
  let edited = text.replace(new RegExp(`${lines.map((line) => RegExp.escape(line)).join("\\r?\\n")}(\\r?\\n|$)`), "");
  if (isIgnored) {
    // The last matching rule wins, so the rule moves only if a negation follows it.
    if (edited !== text && !/^!/m.test(text.slice(text.lastIndexOf(lines[1] as string)))) return;
    const lineBreak = text.includes("\r\n") ? "\r\n" : "\n";
    edited += (/[^\n]$/.test(edited) ? lineBreak : "") + lines.join(lineBreak) + lineBreak;
  }
  if (edited === text) return;
  await (edited === "" ? rm(path) : replaceFile(path, Buffer.from(edited, "latin1")));
}
