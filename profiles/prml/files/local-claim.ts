import type { Connection } from "../../../src/client/connection.ts";
import { computeThumbprint } from "../../../src/core/cose/key.ts";
import { checkHistoryIncludes, type History, type Registered } from "../../../src/core/scitt/history.ts";
import { type Issuer, parseStatement, type Statement } from "../../../src/core/scitt/statement.ts";
import { isSameService, type Trust } from "../../../src/core/scitt/trust.ts";
import { verifyStatement } from "../../../src/core/scitt/verify-statement.ts";
import { readFile, readFileIfPresent } from "../../../src/platform/files.ts";
import { getEvidencePath, MAX_EVIDENCE_BYTES } from "../../../src/platform/statement-file.ts";
import { equalBytes } from "../../../src/util/bytes.ts";
import { BeforehandError, createUsageError, toBeforehandError } from "../../../src/util/errors.ts";
import { buildChain, type Chain } from "../chain/chain.ts";
import { detectFileKind } from "../file-kind.ts";
import { abbreviateDigest } from "../findings.ts";
import { type ClaimState, fetchClaimState, listCriteria } from "../issue/register.ts";
import { checkRegistrable, chooseMode, createEditedError, type ModeChoice } from "../issue/rules.ts";
import type { Manifest } from "../manifest/manifest.ts";
import { MAX_SOURCE_BYTES, readDisclosed } from "../manifest/read.ts";
import { getSalt } from "../manifest/salt.ts";
import { type Criteria, type Mode, tryReadCriteria } from "../statement.ts";
import { Archive, type ArchiveContents } from "./archive.ts";

export interface ManifestFile {
  readonly source: Uint8Array;
  /** Each valid parse of `source`, canonical first. */
  readonly parses: Manifest[];
}

/** Returns the bytes at `path` and each valid parse of them as a manifest. */
export async function readManifestFile(path: string): Promise<ManifestFile> {
  const source = await readFile(path, MAX_SOURCE_BYTES);
  const kind = detectFileKind(path, source);
  if (kind !== "manifest") throw createUsageError(`${path} is a ${kind}; give the manifest itself here`);
  return { source, parses: readDisclosed(source, { name: path }) };
}

/** A manifest file, with its archive and adjacent statements. */
export class LocalClaim {
  readonly path: string;
  readonly source: Uint8Array;
  readonly manifest: Manifest;
  readonly archive: Archive;
  /** This claim's Transparent Statements, from `FILE.scitt` and then the archive. Not yet checked. */
  readonly statements: readonly Statement[];
  readonly disclosures: readonly Manifest[];
  readonly readErrors: readonly string[];
  readonly #contents: ArchiveContents;

  /** Reads the manifest at `path`. `registeredDigests` selects the parse of a file that has two valid ones. */
  static async open(path: string, registeredDigests: readonly (string | undefined)[] = []): Promise<LocalClaim> {
    const { source, parses } = await readManifestFile(path);
    const archive = new Archive(path);
    const contents = await archive.read();
    const adjacentBytes = await readFileIfPresent(getEvidencePath(path), MAX_EVIDENCE_BYTES);
    try {
      if (adjacentBytes) contents.registered.unshift(parseStatement(adjacentBytes));
    } catch (error) {
      contents.readErrors.push(`${getEvidencePath(path)} is damaged: ${toBeforehandError(error).message}`);
    }
    const known = new Set([...registeredDigests, ...contents.manifests.map(({ manifest }) => manifest.digest)]);
    if (parses.length > 1) for (const statement of contents.registered) known.add(tryReadCriteria(statement)?.digest);
    const manifest = parses.find(({ digest }) => known.has(digest)) ?? (parses.at(-1) as Manifest);
    return new LocalClaim(path, source, manifest, archive, contents);
  }

