import { afterEach, describe, expect, test, vi } from "vitest";
import { postToApp, readProblemDetails, readResponseBytes } from "../../../test/support/http.ts";
import { computeNaiveRoot } from "../../../test/support/naive-tree.ts";
import { openService } from "../../../test/support/service.ts";
import {
  createTestSigner,
  resignWithHeader,
  signSealedStatement,
  signSealedStatements,
} from "../../../test/support/statements.ts";
import { decodeCbor } from "../../core/cose/cbor.ts";
import { decodeCoseKey } from "../../core/cose/key.ts";
import { HEADER } from "../../core/cose/labels.ts";
import { decodeSign1 } from "../../core/cose/sign1.ts";
import { verifyHistory } from "../../core/scitt/history.ts";
import { parseStatement } from "../../core/scitt/statement.ts";
import { verifyConsistency, verifyReceipt } from "../../core/scitt/verify-receipt.ts";
import { verifyStatement } from "../../core/scitt/verify-statement.ts";
import { joinBytes, toBase64Url, toHex } from "../../util/bytes.ts";

const service = await openService();
const { app, client, log, trust } = service;
const getIndexes = ({ entries }) => entries.map(({ inclusion }) => inclusion.index);

async function addEntry(signer, sub) {
  const statement = await signSealedStatement(signer, { sub });
  return { ...statement, ...(await log.register(statement.bytes)) };
}

const addedEntry = await addEntry(await createTestSigner());

afterEach(() => vi.useRealTimers());

test("an entry's statement includes its receipt", async () => {
  const statement = parseStatement(await client.getTransparentStatement(`${addedEntry.index}`));
  expect(toHex(statement.bytes)).toBe(toHex(addedEntry.bytes));
  expect(toHex((await verifyStatement(statement, trust)).receipt)).toBe(toHex(addedEntry.receipt));
});

test("the key routes return the public key that a receipt names", async () => {
  const kid = decodeSign1(addedEntry.receipt, "it").protected.get(HEADER.kid);
  const response = await app.request(`/.well-known/scitt-keys/${toBase64Url(kid)}`);
  expect(response.headers.get("content-type")).toBe("application/cbor");
  const key = decodeCbor(await readResponseBytes(response), "the key");
  expect(decodeCbor(await readResponseBytes(app.request("/.well-known/scitt-keys")), "the keys")).toEqual([key]);
  expect([key.get(2), key.has(-4)]).toEqual([kid, false]);
  const keyOnlyTrust = { services: [{ urls: [], keys: [{ purpose: "receipt", key: decodeCoseKey(key) }] }] };
  expect((await verifyReceipt(addedEntry.receipt, addedEntry.entry, keyOnlyTrust)).index).toBe(addedEntry.index);
});

test("/healthz reports the log and its size", async () => {
  expect(await client.getHealth()).toMatchObject({ fingerprint: log.fingerprint, size: await service.getLogSize() });
});

test.each([
  ["/nowhere", 404, "no route"],
  ["/entries", 404, "no route"],
  ["/entries/99999", 404, "no entry"],
  ["/entries/99999/statement", 404, "no entry"],
  ["/entries/01", 404, "no entry"],
  ["/entries/-1", 404, "no entry"],
  ["/entries/%ff%00", 404, "no entry"],
  [`/entries/${"9".repeat(30)}`, 404, "no entry"],
  ["/.well-known/scitt-keys/AAAA", 404, "kid"],
  ["/history", 400, '"iss" is required'],
  ["/history?iss=a&from=1e3", 400, "non-negative integer"],
  ["/history?iss=a&from=99999", 400, "must both be set"],
  ["/history?iss=a&size=99999", 400, "must both be set"],
  ["/history?iss=a&limit=0", 400, "limit"],
  ["/history?iss=a&limit=1001", 400, "limit"],
  ["/consistency", 400, '"from" is required'],
  ["/consistency?from=0", 400, "0 < from < to"],
  ["/consistency?from=2&to=2", 400, "0 < from < to"],
  ["/consistency?from=1&to=99999", 400, "0 < from < to"],
])("GET %s returns status %d", async (path, status, expectedDetail) => {
  expect(await readProblemDetails(app.request(path))).toMatchObject({
    status,
    detail: expect.stringContaining(expectedDetail),
  });
});

test("an unexpected error is reported to the operator, and not described to the client", async () => {
  const onProblem = vi.fn();
  const failingService = await openService({ onProblem });
  const cause = new Error("a private detail");
  vi.spyOn(failingService.store, "getCommits").mockRejectedValue(cause);
  const { status, detail } = await readProblemDetails(failingService.app.request("/entries/0"));
  expect([status, detail.includes(cause.message)]).toEqual([500, false]);
  expect(onProblem.mock.calls[0][0].cause).toBe(cause);
});

