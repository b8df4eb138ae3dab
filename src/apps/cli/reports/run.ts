import { formatAbbreviatedList } from "../../../../profiles/prml/findings.ts";
import type { RunCheck } from "../../../../profiles/prml/verify/run-checks.ts";
import type { Judgement } from "../../../../profiles/prml/verify/verdict.ts";
import { formatRow } from "../output.ts";

/** Formats the rows that state what was compared between the run and the manifest. A failed check is a finding instead. */
export function formatRunRows({ datasetMatches, run }: Judgement): string[] {
  return [
    ...(datasetMatches
      ? [formatRow("dataset", "the given data has the manifest's hash; not shown that the run used it")]
      : []),
    ...formatCheckRows(run?.checks ?? []),
  ];
}

function formatCheckRows(checks: readonly RunCheck[]): string[] {
  const { ok = [], "not-checked": skipped = [] } = Object.groupBy(checks, ({ outcome }) => outcome);
  const formatNames = (group: RunCheck[]): string =>
    group.length === checks.length ? "the run" : formatAbbreviatedList(group.map(({ name }) => name.replace("-", " ")));
  return [
    ...(ok.length > 0 ? [formatRow("result file", ok.map(({ detail }) => detail).join(", "))] : []),
    ...Array.from(
      Map.groupBy(skipped, ({ detail }) => detail),
      ([reason, group]) => formatRow("not checked", `${formatNames(group)}: ${reason}`),
    ),
  ];
}

/** Returns the members of `verify --json` that describe the run. */
export function serializeRun({ datasetMatches, run, verdict }: Judgement): object {
  return {
    datasetMatches: datasetMatches ?? null,
    run: run ? { file: run.file ?? null, checks: run.checks } : null,
    verdict: verdict ?? null,
  };
}
