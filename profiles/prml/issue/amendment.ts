import { createUsageError } from "../../../src/util/errors.ts";
import { formatRfc3339 } from "../../../src/util/text.ts";
import { sleep } from "../../../src/util/time.ts";
import type { Chain } from "../chain/chain.ts";
import { formatRevision, type Revision } from "../chain/revision.ts";
import { formatAbbreviatedList } from "../findings.ts";
import { diffManifests } from "../manifest/diff.ts";
import type { Link } from "../manifest/edit.ts";
import { CREATED_AT_FORMAT } from "../manifest/fields.ts";
import type { Manifest } from "../manifest/manifest.ts";
import type { ClaimState } from "./register.ts";

const SECOND_MS = 1000;

/** The known revisions of one working copy of a manifest. */
interface WorkingCopy {
  /** The digests of its revisions, registered or not. */
  readonly knownDigests: ReadonlySet<string>;
  /** The manifests that are available for those revisions. */
  readonly disclosures: readonly Manifest[];
}

interface AmendmentLink {
  readonly link: Link;
  /** The registered revision that has the edit's criteria, if the amendment is a repeat. */
  readonly registered?: Manifest;
}

/**
 * Returns the `prior_hash` and `created_at` that make `edited` its claim's next revision. If that revision already
 * exists, returns its values, so that amending is idempotent.
 */
export async function resolveAmendmentLink(
  edited: Manifest,
  { chain, now }: ClaimState,
  copy: WorkingCopy,
): Promise<AmendmentLink> {
  const base = findBaseRevision(edited, chain, copy);
  if (base.manifest && isUnchanged(base, edited)) {
    if (base.priorHash === undefined)
      throw createUsageError(`there is nothing to amend: this is still ${formatRevision(base)}`);
    return { link: { priorHash: base.priorHash, createdAt: base.manifest.createdAt }, registered: base.manifest };
  }

  const previousMs = base.manifest?.createdAtMs ?? Number.NEGATIVE_INFINITY;
  const isPrepared =
    edited.priorHash === base.digest &&
    CREATED_AT_FORMAT.test(edited.createdAt) &&
    previousMs < edited.createdAtMs &&
    edited.createdAtMs <= now.getTime();
  return {
    link: {
      priorHash: base.digest,
      createdAt: isPrepared ? edited.createdAt : await waitForLaterTimestamp(previousMs, now),
    },
  };
}

/**
 * Returns the latest revision, if `edited` derives from it. Amending an older one would silently revert an amendment.
 */
function findBaseRevision(
  edited: Manifest,
  { revisions, byDigest }: Chain,
  { knownDigests, disclosures }: WorkingCopy,
): Revision {
  if (revisions.length === 0) {
    throw createUsageError("there is no receipt for this claim under this issuer, so nothing to amend", {
      kind: "unregistered-claim",
    });
  }
  const leafRevisions = revisions.filter(({ successors }) => successors.length === 0);
  // In a fresh checkout no revision digest is known, but an edit retains the link and date of the revision it derives from.
  const isSource = ({ priorHash, createdAt }: Manifest): boolean =>
    priorHash === edited.priorHash && (priorHash === undefined || createdAt === edited.createdAt);
  const fromOwnDraft = disclosures.some((draft) => !byDigest.has(draft.digest) && isSource(draft));
  const base =
    leafRevisions.findLast((revision) => isUnchanged(revision, edited)) ??
    leafRevisions.find(({ digest }) => digest === edited.priorHash) ??
    leafRevisions.findLast(({ digest }) => knownDigests.has(digest)) ??
    leafRevisions.findLast(
      ({ manifest, priorHash }) => !fromOwnDraft && (manifest ? isSource(manifest) : priorHash === edited.priorHash),
    );
  if (base) return base;
  throw createUsageError(
    `this copy is behind: the claim's latest revision is ${formatAbbreviatedList(leafRevisions.map(formatRevision))}; edit that revision instead`,
  );
}

function isUnchanged({ manifest }: Revision, edited: Manifest): boolean {
  return manifest !== undefined && diffManifests(manifest, edited).length === 0;
}

/** PRML orders a chain by `created_at`, in whole seconds, so this waits up to one second for a later value. */
async function waitForLaterTimestamp(previousMs: number, now: Date): Promise<string> {
  const delayMs = (Math.floor(previousMs / SECOND_MS) + 1) * SECOND_MS - now.getTime();
  if (!(delayMs > 0 && delayMs <= SECOND_MS)) return formatRfc3339(now);
  await sleep(delayMs + 1);
  return formatRfc3339(new Date(now.getTime() + delayMs));
}
