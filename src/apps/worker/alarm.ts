import type { DurableObjectStorage } from "@cloudflare/workers-types";
import type { Registry } from "../../../profiles/pregen/registry/registry.ts";
import { JOB_INTERVAL_MS, listBackgroundJobs } from "../shared/background-jobs.ts";
import type { Service } from "../shared/service.ts";
import { logger } from "./logger.ts";

const MAX_BACKOFF_MS = 60_000;

interface JobDependencies extends Service {
  readonly registry: Registry | undefined;
}

/** Runs the background jobs. The alarm is set only while there is work, so an idle log's object is never woken. */
export class Alarm {
  readonly #storage: DurableObjectStorage;
  #dueAt = Number.POSITIVE_INFINITY;
  #failureCount = 0;

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage;
  }

  /**
   * Schedules the alarm within `delayMs`. That is a write, so the output gate delays a commit's receipts until its
   * alarm is durable.
   */
  scheduleAlarm(delayMs: number = JOB_INTERVAL_MS): void {
    const dueAt = Date.now() + delayMs;
    if (this.#dueAt <= dueAt) return;
    this.#dueAt = dueAt;
    void this.#storage.setAlarm(dueAt);
  }

  /** Runs every job once. Never throws, because the platform stops retrying after six attempts. */
  async runJobs(pendingService: Promise<JobDependencies>): Promise<void> {
    this.#dueAt = Number.POSITIVE_INFINITY;
    try {
      const service = await pendingService;
      const { log, cosignatureCollector, registry } = service;
      // A new epoch is a commit, and so sets the alarm again.
      const jobPromises = listBackgroundJobs(service, registry).map(({ run }) => run());
      const [results] = await Promise.all([Promise.all(jobPromises), log.syncHeadRecords()]);
      if (results.includes(true)) this.scheduleAlarm();
      for (const { lag, failures: failureCount } of await cosignatureCollector.getStatus())
        if (lag > 0) this.#scheduleRetry(failureCount);
      this.#failureCount = 0;
    } catch (err) {
      logger.error({ err }, "background work failed");
      this.#scheduleRetry(++this.#failureCount);
    }
  }

  #scheduleRetry(failureCount: number): void {
    this.scheduleAlarm(Math.min(JOB_INTERVAL_MS * 2 ** Math.max(0, failureCount - 1), MAX_BACKOFF_MS));
  }
}
