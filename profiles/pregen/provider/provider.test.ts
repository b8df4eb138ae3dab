import * as v from "valibot";
import { describe, expect, test, vi } from "vitest";
import { generateKey, importSigner } from "../../../src/core/crypto/signature.ts";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import {
  createDecision,
  createEvidenceBundle,
  DENIAL,
  directory,
  directoryTrust,
  NOW,
  operator,
  origin,
  pinnedTrust,
  SENT,
  untrustedKey,
} from "../fixtures.ts";
import { signAssertion } from "../format/assertion.ts";
import { createReceiptBody, hashReceipt, receiptRequestSchema } from "../format/receipt.ts";
import {
  formatSubjectCode,
  NotAllowed,
  Provider,
  ReceiptNotFiled,
  sha256Hex,
  toSigningKey,
  verifyProviderReceipt,
} from "../index.ts";

const { provider_id: _provider, prompt_hash: _hash, ...requestMembers } = SENT;
const REQUEST = { ...requestMembers, prompt: "a portrait" };
const CACHEABLE = { cache_scope: "exact_request", max_cache_age_seconds: 60 };
const generateImage = () => ({ output: "pixels", applied: { watermark: true } });

const createVerifyRoute = (changes, key) => ({
  "/v1/verify": async ({ license_id: _hint, ...body }) =>
    Response.json(await createDecision({ ...body, ...changes }, key)),
});
const hashReceiptRequest = (body) => hashReceipt(createReceiptBody(v.parse(receiptRequestSchema, body), SENT));

/** Returns a provider and a mock registry, whose correct handlers `routes` overrides. */
function setUpProvider(routes = {}, options = pinnedTrust) {
  const registry = {
    ...createVerifyRoute(),
    "/keys": () => Response.json(directoryTrust.keySet),
    "/v1/receipts": (body) => Response.json({ status: "recorded", receipt_hash: hashReceiptRequest(body) }),
    ...routes,
  };
  const [calls, clock] = [[], { now: 1000 * NOW }];
  const fetch = (url, init) => {
    const call = { ...init, path: new URL(url).pathname, body: init.body && JSON.parse(init.body) };
    calls.push(call);
    return registry[call.path](call.body, init);
  };
  const clientOptions = { url: "https://test.example", providerId: "studio", token: "secret", fetch };
  return { provider: new Provider({ ...clientOptions, clock: () => clock.now, ...options }), registry, calls, clock };
}

test("§5.1, §5.2: the provider authenticates, and never sends the prompt", async () => {
  const { provider, calls } = setUpProvider();
  expect((await provider.generate(REQUEST, generateImage)).output).toBe("pixels");
  expect(calls[0]).toMatchObject({
    redirect: "manual",
    headers: { authorization: "Bearer secret", "x-provider-id": "studio", "x-licensee-id": "acme" },
    body: { prompt_hash: SENT.prompt_hash },
  });
  for (const invalidRequest of [
    { promt: "a portrait" },
    { intended_use: { category: "x" } },
    { prompt: undefined },
    { prompt: undefined, prompt_hash: "a portrait" },
    { prompt_hash: SENT.prompt_hash },
    { licensee_id: "a\nb" },
  ]) {
    await expect(provider.ask({ ...REQUEST, ...invalidRequest })).rejects.toEqual(matchBeforehandError("usage"));
  }
  expect(JSON.stringify(calls)).not.toContain("portrait");
});

test("V-1: the provider requires out-of-band keys and HTTPS", () => {
  for (const options of [
    {},
    { directory, url: "https://other.example" },
    { ...pinnedTrust, url: "http://test.example" },
  ]) {
    expect(() => setUpProvider({}, options)).toThrow(matchBeforehandError("usage"));
  }
});

test("V-11: with a directory, the provider queries only its own registry's subjects", async () => {
  const { provider, calls } = setUpProvider({}, { directory });
  await expect(provider.ask({ ...REQUEST, subject_id: formatSubjectCode("", 1) })).rejects.toThrow("origin.example");
  expect(calls).toEqual([]);
  expect((await provider.ask(REQUEST)).disposition).toBe("allow");
});

