import { cpSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Connection } from "../../src/client/connection.ts";
import { signHandover, signNextChange } from "../../src/client/policy.ts";
import { computeThumbprintHex } from "../../src/core/cose/key.ts";
import { sha256Hex } from "../../src/core/crypto/primitives.ts";
import { readChange, signChange } from "../../src/core/scitt/policy/change.ts";
import { verifyPolicyChain } from "../../src/core/scitt/policy-chain.ts";
import { addTrustedService, encodeTrust, parseTrust } from "../../src/core/scitt/trust.ts";
import { verifyStatement } from "../../src/core/scitt/verify-statement.ts";
import { CliWorkspace, createClaimYaml, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { matchBeforehandError } from "../support/matchers.ts";
import { createTempDirectory, generateLogKeys, openService, spawnService } from "../support/service.ts";
import { createTestSigner, signSealedStatement } from "../support/statements.ts";

const ISSUER = "https://evals.example";

/** Creates an in-process log that has every key in `spareKeys`, and has approved `successor`. */
async function createLog(initialKeys) {
  const [successor, spareKeys] = [await createTestSigner("P-256"), []];
  const keys = {
    ...(initialKeys ?? (await generateLogKeys())),
    find: async (key) =>
      spareKeys.find(({ publicKey }) => computeThumbprintHex(publicKey) === computeThumbprintHex(key)),
    getRootSuccessor: async () => computeThumbprintHex(successor.publicKey),
  };
  const service = await openService({ keys });
  const connection = await Connection.open(service.client, { trust: service.trust });
  return {
    ...service,
    connection,
    successor,
    handOver: async () => connection.register(await signHandover(connection, keys.root, successor)),
    registerClaim: async () =>
      (await connection.register(await signSealedStatement(await createTestSigner()))).statement,
    async rotateReceiptKey(root = keys.root) {
      const signer = await createTestSigner("P-256");
      spareKeys.push(signer);
      const action = { action: "rotate-service-key", purpose: "receipt", key: signer.publicKey };
      await connection.register(await signNextChange(connection, action, root));
    },
    readService: async () => (await verifyPolicyChain(await service.client.getPolicyStatements())).service,
  };
}

describe("the log", () => {
  test("rejects a handover without proof of possession, to an unapproved key, or to a key it has used", async () => {
    const { connection, keys, successor, handOver } = await createLog();
    const handover = await signHandover(connection, keys.root, successor);
    const attacker = await createTestSigner();
    const rejections = [
      [await signChange({ ...readChange(handover), key: attacker.publicKey }, { signer: keys.root }), "lacks proof"],
      [await signChange(readChange(handover), { signer: successor }), "only the service's root key"],
      [await signHandover(connection, keys.root, attacker), "has not approved"],
    ];
    for (const [statement, message] of rejections) {
      await expect(connection.register(statement)).rejects.toThrow(message);
    }
    await handOver();
    await expect(connection.register(await signHandover(connection, successor, successor))).rejects.toThrow(
      "has used this key before",
    );
  });

  test("rejects the old root key from the next entry on, and still returns the receipts of its changes", async () => {
    const { connection, keys, successor } = await createLog();
    const enrollment = await signNextChange(
      connection,
      { action: "add-key", iss: ISSUER, key: successor.publicKey },
      keys.root,
    );
    const handover = await signHandover(connection, keys.root, successor);
    // The successor's own rotation in the same batch must not bypass the check that the service has the key.
    const rotation = await signChange(
      {
        action: "rotate-service-key",
        purpose: "history",
        key: (await createTestSigner()).publicKey,
        previous: sha256Hex(handover.payload),
        expires: readChange(handover).expires,
      },
      { signer: successor },
    );
    const [registered, ...rejected] = await connection.registerBatch([handover, enrollment, rotation]);
    expect(rejected).toEqual(Array(2).fill(matchBeforehandError("rejected", "only the service's root key")));
    expect((await connection.register(handover)).inclusion.index).toBe(registered.inclusion.index);
  });
});

describe("a verifier who has pinned the handover", () => {
  /** The attacker's log has the real root key. With `sharesGenesis` it also continues from the real entry 0. */
  async function createLogs(sharesGenesis) {
    const real = await createLog();
    const forged = await createLog(sharesGenesis ? real.keys : { ...(await generateLogKeys()), root: real.keys.root });
    const oldEvidence = await real.registerClaim();
    await real.rotateReceiptKey();
    await real.handOver();
    await forged.rotateReceiptKey();
    const pinned = parseTrust(encodeTrust({ services: [await real.readService()] }));
    return { real, forged, oldEvidence, pinned };
  }

  test.each([false, true])("rejects the retired root key's forgery (real entry 0: %s)", async (sharesGenesis) => {
    const { real, forged, oldEvidence, pinned } = await createLogs(sharesGenesis);
    const forgery = await forged.registerClaim();
    // The fingerprint alone cannot distinguish the two logs, which is why the trust file pins the handover.
    await verifyStatement(forgery, { services: [{ fingerprint: real.log.fingerprint, urls: [], keys: [] }] });
    await expect(verifyStatement(forgery, pinned)).rejects.toEqual(
      matchBeforehandError("compromised", "contradict the handover"),
    );
    const forgedService = await forged.readService();
    expect(() => addTrustedService(pinned, forgedService)).toThrow("not among those registered before the handover");
    await forged.handOver();
    const attackerService = await forged.readService();
    expect(() => addTrustedService(pinned, attackerService)).toThrow("contradict the handover");

    await verifyStatement(oldEvidence, pinned);
    await real.rotateReceiptKey(real.successor);
    await verifyStatement(await real.registerClaim(), pinned);
  });

  test("discards the keys that it previously accepted from the attacker", async () => {
    const { real, forged, pinned } = await createLogs(false);
    const repaired = addTrustedService({ services: [await forged.readService()] }, await real.readService());
    expect(encodeTrust(repaired)).toEqual(encodeTrust(addTrustedService({ services: [] }, pinned.services[0])));
  });

  test("rejects policy statements that skip the handover, and accepts those that predate it", async () => {
    const real = await createLog();
    // With the service's keys too, the attacker obtains receipts for the old root key's later changes.
    const forged = await createLog(real.keys);
    const staleService = await real.readService();
    await real.handOver();
    const pinned = addTrustedService({ services: [await real.readService()] }, staleService);
    expect(pinned.services[0].handover).toMatchObject({
      index: 1,
      rootKey: computeThumbprintHex(real.successor.publicKey),
    });

    const action = { action: "add-key", iss: ISSUER, key: real.successor.publicKey };
    await forged.connection.register(await signNextChange(forged.connection, action, real.keys.root));
    await expect(verifyPolicyChain(await forged.client.getPolicyStatements({ iss: ISSUER }), pinned)).rejects.toEqual(
      matchBeforehandError("bad-proof", "omit the handover"),
    );
    await real.connection.register(await signNextChange(real.connection, action, real.successor));
    const [genesis, , enrollment] = await real.client.getPolicyStatements({ iss: ISSUER });
    await expect(verifyPolicyChain([genesis, enrollment])).rejects.toThrow("only the service's root key");
  });
});

test("the commands follow two handovers under one fingerprint, and reject a log by the retired key", async () => {
  const service = await spawnService();
  const keys = join(service.data, "keys");
  const operator = new CliWorkspace(service, { BEFOREHAND_KEYS: keys });
  const evaluator = await CliWorkspace.createForEvaluator(service);
  await operator.runExpectingExit(0, "policy", "enrol", ISSUER, evaluator.iss);
  await evaluator.runExpectingExit(0, "register", MANIFEST_FILE);
  for (const name of ["second.jwk", "third.jwk"]) {
    await operator.runExpectingExit(0, "keygen", "--out", name);
    await operator.runExpectingExit(0, "policy", "rotate-root-key", name);
    expect(await operator.runExpectingExit(2, "policy", "did-key", "off")).toContain("not the service's root key");
    operator.env.BEFOREHAND_KEY = name;
  }
  await operator.runExpectingExit(0, "policy", "did-key", "off", "--fingerprint", service.fingerprint);
  await operator.runExpectingExit(0, "policy", "rotate-service-key");

  const verifier = await evaluator.copy([`${MANIFEST_FILE}.scitt`], { BEFOREHAND_FINGERPRINT: service.fingerprint });
  evaluator.write("next.yaml", createClaimYaml());
  await evaluator.runExpectingExit(0, "register", "next.yaml");
  await verifier.runExpectingExit(0, "verify", evaluator.resolvePath("next.yaml"), "--offline");
  const { rootKey } = await verifier.runJson(0, "policy", "show");
  expect(await verifier.runExpectingExit(0, "trust", "add", service.url)).toContain(`${rootKey}, since the handover`);
  await verifier.runExpectingExit(0, "verify", `${MANIFEST_FILE}.scitt`, "--offline");
  await verifier.runExpectingExit(0, "audit", service.url, "--mirror", "mirror");
  await service.stop();
  await operator.runExpectingExit(0, "policy", "replace-service-keys", "--data", service.data, "--stolen", "receipt");
  await verifier.runExpectingExit(0, "audit", service.data);

  const attackerData = createTempDirectory();
  cpSync(join(keys, "root.jwk"), join(attackerData, "keys/root.jwk"));
  const attacker = await spawnService(attackerData);
  expect(attacker.fingerprint).toBe(service.fingerprint);
  expect(await verifier.runExpectingExit(3, "trust", "add", attacker.url)).toContain("handover");
  expect(await verifier.runExpectingExit(3, "audit", attackerData)).toContain("contradict the handover");
});
