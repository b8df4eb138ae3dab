import { normalizeServiceUrl } from "../../../client/transport.ts";
import { computeThumbprintHex } from "../../../core/cose/key.ts";
import {
  addTrustedService,
  parseFingerprint,
  serializeTrust,
  type Trust,
  type TrustedIssuer,
  type TrustedService,
} from "../../../core/scitt/trust.ts";
import { addTrustedIssuer, removeTrustEntries } from "../../../core/scitt/trust-edit.ts";
import { readTrustIfPresent, updateTrustFile } from "../../../platform/trust-file.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { quote } from "../../../util/text.ts";
import type { CommonFlags } from "../flags.ts";
import { formatRow, type Report } from "../output.ts";
import { formatHandoverRows, formatServiceKeyRow } from "../reports/policy.ts";
import { getTrustPath } from "../session.ts";
import { resolveTrustSource, URL_SCHEME } from "../trust-source.ts";

const HEX_FINGERPRINT = /^[\da-f\s:]+$/i;

export interface TrustFlags extends CommonFlags {
  readonly leaf?: "statement";
}

export async function runTrustAdd(source: string | undefined, flags: TrustFlags): Promise<Report> {
  const entries = await resolveTrustSource(source, flags);
  const { leaf } = flags;
  if (leaf && (entries.services.length === 0 || entries.services.some(({ fingerprint }) => fingerprint))) {
    throw new BeforehandError("usage", "--leaf describes another kind of service, known by its keys alone");
  }
  const { services, issuers = [] } = {
    ...entries,
    services: entries.services.map((service) => (leaf ? { ...service, leaf } : service)),
  };
  await updateTrustFile(getTrustPath(flags), (trust) =>
    issuers.reduce(addTrustedIssuer, services.reduce(addTrustedService, trust)),
  );
  return createTrustReport(`TRUSTED  in ${getTrustPath(flags)}`, { services, issuers }, flags);
}

export async function runTrustList(flags: CommonFlags): Promise<Report> {
  const trust = await readTrustIfPresent(getTrustPath(flags));
  return createTrustReport(
    `${getTrustPath(flags)}${trust.services.length > 0 ? "" : " trusts no service"}`,
    trust,
    flags,
  );
}

/** If `name` is both an issuer's name and a service's URL, it selects the service; `--issuer` selects the issuer. */
export async function runTrustRemove(name: string | undefined, flags: CommonFlags): Promise<Report> {
  if (name !== undefined && flags.issuer !== undefined) {
    throw new BeforehandError("usage", "specify either a service or --issuer, not both");
  }
  const target = name ?? flags.issuer;
  if (target === undefined)
    throw new BeforehandError("usage", "specify a URL, a fingerprint or thumbprint, or --issuer");
  const path = getTrustPath(flags);
  const trust = await readTrustIfPresent(path);
  const isUrl = URL_SCHEME.test(target) && !trust.issuers?.some(({ iss }) => iss === target);
  const id = isUrl ? normalizeServiceUrl(target) : HEX_FINGERPRINT.test(target) ? parseFingerprint(target) : target;
  const selector = { serviceId: name === undefined ? undefined : id, iss: target, issuerKeyThumbprint: id };
  const { removed } = removeTrustEntries(trust, selector);
  if (removed.services.length === 0 && !removed.issuers?.length) {
    throw new BeforehandError("usage", `${path} does not contain ${quote(target)}`);
  }
  await updateTrustFile(path, (current) => removeTrustEntries(current, selector).remaining);
  return createTrustReport(`NO LONGER TRUSTED  in ${path}`, removed, flags);
}

function createTrustReport(headline: string, { services, issuers = [] }: Trust, flags: CommonFlags): Report {
  const formatService = ({ fingerprint, urls, keys, handover, leaf }: TrustedService): string[] => [
    "",
    formatRow("fingerprint", fingerprint ?? "none: known by its keys alone"),
    ...urls.map((url) => formatRow("pinned at", url)),
    ...formatHandoverRows(handover),
    ...keys.map(formatServiceKeyRow),
    ...(leaf ? [formatRow("leaf", "the statement's bytes, not their hash")] : []),
  ];
  const formatIssuer = ({ iss, key }: TrustedIssuer): string[] => [
    "",
    formatRow("issuer", iss),
    formatRow("key", `${key.type} ${computeThumbprintHex(key)}`),
  ];
  return {
    json: { file: getTrustPath(flags), ...serializeTrust({ services, issuers }) },
    lines: [headline, ...services.flatMap(formatService), ...issuers.flatMap(formatIssuer)],
  };
}
