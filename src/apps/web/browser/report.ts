import type { DocumentVerificationResult } from "../../../../profiles/pregen/verify/document.ts";
import {
  describeCriteria,
  describeUnproven,
  formatCriteria,
  formatEvidenceDate,
  formatRelatedCounts,
  formatRevisionChanges,
  formatRevisionPosition,
  formatVerdict,
  formatWitnessed,
  listRegistrationFacts,
  RELATED_NOT_CHECKED,
} from "../../../../profiles/prml/format.ts";
import type { Manifest } from "../../../../profiles/prml/manifest/manifest.ts";
import type { Judgement } from "../../../../profiles/prml/verify/verdict.ts";
import type { VerifiedClaim } from "../../../../profiles/prml/verify/verify.ts";
import type { StepResult } from "../../../core/scitt/verification-result.ts";
import {
  capitalize,
  type Markup,
  markup,
  renderCode,
  renderFacts,
  renderFindingList,
  renderNoteList,
  renderNotice,
  renderTag,
  renderTextBlock,
  type Tone,
  truncateText,
} from "../markup.ts";
import type { ClaimResult } from "./claims.ts";

const NOT_VERIFIED = "Not verified: the evidence is invalid";
const CANNOT_CHECK = "Cannot check: the evidence is neither verified nor refuted";
const NO_VERDICT = "No verdict: the evidence is valid, but see the findings";
const TONES: Record<StepResult["outcome"], Tone> = { ok: "good", failed: "bad", "not-checked": "plain" };

function renderStepList(steps: readonly (StepResult & { readonly name: string })[]): Markup {
  const items = steps.map(
    ({ name, outcome, detail }) =>
      markup`<li data-outcome="${outcome}"><strong>${capitalize(name)}</strong><div>${renderTag(outcome.replace("-", " "), TONES[outcome])} ${truncateText(detail, 1000)}</div></li>`,
  );
  return markup`<ol class="steps">${items}</ol>`;
}

export function renderClaimReport({ name, judgement }: ClaimResult): Markup {
  const { steps, claim, findings, notes, inconclusive } = judgement;
  const [tone, outcome] = getClaimOutcome(judgement);
  const date = claim && formatEvidenceDate(claim);
  return markup`<article>
    ${renderNotice(tone, outcome, markup`<p>${renderCode(name)}${date && `, ${date}`}</p>${inconclusive && markup`<p>${truncateText(capitalize(inconclusive), 1000)}</p>`}${findings.length > 0 && renderFindingList(findings)}`)}
    ${claim && renderClaimFacts(claim)}${renderNoteList(notes)}${renderStepList(steps)}</article>`;
}

function getClaimOutcome({ claim, findings, verdict, inconclusive }: Judgement): [Tone, string] {
  if (inconclusive) return ["caution", CANNOT_CHECK];
  if (!claim) return ["bad", NOT_VERIFIED];
  if (findings.length > 0) return ["bad", NO_VERDICT];
  const { manifest } = claim.revision;
  if (!manifest) return ["good", "Verified as registered: a sealed claim"];
  if (!verdict) return ["good", `Verified as registered: ${describeCriteria(manifest)}`];
  return verdict.passed
    ? ["good", `Pass: ${formatVerdict(manifest, verdict)}`]
    : ["bad", `Fail: ${formatVerdict(manifest, verdict)}`];
}

function renderClaimFacts(claim: VerifiedClaim): Markup {
  const { iss, sub, revision, related, witnessed } = claim;
  const { fingerprint } = revision.first.inclusion.service;
  const relatedClaimItems = related?.claims.map(
    (manifest) => markup`<div>${renderCode(manifest.claimId)} <bdi>${formatCriteria(manifest)}</bdi></div>`,
  );
  return renderFacts([
    ["claim", renderCode(truncateText(sub, 1000))],
    ["signed by", renderCode(truncateText(iss, 1000))],
    ...listRegistrationFacts(revision),
    ["service trusted", fingerprint ? renderCode(fingerprint) : "one that your trust file identifies by its key"],
    ["witnessed", formatWitnessed(witnessed)],
    ["history", formatRevisionPosition(claim)],
    ["changes", truncateText(formatRevisionChanges(revision) ?? "", 1000)],
    ["same issuer", related ? [formatRelatedCounts(related), relatedClaimItems] : RELATED_NOT_CHECKED],
    ["not shown", describeUnproven(revision)],
  ]);
}

export function renderPermissionReport(name: string, verification: DocumentVerificationResult): Markup {
  const { steps, findings, witnessed } = verification;
  const [tone, heading] = getPermissionOutcome(verification);
  return markup`<article>
    ${renderNotice(tone, heading, markup`<p>${renderCode(name)}</p>${findings.length > 0 && renderFindingList(findings)}`)}
    ${witnessed && renderFacts([["witnessed", formatWitnessed(witnessed)]])}
    ${renderStepList(steps.map((step) => ({ ...step, name: step.step })))}</article>`;
}

/** Returns the tone and heading. A valid PRE-GEN refusal gets `caution`, so it is not mistaken for permission. */
function getPermissionOutcome({
  verdict,
  kind,
  disposition,
  inconclusive,
}: DocumentVerificationResult): [Tone, string] {
  if (inconclusive) return ["caution", CANNOT_CHECK];
  if (verdict === "invalid") return ["bad", NOT_VERIFIED];
  if (verdict === "guard-failed") return ["bad", NO_VERDICT];
  const heading = `Verified PRE-GEN ${kind}${disposition ? `: ${disposition}` : ""}`;
  return disposition === "allow"
    ? ["good", heading]
    : ["caution", disposition ? `${heading}, which is not permission` : heading];
}

export function renderManifestReport({ name, manifest }: { name: string; manifest: Manifest }): Markup {
  return renderNotice("caution", "Not verified yet: add the .scitt file or a bundle", [
    markup`<p>${renderCode(name)} is a valid manifest, which alone proves nothing.</p>`,
    renderFacts([
      ["criteria", markup`<bdi>${describeCriteria(manifest)}</bdi>`],
      ["digest", renderCode(manifest.digest)],
    ]),
  ]);
}

export function renderErrorReport(message: string): Markup {
  return renderNotice(
    "caution",
    "Nothing was verified",
    message.includes("\n") ? renderTextBlock(message) : markup`<p>${message}</p>`,
  );
}
