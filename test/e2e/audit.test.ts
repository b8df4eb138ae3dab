import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Sqlite from "better-sqlite3";
import { describe, expect, test } from "vitest";
import { openDatabase } from "../../src/apps/server/database.ts";
import { PROFILES } from "../../src/apps/shared/profiles.ts";
import { Client } from "../../src/client/client.ts";
import { Connection } from "../../src/client/connection.ts";
import { signNextChange } from "../../src/client/policy.ts";
import { decodeCbor } from "../../src/core/cose/cbor.ts";
import { HEADER } from "../../src/core/cose/labels.ts";
import { createSign1, encodeSign1 } from "../../src/core/cose/sign1.ts";
import { sha256 } from "../../src/core/crypto/primitives.ts";
import { hashLeaf } from "../../src/core/merkle/hash.ts";
import { PartialTree } from "../../src/core/merkle/tree.ts";
import { encodeEpochContent } from "../../src/core/scitt/index/epoch.ts";
import { signHead } from "../../src/core/scitt/receipt.ts";
import { getIssuerName, parseStatement, signStatement } from "../../src/core/scitt/statement.ts";
import { readKeyFile } from "../../src/platform/key-file.ts";
import { copyLog } from "../../src/service/audit/copy.ts";
import { openLogSource } from "../../src/service/audit/source.ts";
import { createAdmitter, createCandidate } from "../../src/service/log/admission.ts";
import { openSqlite } from "../../src/service/store/drivers/sqlite/database.ts";
import { joinBytes } from "../../src/util/bytes.ts";
import { CliWorkspace } from "../support/cli-workspace.ts";
import { createCa, createLeafCertificate } from "../support/pki.ts";
import { createPostgresDatabase, describePostgres } from "../support/postgres.ts";
import { startRecordingProxy } from "../support/proxy.ts";
import { createTempDirectory, openService, openTempStore, spawnService } from "../support/service.ts";
import { createTestSigner, flipBit, signSealedStatement, signSealedStatements } from "../support/statements.ts";

const signer = await createTestSigner();
const listStatementBytes = (statements) => statements.map(({ bytes }) => bytes);
const payload = sha256(Uint8Array.of(1));
const TEXT_HEADER = new Map([[HEADER.contentType, "text/plain"]]);

/** Starts a log with every kind of issuer, linked entries, and entries before and after a key rotation. */
async function createVariedLog() {
  const service = await spawnService(undefined, "--rate-limit", "off");
  const connection = await Connection.open(new Client(service.url), { fingerprint: service.fingerprint });
  const { client } = connection;
  const root = await readKeyFile(join(service.data, "keys/root.jwk"));
  const changePolicy = async (action) =>
    (await connection.register(await signNextChange(connection, action, root))).inclusion;

  const first = await signSealedStatement(signer);
  await client.register(first.bytes);
  await client.register((await signSealedStatement(signer, { after: first })).bytes);
  await changePolicy({ action: "admit", admits: { profiles: ["prml"], contentTypes: ["text/plain"], didKey: true } });
  const named = { signer: await createTestSigner(), iss: "https://evals.example" };
  const enrollment = await changePolicy({ action: "add-key", iss: named.iss, key: named.signer.publicKey });
  await client.register((await signStatement(named, { sub: "named", payload })).bytes);

  const ca = await createCa();
  const leaf = await createLeafCertificate(ca, { uris: ["https://lab.example"] });
  await changePolicy({ action: "add-anchor", certificate: ca.der, names: ["https://lab.example"] });
  const claims = new Map([
    [1, "https://lab.example"],
    [2, "certified"],
  ]);
  const header = new Map([...TEXT_HEADER, [HEADER.claims, claims], [HEADER.x5t, [-16, sha256(leaf.der)]]]);
  const parts = await createSign1(header, payload, leaf.signer);
  // The certification path does not use the last certificate, so no signed data depends on it.
  const certified = await connection.register(
    parseStatement(
      encodeSign1({ ...parts, unprotected: new Map([[HEADER.x5chain, [leaf.der, (await createCa()).der]]]) }),
    ),
  );

  const operator = new CliWorkspace(service, {
    BEFOREHAND_KEYS: join(service.data, "keys"),
    BEFOREHAND_FINGERPRINT: service.fingerprint,
  });
  await operator.runExpectingExit(0, "policy", "rotate-service-key", "--purpose", "receipt");
  await operator.runExpectingExit(0, "policy", "compromise-service-key", join(service.data, "keys/receipt.jwk"));
  const statements = await Promise.all(
    Array.from({ length: 80 }, (_, i) => signSealedStatement(signer, { sub: `${i}` })),
  );
  await client.registerBatch(listStatementBytes(statements));
  await connection.getHistory({ iss: getIssuerName({ signer }), sub: "79" });
  return { service, client, change: enrollment.index, certified: certified.inclusion.index };
}

