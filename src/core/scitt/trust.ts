import * as v from "valibot";
import { encodeUtf8 } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { createTransform, hexDigestSchema, parseJson, SHA_256_HEX, uintSchema } from "../../util/schemas.ts";
import { quote } from "../../util/text.ts";
import { computeThumbprintHex } from "../cose/key.ts";
import { encodeJwk, type PublicKey, publicKeySchema } from "../crypto/keys.ts";
import { type NoteKey, parseVkey } from "../tlog/note.ts";
import { type Handover, handoverSchema, selectLatestHandover } from "./policy/handover.ts";
import { isSameKey, KEY_PURPOSES, mergeKeys, type ServiceKey } from "./service-key.ts";

/** A service that a verifier trusts. */
export interface TrustedService {
  /** The thumbprint of its first root key, in hex. Absent when the service is known by its receipt keys alone. */
  readonly fingerprint?: string | undefined;
  /** The URLs that are pinned to this service. Verification does not use them. */
  readonly urls: readonly string[];
  readonly keys: readonly ServiceKey[];
  /** Its latest known change of root key. Nothing that contradicts it is accepted. */
  readonly handover?: Handover | undefined;
  /** Set for a foreign service whose leaves are the statement's bytes instead of their hash. */
  readonly leaf?: "statement" | undefined;
}

/** An issuer key that the verifier has pinned. */
export interface TrustedIssuer {
  readonly iss: string;
  readonly key: PublicKey;
}

/** Stored separately from the services, so that no data from a service can lower a witness threshold. */
export interface TrustedWitnesses {
  readonly keys: readonly NoteKey[];
  /** The number of cosignatures that an entry of any service requires. */
  readonly required: number;
  /** Higher thresholds, keyed by service fingerprint. */
  readonly requiredOf: Readonly<Record<string, number>>;
}

/** The contents of a trust file. */
export interface Trust {
  readonly services: readonly TrustedService[];
  readonly issuers?: readonly TrustedIssuer[] | undefined;
  readonly witnesses?: TrustedWitnesses | undefined;
}

export const NO_TRUST: Trust = { services: [] };
export const NO_WITNESSES: TrustedWitnesses = { keys: [], required: 0, requiredOf: {} };

const optionalIndexSchema = v.optional(uintSchema);
const witnessKeySchema = v.pipe(
  v.string(),
  createTransform((vkey) => parseVkey(vkey, "witness")),
);

export const serviceKeySchema: v.GenericSchema<unknown, ServiceKey> = v.strictObject({
  purpose: v.picklist(KEY_PURPOSES),
  key: publicKeySchema,
  from: optionalIndexSchema,
  until: optionalIndexSchema,
  compromised: v.optional(v.boolean()),
});

const trustSchema = v.strictObject({
  version: v.literal(1, "expected the number 1; a later version needs a newer Beforehand"),
  services: v.array(
    v.strictObject({
      fingerprint: v.optional(hexDigestSchema),
      urls: v.optional(v.array(v.string()), []),
      keys: v.optional(v.array(serviceKeySchema), []),
      handover: v.optional(handoverSchema),
      leaf: v.optional(v.literal("statement")),
    }),
  ),
  issuers: v.optional(v.array(v.strictObject({ iss: v.string(), key: publicKeySchema }))),
  witnesses: v.optional(
    v.strictObject({
      keys: v.array(witnessKeySchema),
      required: v.optional(uintSchema, 0),
      requiredOf: v.optional(v.record(hexDigestSchema, uintSchema), {}),
    }),
  ),
});

/**
 * Parses `bytes` as a trust file. `description` names it in errors.
 * @returns The trust configuration.
 * @throws BeforehandError `usage` if it is not valid JSON or does not match the schema.
 */
export function parseTrust(bytes: Uint8Array, description = "the trust file"): Trust {
  const { version: _version, ...trust } = parseJson(bytes, trustSchema, description, "usage");
  return trust;
}

/** Returns a copy of `record` whose `key` is a JWK. */
export function encodeKeyAsJwk(record: { readonly key: PublicKey }): object {
  return { ...record, key: encodeJwk(record.key) };
}

