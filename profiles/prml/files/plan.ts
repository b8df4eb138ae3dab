import type { Connection } from "../../../src/client/connection.ts";
import type { Trust } from "../../../src/core/scitt/trust.ts";
import { replaceFile } from "../../../src/platform/files.ts";
import { equalBytes } from "../../../src/util/bytes.ts";
import { createUsageError } from "../../../src/util/errors.ts";
import type { Chain } from "../chain/chain.ts";
import { formatRevision, type Revision } from "../chain/revision.ts";
import { formatAbbreviatedList } from "../findings.ts";
import { resolveAmendmentLink } from "../issue/amendment.ts";
import type { ClaimState } from "../issue/register.ts";
import type { ModeChoice } from "../issue/rules.ts";
import { checkSalt, findSaltOwner, type SaltChoice, validateSaltChoice } from "../issue/salt-rules.ts";
import { type Change, diffManifests } from "../manifest/diff.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { generateSalt, getSalt, hasSalt, hasStrongSalt } from "../manifest/salt.ts";
import type { Form, Mode } from "../statement.ts";
import { LocalClaim } from "./local-claim.ts";
import { ManifestDocument } from "./manifest-document.ts";
import {
  findSealedClaimId,
  planSealedStorage,
  type SealedStorage,
  type StorageOptions,
  setFileIgnored,
  storeSealed,
} from "./sealed-storage.ts";
import { updateSidecars } from "./sidecar.ts";

export interface IssueOptions extends ModeChoice, SaltChoice, StorageOptions {
  /** Uses exactly the draft's format, without this project's extensions. */
  readonly bare?: boolean | undefined;
  /** Treats the file as an edit: sets `prior_hash` to the claim's latest revision, and updates `created_at`. */
  readonly amend?: boolean | undefined;
  /** Like `reveal`, and also publish the claim's other sealed revisions. */
  readonly revealAll?: boolean | undefined;
}

/** The source of the claim's state: a service, or the local receipts. */
export type ClaimStateSource =
  | { readonly connection: Connection; readonly iss: string }
  | { readonly trust: Trust; readonly iss?: string | undefined };

/** A pending registration. Creating a plan writes and signs nothing. */
export interface Plan {
  readonly claim: LocalClaim;
  readonly claimState: ClaimState;
  readonly manifest: Manifest;
  /** The file's new content. */
  readonly source: Uint8Array;
  readonly form: Form;
  /** The changes from the predecessor, if there is one and its manifest is available. */
  readonly changes: readonly Change[] | undefined;
  /** Set in hash-only mode. */
  readonly storage: SealedStorage | undefined;
  /** The other revisions that `revealAll` publishes, oldest first. */
  readonly alsoRevealed: readonly Manifest[];
  /** The other revisions that stay sealed although this one is published. */
  readonly stillSealed: readonly Revision[];
}

/**
 * Returns the plan for registering `file`, given the claim's state in `stateSource`. Throws `usage` if the registration
 * would fork the claim or expose a sealed revision, and `ManifestError` for an invalid manifest.
 */
export async function planFile(
  file: string | LocalClaim,
  stateSource: ClaimStateSource,
  issueOptions: IssueOptions = {},
): Promise<Plan> {
  const options = { ...issueOptions, reveal: issueOptions.reveal || issueOptions.revealAll };
  const claim = typeof file === "string" ? await LocalClaim.open(file) : file;
  const claimState = await ("connection" in stateSource
    ? claim.fetchState(stateSource.connection, stateSource.iss)
    : claim.getLocalState(stateSource.trust, stateSource.iss));
  const { chain } = claimState;

  const original = new ManifestDocument(claim.path, claim.source, claim.manifest);
  const linked = options.amend ? await linkAmendment(original, claim, claimState) : original;
  const isNew = !chain.byDigest.has(linked.manifest.digest) && !claim.isCommitted(linked.manifest.digest);
  if (isNew) original.validateAsNewRevision({ ignoredPaths: options.amend ? ["created_at"] : [] });
  const mode = claim.chooseMode(linked.manifest, chain, options);
  validateSaltChoice(linked.manifest, mode, options);
  if (options.track && mode === "full")
    throw createUsageError("tracking was allowed explicitly, but this manifest is public", {
      kind: "track-without-sealing",
    });

  const needsSaltUpdate = isNew || (mode === "full" && !chain.byDigest.has(linked.manifest.digest));
  const { source, manifest } = needsSaltUpdate ? updateSalt(linked, { claim, chain, mode }, options) : linked;
  // `resolveAmendmentLink` may have waited for a later `created_at`.
  const now = new Date(Math.max(claimState.now.getTime(), options.amend ? manifest.createdAtMs : 0));
  claim.checkRegistrable(manifest, { chain, now });
  if (isNew) {
    checkSalt(manifest, mode, chain, options);
    await checkAgainstBackups(manifest, mode, options);
  }
  if (options.ephemeral && mode === "hash-only" && manifest.digest !== claim.manifest.digest) {
    throw createUsageError(
      options.amend
        ? "a sealed amendment made in CI would be lost with the checkout"
        : "a salt made in CI would be lost with the checkout",
      { kind: options.amend ? "ephemeral-amendment" : "ephemeral-salt" },
    );
  }

  const predecessor = chain.byDigest.get(manifest.priorHash ?? "")?.manifest;
  const others =
    mode === "full"
      ? chain.revisions.filter((revision) => !revision.published && revision.digest !== manifest.digest)
      : [];
  return {
    claim,
    claimState,
    manifest,
    source,
    form: { mode, bare: options.bare, reveal: mode === "full" },
    changes: predecessor && diffManifests(predecessor, manifest),
    storage: mode === "hash-only" ? await planSealedStorage(claim, manifest, options) : undefined,
    alsoRevealed: options.revealAll ? getManifests(others, claim) : [],
    stillSealed: options.revealAll ? [] : others,
  };
}

