import { type VerifyFileOptions, verifyFile } from "../../../../profiles/prml/files/verify.ts";
import { ManifestError } from "../../../../profiles/prml/manifest/problems.ts";
import type { Client } from "../../../client/client.ts";
import type { TransportOptions } from "../../../client/transport.ts";
import { BeforehandError, EXIT } from "../../../util/errors.ts";
import { isArtifact, verifyArtifact } from "../../shared/artifacts.ts";
import type { CommonFlags } from "../flags.ts";
import { printDiagnostic, type Report } from "../output.ts";
import { createArtifactReport } from "../reports/artifact.ts";
import { createVerificationReport } from "../reports/verification.ts";
import { createServiceClient, getTrustPath, loadTrust } from "../session.ts";
import { createProgressBar } from "../terminal.ts";

export type VerifyFlags = CommonFlags & Omit<VerifyFileOptions, "trust" | "connection" | "createClient">;

export async function runVerify(path: string, flags: VerifyFlags): Promise<Report> {
  const trust = await loadTrust(flags);
  const [onSearch, onProgress] = ["looking for related claims", "hashing the dataset"].map(createProgressBar);
  const createClient = (url: string, transport: TransportOptions): Client => createServiceClient(flags, url, transport);
  const options = { ...flags, trust, createClient, onSearch, onProgress };
  const isGeneral = !hasClaimOption(flags) && (await isArtifact(path, flags));
  const report = isGeneral
    ? createArtifactReport(await verifyArtifact(path, options))
    : createVerificationReport(await verifyFile(path, options).catch(rethrowWithPregenHint));
  if (report.exit === EXIT.evidence && trust.services.length === 0) {
    printDiagnostic(
      `${getTrustPath(flags)} trusts no service yet. Add one with: beforehand trust add URL --fingerprint F`,
    );
  }
  return report;
}

/** Whether a PRML-only option is set. A general statement must then fail, not pass with the option ignored. */
function hasClaimOption({ observed, results, select, dataset, mode, assumeSequencing }: VerifyFlags): boolean {
  return (observed ?? results ?? select ?? dataset ?? mode ?? assumeSequencing) !== undefined;
}

function rethrowWithPregenHint(error: unknown): never {
  const isPregen = error instanceof ManifestError && error.problems.some(({ path }) => path === "schema_version");
  throw isPregen
    ? new BeforehandError("usage", "this is not a manifest; for a PRE-GEN object, use: beforehand pregen verify")
    : error;
}
