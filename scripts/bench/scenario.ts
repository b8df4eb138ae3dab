import type { ReportRow } from "./report.ts";
import type { Workspace } from "./workspace.ts";

export interface BenchOptions {
  /** The target duration of a round, in seconds. */
  readonly duration: number;
  readonly rounds: number;
  readonly entries: number;
  readonly revisions: number;
  readonly subjects: number;
  readonly url?: string;
  readonly profile?: string;
}

/** The context of one scenario run. */
export interface BenchContext extends BenchOptions {
  readonly name: string;
  readonly workspace: Workspace;
}

export interface Scenario {
  readonly description: string;
  /** Takes minutes, so it runs only when named. */
  readonly slow?: boolean;
  /** The kind of service that `--url` may name. If absent, the scenario must start its own service. */
  readonly withUrl?: "any service" | "Beforehand";
  run(bench: BenchContext): Promise<ReportRow[]>;
}
