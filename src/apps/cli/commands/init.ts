import { type InitOptions, initFile } from "../../../../profiles/prml/files/init.ts";
import { formatCriteria } from "../../../../profiles/prml/format.ts";
import { parseMetricArg } from "../../../../profiles/prml/manifest/metric-args.ts";
import { getChild, type Scalar } from "../../../../profiles/prml/manifest/value.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { quote } from "../../../util/text.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { findIssuerName } from "../signer.ts";
import { createProgressBar } from "../terminal.ts";

export interface InitFlags extends CommonFlags, Omit<InitOptions, "producer" | "metricArgs"> {
  readonly producer?: string;
  /** The `metric_args` entries, each as `KEY=VALUE`. */
  readonly metricArg?: readonly string[];
}

export async function runInit(path: string, flags: InitFlags): Promise<Report> {
  // A user or host name would become public with the manifest, so neither is the default.
  const producer = flags.producer ?? (await findIssuerName(flags)) ?? flags.issuer ?? "unspecified";
  const notes: string[] = [];
  const manifest = await initFile(path, {
    ...flags,
    producer,
    metricArgs: parseMetricArgs(flags.metricArg ?? []),
    onProgress: createProgressBar("hashing the dataset"),
    onAmbiguousRowCount: (reason) =>
      notes.push(
        `the row count of ${flags.dataset} is ambiguous (${reason}), so no sample count is set; use --samples N`,
      ),
  });
  const { claimId, digest, dataset } = manifest;
  const sampleCount = getChild(manifest.fields.get("metric_args"), "sample_count");
  const formatRequirement = (label: string, value: unknown, flag: string): string =>
    formatRow(label, value === undefined ? `not fixed; ${flag} sets it` : `${value}: the run must match`);
  return {
    json: { file: path, sub: claimId, digest, dataset, sampleCount: sampleCount ? Number(sampleCount) : null, notes },
    lines: [
      `WROTE  ${path}: ${formatCriteria(manifest)}`,
      formatRow("claim", claimId),
      formatRow("dataset", `${dataset.id}, SHA-256 ${dataset.hash}`),
      formatRequirement("model", flags.model, "--model"),
      formatRequirement("samples", sampleCount, "--samples"),
      formatRequirement("seed", flags.seed, "--seed"),
      ...notes.map((note) => formatRow("note", note)),
      formatRow("next", "review it, then run `beforehand register` on it"),
    ],
  };
}

function parseMetricArgs(assignments: readonly string[]): Record<string, Scalar> {
  const args = new Map<string, Scalar>();
  for (const assignment of assignments) {
    const [, key, text] = /^([^=\s]+)=(.+)$/s.exec(assignment) ?? [];
    if (!key || !text) throw new BeforehandError("usage", `--metric-arg must be KEY=VALUE, not ${quote(assignment)}`);
    if (args.has(key)) throw new BeforehandError("usage", `--metric-arg sets ${quote(key)} twice`);
    args.set(key, parseMetricArg(key, text));
  }
  return Object.fromEntries(args);
}
