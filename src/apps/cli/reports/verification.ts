import { abbreviateDigest } from "../../../../profiles/prml/findings.ts";
import {
  describeUnproven,
  formatCriteria,
  formatEvidenceDate,
  formatRelatedCounts,
  formatRevisionChanges,
  formatRevisionCounts,
  formatRevisionPosition,
  formatVerdict,
  RELATED_NOT_CHECKED,
} from "../../../../profiles/prml/format.ts";
import type { Judgement } from "../../../../profiles/prml/verify/verdict.ts";
import type { VerifiedClaim } from "../../../../profiles/prml/verify/verify.ts";
import { isFutureTime } from "../../../core/scitt/validity.ts";
import type { Step } from "../../../core/scitt/verification-result.ts";
import { serializeWitnessed } from "../../../core/scitt/witnessed.ts";
import { EXIT } from "../../../util/errors.ts";
import { appendHint } from "../hints/index.ts";
import { formatRow, type Report } from "../output.ts";
import {
  formatFindingRows,
  formatRegistrationRows,
  formatRelatedClaims,
  formatWitnessedRows,
  serializeAsOf,
  serializeChain,
  serializeRegistrationTime,
  serializeRelated,
} from "./claim.ts";
import { formatRunRows, serializeRun } from "./run.ts";

/** The number of latest revisions whose changes are shown. `history` shows all of them. */
const RECENT_REVISION_COUNT = 3;

export function createVerificationReport(result: Judgement): Report {
  const judgement = addErrorHint(result);
  const { claim, exit } = judgement;
  return {
    json: serializeResult(judgement),
    lines: claim ? formatVerifiedClaim(judgement, claim) : formatFailure(judgement),
    exit,
  };
}

/** Appends the command-line remedy wherever the result contains the message of the error that stopped it. */
function addErrorHint(judgement: Judgement): Judgement {
  const { steps, inconclusive, reason } = judgement;
  if (!reason) return judgement;
  const failedStep = steps.find(({ outcome, detail }) => outcome === "failed" || detail === inconclusive);
  return {
    ...judgement,
    inconclusive: inconclusive && appendHint(inconclusive, reason),
    steps: steps.map((step) => (step === failedStep ? { ...step, detail: appendHint(step.detail, reason) } : step)),
  };
}

function formatFailure({ steps, inconclusive, notes }: Judgement): string[] {
  if (inconclusive) return [`CANNOT CHECK  ${inconclusive}`, ...formatFindingRows([], notes)];
  const executedSteps = steps.slice(0, steps.findIndex(({ outcome }) => outcome === "failed") + 1);
  return [
    "NOT VERIFIED  the evidence is invalid",
    ...executedSteps.map(({ step, name, outcome, detail }) =>
      formatRow(`step ${step}`, `${name} ${outcome === "failed" ? "FAILED" : outcome}: ${detail}`),
    ),
  ];
}

function formatVerifiedClaim(judgement: Judgement, claim: VerifiedClaim): string[] {
  const { steps, findings, notes } = judgement;
  const { iss, sub, revision, related } = claim;
  return [
    [formatHeadline(judgement, claim), formatEvidenceDate(claim) ?? []].flat().join("   "),
    formatRow("same issuer", related ? formatRelatedCounts(related) : RELATED_NOT_CHECKED),
    ...(related ? formatRelatedClaims(related) : []),
    formatRow("claim", `${sub}, digest ${abbreviateDigest(revision.digest)}`),
    formatRow("signed by", iss),
    ...formatRegistrationRows(revision),
    ...formatWitnessedRows(claim.witnessed),
    ...formatHistoryRows(claim),
    ...formatRunRows(judgement),
    ...formatStepRows(steps),
    ...formatFindingRows(findings, notes),
    formatRow("not shown", describeUnproven(revision)),
  ];
}

function formatHeadline({ verdict, exit }: Judgement, { revision: { manifest } }: VerifiedClaim): string {
  const subject = manifest ? formatCriteria(manifest) : "a sealed claim";
  if (exit === EXIT.finding) return `NO VERDICT  ${subject}: the evidence is valid, but see the findings`;
  if (!verdict || !manifest) return `VERIFIED  ${subject}`;
  const source = verdict.source ? `   (${verdict.source})` : "";
  return `${verdict.passed ? "PASS" : "FAIL"}  ${formatVerdict(manifest, verdict)}${source}`;
}

function formatHistoryRows(claim: VerifiedClaim): string[] {
  const { chain, history } = claim;
  const { revisions, operative } = chain;
  const changes = revisions.slice(-RECENT_REVISION_COUNT).flatMap((amendment) => {
    const text = formatRevisionChanges(amendment);
    const revisionLabel = operative
      ? `revision ${revisions.indexOf(amendment) + 1}`
      : abbreviateDigest(amendment.digest);
    return text ? [formatRow("", `${text} in ${revisionLabel}`)] : [];
  });
  const hasSealedRevision = history && revisions.some(({ first }) => first.criteria.mode === "hash-only");
  return [
    formatRow("history", formatRevisionPosition(claim)),
    ...(hasSealedRevision ? [formatRow("", formatRevisionCounts(chain))] : []),
    ...changes,
  ];
}

function formatStepRows(steps: readonly Step[]): string[] {
  const formatNames = (group: readonly Step[]): string => group.map(({ step, name }) => `${step} ${name}`).join(", ");
  const remainingSteps = steps.filter(({ outcome }) => outcome !== "ok");
  const reasons = new Map(
    remainingSteps.map(({ detail, outcome }) => [detail, outcome === "failed" ? "FAILED" : "not checked"]),
  );
  return [
    formatRow("steps ok", formatNames(steps.filter(({ outcome }) => outcome === "ok"))),
    ...[...reasons].map(([reason, label]) =>
      formatRow(label, `${formatNames(remainingSteps.filter(({ detail }) => detail === reason))}: ${reason}`),
    ),
  ];
}

function serializeResult(judgement: Judgement): object {
  const { claim, steps, findings, notes, inconclusive, exit } = judgement;
  const history = claim?.history;
  return {
    exit,
    inconclusive: inconclusive ?? null,
    current: history?.current ?? false,
    steps,
    findings,
    notes,
    iss: claim?.iss ?? null,
    sub: claim?.sub ?? null,
    digest: claim?.revision.digest ?? null,
    mode: claim?.mode ?? null,
    index: claim?.revision.first.inclusion.index ?? null,
    registeredNoLaterThan: serializeRegistrationTime(claim?.revision.first),
    futureReceipt: isFutureTime(claim?.revision.first.inclusion.time),
    publishedNoLaterThan: serializeRegistrationTime(claim?.revision.published),
    witnessed: claim ? serializeWitnessed(claim.witnessed) : null,
    service: claim?.revision.first.inclusion.service.fingerprint ?? null,
    history: history
      ? { complete: history.complete, asOf: serializeAsOf(history), ...serializeChain(claim.chain) }
      : null,
    related: claim?.related ? serializeRelated(claim.related) : null,
    ...serializeRun(judgement),
  };
}
