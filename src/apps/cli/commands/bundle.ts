import { type BundleOptions, bundleFile } from "../../../../profiles/prml/files/bundle.ts";
import { formatHistoryAsOf } from "../../../../profiles/prml/format.ts";
import type { History } from "../../../core/scitt/history.ts";
import { formatCount } from "../../../util/text.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { formatFindingRows, serializeAsOf } from "../reports/claim.ts";
import { connectToService } from "../session.ts";

export type BundleFlags = CommonFlags & Omit<BundleOptions, "connection" | "issuer">;

export async function runBundle(path: string, flags: BundleFlags): Promise<Report> {
  const connection = await connectToService(flags);
  const { out, bytes, claim, findings, revealed, sealed } = await bundleFile(path, { ...flags, connection });
  const history = claim.history as History;
  const { iss, sub, revision, chain } = claim;
  const { complete } = history;
  return {
    json: {
      out,
      bytes,
      iss,
      sub,
      digest: revision.digest,
      complete,
      asOf: serializeAsOf(history),
      revealed,
      sealed,
      findings,
    },
    lines: [
      `BUNDLED  ${out}, ${formatCount(bytes, "byte")}`,
      formatRow("claim", `${sub}: ${formatCount(chain.revisions.length, "revision")}`),
      formatRow("history", formatHistoryAsOf(history)),
      ...(revealed > 0
        ? [formatRow("revealed", `${formatCount(revealed, "sealed manifest")}, readable by anyone who has this file`)]
        : []),
      ...(sealed > 0
        ? [formatRow("left sealed", `${formatCount(sealed, "revision")}${flags.reveal ? "" : "; see --reveal"}`)]
        : []),
      ...formatFindingRows(findings),
      formatRow("service", `fingerprint ${connection.service.fingerprint}`),
    ],
  };
}