test("consistency receipts are valid between any two sizes, including sizes within a commit", async () => {
  const { log, client, trust } = await openService();
  const statements = await signSealedStatements(await createTestSigner(), 8);
  for (const part of [statements.slice(0, 5), statements.slice(5)]) await log.registerAll(part.map((s) => s.bytes));
  const entries = [parseStatement(await client.getTransparentStatement("0")), ...statements].map(({ entry }) => entry);
  const computeHead = (size) => ({ size, root: computeNaiveRoot(entries.slice(0, size)) });
  for (let to = 2; to <= entries.length; to++) {
    for (let from = 1; from < to; from++) {
      const { size, root } = await verifyConsistency(
        await client.getConsistencyReceipt(from, to),
        computeHead(from),
        trust,
      );
      expect([size, toHex(root)]).toEqual([to, toHex(computeHead(to).root)]);
    }
  }
});

describe("history", () => {
  test("is one subject's, or one issuer's, in log order", async () => {
    const [signer, otherSigner] = [await createTestSigner(), await createTestSigner()];
    const [a, b] = [await addEntry(signer, "a"), await addEntry(signer, "b")];
    await addEntry(otherSigner, "a");
    const repeated = await addEntry(signer, "a");
    const { iss } = a;
    expect(getIndexes(await client.getHistory({ iss, sub: "a" }, trust))).toEqual([a.index, repeated.index]);
    expect(getIndexes(await client.getHistory({ iss }, trust))).toEqual([a.index, b.index, repeated.index]);
    expect(getIndexes(await client.getHistory({ iss, sub: "c" }, trust))).toEqual([]);
  });

  test("distinguishes subjects with special characters", async () => {
    const signer = await createTestSigner();
    const subs = [
      "a b",
      "a+b",
      "a%20b",
      "%",
      "x&from=1#",
      "\0",
      "\ufeff",
      "é",
      "e\u0301",
      "😀",
      "A".repeat(20),
      "A".repeat(21),
    ];
    for (const entry of await Promise.all(subs.map((sub) => addEntry(signer, sub)))) {
      expect(getIndexes(await client.getHistory(entry, trust))).toEqual([entry.index]);
    }
  });

  test("is paged at one size, while the log grows", async () => {
    const signer = await createTestSigner();
    const initialEntries = [];
    for (let i = 0; i < 5; i++) initialEntries.push(await addEntry(signer));
    const [{ iss }, size] = [initialEntries[0], await service.getLogSize()];
    const fetchPage = async (continuation) => {
      const page = await readResponseBytes(
        app.request(`/history?iss=${iss}&limit=2&${new URLSearchParams(continuation)}`),
      );
      await addEntry(signer);
      return page;
    };
    const history = await verifyHistory({ iss }, fetchPage, trust);
    expect(getIndexes(history)).toEqual(initialEntries.map(({ index }) => index));
    expect([history.pages.length, history.asOf.size]).toEqual([3, size]);
  });

  test("of large statements is paged by bytes", async () => {
    const signer = await createTestSigner();
    const statements = await signSealedStatements(signer, 550);
    const padding = [["padding", new Uint8Array(8000)]];
    await log.registerAll(await Promise.all(statements.map(({ bytes }) => resignWithHeader(bytes, signer, padding))));
    const { entries, pages } = await client.getHistory(statements[0], trust);
    expect(entries).toHaveLength(550);
    expect(pages.length).toBeGreaterThan(1);
  });
});

describe("the rate limit", () => {
  async function openRateLimitedService() {
    const service = await openService({ rateLimit: 2, getClientAddress: (c) => c.req.header("x-from") ?? "set-up" });
    vi.useFakeTimers({ toFake: ["Date", "setTimeout", "clearTimeout"] });
    const sendGet = (from, path = "/entries/0") => service.app.request(path, { headers: { "x-from": from } });
    const getStatuses = (...clients) => Promise.all(clients.map(async (from) => (await sendGet(from)).status));
    return { ...service, sendGet, getStatuses };
  }

  test("applies per client and per second, stores no rejected statement, and exempts health checks", async () => {
    const service = await openRateLimitedService();
    expect(await service.getStatuses("a", "a", "a", "b")).toEqual([200, 200, 429, 200]);
    const response = await postToApp(service, addedEntry.bytes, { "x-from": "a" });
    expect(response.headers.get("retry-after")).toBe("1");
    expect(await readProblemDetails(response)).toMatchObject({ status: 429, title: "Too Many Requests" });
    expect([await service.getLogSize(), (await service.sendGet("a", "/healthz")).status]).toEqual([1, 200]);
    vi.advanceTimersByTime(1000);
    expect(await service.getStatuses("a")).toEqual([200]);
  });

  test("counts an IPv6 /64 as one client, and a mapped IPv4 address as itself", async () => {
    const { getStatuses } = await openRateLimitedService();
    const v6 = ["2001:db8::1", "2001:db8::2", "2001:db8::3", "2001:db8:0:1::1"];
    const v4 = ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.1", "::ffff:192.0.2.2"];
    for (const clients of [v6, v4]) expect(await getStatuses(...clients)).toEqual([200, 200, 429, 200]);
  });

  test("charges a batch by its size", async () => {
    const service = await openRateLimitedService();
    const body = joinBytes(Array(30).fill(addedEntry.bytes));
    expect((await postToApp(service, body, { path: "/entries/batch", "x-from": "a" })).status).toBe(200);
    expect(await service.getStatuses("a")).toEqual([429]);
  });
});
