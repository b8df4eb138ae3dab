import { X509Certificate } from "node:crypto";
import { join } from "node:path";
import { Certificate } from "pkijs";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createSign1, encodeSign1 } from "../../src/core/cose/sign1.ts";
import { ALGORITHMS, findAlgorithmById } from "../../src/core/crypto/algorithms.ts";
import { sha256 } from "../../src/core/crypto/primitives.ts";
import {
  Connection,
  importSigner,
  parseStatement,
  signNextChange,
  signStatement,
  verifyStatement,
} from "../../src/index.ts";
import { CliWorkspace, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { expectPostRejected, postToApp } from "../support/http.ts";
import { createCa, createLeafCertificate, formatDidX509 } from "../support/pki.ts";
import { openService, spawnService } from "../support/service.ts";

const ISSUER = "https://evals.example";
const LEAF_NAMES = { dns: ["evals.example"] };
const encodePem = (chain) => chain.map((der) => new X509Certificate(der)).join("");

test("a certified issuer registers under an anchor, and verifies offline after the anchor is removed", async () => {
  const service = await spawnService(undefined, "--rate-limit", "off");
  const operator = new CliWorkspace(service, { BEFOREHAND_KEYS: join(service.data, "keys") });
  const root = await createCa();
  const leaf = await createLeafCertificate(await createCa({}, root), { ...LEAF_NAMES, keyType: "RSA" });
  const workspace = await CliWorkspace.createForEvaluator(service);
  operator.write("root.pem", encodePem([root.der]));
  workspace.write("chain.pem", encodePem(leaf.chain));
  workspace.write("leaf.jwk", JSON.stringify(leaf.jwk));
  const issuerFlags = ["--issuer", ISSUER, "--x5chain", "chain.pem", "--key", "leaf.jwk", "--alg", "PS384"];

  expect(await workspace.runExpectingExit(1, "register", MANIFEST_FILE, ...issuerFlags)).toContain("no trust anchor");
  await operator.runExpectingExit(0, "policy", "add-anchor", "root.pem", "https://*.example");
  await workspace.runExpectingExit(0, "register", MANIFEST_FILE, ...issuerFlags);
  expect(await workspace.runExpectingExit(0, "inspect", `${MANIFEST_FILE}.scitt`)).toContain("PS384");
  await operator.runExpectingExit(0, "policy", "remove-anchor", "root.pem");
  workspace.edit("0.75", "0.7");
  expect(await workspace.runExpectingExit(1, "amend", MANIFEST_FILE, ...issuerFlags)).toContain("no trust anchor");
  await workspace.runExpectingExit(0, "bundle", `${MANIFEST_FILE}.scitt`);
  const { fingerprint } = service;
  await service.stop();

  const auditor = await workspace.copy([`${MANIFEST_FILE}.scitt`, `${MANIFEST_FILE}.bundle`], {
    BEFOREHAND_FINGERPRINT: fingerprint,
  });
  for (const suffix of ["scitt", "bundle"])
    await auditor.runExpectingExit(0, "verify", `${MANIFEST_FILE}.${suffix}`, "--issuer", ISSUER);
});

test("a new chain is validated before the writer lock is acquired, and not again under it", async () => {
  const [service, root] = [await openService(), await createCa()];
  const connection = await Connection.open(service.client, { trust: service.trust });
  const anchor = { action: "add-anchor", certificate: root.der, names: [ISSUER] };
  await connection.register(await signNextChange(connection, anchor, service.keys.root));
  const [validStatement, forgedStatement] = await Promise.all(
    [root, await createCa()].map(async (ca) => {
      const { signer, chain } = await createLeafCertificate(ca, LEAF_NAMES);
      return (await signStatement({ signer, chain, iss: ISSUER }, { sub: "s", payload: sha256(ca.der) })).bytes;
    }),
  );

  const [verifySpy, writerLockSpy] = [
    vi.spyOn(Certificate.prototype, "verify"),
    vi.spyOn(service.store, "withWriterLock"),
  ];
  onTestFinished(() => verifySpy.mockRestore());
  expect(await service.log.registerAll([validStatement, forgedStatement])).toMatchObject([
    { index: 2 },
    { code: "bad-key" },
  ]);
  expect(verifySpy.mock.invocationCallOrder.at(-1)).toBeLessThan(writerLockSpy.mock.invocationCallOrder[0]);
});

describe("a log with an anchor", async () => {
  const [service, root] = [await openService(), await createCa()];
  const connection = await Connection.open(service.client, { trust: service.trust });
  const content = { sub: "s", payload: Uint8Array.of(1), header: new Map([[3, "text/plain"]]) };
  const signWithCertificate = ({ signer, chain }, iss = ISSUER) => signStatement({ signer, chain, iss }, content);
  const changePolicy = async (action) =>
    connection.register(await signNextChange(connection, action, service.keys.root));
  const getVouchedBy = async (statement) =>
    (await verifyStatement((await connection.register(statement)).statement, service.trust)).vouchedBy;

  async function signWithThumbprint({ der, signer }, chain) {
    const claims = new Map().set(1, ISSUER).set(2, "s");
    const header = new Map(content.header).set(15, claims).set(34, [-16, sha256(der)]);
    const message = await createSign1(header, content.payload, signer);
    return encodeSign1({ ...message, unprotected: new Map(chain ? [[33, chain]] : []) });
  }

  await changePolicy({ action: "admit", admits: { profiles: [], contentTypes: ["*"], didKey: true } });
  await changePolicy({
    action: "add-anchor",
    certificate: root.der,
    names: ["https://*.example", formatDidX509(root, "*")],
  });

  test.each(ALGORITHMS)("accepts $name", async (algorithm) => {
    const { jwk, chain } = await createLeafCertificate(root, { ...LEAF_NAMES, keyType: algorithm.keyType });
    expect(await getVouchedBy(await signWithCertificate({ signer: await importSigner(jwk, algorithm), chain }))).toBe(
      "anchor",
    );
  });

  test("accepts a did:x509 whose policy the leaf satisfies", async () => {
    const leaf = await createLeafCertificate(root);
    expect(await getVouchedBy(await signWithCertificate(leaf, formatDidX509(root, "subject:CN:Leaf")))).toBe("anchor");
    await expectPostRejected(
      service,
      (await signWithCertificate(leaf, formatDidX509(root, "subject:CN:Other"))).bytes,
      "does not meet",
    );
  });

  test("strips an unprotected chain from the entry, and stores and serves it separately", async () => {
    const leaf = await createLeafCertificate(root, LEAF_NAMES);
    const body = await signWithThumbprint(leaf, leaf.chain);
    const statement = parseStatement(body);
    expect(Buffer.from(statement.bytes).includes(Buffer.from(leaf.der))).toBe(false);
    expect(await getVouchedBy(statement)).toBe("anchor");
    const { headers } = await postToApp(service, body);
    const fetchedStatement = parseStatement(
      await service.client.getTransparentStatement(headers.get("location").split("/").at(-1)),
    );
    expect(fetchedStatement.chain).toEqual(leaf.chain);
    expect(await verifyStatement(fetchedStatement, service.trust)).toMatchObject({ vouchedBy: "anchor" });
    const { entries } = await connection.getHistory({ iss: ISSUER });
    expect(entries.at(-1).statement.chain).toEqual(leaf.chain);

    await expectPostRejected(service, await signWithThumbprint(leaf), "the statement has no x5chain");
    await expectPostRejected(
      service,
      await signWithThumbprint(leaf, (await createLeafCertificate(root, LEAF_NAMES)).chain),
      "x5t is not the digest",
    );
  });

  const critical = { oid: "1.2.3.4", critical: true, value: Uint8Array.of(5, 0) };
  test.each([
    ["a self-signed chain", "was not issued by", () => createLeafCertificate(undefined, LEAF_NAMES)],
    [
      "another CA of the same name",
      "was not issued by",
      async () => createLeafCertificate(await createCa(), LEAF_NAMES),
    ],
    [
      "an expired leaf",
      "expired at",
      () => createLeafCertificate(root, { ...LEAF_NAMES, notAfter: new Date("2021-01-01") }),
    ],
    [
      "an expired CA",
      "expired at",
      async () => createLeafCertificate(await createCa({ notAfter: new Date("2021-01-01") }, root), LEAF_NAMES),
    ],
    [
      "a leaf used as a CA",
      "is not a CA",
      async () => createLeafCertificate(await createLeafCertificate(root, { subject: "CN=Mid" }), LEAF_NAMES),
    ],
    [
      "too long a path",
      "path length",
      async () => createLeafCertificate(await createCa({}, await createCa({ pathLength: 0 }, root)), LEAF_NAMES),
    ],
    [
      "a leaf that may not sign",
      "digitalSignature",
      () => createLeafCertificate(root, { ...LEAF_NAMES, usages: ["keyAgreement"] }),
    ],
    [
      "an unknown critical extension",
      "critical",
      () => createLeafCertificate(root, { ...LEAF_NAMES, extensions: [critical] }),
    ],
    ["a certificate for another name", ISSUER, () => createLeafCertificate(root, { dns: ["other.example"] })],
  ])("rejects %s", async (_title, cause, createLeaf) => {
    await expectPostRejected(service, (await signWithCertificate(await createLeaf())).bytes, cause);
  });

  test("rejects a name outside the anchor's scope, another issuer's certificate, the wrong alg and a detached payload", async () => {
    const [leaf, otherLeaf] = [
      await createLeafCertificate(root, LEAF_NAMES),
      await createLeafCertificate(root, { dns: ["evals.test"] }),
    ];
    await expectPostRejected(
      service,
      (await signWithCertificate(otherLeaf, "https://evals.test")).bytes,
      "no trust anchor",
    );
    await expectPostRejected(
      service,
      (await signWithCertificate({ ...leaf, signer: otherLeaf.signer })).bytes,
      "does not verify",
    );
    const mislabeled = await signWithCertificate({
      ...leaf,
      signer: { ...leaf.signer, algorithm: findAlgorithmById(-37) },
    });
    await expectPostRejected(service, mislabeled.bytes, "is incompatible", { title: "Bad Signature Algorithm" });
    const detached = encodeSign1({ ...(await signWithCertificate(leaf)).message, payload: null });
    await expectPostRejected(service, detached, "detached", { title: "Payload Missing" });
  });

  test("a key in the trust file adds to the service's checks, and bypasses none", async () => {
    const leaf = await createLeafCertificate(root, LEAF_NAMES);
    const { statement } = await connection.register(parseStatement(await signWithThumbprint(leaf, leaf.chain)));
    const createPinnedTrust = ({ signer }) => ({ ...service.trust, issuers: [{ iss: ISSUER, key: signer.publicKey }] });
    expect(await verifyStatement(statement, createPinnedTrust(leaf))).toMatchObject({ vouchedBy: "trust file" });
    await expect(verifyStatement(statement, createPinnedTrust(root))).rejects.toThrow("does not verify");

    const leafWithIntermediate = await createLeafCertificate(await createCa({}, root), LEAF_NAMES);
    const registered = await connection.register(
      parseStatement(await signWithThumbprint(leafWithIntermediate, leafWithIntermediate.chain)),
    );
    const truncated = { ...registered.statement, chain: [leafWithIntermediate.der] };
    await expect(verifyStatement(truncated, createPinnedTrust(leafWithIntermediate))).rejects.toThrow(
      "was not issued by",
    );
  });
});
