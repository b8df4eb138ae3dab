import { describe, expect, test, vi } from "vitest";
import { prmlProfile } from "../../../profiles/prml/profile.ts";
import { expectPostRejected } from "../../../test/support/http.ts";
import { matchBeforehandError } from "../../../test/support/matchers.ts";
import { generateLogKeys, openService, openTempStore } from "../../../test/support/service.ts";
import { createTestSigner, resignWithHeader } from "../../../test/support/statements.ts";
import { Connection } from "../../client/connection.ts";
import { signNextChange, signRotation } from "../../client/policy.ts";
import { computeThumbprint } from "../../core/cose/key.ts";
import { HEADER } from "../../core/cose/labels.ts";
import { sha256 } from "../../core/crypto/primitives.ts";
import { readChange, signChange } from "../../core/scitt/policy/change.ts";
import { verifyPolicyChain } from "../../core/scitt/policy-chain.ts";
import { encodeInclusionReceipt, parseReceipt, signHead } from "../../core/scitt/receipt.ts";
import { formatServiceName } from "../../core/scitt/service-key.ts";
import { signStatement } from "../../core/scitt/statement.ts";
import { attachEvidence, getPolicyChains, getReceipts } from "../../core/scitt/transparent.ts";
import { verifyReceipt } from "../../core/scitt/verify-receipt.ts";
import { verifyStatement } from "../../core/scitt/verify-statement.ts";
import { encodeUtf8, toHex } from "../../util/bytes.ts";
import { createAdmitter } from "./admission.ts";

const [ALICE, BOB] = ["https://alice.example", "https://bob.example"];
let claimCounter = 0;
const signClaim = (issuer) => signStatement(issuer, { sub: "claim", payload: sha256(encodeUtf8(`${claimCounter++}`)) });
const getThumbprintHex = ({ publicKey }) => toHex(computeThumbprint(publicKey));

async function openServiceWithPolicy(options) {
  const service = await openService(options);
  const connection = await Connection.open(service.client, { trust: service.trust });
  const signAction = (action, validity) => signNextChange(connection, action, service.keys.root, validity);
  const applyChange = async (action) => connection.register(await signAction(action));
  const enrollIssuer = async (iss, type) => {
    const signer = await createTestSigner(type);
    await applyChange({ action: "add-key", iss, key: signer.publicKey });
    return { iss, signer };
  };
  const registerStatements = async (statements) =>
    (await service.log.registerAll(statements.map(({ bytes }) => bytes))).map(({ message }) => message ?? "ok");
  return { ...service, connection, signAction, applyChange, enrollIssuer, registerStatements };
}

