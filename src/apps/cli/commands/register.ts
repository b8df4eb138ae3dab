import { LocalClaim } from "../../../../profiles/prml/files/local-claim.ts";
import { type ClaimStateSource, type Plan, planFile, writePlan } from "../../../../profiles/prml/files/plan.ts";
import { registerFile, signFile } from "../../../../profiles/prml/files/register.ts";
import { formatCriteria, formatRegistrationBound } from "../../../../profiles/prml/format.ts";
import { getSalt } from "../../../../profiles/prml/manifest/salt.ts";
import { createStatementContent } from "../../../../profiles/prml/statement.ts";
import { DEFAULT_SERVICE } from "../../../client/client.ts";
import type { Connection } from "../../../client/connection.ts";
import { resolveIssuer } from "../../../client/enrolled-issuer.ts";
import { isForeignServiceError } from "../../../client/foreign.ts";
import { getIssuerName } from "../../../core/scitt/statement.ts";
import { isFutureTime } from "../../../core/scitt/validity.ts";
import { BeforehandError, toBeforehandError } from "../../../util/errors.ts";
import { getClaimPath } from "../../web/paths.ts";
import { formatErrorMessage } from "../hints/index.ts";
import { formatRow, printDiagnostic, type Report } from "../output.ts";
import { formatFutureReceiptRows, serializeRegistrationTime } from "../reports/claim.ts";
import { createDryRunReport, formatPlanRows, serializePlan } from "../reports/plan.ts";
import { connectAndPin, connectToService, loadTrust } from "../session.ts";
import { createMissingKeyError, findIssuerName, findSigner, loadIssuer } from "../signer.ts";
import { isCi } from "../terminal.ts";
import { hasArtifactOptions, type IssueFlags, runRegisterArtifact, runSignArtifact } from "./artifact.ts";

const ENROLLED_NAME_NOTE = "the service was not contacted; if it has enrolled this key, `register` signs as that name";

export function runRegister(path: string, flags: IssueFlags): Promise<Report> {
  return hasArtifactOptions(flags) ? runRegisterArtifact(path, flags) : registerOrAmend(path, flags, false);
}

export async function runAmend(path: string, flags: IssueFlags): Promise<Report> {
  return flags.prepare ? prepareAmendment(path, flags) : registerOrAmend(path, flags, true);
}

async function registerOrAmend(path: string, flags: IssueFlags, isAmendment: boolean): Promise<Report> {
  // The file is read first, so that an invalid file neither creates a key nor pins a service.
  const claim = await openClaim(path);
  if (flags.dryRun) {
    // Only the service has the predecessor's receipt in a fresh checkout.
    const needsHistory = claim.statements.length === 0 && (isAmendment || claim.manifest.priorHash !== undefined);
    return runDryRun(claim, flags, { amend: isAmendment, online: needsHistory || flags.revealAll === true });
  }
  const issuer = await loadIssuer(flags);
  const connection = await connectAndPin(flags).catch((error) => {
    if (!isForeignServiceError(error)) throw error;
    throw new BeforehandError(
      "usage",
      `${flags.service ?? DEFAULT_SERVICE} is not a Beforehand service, so it has no history to check a claim against. Check the URL; for another kind of service, use \`beforehand sign\`, then \`beforehand submit\``,
    );
  });
  const registration = await registerFile(claim, {
    ...flags,
    issuer,
    connection,
    amend: isAmendment,
    ephemeral: isCi(),
  });
  const { plan, statement, inclusion, evidence, repeated } = registration;
  const url = `${connection.client.url}/${getClaimPath(statement)}`;
  return {
    json: {
      iss: statement.iss,
      ...serializePlan(plan),
      index: inclusion.index,
      registeredNoLaterThan: serializeRegistrationTime(registration),
      futureReceipt: isFutureTime(inclusion.time),
      repeated,
      service: connection.client.url,
      evidence,
      url,
    },
    lines: [
      `${repeated ? "ALREADY REGISTERED" : "REGISTERED"}  ${formatCriteria(plan.manifest)}`,
      ...formatPlanRows(plan),
      formatRow("signed by", statement.iss),
      formatRow("registered", formatRegistrationBound(registration)),
      ...formatFutureReceiptRows(inclusion.time),
      formatRow("evidence", evidence),
      formatRow("page", url),
    ],
  };
}

export async function runSign(path: string, flags: IssueFlags): Promise<Report> {
  if (hasArtifactOptions(flags)) return runSignArtifact(path, flags);
  const claim = await openClaim(path);
  if (flags.dryRun) return runDryRun(claim, flags, { amend: false, online: false });
  const { plan, statement, out } = await signFile(claim, {
    ...flags,
    issuer: await loadIssuer(flags),
    trust: await loadTrust(flags),
    ephemeral: isCi(),
  });
  return {
    json: { iss: statement.iss, ...serializePlan(plan), out },
    lines: [
      `SIGNED, NOT YET REGISTERED  ${formatCriteria(plan.manifest)}`,
      ...formatPlanRows(plan),
      formatRow("signed by", statement.iss),
      formatRow("statement", out),
    ],
  };
}

