import type { Connection } from "../../../src/client/connection.ts";
import { resolveIssuer } from "../../../src/client/enrolled-issuer.ts";
import { getIssuerName, type Issuer, type Statement } from "../../../src/core/scitt/statement.ts";
import type { Trust } from "../../../src/core/scitt/trust.ts";
import { replaceFile } from "../../../src/platform/files.ts";
import { getEvidencePath, readReplaceableStatement } from "../../../src/platform/statement-file.ts";
import { createUsageError } from "../../../src/util/errors.ts";
import { type Registration, registerOnce } from "../issue/register.ts";
import { signManifest } from "../statement.ts";
import { LocalClaim } from "./local-claim.ts";
import { type IssueOptions, type Plan, planFile, writePlan } from "./plan.ts";

export interface FileRegistration extends Registration {
  readonly plan: Plan;
  /** Where the Transparent Statement was written. */
  readonly evidence: string;
}

/**
 * Registers the manifest `file`, or with `options.amend` an edit of it, writes `FILE.scitt` and returns the
 * registration. It is idempotent. Throws as `planFile` does, or if the service rejects the statement.
 * @example await registerFile("claim.prml.yaml", { connection, issuer: { signer } });
 */
export async function registerFile(
  file: string | LocalClaim,
  options: IssueOptions & { readonly connection: Connection; readonly issuer: Issuer },
): Promise<FileRegistration> {
  const { connection } = options;
  const claim = typeof file === "string" ? await LocalClaim.open(file) : file;
  const issuer = await resolveIssuer(connection, claim.inferIssuer(options.issuer), claim.manifest.claimId);
  const plan = await planFile(claim, { connection, iss: getIssuerName(issuer) }, options);
  const {
    manifest,
    form,
    claimState: { chain },
  } = plan;
  await writePlan(plan);
  // A fresh checkout has its predecessor only from the service. Archiving it allows the link to be verified offline.
  const predecessor = chain.byDigest.get(manifest.priorHash ?? "");
  if (predecessor) await claim.archive.storeStatement(predecessor.first.statement, ".scitt");

  for (const other of plan.alsoRevealed) {
    await claim.archive.storeManifest(other, "full");
    const { statement } = await registerOnce(other, form, chain, { connection, issuer });
    await claim.archive.storeStatement(statement, ".scitt");
  }

  const registration = await registerOnce(manifest, form, chain, { connection, issuer });
  const evidence = getEvidencePath(claim.path);
  await claim.archive.storeStatement(registration.statement, ".scitt");
  await claim.archive.installStatement(evidence, registration.statement);
  return { ...registration, plan, evidence };
}

/**
 * Signs the manifest `file` offline for someone else to submit, writes `options.out` (by default `FILE.cose`) and
 * returns the plan, the statement and that path. Throws as `planFile` does; an amendment needs a local receipt for its
 * predecessor.
 */
export async function signFile(
  file: string | LocalClaim,
  options: IssueOptions & { readonly trust: Trust; readonly issuer: Issuer; readonly out?: string | undefined },
): Promise<{ plan: Plan; statement: Statement; out: string }> {
  if (options.revealAll) throw createUsageError("revealAll registers several statements, so it needs registerFile");
  const claim = typeof file === "string" ? await LocalClaim.open(file) : file;
  const issuer = claim.inferIssuer(options.issuer);
  const plan = await planFile(claim, { trust: options.trust, iss: getIssuerName(issuer) }, options);
  const { manifest, form } = plan;
  const { out = `${claim.path}.cose` } = options;
  await readReplaceableStatement(out);
  await writePlan(plan);
  // The new receipt will replace `FILE.scitt`, so the existing statements are archived first.
  for (const existing of claim.statements) await claim.archive.storeStatement(existing, ".scitt");
  const statement = await signManifest(manifest, issuer, form);
  await claim.archive.storeStatement(statement, ".cose");
  await replaceFile(out, statement.bytes);
  return { plan, statement, out };
}
