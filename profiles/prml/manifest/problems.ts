import { BeforehandError, type ErrorReason } from "../../../src/util/errors.ts";
import { escapeNonPrinting, formatPath } from "./quoting.ts";
import type { Path } from "./value.ts";

export type ProblemKind =
  | "too-large"
  | "encoding"
  | "syntax"
  | "not-canonical"
  | "duplicate-key"
  | "non-string-key"
  | "anchor"
  | "tag"
  | "number-spelling"
  | "unquoted-timestamp"
  | "non-finite"
  | "forbidden-character"
  | "not-nfc"
  | "nested-sequence"
  | "too-deep"
  | "missing-field"
  | "unknown-field"
  | "wrong-type"
  | "bad-value";

export interface Problem {
  readonly kind: ProblemKind;
  /** The field, such as `dataset.hash`; empty for the document as a whole. */
  readonly path: string;
  readonly line?: number;
  readonly message: string;
  /** A suggested correction. The name is part of the JSON output. */
  readonly mend?: string;
}

/** A validation error. `message` is a predicate whose subject is the value's path, such as "is missing". */
export interface Fault {
  readonly kind: ProblemKind;
  readonly message: string;
  readonly suggestion?: string | undefined;
  readonly reason?: ErrorReason;
}

/** A fault and its location: a path in the tree, an offset in the text, or both. */
export interface LocatedFault extends Fault {
  readonly path: Path;
  readonly offset?: number | undefined;
}

export const MAX_PROBLEMS = 50;

/** Lists the problems of one document, one per line, as `file:line: message; suggestion`. */
export class ManifestError extends BeforehandError {
  override readonly name: string = "ManifestError";
  readonly problems: readonly Problem[];

  constructor(problems: readonly Problem[], file: string = "manifest", reason?: ErrorReason) {
    const reported = problems.slice(0, MAX_PROBLEMS);
    const lines = reported.map(({ line, message, mend: suggestion }: Problem): string => {
      return `${file}${line === undefined ? "" : `:${line}`}: ${message}${suggestion === undefined ? "" : `; ${suggestion}`}`;
    });
    if (problems.length > reported.length) lines.push(`${file}: more problems follow these ${MAX_PROBLEMS}`);
    const isTooLarge = reported.some((problem: Problem): boolean => problem.kind === "too-large");
    super(isTooLarge ? "too-large" : "invalid-manifest", lines.map(escapeNonPrinting).join("\n"), { reason });
    this.problems = reported;
  }
}

/** Returns a `ManifestError` for `faults`, sorted by their offsets into `text`. */
export function createManifestError(faults: readonly LocatedFault[], file?: string, text: string = ""): ManifestError {
  const getSortKey = (fault: LocatedFault): number => fault.offset ?? text.length + 1;
  const sorted = faults.toSorted((a: LocatedFault, b: LocatedFault): number => getSortKey(a) - getSortKey(b));
  let line = 1;
  let scannedOffset = 0;
  const problems = sorted
    .slice(0, MAX_PROBLEMS + 1)
    .map(({ kind, path, offset, message, suggestion }: LocatedFault): Problem => {
      for (; offset !== undefined && scannedOffset < offset; scannedOffset++) if (text[scannedOffset] === "\n") line++;
      const formattedPath = formatPath(path);
      return {
        kind,
        path: formattedPath,
        ...(offset !== undefined && { line }),
        message: escapeNonPrinting(`${formattedPath || "the manifest"} ${message}`),
        ...(suggestion !== undefined && { mend: escapeNonPrinting(suggestion) }),
      };
    });
  // A hint is appended to the last line, so it must belong to the last fault.
  return new ManifestError(problems, file, sorted.at(-1)?.reason);
}

export function createSizeFault(limit: number, qualifier: string): LocatedFault {
  const suggestion = "move large data to a separate file and reference it by hash";
  return { kind: "too-large", path: [], message: `is over the limit of ${limit} bytes ${qualifier}`, suggestion };
}
