import { join } from "node:path";
import { Connection } from "../../../client/connection.ts";
import { normalizeServiceUrl } from "../../../client/transport.ts";
import { sha256Hex } from "../../../core/crypto/primitives.ts";
import { getHomeDirectory, readFile } from "../../../platform/files.ts";
import { findTrustedService } from "../../../service/audit/audit.ts";
import { verifyForkEvidence } from "../../../service/audit/fork.ts";
import { monitorLog } from "../../../service/audit/monitor.ts";
import type { CommonFlags } from "../flags.ts";
import { formatErrorMessage } from "../hints/index.ts";
import { printDiagnostic, printEvent, type Report } from "../output.ts";
import { createEventReport, createForkReport } from "../reports/watch.ts";
import { createServiceClient, loadStoreTrust, loadTrust } from "../session.ts";
import { MAX_FORK_BYTES, WatchState } from "../watch-state.ts";

interface WatchFlags extends CommonFlags {
  readonly iss?: string;
  readonly state?: string;
  readonly start?: boolean;
  readonly once?: boolean;
  /** The polling interval, in seconds. */
  readonly interval: number;
}

export async function runWatch(urlArgument: string, flags: WatchFlags): Promise<undefined> {
  // Not stored as `flags.service`, because the token is sent to that origin.
  const url = normalizeServiceUrl(urlArgument);
  const { iss, fingerprint, start = false, once = false } = flags;
  const trust = await loadTrust(flags);
  const store = await WatchState.open(flags.state ?? getDefaultStateDirectory(url, iss), start);
  try {
    await monitorLog({
      store,
      savedHead: start ? undefined : await store.readHead(),
      trust,
      iss,
      once,
      intervalMs: 1000 * flags.interval,
      connect: (currentTrust) => Connection.open(createServiceClient(flags, url), { trust: currentTrust, fingerprint }),
      onEvent: (event) => printEvent(createEventReport(event), flags.json === true),
      onRetry: (error) => printDiagnostic(`will try again: ${formatErrorMessage(error)}`),
    });
  } finally {
    store.close();
  }
}

function getDefaultStateDirectory(url: string, iss = ""): string {
  return join(getHomeDirectory(), "watch", sha256Hex(`${url} ${iss}`).slice(0, 16));
}

export async function runCheckFork(path: string, flags: CommonFlags): Promise<Report> {
  const storeTrust = await loadStoreTrust(flags);
  const fork = await verifyForkEvidence(await readFile(path, MAX_FORK_BYTES), storeTrust.trust);
  return createForkReport(fork, findTrustedService(fork.first.service, storeTrust) !== undefined);
}
