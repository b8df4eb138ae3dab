import type { Extension, LicenseBody } from "../../format/license.ts";
import type { ReasonCode } from "../../format/reasons.ts";
import type { License, Usage } from "../state/records.ts";

// The usage limits of a license.

type VolumeCap = Extract<Extension, { type: "pg.volume_cap.v1" }>;

export const INITIAL_USAGE: Usage = { uses: 0, in_flight: [], periods: [] };

export function findReachedLimit({ signed, usage }: License, now: number): ReasonCode | undefined {
  const body = signed.signed_body;
  const { max_uses, concurrency_limit } = body;
  if (listVolumeCaps(body).some((cap, i) => getCurrentPeriod(cap, usage.periods[i], now)[1] >= cap.max_uses))
    return "PG_EXTENSION_REFUSED";
  if (max_uses !== undefined && usage.uses >= max_uses) return "PG_USAGE_LIMIT";
  if (concurrency_limit !== undefined && listInFlightAllows(usage, now).length >= concurrency_limit)
    return "PG_CONCURRENCY_LIMIT";
  return undefined;
}

/** Whether each allow must be counted, and therefore cannot be cached. */
export function isMetered(body: LicenseBody): boolean {
  return body.max_uses !== undefined || body.concurrency_limit !== undefined || listVolumeCaps(body).length > 0;
}

export function addUse(license: License, allow: Usage["in_flight"][number], now: number): License {
  const { signed, usage } = license;
  const periods = listVolumeCaps(signed.signed_body).map((cap, i) => {
    const [period, uses] = getCurrentPeriod(cap, usage.periods[i], now);
    return [period, uses + 1] as const;
  });
  const in_flight =
    signed.signed_body.concurrency_limit === undefined ? [] : [...listInFlightAllows(usage, now), allow];
  return { ...license, usage: { uses: usage.uses + 1, in_flight, periods } };
}

/**
 * Returns `license` without the in-flight allow `decisionId`, and with `refundedUses` subtracted from its use count.
 */
export function endAllow(license: License, decisionId: string, refundedUses: number): License {
  const { usage } = license;
  const in_flight = usage.in_flight.filter(({ decision_id }) => decision_id !== decisionId);
  return { ...license, usage: { ...usage, uses: usage.uses - refundedUses, in_flight } };
}

/** Returns the `periods` of a usage in which every volume cap is exhausted for the period that contains `time`. */
export function getExhaustedPeriods(body: LicenseBody, time: number): Usage["periods"] {
  return listVolumeCaps(body).map((cap) => [Math.floor(time / cap.period_seconds), cap.max_uses]);
}

function listVolumeCaps({ extensions }: LicenseBody): VolumeCap[] {
  return extensions.filter((extension): extension is VolumeCap => extension.type === "pg.volume_cap.v1");
}

function getCurrentPeriod(
  cap: VolumeCap,
  last: Usage["periods"][number] | undefined,
  now: number,
): Usage["periods"][number] {
  const period = Math.floor(now / cap.period_seconds);
  return last?.[0] === period ? last : [period, 0];
}

function listInFlightAllows({ in_flight }: Usage, now: number): Usage["in_flight"] {
  return in_flight.filter(({ expires_at }) => expires_at > now);
}
