import { tryOrUndefined } from "../../../src/util/errors.ts";
import { readCanonical } from "./canonical-reader.ts";
import type { Manifest } from "./manifest.ts";
import { isMisreadWhenCanonical } from "./plain-scalar.ts";
import { ManifestError, type Problem } from "./problems.ts";
import { formatPath, quoteTruncated } from "./quoting.ts";
import { type ReadOptions, readSource } from "./source.ts";
import { isCollection, type Path, type Value } from "./value.ts";

export { MAX_SOURCE_BYTES, type ReadOptions } from "./source.ts";

/**
 * Parses `bytes` as YAML, or as JSON if `options.name` ends in `.json` (PRML §3), and returns the manifest. Throws a
 * `ManifestError` that lists every problem.
 */
export function readManifest(bytes: Uint8Array, options: ReadOptions = {}): Manifest {
  return readSource(bytes, options).manifest;
}

/**
 * Parses `bytes` both as canonical form and as a source document, which differ for a few inputs (PRML §4.4). Returns
 * the distinct valid results, canonical first; the caller selects one by the registered digest. Throws `ManifestError`,
 * citing `name`, if neither is valid.
 */
export function readDisclosed(bytes: Uint8Array, { name }: Pick<ReadOptions, "name"> = {}): Manifest[] {
  const canonical = tryOrUndefined(() => readCanonical(bytes));
  if (canonical === undefined) return [readManifest(bytes, { name })];
  const authored = tryOrUndefined(() => readManifest(bytes, { name }));
  return authored === undefined || authored.digest === canonical.digest ? [canonical] : [canonical, authored];
}

/** Returns the problems for which a valid document would be rejected as a new revision. */
export function findNewRevisionProblems(bytes: Uint8Array, { name }: Pick<ReadOptions, "name">): readonly Problem[] {
  try {
    readSource(bytes, { name, isNewRevision: true });
    return [];
  } catch (error) {
    if (error instanceof ManifestError) return error.problems;
    throw error;
  }
}

/** Returns a warning if other PRML tools would not compute the same digest from the canonical bytes (PRML §4.4). */
export function getRoundTripWarning({ fields, canonical, digest }: Manifest): string | undefined {
  if (tryOrUndefined(() => readManifest(canonical))?.digest === digest) return undefined;
  const [firstMisread] = findMisreadStrings(fields, []);
  const cause = firstMisread === undefined ? "" : `: ${firstMisread} loses its quotes there and looks like a number`;
  return `other PRML tools may reject this manifest's canonical bytes or get another digest from them${cause}; give those tools the file as you wrote it`;
}

function* findMisreadStrings(value: Value, path: Path): Generator<string> {
  if (typeof value === "string" && isMisreadWhenCanonical(value))
    yield `${quoteTruncated(value)} at ${formatPath(path)}`;
  if (!isCollection(value)) return;
  for (const [segment, child] of value.entries()) {
    if (typeof segment === "string") yield* findMisreadStrings(segment, path);
    yield* findMisreadStrings(child, [...path, segment]);
  }
}
