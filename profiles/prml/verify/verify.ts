import { checkHistoryIncludes, type History, type Registered } from "../../../src/core/scitt/history.ts";
import type { Statement } from "../../../src/core/scitt/statement.ts";
import { restrictToService, type Trust } from "../../../src/core/scitt/trust.ts";
import { describeFutureTime, findValidityViolation } from "../../../src/core/scitt/validity.ts";
import {
  createFailedVerification,
  numberSteps,
  type StepResult,
  type VerificationResult,
} from "../../../src/core/scitt/verification-result.ts";
import { verifyStatement } from "../../../src/core/scitt/verify-statement.ts";
import { checkWitnesses, type Witnessed } from "../../../src/core/scitt/witnessed.ts";
import { BeforehandError, EXIT, toBeforehandError } from "../../../src/util/errors.ts";
import { buildChain, type Chain, getReportableFindings } from "../chain/chain.ts";
import { findRelatedClaims, type Related } from "../chain/related.ts";
import { formatPosition, type Revision } from "../chain/revision.ts";
import { getEarliestRegistration } from "../earliest-registration.ts";
import { type Finding, type FindingCode, formatAbbreviatedList } from "../findings.ts";
import type { Manifest } from "../manifest/manifest.ts";
import type { Mode } from "../statement.ts";
import {
  checkCanonicalForm,
  checkChainOrder,
  checkReceipt,
  checkSubject,
  compareDigest,
  determineMode,
  type PublishedDigest,
  reportTimeBound,
} from "./steps.ts";

export interface Evidence {
  /** The Transparent Statement. */
  readonly statement: Uint8Array;
  /** The criteria to verify. By default, those that the statement contains or that a disclosure matches. */
  readonly manifest?: Manifest | undefined;
  /** The claim's verified history. Without it, later revisions are not checked. */
  readonly history?: History | undefined;
  /** The issuer's whole verified history, in which to look for related claims. */
  readonly issuerHistory?: History | undefined;
  /** Other Transparent Statements, unverified. Those of another claim are ignored. */
  readonly others?: readonly Statement[] | undefined;
  readonly disclosures?: readonly Manifest[] | undefined;
  readonly publishedDigests?: readonly PublishedDigest[] | undefined;
  /** Cosigned checkpoints with inclusion paths, not yet checked. */
  readonly witnessProofs?: readonly Uint8Array[] | undefined;
  /** Notes from collecting the evidence, which are copied to the result. */
  readonly notes?: readonly string[] | undefined;
}

export interface VerifyOptions {
  readonly trust: Trust;
  /** The `iss` that must have signed. */
  readonly issuer?: string | undefined;
  /** The mode of a bare statement, whose header does not declare one. */
  readonly mode?: Mode | undefined;
  readonly assumeSequencing?: boolean | undefined;
}

/** The facts that valid evidence establishes. */
export interface VerifiedClaim {
  readonly iss: string;
  readonly sub: string;
  readonly mode: Mode;
  readonly revision: Revision;
  readonly chain: Chain;
  readonly history: History | undefined;
  readonly related: Related | undefined;
  /** The witness cosignatures of the revision's first entry. */
  readonly witnessed: Witnessed;
}

export interface Verification extends VerificationResult<FindingCode> {
  /** Undefined if the evidence is invalid or could not be checked. */
  readonly claim: VerifiedClaim | undefined;
}

/**
 * Runs the profile's seven steps on `evidence` against `options.trust`, then checks the chain for findings. It performs
 * no I/O. Returns the verification result, which also reports invalid evidence. Throws `usage` if the options are
 * insufficient, such as a bare statement without `options.mode`.
 * @example const { exit, claim } = await verifyClaim({ manifest, statement }, { trust });
 */
