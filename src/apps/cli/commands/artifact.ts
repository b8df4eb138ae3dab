import { type Artifact, signArtifact } from "../../../../profiles/general/issue.ts";
import type { HashName } from "../../../../profiles/general/payload-file.ts";
import type { IssueOptions } from "../../../../profiles/prml/files/plan.ts";
import { formatRegistrationBound } from "../../../../profiles/prml/format.ts";
import { isFutureTime } from "../../../core/scitt/validity.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { readArtifact, registerArtifact } from "../../shared/artifacts.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { formatFutureReceiptRows, serializeRegistrationTime } from "../reports/claim.ts";
import { createDryRunReport } from "../reports/plan.ts";
import { connectToAnyService } from "../session.ts";
import { findIssuerName, loadIssuer } from "../signer.ts";

// `sign` and `register` for a file that is not a manifest.

interface ArtifactFlags {
  readonly contentType?: string;
  readonly sub?: string;
  /** `true` if the option is passed without a value. */
  readonly hashEnvelope?: HashName | true;
  readonly location?: string;
}

/** The options of `register`, `amend` and `sign`. */
export interface IssueFlags
  extends CommonFlags,
    ArtifactFlags,
    Pick<IssueOptions, "hashOnly" | "reveal" | "revealAll" | "bare" | "salt" | "track"> {
  readonly dryRun?: boolean;
  readonly prepare?: boolean;
  readonly out?: string;
}

export function hasArtifactOptions({ contentType, sub, hashEnvelope, location }: ArtifactFlags): boolean {
  return (contentType ?? sub ?? hashEnvelope ?? location) !== undefined;
}

export async function runSignArtifact(path: string, flags: IssueFlags): Promise<Report> {
  const artifact = await loadArtifact(path, flags);
  if (flags.dryRun) return createArtifactDryRunReport(artifact, flags);
  const { statement, out } = await signArtifact(artifact, { issuer: await loadIssuer(flags), out: flags.out });
  const { iss, sub } = statement;
  return {
    json: { iss, sub, out },
    lines: [
      `SIGNED, NOT YET REGISTERED  ${path}`,
      formatRow("subject", sub),
      formatRow("signed by", iss),
      formatRow("statement", out),
    ],
  };
}

export async function runRegisterArtifact(path: string, flags: IssueFlags): Promise<Report> {
  const artifact = await loadArtifact(path, flags);
  if (flags.dryRun) return createArtifactDryRunReport(artifact, flags);
  const [issuer, connection] = [await loadIssuer(flags), await connectToAnyService(flags)];
  const registered = await registerArtifact(artifact, { issuer, connection });
  const { statement, inclusion, evidence } = registered;
  const { iss, sub } = statement;
  const registeredNoLaterThan = serializeRegistrationTime(registered);
  return {
    json: {
      iss,
      sub,
      index: inclusion.index ?? null,
      registeredNoLaterThan,
      futureReceipt: isFutureTime(inclusion.time),
      service: connection.client.url,
      evidence,
    },
    lines: [
      `REGISTERED  ${path}`,
      formatRow("subject", sub),
      formatRow("signed by", iss),
      formatRow("registered", formatRegistrationBound(registered)),
      ...formatFutureReceiptRows(inclusion.time),
      formatRow("evidence", evidence),
    ],
  };
}

function loadArtifact(path: string, flags: IssueFlags): Promise<Artifact> {
  const { contentType, sub, hashEnvelope, location } = flags;
  if (contentType === undefined || sub === undefined) {
    throw new BeforehandError("usage", "a file that is not a manifest needs both --content-type and --sub");
  }
  if (flags.hashOnly || flags.reveal || flags.revealAll || flags.bare || flags.track || flags.salt === false) {
    throw new BeforehandError(
      "usage",
      "--hash-only, --reveal, --reveal-all, --no-salt, --track and --bare are for manifests; to publish only a file's digest, use --hash-envelope",
    );
  }
  return readArtifact(path, {
    contentType,
    sub,
    location,
    hashEnvelope: hashEnvelope === true ? "sha256" : hashEnvelope,
  });
}

async function createArtifactDryRunReport(artifact: Artifact, flags: IssueFlags): Promise<Report> {
  return createDryRunReport(artifact.path, await findIssuerName(flags), artifact);
}
