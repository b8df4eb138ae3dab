import type { Registered } from "../../../core/scitt/history.ts";
import { describeFutureTime } from "../../../core/scitt/validity.ts";
import type { Contradiction, ForkEvidence } from "../../../service/audit/fork.ts";
import type { MonitorEvent } from "../../../service/audit/monitor.ts";
import type { VerifiedHead } from "../../../service/audit/signed-head.ts";
import { toHex } from "../../../util/bytes.ts";
import { EXIT } from "../../../util/errors.ts";
import { formatRfc3339, quote } from "../../../util/text.ts";
import { formatRow, type Report } from "../output.ts";

function serializeHead({ size, root, time }: VerifiedHead): { size: number; root: string; time: string } {
  return { size, root: toHex(root), time: formatRfc3339(time) };
}

function formatHead(head: VerifiedHead): string {
  const { size, root, time } = serializeHead(head);
  return `size ${size}, root ${root}, dated ${time}`;
}

export function createEventReport(event: MonitorEvent): Report {
  switch (event.type) {
    case "started":
    case "consistent":
      return {
        json: { event: event.type, ...serializeHead(event.head) },
        lines: [`${event.type.toUpperCase()}  ${formatHead(event.head)}`],
      };
    case "entry":
      return createEntryReport(event.entry);
    case "future-receipt":
      return {
        json: { event: event.type, index: event.index, registeredNoLaterThan: formatRfc3339(event.time) },
        lines: describeFutureTime(`FUTURE RECEIPT  entry ${event.index}`, event.time),
      };
    case "fork": {
      const { fork, evidencePath } = event;
      return {
        json: { event: event.type, kind: fork.kind, detail: fork.detail, evidence: evidencePath },
        lines: [
          formatHeadline(fork),
          formatRow("evidence", evidencePath),
          formatRow("to check it", "beforehand check-fork FILE"),
        ],
        exit: EXIT.evidence,
      };
    }
  }
}

function createEntryReport({ statement: { iss, sub, entry }, inclusion: { index, time } }: Registered): Report {
  const registeredNoLaterThan = formatRfc3339(time as Date);
  return {
    json: { event: "entry", index, iss, sub, entry: toHex(entry), registeredNoLaterThan },
    lines: [`ENTRY ${index}  ${quote(sub)}, registered no later than ${registeredNoLaterThan}`],
  };
}

function formatHeadline({ kind, detail }: Contradiction): string {
  return `${kind === "rollback" ? "ROLLBACK" : "FORK"}  ${detail}`;
}

export function createForkReport(
  { first, second, kind, detail }: ForkEvidence<VerifiedHead> & Contradiction,
  trusted: boolean,
): Report {
  const { fingerprint } = first.service;
  return {
    json: { kind, detail, fingerprint, trusted, first: serializeHead(first), second: serializeHead(second) },
    lines: [
      formatHeadline({ kind, detail }),
      formatRow("fingerprint", fingerprint),
      ...(trusted ? [] : [formatRow("not checked", "whose log this is; pass --fingerprint or --trust")]),
      formatRow("first head", formatHead(first)),
      formatRow("second head", formatHead(second)),
      formatRow(
        "not shown",
        "which head is authentic, or whether the operator or someone with a stolen key signed the other",
      ),
    ],
  };
}
