import { LRUCache } from "lru-cache";
import { encodeCbor } from "../../core/cose/cbor.ts";
import { computeThumbprint } from "../../core/cose/key.ts";
import { HEADER } from "../../core/cose/labels.ts";
import type { SignatureCheck } from "../../core/crypto/backend.ts";
import { decodeJwk, type Jwk, type PublicKey } from "../../core/crypto/keys.ts";
import { checkSignature, isDidKey, resolveIssuerDidKey } from "../../core/scitt/authenticate.ts";
import { computeIssuerKey, computeSubjectKey } from "../../core/scitt/index/keys.ts";
import {
  checkRequiredHeaders,
  MAX_STATEMENT_BYTES,
  parseStatement,
  type Statement,
} from "../../core/scitt/statement.ts";
import { getLeafSigningKey } from "../../core/x509/index.ts";
import { toHex } from "../../util/bytes.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import type { Commitment, Profile } from "./profile.ts";
import { generalProfile, policyProfile, serviceProfile } from "./profile.ts";
import type { EntryKeys } from "./store.ts";

// The checks that do not depend on the log's contents. The others are in `enforcePolicy`.

/** The key that verified a signature. Whether it is authorized for `iss` depends on the entry's index. */
export type Credential = { readonly iss: string } & (
  | { readonly kid: Uint8Array; readonly thumbprint: Uint8Array }
  | { readonly chain: readonly Uint8Array[] }
);

/** A well-formed statement with a valid signature that satisfies its profile. */
export interface Candidate extends Omit<Commitment, "digest"> {
  readonly keys: EntryKeys;
  readonly statement: Uint8Array;
  /** The name of the profile that validated it. */
  readonly profile: string;
  /** Absent for a did:key issuer, which is self-certifying. */
  readonly credential?: Credential | undefined;
  /** An unprotected certificate chain as CBOR, stripped from the entry and stored separately (RFC 9943 §5.1.1.2). */
  readonly sideData?: Uint8Array | undefined;
}

/**
 * The result for a named issuer whose key the admitter does not have. The caller resubmits the statement with the key.
 */
export interface KeyRequest {
  readonly missingKey: { readonly iss: string; readonly kid: Uint8Array };
}

export interface StatementWithKey {
  readonly statement: Uint8Array;
  readonly key: Jwk;
  /** Whether the key's enrollment is committed. The kid then identifies this key permanently, so it may be cached. */
  readonly committed: boolean;
}

export type SubmittedStatement = Uint8Array | StatementWithKey;
export type Admitted = Candidate | BeforehandError;
export type Admission = Admitted | KeyRequest;

/** Returns one outcome for each statement, in order. */
export type Admitter = (statements: readonly SubmittedStatement[]) => Promise<Admission[]>;

export function getStatementBytes(submitted: SubmittedStatement): Uint8Array {
  return submitted instanceof Uint8Array ? submitted : submitted.statement;
}

export function formatKeyName(iss: string, kid: Uint8Array): string {
  return `${toHex(kid)} ${iss}`;
}

const KEY_CACHE_BYTES = 32 * 1024 * 1024;
const BYTES_PER_KEY = 1536;

/** Creates an admitter for one log. It caches that log's enrolled keys. */
export function createAdmitter(profiles: readonly Profile[], signatureCheck?: SignatureCheck): Admitter {
  const knownProfiles = [...profiles, policyProfile, serviceProfile];
  const keyCache = new LRUCache<string, PublicKey>({
    maxSize: KEY_CACHE_BYTES,
    sizeCalculation: (_key, name) => BYTES_PER_KEY + 2 * name.length,
  });

  function findNamedKey({ iss }: Statement, kid: Uint8Array, submitted: SubmittedStatement): PublicKey | undefined {
    const name = formatKeyName(iss, kid);
    if (submitted instanceof Uint8Array) return keyCache.get(name);
    const key = decodeJwk(submitted.key);
    if (submitted.committed) keyCache.set(name, key);
    return key;
  }

  /** Parses and authenticates a statement, and only then passes it to its profile. */
  async function admitStatement(submitted: SubmittedStatement): Promise<Candidate | KeyRequest> {
    const statement = parseForRegistration(getStatementBytes(submitted));
    const { iss, chain } = statement;
    let credential: Credential | undefined;
    if (isDidKey(iss)) {
      await checkSignature(statement, await resolveIssuerDidKey(statement), signatureCheck);
    } else if (chain) {
      await checkSignature(statement, await getLeafSigningKey(chain, iss), signatureCheck);
      credential = { iss, chain };
    } else {
      const kid = statement.kid as Uint8Array;
      const key = findNamedKey(statement, kid, submitted);
      if (!key) return { missingKey: { iss, kid } };
      await checkSignature(statement, key, signatureCheck);
      credential = { iss, kid, thumbprint: computeThumbprint(key) };
    }
    const profile = knownProfiles.find((profile) => profile.appliesTo(statement)) ?? generalProfile;
    return createCandidate(statement, profile.name, await profile.validateStatement(statement), credential);
  }

  return async (statements) => {
    const admissions: Admission[] = [];
    // Sequential, so that each parsed statement is unreachable before the next garbage collection.
    for (const statement of statements) admissions.push(await admitStatement(statement).catch(toBeforehandError));
    return admissions;
  };
}

function parseForRegistration(bytes: Uint8Array): Statement {
  if (bytes.length > MAX_STATEMENT_BYTES) {
    throw new BeforehandError(
      "too-large",
      `the statement has ${bytes.length} bytes, expected ${MAX_STATEMENT_BYTES} bytes at most`,
    );
  }
  const statement = parseStatement(bytes);
  checkRequiredHeaders(statement);
  return statement;
}

export function createCandidate(
  { iss, sub, entry, bytes, chain, message }: Statement,
  profile: string,
  { digest, predecessor, contentType, exceededLimit }: Commitment,
  credential?: Credential,
): Candidate {
  const issuerKey = computeIssuerKey(iss);
  const keys = { issuerKey, subjectKey: computeSubjectKey(issuerKey, sub), digest, entry };
  const sideData =
    chain && !message.protected.has(HEADER.x5chain) ? encodeCbor(message.unprotected.get(HEADER.x5chain)) : undefined;
  return { keys, statement: bytes, profile, predecessor, contentType, exceededLimit, credential, sideData };
}
