import { replaceFile } from "../../../src/platform/files.ts";
import { createUsageError } from "../../../src/util/errors.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { generateSalt, hasStrongSalt } from "../manifest/salt.ts";
import { LocalClaim } from "./local-claim.ts";
import { ManifestDocument } from "./manifest-document.ts";
import {
  findSealedClaimId,
  planSealedStorage,
  type SealedStorage,
  type StorageOptions,
  storeSealed,
} from "./sealed-storage.ts";

export interface SealedFile {
  readonly manifest: Manifest;
  readonly storage: SealedStorage;
  /** Whether the file had its salt already, and was left unchanged. */
  readonly repeated: boolean;
  /** Whether the file is an edit of a registered revision, and so must be registered by amending. */
  readonly isAmendment: boolean;
}

/**
 * Writes a random salt into the manifest at `path`, backs it up, adds it to .gitignore and returns the sealed manifest.
 * It is offline and idempotent. Throws `usage` if the manifest is already public or signed without a salt, or if Git
 * tracks it and `options.track` is not set.
 * @example const { manifest } = await sealFile("claim.prml.yaml");
 */
export async function sealFile(path: string, options: Omit<StorageOptions, "ephemeral"> = {}): Promise<SealedFile> {
  const claim = await LocalClaim.open(path);
  const modes = claim.getSignedModes(claim.manifest.digest);
  if (modes.includes("full")) {
    throw createUsageError(`${path} is already public or signed for publication; edit it, then seal and amend it`);
  }
  const saltOwner = modes.length > 0 ? undefined : await findSealedClaimId(claim.manifest, options);
  const isSaltCopied = saltOwner !== undefined && saltOwner !== claim.manifest.claimId;
  const repeated = hasStrongSalt(claim.manifest) && !claim.hasPublishedSalt(claim.manifest) && !isSaltCopied;
  if (!repeated && modes.length > 0) {
    throw createUsageError(
      `${path} is already registered or signed, and a salt would change its digest; edit it, then seal and amend it`,
    );
  }

  const original = new ManifestDocument(claim.path, claim.source, claim.manifest);
  if (modes.length === 0) original.validateAsNewRevision({ ignoredPaths: ["created_at"] });
  const sealed = repeated ? original : original.withSalt(generateSalt());
  const storage = await planSealedStorage(claim, sealed.manifest, options);
  await storeSealed(claim, sealed, storage);
  if (!repeated) await replaceFile(path, sealed.source);
  return {
    manifest: sealed.manifest,
    storage,
    repeated,
    isAmendment: modes.length === 0 && claim.statements.length > 0,
  };
}
