import { afterEach, describe, expect, test, vi } from "vitest";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { generateLogKeys, openService, openTempStore } from "../../../test/support/service.ts";
import { createTestSigner, signSealedStatement, signSealedStatements } from "../../../test/support/statements.ts";
import { verifyConsistency, verifyReceipt } from "../../core/scitt/verify-receipt.ts";
import { toHex } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";

const signer = await createTestSigner();
const NOON = Date.UTC(2027, 0, 4, 12);

afterEach(() => vi.useRealTimers());

/** Blocks the next commit before its store write. Resolves to the function that unblocks it. */
function blockNextCommit(store) {
  const append = store.append.bind(store);
  return new Promise((onBlocked) => {
    vi.spyOn(store, "append").mockImplementationOnce(async (...args) => {
      await new Promise((release) => onBlocked(release));
      return append(...args);
    });
  });
}

/** Waits until every promise that is not blocked on the store has settled. */
const flushPromises = () => new Promise(setImmediate);

async function registerAndVerify({ log, trust }, statement) {
  return verifyReceipt((await log.register(statement.bytes)).receipt, statement.entry, trust);
}

describe("commits", () => {
  test("no receipt is returned before the commit is stored, and statements that arrive during it share the next commit", async () => {
    const service = await openService();
    const [first, ...later] = await signSealedStatements(signer, 4);
    const blocked = blockNextCommit(service.store);
    const onResponse = vi.fn((inclusion) => inclusion);
    const pending = [registerAndVerify(service, first).then(onResponse)];
    const release = await blocked;
    for (const statement of [first, ...later]) {
      pending.push(registerAndVerify(service, statement).then(onResponse));
      await flushPromises();
    }
    expect(onResponse).not.toHaveBeenCalled();
    expect(await service.getLogSize()).toBe(1);

    release();
    const positions = (await Promise.all(pending)).map(({ index, size }) => `${index} of ${size}`);
    expect(positions).toEqual(["1 of 2", "1 of 2", "2 of 5", "3 of 5", "4 of 5"]);
  });

  test.each(["lost", "stored anyway"])("a failed commit that was %s returns no receipt", async (outcome) => {
    const onCommit = vi.fn();
    const service = await openService({ onCommit });
    const { log, store, trust } = service;
    const [before, failed, after] = await signSealedStatements(signer, 3);
    const initial = await registerAndVerify(service, before);
    const append = store.append.bind(store);
    vi.spyOn(store, "append").mockImplementationOnce(async (...args) => {
      if (outcome !== "lost") await append(...args);
      throw new BeforehandError("storage", "the disk failed");
    });
    await expect(log.register(failed.bytes)).rejects.toEqual(matchBeforehandError("storage"));
    expect(await service.getLogSize()).toBe(outcome === "lost" ? 2 : 3);

    const retried = await registerAndVerify(service, failed);
    // Rollback detection depends on `onCommit` reporting every head for which a receipt is issued.
    expect(onCommit.mock.calls.map(([{ size }]) => size)).toEqual([1, 2, 3]);
    const last = await registerAndVerify(service, after);
    expect([retried.index, last.index]).toEqual([2, 3]);
    for (const head of [initial, retried]) {
      const { root } = await verifyConsistency(await log.reader.getConsistencyReceipt(head.size), head, trust);
      expect(toHex(root)).toBe(toHex(last.root));
    }
  });

  test("a writer with a stale tip continues from the stored head", async () => {
    const firstNode = await openService();
    const secondNode = await openService({ store: firstNode.store, keys: firstNode.keys });
    const [a, b, c] = await signSealedStatements(signer, 3);
    await registerAndVerify(firstNode, a);
    await registerAndVerify(secondNode, b);
    expect((await registerAndVerify(firstNode, c)).index).toBe(3);
  });
});

describe("duplicates", () => {
  test("return their original receipt, in one request, later, and after a restart", async () => {
    let now = NOON;
    const { log, store, keys, getLogSize } = await openService({ clock: () => now });
    const [statement, other] = await signSealedStatements(signer, 2);
    const outcomes = await log.registerAll([statement.bytes, statement.bytes]);
    now += 60_000;
    outcomes.push((await log.registerAll([other.bytes, statement.bytes]))[1]);
    outcomes.push(await (await openService({ store, keys })).log.register(statement.bytes));
    const [fetched] = await log.reader.getReceipts([1]);
    expect(outcomes.map(({ index, receipt }) => [index, toHex(receipt)])).toEqual(Array(4).fill([1, toHex(fetched)]));
    expect(await getLogSize()).toBe(3);
  });

  test("include the same statement in a longer envelope", async () => {
    const { log } = await openService();
    const { bytes } = await signSealedStatement(signer);
    const padded = Uint8Array.of(0xd8, 18, 0x98, 4, ...bytes.subarray(2));
    expect((await log.register(padded)).index).toBe((await log.register(bytes)).index);
  });
});

