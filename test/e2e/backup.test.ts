import { cpSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Client } from "../../src/client/client.ts";
import { CliWorkspace, createClaimYaml, MANIFEST_FILE } from "../support/cli-workspace.ts";
import { createPostgresDatabase, describePostgres } from "../support/postgres.ts";
import { createTempDirectory, spawnService } from "../support/service.ts";
import { signSealedStatements } from "../support/statements.ts";

async function startServiceWithClaim(...flags) {
  const service = await spawnService(createTempDirectory(), "--rate-limit", "off", ...flags);
  const workspace = await CliWorkspace.createForEvaluator(service);
  await workspace.runExpectingExit(0, "register", MANIFEST_FILE);
  const keys = ["--keys", join(service.data, "keys")];
  const expectVerifiesAt = async ({ url }, name = MANIFEST_FILE) =>
    workspace.runExpectingExit(0, "verify", name, "--online", "--service", url);
  return { service, workspace, keys, expectVerifiesAt };
}

async function backUpUnderLoad({ service, workspace }, ...flags) {
  let isLoadRunning = true;
  const load = (async () => {
    while (isLoadRunning)
      await new Client(service.url).registerBatch(
        (await signSealedStatements(workspace.signer, 50)).map(({ bytes }) => bytes),
      );
  })();
  const { size } = await workspace.runJson(0, "backup", "copy", ...flags).finally(() => (isLoadRunning = false));
  await load;
  expect(await workspace.runJson(0, "audit", "copy")).toMatchObject({ size });
}

describe.concurrent("a backup", () => {
  test("is consistent under load, and signs again only after it has caught up", async () => {
    const fixture = await startServiceWithClaim();
    const { service, workspace, keys, expectVerifiesAt } = fixture;
    await backUpUnderLoad(fixture, "--data", service.data);
    await workspace.runExpectingExit(2, "backup", "copy", "--data", service.data);
    await workspace.runExpectingExit(0, "audit", service.url, "--mirror", "early");
    workspace.write("later.yaml", createClaimYaml());
    await workspace.runExpectingExit(0, "register", "later.yaml");
    await service.stop();
    await workspace.runExpectingExit(0, "audit", service.data, "--mirror", "mirror");

    // Signing is disabled even if the keys directory has no head record.
    const keysWithoutHead = createTempDirectory();
    cpSync(keys[1], keysWithoutHead, { recursive: true, filter: (path) => !path.endsWith("head.json") });
    await expect(spawnService(workspace.resolvePath("copy"), "--keys", keysWithoutHead)).rejects.toThrow("is a backup");
    await expect(spawnService(workspace.resolvePath("early"), "--keys", keysWithoutHead)).rejects.toThrow(
      "is a mirror",
    );
    expect(await workspace.runExpectingExit(2, "audit", "mirror", "--mirror", service.data)).toContain("not a mirror");

    await workspace.runExpectingExit(2, "restore", "copy", "--data", "new", ...keys);
    expect(await workspace.runExpectingExit(2, "restore", "copy", "--data", "new", "--mirror", "early")).toContain(
      "no keys",
    );
    expect(
      await workspace.runExpectingExit(1, "restore", "copy", "--data", "new", "--mirror", "early", ...keys),
    ).toContain("would fork");
    expect(workspace.has("new")).toBe(false);
    await workspace.runExpectingExit(0, "restore", "copy", "--data", "new", "--mirror", "mirror", ...keys);
    const restored = await spawnService(workspace.resolvePath("new"), ...keys);
    for (const name of [MANIFEST_FILE, "later.yaml"]) await expectVerifiesAt(restored, name);
    await workspace.runExpectingExit(0, "audit", restored.url);
    await workspace.runExpectingExit(
      0,
      "restore",
      "mirror",
      "--data",
      "last-resort",
      "--accept-loss",
      "--keys",
      keysWithoutHead,
    );
  });

  test("restores a serving log with its recovery secret after the data disk is lost, and discloses no key", async () => {
    const { service, workspace, expectVerifiesAt } = await startServiceWithClaim();
    const runBackup = (name, ...flags) => workspace.runJson(0, "backup", name, "--data", service.data, ...flags);
    const { recoverySecret } = await runBackup("first");
    expect(await runBackup("second")).toMatchObject({ keysIncluded: true, recoverySecret: null });
    const renewed = await runBackup("third", "--new-recovery-secret");
    workspace.write("later.yaml", createClaimYaml());
    await workspace.runExpectingExit(0, "register", "later.yaml");
    await service.stop();
    await workspace.runExpectingExit(0, "audit", service.data, "--mirror", "mirror");

    const keysDirectory = join(service.data, "keys");
    const readAllFiles = (directory) =>
      readdirSync(directory).map((name) => readFileSync(join(directory, name), "latin1"));
    const privateKeys = readAllFiles(keysDirectory).flatMap((text) => /"d":"([^"]+)"/.exec(text)?.[1] ?? []);
    expect(privateKeys).toHaveLength(5);
    const backupContent = readAllFiles(workspace.resolvePath("second")).join();
    for (const key of privateKeys) expect(backupContent).not.toContain(key);
    expect(readAllFiles(keysDirectory).join() + backupContent).not.toContain("AGE-SECRET-KEY");
    rmSync(service.data, { recursive: true });

    const restoreArgs = [
      "restore",
      "second",
      "--data",
      "new",
      "--mirror",
      "mirror",
      "--recovery-secret-file",
      "secret",
    ];
    for (const [secret, cause] of [
      [renewed.recoverySecret, "does not decrypt"],
      [recoverySecret.slice(0, -1), "mistyped"],
    ]) {
      workspace.write("secret", secret);
      const output = await workspace.runExpectingExit(2, ...restoreArgs);
      expect([output.includes(cause), output.includes(secret), workspace.has("new")]).toEqual([true, false, false]);
    }
    workspace.write("secret", `\uFEFF  secret  ${recoverySecret.toLowerCase()}\r\n`);
    expect(await workspace.runExpectingExit(0, ...restoreArgs)).toContain("ready to serve");
    expect(statSync(workspace.resolvePath("new/keys/root.jwk")).mode & 0o777).toBe(0o600);
    const restored = await spawnService(workspace.resolvePath("new"));
    for (const name of [MANIFEST_FILE, "later.yaml"]) await expectVerifiesAt(restored, name);
    await workspace.runExpectingExit(
      0,
      "policy",
      "admit",
      "text/plain",
      "--keys",
      "new/keys",
      "--service",
      restored.url,
    );
    await workspace.runExpectingExit(0, "audit", restored.url);
    expect((await workspace.runJson(0, "backup", "fourth", "--data", "new")).recoverySecret).toBeNull();
  });

  test("without a recovery secret or service keys serves again with keys authorized by the root key", async () => {
    const { service, workspace, expectVerifiesAt } = await startServiceWithClaim();
    await service.stop();
    await workspace.runExpectingExit(0, "backup", "copy", "--data", service.data);
    const target = ["--data", "new", "--keys", "new/keys"];
    const { missingKeys } = await workspace.runJson(0, "restore", "copy", "--accept-loss", ...target);
    expect(missingKeys).toHaveLength(4);
    const rootKey = join(service.data, "keys/root.jwk");
    await workspace.runExpectingExit(
      0,
      "policy",
      "replace-service-keys",
      "--key",
      rootKey,
      ...target,
      "--lost",
      ...missingKeys,
    );
    await expectVerifiesAt(await spawnService(workspace.resolvePath("new")));
    await workspace.runExpectingExit(0, "audit", "new");
  });

  test("with a registry is not copied until the loss is accepted, and then the same command succeeds", async () => {
    const workspace = new CliWorkspace();
    await workspace.runExpectingExit(0, "pregen", "sandbox", "--data", "data");
    await (await spawnService(workspace.resolvePath("data"))).stop();
    await workspace.runExpectingExit(0, "backup", "copy");
    await workspace.runExpectingExit(0, "audit", "data", "--mirror", "mirror");
    const restoreArgs = ["restore", "copy", "--data", "new", "--keys", "data/keys", "--mirror", "mirror"];
    expect(await workspace.runExpectingExit(2, ...restoreArgs)).toContain("add --accept-loss");
    expect(workspace.has("new")).toBe(false);
    expect(await workspace.runExpectingExit(0, ...restoreArgs, "--accept-loss")).toContain("operator-token");
  });

  test("can be served after accepting a loss, which a lost receipt exposes, and restores no revoked token", async () => {
    const { service, workspace, keys, expectVerifiesAt } = await startServiceWithClaim();
    const { token } = await workspace.runJson(0, "token", "create", "leaked", "--data", service.data);
    await workspace.runExpectingExit(0, "backup", "copy", "--data", service.data);
    await workspace.runExpectingExit(0, "token", "revoke", "leaked", "--data", service.data);
    workspace.write("later.yaml", createClaimYaml());
    await workspace.runExpectingExit(0, "register", "later.yaml");
    await service.stop();
    await workspace.runExpectingExit(0, "restore", "--data", "copy", "--accept-loss", ...keys);
    const restored = await spawnService(workspace.resolvePath("copy"), ...keys);
    await expectVerifiesAt(restored);
    await workspace.runExpectingExit(3, "verify", "later.yaml", "--online", "--service", restored.url);
    const { status } = await fetch(`${restored.url}/entries/0`, { headers: { authorization: `Bearer ${token}` } });
    expect(status).toBe(401);
  });
});

