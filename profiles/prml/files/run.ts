import { BeforehandError } from "../../../src/util/errors.ts";
import type { Manifest } from "../manifest/manifest.ts";
import type { Observation } from "../results/observation.ts";
import { getModelId } from "../verify/run-checks.ts";
import { type Judgement, judge, requireManifest } from "../verify/verdict.ts";
import type { Verification } from "../verify/verify.ts";

export interface RunOptions {
  readonly observed?: number | undefined;
  /** A harness's result file, or a directory of them. */
  readonly results?: string | undefined;
  /** Chooses among the values in `results` that the manifest allows. */
  readonly select?: string | undefined;
  /** A file or directory to compare with the manifest's `dataset.hash`. */
  readonly dataset?: string | undefined;
  /** The verifier's clock. Defaults to the current time. */
  readonly now?: Date | undefined;
  /** Progress of hashing the dataset. */
  readonly onProgress?: ((doneBytes: number, totalBytes: number) => void) | undefined;
}

/** Throws `usage` if `options` has a combination in which one option would have no effect. */
export function validateRunOptions({ observed, results, select }: RunOptions): void {
  if (observed !== undefined && results !== undefined) {
    throw new BeforehandError("usage", "give the observed value or a result file, not both");
  }
  if (select !== undefined && results === undefined) {
    throw new BeforehandError("usage", "a selection needs a result file", {
      reason: { kind: "select-without-results" },
    });
  }
}

/** Reads the result file and dataset that `options` names, and judges them against a verified claim. */
export async function judgeRunFiles(verification: Verification, options: RunOptions): Promise<Judgement> {
  const { observed, results, dataset, now, onProgress } = options;
  if (!verification.claim || (observed ?? results ?? dataset) === undefined) return verification;

  const manifest = requireManifest(verification.claim);
  const directObservation = observed === undefined ? undefined : { value: observed };
  return judge(verification, {
    now,
    observation: results === undefined ? directObservation : await readObservation(results, manifest, options.select),
    datasetHash:
      dataset === undefined ? undefined : await (await import("./dataset.ts")).hashDataset(dataset, onProgress),
  });
}

async function readObservation(path: string, manifest: Manifest, select: string | undefined): Promise<Observation> {
  const { readResults } = await import("../results/read.ts");
  const args = manifest.fields.get("metric_args");
  return readResults(path, {
    metric: manifest.metric,
    args: args instanceof Map ? Object.fromEntries(args) : {},
    model: getModelId(manifest),
    select,
  });
}
