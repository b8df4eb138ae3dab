import { fetchWitnessProofs, trustsWitnesses } from "../../src/client/connection.ts";
import { type Network, type NetworkOptions, toOutageError, verifyWithNetwork } from "../../src/client/network.ts";
import { decodeSign1 } from "../../src/core/cose/sign1.ts";
import { sha256 } from "../../src/core/crypto/primitives.ts";
import { type HashEnvelope, parseHashEnvelope } from "../../src/core/scitt/hash-envelope.ts";
import type { PolicyChain } from "../../src/core/scitt/policy-chain.ts";
import { parseStatementHeaders, type Statement } from "../../src/core/scitt/statement.ts";
import { getPolicyChains } from "../../src/core/scitt/transparent.ts";
import type { Trust } from "../../src/core/scitt/trust.ts";
import { describeFutureTime, findValidityViolation } from "../../src/core/scitt/validity.ts";
import {
  checkIssuer,
  numberSteps,
  passStep,
  type StepResult,
  skipStep,
  toFailedVerification,
  type VerificationResult,
} from "../../src/core/scitt/verification-result.ts";
import { type Verified, verifyStatement, verifyWithPolicyChains } from "../../src/core/scitt/verify-statement.ts";
import { checkWitnesses, type Witnessed } from "../../src/core/scitt/witnessed.ts";
import { isFile, readFile } from "../../src/platform/files.ts";
import { getEvidencePath, MAX_EVIDENCE_BYTES } from "../../src/platform/statement-file.ts";
import { equalBytes, toHex } from "../../src/util/bytes.ts";
import { BeforehandError, EXIT, toBeforehandError } from "../../src/util/errors.ts";
import { formatRfc3339 } from "../../src/util/text.ts";
import { findPayloadFile, hashFile, loadStatement } from "./payload-file.ts";
import type { PrmlHooks } from "./prml-hooks.ts";

export interface VerifyArtifactOptions extends NetworkOptions {
  /** The path of the Transparent Statement. Defaults to `FILE.scitt`. */
  readonly evidence?: string | undefined;
  /** The expected `iss` of the statement. */
  readonly issuer?: string | undefined;
}

/** The facts that valid evidence establishes. */
export interface VerifiedArtifact {
  readonly statement: Statement;
  readonly inclusion: Verified;
  readonly witnessed: Witnessed;
  readonly envelope: HashEnvelope | undefined;
  /** The digest of the content in hex, using the Hash Envelope's algorithm or else SHA-256. */
  readonly digest: string;
  /** Whether the service's key changes and compromise notices were fetched for this verification. */
  readonly isCurrent: boolean;
}

export interface ArtifactVerification extends VerificationResult<"compromised-key"> {
  /** Always undefined: an artifact makes no PRML claim. */
  readonly claim: undefined;
  /** Undefined if the evidence is invalid or could not be checked. */
  readonly artifact?: VerifiedArtifact | undefined;
}

/** An encoded statement, and the path of its payload file if there is one. */
interface LocatedEvidence {
  readonly bytes: Uint8Array;
  readonly file: string | undefined;
}

/** With a connection, `policyChain` contains the service's current policy statements for the issuer. */
type ServiceState = Network & { readonly policyChain?: PolicyChain | undefined };

const PRML_ONLY_STEP = skipStep("it applies to PRML statements only");

/** Whether `path` has readable evidence that is not PRML. */
export async function isArtifact(
  path: string,
  { evidence }: Pick<VerifyArtifactOptions, "evidence">,
  prmlHooks: PrmlHooks,
): Promise<boolean> {
  // A pipe can be read only once, so piped input is left to the PRML verifier.
  if (!(await isFile(evidence ?? getEvidencePath(path))) && !(evidence === undefined && (await isFile(path))))
    return false;
  const isClaim = await locateEvidence(path, evidence)
    .then(({ bytes, file }) => isPrml(parseStatementHeaders(bytes), file, prmlHooks))
    .catch(toBeforehandError);
  return isClaim === false;
}

/** Verifies the Transparent Statement at `path`, or the file at `path` against its evidence. Rejects PRML. */
export async function verifyArtifact(
  path: string,
  options: VerifyArtifactOptions,
  prmlHooks: PrmlHooks,
): Promise<ArtifactVerification> {
  const results: StepResult[] = [];
  try {
    const { bytes, file } = await locateEvidence(path, options.evidence);
    const statement = await loadStatement(bytes, file);
    if (await isPrml(statement, file, prmlHooks))
      throw new BeforehandError("usage", `${path} is PRML, and is verified as a claim`);
    checkIssuer(statement, options.issuer);
    const service = await verifyWithNetwork<ServiceState>(statement, options, async (network) => ({
      ...network,
      policyChain: await network.connection?.getPolicyChain({ iss: statement.iss }),
    }));
    const inclusion = await checkReceipt(statement, options.trust, service);
    results.push(describeInclusion(inclusion));
    const envelope = parseHashEnvelope(statement);
    const payloadForm = `the payload is ${statement.message.payload ? "attached" : "detached"}`;
    results.push(passStep(envelope ? `a Hash Envelope: the payload is a ${envelope.hash.name} digest` : payloadForm));
    results.push(PRML_ONLY_STEP, PRML_ONLY_STEP);
    const digest = envelope ? statement.payload : sha256(statement.payload);
    // A detached payload came from the file, so the signature check was the comparison.
    results.push(
      statement.message.payload
        ? await compareFile(file, digest, envelope)
        : passStep(`the issuer's signature covers ${file}`),
      PRML_ONLY_STEP,
    );
    const witnessed = await verifyWitnesses(inclusion, options.trust, service);
    checkValidityPeriod(statement);
    results.push(describeTimeBound(inclusion));

    const steps = numberSteps(results);
    const { findings, notes } = assessCompromise(inclusion);
    notes.push(...describeFutureTime("the receipt", inclusion.time));
    if (service.outage) notes.push(`key changes and compromise notices were not fetched: ${service.outage}`);
    const artifact = {
      statement,
      inclusion,
      witnessed,
      envelope,
      digest: toHex(digest),
      isCurrent: !!service.policyChain,
    };
    return { steps, claim: undefined, artifact, findings, notes, exit: findings.length > 0 ? EXIT.finding : EXIT.ok };
  } catch (error) {
    return toFailedVerification(error, results);
  }
}

