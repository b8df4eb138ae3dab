import { isFutureTime } from "../../../core/scitt/validity.ts";
import { AuditFault } from "../../../service/audit/fault.ts";
import { toHex } from "../../../util/bytes.ts";
import { BeforehandError, EXIT } from "../../../util/errors.ts";
import { formatCount, formatRfc3339 } from "../../../util/text.ts";
import { auditDatabase, auditUrl, type DatabaseAudit } from "../../server/audit.ts";
import type { CommonFlags } from "../flags.ts";
import { formatErrorMessage } from "../hints/index.ts";
import { formatRow, printDiagnostic, type Report } from "../output.ts";
import { formatFutureReceiptRows } from "../reports/claim.ts";
import { connectToService, loadStoreTrust } from "../session.ts";

interface AuditFlags extends CommonFlags {
  readonly databaseUrl?: string;
  readonly state?: string;
  readonly mirror?: string;
  readonly excuseTime?: readonly number[];
  readonly excuseRoots?: number;
}

const PROGRESS_INTERVAL_MS = 2000;

export async function runAudit(target: string | undefined, flags: AuditFlags): Promise<Report> {
  // The variable is ignored if `target` is set, so that a mirror's audit never reads the operator's database instead.
  const databaseUrl = flags.databaseUrl ?? (target ? undefined : process.env.BEFOREHAND_DATABASE_URL);
  if (!target && !databaseUrl)
    throw new BeforehandError("usage", "specify a service's URL, a directory, or --database-url");
  if (target && databaseUrl) throw new BeforehandError("usage", `specify either ${target} or --database-url, not both`);
  const { state, mirror, excuseTime: excusedTimes, excuseRoots: excusedRoots } = flags;
  const options = { state, mirror, excusedTimes, excusedRoots, onProgress: createProgressReporter() };
  try {
    const result =
      !databaseUrl && /^https?:\/\//i.test(target ?? "")
        ? await auditUrl(await connectToService(flags, target), options)
        : await auditDatabase({ data: target ?? "", databaseUrl }, { ...options, ...(await loadStoreTrust(flags)) });
    return createAuditReport(result, flags);
  } catch (error) {
    if (!(error instanceof AuditFault)) throw error;
    const { entry, code } = error;
    const message = formatErrorMessage(error);
    return { json: { ok: false, entry, error: { code, message } }, lines: [`FAILED  ${message}`], exit: EXIT.evidence };
  }
}

function createProgressReporter(): (checkedCount: number, size: number) => void {
  let reportedAt = performance.now();
  // Stopping between batches allows the temporary state to be removed. A second signal terminates immediately.
  let isInterrupted = false;
  for (const signal of ["SIGINT", "SIGTERM"]) {
    process.once(signal, () => {
      isInterrupted = true;
    });
  }
  return (checkedCount, size) => {
    if (isInterrupted) throw new BeforehandError("unavailable", `interrupted after ${checkedCount} of ${size} entries`);
    if (performance.now() - reportedAt < PROGRESS_INTERVAL_MS) return;
    reportedAt = performance.now();
    printDiagnostic(`checked ${checkedCount} of ${size} entries (${Math.floor((100 * checkedCount) / size)}%)`);
  };
}

function createAuditReport(result: DatabaseAudit, { mirror, excuseTime = [], excuseRoots }: AuditFlags): Report {
  const { fingerprint, trusted, from, size, headTime, underCompromisedKeys, registryEvents } = result;
  const [root, registrationTime] = [toHex(result.root), formatRfc3339(result.registeredNoLaterThan)];
  const formattedHeadTime = headTime && formatRfc3339(headTime);
  const checkedRange = from < size ? `entries ${from} to ${size - 1}` : "no new entries";
  return {
    json: {
      ok: true,
      ...result,
      root,
      registeredNoLaterThan: registrationTime,
      futureReceipt: isFutureTime(result.registeredNoLaterThan),
      headTime: formattedHeadTime,
      excusedTimes: excuseTime,
      excusedRoots: excuseRoots,
    },
    lines: [
      `${trusted ? "AUDITED" : "SELF-CONSISTENT"}  ${checkedRange}`,
      ...(from > 0 ? [formatRow("resumed", `entries 0 to ${from - 1} were checked earlier, and not read again`)] : []),
      formatRow("fingerprint", fingerprint),
      ...(trusted ? [] : [formatRow("not checked", "whose log this is; pass --fingerprint or --trust")]),
      formatRow("root", `${root}, over ${formatCount(size, "entry", "entries")}`),
      formatRow("last entry", `registered no later than ${registrationTime}`),
      ...formatFutureReceiptRows(result.registeredNoLaterThan, "the last receipt"),
      formattedHeadTime
        ? formatRow("signed head", `reached, dated ${formattedHeadTime}`)
        : formatRow("not shown", "that the log has no later entries"),
      ...underCompromisedKeys.map(({ start, end }) =>
        formatRow(
          "compromised",
          `the key that first signed entries ${start} to ${end - 1}; their times are not reliable`,
        ),
      ),
      ...(registryEvents
        ? [formatRow("registry", `${formatCount(registryEvents, "audit event")}, checked against the roots in the log`)]
        : []),
      ...excuseTime.map((index) => formatRow("excused", `the time of entry ${index}`)),
      ...(excuseRoots ? [formatRow("excused", `the registry's roots up to entry ${excuseRoots}`)] : []),
      ...(mirror ? [formatRow("mirror", mirror)] : []),
    ],
  };
}
