import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { matchBeforehandError } from "../../test/support/matchers.ts";
import { encodeProblem } from "../core/scitt/scrapi.ts";
import { BeforehandError } from "../util/errors.ts";
import { Client } from "./client.ts";

const [STATEMENT, RECEIPT] = [Uint8Array.of(1), Uint8Array.of(2)];
const mockResponse =
  (status, headers = {}, body = null) =>
  () =>
    new Response(body, { status, headers });
const mockProblem = (status, text, headers) =>
  mockResponse(status, headers, encodeProblem(new BeforehandError("rejected", text)));

beforeEach(() => {
  vi.useFakeTimers({ now: Date.UTC(2027, 0, 4), toFake: ["Date", "setTimeout"] });
});
afterEach(() => vi.useRealTimers());

/** Registers with a mock that returns `responses` in order, the last one repeatedly. Records the time of each request. */
async function registerWithMock(responses, options = {}) {
  const [start, requests] = [Date.now(), []];
  const fetch = (url, { method = "GET", redirect }) => {
    expect(redirect).toBe("manual");
    requests.push(`${(Date.now() - start) / 1000} ${method} ${url.replace("https://log.example", "")}`);
    return responses[Math.min(requests.length, responses.length) - 1]();
  };
  let outcome = null;
  const recordOutcome = (value) => {
    outcome = value;
  };
  new Client("https://log.example", { fetch, ...options }).register(STATEMENT).then(recordOutcome, recordOutcome);
  while (!outcome) {
    await new Promise(setImmediate);
    await vi.advanceTimersToNextTimerAsync();
  }
  return { outcome, requests };
}

test.each([
  [202, 204],
  [303, 302],
])("polls after a %d response and while the status is %d, honoring Retry-After", async (accepted, pending) => {
  const responses = [
    mockResponse(accepted, { location: "/entries/7", "retry-after": "2" }),
    mockResponse(pending, { "retry-after": "3" }),
    mockResponse(200, {}, RECEIPT),
  ];
  expect(await registerWithMock(responses)).toEqual({
    outcome: RECEIPT,
    requests: ["0 POST /entries", "2 GET /entries/7", "5 GET /entries/7"],
  });
});

test("retries after Retry-After, in seconds or as a date, and reports the reason", async () => {
  const onWait = vi.fn();
  const date = new Date(Date.now() + 10_000).toUTCString();
  const responses = [
    mockProblem(429, "slow", { "retry-after": "4" }),
    mockProblem(503, "full", { "retry-after": date }),
    mockResponse(201, {}, RECEIPT),
  ];
  expect(await registerWithMock(responses, { onWait })).toEqual({
    outcome: RECEIPT,
    requests: ["0 POST /entries", "4 POST /entries", "10 POST /entries"],
  });
  expect(onWait.mock.calls).toEqual([
    [4, expect.stringContaining("slow")],
    [6, expect.stringContaining("full")],
  ]);
});

test.each([
  [429, matchBeforehandError("rate-limited")],
  [202, matchBeforehandError("unavailable", "still pending")],
])("times out on an endless %d", async (status, expected) => {
  const { outcome, requests } = await registerWithMock(
    [mockResponse(status, { location: "/entries/7", "retry-after": "2" })],
    {
      retryTimeoutMs: 5000,
    },
  );
  expect([outcome, requests.length]).toEqual([expected, 3]);
});

const createEndlessResponse = () =>
  new Response(new ReadableStream({ pull: (stream) => stream.enqueue(new Uint8Array(2 ** 20)) }));

test.each([
  [
    "an error response, made safe to print",
    mockProblem(400, "no\u001b[2J"),
    matchBeforehandError("rejected", "no\\u{1b}[2J"),
  ],
  ["a body that is not problem details", mockResponse(502, {}, "<html>"), matchBeforehandError("unavailable", "502")],
  ["a 503 without Retry-After", mockProblem(503, "down"), matchBeforehandError("unavailable", "down")],
  [
    "a Retry-After beyond the retry timeout",
    mockProblem(503, "clock", { "retry-after": "86400" }),
    matchBeforehandError("unavailable", "clock"),
  ],
  [
    "a receipt on another host",
    mockResponse(202, { location: "https://other.example/7" }),
    matchBeforehandError("unavailable", "another host"),
  ],
  ["a 202 without Location", mockResponse(202), matchBeforehandError("unavailable", "no Location")],
  ["a redirect", mockResponse(307, { location: "/moved" }), matchBeforehandError("unavailable", "/moved")],
  ["an endless response", createEndlessResponse, matchBeforehandError("unavailable", "response exceeds")],
  [
    "a connection failure",
    () => Promise.reject(new TypeError("failed", { cause: new Error("refused") })),
    matchBeforehandError("unavailable", "refused"),
  ],
])("fails without a retry on %s", async (_, respond, outcome) => {
  expect(await registerWithMock([respond])).toEqual({ outcome, requests: ["0 POST /entries"] });
});

test("rejects a batch response that has too few outcomes", async () => {
  const client = new Client("https://log.example", { fetch: mockResponse(200, {}, RECEIPT) });
  await expect(client.registerBatch([STATEMENT, STATEMENT])).rejects.toEqual(
    matchBeforehandError("unavailable", "1 outcomes for 2"),
  );
});

test.each([
  ["HTTPS://Log.Example:443/scitt//", "https://log.example/scitt"],
  ["https://log.example/?", "https://log.example"],
  ["https://log.example/#", "https://log.example"],
  ["http://[::1]:8080/", "http://[::1]:8080"],
])("normalizes %s to %s", (text, url) => expect(new Client(text).url).toBe(url));

test.each([
  ["http://log.example", "https"],
  ["http://127.0.0.1.example", "https"],
  ["log.example", "not a valid service URL"],
  ["https://log.example?a=b", "not a valid service URL"],
  ["https://me:secret@log.example", "a URL with a password"],
])("rejects the URL %s", (text, expectedMessage) =>
  expect(() => new Client(text)).toThrow(matchBeforehandError("usage", expectedMessage)),
);
