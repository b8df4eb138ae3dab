import * as fc from "fast-check";
import { expect, test } from "vitest";
import { createMutationArbitrary, matchBeforehandError } from "../../../test/support/matchers.ts";
import { openService } from "../../../test/support/service.ts";
import { createTestSigner, signSealedStatement, signSealedStatements } from "../../../test/support/statements.ts";
import { BeforehandError, toBeforehandError } from "../../util/errors.ts";
import { signDatedHead, verifyDatedHead } from "./head.ts";
import { checkHistoryIncludes, verifyHistory } from "./history.ts";
import { encodeHistoryPage, readHistoryPage } from "./history-page.ts";
import { encodeEpochContent, readEpoch } from "./index/epoch.ts";
import { parseReceipt } from "./receipt.ts";
import { signServiceStatement } from "./service-statement.ts";
import { parseStatement } from "./statement.ts";

const signer = await createTestSigner();
const statements = [...(await signSealedStatements(signer, 6)), await signSealedStatement(signer, { sub: "another" })];
const scope = { iss: statements[0].iss, sub: statements[0].sub };

async function openPopulatedService(options) {
  const service = await openService(options);
  await service.log.registerAll(statements.map(({ bytes }) => bytes));
  return service;
}

const [honestService, otherService] = [await openPopulatedService(), await openPopulatedService()];
const combinedTrust = { services: [...honestService.trust.services, ...otherService.trust.services] };

const fetchHistory = ({ log }, query = scope, limit = 2) =>
  verifyHistory(query, (cursor) => log.histories.getPage({ ...query, ...cursor, limit }), combinedTrust);

async function getIndexes(pages, trust = combinedTrust, query = scope) {
  const remainingPages = [...pages];
  return (await verifyHistory(query, async () => remainingPages.shift(), trust)).entries.map(
    ({ inclusion }) => inclusion.index,
  );
}

const { pages } = await fetchHistory(honestService);

test("a history that was forwarded unmodified verifies, under its own service and scope only", async () => {
  expect([pages.length, await getIndexes(pages)]).toEqual([3, [1, 2, 3, 4, 5, 6]]);
  await expect(getIndexes(pages, otherService.trust)).rejects.toEqual(matchBeforehandError("untrusted"));
  for (const query of [{ iss: scope.iss }, { ...scope, sub: "another" }, { ...scope, sub: "absent" }]) {
    await expect(getIndexes(pages, combinedTrust, query)).rejects.toEqual(matchBeforehandError("bad-proof"));
  }
});

test("an issuer's history contains all its subjects, and an absence is proved", async () => {
  expect((await fetchHistory(honestService, { iss: scope.iss })).entries).toHaveLength(7);
  expect(await fetchHistory(honestService, { ...scope, sub: "absent" })).toMatchObject({ entries: [], complete: true });
});

test.for([[[]], [[0]], [[0, 1]], [[0, 2]], [[1, 2]], [[0, 2, 1]], [[0, 1, 1, 2]]])(
  "rejects pages %j of three",
  async ([order]) => {
    await expect(getIndexes(order.map((i) => pages[i]))).rejects.toEqual(matchBeforehandError("bad-proof"));
  },
);

test("rejects another service's page, epoch or head", async () => {
  const otherResult = (await fetchHistory(otherService)).pages;
  await expect(getIndexes(pages.with(1, otherResult[1]))).rejects.toEqual(matchBeforehandError("untrusted"));
  const [own, foreign] = [pages[0], otherResult[0]].map(readHistoryPage);
  for (const part of ["epoch", "head"]) {
    const mixed = encodeHistoryPage({ ...own, proof: { ...own.proof, [part]: foreign.proof[part] } });
    await expect(getIndexes(pages.with(0, mixed))).rejects.toEqual(matchBeforehandError("untrusted"));
  }
});

