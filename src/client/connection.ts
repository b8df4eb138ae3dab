import { LRUCache } from "lru-cache";
import { splitSequence } from "../core/cose/cbor.ts";
import { isDidKey } from "../core/scitt/authenticate.ts";
import type { History, Registered } from "../core/scitt/history.ts";
import { type ScanOptions, scanHistory } from "../core/scitt/history.ts";
import type { HistoryScope } from "../core/scitt/history-page.ts";
import {
  findTrustAnchor,
  type IdentifiedService,
  type PolicyChain,
  verifyPolicyChain,
} from "../core/scitt/policy-chain.ts";
import { MEDIA_TYPE } from "../core/scitt/scrapi.ts";
import type { Statement } from "../core/scitt/statement.ts";
import { attachEvidence, encodeSubmission } from "../core/scitt/transparent.ts";
import { mergeServiceKeys, NO_TRUST, parseFingerprint, restrictToService, type Trust } from "../core/scitt/trust.ts";
import type { Inclusion } from "../core/scitt/verify-receipt.ts";
import { verifyWithPolicyChains } from "../core/scitt/verify-statement.ts";
import { BeforehandError, InconclusiveError, toBeforehandError } from "../util/errors.ts";
import type { Client, PolicyQuery } from "./client.ts";

export interface ConnectOptions {
  /** The services that are trusted already. */
  readonly trust?: Trust | undefined;
  /** The expected fingerprint of the service, obtained out of band. */
  readonly fingerprint?: string | undefined;
  /** Called for a service that neither `trust` nor `fingerprint` identifies. If absent, that service is rejected. */
  readonly confirm?: ((service: IdentifiedService) => boolean | Promise<boolean>) | undefined;
}

/** The operations that `submit` requires of a service. */
export interface Registrar {
  readonly trust: Trust;
  register(statement: Statement): Promise<Registered>;
  registerBatch(statements: readonly Statement[]): Promise<(Registered | BeforehandError)[]>;
}

/**
 * A connection to a service whose identity has been verified. Every result is verified before it is returned.
 * @example const { inclusion } = await (await Connection.open(new Client(url), { fingerprint })).register(statement);
 */
export class Connection implements Registrar {
  readonly client: Client;
  #service: IdentifiedService;
  readonly #trust: Trust;
  /** Keyed by issuer. All did:key issuers share the key "", whose chain proves only the service's own keys. */
  readonly #policyChains = new LRUCache<string, Promise<PolicyChain>>({ max: 1000 });

  /**
   * Fetches the policy chain through `client`, and identifies the service by `trust`, `fingerprint` or `confirm`.
   * @returns The open connection.
   * @throws BeforehandError `untrusted` if the service is unknown or differs from the pinned one, or another code if
   * the request fails or the policy chain is invalid.
   */
  static async open(client: Client, { trust = NO_TRUST, fingerprint, confirm }: ConnectOptions): Promise<Connection> {
    const expectedFingerprint = fingerprint === undefined ? undefined : parseFingerprint(fingerprint);
    const policyChain = await verifyPolicyChain(await client.getPolicyStatements(), trust);
    const service = { ...policyChain.service, urls: [client.url] };

    if (expectedFingerprint && expectedFingerprint !== service.fingerprint)
      throw new BeforehandError(
        "untrusted",
        `${client.url} has the fingerprint ${service.fingerprint}, not ${expectedFingerprint}`,
      );
    const known = await findTrustAnchor(policyChain, trust);
    const pinned = trust.services.find(({ urls }) => urls.includes(client.url));
    if (pinned && pinned !== known) {
      throw new BeforehandError(
        "untrusted",
        `${client.url} has the fingerprint ${service.fingerprint}, but it was pinned as ${pinned.fingerprint ?? "another service"}`,
        { reason: { kind: "service-pin-mismatch", url: client.url } },
      );
    }
    if (!expectedFingerprint && !known && !(await confirm?.(service))) {
      throw new InconclusiveError(
        "untrusted",
        `${client.url} has the fingerprint ${service.fingerprint}, which is not trusted`,
        {
          reason: { kind: "service-untrusted", url: client.url },
        },
      );
    }
    return new Connection(client, service, trust, policyChain);
  }

  private constructor(client: Client, service: IdentifiedService, trust: Trust, policyChain: PolicyChain) {
    this.client = client;
    this.#service = service;
    this.#trust = trust;
    this.#policyChains.set("", Promise.resolve(policyChain));
  }

  /** The service's fingerprint, and its keys as of the latest policy chain. */
  get service(): IdentifiedService {
    return this.#service;
  }

