import type { Registry } from "../../../profiles/pregen/registry/registry.ts";
import type { Service } from "./service.ts";

/** The interval between two runs of a job that has work. */
export const JOB_INTERVAL_MS = 1000;

export interface BackgroundJob {
  /** Completes the log message "cannot …". */
  readonly description: string;
  /** Runs one step. Resolves to `true` if another step is due even without a new commit. */
  run(): Promise<boolean>;
  /** Whether `run` may be called before the previous call has settled. */
  readonly isReentrant?: boolean;
}

/** Returns the periodic jobs of a service. The Node server runs them on timers, and the Worker in its alarm. */
export function listBackgroundJobs(
  { log, entrySearch, cosignatureCollector }: Service,
  registry: Registry | undefined,
): BackgroundJob[] {
  const jobs: BackgroundJob[] = [
    { description: "extend the index", run: () => log.indexer.step() },
    { description: "sort digests", run: () => entrySearch.indexDigests() },
    // Reentrant, so that a slow witness does not delay the others.
    {
      description: "collect cosignatures",
      run: () => cosignatureCollector.step().then(() => false),
      isReentrant: true,
    },
  ];
  if (registry) {
    jobs.push({
      description: "anchor the audit events",
      run: () => registry.anchoring.anchorEvents().then(() => false),
    });
  }
  return jobs;
}