const { service, client, change, certified } = await createVariedLog();
const createAuditor = () => new CliWorkspace(undefined, { BEFOREHAND_FINGERPRINT: service.fingerprint });
const mirrorDirectory = createTempDirectory();
await createAuditor().runExpectingExit(0, "audit", service.url, "--mirror", mirrorDirectory);

test("a service, its data directory and its mirror audit to the same root, and identify the log", async () => {
  const auditResult = await createAuditor().runJson(0, "audit", service.url);
  expect(auditResult).toMatchObject({
    from: 0,
    size: (await client.getHealth()).size,
    underCompromisedKeys: [{ start: 0 }],
  });
  expect(await createAuditor().runJson(0, "audit", service.data)).toMatchObject({
    root: auditResult.root,
    trusted: true,
  });

  const thirdParty = new CliWorkspace();
  expect(await thirdParty.runExpectingExit(0, "audit", mirrorDirectory)).toMatch(
    new RegExp(`^SELF-CONSISTENT[^]*${service.fingerprint}`),
  );
  expect(await thirdParty.runExpectingExit(3, "audit", service.url)).toContain("not trusted");
  expect(await thirdParty.runExpectingExit(3, "audit", mirrorDirectory, "--fingerprint", "0".repeat(64))).toContain(
    "not trusted",
  );
});

describe.concurrent("one changed byte exits 3 and names the entry, in", () => {
  const selectLastRow = (table, key) => `${key} = (SELECT MAX(${key}) FROM ${table})`;
  const lastEpochSql = "(SELECT MAX(idx) FROM index_epochs)";
  const cases = [
    ...["issuer_key", "subject_key", "digest", "entry", "hashes", "statement", "idx"].map((column) => [
      "entries",
      column,
      "idx = 40",
      "idx",
    ]),
    ...["side_data", "side_checksum"].map((column) => ["entries", column, `idx = ${certified}`, "idx"]),
    ...["idx", "first"].map((column) => ["policy_changes", column, `idx = ${change}`, "idx"]),
    ...["first", "size", "root", "time_ms", "protected", "signature"].map((column) => [
      "commits",
      column,
      `first = ${change}`,
      "first",
    ]),
    ...["size", "root", "time_s", "top"].map((column) => [
      "index_epochs",
      column,
      selectLastRow("index_epochs", "size"),
      "idx",
    ]),
    ["index_epochs", "idx", selectLastRow("index_epochs", "size"), "idx + 65536"],
    ["index_pages", "items", selectLastRow("index_pages", "page"), lastEpochSql],
    ["index_pages", "items", "page = (SELECT MAX(page) - 1 FROM index_pages)", lastEpochSql],
    ["index_pages", "page", "page = (SELECT MAX(page) - 1 FROM index_pages)", lastEpochSql],
  ];
  test.for(cases)("%s.%s where %s", async ([table, column, where, entryExpression]) => {
    const workspace = createAuditor();
    cpSync(mirrorDirectory, workspace.resolvePath("log"), { recursive: true });
    const db = new Sqlite(workspace.resolvePath("log/log.sqlite"));
    const [rowid, value, entry] = db
      .prepare(`SELECT rowid, ${column}, ${entryExpression} FROM ${table} WHERE ${where}`)
      .raw()
      .get();
    // Adding one millisecond does not change the signed time, which is in seconds.
    const changed =
      typeof value === "number" ? value + (column === "time_ms" ? 1 : 65536) : flipBit(value, value.length - 1);
    db.prepare(`UPDATE ${table} SET ${column} = ? WHERE rowid = ?`).run(changed, rowid);
    db.close();
    expect(await workspace.runJson(3, "audit", "log")).toMatchObject({ ok: false, entry });
  });

  test("an internal SQLite index", async () => {
    const workspace = createAuditor();
    cpSync(mirrorDirectory, workspace.resolvePath("log"), { recursive: true });
    const db = new Sqlite(workspace.resolvePath("log/log.sqlite"));
    const page = db.prepare("SELECT rootpage FROM sqlite_schema WHERE name = 'entries_by_subject'").pluck().get();
    const key = db.prepare("SELECT subject_key FROM entries WHERE idx = ?").pluck().get(certified);
    const start = (page - 1) * db.pragma("page_size", { simple: true });
    db.close();
    const file = readFileSync(workspace.resolvePath("log/log.sqlite"));
    writeFileSync(workspace.resolvePath("log/log.sqlite"), flipBit(file, file.indexOf(key, start) + key.length - 1));
    expect(await workspace.runJson(3, "audit", "log")).toMatchObject({ entry: certified });
  });
});

