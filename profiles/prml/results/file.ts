import { open, readdir, realpath, stat } from "node:fs/promises";
import { join } from "node:path";
import type { Candidate, Harness } from "./candidate.ts";
import { inspect } from "./inspect.ts";
import { readEvalArchive } from "./inspect-archive.ts";
import { createProjection, isRecord, parseJson } from "./json.ts";
import { lmEval } from "./lm-eval.ts";
import { promptfoo } from "./promptfoo.ts";
import type { FileCandidate } from "./select.ts";

export const HARNESSES: readonly Harness[] = [inspect, lmEval, promptfoo];

const SUMMARY_PROJECTION = createProjection(...HARNESSES.map(({ summarySchema }) => summarySchema));

const PREFIX_BYTES = 4096;
const ANY_KEY = /"\s*:/;
/** Each harness writes several of these at the start, so that one damaged byte cannot hide its file. */
const HARNESS_KEY = /"(version|status|eval|evalId|results|alias|configs?)"\s*:/;

/** Returns the values in one file, or undefined if no known harness wrote it. Throws on a damaged result file. */
export async function readResultFile(path: string): Promise<FileCandidate[] | undefined> {
  if (!(await stat(path)).isFile()) throw new Error("it is not a regular file");
  const addOrigin = (harness: Harness, candidates: Candidate[]): FileCandidate[] =>
    candidates.map((candidate) => ({ ...candidate, harness, file: path }));

  if (/\.eval$/i.test(path)) return addOrigin(inspect, await readEvalArchive(path));
  const summary = await readSummary(path);
  const harness = isRecord(summary) ? HARNESSES.find(({ recognizes }) => recognizes(summary)) : undefined;
  return harness && addOrigin(harness, await harness.getCandidates(summary, () => readFileChunks(path)));
}

async function readSummary(path: string): Promise<unknown> {
  try {
    return await parseJson(readFileChunks(path), SUMMARY_PROJECTION);
  } catch (error) {
    if (await isUnrelatedFile(path)) return undefined;
    throw error instanceof SyntaxError ? new Error(`it is not valid JSON in UTF-8 (${error.message})`) : error;
  }
}

/** Directories also contain JSON Lines and JSON with comments, named .json. */
async function isUnrelatedFile(path: string): Promise<boolean> {
  await using file = await open(path);
  const prefix = (await file.read(Buffer.alloc(PREFIX_BYTES))).buffer.toString();
  return ANY_KEY.test(prefix) && !HARNESS_KEY.test(prefix);
}

const CHUNK_BYTES = 2 ** 18;

/** Yields a file's bytes in one reused buffer, so each chunk is valid only until the next one is requested. */
async function* readFileChunks(path: string): AsyncGenerator<Buffer> {
  await using file = await open(path);
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  for (;;) {
    const { bytesRead } = await file.read(buffer);
    if (bytesRead === 0) return;
    yield buffer.subarray(0, bytesRead);
  }
}

/** Returns every .json and .eval file under `directory`, in sorted order, deduplicated by real path. */
export async function findResultFiles(directory: string, visited: Set<string> = new Set()): Promise<string[]> {
  if (!(await isFirstVisit(directory, visited))) return [];
  const paths: string[][] = [];
  for (const name of (await readdir(directory)).sort()) {
    // These contain editor backups, macOS "._" metadata files and third-party fixtures.
    if (name.startsWith(".") || name === "node_modules") continue;
    const path = join(directory, name);
    // A dangling link is left for the reader to reject, if it is named like a result file.
    const target = await stat(path).catch(() => undefined);
    if (target?.isDirectory()) paths.push(await findResultFiles(path, visited));
    else if (/\.(json|eval)$/i.test(name) && (!target || (await isFirstVisit(path, visited)))) paths.push([path]);
  }
  return paths.flat();
}

async function isFirstVisit(path: string, visited: Set<string>): Promise<boolean> {
  const realPath = await realpath(path);
  if (visited.has(realPath)) return false;
  visited.add(realPath);
  return true;
}