describe("named issuers", () => {
  test("are rejected with another issuer's key, an unknown name, the service's name, or the wrong alg", async () => {
    const service = await openServiceWithPolicy();
    const [alice, bob] = [await service.enrollIssuer(ALICE), await service.enrollIssuer(BOB, "P-256")];
    const expectRejection = async (issuer, expectedMessage) =>
      expectPostRejected(service, (await signClaim(issuer)).bytes, expectedMessage);
    await expectRejection({ ...bob, iss: ALICE }, "names no key that is enrolled");
    await expectRejection(
      { ...alice, signer: await createTestSigner(), kid: computeThumbprint(alice.signer.publicKey) },
      "does not verify",
    );
    await expectRejection({ ...bob, iss: ALICE, kid: computeThumbprint(alice.signer.publicKey) }, "is incompatible");
    await expectRejection({ ...alice, iss: "https://carol.example" }, "is not enrolled");
    await expectRejection({ ...alice, iss: formatServiceName(service.log.fingerprint) }, "is not enrolled");
    for (const iss of ["not a URI: it has spaces", formatServiceName(service.log.fingerprint), "did:key:z6Mk"]) {
      const enrollment = await service.signAction({ action: "add-key", iss, key: alice.signer.publicKey });
      await expectPostRejected(service, enrollment.bytes, "not a name that can be enrolled");
    }
    expect(await service.registerStatements([await signClaim(alice), await signClaim(bob)])).toEqual(["ok", "ok"]);
  });

  test("are subject to each change from the next index, within one batch", async () => {
    const service = await openServiceWithPolicy();
    const alice = { iss: ALICE, signer: await createTestSigner(), kid: encodeUtf8("key-1") };
    const enrollment = await service.signAction({
      action: "add-key",
      iss: ALICE,
      key: alice.signer.publicKey,
      kid: alice.kid,
    });
    const { expires } = readChange(enrollment);
    const retirement = await signChange(
      { action: "retire-key", iss: ALICE, previous: toHex(sha256(enrollment.payload)), expires },
      { signer: service.keys.root },
    );
    const [beforeEnrollment, whileEnrolled, afterRetirement] = [
      await signClaim(alice),
      await signClaim(alice),
      await signClaim(alice),
    ];
    expect(
      await service.registerStatements([beforeEnrollment, enrollment, whileEnrolled, retirement, afterRetirement]),
    ).toEqual([expect.stringContaining("not enrolled"), "ok", "ok", "ok", expect.stringContaining("was retired")]);
    // Duplicates return their first registration, and a replayed enrollment does not restore a key.
    expect(await service.registerStatements([enrollment, whileEnrolled, afterRetirement])).toEqual([
      "ok",
      "ok",
      expect.stringContaining("retired"),
    ]);
  });

  test("neither gain nor lose a key through a rejected change", async () => {
    const service = await openServiceWithPolicy();
    const [attacker, owner] = [await createTestSigner(), await createTestSigner()];
    const kid = encodeUtf8("key-1");
    const validChange = await service.signAction({ action: "add-key", iss: ALICE, key: owner.publicKey, kid });
    const forged = await signChange({ ...readChange(validChange), key: attacker.publicKey }, { signer: attacker });
    const stolen = await signClaim({ iss: ALICE, signer: attacker, kid });
    expect(await service.registerStatements([forged, validChange, stolen])).toEqual([
      expect.stringContaining("only the service's root key"),
      "ok",
      expect.stringContaining("does not verify"),
    ]);
    expect(await service.registerStatements([await signClaim({ iss: ALICE, signer: owner, kid })])).toEqual(["ok"]);
  });

  test("gain no key from an expired change by the operator", async () => {
    const service = await openServiceWithPolicy();
    const [old, owner, kid] = [await createTestSigner(), await createTestSigner(), encodeUtf8("key-1")];
    const validChange = await service.signAction({ action: "add-key", iss: ALICE, key: owner.publicKey, kid });
    const stale = await signChange(
      { ...readChange(validChange), key: old.publicKey, expires: 1 },
      { signer: service.keys.root },
    );
    expect(
      await service.registerStatements([stale, validChange, await signClaim({ iss: ALICE, signer: old, kid })]),
    ).toEqual([expect.stringContaining("expired"), "ok", expect.stringContaining("not signed by the key")]);
  });

  test("cause no extra admission round for a key from an unauthorized signer", async () => {
    const admit = vi.fn(createAdmitter([prmlProfile]));
    const service = await openServiceWithPolicy({ admit });
    const signer = await createTestSigner();
    const validChange = await service.signAction({ action: "add-key", iss: ALICE, key: signer.publicKey });
    await service.registerStatements([
      await signChange(readChange(validChange), { signer }),
      await signClaim({ iss: ALICE, signer }),
    ]);
    expect(admit).toHaveBeenCalledOnce();
  });

  test("cannot pad a rotation to make their policy chain too large to fetch for a revocation", async () => {
    const service = await openServiceWithPolicy();
    const alice = await service.enrollIssuer(ALICE);
    const rotation = await signRotation(service.connection, alice, await createTestSigner());
    const header = new Map([[HEADER.contentType, rotation.contentType]]).set("padding", new Uint8Array(20_000));
    const padded = await signStatement(alice, { ...rotation, header });
    await expectPostRejected(service, padded.bytes, "a rotation may have 16384 bytes", { status: 413 });
    expect(await service.registerStatements([rotation])).toEqual(["ok"]);
  });

  test("rotate only their own key, to one whose possession they prove", async () => {
    const service = await openServiceWithPolicy();
    const [alice, bob, next] = [
      await service.enrollIssuer(ALICE),
      await service.enrollIssuer(BOB),
      await createTestSigner(),
    ];
    const rotation = await signRotation(service.connection, alice, next);
    const unproven = await signChange({ ...readChange(rotation), key: bob.signer.publicKey }, alice);
    await expectPostRejected(service, unproven.bytes, "lacks proof");
    await expectPostRejected(service, (await signChange(readChange(rotation), bob)).bytes, `only "${ALICE}"`);
    const selfEnrolled = await signChange(
      readChange(await service.signAction({ action: "add-key", iss: ALICE, key: next.publicKey })),
      alice,
    );
    await expectPostRejected(service, selfEnrolled.bytes, "only the service's root key");
    const batch = [rotation, await signClaim({ iss: ALICE, signer: next }), await signClaim(alice)];
    expect(await service.registerStatements(batch)).toEqual(["ok", "ok", expect.stringContaining("retired")]);
  });

  test("cannot evade a compromise notice by rotating", async () => {
    const service = await openServiceWithPolicy();
    const [alice, attackerKey] = [await service.enrollIssuer(ALICE), await createTestSigner()];
    const since = await service.getLogSize();
    const notice = await service.signAction({
      action: "compromise-key",
      iss: ALICE,
      thumbprint: getThumbprintHex(alice.signer),
      since,
    });
    await service.connection.register(await signRotation(service.connection, alice, attackerKey));
    await service.connection.register(notice);
    await expectPostRejected(
      service,
      (await signClaim({ iss: ALICE, signer: attackerKey })).bytes,
      "marked compromised",
    );
  });

  test("verify only with an enrollment that chains to the trusted service", async () => {
    const [service, untrustedService] = [await openServiceWithPolicy(), await openServiceWithPolicy()];
    const alice = await service.enrollIssuer(ALICE);
    const { statement } = await service.connection.register(await signClaim(alice));
    expect(await verifyStatement(statement, service.trust)).toMatchObject({ vouchedBy: "enrolment" });

    await untrustedService.applyChange({ action: "add-key", iss: ALICE, key: alice.signer.publicKey });
    const [[genesis]] = getPolicyChains(statement);
    const untrustedPolicy = (await untrustedService.connection.getPolicyChain({ iss: ALICE })).statements;
    const verifyWithChains = (policyChains) =>
      verifyStatement(attachEvidence(statement, getReceipts(statement), policyChains), service.trust);
    await expect(verifyWithChains([])).rejects.toEqual(matchBeforehandError("untrusted", "nothing trusted ties a key"));
    await expect(verifyWithChains([untrustedPolicy])).rejects.toEqual(matchBeforehandError("untrusted"));
    await expect(verifyWithChains([[genesis, untrustedPolicy[1]]])).rejects.toEqual(matchBeforehandError("bad-proof"));
  });
});

