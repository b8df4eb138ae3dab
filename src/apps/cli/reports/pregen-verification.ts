import type { DocumentVerificationResult } from "../../../../profiles/pregen/verify/document.ts";
import { serializeWitnessed } from "../../../core/scitt/witnessed.ts";
import { EXIT } from "../../../util/errors.ts";
import { formatRfc3339 } from "../../../util/text.ts";
import { formatRow, type Report } from "../output.ts";
import { formatWitnessedRows } from "./claim.ts";

const VERDICTS = {
  verified: { exit: EXIT.ok, headline: "VERIFIED" },
  "not-allowed": { exit: EXIT.criteriaNotMet, headline: "NOT ALLOWED" },
  "guard-failed": { exit: EXIT.finding, headline: "NO VERDICT" },
  invalid: { exit: EXIT.evidence, headline: "NOT VERIFIED" },
} as const;

export function createPregenReport(verification: DocumentVerificationResult): Report {
  const { kind, verdict, steps, findings, disposition, recordedNoLaterThan, witnessed, inconclusive } = verification;
  const { exit, headline } = VERDICTS[verdict];
  return {
    exit,
    json: {
      kind: kind ?? null,
      verdict,
      inconclusive: inconclusive ?? null,
      steps,
      findings,
      pgCode: verification.pgCode ?? null,
      disposition: disposition ?? null,
      restsOnLicense: verification.restsOnLicense ?? false,
      subjectsOwnAct: verification.subjectsOwnAct ?? false,
      recordedNoLaterThan: recordedNoLaterThan ? formatRfc3339(recordedNoLaterThan) : null,
      witnessed: witnessed ? serializeWitnessed(witnessed) : null,
    },
    lines: [
      `${inconclusive ? "CANNOT CHECK" : headline}  ${kind ?? "document"}${disposition ? `: ${disposition}` : ""}`,
      ...findings.map(({ detail }) => formatRow("FINDING", detail)),
      ...steps.map(({ step, outcome, detail }) =>
        formatRow(step, outcome === "not-checked" ? `not checked: ${detail}` : detail),
      ),
      ...(witnessed ? formatWitnessedRows(witnessed) : []),
    ],
  };
}