describe("P-5: nothing is generated", () => {
  const createRoutes = (handler) => ({ "/v1/verify": handler });
  const personalUse = { intended_use: { use_case: "personal" } };

  test.each([
    ["deny", DENIAL, {}],
    ["review", { ...DENIAL, disposition: "review", reason: "PG_HELD_FOR_REVIEW" }, {}],
    ["not_blocked", { ...DENIAL, disposition: "not_blocked", reason: "PG_STD_TRACKING_ONLY" }, personalUse],
  ])("on %s", async (disposition, changes, requestChanges) => {
    const generator = vi.fn(generateImage);
    const error = await setUpProvider(createVerifyRoute(changes))
      .provider.generate({ ...REQUEST, ...requestChanges }, generator)
      .catch((thrown) => thrown);
    expect(error).toBeInstanceOf(NotAllowed);
    expect(error).toMatchObject({ disposition, hard: false });
    expect(generator).not.toHaveBeenCalled();
  });

  test.each([
    ["an untrusted key", createVerifyRoute({}, untrustedKey), "untrusted"],
    [
      "another registry's key",
      createVerifyRoute({ license_id: null, reason: "PG_ORG_INTERNAL_USE" }, origin),
      "untrusted",
    ],
    [
      "an edited decision",
      createRoutes(async (body) => Response.json({ ...(await createDecision(body)), obligations: {} })),
      "bad-signature",
    ],
    ["another prompt's allow", createVerifyRoute({ prompt_hash: sha256Hex("other") }), "off-profile"],
    ["another licensee's allow", createVerifyRoute({ licensee_id: "other" }), "off-profile"],
    ["a replayed allow", createVerifyRoute({ generation_id: "earlier" }), "off-profile"],
    ["an expired allow", createVerifyRoute({ issued_at: NOW - 300, expires_at: NOW }), "off-profile"],
    ["no disposition", createVerifyRoute({ disposition: undefined }), "off-profile"],
    ["an unsigned allow", createRoutes(() => Response.json({ allowed: true })), "malformed"],
    ["an HTML response", createRoutes(() => new Response("<html>")), "malformed"],
    ["a redirect", createRoutes(() => Response.redirect("https://other.example", 307)), "rejected"],
    ["a rate limit", createRoutes(() => new Response("", { status: 429 })), "rate-limited"],
    ["an outage", createRoutes(() => new Response("", { status: 503 })), "unavailable"],
    ["an oversized response", createRoutes(() => new Response(" ".repeat(5_000_000))), "unavailable"],
    [
      "a timeout",
      createRoutes((_, { signal }) => new Promise((_, reject) => signal.addEventListener("abort", reject))),
      "unavailable",
    ],
  ])("on %s", async (_, routes, code) => {
    for (const trust of [pinnedTrust, { directory }]) {
      const [{ provider, calls }, generator] = [
        setUpProvider(routes, { ...trust, timeoutMs: 20 }),
        vi.fn(generateImage),
      ];
      await expect(provider.generate(REQUEST, generator)).rejects.toEqual(matchBeforehandError(code));
      expect(generator).not.toHaveBeenCalled();
      expect(calls.filter(({ path }) => path !== "/keys")).toHaveLength(1);
    }
  });
});

test("P-6: an unknown reason is a hard refusal, whatever disposition the decision states", async () => {
  for (const changes of [DENIAL, {}]) {
    const { provider } = setUpProvider(createVerifyRoute({ ...changes, reason: "PG_NEW" }));
    await expect(provider.generate(REQUEST, generateImage)).rejects.toMatchObject({ disposition: "deny", hard: true });
  }
});

describe("P-7: a decision is reused", () => {
  test.each([
    ["within max_cache_age_seconds", CACHEABLE, 59, {}, 1],
    ["not after max_cache_age_seconds", CACHEABLE, 60, {}, 2],
    ["not when the clock has moved backward", CACHEABLE, -1, {}, 2],
    ["not for another request", CACHEABLE, 0, { model: "m2" }, 2],
    ["not if cache_scope is not_cacheable", { ...CACHEABLE, cache_scope: "not_cacheable" }, 0, {}, 2],
    ["not without max_cache_age_seconds", { cache_scope: "exact_request" }, 0, {}, 2],
    ["not if it is a refusal", { ...CACHEABLE, ...DENIAL }, 0, {}, 2],
  ])("%s", async (_, changes, elapsedSeconds, requestChanges, expectedRequestCount) => {
    const { provider, calls, clock } = setUpProvider(createVerifyRoute(changes));
    await provider.ask(REQUEST);
    clock.now += 1000 * elapsedSeconds;
    await provider.ask({ ...REQUEST, ...requestChanges });
    expect(calls).toHaveLength(expectedRequestCount);
  });

  test("not after it expires, and not if its nonce is replayed", async () => {
    const { provider, clock } = setUpProvider(createVerifyRoute({ ...CACHEABLE, expires_at: NOW + 5, nonce: "same" }));
    await provider.ask(REQUEST);
    await expect(provider.ask({ ...REQUEST, model: "m2" })).rejects.toThrow("nonce");
    clock.now += 5000;
    await expect(provider.ask(REQUEST)).rejects.toThrow("expired");
  });
});

