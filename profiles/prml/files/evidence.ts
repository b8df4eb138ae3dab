import type { Connection } from "../../../src/client/connection.ts";
import { fetchWitnessProofs } from "../../../src/client/connection.ts";
import type { History } from "../../../src/core/scitt/history.ts";
import { parseStatement, type Statement } from "../../../src/core/scitt/statement.ts";
import { encodeTransparentStatement } from "../../../src/core/scitt/transparent.ts";
import type { Trust } from "../../../src/core/scitt/trust.ts";
import { verifyStatement } from "../../../src/core/scitt/verify-statement.ts";
import { readFile, readFileIfPresent } from "../../../src/platform/files.ts";
import { getEvidencePath } from "../../../src/platform/statement-file.ts";
import { BeforehandError, InconclusiveError, toBeforehandError } from "../../../src/util/errors.ts";
import { MAX_BUNDLE_BYTES, openBundle } from "../bundle.ts";
import { collectRevisions } from "../chain/revision.ts";
import { collectWitnessProofs, findManifestMatch } from "../evidence-assembly.ts";
import { detectFileKind } from "../file-kind.ts";
import { abbreviateDigest } from "../findings.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { tryReadCriteria } from "../statement.ts";
import type { Evidence } from "../verify/verify.ts";
import { LocalClaim } from "./local-claim.ts";
import { readSidecars } from "./sidecar.ts";

export interface EvidenceOptions {
  readonly trust: Trust;
  /** A Transparent Statement or a bundle, instead of `FILE.scitt`. No other statement is then accepted as the evidence. */
  readonly evidence?: string | undefined;
  /** The `iss` that must have signed. With a connection, it is enough to find the evidence. */
  readonly issuer?: string | undefined;
}

/** The files that a verification starts from. They are read once, since a path may be a pipe. */
export interface EvidenceFiles {
  /** The statement or bundle that the user named. */
  readonly named: Evidence | undefined;
  /** Its statement; if none was named, `FILE.scitt`, or else the archive's first. */
  readonly statement: Statement | undefined;
  /** Present when the path is a manifest. */
  readonly claim: LocalClaim | undefined;
}

/** Reads the manifest, Transparent Statement or bundle at `path`, with a manifest's adjacent files. */
export async function readEvidenceFiles(path: string, { evidence, trust }: EvidenceOptions): Promise<EvidenceFiles> {
  const named = await readEvidence(evidence ?? path, trust);
  if (evidence === undefined && named) return { named, statement: parseStatement(named.statement), claim: undefined };
  if (evidence !== undefined && !named) {
    throw new BeforehandError("usage", `${evidence} is neither a Transparent Statement nor a bundle`);
  }
  const bytes = named?.statement ?? (await readFileIfPresent(getEvidencePath(path), MAX_BUNDLE_BYTES));
  const statement = bytes && parseStatement(bytes);
  const claim = await LocalClaim.open(path, [statement && tryReadCriteria(statement)?.digest]);
  return { named, statement: statement ?? claim.statements[0], claim };
}

/** Returns `undefined` for a manifest. */
async function readEvidence(path: string, trust: Trust): Promise<Evidence | undefined> {
  const bytes = await readFile(path, MAX_BUNDLE_BYTES);
  const kind = detectFileKind(path, bytes);
  if (kind === "bundle") return openBundle(bytes, trust);
  return kind === "statement" ? { statement: bytes } : undefined;
}

/** Returns the evidence that an offline verdict on `files` would use, which identifies the service to query. */
export function getStoredEvidence({ named, statement, claim }: EvidenceFiles): History | Statement | undefined {
  if (named || !statement || !claim) return named?.history ?? statement;
  return findRevision(claim.statements, statement, claim.manifest) ?? statement;
}

function findRevision(
  statements: readonly Statement[],
  { iss, sub }: Record<"iss" | "sub", string | undefined>,
  manifest: Manifest,
): Statement | undefined {
  const candidates = statements.filter((other) => other.iss === iss && other.sub === sub);
  return findManifestMatch(candidates, [manifest])?.statement;
}

/** Combines `files` with the claim's current history, if there is a `connection` to fetch it from. */
export async function assembleEvidence(
  { named, statement, claim }: EvidenceFiles,
  options: EvidenceOptions,
  connection: Pick<Connection, "getHistory" | "trust"> | undefined,
): Promise<Evidence> {
  const [iss, sub] = [statement?.iss ?? options.issuer, statement?.sub ?? claim?.manifest.claimId];
  const history = (iss === undefined ? undefined : await connection?.getHistory({ iss, sub })) ?? named?.history;
  const bundled = listStatements(named?.history);
  if (!claim) return { ...(named as Evidence), history, others: history === named?.history ? [] : bundled };

  const { manifest, statements: localStatements, path } = claim;
  const isUsable = statement && (named || !connection || !(await needsFreshReceipt(statement, options, connection)));
  const supplied = [...(isUsable ? [statement] : []), ...bundled];
  const known = [...supplied, ...listStatements(history), ...localStatements];
  // The manifest may be a different revision from the adjacent statement (older or newer), which is not tampering.
  const match = findRevision(known, { iss, sub }, manifest);
  if (named && match && !supplied.includes(match)) {
    throw new InconclusiveError(
      "bad-proof",
      `${options.evidence} does not contain revision ${abbreviateDigest(manifest.digest)}, which is the one in ${path}; name that revision's evidence, or a newer bundle`,
    );
  }
  const chosen = match ?? known[0];
  if (!chosen) throw createUnregisteredError(path, history);

  return {
    ...named,
    history,
    statement: encodeTransparentStatement(chosen),
    manifest,
    others: [...supplied, ...localStatements].filter((other) => other !== chosen),
    disclosures: [...(named?.disclosures ?? []), ...claim.disclosures],
    publishedDigests: await readSidecars(path, manifest),
    notes: claim.readErrors,
  };
}

/** `FILE.scitt` may be from another service or under a since-compromised key. The history's receipt is then used. */
async function needsFreshReceipt(
  statement: Statement,
  { trust }: EvidenceOptions,
  connection: Pick<Connection, "trust">,
): Promise<boolean> {
  const outcome = await verifyStatement(statement, connection.trust).catch(toBeforehandError);
  if (!(outcome instanceof BeforehandError)) return false;
  return outcome.code === "compromised" || verifyStatement(statement, trust).then(Boolean, () => false);
}

function listStatements(history: History | undefined): Statement[] {
  return history?.entries.map(({ statement }) => statement) ?? [];
}

function createUnregisteredError(path: string, history: History | undefined): BeforehandError {
  if (history) return new BeforehandError("bad-proof", `the service has no entry for this claim by ${history.iss}`);
  return new BeforehandError("usage", `there is no ${getEvidencePath(path)}`, { reason: { kind: "missing-evidence" } });
}

/** Adds the service's witness proofs for the first entry of the statement's revision, or of every revision. */
export async function withWitnessProofs(
  evidence: Evidence,
  connection: Connection,
  scope: "revision" | "claim",
): Promise<Evidence> {
  const revisionDigest = tryReadCriteria(parseStatement(evidence.statement))?.digest;
  const { revisions } = collectRevisions(evidence.history?.entries ?? [], []);
  const selected = [...revisions.values()].filter(({ digest }) => scope === "claim" || digest === revisionDigest);
  const proofs = await collectWitnessProofs(selected, (inclusion) => fetchWitnessProofs(connection, inclusion));
  return { ...evidence, witnessProofs: [...(evidence.witnessProofs ?? []), ...proofs] };
}
