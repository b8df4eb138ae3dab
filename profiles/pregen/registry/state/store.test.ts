import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { openSqlite } from "../../../../src/service/store/drivers/sqlite/database.ts";
import { migrate } from "../../../../src/service/store/migrations.ts";
import { createTempDirectory } from "../../../../test/support/service.ts";
import { RegistryStore } from "./store.ts";

test("a subject's events are paged in order, across partitions and past the last anchor", async () => {
  const database = await openSqlite(join(createTempDirectory(), "log.sqlite"));
  onTestFinished(() => database.close());
  await migrate(database);
  const store = await RegistryStore.open(database);
  const events = Array.from({ length: 40_000 }, (_, i) => ({
    hash: "",
    json: "{}",
    hashes: new Uint8Array(),
    subjectId: `s${i % 1000}`,
  }));
  await store.append({ size: events.length, revision: 0, timeMs: 0 }, events, []);
  await store.saveAnchor({ size: 20_000, logIndex: 1 }, 0);
  await store.saveAnchor({ size: 35_000, logIndex: 2 }, 10_000);

  const listedIndexes = [];
  for (
    let page = await store.listSubjectEvents("s7", 0, 6);
    page.length > 0;
    page = await store.listSubjectEvents("s7", listedIndexes.at(-1) + 1, 6)
  ) {
    listedIndexes.push(...page.map(({ index }) => index));
  }
  expect(listedIndexes).toEqual(Array.from({ length: 40 }, (_, i) => 1000 * i + 7));
});
