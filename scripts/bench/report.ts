import { computeMedian } from "./rounds.ts";

export type Target = { readonly min: number; readonly goal?: number } | { readonly max: number };

export interface ReportRow {
  readonly label: string;
  readonly unit: string;
  /** One sample for each round. */
  readonly samples: readonly number[];
  readonly reference?: { readonly label: string; readonly samples: readonly number[] };
  /** Applies to the ratio of the two medians, or to the median itself if `reference` is absent. */
  readonly target?: Target;
}

const COLUMN_WIDTHS = [34, 11, 17, 27, 7, 19];
const NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const HEADING: string = formatColumns(["", "median", "range", "reference", "ratio", "target"]);

export function formatRow({ label, unit, samples, reference, target }: ReportRow): string {
  const measured = computeMedian(samples);
  const ratio = reference && measured / computeMedian(reference.samples);
  return formatColumns([
    label,
    `${NUMBER_FORMAT.format(measured)}${unit}`,
    samples.length > 1
      ? `${NUMBER_FORMAT.format(Math.min(...samples))}-${NUMBER_FORMAT.format(Math.max(...samples))}`
      : "",
    reference ? `${NUMBER_FORMAT.format(computeMedian(reference.samples))}${unit} ${reference.label}` : "",
    ratio === undefined ? "" : `${ratio.toFixed(2)}x`,
    ...(target ? formatTarget(ratio ?? measured, target, reference ? "x" : unit) : []),
  ]);
}

function formatTarget(value: number, target: Target, unit: string): [target: string, verdict: string] {
  if ("max" in target) return [`<= ${target.max}${unit}`, value <= target.max ? "met" : "MISSED"];
  const goal = target.goal ? `, goal ${target.goal}${unit}` : "";
  return [`>= ${target.min}${unit}${goal}`, value >= target.min ? "met" : "MISSED"];
}

function formatColumns(cells: readonly string[]): string {
  const padded = cells.map((cell, i) => cell.padEnd(COLUMN_WIDTHS[i] ?? 0));
  return padded.join(" ").trimEnd();
}
