import {
  BeforehandError,
  findFirstValid,
  InconclusiveError,
  selectError,
  toBeforehandError,
} from "../../util/errors.ts";
import { quote } from "../../util/text.ts";
import { findDidX509Anchor, getLeafSigningKey, validatePath } from "../x509/index.ts";
import { checkSignature, isDidKey, resolveIssuerDidKey } from "./authenticate.ts";
import type { Compromise } from "./policy/enrollment.ts";
import type { PolicyState } from "./policy/state.ts";
import { extendTrust, type PolicyChain, verifyPolicyChain } from "./policy-chain.ts";
import { checkSupported, type LoggedForm, type Statement } from "./statement.ts";
import { getPolicyChains, getReceipts } from "./transparent.ts";
import type { Trust } from "./trust.ts";
import { type Inclusion, verifyInclusion } from "./verify-receipt.ts";

/** How a statement's key is known to be its issuer's. */
export interface Identity {
  readonly vouchedBy: "did:key" | "enrolment" | "anchor" | "did:x509" | "trust file";
  /** A compromise notice for the key, if the available evidence has one. */
  readonly compromise?: Compromise | undefined;
}

/** What a Transparent Statement proves. */
export type Verified = Inclusion & Identity;

/**
 * Verifies a Transparent Statement (RFC 9943 §7.1): one receipt from a service in `trust`, and the issuer's signature.
 * A key in the policy chains of `statement` is used only if `trust` anchors it.
 * @returns The verified inclusion, and how the issuer's key was authenticated.
 * @throws InconclusiveError if the evidence is insufficient or unsupported; BeforehandError if it is invalid.
 * @example const { index, time, service } = await verifyStatement(parseStatement(bytes), trust);
 */
export async function verifyStatement(statement: Statement, trust: Trust): Promise<Verified> {
  const { extended, policyChains } = await loadPolicyChains(statement, trust);
  return verifyWithPolicyChains(statement, extended, policyChains);
}

/** Verifies the policy chains of `statement`, and extends `trust` with those that it anchors. */
export async function loadPolicyChains(
  statement: Pick<Statement, "message">,
  trust: Trust,
): Promise<{ extended: Trust; policyChains: PolicyChain[] }> {
  const policyChains: PolicyChain[] = [];
  for (const statements of getPolicyChains(statement)) policyChains.push(await verifyPolicyChain(statements, trust));
  let extended = trust;
  for (const policyChain of policyChains) extended = await extendTrust(extended, policyChain);
  return { extended, policyChains };
}

/**
 * Verifies `statement` with policy chains that are already verified and merged into `trust`, so that many statements
 * can share them.
 */
export async function verifyWithPolicyChains(
  statement: Statement,
  trust: Trust,
  policyChains: readonly PolicyChain[],
): Promise<Verified> {
  const outcomes: (Verified | BeforehandError)[] = [];
  const inclusions = await findTrustedInclusions(statement, trust).catch(async (error) => {
    if (!(error instanceof InconclusiveError)) throw error;
    // An invalid signature refutes the statement whatever its receipts might prove.
    const outcome = await verifySignatureOnly(statement, trust).catch(toBeforehandError);
    throw outcome instanceof BeforehandError && outcome.code === "bad-signature" ? outcome : error;
  });
  for (const inclusion of inclusions) {
    const serviceChain = policyChains.findLast(({ service }) => service.fingerprint === inclusion.service.fingerprint);
    const identity = await identifyIssuer(statement, inclusion, serviceChain?.policyState, trust).catch(
      toBeforehandError,
    );
    outcomes.push(identity instanceof BeforehandError ? identity : { ...inclusion, ...identity });
  }
  // Only some services may know the issuer. A result without a compromise notice must not mask one that has it.
  const verified = outcomes.filter((outcome): outcome is Verified => !(outcome instanceof BeforehandError));
  const chosen = verified.find(({ compromise }) => compromise) ?? verified[0];
  if (!chosen) throw selectError(outcomes as BeforehandError[]);
  return chosen;
}

/** Returns the inclusion of the first valid receipt. Untrusted and unsupported receipts are skipped. */
export async function findTrustedInclusion(statement: Statement, trust: Trust): Promise<Inclusion> {
  return (await findTrustedInclusions(statement, trust))[0] as Inclusion;
}