/** Creates a log whose operator signs arbitrary entries, bypassing admission. */
async function createMaliciousLog() {
  const data = createTempDirectory();
  const opened = await openService({ store: await openTempStore(join(data, "log.sqlite")) });
  const { store, log } = opened;
  async function commitStatements(statements, { time, signer } = {}) {
    const { size: first, time: before } = await store.getLastCommit();
    const tree = await PartialTree.load(store.readStoredHashes, [{ start: 0, end: first }]);
    const entries = statements.map((statement, i) => ({
      ...createCandidate(statement, "prml", { digest: statement.digest ?? statement.payload }),
      hashes: joinBytes(tree.append(first + i, hashLeaf(statement.entry))),
    }));
    const head = { first, size: first + entries.length, time: before + (time ?? 0) };
    const receiptSigner = await log.keyring.getSigner("receipt", await log.reader.getPolicy());
    await store.append(
      await signHead({ ...head, root: tree.computeRoot(head.size) }, { ...receiptSigner, ...(signer && { signer }) }),
      entries,
    );
  }
  return { ...opened, data, commitStatements };
}

describe.concurrent("a validly signed log exits 3 if it has", () => {
  const signLinkedStatements = async () => {
    const first = await signSealedStatement(signer);
    return [first, await signSealedStatement(signer, { after: first })];
  };
  test.for([
    [
      "a forged statement",
      1,
      "signature",
      async ({ commitStatements }) => {
        const { bytes } = await signSealedStatement(signer);
        await commitStatements([parseStatement(flipBit(bytes, bytes.length - 2))]);
      },
    ],
    [
      "a type that its policy does not admit",
      1,
      "does not admit",
      async ({ commitStatements }) =>
        commitStatements([await signStatement({ signer }, { sub: "s", payload, header: TEXT_HEADER })]),
    ],
    [
      "an issuer that is not enrolled",
      1,
      "not enrolled",
      async ({ commitStatements }) =>
        commitStatements([await signStatement({ signer, iss: "https://nobody.example" }, { sub: "s", payload })]),
    ],
    [
      "a duplicate entry",
      2,
      "repeats entry 1",
      async ({ commitStatements }) => {
        const statement = await signSealedStatement(signer);
        await commitStatements([statement, { ...statement, digest: payload }]);
      },
    ],
    [
      "a predecessor in the same commit",
      2,
      "prior hash",
      async ({ commitStatements }) => commitStatements(await signLinkedStatements()),
    ],
    [
      "a decreasing timestamp",
      1,
      "earlier than",
      async ({ commitStatements }) => commitStatements([await signSealedStatement(signer)], { time: -1 }),
    ],
    [
      "a commit under another key",
      1,
      "active receipt key",
      async ({ commitStatements }) =>
        commitStatements([await signSealedStatement(signer)], { signer: await createTestSigner("P-256") }),
    ],
  ])("%s", async ([, entry, cause, appendInvalidEntries]) => {
    const log = await createMaliciousLog();
    await appendInvalidEntries(log);
    const message = expect.stringContaining(cause);
    expect(await new CliWorkspace().runJson(3, "audit", log.data)).toMatchObject({ entry, error: { message } });
  });

  test("an epoch that omits entries under a late date, unless that is explicitly allowed", async () => {
    const { log, store, data } = await createMaliciousLog();
    await log.indexer.step();
    const epoch = await store.index.getLatestEpoch(true);
    const { index } = await log.registerServiceStatement(encodeEpochContent({ ...epoch, time: epoch.time + 60 }));
    expect(await new CliWorkspace().runExpectingExit(3, "audit", data)).toContain(
      `entry ${index}: the epoch omits entry 1`,
    );
    await new CliWorkspace().runExpectingExit(0, "audit", data, "--excuse-time", `${index}`);
  });

  test("an incorrectly built index whose proofs a client accepts", async () => {
    const { log, store, client, trust, data } = await createMaliciousLog();
    await log.registerAll(listStatementBytes(await signSealedStatements(signer, 2)));
    const [listEntryKeys, listEntries] = [store.listEntryKeys.bind(store), store.listEntries.bind(store)];
    store.listEntryKeys = async (from, to) =>
      (await listEntryKeys(from, to)).map((keys, i, all) => (from + i === 2 ? all[0] : keys));
    store.listEntries = async (...query) => (await listEntries(...query)).filter(({ index }) => index !== 2);
    const { complete, entries } = await client.getHistory({ iss: getIssuerName({ signer }), sub: "claim" }, trust);
    expect([complete, entries.length]).toEqual([true, 1]);

    const workspace = new CliWorkspace();
    expect(await workspace.runExpectingExit(3, "audit", data, "--state", "state")).toContain(
      "entry 3: the entry registers an index root",
    );
    await workspace.runExpectingExit(3, "audit", data, "--state", "state");
  });
});

