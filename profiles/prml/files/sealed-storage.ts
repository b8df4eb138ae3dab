// A sealed manifest must be neither committed by accident nor lost. Git ignores it, and since `git clean -x` and a
// fresh clone drop ignored files, it is first copied to a directory outside the working tree.

import { realpath } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { sha256Hex } from "../../../src/core/crypto/primitives.ts";
import {
  createDirectory,
  createFile,
  createPrivateDirectory,
  getHomeDirectory,
  isFile,
  PRIVATE_FILE_MODE,
  readFile,
  replaceFile,
} from "../../../src/platform/files.ts";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { createUsageError, tryOrUndefined } from "../../../src/util/errors.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { readManifest } from "../manifest/read.ts";
import { getSalt, hasSalt, hasStrongSalt } from "../manifest/salt.ts";
import { Archive, getArchivedName, isArchived, SEALED_FILE_PATTERN } from "./archive.ts";
import { escapeIgnorePattern, readIndexedFile, setIgnoreRule } from "./git.ts";
import type { LocalClaim } from "./local-claim.ts";

const MAX_CLAIM_ID_BYTES = 64;

export interface StorageOptions {
  /** Let Git track the sealed manifest and its archive, because the repository is private. */
  readonly track?: boolean | undefined;
  /** The checkout is temporary, as in CI, so it must not generate a salt or a sealed amendment. */
  readonly ephemeral?: boolean | undefined;
  /** Where sealed manifests are backed up, by claim id. By default `sealed` in the home directory. */
  readonly backupDirectory?: string | undefined;
}

export interface SealedStorage {
  /** `tracked` means that the file is in Git's index already, and `allowed` that `track` was set. */
  readonly git: "ignored" | "tracked" | "allowed";
  /** The path of the file's backup, with its archive beside it. An ephemeral checkout has none. */
  readonly backup: string | undefined;
}

/** Decides how to store the sealed `manifest`, and writes nothing. Throws if `git add .` would commit a first salt. */
export async function planSealedStorage(
  claim: LocalClaim,
  manifest: Manifest,
  { track, ephemeral, backupDirectory = getDefaultBackupDirectory() }: StorageOptions,
): Promise<SealedStorage> {
  const backup = ephemeral ? undefined : join(backupDirectory, manifest.claimId, basename(claim.path));
  if (track) return { git: "allowed", backup };
  const indexed = await readIndexedFile(await realpath(claim.path));
  if (!indexed) return { git: "ignored", backup };

  // A repository whose index already contains a secret salt is assumed to be private.
  const indexedManifest = tryOrUndefined(() => readManifest(indexed, { name: claim.path }));
  const isPrivate = indexedManifest && hasStrongSalt(indexedManifest) && !claim.hasPublishedSalt(indexedManifest);
  if (isPrivate || !hasSalt(manifest)) return { git: "tracked", backup };
  throw createUsageError(
    `Git tracks ${claim.path}, so the next commit would disclose the sealed manifest; untrack it with "git rm --cached"`,
    { kind: "tracked-sealed-manifest" },
  );
}

/** Backs up `source` and the claim's sealed revisions, then updates the ignore rules. Call it before writing either. */
export async function storeSealed(
  claim: LocalClaim,
  { source, manifest }: { readonly source: Uint8Array; readonly manifest: Manifest },
  { git, backup }: SealedStorage,
): Promise<void> {
  if (backup !== undefined) {
    const backupDirectory = dirname(dirname(backup));
    await createPrivateDirectory(backupDirectory);
    const archive = new Archive(backup);
    for (const sealed of [...claim.sealedManifests, manifest]) await archive.storeManifest(sealed, "hash-only");
    await replaceFile(backup, source, PRIVATE_FILE_MODE);
    const indexPath = getIndexPath(manifest, backupDirectory);
    await createDirectory(dirname(indexPath));
    await createFile(indexPath, encodeUtf8(manifest.claimId), PRIVATE_FILE_MODE);
  }
  if (git === "tracked") return;
  await createDirectory(claim.archive.directory);
  // A failed attempt to publish has left the same criteria in the archive under a public name.
  const drafts = claim.unpublishedDrafts.map((draft) => escapeIgnorePattern(getArchivedName(draft, "full")));
  for (const pattern of [SEALED_FILE_PATTERN, ...drafts]) {
    await setIgnoreRule(claim.archive.directory, pattern, git === "ignored");
  }
  await setFileIgnored(claim.path, git === "ignored");
}

/**
 * Returns the id of the backed-up claim that was sealed with the salt of `manifest`, or with its digest if it has no
 * salt. This recognizes a copy that was separated from its archive.
 */
export async function findSealedClaimId(
  manifest: Manifest,
  { backupDirectory = getDefaultBackupDirectory() }: StorageOptions,
): Promise<string | undefined> {
  const indexPath = getIndexPath(manifest, backupDirectory);
  return (await isFile(indexPath))
    ? new TextDecoder().decode(await readFile(indexPath, MAX_CLAIM_ID_BYTES))
    : undefined;
}

function getIndexPath(manifest: Manifest, backupDirectory: string): string {
  const salt = getSalt(manifest);
  return join(backupDirectory, "index", typeof salt === "string" ? sha256Hex(encodeUtf8(salt)) : manifest.digest);
}

function getDefaultBackupDirectory(): string {
  return join(getHomeDirectory(), "sealed");
}

/** Adds or removes the rule for the manifest file itself. An archived revision is covered by its archive's rule. */
export async function setFileIgnored(path: string, isIgnored: boolean): Promise<void> {
  if (isArchived(path)) return;
  const target = await realpath(path);
  await setIgnoreRule(dirname(target), escapeIgnorePattern(basename(target)), isIgnored);
}
