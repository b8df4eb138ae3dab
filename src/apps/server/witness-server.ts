import { join, resolve } from "node:path";
import type { Signer } from "../../core/crypto/signature.ts";
import { parseVkey } from "../../core/tlog/note.ts";
import { lockDirectory } from "../../platform/directory-lock.ts";
import { createCloseFunction, rethrowOriginalError } from "../../platform/disposal.ts";
import { createPrivateDirectory, pathExists } from "../../platform/files.ts";
import { createKeyFile, readKeyFile } from "../../platform/key-file.ts";
import type { Rate } from "../../service/http/rate-limit.ts";
import type { Database } from "../../service/store/database.ts";
import { openSqlite } from "../../service/store/drivers/sqlite/database.ts";
import { migrate } from "../../service/store/migrations.ts";
import { createWitnessApp } from "../../service/witness/routes.ts";
import { createSqlWitnessStore, hasCosigned, WITNESS_MIGRATIONS } from "../../service/witness/store.ts";
import { Witness } from "../../service/witness/witness.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { Logger } from "../shared/service.ts";
import { createAddressReader, type ListenOptions, listen } from "./listener.ts";

export interface WitnessServerOptions extends Partial<ListenOptions> {
  /** The directory that contains the witness's key and its cosigned checkpoints. */
  readonly data: string;
  /** The verifier keys of the logs that it follows. */
  readonly logs: readonly string[];
  /** Requests per second for each client address. */
  readonly rateLimit?: Rate | undefined;
  /** The header in which a proxy sends the client's address. By default, none is trusted. */
  readonly clientAddressHeader?: string | undefined;
  readonly logger?: Logger | undefined;
}

export interface WitnessServer {
  readonly url: string;
  readonly vkey: string;
  close(): Promise<void>;
}

/** Requests per second. A log node sends about one per second, and several nodes may share an address. */
const DEFAULT_RATE_LIMIT = 50;

/**
 * Starts a C2SP witness on SQLite. An empty directory becomes a new witness, with a new key.
 * @param options The data directory, the logs to witness and the listening address.
 * @returns The listening server and its verifier key.
 * @throws BeforehandError if an option is invalid, the port is in use, or the directory is locked or lacks its key or
 * its database.
 * @example const { url, vkey } = await startWitness({ data: "./witness", logs: [logVkey], port: 0 });
 */
export function startWitness(options: WitnessServerOptions): Promise<WitnessServer> {
  return assembleWitness(options).catch(rethrowOriginalError);
}

async function assembleWitness(options: WitnessServerOptions): Promise<WitnessServer> {
  const { host = "127.0.0.1", port = 8081, rateLimit = DEFAULT_RATE_LIMIT, logger } = options;
  const logs = options.logs.map((vkey) => parseVkey(vkey, "log"));
  const data = resolve(options.data);
  const [keyPath, statePath] = [join(data, "witness.jwk"), join(data, "witness.sqlite")];

  await using stack = new AsyncDisposableStack();
  const listener = await listen({ ...options, host, port }, "public");
  stack.defer(listener.close);
  await createPrivateDirectory(data);
  stack.defer(lockDirectory(data));
  const existingKey = await readKeyFile(keyPath);
  if (existingKey && !(await pathExists(statePath))) throw createLostStateError(statePath);
  const database = await openSqlite(statePath);
  stack.defer(() => database.close());
  if (existingKey) await hasCosigned(database).catch((cause) => Promise.reject(createLostStateError(statePath, cause)));
  await migrate(database, WITNESS_MIGRATIONS);

  const witness = new Witness({
    store: createSqlWitnessStore(database),
    signer: existingKey ?? (await createWitnessKey(keyPath, database)),
    logs,
    onRejection: ({ origin, conclusive }) =>
      logger?.error({ origin, conclusive }, "rejected a checkpoint; see GET /refusals"),
  });
  const app = createWitnessApp(witness, {
    rateLimit,
    getClientAddress: createAddressReader(options.clientAddressHeader),
    onError: (err) => logger?.error({ err }, "request failed"),
  });
  listener.serve(app);
  // Added again so that it runs first: requests in progress need the database.
  stack.defer(listener.close);
  return { url: listener.url, vkey: witness.key.vkey, close: createCloseFunction(stack) };
}

/** The key is created after the tables, so a key without tables always means that state was lost. */
async function createWitnessKey(path: string, database: Database): Promise<Signer> {
  if (!(await hasCosigned(database))) return createKeyFile(path);
  throw new BeforehandError("storage", `this witness's key, ${path}, is missing; restore it, or use a new directory`);
}

function createLostStateError(path: string, cause?: unknown): BeforehandError {
  return new BeforehandError(
    "storage",
    `this witness has lost its state, ${path}, and could be made to cosign a fork; start a new witness in a new directory`,
    { cause },
  );
}
