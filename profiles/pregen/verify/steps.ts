import { formatCount, formatDisplayTime, quote } from "../../../src/util/text.ts";
import { getReason } from "../format/reasons.ts";
import type { VerifiedDecision } from "./decision.ts";
import type { VerifiedEvidence } from "./evidence.ts";
import type { VerifiedLicense } from "./license.ts";
import type { Operator } from "./operators.ts";

// The steps of a verification result. Each `detail` states only what was proven.

export interface Step {
  readonly step: string;
  readonly outcome: "ok" | "failed" | "not-checked";
  readonly detail: string;
}

export const createPassedStep = (step: string, detail: string): Step => ({ step, outcome: "ok", detail });
export const createUncheckedStep = (step: string, detail: string): Step => ({ step, outcome: "not-checked", detail });

export function listOperatorSteps({ key, pinned, registries }: Operator): Step[] {
  const names = registries.map(({ name, prefix }) => `${quote(name)} (${prefix || "bare codes"})`).join(", ");
  return [
    createPassedStep("signed by", `${key.id}, ${pinned ? "a pinned key" : "a key in the directory"}`),
    names
      ? createPassedStep("registry", names)
      : createUncheckedStep("registry", "only a directory says whose codes this key may sign (V-10)"),
  ];
}

export function createDecisionStep({ decision, disposition, hard }: VerifiedDecision): Step {
  const { subject_id, licensee_id, provider_id, reason, license_id } = decision;
  const basis = reason ? `${quote(reason)}${hard ? ", hard" : ""}: ${getReason(reason).meaning}` : quote(license_id);
  const parties = `subject ${quote(subject_id)}, licensee ${quote(licensee_id)}, provider ${quote(provider_id)}`;
  return createPassedStep("decision", `${disposition} (${basis}) for ${parties}`);
}

export function listLicenseSteps({ license, body, subjectKey }: VerifiedLicense, isKeyPinned: boolean): Step[] {
  const parties = `from ${quote(body.subject_id)} to ${quote(body.licensee_id)}`;
  return [
    createPassedStep("license", `${quote(license.license_id)} ${parties}; both signatures are valid`),
    isKeyPinned
      ? createPassedStep("subject key", `${subjectKey.id}, as pinned`)
      : createUncheckedStep("subject key", `only the registry attests that ${subjectKey.id} is the subject's`),
  ];
}

export function listEvidenceSteps(verified: VerifiedEvidence, isKeyPinned: boolean): Step[] {
  const { operator, decision, license, events, recorded } = verified;
  return [
    ...listOperatorSteps(operator),
    decision
      ? createDecisionStep(decision)
      : createUncheckedStep("decision", "the bundle does not contain the signed decision"),
    ...(license ? listLicenseSteps(license, isKeyPinned) : []),
    ...(!license && isKeyPinned ? [createUncheckedStep("subject key", "the bundle contains no license")] : []),
    ...(decision?.disposition === "allow" ? [createConsentStep(verified)] : []),
    ...(verified.restsOnLicense
      ? [createUncheckedStep("standing", "whether the license had been revoked or used up")]
      : []),
    events.incomplete > 0
      ? createUncheckedStep(
          "audit",
          `${formatCount(events.incomplete, "event")} given without the members that were signed`,
        )
      : createPassedStep("audit", `hash and signature are valid for ${formatCount(events.verified, "event")}`),
    "notChecked" in recorded
      ? createUncheckedStep("recorded", recorded.notChecked)
      : createPassedStep(
          "recorded",
          `no later than ${formatDisplayTime(recorded.noLaterThan)}, entry ${recorded.index}`,
        ),
  ];
}

function createConsentStep({ restsOnLicense, subjectsOwnAct, license }: VerifiedEvidence): Step {
  if (!restsOnLicense) return createUncheckedStep("consent", "the bundle shows no license that covers this allow");
  const basis = "the allow is based on a license signed with the subject's key";
  if (subjectsOwnAct)
    return createPassedStep("consent", `${basis}: the subject's own act, under self custody as the registry states`);
  const custody =
    license?.license.key_custody === "managed" ? "which the registry manages" : "whose custody is not stated";
  return createPassedStep("consent", `${basis}, ${custody}: that shows use of the key, not that the subject agreed`);
}
