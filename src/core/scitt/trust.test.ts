import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import { createTestSigner } from "../../../test/support/statements.ts";
import { encodeUtf8 } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { addTrustedService, encodeTrust, NO_TRUST, parseFingerprint, parseTrust } from "./trust.ts";

const keys = [{ purpose: "receipt", key: (await createTestSigner("P-256")).publicKey }];
const service = { fingerprint: "ab".repeat(32), urls: ["https://a.example"], keys };
const trust = addTrustedService(NO_TRUST, service);

test("a trust file round-trips", () => expect(parseTrust(encodeTrust(trust))).toEqual(trust));

test("a newer trust file is rejected", () => {
  expect(() => parseTrust(encodeUtf8('{"version": 99, "services": []}'))).toThrow(
    matchBeforehandError("usage", "newer"),
  );
});

test("a corrupted trust file is a usage error, never an evidence error", async () => {
  const property = fc.property(createMutationArbitrary(encodeTrust(trust)), (bytes) => {
    try {
      return Array.isArray(parseTrust(bytes).services);
    } catch (error) {
      return error instanceof BeforehandError && error.code === "usage";
    }
  });
  await fc.assert(property, { numRuns: 1000 });
});

test("adding a URL keeps a service's keys, and a URL is pinned to one service", () => {
  const moved = addTrustedService(trust, { ...service, urls: ["https://b.example"], keys: [] });
  const successor = { ...service, fingerprint: "cd".repeat(32) };
  expect(addTrustedService(moved, successor).services).toEqual([
    { ...service, urls: ["https://b.example"] },
    successor,
  ]);
});

test("a fingerprint may contain separators and uppercase digits, but must not be truncated", () => {
  expect(parseFingerprint(` ${"AB:".repeat(31)}AB\n`)).toBe(service.fingerprint);
  expect(() => parseFingerprint("abab")).toThrow(matchBeforehandError("usage", "64 hex digits"));
});
