import { computeIssuerKey, computeSubjectKey } from "../../core/scitt/index/keys.ts";
import { fromHex, toHex } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";

// The explorer's paths, relative to the service URL. Users store these links, so they must never change. A name may be
// any 8,192 characters, so a path contains the key of the issuer, and of a subject that is not URL-safe.

const PLAIN_SUBJECT = /^[\w-]{1,64}$/;
const KEYED_SUBJECT = /^~[0-9a-f]{64}$/;
const ISSUER_KEY = /^[0-9a-f]{32}$/;

export function getIssuerPath(iss: string): string {
  return `issuers/${toHex(computeIssuerKey(iss))}`;
}

export function getClaimPath({ iss, sub }: { readonly iss: string; readonly sub: string }): string {
  const issuer = computeIssuerKey(iss);
  return `claims/${toHex(issuer)}/${PLAIN_SUBJECT.test(sub) ? sub : `~${toHex(computeSubjectKey(issuer, sub))}`}`;
}

export function getEntryPath(index: number | undefined): string {
  return `log/${index}`;
}

export function parseIssuerSegment(segment: string): Uint8Array {
  if (!ISSUER_KEY.test(segment))
    throw new BeforehandError("not-found", "the issuer in the URL is invalid, expected 32 hexadecimal digits");
  return fromHex(segment);
}

export function parseSubjectSegment(issuer: Uint8Array, segment: string): Uint8Array {
  return KEYED_SUBJECT.test(segment) ? fromHex(segment.slice(1)) : computeSubjectKey(issuer, segment);
}
