import type { Connection } from "../../client/connection.ts";
import type { Span } from "../../core/merkle/spans.ts";
import { verifyDatedHead } from "../../core/scitt/head.ts";
import { checkKeyChain } from "../../core/scitt/policy/handover.ts";
import { toReceiptTime } from "../../core/scitt/receipt.ts";
import {
  findActiveKey,
  getKeyRejectionReason,
  isSameKey,
  mergeKeys,
  type ServiceKey,
} from "../../core/scitt/service-key.ts";
import type { Trust, TrustedService } from "../../core/scitt/trust.ts";
import { equalBytes } from "../../util/bytes.ts";
import { InconclusiveError } from "../../util/errors.ts";
import type { Database } from "../store/database.ts";
import { type CopyOptions, type CopyResult, copyLog } from "./copy.ts";
import { AuditFault, createCommitFault } from "./fault.ts";
import { fetchCurrentHead } from "./signed-head.ts";
import { createHttpBulkReader, openLogSource } from "./source.ts";
import { checkStoredEpochs, checkStoredPages } from "./stored-index.ts";
import { checkOtherTables, checkStoredRows } from "./stored-rows.ts";

export type AuditOptions = Omit<CopyOptions, "inspect">;

export interface Audit {
  readonly fingerprint: string;
  /** Whether the fingerprint is trusted. If not, the audit shows only that the log is internally consistent. */
  readonly trusted: boolean;
  /** This run replayed the entries from `from` up to `size`. Earlier runs with the same state replayed the rest. */
  readonly from: number;
  readonly size: number;
  readonly root: Uint8Array;
  readonly registeredNoLaterThan: Date;
  /** The date of the service's signed head. A store has none, and may be an old copy. */
  readonly headTime?: Date | undefined;
  /**
   * Entries whose commits were signed by a key since marked compromised. Later roots prove their content, but not their
   * times.
   */
  readonly underCompromisedKeys: readonly Span[];
}

/**
 * Replays a trusted service's log up to its signed head.
 * @param state The database that stores the replay, from which it resumes.
 */
export async function auditService(connection: Connection, state: Database, options: AuditOptions): Promise<Audit> {
  const { head, size, root, time, service } = await fetchCurrentHead(connection);
  const checkFingerprint: CopyOptions["inspect"] = async (_batch, _entries, { fingerprint }) => {
    if (fingerprint !== service.fingerprint)
      throw new AuditFault(
        0,
        `the entry is the genesis of another log: fingerprint ${fingerprint}, expected ${service.fingerprint}`,
      );
  };
  const copyResult = await copyLog({ ...createHttpBulkReader(connection.client), size }, state, {
    ...options,
    inspect: checkFingerprint,
  });
  if (!equalBytes(copyResult.lastCommit.root, root)) {
    throw new AuditFault(size - 1, `the first ${size} entries do not hash to the root of the service's signed head`);
  }
  // The service may have omitted a key change from its policy statements, but the replay sees every change.
  await verifyDatedHead(head, {
    services: [{ ...service, keys: mergeKeys(service.keys, copyResult.policyState.serviceKeys) }],
  });
  return { ...createAuditResult(copyResult, service), headTime: time };
}

export interface StoreTrust {
  readonly trust: Trust;
  /** Reject a log whose fingerprint is not in `trust`. */
  readonly mustBeTrusted: boolean;
}

/** Replays the log in `database`, which may be in use, and compares all of its derived data with the replay. */
export async function auditStore(
  database: Database,
  state: Database,
  options: AuditOptions & StoreTrust,
): Promise<Audit> {
  // The index is read first, so that every entry it covers is within the replayed range.
  const epochs = await checkStoredPages(database);
  const source = await openLogSource(database);
  const copyResult = await copyLog(source, state, {
    ...options,
    async inspect(batch, entries, policyState) {
      findTrustedService(policyState, options);
      await checkStoredRows(database, batch, entries);
    },
  });
  await checkStoredEpochs(epochs, source, copyResult.store);
  await checkOtherTables(database);
  return createAuditResult(copyResult, findTrustedService(copyResult.policyState, options));
}

/**
 * Returns the trusted service with `fingerprint`. Keys are not matched, since any log can list another's public key.
 * @throws InconclusiveError `untrusted` if there is none and `mustBeTrusted` is set.
 */
export function findTrustedService(
  { fingerprint }: { fingerprint: string },
  { trust, mustBeTrusted }: StoreTrust,
): TrustedService | undefined {
  const trustedService = trust.services.find((service) => service.fingerprint === fingerprint);
  if (trustedService || !mustBeTrusted) return trustedService;
  throw new InconclusiveError("untrusted", `this log has the fingerprint ${fingerprint}, which is not trusted`);
}

function createAuditResult(
  { from, lastCommit, policyState }: CopyResult,
  trustedService: TrustedService | undefined,
): Audit {
  checkKeyChain(trustedService?.handover, policyState.keyChain, lastCommit.size - 1);
  // A stolen key could continue the log from before its retirement. The trust file's key history detects that.
  const keys = mergeKeys(trustedService?.keys ?? [], policyState.serviceKeys);
  const { key } = findActiveKey(policyState.serviceKeys, "receipt") as ServiceKey;
  const rejectionReason = getKeyRejectionReason(
    keys.find((candidate) => isSameKey(candidate.key, key)) as ServiceKey,
    keys,
    lastCommit,
  );
  if (rejectionReason) throw createCommitFault(lastCommit, `it is the last commit, and its key ${rejectionReason}`);

  return {
    fingerprint: policyState.fingerprint,
    trusted: trustedService !== undefined,
    from,
    size: lastCommit.size,
    root: lastCommit.root,
    registeredNoLaterThan: toReceiptTime(lastCommit.time),
    underCompromisedKeys: keys
      .filter(({ purpose, compromised, from = 0 }) => purpose === "receipt" && compromised && from < lastCommit.size)
      .map(({ from = 0, until = lastCommit.size }) => ({ start: from, end: until })),
  };
}
