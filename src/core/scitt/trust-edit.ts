// Pure edits to the contents of a trust file. To add a service, see `addTrustedService` in trust.ts.

import { BeforehandError } from "../../util/errors.ts";
import { formatCount } from "../../util/text.ts";
import { computeThumbprintHex } from "../cose/key.ts";
import { isSameKey } from "./service-key.ts";
import { NO_WITNESSES, type Trust, type TrustedIssuer, type TrustedService, type TrustedWitnesses } from "./trust.ts";
import { getWitnessId } from "./witnessed.ts";

/** Selects entries of a trust file. An undefined member matches nothing. */
export interface TrustSelector {
  /** A service's fingerprint, one of its URLs, or the thumbprint of one of its keys. */
  readonly serviceId?: string | undefined;
  readonly iss?: string | undefined;
  readonly issuerKeyThumbprint?: string | undefined;
}

/** Returns `trust` with `issuer` added, replacing an identical entry. */
export function addTrustedIssuer(trust: Trust, issuer: TrustedIssuer): Trust {
  const others = trust.issuers?.filter(({ iss, key }) => iss !== issuer.iss || !isSameKey(key, issuer.key)) ?? [];
  return { ...trust, issuers: [...others, issuer] };
}

/** Removes the services that `selector` matches or, if there are none, the issuers that it matches. */
export function removeTrustEntries(trust: Trust, selector: TrustSelector): { remaining: Trust; removed: Trust } {
  const { serviceId } = selector;
  const services = trust.services.filter(
    ({ fingerprint, urls, keys }) =>
      serviceId !== undefined &&
      [fingerprint, ...urls, ...keys.map(({ key }) => computeThumbprintHex(key))].includes(serviceId),
  );
  const matchesIssuer = ({ iss, key }: TrustedIssuer): boolean =>
    services.length === 0 && (iss === selector.iss || computeThumbprintHex(key) === selector.issuerKeyThumbprint);
  return {
    removed: { services, issuers: trust.issuers?.filter(matchesIssuer) },
    remaining: {
      ...trust,
      services: trust.services.filter((service) => !services.includes(service)),
      issuers: trust.issuers?.filter((issuer) => !matchesIssuer(issuer)),
    },
  };
}

/**
 * Reduces a service from an unsigned file to its fingerprint, since anyone can list their own keys under another
 * service's fingerprint. Evidence carries the real keys with their proof. Retired keys that are marked compromised are
 * kept, because they can only make a verifier stricter.
 */
export function dropUnverifiedKeys(service: TrustedService): TrustedService {
  const { fingerprint, keys } = service;
  const compromisedKeys = keys.filter(({ compromised, until }) => compromised && until !== undefined);
  return fingerprint ? { fingerprint, urls: [], keys: compromisedKeys } : service;
}

/** Applies `edit` to the witnesses of `trust`. Throws `usage` if a quorum would exceed the number of distinct keys. */
export function editTrustedWitnesses(trust: Trust, edit: (current: TrustedWitnesses) => TrustedWitnesses): Trust {
  const witnesses = edit(trust.witnesses ?? NO_WITNESSES);
  const maxQuorum = Math.max(witnesses.required, ...Object.values(witnesses.requiredOf));
  const keyCount = new Set(witnesses.keys.map(getWitnessId)).size;
  if (maxQuorum <= keyCount) return { ...trust, witnesses };
  throw new BeforehandError(
    "usage",
    `${formatCount(keyCount, "witness key")} could never meet a quorum of ${maxQuorum}; add a witness or require fewer`,
  );
}
