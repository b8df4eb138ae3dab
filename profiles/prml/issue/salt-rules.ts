import { createUsageError } from "../../../src/util/errors.ts";
import type { Chain } from "../chain/chain.ts";
import { formatRevision, type Revision } from "../chain/revision.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { getSalt, hasSalt, hasStrongSalt } from "../manifest/salt.ts";
import type { Mode } from "../statement.ts";

export interface SaltChoice {
  /** `false` allows a new hash-only revision without a salt, for a digest that is already published. */
  readonly salt?: boolean | undefined;
}

/** Throws if `salt: false` would have no effect on `manifest`. */
export function validateSaltChoice(manifest: Manifest, mode: Mode, { salt }: SaltChoice): void {
  if (salt !== false) return;
  if (mode === "full")
    throw createUsageError("the salt was disabled, but this manifest would be public", {
      kind: "no-salt-without-sealing",
    });
  if (hasSalt(manifest))
    throw createUsageError("the salt was disabled, but the manifest has metric_args.beforehand_salt", {
      kind: "no-salt-with-salt",
    });
}

/** Throws unless the salt of the new revision `manifest` hides its criteria and exposes no other revision's. */
export function checkSalt(manifest: Manifest, mode: Mode, chain: Chain, { salt }: SaltChoice): void {
  if (!hasSalt(manifest)) {
    if (mode === "full" || salt === false) return;
    throw createUsageError(
      "the manifest has no metric_args.beforehand_salt, so its criteria could be guessed from its digest; add one with sealManifest and store the result, or set salt: false if the digest is already published",
    );
  }
  if (!hasStrongSalt(manifest)) {
    throw createUsageError(
      "metric_args.beforehand_salt is not 128 random bits in lowercase hex, so it would not hide the criteria; seal the manifest again to replace it",
      { kind: "weak-salt" },
    );
  }
  const owner = findSaltOwner(manifest, chain);
  if (owner) {
    throw createUsageError(
      `metric_args.beforehand_salt is also the salt of ${formatRevision(owner)}, so revealing either revision would expose the other`,
      { kind: "reused-salt" },
    );
  }
}

/** Returns another revision that has the same salt, among those whose manifests are available. */
export function findSaltOwner(manifest: Manifest, { revisions }: Chain): Revision | undefined {
  const salt = getSalt(manifest);
  if (salt === undefined) return undefined;
  return revisions.find(
    (other) => other.digest !== manifest.digest && other.manifest && getSalt(other.manifest) === salt,
  );
}