describe("changes", () => {
  test("expire, and are valid for only one log", async () => {
    const service = await openServiceWithPolicy();
    const action = { action: "admit", admits: { profiles: [], contentTypes: ["*"], didKey: true } };
    await expectPostRejected(service, (await service.signAction(action, { validForMs: -5000 })).bytes, "expired");
    const otherService = await openServiceWithPolicy({
      keys: { ...(await generateLogKeys()), root: service.keys.root },
    });
    await expectPostRejected(otherService, (await service.signAction(action)).bytes, "for another log");
  });

  test.for([false, true])("take effect only if their commit was saved (%s)", async (saved) => {
    const store = await openTempStore();
    const service = await openServiceWithPolicy({ store });
    const restriction = await service.signAction({
      action: "admit",
      admits: { profiles: ["prml"], contentTypes: [], didKey: false },
    });
    const append = store.append.bind(store);
    store.append = async (...args) => {
      store.append = append;
      if (saved) await append(...args);
      throw new Error("the disk failed");
    };
    await expect(service.log.register(restriction.bytes)).rejects.toThrow("the disk failed");
    const [outcome] = await service.registerStatements([await signClaim({ signer: await createTestSigner() })]);
    expect(outcome).toContain(saved ? "does not admit did:key" : "ok");
  });

  test("admit general statements by type, excluding every spelling of the PRML and vnd.beforehand types", async () => {
    const service = await openServiceWithPolicy();
    const signer = await createTestSigner();
    const createStatementWithHeader = async (changes) => ({
      bytes: await resignWithHeader((await signClaim({ signer })).bytes, signer, changes),
    });
    const admitContentTypes = (contentTypes) =>
      service.applyChange({ action: "admit", admits: { profiles: ["prml"], contentTypes, didKey: true } });
    const json = await createStatementWithHeader([[HEADER.contentType, "Application/JSON; charset=utf-8"]]);
    const createHashEnvelope = (alg) =>
      createStatementWithHeader([
        [HEADER.payloadHashAlg, alg],
        [HEADER.preimageContentType, "application/json"],
      ]);
    await expectPostRejected(service, json.bytes, "does not admit the content type");
    await admitContentTypes(["application/json"]);
    expect(
      await service.registerStatements([
        json,
        await createHashEnvelope(-16),
        await createHashEnvelope(-43),
        await createStatementWithHeader([[HEADER.contentType, 50]]),
      ]),
    ).toEqual(["ok", "ok", expect.stringContaining("has 48 bytes"), expect.stringContaining("does not admit")]);

    await admitContentTypes(["*"]);
    const spellings = [
      "APPLICATION/VND.PRML+YAML",
      " application/vnd.prml+yaml",
      "application/vnd.prml+yaml; v=1",
      "application/vnd.\u200bprml+yaml",
      "application/ｖnd.prml+yaml",
      "application/VND.beforehand.policy+json",
    ];
    for (const type of spellings) {
      await expectPostRejected(service, (await createStatementWithHeader([[HEADER.contentType, type]])).bytes, "");
      await expectPostRejected(
        service,
        (
          await createStatementWithHeader([
            [HEADER.payloadHashAlg, -16],
            [HEADER.preimageContentType, type],
          ])
        ).bytes,
        "",
      );
    }
  });
});

