import { LRUCache } from "lru-cache";
import * as v from "valibot";
import type { Signer } from "../../../src/core/crypto/signature.ts";
import { BeforehandError, toBeforehandError } from "../../../src/util/errors.ts";
import { parseWithSchema } from "../../../src/util/schemas.ts";
import { quote } from "../../../src/util/text.ts";
import { RegistryHttpClient, type RegistryHttpClientOptions } from "../client/http-client.ts";
import { type Assertion, assertionSchema } from "../format/assertion.ts";
import { type JsonObject, sha256Hex, toCanonicalJson } from "../format/canonical.ts";
import { type Decision, decisionSchema } from "../format/decision.ts";
import { evidenceSchema } from "../format/evidence.ts";
import { type SigningKey, toSigningKey } from "../format/keys.ts";
import { type ObservationInput, observationSchema } from "../format/observation.ts";
import type { LifecycleEvent, SignedReceipt } from "../format/receipt.ts";
import { intendedUseSchema, REQUEST_MEMBERS, type VerifyRequest } from "../format/request.ts";
import { nonEmptyStringSchema, optionalTextSchema, validateShape } from "../format/schema.ts";
import { type VerifiedDecision, verifyDecision } from "../verify/decision.ts";
import { type VerifiedEvidence, verifyEvidence } from "../verify/evidence.ts";
import { verifyAssertion } from "../verify/receipt.ts";
import { NotAllowed, ReceiptNotFiled } from "./errors.ts";
import { createReceipt, fileReceipt, type GeneratedOutput } from "./receipts.ts";
import { type ProviderTrust, RegistryKeys } from "./registry-keys.ts";

export interface ProviderOptions extends Pick<RegistryHttpClientOptions, "url" | "fetch">, ProviderTrust {
  readonly providerId: string;
  readonly token: string;
  /** The timeout of one HTTP request. Defaults to ten seconds. */
  readonly timeoutMs?: number | undefined;
  /** The Ed25519 key registered for this provider, which signs its receipts. */
  readonly signer?: Signer | undefined;
  /** Returns the current time in milliseconds. Defaults to `Date.now`. */
  readonly clock?: (() => number) | undefined;
}

export interface LicensedOutput<Output> {
  readonly output: Output;
  readonly decision: Decision;
  readonly receipt: SignedReceipt;
}

interface CachedAllow {
  readonly verified: VerifiedDecision;
  readonly from: number;
  readonly until: number;
}

const DEFAULT_TIMEOUT_MS = 10_000;
const MAX_RESPONSE_BYTES = 4 * 1024 * 1024;
const MAX_CACHE_ENTRIES = 10_000;

/**
 * An AI provider's client for one registry. It fails closed: on any error it throws, and returns no output.
 * @example
 * const registry = new Provider({ url, providerId, token, operatorKeys: [hex] });
 * const { output } = await registry.generate({ subject_id, licensee_id, prompt, modality: "image" }, generateImage);
 */
export class Provider {
  readonly #client: RegistryHttpClient;
  readonly #keys: RegistryKeys;
  readonly #providerId: string;
  readonly #signingKey: SigningKey | undefined;
  readonly #getTime: () => number;
  readonly #allowCache = new LRUCache<string, CachedAllow>({ max: MAX_CACHE_ENTRIES });
  readonly #nonces = new LRUCache<string, true>({ max: MAX_CACHE_ENTRIES });

