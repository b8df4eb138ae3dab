import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createPostgresDatabase, describePostgres } from "../../../test/support/postgres.ts";
import { createTempDirectory, openService } from "../../../test/support/service.ts";
import { createTestSigner, signSealedStatement, signSealedStatements } from "../../../test/support/statements.ts";
import { createDurableDatabaseFactory } from "../../../test/support/workerd.ts";
import { openPostgres } from "./drivers/postgres/database.ts";
import { openSqlite } from "./drivers/sqlite/database.ts";
import { EntrySearch } from "./entry-search.ts";
import { SqlStore } from "./sql-store.ts";

const RUN_SIZE = 8;
const summarizeResult = ({ entries, complete }) => ({ indexes: entries.map(({ index }) => index), complete });

function defineSearchTests(openDatabase) {
  async function openFixture(onTestFinished) {
    const database = await openDatabase();
    onTestFinished(() => database.close());
    const { log } = await openService({ store: await SqlStore.open(database) });
    const registerStatements = (statements) => log.registerAll(statements.map(({ bytes }) => bytes));
    return { search: new EntrySearch(database, RUN_SIZE), registerStatements, signer: await createTestSigner() };
  }

  test("finds each digest in a run or after the last, and reports an incomplete result while runs are unsorted", async ({
    onTestFinished,
  }) => {
    const { search, registerStatements, signer } = await openFixture(onTestFinished);
    const statements = await signSealedStatements(signer, 4 * RUN_SIZE + 3);
    await registerStatements(statements);
    expect(summarizeResult(await search.findByDigest(statements[0].payload))).toEqual({ indexes: [], complete: false });

    await Promise.all([search.indexDigests(), search.indexDigests()]);
    expect(await search.indexDigests()).toBe(false);
    for (const [i, { payload }] of statements.entries()) {
      expect(summarizeResult(await search.findByDigest(payload))).toEqual({ indexes: [i + 1], complete: true });
    }
    const similarDigest = statements[0].payload.map((byte, i) => (i === 31 ? byte ^ 1 : byte));
    expect(summarizeResult(await search.findByDigest(similarDigest))).toEqual({ indexes: [], complete: true });
  });

  test("finds a subject under each issuer among subjects with the same prefix, and reports an incomplete result if there are too many", async ({
    onTestFinished,
  }) => {
    const { search, registerStatements, signer } = await openFixture(onTestFinished);
    const createStatement = (n, issuerSigner = signer) =>
      signSealedStatement(issuerSigner, { sub: `the-same-beginning-${n}` });
    await registerStatements([await createStatement(1), await createStatement(1, await createTestSigner())]);
    await registerStatements(await signSealedStatements(signer, 1200, { sub: "the-same-beginning-2" }));
    const { indexes, complete } = summarizeResult(await search.findBySubject("the-same-beginning-1"));
    expect([indexes.sort(), complete]).toEqual([[1, 2], true]);
    expect(await search.findBySubject("the-same-beginning")).toEqual({ entries: [], complete: true });

    await registerStatements(await Promise.all(Array.from({ length: 1300 }, (_, n) => createStatement(n + 3))));
    expect(await search.findBySubject("the-same-beginning")).toEqual({ entries: [], complete: false });
  });
}

describe("on SQLite", () => defineSearchTests(() => openSqlite(join(createTempDirectory(), "log.sqlite"))));
describe("in a Durable Object", async () => {
  const createDatabase = await createDurableDatabaseFactory();
  defineSearchTests(() => createDatabase()());
});
describePostgres("on PostgreSQL", () => defineSearchTests(async () => openPostgres(await createPostgresDatabase())));