  /** The trust configuration, restricted to this service. */
  get trust(): Trust {
    return restrictToService(this.#trust, this.#service);
  }

  /**
   * Registers `statement` and verifies its receipt.
   * @returns The Transparent Statement and its verified inclusion.
   * @throws BeforehandError if the request fails, the statement is rejected, or the receipt is invalid.
   */
  async register(statement: Statement): Promise<Registered> {
    return this.#verifyRegistration(statement, await this.client.register(encodeSubmission(statement)));
  }

  /**
   * Registers `statements` in one request and verifies each receipt.
   * @returns For each statement in order, its registration or its error.
   * @throws BeforehandError if the request as a whole fails.
   */
  async registerBatch(statements: readonly Statement[]): Promise<(Registered | BeforehandError)[]> {
    const outcomes = await this.client.registerBatch(statements.map(encodeSubmission));
    return Promise.all(
      outcomes.map((outcome, i) =>
        outcome instanceof BeforehandError
          ? outcome
          : this.#verifyRegistration(statements[i] as Statement, outcome).catch(toBeforehandError),
      ),
    );
  }

  /**
   * Returns the verified, complete and current history of `scope`.
   * @throws BeforehandError if a request or a proof fails, or the history is stale.
   */
  getHistory(scope: HistoryScope): Promise<History> {
    return this.client.getHistory(scope, this.trust);
  }

  /**
   * Returns the verified policy chain for the service's current keys, and for the issuer or topic in `query`.
   * @throws BeforehandError if the request fails, the chain is invalid, or the fingerprint has changed.
   */
  async getPolicyChain(query: PolicyQuery = {}): Promise<PolicyChain> {
    return this.applyPolicyStatements(await this.client.getPolicyStatements(query));
  }

  /**
   * Verifies policy `statements` from this service, and merges their keys into `service`.
   * @returns The policy chain.
   * @throws BeforehandError if the chain is invalid or has another fingerprint.
   */
  async applyPolicyStatements(statements: readonly Uint8Array[]): Promise<PolicyChain> {
    const policyChain = await verifyPolicyChain(statements, this.trust);
    if (policyChain.service.fingerprint !== this.#service.fingerprint) {
      throw new BeforehandError("untrusted", `${this.client.url} has changed its fingerprint`);
    }
    // Merged rather than replaced, so that a slow concurrent call cannot revert newer key state.
    this.#service = { ...policyChain.service, ...mergeServiceKeys(this.#service, policyChain.service) };
    return policyChain;
  }

  /** Verifies `receipt`. On failure, refetches the policy chain once, since a key may have been rotated. */
  async #verifyRegistration(statement: Statement, receipt: Uint8Array): Promise<Registered> {
    const cacheKey = isDidKey(statement.iss) ? "" : statement.iss;
    const verifyWith = async (pending: Promise<PolicyChain>): Promise<Registered> => {
      const policyChain = await pending;
      const transparent = attachEvidence(statement, [receipt], [policyChain.statements]);
      return {
        statement: transparent,
        inclusion: await verifyWithPolicyChains(transparent, this.trust, [policyChain]),
      };
    };
    const getPolicyChain = (stale?: Promise<PolicyChain>): Promise<PolicyChain> => {
      const cached = this.#policyChains.get(cacheKey);
      const fresh = cached && cached !== stale ? cached : this.getPolicyChain({ iss: cacheKey || undefined });
      this.#policyChains.set(cacheKey, fresh);
      return fresh;
    };
    const first = getPolicyChain();
    return verifyWith(first).catch(() => verifyWith(getPolicyChain(first)));
  }
}

/**
 * Scans all entries of a history's issuer, in an index at least as new as that history's. Returns those that `scan`
 * selects.
 */
export async function scanIssuer(
  { client, trust }: Connection,
  { iss, asOf }: History,
  scan: ScanOptions,
): Promise<readonly Registered[]> {
  const scanned = await scanHistory({ iss }, client.createHistoryPageSource({ iss }), trust, scan);
  if (scanned.asOf.size >= asOf.size) return scanned.entries;
  throw new BeforehandError(
    "bad-proof",
    `the issuer's history is older than that of the claim: it covers ${scanned.asOf.size} entries, expected at least ${asOf.size}`,
  );
}

/**
 * Fetches the service's witness proofs for the entry at `index`, as input for `checkWitnesses`.
 * @returns The encoded proofs, unverified; none if the receipt has no index.
 * @throws BeforehandError if the request fails.
 */
export async function fetchWitnessProofs({ client }: Connection, { index }: Inclusion): Promise<Uint8Array[]> {
  if (index === undefined) return [];
  return splitSequence(await client.get(`/entries/${index}/witnesses`, MEDIA_TYPE.sequence), "the witness proofs");
}

/** Whether the trust configuration has any witness key. */
export function trustsWitnesses({ witnesses }: Trust): boolean {
  return !!witnesses?.keys.length;
}
