import { RegistryHttpClient } from "../../../../profiles/pregen/client/http-client.ts";
import {
  checkIdentity,
  createKeyRecovery,
  createRegistryInit,
  type RegistryIdentity,
} from "../../../../profiles/pregen/client/initialization.ts";
import { rotateOperatorKey } from "../../../../profiles/pregen/client/operator.ts";
import { populateSandbox } from "../../../../profiles/pregen/client/sandbox.ts";
import { WorkerRegistryAdmin } from "../../../../profiles/pregen/client/worker-admin.ts";
import { parseVerifyingKey, type SigningKey, toSigningKey } from "../../../../profiles/pregen/format/keys.ts";
import type { Vault } from "../../../../profiles/pregen/format/vault.ts";
import { AnchoredRoots } from "../../../../profiles/pregen/registry/anchored-roots.ts";
import { createRegistryApp } from "../../../../profiles/pregen/registry/http/app.ts";
import {
  getKeyState,
  initializeRegistry,
  type RegistryInit,
  recoverKeys,
  requireUninitialized,
} from "../../../../profiles/pregen/registry/manage/keys.ts";
import { issueOperatorToken } from "../../../../profiles/pregen/registry/manage/parties.ts";
import { Registry } from "../../../../profiles/pregen/registry/registry.ts";
import { RegistryStore } from "../../../../profiles/pregen/registry/state/store.ts";
import { createKeyFile, readKeyFile } from "../../../platform/key-file.ts";
import { assertNoSigningBlock } from "../../../service/store/signing-block.ts";
import { SqlStore } from "../../../service/store/sql-store.ts";
import { BeforehandError } from "../../../util/errors.ts";
import { type DatabaseOptions, openDatabase, openReadOnlyDatabase } from "../../server/database.ts";
import {
  getRegistryKeyPath,
  hasRegistry,
  initializeVault,
  prependMasterKey,
  readOrCreateVault,
  readVault,
} from "../../server/registry-keys.ts";
import type { KeysOptions } from "../../server/service-keys.ts";
import type { CommonFlags } from "../flags.ts";
import { printDiagnostic, type Report } from "../output.ts";
import { createRegistryClient, toOutlineReport } from "./pregen-api.ts";

interface SetupFlags extends CommonFlags, KeysOptions {
  readonly stewardKeyFile?: string;
  /** The registry is in the Worker at --service, whose database no command can open. */
  readonly worker?: boolean;
}

const SANDBOX_IDENTITY: RegistryIdentity = { name: "Sandbox", prefix: "TEST", api: "https://localhost", sandbox: true };

export async function initRegistry(
  flags: SetupFlags & { name?: string; prefix: string; url: string },
): Promise<Report> {
  const { prefix, name = prefix, url } = flags;
  const result = await setUpRegistry(flags, { name, prefix, api: url.replace(/\/+$/, ""), sandbox: false });
  printDiagnostic(
    "The operator's token is shown only once. Back up the master key, and keep the steward key off the server.",
    "This registry is not publicly listed: send providers the steward's or the operator's public key yourself.",
    ...(flags.worker ? [] : ["It is served from the next start of `beforehand serve`."]),
  );
  return toOutlineReport(result);
}

export async function initSandbox(flags: SetupFlags): Promise<Report> {
  return toOutlineReport(await setUpRegistry(flags, SANDBOX_IDENTITY, populateSandbox));
}

/** Issues an operator token without an existing one. Requires the database and the master key. */
export async function createOperatorToken(flags: SetupFlags & { revokeOthers?: boolean }): Promise<Report> {
  const options = { revoke_others: flags.revokeOthers ?? false };
  const issueDirectly = async (registry: Registry): Promise<object> => {
    // Recovery from a loss would revoke a token that was issued before it.
    await registry.start();
    return registry.sequencer.run((tx) => issueOperatorToken(tx, options));
  };
  if (flags.worker) return toOutlineReport(await (await createWorkerAdmin(flags)).issueOperatorToken(options));
  await requireRegistry(flags);
  return toOutlineReport(await withRegistry(flags, await readVault(flags), issueDirectly));
}

export async function rotateMasterKey(flags: SetupFlags): Promise<Report> {
  const { masterKeyId } = await prependMasterKey(flags);
  printDiagnostic(
    "Back up the key file, and restart the service. With several nodes, copy the file to all of them first.",
    "For a Worker, put the whole file in BEFOREHAND_PREGEN_KEY.",
  );
  return toOutlineReport({ masterKeyId, masterKeyFile: getRegistryKeyPath(flags, "master.key") });
}

