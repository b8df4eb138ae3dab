import { hash } from "node:crypto";
import { expect, test } from "vitest";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { getCertificateChain } from "./x5chain.ts";

const [leaf, ca] = [Uint8Array.of(1), Uint8Array.of(2)];
const createThumbprint = (der, id = -16, name = "sha256") => [id, hash(name, der, "buffer")];
const createHeader = (members) => new Map(Object.entries(members).map(([label, value]) => [Number(label), value]));
const readChain = (signed, unsigned = {}) =>
  getCertificateChain({ protected: createHeader(signed), unprotected: createHeader(unsigned) });

test("a chain is used only if the signature covers it or its leaf", () => {
  expect(readChain({ 33: leaf })).toEqual([leaf]);
  expect(readChain({ 33: [leaf, ca], 34: createThumbprint(leaf, -43, "sha384") })).toEqual([leaf, ca]);
  expect(readChain({ 34: createThumbprint(leaf, -44, "sha512") }, { 33: [leaf, ca] })).toEqual([leaf, ca]);
  expect(readChain({}, { 33: [leaf, ca], 34: createThumbprint(leaf) })).toBeUndefined();
});

test.each([
  ["bad-key", "no x5chain", { 34: createThumbprint(leaf) }],
  ["bad-key", "not the digest", { 34: createThumbprint(ca), 33: [leaf, ca] }],
  ["bad-key", "not the digest", { 34: createThumbprint(ca) }, { 33: [leaf, ca] }],
  ["bad-key", "hash -14", { 34: createThumbprint(leaf, -14, "sha1"), 33: leaf }],
  ["malformed", "x5t must be", { 34: leaf, 33: leaf }],
  ["malformed", "byte string", { 33: [leaf, "ca"] }],
  ["malformed", "1 to 8", { 33: [] }],
  ["malformed", "1 to 8", { 33: Array(9).fill(leaf) }],
  ["malformed", "64 KiB", { 33: [leaf, new Uint8Array(65_536)] }],
])("%s: %s", (code, expectedMessage, ...headers) =>
  expect(() => readChain(...headers)).toThrow(matchBeforehandError(code, expectedMessage)),
);
