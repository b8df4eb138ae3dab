import { createManifestError, type Fault } from "./problems.ts";
import { formatCodePoint } from "./quoting.ts";

export const BOM = "\uFEFF";

// `ignoreBOM` leaves a byte-order mark in the text, where each reader has its own rule for it.
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function decodeManifestText(bytes: Uint8Array, file?: string): string {
  try {
    return decoder.decode(bytes);
  } catch {
    throw createManifestError(
      [{ kind: "encoding", path: [], message: "is not UTF-8 text", suggestion: "save it as UTF-8" }],
      file,
    );
  }
}

const BEYOND_PRINTABLE_ASCII = /[^ -~]/;
const FORBIDDEN = /[\p{Cc}\p{Cs}\u2028\u2029\uFEFF\uFFFE\uFFFF\u{10FFFF}]/u;

export function findForbiddenCharacter(text: string): string | undefined {
  return FORBIDDEN.exec(text)?.[0];
}

/** Checks a key or string against the character rules of PRML §1. */
export function findTextFault(text: string): Fault | undefined {
  if (!BEYOND_PRINTABLE_ASCII.test(text)) return undefined;
  const forbidden = findForbiddenCharacter(text);
  if (forbidden === "\n") {
    const suggestion = "keep it on one line, or in YAML fold it with >- and no blank lines";
    return { kind: "forbidden-character", message: "contains a line break (U+000A)", suggestion };
  }
  if (forbidden !== undefined) {
    const message = `contains the forbidden character ${formatCodePoint(forbidden)}`;
    return { kind: "forbidden-character", message, suggestion: "remove it" };
  }
  if (isNfc(text)) return undefined;
  return { kind: "not-nfc", message: "is not in Unicode form NFC", suggestion: "retype it with composed characters" };
}

const NFC_WINDOW = 64;
/** Two code points, so that every adjacent pair is inside one window. */
const NFC_OVERLAP = 4;

/**
 * Normalization sorts combining marks in quadratic time. Any substring of an NFC string is NFC (UAX #15), so short
 * windows detect misordered marks, and the whole string is normalized only when there is nothing to sort.
 */
function isNfc(text: string): boolean {
  for (let offset = 0; text.length > NFC_WINDOW && offset < text.length; offset += NFC_WINDOW - NFC_OVERLAP) {
    if (!isNfc(text.slice(offset, offset + NFC_WINDOW))) return false;
  }
  return text.normalize("NFC") === text;
}