export async function verifyClaim(evidence: Evidence, options: VerifyOptions): Promise<Verification> {
  const { history, issuerHistory, disclosures = [], publishedDigests = [], witnessProofs = [] } = evidence;
  const { assumeSequencing = false } = options;
  const results: StepResult[] = [];
  const recordStep = <Result extends StepResult>(result: Result): Result => {
    results.push(result);
    return result;
  };
  try {
    const trust = history ? restrictToService(options.trust, history.service) : options.trust;
    const receipt = await checkReceipt(evidence.statement, trust, options.issuer);
    const { statements, notes } = await collectClaimStatements(receipt.registered, evidence, trust);
    const { statement } = recordStep(receipt).registered;

    const { criteria } = recordStep(determineMode(statement, options.mode));
    const known = evidence.manifest ? [...disclosures, evidence.manifest] : disclosures;
    const chain = buildChain(statements, { listed: !!history, disclosures: known, assumeSequencing });
    const revision = chain.byDigest.get(criteria.digest) as Revision;
    const manifest = evidence.manifest ?? revision.manifest;
    recordStep(checkSubject(statement, manifest));
    recordStep(checkCanonicalForm(manifest));
    recordStep(compareDigest(criteria, manifest, publishedDigests));
    recordStep(checkChainOrder(revision, !!history, assumeSequencing));
    const { first } = revision;
    const witnessed = await checkWitnesses(first.statement.entry, first.inclusion, witnessProofs, trust);
    recordStep(reportTimeBound(revision));

    // Only a note: if expiry voided a revision, an issuer could retract one by setting an expiry.
    const violation = findValidityViolation(statement.message);
    const findings = collectFindings(revision, chain);
    const related = issuerHistory && findRelatedClaims(issuerHistory, chain);
    return {
      steps: numberSteps(results),
      claim: {
        iss: statement.iss,
        sub: statement.sub,
        mode: criteria.mode,
        revision,
        chain,
        history,
        related,
        witnessed,
      },
      findings,
      notes: [
        ...(evidence.notes ?? []),
        ...notes,
        ...chain.notes,
        ...describeFutureTime("the receipt", first.inclusion.time),
        ...(violation ? [`the statement ${violation}`] : []),
      ],
      exit: findings.length > 0 ? EXIT.finding : EXIT.ok,
    };
  } catch (error) {
    const failure = toBeforehandError(error);
    if (failure.code === "usage") throw failure;
    return createFailedVerification(failure, results);
  }
}

/** Returns the claim's statements in one service's log, since indexes in different logs are not comparable. */
async function collectClaimStatements(
  primary: Registered,
  { history, others = [] }: Evidence,
  trust: Trust,
): Promise<{ statements: readonly Registered[]; notes: ReadonlySet<string> }> {
  const { iss, sub } = primary.statement;
  const [verified, notes] = [[primary], new Set<string>()];
  const attached = [primary.statement, ...others].flatMap((statement) => getEarliestRegistration(statement) ?? []);
  for (const statement of [...attached, ...others].filter((other) => other.iss === iss && other.sub === sub)) {
    const inclusion = await verifyStatement(statement, restrictToService(trust, primary.inclusion.service)).catch(
      toBeforehandError,
    );
    if (!(inclusion instanceof BeforehandError)) verified.push({ statement, inclusion });
    else notes.add(`another statement of this claim was ignored: ${inclusion.message}`);
  }
  if (!history) return { statements: verified, notes };
  if (history.iss !== iss || history.sub !== sub) {
    throw new BeforehandError("bad-proof", "the history is about another issuer or claim than the statement");
  }
  return { statements: checkHistoryIncludes(history, verified), notes };
}

function collectFindings(revision: Revision, chain: Chain): Finding[] {
  const findings = getReportableFindings(chain);
  if (revision.successors.length === 0) return findings;
  const successors = revision.successors.map(({ digest, first }) => `${digest} (${formatPosition(first)})`);
  return [
    { code: "superseded", detail: `this revision is superseded by ${formatAbbreviatedList(successors)}` },
    ...findings,
  ];
}
