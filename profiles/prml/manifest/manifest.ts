import { sha256Hex } from "../../../src/core/crypto/primitives.ts";
import { parseDateTime } from "../../../src/util/time.ts";
import type { Comparator } from "./fields.ts";
import { createSizeFault, type LocatedFault } from "./problems.ts";
import { getChild, type Mapping } from "./value.ts";

export { COMPARATORS, type Comparator } from "./fields.ts";

/** The limit on a manifest's canonical bytes. */
export const MAX_MANIFEST_BYTES = 65536;
export const MANIFEST_TOO_LARGE: LocatedFault = createSizeFault(MAX_MANIFEST_BYTES, "in canonical form");

const DEFAULT_TOLERANCE = 1e-9;

/** A valid manifest, its digest, and the fields that verdicts and histories depend on. */
export interface Manifest {
  readonly fields: Mapping;
  readonly canonical: Uint8Array;
  /** The SHA-256 of `canonical`, in lowercase hex. */
  readonly digest: string;
  readonly claimId: string;
  /** The `created_at` string, verbatim. */
  readonly createdAt: string;
  /** Epoch milliseconds, rounded up. */
  readonly createdAtMs: number;
  readonly metric: string;
  readonly comparator: Comparator;
  readonly threshold: number;
  /** For `==`: `metric_args.tolerance` if that is a number, and otherwise 1e-9 (PRML §5). */
  readonly tolerance: number;
  readonly dataset: { id: string; hash: string };
  /** Normalized to lowercase (PRML §2). */
  readonly priorHash: string | undefined;
  /** Ambiguous scalars in the source document, which a new revision may not have. They are not visible in `fields`. */
  readonly ambiguities?: readonly LocatedFault[];
}

/** Precondition: `fields` has been validated, which makes the casts safe. */
export function createManifest(fields: Mapping, canonical: Uint8Array): Manifest {
  const createdAt = fields.get("created_at") as string;
  const dataset = fields.get("dataset") as Mapping;
  const tolerance = getChild(fields.get("metric_args"), "tolerance");
  return {
    fields,
    canonical,
    digest: sha256Hex(canonical),
    claimId: fields.get("claim_id") as string,
    createdAt,
    createdAtMs: parseDateTime(createdAt) as number,
    metric: fields.get("metric") as string,
    comparator: fields.get("comparator") as Comparator,
    threshold: Number(fields.get("threshold")),
    tolerance: typeof tolerance === "number" || typeof tolerance === "bigint" ? Number(tolerance) : DEFAULT_TOLERANCE,
    dataset: { id: dataset.get("id") as string, hash: dataset.get("hash") as string },
    priorHash: (fields.get("prior_hash") as string | undefined)?.toLowerCase(),
  };
}