describe("time", () => {
  async function openServiceAtNoon() {
    const clock = { now: NOON };
    return { ...(await openService({ clock: () => clock.now })), clock };
  }

  test("is rounded up to the second", async () => {
    const service = await openServiceAtNoon();
    expect((await registerAndVerify(service, await signSealedStatement(signer))).time).toEqual(new Date(NOON));
    service.clock.now += 1;
    expect((await registerAndVerify(service, await signSealedStatement(signer))).time).toEqual(new Date(NOON + 1000));
  });

  test("a small backward clock step delays the commit", async () => {
    const service = await openService();
    const [statement, last] = [await signSealedStatement(signer), (await service.log.reader.getHead()).time];
    vi.useFakeTimers({ now: last - 1500, toFake: ["Date", "setTimeout"] });
    const { log } = await openService({ ...service, clock: () => Date.now() });
    const append = vi.spyOn(service.store, "append");
    const pending = log.register(statement.bytes);
    await flushPromises();
    await vi.advanceTimersByTimeAsync(1499);
    expect(append).not.toHaveBeenCalled();
    await vi.advanceTimersByTimeAsync(1);
    await pending;
    expect(await log.reader.getHead()).toMatchObject({ size: 2, time: last });
  });

  test("a large backward clock step rejects statements until the clock reaches the last commit time", async () => {
    const service = await openServiceAtNoon();
    const statement = await signSealedStatement(signer);
    service.clock.now -= 90_000;
    const error = await registerAndVerify(service, statement).catch((error) => error);
    expect(error).toEqual(matchBeforehandError("unavailable", "confirm the clock"));
    expect([error.retryAfter, await service.getLogSize()]).toEqual([90, 1]);
    service.clock.now = NOON;
    expect((await registerAndVerify(service, statement)).index).toBe(1);
  });

  test("a confirmed clock repeats the last time, and the confirmation covers no later step", async () => {
    const { store, keys, clock } = await openServiceAtNoon();
    clock.now -= 90_000;
    const service = await openService({ store, keys, clock: () => clock.now, confirmClock: true });
    expect((await registerAndVerify(service, await signSealedStatement(signer))).time).toEqual(new Date(NOON));
    clock.now = NOON + 60_000;
    expect((await registerAndVerify(service, await signSealedStatement(signer))).time).toEqual(new Date(clock.now));
    clock.now = NOON;
    await expect(registerAndVerify(service, await signSealedStatement(signer))).rejects.toEqual(
      matchBeforehandError("unavailable"),
    );
  });
});

describe("the queue", () => {
  test.each(["statements", "bytes"])("is bounded in %s, and responds with 503 until it has capacity", async (bound) => {
    const [first, second] = await signSealedStatements(signer, 2);
    const queue = { statements: 100, bytes: 2 ** 20, [bound]: bound === "bytes" ? first.bytes.length : 1 };
    const { log, app, store } = await openService({ queue });
    const postSecond = () =>
      app.request("/entries", { method: "POST", headers: { "content-type": "application/cose" }, body: second.bytes });
    const blocked = blockNextCommit(store);
    const pending = log.register(first.bytes);
    const release = await blocked;
    const { status, headers } = await postSecond();
    expect([status, headers.get("retry-after")]).toEqual([503, "1"]);
    release();
    await pending;
    expect((await postSecond()).status).toBe(201);
  });

  test("draining rejects new statements, and each caller waits for the pending ones", async () => {
    const { log, store, getLogSize } = await openService();
    const [accepted, late] = await signSealedStatements(signer, 2);
    const blocked = blockNextCommit(store);
    const pending = log.register(accepted.bytes);
    const release = await blocked;
    const onDrained = vi.fn();
    for (let i = 0; i < 2; i++) log.drain().then(onDrained);
    await expect(log.register(late.bytes)).rejects.toEqual(matchBeforehandError("unavailable", "shutting down"));
    expect(onDrained).not.toHaveBeenCalled();
    release();
    await pending;
    await flushPromises();
    expect([onDrained.mock.calls.length, await getLogSize()]).toEqual([2, 2]);
  });
});

test("creating a log requires a root key, and reopening it requires its service keys", async () => {
  const [store, keys, otherKeys] = [await openTempStore(), await generateLogKeys(), await generateLogKeys()];
  const keysWithoutRoot = { ...keys, root: undefined };
  await expect(openService({ store, keys: keysWithoutRoot })).rejects.toEqual(
    matchBeforehandError("usage", "root key"),
  );
  const { log } = await openService({ store, keys });
  for (const purpose of ["receipt", "history"]) {
    const mismatchedKeys = { ...keys, [purpose]: otherKeys[purpose] };
    await expect(openService({ store, keys: mismatchedKeys })).rejects.toEqual(
      matchBeforehandError("unavailable", `${purpose} key`),
    );
  }
  expect((await openService({ store, keys: keysWithoutRoot })).log.fingerprint).toBe(log.fingerprint);
});