function openClaim(path: string): Promise<LocalClaim> {
  return LocalClaim.open(path).catch((error: unknown) => {
    if (
      ["invalid-manifest", "too-large"].includes(toBeforehandError(error).code) &&
      !/\.(prml(\.json)?|ya?ml)$/i.test(path)
    ) {
      printDiagnostic(`${path} is read as a manifest. Any other file needs --content-type and --sub.`);
    }
    throw error;
  });
}

async function prepareAmendment(path: string, flags: IssueFlags): Promise<Report> {
  const claim = await LocalClaim.open(path);
  const log = await resolveLog(claim, flags);
  const plan = await planFile(claim, log, { ...flags, amend: true, ephemeral: isCi() && !flags.dryRun });
  if (flags.dryRun) return createPlanDryRunReport(plan, log.iss);
  await writePlan(plan);
  const isSealed = plan.form.mode === "hash-only";
  const modeFlag = isSealed ? " --hash-only" : flags.reveal ? " --reveal" : "";
  const transferStep =
    plan.storage?.git === "ignored"
      ? "give CI the file and its archive privately (in a private repository, repeat with --track)"
      : `commit the file and its archive${isSealed ? " to a private repository" : ""}`;
  return {
    json: serializePlan(plan),
    lines: [
      `PREPARED, NOT YET REGISTERED  ${formatCriteria(plan.manifest)}`,
      ...formatPlanRows(plan),
      formatRow(
        "next",
        `${transferStep}, then: beforehand register FILE${modeFlag} (or sign FILE${modeFlag}, for a platform)`,
      ),
    ],
  };
}

/** Resolves the issuer and the log. A user who prepares an amendment for CI may lack its key, or access to its service. */
async function resolveLog(claim: LocalClaim, flags: IssueFlags): Promise<ClaimStateSource> {
  const knownName = flags.issuer ?? claim.statements[0]?.iss;
  if (knownName === undefined && !(await findSigner(flags)))
    throw createMissingKeyError("or specify the issuer with --issuer");
  try {
    const connection = await connectToService(flags);
    return { iss: knownName ?? ((await findSigningName(claim, flags, connection)) as string), connection };
  } catch (error) {
    const { code } = toBeforehandError(error);
    if (code !== "unavailable" || claim.statements.length === 0) throw error;
    printDiagnostic(`${formatErrorMessage(error)}; using the locally stored receipts`);
    return { iss: knownName, trust: await loadTrust(flags) };
  }
}

/** Returns the name that registering `claim` would sign as. Without a `connection`, enrolments are unknown. */
async function findSigningName(
  claim: LocalClaim,
  flags: IssueFlags,
  connection?: Connection,
): Promise<string | undefined> {
  const signer = await findSigner(flags);
  if (!signer || flags.issuer !== undefined) return findIssuerName(flags);
  const issuer = claim.inferIssuer({ signer });
  return getIssuerName(connection ? await resolveIssuer(connection, issuer, claim.manifest.claimId) : issuer);
}

async function runDryRun(
  claim: LocalClaim,
  flags: IssueFlags,
  { amend, online }: Record<"amend" | "online", boolean>,
): Promise<Report> {
  const connection = online && (await findIssuerName(flags)) !== undefined ? await connectToService(flags) : undefined;
  const iss = await findSigningName(claim, flags, connection);
  const log: ClaimStateSource =
    connection && iss !== undefined ? { iss, connection } : { iss, trust: await loadTrust(flags) };
  const plan = await planFile(claim, log, { ...flags, amend, ephemeral: isCi() });
  const isNameUncertain = !connection && flags.issuer === undefined && claim.statements.length === 0;
  return createPlanDryRunReport(plan, iss, isNameUncertain ? [ENROLLED_NAME_NOTE] : []);
}

function createPlanDryRunReport(plan: Plan, iss: string | undefined, extraNotes: readonly string[] = []): Report {
  const hasNewSalt = plan.form.mode === "hash-only" && getSalt(plan.manifest) !== getSalt(plan.claim.manifest);
  const notes = [
    ...extraNotes,
    ...(hasNewSalt ? ["the real run writes another random salt, so its digest will differ"] : []),
  ];
  // Nothing is stored, so the report must not name a backup.
  const planWithoutStorage = { ...plan, storage: undefined };
  const details = { json: serializePlan(planWithoutStorage, notes), lines: formatPlanRows(planWithoutStorage, notes) };
  return createDryRunReport(
    formatCriteria(plan.manifest),
    iss,
    createStatementContent(plan.manifest, plan.form),
    details,
  );
}
