import { extendPath, type Path, type PathSegment } from "./value.ts";

const MAX_QUOTED_LENGTH = 72;
const MAX_PATH_LENGTH = 120;

/** Controls, bidi and other format characters, lone surrogates, unassigned code points, and every space but U+0020. */
const NON_PRINTING = /(?! )[\p{C}\p{Z}]/gu;

export function formatCodePoint(character: string): string {
  return `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}

/** Escapes non-printing characters, so that untrusted `text` is safe to print on one terminal line. */
export function escapeNonPrinting(text: string): string {
  return text.replace(NON_PRINTING, (character: string): string => `<${formatCodePoint(character)}>`);
}

export function truncateText(text: string, limit: number = MAX_QUOTED_LENGTH): string {
  return text.length <= limit ? text : `${text.slice(0, limit).replace(/\p{Cs}$/u, "")}…`;
}

export function quoteTruncated(text: string): string {
  return `"${truncateText(text)}"`;
}

export function findLineStart(text: string, offset: number): number {
  return text.slice(0, offset).lastIndexOf("\n") + 1;
}

/** Returns the quoted line that contains `offset`. It exposes causes such as a no-break space or a Markdown fence. */
export function quoteLine(text: string, offset: number): string {
  const [line = ""] = text.slice(findLineStart(text, offset)).split(/\r?\n/, 1);
  return quoteTruncated(line);
}

export function formatPath(path: Path): string {
  const segments = path.map(
    (segment: PathSegment): PathSegment =>
      typeof segment === "string" ? escapeNonPrinting(truncateText(segment)) : segment,
  );
  return truncateText(segments.reduce(extendPath, ""), MAX_PATH_LENGTH);
}
