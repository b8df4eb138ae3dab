import type { JsonObject } from "../../format/canonical.ts";
import { getConfig, type JobProgress, type RecordKind, type Records } from "./records.ts";
import type { Sequencer } from "./sequencer.ts";
import type { Transaction } from "./transaction.ts";

/** Updates every record of one kind. */
type JobStep = {
  [K in RecordKind]: {
    readonly kind: K;
    update(tx: Transaction, record: Records[K], id: string): Promise<unknown> | unknown;
  };
}[RecordKind];

/** A change to more records than fit in one transaction. */
export interface Job {
  /** Its audit events have the actions `NAME_started`, `NAME_continued` and `NAME_completed`. */
  readonly name: string;
  /** The job runs once for each version. */
  readonly version: string;
  /** Runs in the first transaction, and returns metadata for its audit event. */
  begin?(tx: Transaction): Promise<JsonObject>;
  readonly steps: readonly JobStep[];
}

/** The actor of events that no caller requested. */
const REGISTRY_ACTOR = "registry";
const PAGE_SIZE = 200;

/**
 * Resolves once `job` is complete. Each page is committed together with the cursor, so every record is updated
 * exactly once, also after a crash and when several nodes run the job at the same time.
 */
export async function runJob(sequencer: Sequencer, job: Job): Promise<void> {
  for (let isComplete = false; !isComplete;) isComplete = await sequencer.run((tx) => advanceJob(tx, job));
}

export function markJobComplete(tx: Transaction, { name, version }: Job): void {
  tx.put("job", name, { version, cursor: null });
}

/** Returns whether the job is complete. */
async function advanceJob(tx: Transaction, job: Job): Promise<boolean> {
  const { name, version } = job;
  const entity = ["registry", (await getConfig(tx)).prefix] as const;
  const auditStage = (stage: string, metadata?: JsonObject): unknown =>
    tx.addAuditEvent({ action: `${name}_${stage}`, actor: REGISTRY_ACTOR, entity, metadata: { version, ...metadata } });

  const progress = await tx.get("job", name);
  let cursor: JobProgress["cursor"] = progress?.version === version ? progress.cursor : { step: 0, after: "" };
  if (cursor === null) return true;
  if (progress?.version !== version) auditStage("started", await job.begin?.(tx));
  for (let remaining = PAGE_SIZE; cursor && remaining > 0;) {
    const step: number = cursor.step;
    const { kind, update } = job.steps[step] as JobStep;
    const page: [string, unknown][] = await tx.list(kind, null, cursor.after, remaining);
    for (const [id, record] of page) await update(tx, record as never, id);
    remaining -= page.length;
    if (remaining === 0) cursor = { step, after: page.at(-1)?.[0] as string };
    else cursor = step + 1 < job.steps.length ? { step: step + 1, after: "" } : null;
  }
  tx.put("job", name, { version, cursor });
  auditStage(cursor ? "continued" : "completed");
  return cursor === null;
}
