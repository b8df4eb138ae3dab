import { openBundle } from "../../../../profiles/prml/bundle.ts";
import { findManifestMatch, type ManifestMatch } from "../../../../profiles/prml/evidence-assembly.ts";
import { detectFileKind, type FileKind } from "../../../../profiles/prml/file-kind.ts";
import type { Manifest } from "../../../../profiles/prml/manifest/manifest.ts";
import { readDisclosed, readManifest } from "../../../../profiles/prml/manifest/read.ts";
import { isUntyped, mayBePrml } from "../../../../profiles/prml/statement.ts";
import { type Judgement, judge } from "../../../../profiles/prml/verify/verdict.ts";
import { type Evidence, type VerifyOptions, verifyClaim } from "../../../../profiles/prml/verify/verify.ts";
import { parseStatement, type Statement } from "../../../core/scitt/statement.ts";
import { encodeTransparentStatement } from "../../../core/scitt/transparent.ts";
import { toFailedVerification } from "../../../core/scitt/verification-result.ts";
import { BeforehandError } from "../../../util/errors.ts";

export interface InputFile {
  readonly name: string;
  readonly bytes: Uint8Array;
}

export interface Expectations extends VerifyOptions {
  readonly observed: number | undefined;
}

export interface ClaimResult {
  /** The name of the verified file. */
  readonly name: string;
  readonly judgement: Judgement;
}

/** Parses `files` if all are manifests, for which only the digest can be reported. Otherwise returns `undefined`. */
export function parseIfOnlyManifests(files: readonly InputFile[]): { name: string; manifest: Manifest }[] | undefined {
  if (filterByKind(files, "manifest").length < files.length) return undefined;
  return files.map(({ name, bytes }) => ({ name, manifest: readManifest(bytes, { name }) }));
}

/** Verifies each manifest, and each statement that matches no manifest, so that every file is reported. */
export async function verifyClaimFiles(files: readonly InputFile[], options: Expectations): Promise<ClaimResult[]> {
  const [bundleFile, secondBundle] = filterByKind(files, "bundle");
  if (secondBundle) throw new BeforehandError("usage", "select one bundle at a time");
  const manifests = filterByKind(files, "manifest").map(({ name, bytes }) => ({
    name,
    readings: readDisclosed(bytes, { name }),
  }));
  try {
    const bundle = bundleFile && (await openBundle(bundleFile.bytes, options.trust));
    const statementFiles = filterByKind(files, "statement").map(({ name, bytes }) => ({
      name,
      statement: parseStatement(bytes),
    }));
    if (bundle) statementFiles.unshift({ name: bundleFile.name, statement: parseStatement(bundle.statement) });
    const statements = statementFiles.map(({ statement }) => statement);
    const candidates = [...statements, ...(bundle?.history.entries.map(({ statement }) => statement) ?? [])];

    const pairs = manifests.map(({ name, readings }) => ({ name, ...selectStatement(readings, candidates) }));
    const isCovered = ({ iss, sub }: Statement): boolean =>
      pairs.some(({ statement }) => statement.iss === iss && statement.sub === sub);
    const disclosures = [...(bundle?.disclosures ?? []), ...pairs.map(({ manifest }) => manifest)];
    const results: ClaimResult[] = [];
    for (const { name, statement, ...disclosed } of [
      ...pairs,
      ...statementFiles.filter(({ statement }) => !isCovered(statement)),
    ]) {
      const otherStatements = statements.filter((other) => other !== statement);
      // The bundle's history covers only its own claim, and would make any other fail verification.
      const isBundled = bundle?.history.iss === statement.iss && bundle.history.sub === statement.sub;
      const evidence = {
        ...(isBundled && bundle),
        ...disclosed,
        statement: encodeTransparentStatement(statement),
        others: otherStatements,
        disclosures,
      };
      results.push({ name, judgement: await verifyAndJudge(name, statement, evidence, options) });
    }
    return results;
  } catch (error) {
    return [{ name: files.map(({ name }) => name).join(", "), judgement: toFailedVerification(error) }];
  }
}

function filterByKind(files: readonly InputFile[], kind: FileKind): InputFile[] {
  return files.filter(({ name, bytes }) => detectFileKind(name, bytes) === kind);
}

/**
 * Returns the statement that commits to one of `readings`, or else the closest candidate, so that the steps can report
 * the mismatch.
 */
function selectStatement(readings: readonly Manifest[], candidates: readonly Statement[]): ManifestMatch {
  const match = findManifestMatch(candidates, readings);
  if (match) return match;
  const manifest = readings.at(-1) as Manifest;
  return {
    manifest,
    statement: candidates.find(({ sub }) => sub === manifest.claimId) ?? (candidates[0] as Statement),
  };
}

async function verifyAndJudge(
  name: string,
  statement: Statement,
  evidence: Evidence,
  options: Expectations,
): Promise<Judgement> {
  if (!mayBePrml(statement) && !evidence.manifest) {
    throw new BeforehandError("usage", `${name} is not a PRML statement; check it with: beforehand verify FILE`);
  }
  if (isUntyped(statement) && !options.mode) {
    throw new BeforehandError(
      "usage",
      "the statement does not declare its mode; if it is hash-only, select that checkbox below",
    );
  }
  const verification = await verifyClaim(evidence, {
    ...options,
    mode: isUntyped(statement) ? options.mode : undefined,
  });
  return judge(verification, { observation: options.observed === undefined ? undefined : { value: options.observed } });
}