describe("service keys", () => {
  async function openRotatedService() {
    const next = await createTestSigner("P-256");
    const keys = {
      ...(await generateLogKeys()),
      find: async (key) => (getThumbprintHex({ publicKey: key }) === getThumbprintHex(next) ? next : undefined),
    };
    const service = await openServiceWithPolicy({ keys });
    const old = await service.connection.register(await signClaim({ signer: await createTestSigner() }));
    const rotation = await service.applyChange({
      action: "rotate-service-key",
      purpose: "receipt",
      key: next.publicKey,
    });
    const fresh = await service.connection.register(await signClaim({ signer: await createTestSigner() }));
    return { ...service, next, old, rotation, fresh };
  }

  /** Returns the same receipt, signed by `signer`. */
  async function forgeReceipt({ inclusion }, signer) {
    const {
      commit,
      inclusion: [{ index, path }],
    } = parseReceipt(inclusion.receipt);
    return encodeInclusionReceipt(
      await signHead({ ...commit, root: inclusion.root, time: 0 }, { name: "x", signer }),
      index,
      path,
    );
  }

  test("each sign for their own range of indexes", async () => {
    const { connection, keys, next, old, rotation, fresh, client } = await openRotatedService();
    const verifyForgedReceipt = async (registered, signer) =>
      verifyReceipt(await forgeReceipt(registered, signer), registered.statement.entry, connection.trust);
    await verifyForgedReceipt(old, keys.receipt);
    await verifyForgedReceipt(fresh, next);
    await expect(verifyForgedReceipt(fresh, keys.receipt)).rejects.toEqual(
      matchBeforehandError("bad-proof", "retired"),
    );
    await expect(verifyForgedReceipt(rotation, keys.receipt)).rejects.toEqual(
      matchBeforehandError("bad-proof", "retired"),
    );
    await expect(verifyForgedReceipt(old, next)).rejects.toEqual(matchBeforehandError("bad-proof", "signs only from"));
    await expect(verifyForgedReceipt(old, keys.history)).rejects.toEqual(matchBeforehandError("untrusted"));
    expect(await client.getReceiptKeys()).toHaveLength(2);
  });

  test("are not reactivated by older statements", async () => {
    const { connection, keys, fresh, client, applyChange } = await openRotatedService();
    const [genesis] = await client.getPolicyStatements();
    const forged = attachEvidence(fresh.statement, [await forgeReceipt(fresh, keys.receipt)], [[genesis]]);
    await expect(verifyStatement(forged, connection.trust)).rejects.toEqual(
      matchBeforehandError("bad-proof", "retired"),
    );

    await applyChange({ action: "compromise-service-key", thumbprint: getThumbprintHex(keys.receipt) });
    await connection.getPolicyChain();
    await expect(verifyPolicyChain([genesis], connection.trust)).rejects.toEqual(matchBeforehandError("compromised"));
    expect(await client.getReceiptKeys()).toHaveLength(1);
  });

  test("must be available, unused, single-purpose, and retired before they are marked compromised", async () => {
    const service = await openRotatedService();
    const expectRejection = async (action, expectedMessage) =>
      expectPostRejected(service, (await service.signAction(action)).bytes, expectedMessage);
    const createRotation = (purpose, { publicKey }) => ({ action: "rotate-service-key", purpose, key: publicKey });
    await expectRejection(createRotation("receipt", await createTestSigner("P-256")), "does not have the private");
    await expectRejection(createRotation("receipt", service.keys.receipt), "used this key before");
    await expectRejection(createRotation("history", service.next), "cannot be reused");
    await expectRejection(
      { action: "compromise-service-key", thumbprint: getThumbprintHex(service.next) },
      "rotate it first",
    );
  });
});
