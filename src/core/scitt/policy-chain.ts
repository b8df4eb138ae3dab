import { BeforehandError, InconclusiveError, toBeforehandError } from "../../util/errors.ts";
import { checkSignature, isDidKey, resolveIssuerDidKey } from "./authenticate.ts";
import { type Change, checkPossession, readChange } from "./policy/change.ts";
import { checkKeyChain, selectLatestHandover } from "./policy/handover.ts";
import { PolicyState, type Position } from "./policy/state.ts";
import { parseReceipt } from "./receipt.ts";
import { parseStatement, type Statement } from "./statement.ts";
import { getReceipts } from "./transparent.ts";
import { mergeServiceKeys, type Trust, type TrustedService } from "./trust.ts";
import { getIssuedAt } from "./validity.ts";
import { verifyReceipt } from "./verify-receipt.ts";

/**
 * Policy chains are untrusted input, and each statement costs two signature verifications before trust is evaluated.
 */
const MAX_STATEMENTS = 4096;

export type IdentifiedService = TrustedService & { readonly fingerprint: string };

/** A policy chain: a subset of a log's policy statements that starts at entry 0, and the state that they establish. */
export interface PolicyChain {
  readonly service: IdentifiedService;
  readonly policyState: PolicyState;
  /** Transparent Statements, in log order. */
  readonly statements: readonly Uint8Array[];
  readonly changes: readonly (Position & { readonly change: Change })[];
}

/**
 * Verifies that a policy chain is self-consistent: each change has an authorized signer, follows its predecessor, and
 * has a valid receipt. This does not establish trust, since anyone can create such a chain.
 * @param statements Encoded Transparent Statements in log order, starting with entry 0.
 * @param trust The known state of the service's keys, which `statements` cannot revert.
 * @returns The chain, with the service's identity and the resulting policy state.
 * @throws BeforehandError if a statement is malformed, or the chain is invalid or contradicts `trust`.
 */
export async function verifyPolicyChain(statements: readonly Uint8Array[], trust?: Trust): Promise<PolicyChain> {
  if (statements.length > MAX_STATEMENTS)
    throw new BeforehandError("bad-proof", `the service's policy statements number more than ${MAX_STATEMENTS}`);
  const parsed = statements.map(parseStatement);
  const [genesis, ...rest] = parsed;
  if (!genesis) throw new BeforehandError("bad-proof", "the service's policy statements are missing");
  await checkSignature(genesis, await resolveIssuerDidKey(genesis));
  const genesisPosition = getReceiptPosition(genesis);
  if (genesisPosition.index !== 0)
    throw new BeforehandError("bad-proof", "the service's policy statements do not begin with entry 0");

  // Receipts can be verified only once the keys are known, so their positions are unverified until the last loop.
  const policyState = await PolicyState.fromGenesis(genesis);
  const changes = [{ ...genesisPosition, change: readChange(genesis) }];
  for (const statement of rest) {
    const position = getReceiptPosition(statement);
    if (position.index <= policyState.lastIndex)
      throw new BeforehandError("bad-proof", "the service's policy statements are not in log order");
    const change = await replayChange(policyState, statement, position).catch((error) =>
      rejectEntry(position.index, error),
    );
    changes.push({ ...position, change });
  }

  const { fingerprint, serviceKeys } = policyState;
  const known = trust?.services.find((service) => service.fingerprint === fingerprint);
  checkKeyChain(known?.handover, policyState.keyChain, policyState.lastIndex);
  // That check proves the keys of statements that predate a pinned handover, so they are merged under it.
  const proved = {
    fingerprint,
    keys: serviceKeys,
    handover: selectLatestHandover(known?.handover, policyState.handover),
  };
  const service = { fingerprint, urls: known?.urls ?? [], ...mergeServiceKeys(known, proved) };
  for (const statement of parsed) {
    await verifyReceipt(getOnlyReceipt(statement), statement.entry, { services: [service] }).catch((error) => {
      // The statements define the keys, so a receipt under any other key contradicts them.
      if (toBeforehandError(error).code !== "untrusted") throw error;
      throw new BeforehandError(
        "untrusted",
        "the service's policy statements have a receipt under a key that they do not register",
      );
    });
  }
  return { service, policyState, statements, changes };
}

/**
 * Returns the service in `trust` that anchors a policy chain: one with the same fingerprint, or one whose receipt key
 * verifies the chain's entry 0.
 */
export async function findTrustAnchor(
  { service, statements }: PolicyChain,
  trust: Trust,
): Promise<TrustedService | undefined> {
  const byFingerprint = trust.services.find(({ fingerprint }) => fingerprint === service.fingerprint);
  if (byFingerprint) return byFingerprint;
  const genesis = parseStatement(statements[0] as Uint8Array);
  const services = trust.services.filter(({ fingerprint }) => fingerprint === undefined);
  const outcome = await verifyReceipt(getOnlyReceipt(genesis), genesis.entry, { services }).catch(toBeforehandError);
  return outcome instanceof BeforehandError ? undefined : outcome.service;
}

/** Returns `trust` with the keys of `policyChain` if `trust` anchors it, and otherwise unchanged. */
export async function extendTrust(trust: Trust, policyChain: PolicyChain): Promise<Trust> {
  const anchor = await findTrustAnchor(policyChain, trust);
  const extended = anchor && { ...policyChain.service, urls: anchor.urls };
  return { ...trust, services: trust.services.map((service) => (extended && service === anchor ? extended : service)) };
}

async function replayChange(policyState: PolicyState, statement: Statement, position: Position): Promise<Change> {
  const { iss, kid } = statement;
  const key = isDidKey(iss)
    ? await resolveIssuerDidKey(statement)
    : policyState.getEnrollment(iss).getSigningKey(kid, position.index).key;
  await checkSignature(statement, key);
  const change = policyState.apply(statement, position);
  await checkPossession(change);
  return change;
}

function rejectEntry(index: number, error: unknown): never {
  if (!(error instanceof InconclusiveError))
    throw new BeforehandError(
      "bad-proof",
      `the service's policy statements are invalid at entry ${index}: ${toBeforehandError(error).message}`,
    );
  throw new InconclusiveError(
    "bad-proof",
    `the service's policy statement at entry ${index} cannot be checked: ${error.message}`,
  );
}

/**
 * Returns the position in a statement's receipt, unverified. The receipt must have one proof, so that verifying it
 * confirms this index.
 */
export function getReceiptPosition(statement: Statement): Position {
  const { message, commit, inclusion } = parseReceipt(getOnlyReceipt(statement));
  if (inclusion.length > 1)
    throw new BeforehandError(
      "bad-proof",
      `the service's policy statements have a receipt with ${inclusion.length} inclusion proofs, expected 1`,
    );
  const [index, time] = [inclusion[0]?.index, getIssuedAt(message)];
  if (index === undefined || !commit || !time)
    throw new BeforehandError("bad-proof", "the service's policy statements have a receipt with no position or time");
  return { index, first: commit.first, time };
}

function getOnlyReceipt(statement: Statement): Uint8Array {
  const [receipt, another] = getReceipts(statement);
  if (!receipt || another)
    throw new BeforehandError("bad-proof", "the service's policy statements must each carry one receipt");
  return receipt;
}
