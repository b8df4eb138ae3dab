import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { emitCanonical, withCanonicalThreshold } from "./emit.ts";
import { createManifest, MANIFEST_TOO_LARGE, MAX_MANIFEST_BYTES, type Manifest } from "./manifest.ts";
import { parseJson } from "./parse-json.ts";
import type { ParseResult } from "./parse-result.ts";
import { parseYaml } from "./parse-yaml.ts";
import { createManifestError, createSizeFault, type LocatedFault } from "./problems.ts";
import { findLineStart } from "./quoting.ts";
import { decodeManifestText } from "./text.ts";
import { validateManifest } from "./validate.ts";
import type { Mapping, PathSegment } from "./value.ts";

/** The size limit of a source document, which includes comments and whitespace. */
export const MAX_SOURCE_BYTES: number = 4 * MAX_MANIFEST_BYTES;

export interface ReadOptions {
  /** The file's name, for messages. One that ends `.json` selects JSON. */
  readonly name?: string | undefined;
  /**
   * Applies the rules for a new revision: the `YYYY-MM-DDTHH:MM:SSZ` form of `created_at` (PRML §1), no misspelled or
   * wrongly typed `metric_args`, and no unquoted commit id.
   */
  readonly isNewRevision?: boolean | undefined;
}

/** A valid source document: its text, its parse result with offsets, and its manifest. */
export interface Source {
  readonly text: string;
  readonly parsed: ParseResult;
  readonly manifest: Manifest;
}

export function readSource(bytes: Uint8Array, { name, isNewRevision = false }: ReadOptions): Source {
  if (bytes.length > MAX_SOURCE_BYTES)
    throw createManifestError([createSizeFault(MAX_SOURCE_BYTES, "as written")], name);
  const text = decodeManifestText(bytes, name);
  // A lone CR is also a line break. The replacement preserves length, so offsets are valid in both texts.
  const normalizedText = text.replace(/\r(?!\n)/g, "\n");
  const parsed = name?.toLowerCase().endsWith(".json") ? parseJson(normalizedText) : parseYaml(normalizedText);

  const faults = collectFaults(parsed, normalizedText, isNewRevision);
  if (isNewRevision) faults.push(...parsed.ambiguities);
  if (faults.length > 0) throw createManifestError(faults, name, normalizedText);

  const fields = withCanonicalThreshold(parsed.root as Mapping);
  // Each character encodes to at least one byte, so truncating at the limit plus one still detects overflow.
  const canonical = encodeUtf8(emitCanonical(fields).slice(0, MAX_MANIFEST_BYTES + 1));
  if (canonical.length > MAX_MANIFEST_BYTES) throw createManifestError([MANIFEST_TOO_LARGE], name);
  const { ambiguities } = parsed;
  return {
    text,
    parsed,
    manifest: { ...createManifest(fields, canonical), ...(ambiguities.length > 0 && { ambiguities }) },
  };
}

/** Returns the parser's and the validator's faults, without those that are consequences of another. */
function collectFaults(
  { root, offsets, faults, fatalFault }: ParseResult,
  text: string,
  isNewRevision: boolean,
): LocatedFault[] {
  const validationFaults = validateManifest(root, isNewRevision)
    .filter((fault: LocatedFault): boolean => !faults.some((cause: LocatedFault): boolean => isCausedBy(fault, cause)))
    .map((fault: LocatedFault): LocatedFault => offsets.locate(root, fault));
  if (fatalFault === undefined) return [...faults, ...validationFaults];

  // After a fatal syntax error the tree is unreliable, so missing fields are not reported either.
  const fatalLineStart = findLineStart(text, fatalFault.offset);
  return [
    ...faults.filter(({ offset = 0 }: LocatedFault): boolean => offset <= fatalFault.offset),
    ...validationFaults.filter(
      ({ kind, offset = fatalLineStart }: LocatedFault): boolean => kind !== "missing-field" && offset < fatalLineStart,
    ),
    fatalFault,
  ];
}

/** The parser substitutes a placeholder for a rejected value; type and value faults at that path are redundant. */
function isCausedBy({ kind, path }: LocatedFault, cause: LocatedFault): boolean {
  if ((kind !== "wrong-type" && kind !== "bad-value") || cause.kind === "duplicate-key") return false;
  return (
    path.length === cause.path.length &&
    path.every((segment: PathSegment, index: number): boolean => segment === cause.path[index])
  );
}
