export type FileKind = "manifest" | "statement" | "bundle";

/** Detects the kind from the first byte or the extension. A manifest cannot begin with tag 18 or a CBOR map. */
export function detectFileKind(path: string, [first = 0]: Uint8Array): FileKind {
  if (first >= 0xa0 && first <= 0xbf) return "bundle";
  if (first === 0xd2 || /\.(scitt|cose|receipt)$/i.test(path)) return "statement";
  return /\.bundle$/i.test(path) ? "bundle" : "manifest";
}