/** Replaces the master or steward key. Each new key file is written before it is used, and is reused on a retry. */
export async function replaceKeys(flags: SetupFlags & { master?: boolean; steward?: boolean }): Promise<Report> {
  if (!flags.master && !flags.steward) throw new BeforehandError("usage", "--master, --steward or both are required");
  if (!flags.worker) await requireRegistry(flags);
  const worker = flags.worker ? await createWorkerAdmin(flags) : undefined;
  const state = worker ? await worker.getKeyState() : await readStoredKeyState(flags);

  const steward = await (flags.steward ? readOrCreateStewardKey(flags) : requireStewardKey(flags));
  if ((steward.hex === state.steward_public_key_hex) === Boolean(flags.steward)) {
    const path = getStewardKeyPath(flags);
    throw new BeforehandError(
      "usage",
      flags.steward
        ? `${path} is the current steward key; move it away first`
        : `${path} is not the current steward key`,
    );
  }
  const vault = await (flags.master ? readOrCreateVault(flags) : readVault(flags));
  const key = flags.master ? await vault.generateEncryptedKey() : undefined;
  const recovery = await createKeyRecovery(state, steward, key);
  if (worker) await worker.recoverKeys(recovery);
  else await withRegistry(flags, vault, ({ sequencer }) => sequencer.run((tx) => recoverKeys(tx, recovery)));

  printDiagnostic("Back up the new key files, and send providers the new public keys.");
  if (flags.master && !flags.worker) printDiagnostic("Restart the service.");
  const operatorPublicKeyHex = key?.publicKeyHex ?? state.operator_public_key_hex;
  return toOutlineReport({
    operatorKeyId: parseVerifyingKey(operatorPublicKeyHex).id,
    operatorPublicKeyHex,
    stewardPublicKeyHex: steward.hex,
    sequence: recovery.directory.sequence,
  });
}

export async function rotateKey(flags: SetupFlags): Promise<Report> {
  const steward = await requireStewardKey(flags);
  const result = await rotateOperatorKey(await createRegistryClient(flags), steward);
  printDiagnostic("Providers need the new directory, or the new key among their pins.");
  return toOutlineReport(result);
}

async function setUpRegistry(
  flags: SetupFlags,
  identity: RegistryIdentity,
  populate?: (operator: RegistryHttpClient) => Promise<object>,
): Promise<object> {
  checkIdentity(identity);
  const vault = await initializeVault(flags);
  const createInitialState = async (): Promise<RegistryInit> =>
    createRegistryInit(identity, vault, await readOrCreateStewardKey(flags));
  const finishSetup = async (
    initialState: RegistryInit,
    client: RegistryHttpClient,
    operatorToken: string,
  ): Promise<object> => ({
    ...(await populate?.(client.withToken(operatorToken))),
    operatorToken,
    ...describeKeys(initialState, flags),
  });
  if (flags.worker) {
    const client = await createRegistryClient(flags);
    const initialState = await createInitialState();
    return finishSetup(initialState, client, await new WorkerRegistryAdmin(client).initializeRegistry(initialState));
  }
  return withRegistry(flags, vault, async (registry) => {
    // Checked first, so that a repeated `init` creates no steward key in place of one that was moved offline.
    await requireUninitialized(registry.store);
    const initialState = await createInitialState();
    const { token } = await registry.sequencer.run((tx) => initializeRegistry(tx, initialState));
    const app = createRegistryApp(registry, { rateLimit: "off", getClientAddress: () => "" });
    // `fetch` calls the app in this process, so `url` is never resolved.
    const client = new RegistryHttpClient({
      url: "http://localhost",
      fetch: (url, request) => app.request(url, request),
    });
    return finishSetup(initialState, client, token);
  });
}

function describeKeys({ prefix, key, steward_public_key_hex }: RegistryInit, flags: SetupFlags): object {
  return {
    prefix,
    operatorKeyId: parseVerifyingKey(key.publicKeyHex).id,
    operatorPublicKeyHex: key.publicKeyHex,
    stewardPublicKeyHex: steward_public_key_hex,
    masterKeyFile: getRegistryKeyPath(flags, "master.key"),
    stewardKeyFile: getStewardKeyPath(flags),
  };
}

/** Runs `action` on the registry without a log. The server anchors the resulting audit events when it next runs. */
async function withRegistry<T>(
  flags: SetupFlags,
  vault: Vault,
  action: (registry: Registry) => Promise<T>,
): Promise<T> {
  const database = await openDatabase(flags);
  const throwLogUnavailable = (): never => {
    throw new BeforehandError("unavailable", "the log is available only to a running service");
  };
  try {
    const roots = new AnchoredRoots(await SqlStore.open(database));
    await assertNoSigningBlock(database);
    const store = await RegistryStore.open(database);
    return await action(
      new Registry(
        {
          roots,
          register: throwLogUnavailable,
          getTransparentStatement: throwLogUnavailable,
          getWitnessProofs: throwLogUnavailable,
        },
        { store, vault },
      ),
    );
  } finally {
    await database.close();
  }
}

async function requireRegistry(flags: SetupFlags): Promise<void> {
  if (await hasRegistry(flags)) return;
  throw new BeforehandError("usage", "this log has no registry; set one up with `beforehand pregen init`");
}

async function requireStewardKey(flags: SetupFlags): Promise<SigningKey> {
  const path = getStewardKeyPath(flags);
  const signer = await readKeyFile(path);
  if (!signer) throw new BeforehandError("usage", `there is no steward key at ${path}; pass --steward-key-file`);
  return toSigningKey(signer);
}

function getStewardKeyPath(flags: SetupFlags): string {
  return flags.stewardKeyFile ?? getRegistryKeyPath(flags, "steward.jwk");
}

async function readOrCreateStewardKey(flags: SetupFlags): Promise<SigningKey> {
  const path = getStewardKeyPath(flags);
  return toSigningKey((await readKeyFile(path)) ?? (await createKeyFile(path)));
}

async function createWorkerAdmin(flags: SetupFlags): Promise<WorkerRegistryAdmin> {
  return new WorkerRegistryAdmin(await createRegistryClient(flags));
}

async function readStoredKeyState(options: DatabaseOptions): ReturnType<typeof getKeyState> {
  await using database = await openReadOnlyDatabase(options);
  return await getKeyState(await RegistryStore.open(database));
}
