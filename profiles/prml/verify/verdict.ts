import { BeforehandError, EXIT } from "../../../src/util/errors.ts";
import type { Finding } from "../findings.ts";
import type { Manifest } from "../manifest/manifest.ts";
import type { Observation } from "../results/observation.ts";
import { checkRun, type RunCheck } from "./run-checks.ts";
import type { Verification, VerifiedClaim } from "./verify.ts";

/** The inputs that describe a run. */
export interface Run {
  readonly observation?: (Pick<Observation, "value"> & Partial<Observation>) | undefined;
  /** The SHA-256 of a dataset to compare with the manifest's `dataset.hash`, in lowercase hex. */
  readonly datasetHash?: string | undefined;
  /** The verifier's clock, which a run's start time must not be ahead of. Defaults to the current time. */
  readonly now?: Date | undefined;
}

export interface Verdict {
  readonly passed: boolean;
  readonly observed: number;
  /** Where the value was read. */
  readonly source: string | undefined;
}

export interface Judgement extends Verification {
  /** Set only if the evidence is valid, there is no finding, and there is an observation. */
  readonly verdict?: Verdict | undefined;
  /** Whether a dataset was compared with the manifest's hash, and matched. */
  readonly datasetMatches?: boolean | undefined;
  /** Present if there is an observation. `file` is undefined if it did not come from a result file. */
  readonly run?: { readonly file: string | undefined; readonly checks: readonly RunCheck[] } | undefined;
}

const CACHE_NOTE = "the harness used its response cache, so some responses may be older than the run";

/**
 * Returns whether `observed` meets the manifest's threshold (PRML §5). Comparisons are exact in binary64 with
 * `observed` on the left, except `==`, which has a tolerance. Throws `usage` if `observed` is not finite.
 */
export function meetsThreshold({ comparator, threshold, tolerance }: Manifest, observed: number): boolean {
  if (!Number.isFinite(observed)) throw new BeforehandError("usage", `${observed} is not a finite number`);
  switch (comparator) {
    case ">=":
      return observed >= threshold;
    case ">":
      return observed > threshold;
    case "<=":
      return observed <= threshold;
    case "<":
      return observed < threshold;
    case "==":
      return Math.abs(observed - threshold) < tolerance;
  }
}

/**
 * Checks a run's `observation` and `datasetHash` against the criteria in `verification`. Returns the verification
 * result with any new findings, the verdict and the exit code. Throws `usage` if the claim is sealed and its manifest
 * is undisclosed, if the value is not finite, or if `metric_args.sample_count` is not an integer.
 * @example const { verdict, exit } = judge(await verifyClaim(evidence, { trust }), { observation: { value: 0.871 } });
 */
export function judge(verification: Verification, { observation, datasetHash, now = new Date() }: Run): Judgement {
  const { claim } = verification;
  if (!claim || (!observation && datasetHash === undefined)) return verification;
  const manifest = requireManifest(claim);
  const datasetMatches = datasetHash === undefined ? undefined : datasetHash === manifest.dataset.hash;

  const findings: Finding[] = [...verification.findings];
  if (datasetMatches === false) {
    const detail = `the dataset's SHA-256 is ${datasetHash}, but the manifest has ${manifest.dataset.hash}`;
    findings.push({ code: "wrong-dataset", detail });
  }
  // A bare `{ value }` records nothing about the run.
  const record = observation && Object.keys(observation).length > 1 ? observation : undefined;
  const registeredAt = claim.revision.first.inclusion.time;
  const { checks, findings: runFindings } = checkRun(record, { manifest, registeredAt, now });
  findings.push(...runFindings);
  if (observation?.incomplete) findings.push(observation.incomplete);

  const notes = observation?.usedCache ? [...verification.notes, CACHE_NOTE] : verification.notes;
  const run = observation && { file: observation.file, checks };
  const judgement = { ...verification, findings, notes, datasetMatches, run };
  if (findings.length > 0) return { ...judgement, exit: EXIT.finding };
  if (observation?.value === undefined) return judgement;

  const passed = meetsThreshold(manifest, observation.value);
  const verdict = { passed, observed: observation.value, source: observation.source };
  return { ...judgement, verdict, exit: passed ? EXIT.ok : EXIT.criteriaNotMet };
}

export function requireManifest({ revision }: VerifiedClaim): Manifest {
  if (revision.manifest) return revision.manifest;
  throw new BeforehandError("usage", "this claim is sealed, so a run can be judged only against its manifest", {
    reason: { kind: "manifest-required" },
  });
}
