import { equalBytes } from "../../util/bytes.ts";
import { BeforehandError, InconclusiveError } from "../../util/errors.ts";
import { type Cbor, type CborMap, isBytes, type Label } from "../cose/cbor.ts";
import { encodeDidKey } from "../cose/did-key.ts";
import { computeThumbprint } from "../cose/key.ts";
import { CLAIM, HEADER } from "../cose/labels.ts";
import {
  checkCritical,
  createSign1,
  decodeSign1,
  encodeSign1,
  encodeWithoutUnprotected,
  getAlgorithm,
  type Sign1,
} from "../cose/sign1.ts";
import { getCertificateChain } from "../cose/x5chain.ts";
import { sha256 } from "../crypto/primitives.ts";
import type { Signer } from "../crypto/signature.ts";

export const MAX_STATEMENT_BYTES = 1024 * 1024;
/** The limit of RFC 9943 §6 for `iss`, also applied to `sub`. */
const MAX_NAME_LENGTH = 8192;

const PROCESSED_LABELS: readonly Label[] = [
  HEADER.alg,
  HEADER.contentType,
  HEADER.kid,
  HEADER.claims,
  HEADER.x5chain,
  HEADER.x5t,
  HEADER.payloadHashAlg,
  HEADER.preimageContentType,
  HEADER.payloadLocation,
];

/** A well-formed Signed Statement (RFC 9943 §6). Its signature is unverified: see `verifyStatement`. */
export interface Statement {
  readonly message: Sign1;
  readonly iss: string;
  /** Empty in a statement that predates RFC 9943's requirement for it. Those can be verified, but not registered. */
  readonly sub: string;
  readonly kid: Uint8Array | undefined;
  /** The certificates that the protected header contains or references by x5t, leaf first. */
  readonly chain: readonly Uint8Array[] | undefined;
  readonly contentType: string | number | undefined;
  readonly payload: Uint8Array;
  /** The statement under an empty unprotected header, as a log stores it (RFC 9943 §6.3). */
  readonly bytes: Uint8Array;
  /** SHA-256 of `bytes`: the entry in the Merkle tree. */
  readonly entry: Uint8Array;
  /** For a detached payload: the same statement with `payload` attached, which is the form that some logs store. */
  readonly attached?: LoggedForm | undefined;
  /**
   * Set if the header uses a feature that is not implemented. `checkSupported` throws it. Parsing does not, so that a
   * verifier can first tell from the receipts whether the header has been altered.
   */
  readonly unsupported?: InconclusiveError | undefined;
}

export type LoggedForm = Pick<Statement, "bytes" | "entry">;

/** The signer of a statement. Without `iss`, the issuer is the key's did:key. */
export interface Issuer {
  readonly signer: Signer;
  readonly iss?: string | undefined;
  readonly kid?: Uint8Array | undefined;
  /** DER certificates, leaf first, for an X.509 issuer. */
  readonly chain?: readonly Uint8Array[] | undefined;
}

export interface StatementContent {
  readonly sub: string;
  readonly payload: Uint8Array;
  /** Further protected header parameters, such as the content type. */
  readonly header?: CborMap;
}

/**
 * Returns `iss` or, if it is absent, the did:key of `signer`.
 * @throws BeforehandError `usage` if `iss` is absent and the key type has no did:key.
 */
export function getIssuerName({ signer, iss }: Issuer): string {
  return iss ?? encodeDidKey(signer.publicKey);
}

/**
 * Signs `payload` as `issuer`, with the subject `sub` and the additional protected parameters in `header`.
 * @returns The Signed Statement.
 * @throws BeforehandError if a name or a header parameter is invalid or unsupported.
 * @example await signStatement({ signer }, { sub: "model-7", payload, header: new Map([[3, "text/plain"]]) });
 */
export async function signStatement(issuer: Issuer, { sub, payload, header }: StatementContent): Promise<Statement> {
  const claims = new Map<Label, Cbor>().set(CLAIM.iss, getIssuerName(issuer)).set(CLAIM.sub, sub);
  const protectedHeader = new Map(header).set(HEADER.claims, claims);
  const { chain, kid = computeThumbprint(issuer.signer.publicKey) } = issuer;
  if (chain) protectedHeader.set(HEADER.x5chain, chain.length === 1 ? chain[0] : [...chain]);
  else protectedHeader.set(HEADER.kid, kid);
  const statement = parseStatement(encodeSign1(await createSign1(protectedHeader, payload, issuer.signer)));
  checkSupported(statement);
  return statement;
}

/**
 * Parses `bytes` as a Signed Statement or a Transparent Statement with an attached payload.
 * @returns The statement, unverified.
 * @throws BeforehandError if it is malformed; InconclusiveError if the payload is detached or `bytes` is a bare
 * receipt.
 */
export function parseStatement(bytes: Uint8Array): Statement {
  return decodeStatement(bytes, undefined);
}

