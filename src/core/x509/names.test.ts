import { expect, test } from "vitest";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { checkNamePattern, matchesNamePattern } from "./names.ts";

test.each([
  ["https://a.example", ["https://a.example"], ["https://a.example/", "https://a.example.org"]],
  [
    "https://*.example",
    ["https://a.example", "https://a.b.example"],
    ["https://example", "https://.example", "a.example", "https://other.test/.example", "https://aexample"],
  ],
  [
    "https://a.example/t/*",
    ["https://a.example/t/x/y"],
    ["https://a.example/t/", "https://a.example/tx", "https://a.example/t/../u", "https://a.example/t/%2E%2e/u"],
  ],
  ["did:x509:0:sha256:abc::*", ["did:x509:0:sha256:abc::eku:1.2"], ["did:x509:0:sha256:abcd::eku:1.2"]],
])("%s matches only the expected names", (pattern, matchingNames, otherNames) => {
  checkNamePattern(pattern);
  expect([...matchingNames, ...otherNames].filter((iss) => matchesNamePattern(pattern, iss))).toEqual(matchingNames);
});

test.each([
  "",
  "*",
  "/*",
  "https://*",
  "did:*",
  "https://a*",
  "https://*.a/*",
  "https://a b",
  "did:key:z6Mk",
  "did:key::*",
  "urn:ietf:params:oauth:ckt:sha-256:a",
])("%j is not a valid pattern", (pattern) => {
  expect(() => checkNamePattern(pattern)).toThrow(matchBeforehandError("malformed"));
  expect(matchesNamePattern(pattern, pattern.replace("*", "a"))).toBe(false);
});
