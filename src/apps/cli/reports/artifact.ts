import type { ArtifactVerification } from "../../../../profiles/general/verify.ts";
import { formatRegistrationBound } from "../../../../profiles/prml/format.ts";
import { isFutureTime } from "../../../core/scitt/validity.ts";
import type { Identity } from "../../../core/scitt/verify-statement.ts";
import { serializeWitnessed } from "../../../core/scitt/witnessed.ts";
import { formatDisplayTime } from "../../../util/text.ts";
import { formatRow, type Report } from "../output.ts";
import { formatFindingRows, formatWitnessedRows, serializeRegistrationTime } from "./claim.ts";
import { createVerificationReport } from "./verification.ts";

const KEY_SOURCE_DESCRIPTIONS: Record<Identity["vouchedBy"], string> = {
  "did:key": "itself: the did:key encodes the key",
  enrolment: "its enrolment in the service's log",
  anchor: "a certificate path to an anchor in the service's log; revocation is not checked",
  "did:x509": "a certificate path to the CA that the did:x509 encodes, which may be any CA; revocation is not checked",
  "trust file": "a key in your trust file",
};

export function createArtifactReport(verification: ArtifactVerification): Report {
  const { artifact, steps, findings, notes } = verification;
  // Contains the JSON members of every verification result, and the lines for a failed one.
  const baseReport = createVerificationReport(verification);
  if (!artifact) return baseReport;
  const { statement, inclusion, witnessed, envelope, digest, isCurrent } = artifact;
  const { iss, sub } = statement;
  const contentType = (envelope ?? statement).contentType ?? null;
  const hash = envelope?.hash.name ?? "sha256";
  const description = `a general statement (${contentType ?? "no content type"})`;
  const asOf = isCurrent ? "" : `   as of ${inclusion.time ? formatDisplayTime(inclusion.time) : "its registration"}`;
  return {
    ...baseReport,
    json: {
      ...baseReport.json,
      current: isCurrent,
      iss,
      sub: sub || null,
      digest,
      mode: envelope ? "hash-envelope" : statement.message.payload ? "attached" : "detached",
      index: inclusion.index ?? null,
      registeredNoLaterThan: serializeRegistrationTime(artifact),
      futureReceipt: isFutureTime(inclusion.time),
      witnessed: serializeWitnessed(witnessed),
      service: inclusion.service.fingerprint ?? null,
      vouchedBy: inclusion.vouchedBy,
      contentType,
      hash,
      location: envelope?.location ?? null,
    },
    lines: [
      findings.length > 0
        ? `NO VERDICT  ${description}: the evidence is valid, but see the findings`
        : `VERIFIED  ${description}${asOf}`,
      formatRow("subject", sub || "none"),
      formatRow("content", `${hash} ${digest}`),
      formatRow("signed by", iss),
      formatRow("vouched by", KEY_SOURCE_DESCRIPTIONS[inclusion.vouchedBy]),
      formatRow("registered", formatRegistrationBound(artifact)),
      ...formatWitnessedRows(witnessed),
      ...steps.map(({ step, name, outcome, detail }) =>
        formatRow(`step ${step}`, `${name} ${outcome.replace("-", " ")}: ${detail}`),
      ),
      ...formatFindingRows(findings, notes),
      formatRow("not shown", "that the content is true, or that no later statement replaces it"),
    ],
  };
}
