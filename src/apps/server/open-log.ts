import { uptime } from "node:os";
import { Log } from "../../service/log/log.ts";
import type { Store } from "../../service/log/store.ts";
import type { Database } from "../../service/store/database.ts";
import { assertNoSigningBlock } from "../../service/store/signing-block.ts";
import { SqlStore } from "../../service/store/sql-store.ts";
import { toHex } from "../../util/bytes.ts";
import { getErrorMessage } from "../../util/errors.ts";
import { PROFILES } from "../shared/profiles.ts";
import type { Logger } from "../shared/service.ts";
import { AdmissionPool } from "./admission-pool.ts";
import { lockDataDirectory, openDatabase } from "./database.ts";
import { type HeadFileOptions, prepareHeadFiles, rethrowWithRecoveryHint } from "./head-files.ts";
import type { Metrics } from "./metrics.ts";
import { startPeriodicJob } from "./periodic-job.ts";
import { getKeysDirectory, loadServiceKeys } from "./service-keys.ts";

export interface OpenLogOptions extends HeadFileOptions {
  readonly confirmClock?: boolean | undefined;
  readonly allowMissingKeys?: boolean | undefined;
  readonly logger?: Logger | undefined;
}

const HEAD_SYNC_INTERVAL_MS = 1000;

/** Opens a log for signing, unless that could fork it. Its resources are added to `stack`. */
export async function openLog(
  options: OpenLogOptions,
  metrics: Metrics,
  stack: AsyncDisposableStack,
): Promise<{ log: Log; store: Store; database: Database }> {
  const { confirmClock, logger } = options;
  const keysDirectory = getKeysDirectory(options);
  stack.use(await lockDataDirectory(options));
  const database = await openDatabase(options);
  const store = await SqlStore.open(database);
  stack.defer(() => store.close());
  await assertNoSigningBlock(database);
  const pool = await AdmissionPool.start();
  stack.defer(() => pool.stop());

  const log = await Log.open({
    store,
    keys: await loadServiceKeys(keysDirectory, (await store.getLastCommit()) !== undefined),
    allowMissingKeys: options.allowMissingKeys,
    profiles: PROFILES,
    admit: pool.admit,
    confirmClock,
    // Unlike performance.now(), the system's uptime counts the time spent suspended.
    uptime: () => 1000 * uptime(),
    openHeadStorages: (fingerprint) =>
      prepareHeadFiles(options, fingerprint, (reason) =>
        logger?.info({ reason }, "head recorded beside the keys only"),
      ),
    onCommit(commit) {
      metrics.recordCommit(commit);
      logger?.debug({ first: commit.first, size: commit.size, root: toHex(commit.root) }, "committed");
    },
  }).catch(rethrowWithRecoveryHint);
  await log.syncHeadRecords();
  stack.defer(startHeadSync(log, logger));
  stack.defer(() => log.drain());
  return { log, store, database };
}

/** Returns the function that stops the job, after a final sync. A repeated failure is logged once. */
function startHeadSync(log: Log, logger: Logger | undefined): () => Promise<void> {
  let lastFailure: string | undefined;
  const reportFailure = (err: unknown): void => {
    if (getErrorMessage(err) !== lastFailure) logger?.error({ err }, "cannot sync the head records");
    lastFailure = getErrorMessage(err);
  };
  const syncHeads = async (): Promise<void> => {
    await log.syncHeadRecords();
    lastFailure = undefined;
  };
  const stopJob = startPeriodicJob(HEAD_SYNC_INTERVAL_MS, syncHeads, reportFailure);
  return () => stopJob().then(syncHeads).catch(reportFailure);
}
