import * as v from "valibot";
import { quote } from "../../../src/util/text.ts";
import { getNamespace, parseCode } from "../format/code.ts";
import { findCallerViolation, findUseViolation, isInTerm } from "../format/coverage.ts";
import type { Decision } from "../format/decision.ts";
import { licenseBodySchema } from "../format/license.ts";
import { collectObligations, listUnmetObligations } from "../format/obligations.ts";
import { intendedUseSchema } from "../format/request.ts";
import type { VerifiedLicense } from "./license.ts";

/** A license that predates version markers has a string for `purpose`, and `{}` for no extensions. */
const termsSchema = v.object({
  ...v.omit(licenseBodySchema, ["v", "purpose"]).entries,
  extensions: v.union([
    licenseBodySchema.entries.extensions,
    v.pipe(
      v.strictObject({}),
      v.transform(() => []),
    ),
  ]),
});

/** Returns the first reason why the license's terms do not cover an allow. The subject signs terms, not decisions. */
export function findCoverageProblem(decision: Decision, { body, license }: VerifiedLicense): string | undefined {
  const [parsedTerms, use] = [v.safeParse(termsSchema, body), v.safeParse(intendedUseSchema, decision.intended_use)];
  if (!parsedTerms.success || !use.success) return "cannot be compared with the intended use";
  const terms = parsedTerms.output;

  if (terms.subject_id !== decision.subject_id && !isSubjectOf(license.license_id, decision.subject_id)) {
    return `is for the subject ${quote(terms.subject_id)}`;
  }
  if (terms.licensee_id !== decision.licensee_id) return `is for the licensee ${quote(terms.licensee_id)}`;
  if (!isInTerm(terms, decision.issued_at)) return "was not in its term";
  // The standard does not name implied obligations, so only a decision with `vocabulary_version` must have them (§6.3).
  const obligations = decision.vocabulary_version ? collectObligations(terms) : terms.required_obligations;
  const [dropped] = listUnmetObligations(obligations, decision.obligations);
  if (dropped !== undefined) return `has the obligation ${quote(dropped)}, which the decision drops`;

  const linkId = decision.provider_user_binding === "verified" ? decision.provider_identity_link_id : "";
  const violation =
    findCallerViolation(terms, decision.provider_id, linkId ?? "") ??
    findUseViolation(terms, { modality: decision.modality, intended_use: use.output }, decision.issued_at);
  return violation?.detail;
}

/** A decision may echo the subject's PG code where the license has its id. A license id contains that code's serial. */
function isSubjectOf(licenseId: string, subject: string): boolean {
  const parsed = parseCode(subject);
  if (!parsed.valid || parsed.kind !== "subject") return false;
  const serial = /^PG-(?:STD|SUB)-(\d+)$/.exec(parsed.code) ?? /(\d+).$/.exec(parsed.code);
  return getNamespace(licenseId) === parsed.namespace && licenseId.split("-").at(-2) === serial?.[1];
}
