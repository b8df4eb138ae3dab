import { Connection, type Registrar } from "../../src/client/connection.ts";
import { resolveIssuer } from "../../src/client/enrolled-issuer.ts";
import type { CborMap } from "../../src/core/cose/cbor.ts";
import { HASHES, HEADER } from "../../src/core/cose/labels.ts";
import { checkSignature } from "../../src/core/scitt/authenticate.ts";
import type { Registered } from "../../src/core/scitt/history.ts";
import {
  containsMediaType,
  type Issuer,
  MAX_STATEMENT_BYTES,
  parseStatement,
  type Statement,
  type StatementContent,
  signStatement,
} from "../../src/core/scitt/statement.ts";
import { readFile, readFileIfPresent, replaceFile } from "../../src/platform/files.ts";
import {
  getEvidencePath,
  MAX_EVIDENCE_BYTES,
  readReplaceableStatement,
  tryParseStatement,
} from "../../src/platform/statement-file.ts";
import { equalBytes } from "../../src/util/bytes.ts";
import { BeforehandError, createUsageError, toBeforehandError } from "../../src/util/errors.ts";
import { quote } from "../../src/util/text.ts";
import { type HashName, hashFile } from "./payload-file.ts";
import type { PrmlHooks } from "./prml-hooks.ts";

export interface ArtifactOptions {
  /** A media type, such as `application/spdx+json`. */
  readonly contentType: string;
  /** The subject of the statement. */
  readonly sub: string;
  /** Sign only the file's digest (RFC 9995). */
  readonly hashEnvelope?: HashName | undefined;
  /** Where the file of a Hash Envelope can be retrieved. */
  readonly location?: string | undefined;
}

/** A file's path, and the content of the statement to sign for it. */
export interface Artifact extends Required<StatementContent> {
  readonly path: string;
}

export interface RegisterArtifactOptions {
  readonly issuer: Issuer;
  readonly connection: Registrar;
}

export interface ArtifactRegistration extends Registered {
  /** The path of the Transparent Statement that was written. */
  readonly evidence: string;
}

const MEDIA_TYPE = /^[\w!#$&^.+-]+\/[\w!#$&^.+-]+( *;[ -~]*)?$/;
const RESERVED_TYPES = ["vnd.prml", "vnd.beforehand"];

/** Reads the file at `path`, and returns everything that its statement will make public. Rejects manifests. */
export async function readArtifact(path: string, options: ArtifactOptions, prmlHooks: PrmlHooks): Promise<Artifact> {
  const { contentType, sub, hashEnvelope, location } = options;
  if (RESERVED_TYPES.some((name) => containsMediaType(contentType, name))) {
    throw createUsageError(
      `${quote(contentType)} is a reserved content type, and is not a type for a general artifact`,
    );
  }
  if (!MEDIA_TYPE.test(contentType))
    throw createUsageError(`${quote(contentType)} is not a media type, such as text/plain`);
  if (await prmlHooks.isManifestFile(path))
    throw createUsageError(`${path} is a PRML manifest`, { kind: "manifest-as-artifact" });

  const header: CborMap = new Map();
  if (hashEnvelope === undefined) {
    if (location !== undefined)
      throw createUsageError("a payload location requires a Hash Envelope", { kind: "location-needs-hash-envelope" });
    const payload = await readFile(path, MAX_STATEMENT_BYTES).catch((error) => {
      throw toBeforehandError(error).code === "too-large" ? createTooLargeError() : error;
    });
    if (prmlHooks.containsSalt(payload)) {
      throw createUsageError(`${path} contains a sealed manifest's salt`, { kind: "payload-needs-hash-envelope" });
    }
    return { path, sub, payload, header: header.set(HEADER.contentType, contentType) };
  }
  const hash = HASHES.find(({ name }) => name === hashEnvelope);
  if (!hash) throw createUsageError(`a Hash Envelope uses sha256, sha384 or sha512, not ${quote(hashEnvelope)}`);
  header.set(HEADER.payloadHashAlg, hash.id).set(HEADER.preimageContentType, contentType);
  if (location !== undefined) header.set(HEADER.payloadLocation, location);
  return { path, sub, header, payload: await hashFile(path, hash.name) };
}

/**
 * Signs an artifact offline, for another party to submit, and writes the statement.
 * @param artifact The result of `readArtifact`.
 * @param options The issuer that signs, and the output path `out`; by default, `FILE.cose`.
 * @returns The Signed Statement and the path that it was written to.
 * @throws {BeforehandError} `usage` if `out` contains anything but an unregistered statement; `too-large` if the
 * statement exceeds the size limit.
 * @example await signArtifact(await readArtifact("sbom.json", { contentType, sub }), { issuer: { signer } });
 */
export async function signArtifact(
  artifact: Artifact,
  { issuer, out = `${artifact.path}.cose` }: { readonly issuer: Issuer; readonly out?: string | undefined },
): Promise<{ statement: Statement; out: string }> {
  const statement = await signOrReuse(artifact, issuer, await readReplaceableStatement(out));
  await replaceFile(out, statement.bytes);
  return { statement, out };
}

/** Signs and registers `artifact`, and writes `FILE.scitt`, keeping the receipts of other services. */
export async function registerArtifact(
  artifact: Artifact,
  { issuer, connection }: RegisterArtifactOptions,
  prmlHooks: PrmlHooks,
): Promise<ArtifactRegistration> {
  const evidence = getEvidencePath(artifact.path);
  const existingBytes = await readFileIfPresent(evidence, MAX_EVIDENCE_BYTES);
  const resolvedIssuer =
    connection instanceof Connection ? await resolveIssuer(connection, issuer, artifact.sub) : issuer;
  const registered = await connection.register(
    await signOrReuse(artifact, resolvedIssuer, tryParseStatement(existingBytes)),
  );
  await prmlHooks.installEvidence(artifact.path, registered.statement);
  return { ...registered, evidence };
}

/** Reuses an equal `existingStatement`: ECDSA and PSS are randomized, so re-signing would add a second entry. */
async function signOrReuse(
  artifact: Artifact,
  issuer: Issuer,
  existingStatement: Statement | undefined,
): Promise<Statement> {
  const signedStatement = await signStatement(issuer, artifact);
  if (signedStatement.bytes.length > MAX_STATEMENT_BYTES) throw createTooLargeError();
  const isReusable =
    existingStatement &&
    equalBytes(existingStatement.message.protectedBytes, signedStatement.message.protectedBytes) &&
    equalBytes(existingStatement.payload, signedStatement.payload) &&
    !(await checkSignature(existingStatement, issuer.signer.publicKey).catch(toBeforehandError));
  return isReusable ? parseStatement(existingStatement.bytes) : signedStatement;
}

function createTooLargeError(): BeforehandError {
  return new BeforehandError("too-large", `a statement may have ${MAX_STATEMENT_BYTES} bytes at most`, {
    reason: { kind: "payload-needs-hash-envelope" },
  });
}
