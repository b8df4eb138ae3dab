import { type CborMap, isBytes } from "../../src/core/cose/cbor.ts";
import { HEADER, SHA_256 } from "../../src/core/cose/labels.ts";
import {
  containsMediaType,
  type Issuer,
  type Statement,
  type StatementContent,
  signStatement,
} from "../../src/core/scitt/statement.ts";
import { fromHex, toHex } from "../../src/util/bytes.ts";
import { BeforehandError, tryOrUndefined } from "../../src/util/errors.ts";
import { quote } from "../../src/util/text.ts";
import { readCanonical } from "./manifest/canonical-reader.ts";
import type { Manifest } from "./manifest/manifest.ts";
import { hasSalt } from "./manifest/salt.ts";

// The statement format of a manifest: the profile's §3 to §6, and our two extensions.

export const PRML_CONTENT_TYPE = "application/vnd.prml+yaml";
/** `true` when the issuer claims the profile's sequencing requirement. */
export const SEQUENCING_LABEL = "beforehand.sequencing";
/** A sealed amendment's `prior_hash`, as 32 bytes, so that a chain can be traversed without its manifests. */
export const PRIOR_HASH_LABEL = "beforehand.prior_hash";

const DIGEST_BYTES = 32;

export const MODES = ["full", "hash-only"] as const;
export type Mode = (typeof MODES)[number];

export interface Form {
  readonly mode: Mode;
  /** Exactly the draft's format: no Hash Envelope, no sequencing claim and no link in the header. */
  readonly bare?: boolean | undefined;
  /** Allows full mode for a manifest that has a salt. */
  readonly reveal?: boolean | undefined;
}

/** What a PRML statement makes public. */
export interface Criteria {
  readonly mode: Mode;
  readonly digest: string;
  /** In full-payload mode. */
  readonly manifest: Manifest | undefined;
  /** From the manifest or the header. If a sealed statement has none, its manifest may still have one. */
  readonly priorHash: string | undefined;
  readonly claimsSequencing: boolean;
}

/**
 * Signs `manifest` as `issuer` in `form.mode` and returns the statement. Throws `usage` if that would publish a salted
 * manifest without `form.reveal`. The sequencing claim asserts that the caller has a receipt for the predecessor; only
 * `registerManifest` checks that.
 * @example const statement = await signManifest(manifest, { signer }, { mode: "hash-only" });
 */
export async function signManifest(manifest: Manifest, issuer: Issuer, form: Form): Promise<Statement> {
  if (form.mode === "full" && hasSalt(manifest) && !form.reveal) {
    throw new BeforehandError(
      "usage",
      'the manifest is sealed by metric_args.beforehand_salt; sign it with mode "hash-only", or set reveal to publish it',
    );
  }
  return signStatement(issuer, createStatementContent(manifest, form));
}

/** Returns the subject, payload and header that a statement of `manifest` makes public. */
export function createStatementContent(manifest: Manifest, form: Form): Required<StatementContent> {
  const payload = form.mode === "full" ? manifest.canonical : fromHex(manifest.digest);
  return { sub: manifest.claimId, payload, header: createHeader(manifest, form) };
}

function createHeader({ priorHash }: Manifest, { mode, bare }: Form): CborMap {
  const header: CborMap = new Map();
  if (mode === "full") header.set(HEADER.contentType, PRML_CONTENT_TYPE);
  if (bare) return header;
  header.set(SEQUENCING_LABEL, true);
  if (mode === "full") return header;
  header.set(HEADER.payloadHashAlg, SHA_256).set(HEADER.preimageContentType, PRML_CONTENT_TYPE);
  return priorHash ? header.set(PRIOR_HASH_LABEL, fromHex(priorHash)) : header;
}

/**
 * Returns the mode that the header declares with any variant of the PRML type. A bare sealed statement declares none.
 */
export function getDeclaredMode({ contentType, message }: Statement): Mode | undefined {
  if (isPrmlType(contentType)) return "full";
  return isPrmlType(message.protected.get(HEADER.preimageContentType)) ? "hash-only" : undefined;
}

/** Returns whether the header declares no payload type. */
export function isUntyped({ contentType, message }: Statement): boolean {
  return contentType === undefined && !message.protected.has(HEADER.preimageContentType);
}

