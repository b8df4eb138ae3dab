import { computeThumbprintHex } from "../../../core/cose/key.ts";
import { type Admits, type Change, computeAnchorId, serializeChange } from "../../../core/scitt/policy/change.ts";
import type { IssuerKey } from "../../../core/scitt/policy/enrollment.ts";
import type { Handover } from "../../../core/scitt/policy/handover.ts";
import type { PolicyState } from "../../../core/scitt/policy/state.ts";
import type { ServiceKey } from "../../../core/scitt/service-key.ts";
import { toBase64Url } from "../../../util/bytes.ts";
import { formatRow, type Report } from "../output.ts";

export function toPolicyChangeObject(change: Change): object {
  return JSON.parse(serializeChange(change));
}

export function formatPolicyChange(change: Change): string {
  switch (change.action) {
    case "begin":
      return `the log begins, and admits ${formatAdmissionRules(change.admits)}`;
    case "admit":
      return `admit ${formatAdmissionRules(change.admits)}`;
    case "rotate-service-key":
      return `the ${change.purpose} key becomes ${computeThumbprintHex(change.key)}`;
    case "compromise-service-key":
      return `the service's key ${change.thumbprint} is compromised`;
    case "rotate-root-key":
      return `the root key becomes ${computeThumbprintHex(change.key)}`;
    case "add-key":
      return `${change.iss} may sign with ${computeThumbprintHex(change.key)}`;
    case "retire-key":
      return `retire ${change.thumbprint ?? "every key"} of ${change.iss}`;
    case "compromise-key":
      return `${change.thumbprint ?? "every key"} of ${change.iss} is compromised${change.since === undefined ? "" : ` since entry ${change.since}`}`;
    case "rotate-key":
      return `${change.iss} rotates to ${computeThumbprintHex(change.key)}`;
    case "add-anchor":
      return `the anchor ${computeAnchorId(change.certificate)} may vouch for ${change.names.join(", ")}`;
    case "remove-anchor":
      return `remove the anchor ${change.anchor}`;
  }
}

export function createPolicyReport({
  fingerprint,
  handover,
  admits,
  serviceKeys,
  enrollments,
  anchors,
}: PolicyState): Report {
  const activeAnchors = anchors.all.filter(({ removed }) => removed === undefined);
  const issuers = [...enrollments.values()];
  return {
    json: {
      fingerprint,
      rootKey: handover?.rootKey ?? fingerprint,
      admits,
      serviceKeys: serviceKeys.map(({ key, ...rest }) => ({ thumbprint: computeThumbprintHex(key), ...rest })),
      issuers: issuers.map(({ iss, keys }) => ({
        iss,
        keys: keys.map(({ key, kid, added, retired, compromise }) => {
          return { thumbprint: computeThumbprintHex(key), kid: toBase64Url(kid), added, retired, compromise };
        }),
      })),
      anchors: activeAnchors.map(({ id, names, added }) => ({ id, names, added })),
    },
    lines: [
      `Policy of ${fingerprint}`,
      formatRow("admits", formatAdmissionRules(admits)),
      ...formatHandoverRows(handover),
      ...serviceKeys.map(formatServiceKeyRow),
      ...activeAnchors.map(({ id, names }) => formatRow("anchor", `${id} for ${names.join(", ")}`)),
      ...issuers.flatMap(({ iss, keys }) => [formatRow("issuer", iss), ...keys.map(formatIssuerKeyRow)]),
    ],
  };
}

export function formatHandoverRows(handover: Handover | undefined): string[] {
  return handover ? [formatRow("root key", `${handover.rootKey}, since the handover at entry ${handover.index}`)] : [];
}

export function formatServiceKeyRow({ purpose, key, from, until, compromised }: ServiceKey): string {
  const range = from === undefined ? "" : `, from entry ${from}${until === undefined ? "" : ` to ${until - 1}`}`;
  return formatRow(
    "key",
    `${purpose.padEnd(10)} ${computeThumbprintHex(key)} (${key.type})${range}${compromised ? ", COMPROMISED" : ""}`,
  );
}

function formatIssuerKeyRow({ key, added, retired, compromise }: IssuerKey): string {
  const retirementSuffix = retired === undefined ? "" : `, retired at entry ${retired}`;
  const compromiseSuffix = compromise ? `, COMPROMISED since entry ${compromise.since}` : "";
  return formatRow(
    "",
    `${computeThumbprintHex(key)} (${key.type}), added at entry ${added}${retirementSuffix}${compromiseSuffix}`,
  );
}

function formatAdmissionRules({ profiles, contentTypes, didKey }: Admits): string {
  const issuerKinds = didKey ? "did:key, enrolled and X.509 issuers" : "enrolled and X.509 issuers only";
  return `${[...profiles, ...contentTypes].join(", ") || "nothing"}, from ${issuerKinds}`;
}
