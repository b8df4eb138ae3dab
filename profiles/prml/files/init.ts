import { basename, join, resolve, sep } from "node:path";
import { createFile, pathExists } from "../../../src/platform/files.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { type Draft, draftManifest } from "../manifest/draft.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { readManifest } from "../manifest/read.ts";
import { SALT_KEY } from "../manifest/salt.ts";
import { hashDataset } from "./dataset.ts";
import { countRows } from "./row-count.ts";

export interface InitOptions
  extends Pick<Draft, "metric" | "comparator" | "threshold" | "producer" | "model" | "metricArgs" | "notes"> {
  /** The file or directory to hash. */
  readonly dataset: string;
  /** By default, the dataset's file name. */
  readonly datasetId?: string | undefined;
  /** By default null: the claim does not fix the run's seed. */
  readonly seed?: bigint | undefined;
  /** `metric_args.sample_count`, or `false` for none. By default, the row count of a `.jsonl` or `.csv` dataset. */
  readonly samples?: number | false | undefined;
  readonly onProgress?: ((doneBytes: number, totalBytes: number) => void) | undefined;
  /** Receives the reason if `samples` has no default because the dataset's row count is ambiguous. */
  readonly onAmbiguousRowCount?: ((reason: string) => void) | undefined;
}

const PLACEHOLDER_HASH = "5f".repeat(32);

/**
 * Writes a new claim's manifest from `options`, as JSON if `path` ends in `.json`, and returns it. Throws `usage` if
 * `path` exists or the dataset is unreadable, and `ManifestError` if a field is invalid.
 */
export async function initFile(path: string, options: InitOptions): Promise<Manifest> {
  const { dataset, datasetId = basename(resolve(dataset)).normalize(), seed = null, metricArgs = {} } = options;
  const createDraft = (hash: string, sampleCount: number | false | undefined): Uint8Array =>
    draftManifest({
      ...options,
      dataset: { id: datasetId, hash },
      seed,
      metricArgs: { ...metricArgs, ...(typeof sampleCount === "number" && { sample_count: BigInt(sampleCount) }) },
      now: new Date(),
      json: /\.json$/i.test(path),
    });
  const existsError = new BeforehandError("usage", `${path} already exists, and a manifest is never overwritten`);

  // Hashing may take minutes, so all other validation runs first.
  if (await pathExists(path)) throw existsError;
  if (resolve(path).startsWith(join(resolve(dataset), sep))) {
    throw new BeforehandError(
      "usage",
      `${path} would be inside its own dataset, and change the hash; write it elsewhere`,
    );
  }
  if (SALT_KEY in metricArgs) {
    throw new BeforehandError("usage", `metric_args.${SALT_KEY} must be random, so it cannot be set directly`, {
      reason: { kind: "manual-salt" },
    });
  }
  const hasSampleCount = "sample_count" in metricArgs;
  if (hasSampleCount && options.samples !== undefined) {
    throw new BeforehandError("usage", "the samples option cannot be combined with metric_args.sample_count", {
      reason: { kind: "conflicting-sample-count" },
    });
  }
  createDraft(PLACEHOLDER_HASH, options.samples);

  const hash = await hashDataset(dataset, options.onProgress);
  const bytes = createDraft(
    hash,
    options.samples ?? (hasSampleCount ? undefined : await getDefaultSampleCount(options)),
  );
  if (!(await createFile(path, bytes))) throw existsError;
  return readManifest(bytes, { name: path });
}

async function getDefaultSampleCount({ dataset, onAmbiguousRowCount }: InitOptions): Promise<number | undefined> {
  const result = await countRows(dataset);
  if (result === undefined || "rowCount" in result) return result?.rowCount;
  onAmbiguousRowCount?.(result.ambiguity);
  return undefined;
}
