import { base64 } from "@scure/base";
import { encodeUtf8, equalBytes, joinBytes, toHex } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { getDefaultAlgorithm } from "../crypto/algorithms.ts";
import { type PublicKey, validatePublicKey } from "../crypto/keys.ts";
import { sha256 } from "../crypto/primitives.ts";
import { type Signer, verifySignature } from "../crypto/signature.ts";

// C2SP signed-note: text, an empty line, and a line for each signature.

/** The signature type byte of an Ed25519 key: it signs either notes or cosignatures. */
const KEY_TYPES = { log: 1, witness: 4 } as const;
export type Role = keyof typeof KEY_TYPES;

const ID_BYTES = 4;
const MAX_SIGNATURES = 100;
const NAME = /^[^\s+\p{Cc}]+$/u;

export interface NoteKey {
  readonly name: string;
  readonly id: Uint8Array;
  readonly key: PublicKey;
  /** The verifier key: `NAME+ID+BASE64`. */
  readonly vkey: string;
}

export interface NoteSignature {
  readonly name: string;
  readonly id: Uint8Array;
  readonly bytes: Uint8Array;
}

export interface Note {
  /** Includes the final newline. */
  readonly text: string;
  readonly signatures: readonly NoteSignature[];
}

export function createNoteKey(name: string, role: Role, key: PublicKey): NoteKey {
  if (key.type !== "Ed25519") throw new BeforehandError("usage", `a ${role} needs an Ed25519 key, not ${key.type}`);
  const typedKey = Uint8Array.of(KEY_TYPES[role], ...key.x);
  const id = sha256(joinBytes([encodeUtf8(`${name}\n`), typedKey])).slice(0, ID_BYTES);
  return { name, id, key, vkey: `${name}+${toHex(id)}+${base64.encode(typedKey)}` };
}

/**
 * Parses `text` as the verifier key of a log or a witness, according to `role`.
 * @returns The key, with its name and ID.
 * @throws BeforehandError `usage` if its format, type, key or ID is invalid.
 */
export function parseVkey(text: string, role: Role): NoteKey {
  const createKeyError = (cause: string): BeforehandError =>
    new BeforehandError("usage", `${quote(text)} is not a ${role}'s verifier key: ${cause}`);
  const [, name = "", id, encoded = ""] = /^([^+]+)\+([\da-f]{8})\+(.+)$/.exec(text.trim()) ?? [];
  const typedKey = fromBase64(encoded);
  if (!NAME.test(name) || !typedKey) throw createKeyError("expected NAME+ID+BASE64");
  if (typedKey[0] !== KEY_TYPES[role])
    throw createKeyError(`its type is ${typedKey[0]}, not ${KEY_TYPES[role]} (Ed25519)`);
  let key: NoteKey;
  try {
    key = createNoteKey(name, role, validatePublicKey({ type: "Ed25519", x: typedKey.subarray(1) }));
  } catch {
    throw createKeyError("it contains no valid Ed25519 key");
  }
  if (toHex(key.id) !== id) throw createKeyError("its id does not match its name and key");
  return key;
}

/**
 * Parses a signed `note` without verifying it.
 * @returns Its text and signatures.
 * @throws BeforehandError `malformed` if it does not have the C2SP signed-note format.
 */
export function parseNote(note: string): Note {
  const separatorIndex = note.lastIndexOf("\n\n");
  if (separatorIndex < 0)
    throw new BeforehandError("malformed", "the signed note has no empty line before its signatures");
  if (/[^\n -\u{10ffff}]|[\ufffd\p{Cs}]/u.test(note))
    throw new BeforehandError("malformed", "the signed note contains a control character, or is not UTF-8");
  return { text: note.slice(0, separatorIndex + 1), signatures: parseSignatures(note.slice(separatorIndex + 2)) };
}

export function parseSignatures(text: string): NoteSignature[] {
  if (!text.endsWith("\n"))
    throw new BeforehandError("malformed", "the signed note does not end with a signature line");
  const lines = text.slice(0, -1).split("\n");
  if (lines.length > MAX_SIGNATURES)
    throw new BeforehandError("malformed", `the signed note has over ${MAX_SIGNATURES} signatures`);
  return lines.map((line) => {
    const [, name = "", encoded = ""] = /^— (\S+) (\S+)$/.exec(line) ?? [];
    const bytes = fromBase64(encoded);
    if (!NAME.test(name) || !bytes || bytes.length <= ID_BYTES)
      throw new BeforehandError("malformed", `the signed note has an invalid signature line: ${quote(line)}`);
    return { name, id: bytes.subarray(0, ID_BYTES), bytes: bytes.subarray(ID_BYTES) };
  });
}

export function encodeNote({ text, signatures }: Note): string {
  return `${text}\n${signatures.map(formatSignatureLine).join("")}`;
}

export function formatSignatureLine({ name, id, bytes }: NoteSignature): string {
  return `— ${name} ${base64.encode(joinBytes([id, bytes]))}\n`;
}

export async function signNote(text: string, name: string, signer: Signer): Promise<Note> {
  const { id } = createNoteKey(name, "log", signer.publicKey);
  return { text, signatures: [{ name, id, bytes: await signer.sign(encodeUtf8(text)) }] };
}

/**
 * Verifies the signatures of `keys` on `note`.
 * @returns The note with only those signatures.
 * @throws BeforehandError `untrusted` if there is none, and `bad-signature` if any is invalid.
 */
export async function verifyNote(note: Note, keys: readonly NoteKey[]): Promise<Note> {
  const signatures: NoteSignature[] = [];
  for (const key of new Map(keys.map((key) => [key.vkey, key])).values()) {
    const claimed = findSignaturesByKey(note, key);
    for (const { bytes } of claimed) await checkNoteSignature(key, note.text, bytes);
    signatures.push(...claimed.slice(0, 1));
  }
  if (signatures.length === 0) throw new BeforehandError("untrusted", "no known key has signed the note");
  return { text: note.text, signatures };
}

/** Returns the signatures that have this key's name and ID, unverified. */
export function findSignaturesByKey({ signatures }: Note, { name, id }: NoteKey): NoteSignature[] {
  return signatures.filter((signature) => signature.name === name && equalBytes(signature.id, id));
}

export async function checkNoteSignature(
  { name, key }: NoteKey,
  message: string,
  signature: Uint8Array,
): Promise<void> {
  if (await verifySignature(getDefaultAlgorithm(key.type), key, encodeUtf8(message), signature)) return;
  throw new BeforehandError("bad-signature", `the signature of ${quote(name)} is invalid`);
}

export function fromBase64(text: string): Uint8Array | undefined {
  try {
    return base64.decode(text);
  } catch {
    return undefined;
  }
}