describePostgres("moving a log", () => {
  test("to PostgreSQL and back preserves every receipt and token, and leaves one store that can sign", async () => {
    const { service, workspace, keys, expectVerifiesAt } = await startServiceWithClaim();
    const postgresFlags = ["--database-url", `${await createPostgresDatabase()}?application_name=renamed`];
    await workspace.runExpectingExit(0, "token", "create", "ci", "--data", service.data);
    const moveToPostgresArgs = ["move", "--to", "postgres", "--data", service.data, ...postgresFlags];
    expect(await workspace.runExpectingExit(1, ...moveToPostgresArgs)).toContain("already using");
    await service.stop();
    await workspace.runExpectingExit(0, ...moveToPostgresArgs);
    await expect(spawnService(service.data)).rejects.toThrow("has been moved");

    const node = await spawnService(createTempDirectory(), "--rate-limit", "off", ...keys, ...postgresFlags);
    await expectVerifiesAt(node);
    workspace.edit("0.75", "0.7");
    await workspace.runExpectingExit(0, "amend", MANIFEST_FILE, "--service", node.url);
    await backUpUnderLoad({ service: node, workspace }, ...postgresFlags);
    const moveToSqliteArgs = ["move", "--to", "sqlite", "--data", "back", ...postgresFlags];
    expect(await workspace.runExpectingExit(2, ...moveToSqliteArgs)).toContain("stop every node");
    expect(await workspace.runExpectingExit(2, "restore", "--accept-loss", ...keys, ...postgresFlags)).toContain(
      "stop every node",
    );
    await node.stop();
    await workspace.runExpectingExit(0, ...moveToSqliteArgs);

    const sqliteService = await spawnService(workspace.resolvePath("back"), ...keys);
    await expectVerifiesAt(sqliteService);
    await workspace.runExpectingExit(0, "audit", "back");
    expect(await workspace.runExpectingExit(0, "token", "list", "--data", "back")).toContain("ci");
  });
});