export function serializeTrust({ services, issuers, witnesses }: Trust): object {
  return {
    version: 1,
    services: services.map((service) => ({ ...service, keys: service.keys.map(encodeKeyAsJwk) })),
    ...(issuers?.length && { issuers: issuers.map(encodeKeyAsJwk) }),
    ...(witnesses && { witnesses: serializeWitnesses(witnesses) }),
  };
}

export function serializeWitnesses(witnesses: TrustedWitnesses): object {
  return { ...witnesses, keys: witnesses.keys.map(({ vkey }) => vkey) };
}

/** Returns `trust` as the UTF-8 JSON of a trust file. */
export function encodeTrust(trust: Trust): Uint8Array {
  return encodeUtf8(`${JSON.stringify(serializeTrust(trust), null, 2)}\n`);
}

/** Normalizes a fingerprint: removes whitespace and colons, and lowercases it. Throws unless 64 hex digits remain. */
export function parseFingerprint(text: string): string {
  const fingerprint = text.replace(/[\s:]/g, "").toLowerCase();
  if (!SHA_256_HEX.test(fingerprint)) {
    throw new BeforehandError("usage", `${quote(text)} is not a fingerprint, which has 64 hex digits`);
  }
  return fingerprint;
}

/** Compares fingerprints if both services have one; otherwise tests for a common key. */
export function isSameService(a: TrustedService, b: TrustedService): boolean {
  if (a.fingerprint && b.fingerprint) return a.fingerprint === b.fingerprint;
  return a.keys.some(({ key }) => b.keys.some((other) => isSameKey(key, other.key)));
}

/**
 * Returns a copy of `trust` in which `service` is added, or merged into its existing record. Its URLs are removed from
 * every other service.
 * @throws BeforehandError `compromised` if `service` contradicts a pinned root key handover.
 */
export function addTrustedService(trust: Trust, service: TrustedService): Trust {
  const known = trust.services.find((other) => isSameService(other, service));
  const others = trust.services
    .filter((other) => other !== known)
    .map((other) => ({ ...other, urls: other.urls.filter((url) => !service.urls.includes(url)) }));
  const merged = {
    ...known,
    ...service,
    fingerprint: service.fingerprint ?? known?.fingerprint,
    urls: [...new Set([...(known?.urls ?? []), ...service.urls])],
    ...mergeServiceKeys(known, service),
  };
  return { ...trust, services: [...others, merged] };
}

type KeyRecord = Pick<TrustedService, "fingerprint" | "keys" | "handover">;

/**
 * Merges two records of one service. The record with the later handover lists every key that the retired root keys
 * really registered, so a key that only the other lists is forged: it is dropped from `known`, and rejected in `fresh`.
 * A compromised key is always kept, since it only makes a verifier stricter.
 */
export function mergeServiceKeys(known: KeyRecord | undefined, fresh: KeyRecord): Omit<KeyRecord, "fingerprint"> {
  const handover = selectLatestHandover(known?.handover, fresh.handover);
  const knownKeys = known?.keys ?? [];
  if (!handover) return { keys: mergeKeys(knownKeys, fresh.keys) };

  const findForgedKeys = (record: KeyRecord | undefined, other: readonly ServiceKey[]): ServiceKey[] =>
    record?.fingerprint && record.handover?.rootKey !== handover.rootKey
      ? record.keys.filter(({ key, compromised }) => !compromised && !other.some((it) => isSameKey(it.key, key)))
      : [];
  const [forged] = findForgedKeys(fresh, knownKeys);
  if (forged) {
    throw new BeforehandError(
      "compromised",
      `the ${forged.purpose} key ${computeThumbprintHex(forged.key)} is not among those registered before the handover to the root key ${handover.rootKey} at entry ${handover.index}`,
    );
  }
  const dropped = findForgedKeys(known, fresh.keys);
  const kept = knownKeys.filter((key) => !dropped.includes(key));
  return { keys: mergeKeys(kept, fresh.keys), handover };
}

/** Returns `trust` with `service` as its only service. Issuers and witnesses are unchanged. */
export function restrictToService(trust: Trust, service: TrustedService): Trust {
  return { ...trust, services: [service] };
}
