import { sealFile } from "../../../../profiles/prml/files/seal.ts";
import { formatCriteria } from "../../../../profiles/prml/format.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { formatStorageRows } from "../reports/plan.ts";

export async function runSeal(path: string, { track }: CommonFlags & { readonly track?: boolean }): Promise<Report> {
  const { manifest, storage, repeated, isAmendment } = await sealFile(path, { track });
  const { claimId, digest } = manifest;
  return {
    json: { file: path, sub: claimId, digest, repeated, ...storage },
    lines: [
      `${repeated ? "ALREADY SEALED" : "SEALED"}  ${path}: ${formatCriteria(manifest)}`,
      formatRow("claim", claimId),
      // `amend` will set prior_hash, which changes the digest.
      ...(isAmendment ? [] : [formatRow("digest", digest)]),
      ...formatStorageRows(storage),
      formatRow(
        "next",
        `\`beforehand ${isAmendment ? "amend" : "register"}\` sends only the digest, until you pass --reveal`,
      ),
    ],
  };
}
