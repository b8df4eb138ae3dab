import { basename, dirname, join, resolve } from "node:path";
import { sha256Hex } from "../../../src/core/crypto/primitives.ts";
import { parseStatement, type Statement } from "../../../src/core/scitt/statement.ts";
import { encodeTransparentStatement } from "../../../src/core/scitt/transparent.ts";
import {
  createDirectory,
  createFile,
  listDirectory,
  PRIVATE_FILE_MODE,
  readFile,
  readFileIfPresent,
  replaceFile,
} from "../../../src/platform/files.ts";
import { MAX_EVIDENCE_BYTES, tryParseStatement } from "../../../src/platform/statement-file.ts";
import { equalBytes, toHex } from "../../../src/util/bytes.ts";
import { toBeforehandError } from "../../../src/util/errors.ts";
import { mergeRegistrations } from "../earliest-registration.ts";
import { readCanonical } from "../manifest/canonical-reader.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { type Mode, tryReadCriteria } from "../statement.ts";

const DIRECTORY_SUFFIX = ".archive";
const MANIFEST_SUFFIX: Record<Mode, string> = { full: ".prml.yaml", "hash-only": ".sealed.yaml" };
const ARCHIVED_NAME = /^[0-9a-f]{64}\.(prml\.yaml|sealed\.yaml|[0-9a-f]{8}\.(scitt|cose))$/;

/** The .gitignore pattern for an archive's sealed manifests. Its other files disclose nothing. */
export const SEALED_FILE_PATTERN: string = `*${MANIFEST_SUFFIX["hash-only"]}`;

export function getArchivedName({ digest }: Manifest, mode: Mode): string {
  return digest + MANIFEST_SUFFIX[mode];
}

export function isArchived(path: string): boolean {
  return dirname(resolve(path)).endsWith(DIRECTORY_SUFFIX) && ARCHIVED_NAME.test(basename(path));
}

export interface ArchiveContents {
  /** Each with the mode in which its registration was attempted. */
  readonly manifests: { manifest: Manifest; mode: Mode }[];
  /** Transparent Statements, not yet checked. */
  readonly registered: Statement[];
  /** Statements that were signed for someone else to submit. */
  readonly signed: { statement: Statement; path: string }[];
  /** An error message for each unreadable file. */
  readonly readErrors: string[];
}

/**
 * `FILE.archive/`: every revision's canonical bytes and receipts, named by digest. Valid files are never overwritten,
 * since a sealed claim cannot be verified without its preimage.
 */
export class Archive {
  readonly directory: string;

  /** A file inside an archive belongs to that archive. */
  constructor(manifestPath: string) {
    this.directory = isArchived(manifestPath) ? dirname(manifestPath) : manifestPath + DIRECTORY_SUFFIX;
  }

  async read(): Promise<ArchiveContents> {
    const contents: ArchiveContents = { manifests: [], registered: [], signed: [], readErrors: [] };
    for (const name of (await listDirectory(this.directory)).filter((name) => ARCHIVED_NAME.test(name))) {
      const path = join(this.directory, name);
      try {
        const bytes = await readFile(path, MAX_EVIDENCE_BYTES);
        if (name.endsWith(".scitt")) contents.registered.push(parseStatement(bytes));
        else if (name.endsWith(".cose")) contents.signed.push({ statement: parseStatement(bytes), path });
        else contents.manifests.push(parseArchivedManifest(bytes, name));
      } catch (error) {
        contents.readErrors.push(`${path} is damaged: ${toBeforehandError(error).message}`);
      }
    }
    return contents;
  }

  async storeManifest(manifest: Manifest, mode: Mode): Promise<void> {
    await this.#store(
      getArchivedName(manifest, mode),
      manifest.canonical,
      mode === "full" ? undefined : PRIVATE_FILE_MODE,
    );
  }

  async storeStatement(statement: Statement, extension: ".scitt" | ".cose"): Promise<void> {
    const bytes = encodeTransparentStatement(statement);
    const digest = tryReadCriteria(statement)?.digest ?? toHex(statement.entry);
    await this.#store(`${digest}.${sha256Hex(bytes).slice(0, 8)}${extension}`, bytes);
  }

  /** Writes a Transparent Statement to `path`, preserving other services' receipts. The old file is archived first. */
  async installStatement(path: string, statement: Statement): Promise<void> {
    const old = await readFileIfPresent(path, MAX_EVIDENCE_BYTES);
    const bytes = encodeTransparentStatement(old ? mergeRegistrations(old, statement) : statement);
    if (old && equalBytes(old, bytes)) return;
    if (old) await this.#storeReplaced(old);
    await replaceFile(path, bytes);
  }

  async #storeReplaced(bytes: Uint8Array): Promise<void> {
    const statement = tryParseStatement(bytes);
    if (statement) await this.storeStatement(statement, ".scitt");
    else await this.#store(`${sha256Hex(bytes)}.unreadable`, bytes);
  }

  /** Names are content-addressed, so an existing file with different bytes is corrupt, and is replaced. */
  async #store(name: string, bytes: Uint8Array, mode?: number): Promise<void> {
    const path = join(this.directory, name);
    const existing = await readFileIfPresent(path, MAX_EVIDENCE_BYTES);
    if (existing && equalBytes(existing, bytes)) return;
    await createDirectory(this.directory);
    await (existing ? replaceFile(path, bytes) : createFile(path, bytes, mode));
  }
}

/** Git may have converted line endings. Canonical bytes contain no carriage return, so removing them is safe. */
function parseArchivedManifest(bytes: Uint8Array, name: string): ArchiveContents["manifests"][number] {
  const manifest = readCanonical(bytes.filter((byte) => byte !== 0x0d));
  return { manifest, mode: name.endsWith(MANIFEST_SUFFIX.full) ? "full" : "hash-only" };
}