  /** @throws BeforehandError `usage` if `url`, a credential or the trusted keys in `options` are invalid or missing. */
  constructor(options: ProviderOptions) {
    // Both credentials are required here, and the client rejects an empty one.
    const { url, fetch, providerId = "", token = "", timeoutMs = DEFAULT_TIMEOUT_MS } = options;
    this.#client = new RegistryHttpClient({
      url,
      fetch,
      providerId,
      token,
      timeoutMs,
      maxResponseBytes: MAX_RESPONSE_BYTES,
    });
    this.#keys = new RegistryKeys(this.#client, options);
    this.#providerId = providerId;
    this.#signingKey = options.signer && toSigningKey(options.signer);
    this.#getTime = options.clock ?? Date.now;
  }

  /**
   * Requests a decision for `providerRequest`, and runs `generator` only on an allow (P-5). It never reuses a
   * decision, because a decision accepts one receipt.
   * @returns The output, once its obligations are applied and its receipt is filed (P-8).
   * @throws NotAllowed, ReceiptNotFiled, or another BeforehandError.
   */
  async generate<Output extends Uint8Array | string>(
    providerRequest: ProviderRequest,
    generator: (
      obligations: JsonObject,
      decision: Decision,
    ) => GeneratedOutput<Output> | Promise<GeneratedOutput<Output>>,
  ): Promise<LicensedOutput<Output>> {
    const request = toVerifyRequest(providerRequest);
    // The echo of a fresh id proves that the response is not a replay.
    const verified = await this.#requestDecision({
      ...request,
      generation_id: request.generation_id || crypto.randomUUID(),
    });
    if (verified.disposition !== "allow") throw new NotAllowed(verified);

    const { decision } = verified;
    // A copy, so that `generator` cannot alter the obligations that its output is checked against.
    const decisionCopy = structuredClone(decision);
    const generated = await generator(decisionCopy.obligations, decisionCopy);
    const receipt = await createReceipt(decision, generated, this.#getTime(), this.#signingKey);
    const result = { output: generated.output, decision, receipt };
    await this.file(receipt).catch((error) => {
      throw new ReceiptNotFiled(toBeforehandError(error), result);
    });
    return result;
  }

  /**
   * Returns a verified decision for `providerRequest`, for a caller that handles `disposition` itself. An allow is
   * cached as P-7 permits.
   * @throws BeforehandError if the request fails or the decision does not verify.
   */
  async ask(providerRequest: ProviderRequest): Promise<VerifiedDecision> {
    const request = toVerifyRequest(providerRequest);
    const [key, now] = [toCanonicalJson(request), this.#getTime()];
    const cached = this.#allowCache.get(key);
    if (cached && cached.from <= now && now < cached.until) return structuredClone(cached.verified);

    const verified = await this.#requestDecision(request);
    const { cache_scope, max_cache_age_seconds = 0, issued_at, expires_at } = verified.decision;
    if (verified.disposition === "allow" && cache_scope === "exact_request") {
      // The cache lifetime starts at the earlier of the local time and `issued_at`.
      const until = Math.min(Math.min(now, 1000 * issued_at) + 1000 * max_cache_age_seconds, 1000 * expires_at);
      this.#allowCache.set(key, { verified: structuredClone(verified), from: now, until });
    }
    return verified;
  }

  /**
   * Files the `receipt` of a `ReceiptNotFiled` error. Idempotent.
   * @throws BeforehandError unless the registry records this receipt.
   */
  file(receipt: SignedReceipt): Promise<void> {
    return fileReceipt(this.#client, receipt);
  }

  /**
   * Records the later lifecycle stage `event_type` of a receipted output (§5.5). Idempotent.
   * @throws BeforehandError if the request fails.
   */
  async recordEvent({ receipt_body }: SignedReceipt, event_type: LifecycleEvent): Promise<void> {
    const { decision_id, licensee_id, output_hash } = receipt_body;
    const path = `/v1/receipts/${encodeURIComponent(decision_id)}/events`;
    const body = { event_type, output_hash };
    await this.#client.sendRequest("POST", path, { body, licenseeId: licensee_id, isIdempotent: true });
  }

  /**
   * Reports `observation`, a use that needs no license (§1.6). It authorizes nothing.
   * @returns The registry's record.
   * @throws BeforehandError if `observation` is invalid or the request fails.
   */
  async observe(observation: ObservationInput): Promise<JsonObject> {
    const body = parseWithSchema(observation, observationSchema, "the observation", "usage");
    this.#keys.requireOwnSubject(body.subject_id);
    return this.#client.sendRequest("POST", "/v1/observations", { body, isIdempotent: true });
  }

  /**
   * Returns the registry's signed statement about a receipted output, for a C2PA manifest (§1.5).
   * @throws BeforehandError if the request fails, or the assertion does not verify or match the receipt.
   */
  async assertion({ receipt_body }: SignedReceipt): Promise<Assertion> {
    const { decision_id, licensee_id, provider_id, output_hash } = receipt_body;
    const json = await this.#client.sendRequest("POST", "/v1/assertions", {
      body: { decision_id },
      licenseeId: licensee_id,
      isIdempotent: true,
    });
    const response = validateShape(json, assertionSchema, "the assertion");
    const { assertion } = await verifyAssertion(response, await this.#keys.resolveTrust(response.signing_key_id));
    if (
      assertion.decision_id === decision_id &&
      assertion.provider_id === provider_id &&
      assertion.output_hash === output_hash
    )
      return assertion;
    throw new BeforehandError(
      "off-profile",
      `the assertion is about another decision, provider or output: expected decision ${quote(decision_id)}, provider ${quote(provider_id)} and output ${output_hash}`,
    );
  }

  /**
   * Returns a decision's evidence bundle (§1.4), verified except for its time. Archive its `evidence` member.
   * @throws BeforehandError if the request fails or the bundle does not verify.
   */
  async evidence({
    decision_id,
    licensee_id,
  }: Pick<Decision, "decision_id" | "licensee_id">): Promise<VerifiedEvidence> {
    const path = `/v1/audit/evidence/${encodeURIComponent(decision_id)}`;
    const json = await this.#client.sendRequest("GET", path, { licenseeId: licensee_id, isIdempotent: true });
    const response = validateShape(json, evidenceSchema, "the evidence bundle");
    if (response.decision_id !== decision_id)
      throw new BeforehandError(
        "off-profile",
        `the bundle is for another decision: ${quote(response.decision_id)}, expected ${quote(decision_id)}`,
      );
    return verifyEvidence(response, await this.#keys.resolveTrust(response.operator_key_id));
  }

  async #requestDecision(request: ReturnType<typeof toVerifyRequest>): Promise<VerifiedDecision> {
    const { licensee_id, ...body } = request;
    this.#keys.requireOwnSubject(body.subject_id);
    // Not idempotent: an allow may consume one of the license's uses.
    const json = await this.#client.sendRequest("POST", "/v1/verify", { body, licenseeId: licensee_id });
    const response = validateShape(json, decisionSchema, "the decision");
    const trust = await this.#keys.resolveTrust(response.operator_key_id);
    const verified = await verifyDecision(
      response,
      { ...request, provider_id: this.#providerId },
      trust,
      this.#getTime(),
    );

    if (this.#nonces.has(response.nonce))
      throw new BeforehandError("off-profile", `the decision's nonce ${quote(response.nonce)} was already used`);
    this.#nonces.set(response.nonce, true);
    if (response.disposition === undefined)
      throw new BeforehandError(
        "off-profile",
        `the decision has no disposition (decision_id ${quote(response.decision_id)})`,
      );
    return verified;
  }
}

/**
 * Strict, because a misspelled member would silently change the requested use, and an unknown one could leak the
 * prompt.
 */
const providerRequestSchema = v.strictObject({
  ...REQUEST_MEMBERS,
  subject_id: nonEmptyStringSchema,
  intended_use: v.optional(v.strictObject(intendedUseSchema.entries), {}),
  /** Omit it to request personal use only. */
  licensee_id: optionalTextSchema,
  /** Only its SHA-256 is sent. */
  prompt: v.optional(v.string("expected a string")),
});

/** The members of §5.2, with the licensee, and either the prompt or its hash. */
export type ProviderRequest = v.InferInput<typeof providerRequestSchema>;

/** Returns the request to send for `providerRequest`, with the prompt replaced by its hash. */
function toVerifyRequest(providerRequest: ProviderRequest): VerifyRequest & { readonly licensee_id: string } {
  const { prompt, ...request } = parseWithSchema(providerRequest, providerRequestSchema, "the request", "usage");
  if ((prompt === undefined) === (request.prompt_hash === "")) {
    throw new BeforehandError("usage", "exactly one of prompt and prompt_hash is required");
  }
  return prompt === undefined ? request : { ...request, prompt_hash: sha256Hex(prompt) };
}
