import { FutureHistoryError } from "../../../src/client/client.ts";
import { trustsWitnesses } from "../../../src/client/connection.ts";
import { type Network, type NetworkOptions, toOutageError, verifyWithNetwork } from "../../../src/client/network.ts";
import type { History } from "../../../src/core/scitt/history.ts";
import type { HistoryScope } from "../../../src/core/scitt/history-page.ts";
import { toFailedVerification } from "../../../src/core/scitt/verification-result.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { fetchRelated } from "../chain/related.ts";
import type { Judgement } from "../verify/verdict.ts";
import { type Verification, type VerifyOptions, verifyClaim } from "../verify/verify.ts";
import {
  assembleEvidence,
  type EvidenceFiles,
  type EvidenceOptions,
  getStoredEvidence,
  readEvidenceFiles,
  withWitnessProofs,
} from "./evidence.ts";
import { judgeRunFiles, type RunOptions, validateRunOptions } from "./run.ts";

export interface VerifyFileOptions extends VerifyOptions, EvidenceOptions, NetworkOptions, RunOptions {
  /** `false` skips the check of the issuer's other claims. */
  readonly related?: boolean | undefined;
  /** Progress of the search for those claims, in entries. */
  readonly onSearch?: ((done: number, total: number) => void) | undefined;
}

/**
 * Verifies the manifest, Transparent Statement or bundle at `path`, judges a run against it if `options` has one, and
 * returns the result. Unless `options.offline` is set, it fetches the current history when `options.trust` has a URL
 * for the evidence's service. Invalid evidence is reported in the result; unreadable files and conflicting options
 * throw `usage`.
 * @example const { exit, verdict } = await verifyFile("claim.prml.yaml", { trust, results: "logs/" });
 */
export async function verifyFile(path: string, options: VerifyFileOptions): Promise<Judgement> {
  validateRunOptions(options);
  const verification = await readEvidenceFiles(path, options)
    .then((files) =>
      verifyWithNetwork(getStoredEvidence(files), options, (network) => verifyEvidence(files, options, network)),
    )
    .catch(toFailedVerification);
  return judgeRunFiles(verification, options);
}

async function verifyEvidence(
  files: EvidenceFiles,
  options: VerifyFileOptions,
  { connection, outage, isRequired }: Network,
): Promise<Verification> {
  const notes = outage === undefined ? [] : [`the current history was not fetched: ${outage}`];
  // Once the claim's history has been fetched, a later outage must not discard it.
  const tolerateOutage = async <Result>(request: Promise<Result>, description: string): Promise<Result | undefined> => {
    const result = await (isRequired ? request : request.catch(toOutageError));
    if (!(result instanceof BeforehandError)) return result;
    notes.push(`${description} were not fetched: ${result.message}`);
    return undefined;
  };

  // A future-dated history cannot count as current, but discarding it would hide the amendments that it lists.
  const tolerateFutureDate = (error: unknown): History => {
    if (isRequired || !(error instanceof FutureHistoryError)) throw error;
    notes.push(`${error.message}, so it may not be current`);
    return error.history;
  };
  const source = connection && {
    trust: connection.trust,
    getHistory: (scope: HistoryScope) => connection.getHistory(scope).catch(tolerateFutureDate),
  };

  let evidence = await assembleEvidence(files, options, source);
  if (options.related === false) evidence = { ...evidence, issuerHistory: undefined };
  if (connection && trustsWitnesses(options.trust)) {
    evidence = (await tolerateOutage(withWitnessProofs(evidence, connection, "revision"), "cosignatures")) ?? evidence;
  }
  let { claim, ...verification } = await verifyClaim(evidence, options);
  if (connection && claim?.history && options.related !== false) {
    const request = fetchRelated(connection, { history: claim.history, chain: claim.chain }, options.onSearch);
    claim = { ...claim, related: (await tolerateOutage(request, "the issuer's current claims")) ?? claim.related };
  }
  return { ...verification, claim, notes: [...verification.notes, ...notes] };
}