  private constructor(
    path: string,
    source: Uint8Array,
    manifest: Manifest,
    archive: Archive,
    contents: ArchiveContents,
  ) {
    const { claimId } = manifest;
    this.path = path;
    this.source = source;
    this.manifest = manifest;
    this.archive = archive;
    this.#contents = {
      manifests: contents.manifests.filter((archived) => archived.manifest.claimId === claimId),
      registered: contents.registered.filter(({ sub }) => sub === claimId),
      signed: contents.signed.filter(({ statement }) => statement.sub === claimId),
      readErrors: contents.readErrors,
    };
    this.statements = this.#contents.registered;
    this.disclosures = this.#contents.manifests.map((archived) => archived.manifest);
    this.readErrors = contents.readErrors;
  }

  /** The digests of the revisions that this working copy has had. */
  get knownDigests(): Set<string> {
    return new Set([...this.disclosures, ...this.#listLocalCriteria()].map(({ digest }) => digest));
  }

  /** Returns the claim's state at a service. */
  async fetchState(connection: Connection, iss: string): Promise<ClaimState> {
    this.#checkIssuer(iss);
    return fetchClaimState(await this.fetchHistory(connection, iss), connection, [...this.disclosures, this.manifest]);
  }

  /** Returns the claim's history. Throws if it omits a statement that has a valid local receipt. */
  async fetchHistory(connection: Connection, iss: string): Promise<History> {
    const history = await connection.getHistory({ iss, sub: this.manifest.claimId });
    const local = await this.#verifyStatements(connection.trust);
    checkHistoryIncludes(
      history,
      local.filter(({ statement }) => statement.iss === iss),
    );
    return history;
  }

  /** Returns the claim's state from the local receipts, without network access. */
  async getLocalState(trust: Trust, iss: string | undefined): Promise<ClaimState> {
    if (iss !== undefined) this.#checkIssuer(iss);
    const verified = await this.#verifyStatements(trust);
    const issuerEntries = verified.filter(({ statement }) => statement.iss === (iss ?? this.statements[0]?.iss));
    const sameServiceEntries = issuerEntries.filter(({ inclusion }) =>
      isSameService(inclusion.service, (issuerEntries[0] as Registered).inclusion.service),
    );
    const chain = buildChain(sameServiceEntries, { listed: false, disclosures: [...this.disclosures, this.manifest] });
    return { chain, now: new Date() };
  }

  /** The manifests that were archived for hash-only registration. */
  get sealedManifests(): Manifest[] {
    return this.#contents.manifests.filter(({ mode }) => mode === "hash-only").map(({ manifest }) => manifest);
  }

  /** The manifests that were archived for publication, but have no receipt for it. */
  get unpublishedDrafts(): Manifest[] {
    const published = new Set(this.#listLocalCriteria().flatMap(({ manifest }) => manifest?.digest ?? []));
    return this.#contents.manifests
      .filter(({ mode, manifest }) => mode === "full" && !published.has(manifest.digest))
      .map(({ manifest }) => manifest);
  }

  /** Returns the mode of each statement beside the file, registered or only signed, that commits to `digest`. */
  getSignedModes(digest: string): Mode[] {
    const statements = [...this.statements, ...this.#contents.signed.map(({ statement }) => statement)];
    return statements.flatMap((statement) => {
      const criteria = tryReadCriteria(statement);
      return criteria?.digest === digest ? [criteria.mode] : [];
    });
  }

  /** Whether `digest` may be known elsewhere, so that its manifest must not change: it was signed, or archived as sealed. */
  isCommitted(digest: string): boolean {
    return this.getSignedModes(digest).length > 0 || this.sealedManifests.some((sealed) => sealed.digest === digest);
  }

  /** Whether a receipt beside the file shows that the salt of `manifest` is public. */
  hasPublishedSalt(manifest: Manifest): boolean {
    const salt = getSalt(manifest);
    return (
      salt !== undefined &&
      this.#listLocalCriteria().some((local) => local.manifest && getSalt(local.manifest) === salt)
    );
  }

  /** Returns the mode for `manifest`, given the log, the local receipts and earlier attempts. */
  chooseMode(manifest: Manifest, chain: Chain, choice: ModeChoice): Mode {
    const attempts = this.sealedManifests.map(({ digest, priorHash }) => ({
      digest,
      priorHash,
      mode: "hash-only" as const,
    }));
    return chooseMode(manifest, [...listCriteria(chain), ...this.#listLocalCriteria(), ...attempts], choice);
  }

  /** Throws if `manifest` would fork the claim or add a second root, according to the log or the local files. */
  checkRegistrable(manifest: Manifest, { chain, now }: ClaimState): void {
    checkRegistrable(manifest, chain, now);
    if (!chain.byDigest.has(manifest.digest)) this.#checkNoSibling(manifest, this.#listLocalCriteria(), chain.byDigest);
  }

  /** Fills in a missing `issuer.iss` from a local statement with the same key, without network access. */
  inferIssuer(issuer: Issuer): Issuer {
    if (issuer.iss !== undefined) return issuer;
    const kid = computeThumbprint(issuer.signer.publicKey);
    const sameKeyStatement = this.statements.find((statement) => statement.kid && equalBytes(statement.kid, kid));
    return sameKeyStatement ? { ...issuer, iss: sameKeyStatement.iss } : issuer;
  }

  /** Checks what this log does not contain: receipts from other services, and statements that await submission. */
  #checkNoSibling(manifest: Manifest, local: readonly Criteria[], logged: ReadonlyMap<string, unknown>): void {
    const other = local.find(({ digest }) => digest !== manifest.digest);
    if (other && manifest.priorHash === undefined && !local.some(({ digest }) => digest === manifest.digest)) {
      throw createEditedError(
        `a receipt beside ${this.path} shows this claim registered elsewhere as ${abbreviateDigest(other.digest)}`,
      );
    }
    for (const { statement, path } of this.#contents.signed) {
      const digest = tryReadCriteria(statement)?.digest;
      const sibling = this.disclosures.find((archived) => archived.digest === digest);
      if (!sibling || sibling.digest === manifest.digest || logged.has(sibling.digest)) continue;
      if (sibling.priorHash !== manifest.priorHash) continue;
      throw createUsageError(
        `${abbreviateDigest(sibling.digest)} was signed with the same predecessor as this revision, and may have been submitted. Get its receipt and amend it; or, if it never will be, delete ${path}`,
      );
    }
  }

  #checkIssuer(iss: string): void {
    const [first] = this.statements;
    if (!first || this.statements.some((statement) => statement.iss === iss)) return;
    throw createUsageError(
      `this claim was registered by ${first.iss}, but this key signs as ${iss}, which would begin a second history`,
      { kind: "issuer-mismatch" },
    );
  }

  #listLocalCriteria(): Criteria[] {
    return this.statements.flatMap((statement) => tryReadCriteria(statement) ?? []);
  }

  async #verifyStatements(trust: Trust): Promise<Registered[]> {
    const verified: Registered[] = [];
    for (const statement of this.statements) {
      const inclusion = await verifyStatement(statement, trust).catch(toBeforehandError);
      if (!(inclusion instanceof BeforehandError)) verified.push({ statement, inclusion });
    }
    return verified;
  }
}