describe("P-8: an output is released", () => {
  test("with its obligations reported in a signed receipt", async () => {
    const signer = await importSigner(await generateKey());
    const { provider, calls } = setUpProvider({}, { ...pinnedTrust, signer });
    const { receipt } = await provider.generate(REQUEST, generateImage);
    await verifyProviderReceipt(receipt, toSigningKey(signer).hex);
    expect(calls[1].body).toMatchObject({
      v: "pg.receipt.v3",
      output_hash: sha256Hex("pixels"),
      obligations_applied: { watermark: true },
      watermark_embedded: true,
      provider_signature: receipt.provider_signature,
    });
  });

  test.each([undefined, { watermark: false }, { disclosure: true }])("not with only %j applied", async (applied) => {
    const generator = (obligations) => {
      delete obligations.watermark;
      return { output: "pixels", applied };
    };
    await expect(setUpProvider().provider.generate(REQUEST, generator)).rejects.toEqual(
      matchBeforehandError("rejected", "watermark"),
    );
  });

  test("only once the registry has recorded that receipt's hash", async () => {
    const createConflictResponse = (receipt_hash) => Response.json({ detail: { receipt_hash } }, { status: 409 });
    for (const handler of [
      () => createConflictResponse("other"),
      () => Response.json({ receipt_hash: "other" }),
      () => new Response("", { status: 500 }),
    ]) {
      const { provider, registry } = setUpProvider({ "/v1/receipts": handler });
      const error = await provider.generate(REQUEST, generateImage).catch((thrown) => thrown);
      expect(error).toBeInstanceOf(ReceiptNotFiled);
      registry["/v1/receipts"] = (body) => createConflictResponse(hashReceiptRequest(body));
      await expect(provider.file(error.receipt)).resolves.toBeUndefined();
    }
  });
});

test("the provider records lifecycle events and observations, and fetches evidence", async () => {
  const respondRecorded = () => Response.json({ status: "recorded" });
  const respondWithBundle = async () => Response.json(await createEvidenceBundle());
  const { provider, calls } = setUpProvider({
    "/v1/receipts/dec_1/events": respondRecorded,
    "/v1/observations": respondRecorded,
    "/v1/audit/evidence/dec_1": respondWithBundle,
    "/v1/audit/evidence/dec_2": respondWithBundle,
  });
  const { receipt, decision } = await provider.generate(REQUEST, generateImage);
  const output_hash = sha256Hex("pixels");
  await provider.recordEvent(receipt, "output_published");
  expect(calls.at(-1).body).toEqual({ event_type: "output_published", output_hash });

  const observation = {
    event_id: "e",
    output_id: "o",
    subject_id: "ada",
    event_type: "output.created",
    output_hash,
    occurred_at: "2027-01-01T00:00:00Z",
  };
  await provider.observe(observation);
  expect(calls.at(-1).body).toEqual({
    ...observation,
    schema_version: "pg.observation.v1",
    declared_purpose: "unknown",
  });

  expect((await provider.evidence(decision)).restsOnLicense).toBe(true);
  await expect(provider.evidence({ ...decision, decision_id: "dec_2" })).rejects.toThrow("another decision");
});

test("the provider accepts an assertion only about its own output", async () => {
  const body = {
    schema_version: "pg.assertion.v1",
    assertion_id: "a",
    decision_id: "dec_1",
    subject_id: "ada",
    license_id: null,
    provider_id: "studio",
    model_id: "m1",
    decision: "allow",
    purpose: "",
    rules_snapshot_hash: "",
    output_hash: sha256Hex("pixels"),
    issued_at: "2027-01-01T00:00:00+00:00",
  };
  const { provider } = setUpProvider({
    "/v1/assertions": async () => Response.json(await signAssertion(body, operator)),
  });
  expect(await provider.assertion((await provider.generate(REQUEST, generateImage)).receipt)).toMatchObject(body);
  const otherResult = await provider.generate(REQUEST, () => ({ ...generateImage(), output: "other pixels" }));
  await expect(provider.assertion(otherResult.receipt)).rejects.toEqual(matchBeforehandError("off-profile"));
});
