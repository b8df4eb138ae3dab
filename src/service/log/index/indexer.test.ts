import { expect, test } from "vitest";
import { computeNaiveIndexRoot } from "../../../../test/support/naive-index.ts";
import { openService } from "../../../../test/support/service.ts";
import { createTestSigner, signSealedStatement } from "../../../../test/support/statements.ts";
import { parseStatement } from "../../../core/scitt/statement.ts";
import { toHex } from "../../../util/bytes.ts";

const signer = await createTestSigner();
let subjectCounter = 0;
const addEntries = async ({ log }, length = 1) =>
  log.registerAll(
    await Promise.all(
      Array.from({ length }, async () => (await signSealedStatement(signer, { sub: `${subjectCounter++}` })).bytes),
    ),
  );

async function expectIndexValid({ store, log }) {
  while (await log.indexer.step());
  const { size, root } = await store.index.getLatestEpoch(true);
  const stored = await store.getStatements([...Array(size).keys()]);
  expect(toHex(root)).toBe(toHex(computeNaiveIndexRoot(stored.map(({ statement }) => parseStatement(statement)))));
  expect(await log.indexer.getLag()).toBe(0);
}

test.for(["saveEpoch", "markRegistered"])(
  "recovers after %s fails, whether or not the write was stored",
  async (method) => {
    for (const isSaved of [false, true]) {
      const service = await openService();
      const { index } = service.store;
      await addEntries(service, 50);
      const originalMethod = index[method].bind(index);
      index[method] = async (...args) => {
        index[method] = originalMethod;
        if (isSaved) await originalMethod(...args);
        throw new Error("the disk failed");
      };
      await expect(service.log.indexer.step()).rejects.toThrow("the disk failed");
      await expectIndexValid(service);
      expect(await service.getLogSize()).toBe(52);
    }
  },
);

test("superseded pages are retained for a grace period, then deleted", async () => {
  let now = Date.now();
  const service = await openService({ clock: () => now });
  const { index } = service.store;
  await addEntries(service, 100);
  await service.log.indexer.step();
  const { top } = await index.getLatestEpoch(true);
  const isRetained = [];
  for (let i = 0; i < 3; i++) {
    await addEntries(service, 10);
    await expectIndexValid(service);
    isRetained.push((await index.readPages([top]))[0] !== undefined);
    now += 6000;
  }
  expect(isRetained).toEqual([true, true, false]);
  expect((await service.client.getHistory({ iss: "nobody" }, service.trust)).entries).toEqual([]);
});
