import { computeThumbprintHex } from "../core/cose/key.ts";
import type { Registered } from "../core/scitt/history.ts";
import type { Statement } from "../core/scitt/statement.ts";
import { attachEvidence, encodeSubmission } from "../core/scitt/transparent.ts";
import { isSameService, NO_TRUST, parseFingerprint, type Trust, type TrustedService } from "../core/scitt/trust.ts";
import { findTrustedInclusion } from "../core/scitt/verify-statement.ts";
import { BeforehandError, InconclusiveError, toBeforehandError } from "../util/errors.ts";
import type { Client } from "./client.ts";
import type { Registrar } from "./connection.ts";

export interface DiscoverOptions {
  /** The services that are trusted already. */
  readonly trust?: Trust | undefined;
  /** The thumbprint of the one key to trust, obtained out of band. */
  readonly fingerprint?: string | undefined;
  /** Called with the keys that neither `trust` nor `fingerprint` identifies. If absent, they are not trusted. */
  readonly confirm?: ((thumbprints: string[]) => boolean | Promise<boolean>) | undefined;
}

/** Whether `Connection.open` failed because the service has no `/policy` route, and so is not a Beforehand service. */
export function isForeignServiceError(error: unknown): boolean {
  return error instanceof BeforehandError && error.code === "not-found";
}

export function getThumbprints({ keys }: TrustedService): string[] {
  return keys.map(({ key }) => computeThumbprintHex(key));
}

/**
 * Returns `service` if it has this `fingerprint`. A foreign service has none: it is reduced to the key whose thumbprint
 * is `fingerprint`. The result is empty if nothing matches.
 */
export function selectByFingerprint(fingerprint: string, service: TrustedService): TrustedService[] {
  if (service.fingerprint) return service.fingerprint === fingerprint ? [service] : [];
  const key = service.keys[getThumbprints(service).indexOf(fingerprint)];
  return key ? [{ ...service, keys: [key] }] : [];
}

/**
 * Fetches a foreign service's receipt keys through `client`, and selects those to trust. The key set is unsigned, so
 * one trusted key does not authenticate the others.
 * @param options How keys are identified: by existing trust, a thumbprint, or a confirmation callback.
 * @returns The service, with its trusted keys.
 * @throws BeforehandError `untrusted` if no key is trusted, or the URL is pinned to another service.
 * @example const trust = { services: [await discoverService(client, { fingerprint })] };
 */
export async function discoverService(client: Client, options: DiscoverOptions): Promise<TrustedService> {
  const { trust = NO_TRUST, fingerprint, confirm } = options;
  const keys = (await client.getReceiptKeys()).map((key) => ({ purpose: "receipt" as const, key }));
  const published = { urls: [client.url], keys };
  const thumbprints = getThumbprints(published);
  const keyList = thumbprints.join(", ");
  const reason = { kind: "service-keys-untrusted", url: client.url };

  const known = trust.services.find((service) => isSameService(service, published));
  // A Beforehand policy has key ranges, compromises and enrollments. A 404 must not downgrade it to an unsigned key set.
  if (known?.fingerprint) {
    throw new BeforehandError(
      "untrusted",
      `${client.url} publishes the keys [${keyList}], which are those of ${known.fingerprint}, but it withholds its policy`,
    );
  }
  const pinned = trust.services.find(({ urls }) => urls.includes(client.url));
  if (pinned && pinned !== known && (pinned.fingerprint || fingerprint === undefined)) {
    throw new BeforehandError(
      "untrusted",
      `${client.url} publishes the keys [${keyList}], but it was pinned as another service`,
      { reason },
    );
  }
  if (fingerprint !== undefined) {
    const [selected] = selectByFingerprint(parseFingerprint(fingerprint), published);
    if (!selected)
      throw new BeforehandError(
        "untrusted",
        `${client.url} publishes the keys [${keyList}], and not ${parseFingerprint(fingerprint)}`,
      );
    return { ...known, ...selected };
  }
  const unknownThumbprints = thumbprints.filter((it) => !known || !getThumbprints(known).includes(it));
  if (unknownThumbprints.length > 0 && (await confirm?.(unknownThumbprints))) return { ...known, ...published };
  if (!known)
    throw new InconclusiveError("untrusted", `${client.url} publishes the keys [${keyList}], which are not trusted`, {
      reason,
    });
  return { ...known, urls: published.urls };
}

/**
 * Registers with any RFC 10103 service, and verifies its receipts against the keys in `trust`.
 * @example await new ForeignService(new Client(url), trust).register(statement);
 */
export class ForeignService implements Registrar {
  readonly client: Client;
  readonly trust: Trust;

  constructor(client: Client, trust: Trust) {
    this.client = client;
    this.trust = trust;
  }

  /**
   * Registers `statement` and verifies its receipt.
   * @returns The Transparent Statement and its verified inclusion.
   * @throws BeforehandError if the request fails, the statement is rejected, or the receipt is invalid.
   */
  async register(statement: Statement): Promise<Registered> {
    const transparent = attachEvidence(statement, [await this.client.register(encodeSubmission(statement))]);
    return { statement: transparent, inclusion: await findTrustedInclusion(transparent, this.trust) };
  }

  /**
   * Registers `statements` sequentially, since RFC 10103 has no batch route.
   * @returns For each statement in order, its registration or its error.
   * @throws BeforehandError `unavailable` on an outage, which aborts the remaining statements.
   */
  async registerBatch(statements: readonly Statement[]): Promise<(Registered | BeforehandError)[]> {
    const outcomes: (Registered | BeforehandError)[] = [];
    for (const statement of statements) {
      const outcome = await this.register(statement).catch(toBeforehandError);
      if ("code" in outcome && outcome.code === "unavailable") throw outcome;
      outcomes.push(outcome);
    }
    return outcomes;
  }
}
