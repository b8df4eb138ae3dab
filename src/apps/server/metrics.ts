import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from "@prometheus-io/client";
import type { Commit } from "../../core/scitt/receipt.ts";
import { createResponse, NO_STORE } from "../../service/http/response.ts";
import type { CosignatureCollector } from "../../service/log/cosignature-collector.ts";
import type { Log } from "../../service/log/log.ts";
import type { ErrorCode } from "../../util/errors.ts";

/** Prometheus metrics of one process. */
export class Metrics {
  readonly #registry = new Registry();
  readonly #entryCounter = new Counter(this.#createConfig("entries_total", "Entries that this process has committed"));
  readonly #rejectionCounter = new Counter({
    ...this.#createConfig("refusals_total", "Requests rejected"),
    labelNames: ["code"],
  });
  readonly #latencyHistogram = new Histogram({
    ...this.#createConfig("registration_seconds", "Seconds from a request's last byte to its outcome"),
    buckets: exponentialBuckets(0.0005, 2, 14),
  });
  readonly #batchSizeHistogram = new Histogram({
    ...this.#createConfig("commit_entries", "Entries in one commit"),
    buckets: exponentialBuckets(1, 4, 8),
  });
  #queuedCount = 0;

  /** Registers the gauges, whose values are read at each scrape. */
  registerGauges(log: Log, cosignatureCollector: CosignatureCollector): void {
    this.#addGauge("queue_statements", "Statements that await their outcome", async () => this.#queuedCount);
    this.#addGauge("resident_bytes", "This process's resident memory", async () => process.memoryUsage.rss());
    this.#addGauge("log_size", "Entries in the log", async () => (await log.reader.getHead()).size);
    this.#addGauge("index_lag_entries", "Entries that the registered index does not cover", () => log.indexer.getLag());
    new Gauge({
      ...this.#createConfig("witness_lag_entries", "Entries that a witness has yet to cosign"),
      labelNames: ["witness"],
      async collect() {
        this.reset();
        for (const { vkey, lag } of await cosignatureCollector.getStatus().catch(() => []))
          this.set({ witness: vkey }, lag);
      },
    });
  }

  /** Starts timing a registration. Returns the function to call when its statements have their outcomes. */
  readonly startRegistrationTimer = (statementCount: number): (() => void) => {
    const startTime = performance.now();
    this.#queuedCount += statementCount;
    return () => {
      this.#queuedCount -= statementCount;
      this.#latencyHistogram.observe((performance.now() - startTime) / 1000);
    };
  };

  recordCommit({ first, size }: Commit): void {
    this.#entryCounter.inc(size - first);
    this.#batchSizeHistogram.observe(size - first);
  }

  recordRejection(code: ErrorCode): void {
    this.#rejectionCounter.inc({ code });
  }

  readonly renderMetrics = async (): Promise<Response> => {
    return createResponse(await this.#registry.metrics(), this.#registry.contentType, NO_STORE);
  };

  /** Registers a gauge. It is NaN if `readValue` fails, so that other metrics are served during a database outage. */
  #addGauge(name: string, help: string, readValue: () => Promise<number>): void {
    new Gauge({
      ...this.#createConfig(name, help),
      async collect() {
        this.set(await readValue().catch(() => Number.NaN));
      },
    });
  }

  #createConfig(name: string, help: string): { name: string; help: string; registers: Registry[] } {
    return { name: `beforehand_${name}`, help, registers: [this.#registry] };
  }
}