test("rejects an epoch that anyone but the service registered", async () => {
  const page = readHistoryPage(pages[0]);
  const content = encodeEpochContent(readEpoch(parseStatement(page.proof.epoch)));
  await expect(honestService.log.register((await signServiceStatement(content, signer)).bytes)).rejects.toEqual(
    matchBeforehandError("rejected", "only the service"),
  );
  const forgedPage = encodeHistoryPage({ ...page, proof: { ...page.proof, epoch: page.entries[0] } });
  await expect(getIndexes(pages.with(0, forgedPage))).rejects.toEqual(
    matchBeforehandError("bad-proof", "is not the service's"),
  );
});

test("an old epoch with a new head is rejected, unless the log has been idle since", async () => {
  let now = Date.now();
  const service = await openPopulatedService({ clock: () => now });
  const fetchEditedHistory = (edit = (page) => page) =>
    verifyHistory(
      scope,
      async () => encodeHistoryPage(await edit(readHistoryPage(await service.log.histories.getPage(scope)))),
      service.trust,
    );
  const oldPage = readHistoryPage((await fetchEditedHistory()).pages[0]);
  now += 3_600_000;
  const size = await service.getLogSize();
  expect((await fetchEditedHistory()).asOf).toEqual({ size: size - 1, time: new Date(now - (now % 1000)) });
  expect(await service.getLogSize()).toBe(size);

  const late = await signSealedStatement(signer);
  await service.log.register(late.bytes);
  const fresh = await fetchEditedHistory();
  expect(fresh.entries).toHaveLength(7);

  const getConsistencyPath = async (from) =>
    parseReceipt(await service.client.getConsistencyReceipt(from)).consistency[0].path;
  const omitLateEntry = async ({ proof: { head } }) => ({
    ...oldPage,
    proof: {
      ...oldPage.proof,
      head,
      fromEpoch: await getConsistencyPath(size),
      fromLast: await getConsistencyPath(size - 1),
    },
  });
  await expect(fetchEditedHistory(omitLateEntry)).rejects.toEqual(
    matchBeforehandError("bad-proof", "could omit entries"),
  );

  // An old head with a new timestamp verifies, since the service signed it. A later receipt refutes it.
  const { head } = await verifyHistory(scope, async () => encodeHistoryPage(oldPage), service.trust);
  const redated = await signDatedHead({ ...head, time: new Date(now) }, { name: "x", signer: service.keys.history });
  const redatedHistory = await fetchEditedHistory(() => ({ ...oldPage, proof: { ...oldPage.proof, head: redated } }));
  expect(() => checkHistoryIncludes(redatedHistory, fresh.entries)).toThrow(
    matchBeforehandError("bad-proof", "use a newer bundle"),
  );
  expect(() => checkHistoryIncludes({ ...redatedHistory, current: true }, fresh.entries)).toThrow(
    matchBeforehandError("bad-proof", "omits entry"),
  );
});

test("a receipt from another branch of the log is rejected", async () => {
  const fork = await openService({ keys: honestService.keys });
  await fork.log.registerAll(
    [...statements.slice(0, 6), await signSealedStatement(signer, { sub: "x" })].map(({ bytes }) => bytes),
  );
  const [honestResult, otherResult] = [await fetchHistory(honestService), await fetchHistory(fork)];
  expect(() => checkHistoryIncludes(honestResult, otherResult.entries)).toThrow(
    matchBeforehandError("bad-proof", "another tree"),
  );
  await expect(getIndexes(honestResult.pages.with(2, otherResult.pages[2]))).rejects.toEqual(
    matchBeforehandError("bad-proof", "does not extend"),
  );
});

test("a corrupted page is rejected, or yields the same entries", async () => {
  await fc.assert(
    fc.asyncProperty(createMutationArbitrary(pages[0]), async (mutant) => {
      const outcome = await getIndexes(pages.with(0, mutant)).catch(toBeforehandError);
      if (!(outcome instanceof BeforehandError)) expect(outcome).toEqual([1, 2, 3, 4, 5, 6]);
    }),
  );
});

test("a head is dated by the second in which its size was read", async () => {
  const clockValues = [];
  const { log, trust } = await openService({ clock: () => clockValues.shift() ?? Date.now() });
  clockValues.push(10_999, 11_000, 11_001, 11_002);
  expect((await verifyDatedHead(await log.histories.getSignedHead(), trust)).time).toEqual(new Date(11_000));
});
