import { cpSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { describe, expect, test, vi } from "vitest";
import { auditDatabase } from "../../src/apps/server/audit.ts";
import { Client } from "../../src/client/client.ts";
import { DIGEST_RUN_SIZE } from "../../src/service/store/entry-search.ts";
import { setSigningBlock } from "../../src/service/store/signing-block.ts";
import { TokenStore } from "../../src/service/store/tokens.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { withDatabase } from "../support/database.ts";
import { spawnRegistry } from "../support/registry.ts";
import { createTempDirectory, spawnService } from "../support/service.ts";
import { createTestSigner, flipBit, signSealedStatements } from "../support/statements.ts";
import { startLoopbackWitness } from "../support/witness.ts";

// Tables and columns are read from the store's schema, so any that is added later must be audited too.

const signer = await createTestSigner();
const countRows = (data, table) =>
  withDatabase({ data }, async (database) => (await database.select(`SELECT COUNT(*) FROM ${table}`, [[]]))[0][0][0]);
const waitForRows = (data, table) =>
  vi.waitUntil(async () => (await countRows(data, table)) > 0, { timeout: 20_000, interval: 200 });

/** Creates a stopped store with a row in every table except `digests`. */
async function createPopulatedStore() {
  const registry = await spawnRegistry();
  const { data, url } = registry.service;
  const fixture = await registry.createFixture();
  await fixture.postReceipt(await fixture.requestDecision());
  const vkey = (await (await fetch(`${url}/checkpoint/key`)).text()).trim();
  await waitForRows(data, "pregen_usage");
  await registry.service.stop();

  const service = await spawnService(data, "--witness", (await startLoopbackWitness([{ vkey }])).address);
  await new Client(service.url).registerBatch((await signSealedStatements(signer, 40)).map(({ bytes }) => bytes));
  await withDatabase({ data }, (database) => new TokenStore(database).create("ci", 5));
  await waitForRows(data, "cosigned");
  await service.stop();
  await withDatabase({ data }, (database) => setSigningBlock(database, "backup"));
  return data;
}

function listColumns(data, table) {
  const db = new Sqlite(join(data, "log.sqlite"));
  const tables = table ? [table] : db.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").pluck().all();
  const columns = tables.flatMap((name) => db.pragma(`table_info(${name})`).map((column) => [name, column.name]));
  db.close();
  return columns;
}

/** Audits a copy in which the last bit of the last value of `column` is flipped. */
async function auditCorruptedCopy(data, table, column) {
  const copy = createTempDirectory();
  cpSync(data, copy, { recursive: true });
  const db = new Sqlite(join(copy, "log.sqlite"));
  const id = table === "index_issuers" ? "idx" : "rowid";
  const sql = `SELECT ${id}, ${column} FROM ${table} WHERE LENGTH(${column}) > 0 ORDER BY ${id} DESC`;
  const [rowid, value] = db.prepare(sql).raw().get();
  const bytes = typeof value === "number" ? undefined : flipBit(Buffer.from(value), Buffer.byteLength(value) - 1);
  const changed = !bytes ? value + 256 : typeof value === "string" ? Buffer.from(bytes).toString() : bytes;
  db.prepare(`UPDATE ${table} SET ${column} = ? WHERE ${id} = ?`).run(changed, rowid);
  db.close();
  return auditDatabase({ data: copy }, { trust: { services: [] } }).catch((error) => error);
}

const data = await createPopulatedStore();
const MIGRATION_TABLES = ["migrations", "pregen_migrations"];
/** Side data is covered by audit.test.ts, whose log has a certified issuer. */
const isTestedSeparately = ([table, column]) =>
  MIGRATION_TABLES.includes(table) || table === "digests" || column.startsWith("side_");

test("the unmodified store passes audit, including the registry", async () => {
  expect(await new CliWorkspace().runJson(0, "audit", data)).toMatchObject({
    registryEvents: await countRows(data, "pregen_events"),
  });
});

describe.concurrent("audit finds one changed byte in", () => {
  test.for(listColumns(data).filter((tableColumn) => !isTestedSeparately(tableColumn)))(
    "%s.%s",
    async ([table, column], { expect }) => {
      expect(await auditCorruptedCopy(data, table, column)).toMatchObject({
        code: expect.stringMatching(/bad-proof|malformed/),
      });
    },
  );

  test.for(MIGRATION_TABLES)("%s, as an unknown format version", async (table, { expect }) => {
    expect((await auditCorruptedCopy(data, table, "version")).message).toContain("format 257");
  });
});

test("audit finds one changed byte in the sorted digests, and names the entry", async () => {
  const service = await spawnService(undefined, "--rate-limit", "off");
  for (let size = 0; size < DIGEST_RUN_SIZE; size += 1000) {
    await new Client(service.url).registerBatch((await signSealedStatements(signer, 1000)).map(({ bytes }) => bytes));
  }
  await waitForRows(service.data, "digests");
  await service.stop();
  const db = new Sqlite(join(service.data, "log.sqlite"));
  const entry = db.prepare("SELECT idx FROM digests ORDER BY rowid DESC").pluck().get();
  db.close();
  for (const [table, column] of listColumns(service.data, "digests")) {
    expect(await auditCorruptedCopy(service.data, table, column)).toMatchObject({ entry });
  }
});

test("audit finds an entry that is also indexed under another issuer", async () => {
  const workspace = new CliWorkspace();
  cpSync(data, workspace.resolvePath("log"), { recursive: true });
  new Sqlite(workspace.resolvePath("log/log.sqlite"))
    .exec("INSERT INTO index_issuers VALUES (zeroblob(16), 1)")
    .close();
  expect(await workspace.runExpectingExit(3, "audit", "log")).toContain(
    "index_issuers has more rows than there are indexed entries",
  );
});

test("audit finds a registry that drops an event", async () => {
  const workspace = new CliWorkspace();
  cpSync(data, workspace.resolvePath("log"), { recursive: true });
  new Sqlite(workspace.resolvePath("log/log.sqlite")).exec("DELETE FROM pregen_events WHERE idx = 2").close();
  expect(await workspace.runExpectingExit(3, "audit", "log")).toContain("does not follow");
});

test("audit finds a registry that was rolled back with its anchors, also once it has grown again", async () => {
  const workspace = new CliWorkspace();
  cpSync(data, workspace.resolvePath("log"), { recursive: true });
  const db = new Sqlite(workspace.resolvePath("log/log.sqlite"));
  const [size, entry] = db.prepare("SELECT size, log_index FROM pregen_anchors ORDER BY size DESC").raw().get();
  db.exec(`DELETE FROM pregen_events WHERE idx >= ${size - 1}; DELETE FROM pregen_anchors`).close();
  expect(await workspace.runJson(3, "audit", "log")).toMatchObject({ entry });
  // The registry adds no event until the loss is accepted, which itself adds some.
  await workspace.runExpectingExit(0, "restore", "--data", "log", "--accept-loss");
  expect(await workspace.runJson(3, "audit", "log")).toMatchObject({ entry });
  expect(await workspace.runExpectingExit(0, "audit", "log", "--excuse-roots", `${entry}`)).toContain("excused");
});