/** Links the edit to its predecessor. If it was registered already, the result is that revision, salt included. */
async function linkAmendment(
  edit: ManifestDocument,
  claim: LocalClaim,
  claimState: ClaimState,
): Promise<ManifestDocument> {
  edit.assertEditable();
  const { link, registered } = await resolveAmendmentLink(edit.manifest, claimState, claim);
  const linked = edit.withLink(link);
  if (linked.manifest.digest === registered?.digest) return linked;
  if (registered) return linked.withSalt(getSalt(registered) as string | undefined);
  // A published salt no longer hides anything. Without a local receipt that shows publication, the claim stays sealed.
  return claim.hasPublishedSalt(linked.manifest) ? linked.withSalt(undefined) : linked;
}

/** Sets a unique salt in a new sealed revision, and removes the salt from a public amendment. */
function updateSalt(
  document: ManifestDocument,
  { claim, chain, mode }: { readonly claim: LocalClaim; readonly chain: Chain; readonly mode: Mode },
  { amend, hashOnly, salt }: IssueOptions,
): ManifestDocument {
  const { manifest } = document;
  if (mode === "full") return amend ? document.withSalt(undefined) : document;
  if (salt === false) return document;
  // `checkSalt` rejects an unusable salt that the options do not ask to replace.
  if (hasSalt(manifest) && !amend && !hashOnly) return document;
  // A relinked edit still has the salt of the revision it derives from, whose manifest may be unavailable.
  const isInherited = manifest.priorHash !== claim.manifest.priorHash || findSaltOwner(manifest, chain) !== undefined;
  return hasStrongSalt(manifest) && !isInherited ? document : document.withSalt(generateSalt());
}

/** Throws if the new revision `manifest` is a copy of a sealed manifest, and registering it would expose that one. */
async function checkAgainstBackups(manifest: Manifest, mode: Mode, options: IssueOptions): Promise<void> {
  const sealedClaimId = await findSealedClaimId(manifest, options);
  if (sealedClaimId === undefined) return;
  if (sealedClaimId !== manifest.claimId) {
    throw createUsageError(
      `metric_args.beforehand_salt is also the salt of claim ${sealedClaimId}, so revealing either claim would expose the other`,
      { kind: "copied-salt" },
    );
  }
  if (mode === "full" && !options.reveal) {
    throw createUsageError("this manifest was sealed without a salt", { kind: "sealed-without-salt" });
  }
}

function getManifests(revisions: readonly Revision[], { archive }: LocalClaim): Manifest[] {
  const missing = revisions.filter(({ manifest }) => !manifest);
  if (missing.length === 0) return revisions.flatMap(({ manifest }) => manifest ?? []);
  throw createUsageError(
    `revealing every revision needs the manifest of ${formatAbbreviatedList(missing.map(formatRevision))}, which is not in ${archive.directory}`,
    { kind: "missing-sealed-manifest" },
  );
}

/**
 * Writes a plan to disk. The preimage is durable before the file changes, and both are durable before anything is sent,
 * so no crash leaves a registered digest without its manifest.
 */
export async function writePlan(plan: Plan): Promise<void> {
  const { claim, manifest, source, form, storage } = plan;
  if (storage) await storeSealed(claim, plan, storage);
  await claim.archive.storeManifest(manifest, form.mode);
  await updateSidecars(claim.path, manifest);
  if (!equalBytes(source, claim.source)) await replaceFile(claim.path, source);
  // The file contains its predecessor's salt until this point, so the ignore rule is removed last.
  if (!storage) await setFileIgnored(claim.path, false);
}