/**
 * Parses `bytes` as a statement whose `payload` is transported separately (RFC 9052 §2).
 * @returns The statement, unverified.
 * @throws BeforehandError if it is malformed, or has an attached payload that differs from `payload`.
 * @example await verifyStatement(parseDetachedStatement(bytes, fileContent), trust);
 */
export function parseDetachedStatement(bytes: Uint8Array, payload: Uint8Array): Statement {
  const statement = decodeStatement(bytes, payload);
  if (statement.attached || equalBytes(statement.payload, payload)) return statement;
  throw new BeforehandError("bad-proof", "the statement has an attached payload that differs from the given one");
}

/** For a caller that needs only the headers: a detached payload is read as empty, and stays detached in `message`. */
export function parseStatementHeaders(bytes: Uint8Array): Statement {
  return decodeStatement(bytes, new Uint8Array());
}

function decodeStatement(bytes: Uint8Array, detachedPayload: Uint8Array | undefined): Statement {
  const message = decodeSign1(bytes, "the statement");
  if (isReceipt(message)) {
    throw new InconclusiveError(
      "payload-missing",
      "this is a bare receipt, which does not contain its statement; give the Transparent Statement (the .scitt file)",
    );
  }
  const { chain, unsupported } = readSigningHeaders(message);

  const claims = message.protected.get(HEADER.claims);
  if (!(claims instanceof Map))
    throw new BeforehandError(
      "malformed",
      "the statement's protected header must have CWT Claims (15) with iss and sub",
    );
  const [iss, sub] = [getNameClaim(claims, "iss"), claims.has(CLAIM.sub) ? getNameClaim(claims, "sub") : ""];
  const kid = message.protected.get(HEADER.kid);
  if (message.protected.has(HEADER.kid) && !isBytes(kid))
    throw new BeforehandError(
      "malformed",
      "the statement's protected header must have a kid (4) that is a byte string",
    );
  const contentType = message.protected.get(HEADER.contentType);
  if (message.protected.has(HEADER.contentType) && typeof contentType !== "string" && typeof contentType !== "number") {
    throw new BeforehandError(
      "malformed",
      "the statement's protected header must have text or an integer as its content type (3)",
    );
  }
  const payload = message.payload ?? detachedPayload;
  if (!payload) {
    throw new InconclusiveError(
      "payload-missing",
      "the statement's payload is detached; attach it or, to verify a general statement, give the file that was signed",
    );
  }

  const logged = encodeWithoutUnprotected(message, bytes);
  return {
    message,
    iss,
    sub,
    kid: kid as Uint8Array | undefined,
    chain,
    contentType: contentType as Statement["contentType"],
    payload,
    bytes: logged,
    entry: sha256(logged),
    attached: message.payload ? undefined : attachPayload(message, payload),
    unsupported,
  };
}

function isReceipt(message: Sign1): boolean {
  return message.protected.has(HEADER.vds) && message.unprotected.has(HEADER.proofs);
}

function readSigningHeaders(message: Sign1): Pick<Statement, "chain" | "unsupported"> {
  try {
    getAlgorithm(message);
    checkCritical(message, PROCESSED_LABELS);
    return { chain: getCertificateChain(message) };
  } catch (error) {
    if (error instanceof InconclusiveError) return { chain: undefined, unsupported: error };
    throw error;
  }
}

function attachPayload(message: Sign1, payload: Uint8Array): LoggedForm {
  const bytes = encodeSign1({ ...message, unprotected: new Map(), payload });
  return { bytes, entry: sha256(bytes) };
}

/** Throws unless the statement's algorithm, critical headers and certificate reference can all be processed. */
export function checkSupported({ unsupported }: Statement): void {
  if (unsupported) throw unsupported;
}

/** Checks the registration requirements of RFC 9943 §6 that `parseStatement` does not. */
export function checkRequiredHeaders(statement: Statement): void {
  checkSupported(statement);
  const { sub, kid, chain } = statement;
  if (sub === "")
    throw new BeforehandError(
      "malformed",
      `the statement's protected header must have the CWT claim sub, as text of 1 to ${MAX_NAME_LENGTH} characters`,
    );
  if (!kid && !chain)
    throw new BeforehandError(
      "malformed",
      "the statement's protected header must have a kid (4) that is a byte string, or x5chain (33) or x5t (34)",
    );
}

/**
 * Whether `type` contains `name` after normalization. Any value that a lenient parser could read as a media type must
 * meet that type's rules.
 */
export function containsMediaType(type: unknown, name: string): boolean {
  if (typeof type !== "string") return false;
  return (
    type.includes(name) ||
    type
      .normalize("NFKC")
      .replace(/[^!-~]/g, "")
      .toLowerCase()
      .includes(name)
  );
}

function getNameClaim(claims: CborMap, claim: "iss" | "sub"): string {
  const name = claims.get(CLAIM[claim]);
  if (typeof name !== "string" || name === "" || name.length > MAX_NAME_LENGTH) {
    throw new BeforehandError(
      "malformed",
      `the statement's protected header must have the CWT claim ${claim}, as text of 1 to ${MAX_NAME_LENGTH} characters`,
    );
  }
  return name;
}
