import type { Registered } from "../../../src/core/scitt/history.ts";
import { parseStatement, type Statement } from "../../../src/core/scitt/statement.ts";
import type { Trust } from "../../../src/core/scitt/trust.ts";
import {
  checkIssuer,
  failStep,
  passStep,
  type StepResult,
  skipStep,
} from "../../../src/core/scitt/verification-result.ts";
import { verifyStatement } from "../../../src/core/scitt/verify-statement.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { formatCount, formatRfc3339, quote } from "../../../src/util/text.ts";
import {
  createReversedLinkFinding,
  findLinkMismatches,
  findMissingPredecessors,
  getLinkOrder,
} from "../chain/inconsistencies.ts";
import { formatPosition, formatRevision, type Revision } from "../chain/revision.ts";
import { abbreviateDigest, formatAbbreviatedList } from "../findings.ts";
import { describeChange, diffManifests } from "../manifest/diff.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { type Criteria, isUntyped, type Mode, readCriteria } from "../statement.ts";

// The profile's verification procedure, one function per step, with no I/O. Steps 1 to 5 throw if the evidence is
// invalid; step 6 can only report that valid evidence is inconsistent.

/** A digest that was published apart from the log, such as in a `.prml.sha256` file. */
export interface PublishedDigest {
  readonly source: string;
  readonly digest: string;
}

const NO_MANIFEST = skipStep("the statement is sealed, and no manifest was disclosed");

/** Step 1: a trusted service's log contains the statement, and its issuer signed it. */
export async function checkReceipt(
  transparent: Uint8Array,
  trust: Trust,
  expectedIssuer: string | undefined,
): Promise<StepResult & { registered: Registered }> {
  const statement = parseStatement(transparent);
  const registered = { statement, inclusion: await verifyStatement(statement, trust) };
  checkIssuer(statement, expectedIssuer);
  return {
    ...passStep(`signed by its issuer, and in a trusted service's log as ${formatPosition(registered)}`),
    registered,
  };
}

/** Step 2: the payload matches its mode. The mode is never inferred from the payload. */
export function determineMode(
  statement: Statement,
  requestedMode: Mode | undefined,
): StepResult & { criteria: Criteria } {
  if (requestedMode === undefined && isUntyped(statement)) {
    throw new BeforehandError("usage", "this statement does not declare its mode", {
      reason: { kind: "undeclared-mode" },
    });
  }
  const criteria = readCriteria(
    statement,
    requestedMode ?? (statement.contentType === undefined ? "hash-only" : "full"),
  );
  const payload = criteria.mode === "full" ? "a manifest's canonical bytes" : "32 bytes";
  return { ...passStep(`${criteria.mode}: the payload is ${payload}`), criteria };
}

/** Step 3: the statement is about this claim. */
export function checkSubject({ sub }: Statement, manifest: Manifest | undefined): StepResult {
  if (!manifest) return NO_MANIFEST;
  if (sub !== manifest.claimId) {
    throw new BeforehandError("bad-proof", `the statement is about ${quote(sub)}, not the claim ${manifest.claimId}`);
  }
  return passStep(`sub is the claim_id, ${sub}`);
}

/** Step 4: the digest is computed from the canonical bytes, never from the file as received. */
export function checkCanonicalForm(manifest: Manifest | undefined): StepResult {
  return manifest ? passStep(`${manifest.canonical.length} canonical bytes, SHA-256 ${manifest.digest}`) : NO_MANIFEST;
}

/** Step 5: that digest is the registered one. */
export function compareDigest(
  criteria: Criteria,
  manifest: Manifest | undefined,
  published: readonly PublishedDigest[],
): StepResult {
  if (!manifest) return NO_MANIFEST;
  if (manifest.digest !== criteria.digest) {
    const changes = criteria.manifest ? diffManifests(criteria.manifest, manifest).map(describeChange) : [];
    const changeList = changes.length > 0 ? ` (${formatAbbreviatedList(changes)})` : "";
    throw new BeforehandError(
      "bad-proof",
      `the manifest's digest is ${abbreviateDigest(manifest.digest)}, but ${abbreviateDigest(criteria.digest)} was registered${changeList}`,
    );
  }
  for (const { source, digest } of published) {
    if (digest === manifest.digest) continue;
    throw new BeforehandError(
      "bad-proof",
      `${source} contains ${abbreviateDigest(digest)}, not ${abbreviateDigest(manifest.digest)}`,
    );
  }
  return passStep(
    `the digest is the one in ${formatAbbreviatedList(["the statement", ...published.map(({ source }) => source)])}`,
  );
}

/** Step 6: each link back to the root is consistent with log order, where the issuer claims sequencing. */
export function checkChainOrder(revision: Revision, inHistory: boolean, assumeSequencing: boolean): StepResult {
  const lineage = new Set([revision]);
  for (const { predecessor } of lineage) if (predecessor) lineage.add(predecessor);
  let uncheckedReason: string | undefined;
  for (const link of lineage) {
    const order = getLinkOrder(link, assumeSequencing);
    const [finding] = [
      ...findLinkMismatches(link),
      ...(order === "reversed" ? [createReversedLinkFinding(link)] : []),
      ...(inHistory && order !== "unclaimed" ? findMissingPredecessors([link]) : []),
    ];
    if (finding) return failStep(finding.detail);
    if (order !== "agrees" && link.priorHash !== undefined) uncheckedReason ??= describeUncheckedLink(link, order);
  }
  if (uncheckedReason) return skipStep(uncheckedReason);
  if (lineage.size > 1)
    return passStep(`the log has all ${formatCount(lineage.size, "revision")} in the order of their links`);
  return skipStep(revision.manifest ? "the manifest has no prior_hash" : "a sealed manifest may hide a prior_hash");
}

function describeUncheckedLink(link: Revision, order: "unclaimed" | "unknown" | "reversed"): string {
  if (order === "unclaimed") return `the issuer does not claim the sequencing requirement for ${formatRevision(link)}`;
  if (link.predecessor) return "the receipts authenticate no position in the log";
  return `the predecessor ${abbreviateDigest(link.priorHash as string)} is not available`;
}

/** Step 7: reports the service's time, as an upper bound only. */
export function reportTimeBound({ first, published, manifest }: Revision): StepResult {
  if (!first.inclusion.time) return skipStep("the receipt carries no time");
  const bound = `registered no later than ${formatRfc3339(first.inclusion.time)}`;
  if (first === published) return passStep(`the manifest was ${bound}`);
  if (!manifest) return passStep(`a commitment to this digest was ${bound}; no manifest has been shown to match it`);
  const disclosed = published?.inclusion.time;
  const publication = disclosed ? `, which was published no later than ${formatRfc3339(disclosed)},` : "";
  return passStep(`a commitment was ${bound}, and the manifest${publication} reproduces its digest`);
}