async function locateEvidence(path: string, evidence: string | undefined): Promise<LocatedEvidence> {
  const readEvidence = (name: string): Promise<Uint8Array> => readFile(name, MAX_EVIDENCE_BYTES);
  if (evidence !== undefined) return { bytes: await readEvidence(evidence), file: path };
  // If `FILE.scitt` exists, `FILE` is the artifact, even if it is a COSE message itself.
  if (await isFile(getEvidencePath(path))) return { bytes: await readEvidence(getEvidencePath(path)), file: path };
  const bytes = await readEvidence(path);
  return { bytes, file: decodeSign1(bytes, "the statement").payload ? undefined : await findPayloadFile(path) };
}

async function isPrml(statement: Statement, file: string | undefined, prmlHooks: PrmlHooks): Promise<boolean> {
  return prmlHooks.isClaimStatement(statement) || (file !== undefined && (await prmlHooks.isManifestFile(file)));
}

async function checkReceipt(
  statement: Statement,
  trust: Trust,
  { connection, policyChain }: ServiceState,
): Promise<Verified> {
  if (!connection || !policyChain) return verifyStatement(statement, trust);
  const onlineResult = await verifyWithPolicyChains(statement, connection.trust, [policyChain]);
  if (onlineResult.compromise || getPolicyChains(statement).length < 2) return onlineResult;
  // The evidence may carry another service's compromise notice, which this service's response must not mask.
  const offlineResult = await verifyStatement(statement, trust).catch(toBeforehandError);
  return offlineResult instanceof BeforehandError || !offlineResult.compromise ? onlineResult : offlineResult;
}

function describeInclusion({ index }: Verified): StepResult {
  const position = index === undefined ? "at a position that the receipt does not authenticate" : `as entry ${index}`;
  return passStep(`signed by its issuer, and in a trusted service's log ${position}`);
}

async function compareFile(
  file: string | undefined,
  registeredDigest: Uint8Array,
  envelope: HashEnvelope | undefined,
): Promise<StepResult> {
  if (file === undefined) return skipStep("no file was given to compare with the statement");
  const name = envelope?.hash.name ?? "sha256";
  const digest = await hashFile(file, name);
  if (equalBytes(digest, registeredDigest)) return passStep(`${file} has the ${name} that was registered`);
  throw new BeforehandError(
    "bad-proof",
    `${file} has the ${name} ${toHex(digest)}, but ${toHex(registeredDigest)} was registered`,
  );
}

async function verifyWitnesses(
  inclusion: Verified,
  trust: Trust,
  { connection, isRequired }: Network,
): Promise<Witnessed> {
  const request = connection && trustsWitnesses(trust) ? fetchWitnessProofs(connection, inclusion) : undefined;
  const proofs = await (isRequired ? request : request?.catch(toOutageError));
  return checkWitnesses(inclusion.entry, inclusion, Array.isArray(proofs) ? proofs : [], trust);
}

/**
 * exp and nbf keep their CWT meaning in a header (RFC 9597 §2): outside that period the statement MUST NOT be accepted.
 * `verifyStatement` does not apply this, since an expired entry is still in its log, and a history must list it.
 */
function checkValidityPeriod({ message }: Statement): void {
  const violation = findValidityViolation(message);
  if (violation) {
    throw new BeforehandError(
      "bad-proof",
      `the statement is registered, but ${violation}; ask its issuer for a current one`,
    );
  }
}

function describeTimeBound({ time }: Verified): StepResult {
  return time ? passStep(`registered no later than ${formatRfc3339(time)}`) : skipStep("the receipt carries no time");
}

function assessCompromise({
  compromise,
  index,
}: Verified): Pick<ArtifactVerification, "findings"> & { notes: string[] } {
  if (!compromise) return { findings: [], notes: [] };
  const notice = `entry ${compromise.notice} marks the issuer's key compromised since entry ${compromise.since}`;
  if (index !== undefined && index < compromise.since) {
    return { findings: [], notes: [`${notice}; entry ${index} precedes the compromise`] };
  }
  return {
    findings: [{ code: "compromised-key", detail: `${notice}; this entry may have been signed with the stolen key` }],
    notes: [],
  };
}