/** Returns whether a verifier with no out-of-band information must treat the statement as a revision of the claim. */
export function mayBePrml(statement: Statement): boolean {
  return (
    getDeclaredMode(statement) !== undefined || (isUntyped(statement) && statement.payload.length === DIGEST_BYTES)
  );
}

/**
 * Returns the criteria of `statement`, parsed in `mode`. Throws `off-profile` with the violated rule, or
 * `ManifestError` for an invalid payload.
 */
export function readCriteria(statement: Statement, mode: Mode = getDeclaredMode(statement) ?? "hash-only"): Criteria {
  const header = statement.message.protected;
  const sequencing = header.get(SEQUENCING_LABEL);
  if (header.has(SEQUENCING_LABEL) && typeof sequencing !== "boolean")
    throw createProfileError(`"${SEQUENCING_LABEL}" must be a boolean`);
  const claimsSequencing = sequencing === true;
  const priorHash = readPriorHash(header);

  if (mode === "hash-only")
    return { mode, digest: readSealedDigest(statement), manifest: undefined, priorHash, claimsSequencing };
  const manifest = readAttachedManifest(statement);
  if (priorHash !== undefined && priorHash !== manifest.priorHash) {
    throw createProfileError("the prior hash in the header is not the manifest's prior_hash");
  }
  return { mode, digest: manifest.digest, manifest, priorHash: manifest.priorHash, claimsSequencing };
}

/** Returns the criteria of `statement`, or undefined if it is not a valid PRML statement. */
export function tryReadCriteria(statement: Statement): Criteria | undefined {
  return mayBePrml(statement) ? tryOrUndefined(() => readCriteria(statement)) : undefined;
}

function readAttachedManifest({ contentType, message, payload, sub }: Statement): Manifest {
  if (contentType !== PRML_CONTENT_TYPE) {
    throw createProfileError(
      `a full payload's content type must be exactly ${PRML_CONTENT_TYPE}, not ${quote(contentType)}`,
    );
  }
  if (payload.length === DIGEST_BYTES || message.protected.has(HEADER.payloadHashAlg)) {
    throw createProfileError(`a hash-only payload must not claim the content type ${PRML_CONTENT_TYPE}`);
  }
  const manifest = readCanonical(payload);
  if (manifest.claimId !== sub)
    throw createProfileError(`sub must be the manifest's claim_id, ${manifest.claimId}, not ${quote(sub)}`);
  return manifest;
}

function readSealedDigest({ contentType, message, payload }: Statement): string {
  const header = message.protected;
  if (contentType !== undefined)
    throw createProfileError(`a hash-only statement must not have a content type, yet this has ${quote(contentType)}`);
  if (payload.length !== DIGEST_BYTES) {
    throw createProfileError(
      `a hash-only payload must be the 32 bytes of a SHA-256 digest, not ${payload.length} bytes`,
    );
  }
  const enveloped = header.has(HEADER.payloadHashAlg) || header.has(HEADER.preimageContentType);
  if (enveloped && header.get(HEADER.payloadHashAlg) !== SHA_256)
    throw createProfileError("a PRML Hash Envelope must name SHA-256 (258: -16)");
  if (header.has(HEADER.preimageContentType) && header.get(HEADER.preimageContentType) !== PRML_CONTENT_TYPE) {
    throw createProfileError(`a PRML Hash Envelope's content type (259) must be exactly ${PRML_CONTENT_TYPE}`);
  }
  return toHex(payload);
}

function readPriorHash(header: CborMap): string | undefined {
  if (!header.has(PRIOR_HASH_LABEL)) return undefined;
  const bytes = header.get(PRIOR_HASH_LABEL);
  if (!isBytes(bytes) || bytes.length !== DIGEST_BYTES)
    throw createProfileError(`"${PRIOR_HASH_LABEL}" must be 32 bytes`);
  return toHex(bytes);
}

function isPrmlType(type: unknown): boolean {
  return containsMediaType(type, "vnd.prml");
}

function createProfileError(rule: string): BeforehandError {
  return new BeforehandError("off-profile", rule);
}