/** Returns the inclusion of every valid receipt. Throws if there is none. */
async function findTrustedInclusions(statement: Statement, trust: Trust): Promise<Inclusion[]> {
  const [inclusions, errors]: [Inclusion[], BeforehandError[]] = [[], []];
  for (const receipt of getReceipts(statement)) {
    const outcome = await verifyStatementReceipt(statement, receipt, trust).catch(toBeforehandError);
    if (outcome instanceof BeforehandError) errors.push(outcome);
    else inclusions.push(outcome);
  }
  if (inclusions.length > 0) return inclusions;
  throw (
    selectError(errors) ??
    new InconclusiveError(
      "bad-proof",
      "the statement carries no receipt: it is signed, but not registered; register it, or give its .scitt file",
    )
  );
}

/**
 * Checks one of a statement's receipts. Neither RFC defines a log's entry: most services use the statement's
 * hash, and some its bytes. A detached payload may have been logged as nil, or been detached after registration.
 */
export function verifyStatementReceipt(
  statement: LoggedForm & Pick<Statement, "attached">,
  receipt: Uint8Array,
  { services }: Trust,
): Promise<Inclusion> {
  const hashLogs = { services: services.filter(({ leaf }) => !leaf) };
  const byteLogs = { services: services.filter(({ leaf }) => leaf) };
  const forms = statement.attached ? [statement, statement.attached] : [statement];
  return verifyInclusion(receipt, [
    ...forms.map(({ entry }) => ({ entry, trust: hashLogs })),
    ...(byteLogs.services.length > 0 ? forms.map(({ bytes }) => ({ entry: bytes, trust: byteLogs })) : []),
  ]);
}

/**
 * Checks the signature under a key that is known without any log, and returns that key's source. This authenticates
 * nobody if the source is the statement's own certificate, whose path is not validated.
 */
export async function verifySignatureOnly(
  statement: Statement,
  trust: Trust,
): Promise<"did:key" | "trust file" | "certificate"> {
  checkSupported(statement);
  const { iss, chain } = statement;
  if (isDidKey(iss)) {
    await checkSignature(statement, await resolveIssuerDidKey(statement));
    return "did:key";
  }
  const pinned = trust.issuers?.filter((issuer) => issuer.iss === iss) ?? [];
  if (pinned.length > 0) {
    await findFirstValid(pinned, ({ key }) => checkSignature(statement, key));
    return "trust file";
  }
  if (!chain) throw new InconclusiveError("untrusted", `no key is known for the issuer ${quote(iss)}`);
  await checkSignature(statement, await getLeafSigningKey(chain, iss));
  return "certificate";
}

async function identifyIssuer(
  statement: Statement,
  inclusion: Inclusion,
  policyState: PolicyState | undefined,
  trust: Trust,
): Promise<Identity> {
  checkSupported(statement);
  const { iss, chain } = statement;
  if (isDidKey(iss)) {
    await verifySignatureOnly(statement, trust);
    return { vouchedBy: "did:key" };
  }

  const byLog = policyState && (await identifyByLog(statement, inclusion, policyState));
  // A pinned issuer key is an additional check; it never bypasses the service's policy.
  if (trust.issuers?.some((issuer) => issuer.iss === iss)) {
    await verifySignatureOnly(statement, trust);
    return { ...byLog, vouchedBy: "trust file" };
  }
  if (byLog) return byLog;

  const didAnchor = chain && (await findDidX509Anchor(chain, iss));
  if (didAnchor && inclusion.time) {
    await checkSignature(statement, await getLeafSigningKey(chain, iss));
    await validatePath(chain, didAnchor, iss, inclusion.time);
    return { vouchedBy: "did:x509" };
  }
  throw new InconclusiveError(
    "untrusted",
    `the receipt is valid, but nothing trusted ties a key to the issuer ${quote(iss)}; add the issuer's public key to the trust file`,
    { reason: { kind: "issuer-key-unknown" } },
  );
}

/** Repeats the service's admission checks, if the available policy statements cover this issuer. */
async function identifyByLog(
  statement: Statement,
  { index, time }: Inclusion,
  { anchors, enrollments }: PolicyState,
): Promise<Identity | undefined> {
  const { iss, kid, chain } = statement;
  const enrollment = enrollments.get(iss);
  if (!enrollment && anchors.findMatching(iss).length === 0) return undefined;
  if (index === undefined || !time) {
    throw new InconclusiveError(
      "bad-proof",
      "the receipt has no position or time at which to check the issuer's key; fetch the evidence again",
    );
  }
  if (chain) {
    await checkSignature(statement, await getLeafSigningKey(chain, iss));
    await anchors.validateChain(iss, chain, index, time);
    return { vouchedBy: "anchor" };
  }
  if (!enrollment) throw new BeforehandError("bad-key", `${quote(iss)} is not enrolled, and has no certificate`);
  const { key, compromise } = enrollment.getSigningKey(kid, index);
  await checkSignature(statement, key);
  return { vouchedBy: "enrolment", compromise };
}
