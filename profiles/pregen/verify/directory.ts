import { equalBytes } from "../../../src/util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import { getNamespace } from "../format/code.ts";
import {
  type Directory,
  type DirectoryEntry,
  directorySchema,
  encodeDirectory,
  STEWARD_KEYS,
} from "../format/directory.ts";
import { parseVerifyingKey, requireSignature } from "../format/keys.ts";
import { validateShape } from "../format/schema.ts";

declare const accepted: unique symbol;

/** A directory that `acceptDirectory` has verified. */
export type AcceptedDirectory = Directory & { readonly [accepted]: true };

export interface DirectoryOptions {
  /** Public keys in hex, each followed by its successor. Defaults to `STEWARD_KEYS`. */
  readonly stewardKeys?: readonly string[] | undefined;
  /** The last accepted directory, which this one must equal or extend. */
  readonly previous?: AcceptedDirectory | undefined;
  /** The lowest acceptable `sequence`, for a caller that does not store the previous directory. */
  readonly minSequence?: number | undefined;
}

/**
 * Verifies the signed directory of registries `value` (V-12).
 * @returns The directory. Store it, and pass it as `options.previous` next time.
 * @throws BeforehandError if it is malformed, not signed by a trusted steward key, or a rollback.
 * @example const directory = await acceptDirectory(parseStrictJson(bytes, "the directory"), { previous });
 */
export async function acceptDirectory(value: unknown, options: DirectoryOptions = {}): Promise<AcceptedDirectory> {
  const { stewardKeys = STEWARD_KEYS, previous, minSequence = 0 } = options;
  const directory = validateShape(value, directorySchema, "the directory");
  const stewards = stewardKeys.map(parseVerifyingKey);
  const getStewardIndex = ({ steward_key_id }: Directory): number =>
    stewards.findIndex(({ id }) => id === steward_key_id);

  const steward = stewards[getStewardIndex(directory)];
  if (!steward) {
    throw new InconclusiveError(
      "untrusted",
      `the directory is signed by ${directory.steward_key_id}, which is not a trusted steward key; a registry that is not publicly listed has its own, which must be supplied`,
    );
  }
  await requireSignature(steward, encodeDirectory(directory), directory.signature, "the directory's signature");

  if (directory.sequence < minSequence) throw createRollbackError(directory, minSequence);
  if (previous && getStewardIndex(directory) < getStewardIndex(previous))
    throw createDirectoryError(
      `the directory is signed by the steward key ${steward.id}, which was succeeded by ${previous.steward_key_id}`,
    );
  // A successor's first directory need not extend the previous one, so it can undo changes made with a stolen key.
  if (previous?.steward_key_id === steward.id) checkExtends(directory, previous);
  return directory as AcceptedDirectory;
}

/** Returns the entry of `directory` that owns the namespace of `code` (V-11), or `undefined`. */
export function findRegistry(directory: AcceptedDirectory, code: string): DirectoryEntry | undefined {
  const namespace = getNamespace(code);
  return directory.registries.find(({ prefix }) => prefix === namespace);
}

/** Returns whether `directory` authorizes the key `keyIdSchema` to sign for `code` (V-10). */
export function checkNamespace(
  directory: AcceptedDirectory,
  code: string,
  keyId: string,
): "valid" | "issuer_mismatch" | "unknown_issuer" {
  const owner = findRegistry(directory, code);
  if (!owner) return "unknown_issuer";
  return owner.key_fingerprints.includes(keyId) ? "valid" : "issuer_mismatch";
}

function checkExtends(directory: Directory, previous: Directory): void {
  if (directory.sequence < previous.sequence) throw createRollbackError(directory, previous.sequence);
  if (directory.sequence === previous.sequence && !equalBytes(encodeDirectory(directory), encodeDirectory(previous))) {
    throw createDirectoryError(
      `the directory differs from the one already accepted with sequence ${previous.sequence}`,
    );
  }
  for (const { prefix, key_fingerprints } of previous.registries) {
    const fingerprints = directory.registries.find((entry) => entry.prefix === prefix)?.key_fingerprints;
    const dropped = key_fingerprints.find((id) => !fingerprints?.includes(id));
    if (dropped) throw createDirectoryError(`the directory no longer lists ${dropped} for the prefix ${quote(prefix)}`);
  }
}

function createRollbackError({ sequence }: Directory, minSequence: number): BeforehandError {
  return createDirectoryError(`the directory has sequence ${sequence}, and ${minSequence} has been accepted already`);
}

function createDirectoryError(message: string): BeforehandError {
  return new BeforehandError("untrusted", message);
}
