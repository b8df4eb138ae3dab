import { v7 as uuidV7 } from "uuid";
import { encodeUtf8 } from "../../../src/util/bytes.ts";
import { formatRfc3339 } from "../../../src/util/text.ts";
import { parseNumber } from "./numbers.ts";
import { formatSourceString } from "./plain-scalar.ts";
import { createManifestError } from "./problems.ts";
import { readManifest } from "./read.ts";
import { formatSingleQuoted, serializeScalar } from "./scalar-format.ts";
import { validateManifest } from "./validate.ts";
import type { Mapping, Scalar, Value } from "./value.ts";

export interface Draft {
  readonly metric: string;
  readonly comparator: string;
  /** A JSON number as text, which is written to the document verbatim. */
  readonly threshold: string;
  readonly dataset: { readonly id: string; readonly hash: string };
  /** Null if the claim does not fix the run's seed. */
  readonly seed: bigint | null;
  readonly producer: string;
  /** Written as `model.id`. */
  readonly model?: string | undefined;
  /** Integers are `bigint`, and floats are `number`. */
  readonly metricArgs?: Readonly<Record<string, Scalar>> | undefined;
  readonly notes?: string | undefined;
  readonly now: Date;
  readonly json?: boolean | undefined;
}

const VERSION = "prml/0.1";

const YAML_HEADINGS: Readonly<Record<string, string>> = {
  version: "# A PRML manifest. Every field is hashed; comments and layout are not.\n",
  metric: "\n# The criteria: the observed metric, compared with the threshold.\n",
  dataset: "\n",
};

/**
 * Returns a valid YAML or JSON document for a new claim, formatted for editing. Throws `ManifestError` if a field of
 * `draft` is invalid.
 */
export function draftManifest(draft: Draft): Uint8Array {
  const fields = createFields(draft);
  // Validate before formatting, so that errors do not cite line numbers of generated text.
  const faults = validateManifest(fields, true);
  if (faults.length > 0) throw createManifestError(faults);

  const bytes = encodeUtf8(draft.json ? `${formatJson(fields, draft, "")}\n` : formatYaml(fields, draft));
  // `readManifest` enforces the size limits.
  readManifest(bytes, { name: draft.json ? "manifest.json" : undefined, isNewRevision: true });
  return bytes;
}

function createFields(draft: Draft): Mapping {
  const { metric, comparator, threshold, dataset, seed, producer, model, metricArgs = {}, notes, now } = draft;
  const toMapping = (entries: Record<string, Value>): Mapping => new Map(Object.entries(entries));
  return toMapping({
    version: VERSION,
    claim_id: uuidV7({ msecs: now.getTime() }),
    created_at: formatRfc3339(now),
    metric,
    ...(Object.keys(metricArgs).length > 0 && { metric_args: toMapping(metricArgs) }),
    comparator,
    threshold: parseNumber(threshold) ?? threshold,
    dataset: toMapping({ id: dataset.id, hash: dataset.hash }),
    ...(model !== undefined && { model: toMapping({ id: model }) }),
    seed,
    producer: toMapping({ id: producer }),
    ...(notes !== undefined && { notes }),
  });
}

function formatYaml(fields: Mapping, draft: Draft): string {
  const formatScalar = (value: Value): string =>
    typeof value === "string" ? formatSourceString(value) : serializeScalar(value as Scalar);
  const verbatim: Record<string, string> = {
    claim_id: `${fields.get("claim_id")} # stays the same through amendments`,
    comparator: formatSingleQuoted(draft.comparator),
    threshold: draft.threshold,
  };
  const entries = [...fields].map(([key, value]) => {
    const valueText =
      value instanceof Map
        ? [...value].map(([childKey, child]) => `\n  ${formatScalar(childKey)}: ${formatScalar(child)}`).join("")
        : ` ${verbatim[key] ?? formatScalar(value)}`;
    return `${YAML_HEADINGS[key] ?? ""}${key}:${valueText}\n`;
  });
  return entries.join("");
}

function formatJson(value: Value, draft: Draft, indent: string): string {
  if (!(value instanceof Map))
    return typeof value === "string" ? JSON.stringify(value) : serializeScalar(value as Scalar);
  const members = [...value].map(([key, child]) => {
    const childText = indent === "" && key === "threshold" ? draft.threshold : formatJson(child, draft, `${indent}  `);
    return `${indent}  ${JSON.stringify(key)}: ${childText}`;
  });
  return `{\n${members.join(",\n")}\n${indent}}`;
}
