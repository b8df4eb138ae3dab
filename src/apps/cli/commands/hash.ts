import { LocalClaim, readManifestFile } from "../../../../profiles/prml/files/local-claim.ts";
import { ManifestError } from "../../../../profiles/prml/manifest/problems.ts";
import { findNewRevisionProblems, getRoundTripWarning } from "../../../../profiles/prml/manifest/read.ts";
import { equalBytes } from "../../../util/bytes.ts";
import type { CommonFlags } from "../flags.ts";
import { printDiagnostic, type Report } from "../output.ts";

export async function runHash(path: string, flags: CommonFlags & { readonly canonical?: boolean }): Promise<Report> {
  const { source, parses } = await readManifestFile(path);
  const [firstReading, secondReading] = parses;
  // If the file has two valid interpretations, its evidence files select one, as in `verify`.
  const manifest = firstReading && !secondReading ? firstReading : (await LocalClaim.open(path)).manifest;
  const { digest, claimId, canonical } = manifest;
  const warning = flags.canonical && getRoundTripWarning(manifest);
  if (warning) printDiagnostic(`note: ${warning}`);
  // These problems are only notes, since the file may already be registered. They do not apply to canonical bytes.
  const isCanonicalOnly = equalBytes(source, canonical) && getRoundTripWarning(manifest) !== undefined;
  const problems = isCanonicalOnly ? [] : findNewRevisionProblems(source, { name: path });
  if (problems.length > 0) {
    printDiagnostic(
      "note: as a new revision, this manifest would be rejected:",
      ...new ManifestError(problems, path).message.split("\n"),
    );
  }
  return {
    json: {
      digest,
      sub: claimId,
      problems,
      ...(flags.canonical && { canonical: new TextDecoder().decode(canonical) }),
    },
    lines: [digest],
    bytes: flags.canonical ? canonical : undefined,
  };
}
