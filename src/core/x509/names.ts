import { BeforehandError } from "../../util/errors.ts";
import { quote } from "../../util/text.ts";

// Patterns for the names that a trust anchor may certify. Like every `iss`, they are compared without normalization.

const MAX_NAME_LENGTH = 8192;
const SUBDOMAINS = "https://*.";
const HOST = /^[a-z0-9-]+(\.[a-z0-9-]+)*$/;
/** A URL parser would resolve these segments to a path outside the prefix. */
const DOT_SEGMENT = /(^|[/\\])(\.|%2e){1,2}($|[/\\?#])/i;
const URI = /^[a-z][a-z0-9+.-]*:([\w.~:/?#[\]@!$&'()*+,;=-]|%[0-9a-f]{2})*$/i;

/** Whether `name` is derived from a key, in which case no CA may certify it. */
export function isKeyDerivedName(name: string): boolean {
  return /^(did:key:|urn:ietf:params:oauth:ckt:)/i.test(name);
}

/** RFC 9943 §6 and RFC 8392 §2: a name with a colon must be a URI. */
export function isStringOrUri(name: string): boolean {
  return name.length > 0 && name.length <= MAX_NAME_LENGTH && (!name.includes(":") || URI.test(name));
}

/** The host of a name that is `https://host` or a bare host, and nothing more. */
export function getIssuerHost(iss: string): string | undefined {
  const host = iss.replace(/^https:\/\//, "");
  return HOST.test(host) ? host : undefined;
}

/** Throws unless `pattern` is an exact name, `https://*.example`, or a prefix that ends in `/*` or `::*`. */
export function checkNamePattern(pattern: string): void {
  const error = findPatternError(pattern);
  if (error) throw new BeforehandError("malformed", `the name pattern ${quote(pattern)} ${error}`);
}

function findPatternError(pattern: string): string | undefined {
  if (!isStringOrUri(pattern)) return `must have 1 to ${MAX_NAME_LENGTH} characters, and be a URI if it has a colon`;
  if (isKeyDerivedName(pattern)) return "names a key, for which no CA can vouch";
  if (!pattern.includes("*")) return undefined;
  if (pattern.startsWith(SUBDOMAINS) && HOST.test(pattern.slice(SUBDOMAINS.length))) return undefined;
  const stem = /^([^*]+)(\/|::)\*$/.exec(pattern)?.[1];
  if (stem === undefined) return "may have a * only as in https://*.example, prefix/* or prefix::*";
  return /^[^:]*:\/*$/.test(stem) ? "would cover every name of its scheme" : undefined;
}

/** Whether `pattern` matches `iss`. An invalid pattern matches nothing. */
export function matchesNamePattern(pattern: string, iss: string): boolean {
  if (isKeyDerivedName(iss) || findPatternError(pattern)) return false;
  if (pattern.startsWith(SUBDOMAINS)) {
    const domain = pattern.slice(SUBDOMAINS.length);
    return iss.startsWith("https://") && getIssuerHost(iss)?.endsWith(`.${domain}`) === true;
  }
  if (!pattern.endsWith("*")) return iss === pattern;
  const prefix = pattern.slice(0, -1);
  return iss.length > prefix.length && iss.startsWith(prefix) && !DOT_SEGMENT.test(iss.slice(prefix.length));
}
