import { type BeforehandError, createUsageError } from "../../../src/util/errors.ts";
import { formatRfc3339 } from "../../../src/util/text.ts";
import type { Chain } from "../chain/chain.ts";
import { formatRevision, type Revision } from "../chain/revision.ts";
import { abbreviateDigest, formatAbbreviatedList } from "../findings.ts";
import { diffManifests } from "../manifest/diff.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { getSalt, hasSalt } from "../manifest/salt.ts";
import type { Criteria, Mode } from "../statement.ts";

// Issuer-side checks that prevent accidents. The log admits all of these statements, and entries are permanent.

/** Rejects a second root, a fork, a successor without its predecessor's receipt, and a `created_at` after `now`. */
export function checkRegistrable(manifest: Manifest, chain: Chain, now: Date): void {
  if (chain.byDigest.has(manifest.digest)) return;
  if (manifest.priorHash === undefined) {
    const latest = chain.revisions.at(-1);
    const registered = latest?.manifest;
    if (registered && getSalt(registered) !== getSalt(manifest) && diffManifests(registered, manifest).length === 0) {
      throw createUsageError(
        `these criteria are already registered as ${formatRevision(latest)} with a different metric_args.beforehand_salt, which cannot be added or changed afterwards; restore the registered file`,
      );
    }
    if (latest) throw createEditedError(`this claim is already registered as ${formatRevision(latest)}`);
  } else {
    checkAmendable(chain.byDigest.get(manifest.priorHash) ?? throwMissingReceipt(manifest.priorHash), chain);
  }
  if (manifest.createdAtMs > now.getTime()) {
    throw createUsageError(
      `created_at is ${manifest.createdAt}, which is in the future: the time is ${formatRfc3339(now)}; wait, or correct it`,
    );
  }
}

function checkAmendable(predecessor: Revision, { revisions, unlinked }: Chain): void {
  if (predecessor.successors.length > 0) {
    throw createEditedError(
      `${formatRevision(predecessor)} has already been amended by ${formatAbbreviatedList(predecessor.successors.map(formatRevision))}`,
    );
  }
  const later = revisions.slice(revisions.indexOf(predecessor) + 1).filter((revision) => unlinked.has(revision));
  if (later.length > 0) {
    throw createUsageError(
      `${formatAbbreviatedList(later.map(formatRevision))} is sealed and may already amend ${formatRevision(predecessor)}; put its manifest in the archive first`,
    );
  }
}

function throwMissingReceipt(priorHash: string): never {
  throw createUsageError(
    `there is no receipt for ${abbreviateDigest(priorHash)}, which this manifest amends; register that revision first`,
  );
}

export function createEditedError(cause: string): BeforehandError {
  return createUsageError(`${cause}, and this manifest differs`, { kind: "amendment-required" });
}

export interface ModeChoice {
  /** Register only the digest. */
  readonly hashOnly?: boolean | undefined;
  /** Publish the manifest even if its claim is sealed. */
  readonly reveal?: boolean | undefined;
}

/**
 * A manifest that has a salt, is sealed, or amends what is sealed is published only on `reveal`.
 * @param earlier What has been registered, signed or attempted for this claim, from every available source.
 */
export function chooseMode(
  manifest: Manifest,
  earlier: readonly Pick<Criteria, "digest" | "mode" | "priorHash">[],
  { hashOnly, reveal }: ModeChoice,
): Mode {
  const { digest, priorHash } = manifest;
  if (hashOnly && reveal)
    throw createUsageError("a manifest cannot be both sealed and revealed", { kind: "conflicting-modes" });
  const published = new Set(earlier.filter(({ mode }) => mode === "full").map((criteria) => criteria.digest));
  if (hashOnly && published.has(digest))
    throw createUsageError("this manifest is already public, so it cannot be sealed");
  if (reveal || published.has(digest)) return "full";
  // A sibling is an earlier draft of this revision, whose sealed registration was attempted and may have failed.
  const related = earlier.filter((other) => other.digest === priorHash || other.priorHash === priorHash);
  const sealed = [...related, ...earlier.filter((other) => other.digest === digest)].some(
    (other) => !published.has(other.digest),
  );
  return hashOnly || sealed || hasSalt(manifest) ? "hash-only" : "full";
}