test("ranges are immutable and bounded, an audit resumes, and a mirror updates a backup", async () => {
  const growingService = await spawnService(undefined, "--rate-limit", "off");
  const workspace = new CliWorkspace(growingService, { BEFOREHAND_FINGERPRINT: growingService.fingerprint });
  const before = await workspace.runJson(0, "audit", growingService.url, "--state", "state");
  await workspace.runExpectingExit(0, "audit", growingService.url, "--mirror", "backup");

  const connection = await Connection.open(new Client(growingService.url), { fingerprint: growingService.fingerprint });
  const admissionRules = { profiles: ["prml"], contentTypes: ["text/plain"], didKey: true };
  const root = await readKeyFile(join(growingService.data, "keys/root.jwk"));
  await connection.register(await signNextChange(connection, { action: "admit", admits: admissionRules }, root));
  const signLargeStatement = (i) =>
    signStatement({ signer }, { sub: `${i}`, payload: new Uint8Array(1_000_000), header: TEXT_HEADER });
  await connection.registerBatch(await Promise.all([0, 1, 2, 3, 4, 5, 6].map(signLargeStatement)));
  for (const length of [700, 700])
    await connection.client.registerBatch(listStatementBytes(await signSealedStatements(signer, length)));

  const fetchBulk = (path) => fetch(`${growingService.url}/bulk/${path}`);
  const range = await fetchBulk("statements/0/1024");
  const body = new Uint8Array(await range.arrayBuffer());
  expect(range.headers.get("cache-control")).toContain("immutable");
  expect([body.length < 6_000_000, decodeCbor(body, "the range").length < 20]).toEqual([true, true]);
  for (const [path, status] of Object.entries({
    "commits/1024/1024": 404,
    "commits/1000/25": 400,
    "statements/0/0": 400,
  })) {
    const rejected = await fetchBulk(path);
    expect([rejected.status, rejected.headers.get("cache-control")]).toEqual([status, "no-store"]);
  }

  expect(await workspace.runJson(0, "audit", growingService.url, "--state", "state")).toMatchObject({
    from: before.size,
  });
  expect(await workspace.runExpectingExit(3, "audit", "backup", "--state", "state")).toContain(
    "an earlier copy of the log has",
  );
  const mirrored = await workspace.runJson(0, "audit", growingService.url, "--mirror", "mirror");
  const [mirror, backup] = await Promise.all(
    ["mirror", "backup"].map((name) => openSqlite(workspace.resolvePath(`${name}/log.sqlite`))),
  );
  const { from } = await copyLog(await openLogSource(mirror), backup, {
    profiles: PROFILES,
    admit: createAdmitter(PROFILES),
  });
  await Promise.all([mirror.close(), backup.close()]);
  expect([from, (await workspace.runJson(0, "audit", "backup")).root]).toEqual([before.size, mirrored.root]);
});

test("a server that alters a statement exits 3, and one that is down exits 1", async () => {
  const proxy = await startRecordingProxy(service);
  proxy.intercept = async ({ url }, forward) => {
    const body = new Uint8Array(await (await forward()).arrayBuffer());
    return new Response(url.startsWith("/bulk/statements") ? flipBit(body, body.length - 3) : body);
  };
  expect(await createAuditor().runJson(3, "audit", proxy.url)).toMatchObject({
    entry: (await client.getHealth()).size - 1,
  });
  proxy.intercept = ({ url }, forward) => (url.startsWith("/bulk") ? undefined : forward());
  await createAuditor().runExpectingExit(1, "audit", proxy.url);
});

describePostgres("PostgreSQL", () => {
  test("receives a copy of a log, which passes audit and can be served", async () => {
    const databaseUrl = await createPostgresDatabase();
    const [from, to] = [await openDatabase({ data: mirrorDirectory }), await openDatabase({ databaseUrl })];
    const { lastCommit } = await copyLog(await openLogSource(from), to, {
      profiles: PROFILES,
      admit: createAdmitter(PROFILES),
    });
    await Promise.all([from.close(), to.close()]);
    expect(await createAuditor().runJson(0, "audit", "--database-url", databaseUrl)).toMatchObject({
      size: lastCommit.size,
    });

    const keys = createTempDirectory();
    cpSync(join(service.data, "keys"), keys, { recursive: true });
    const postgresService = await spawnService(undefined, "--database-url", databaseUrl, "--keys", keys);
    await new Client(postgresService.url).register((await signSealedStatement(signer)).bytes);
    expect((await createAuditor().runJson(0, "audit", postgresService.url)).size).toBeGreaterThan(lastCommit.size);
  });
});
