import type { JsonObject } from "../format/canonical.ts";
import type { KeyRecovery, KeyState, RegistryInit } from "../registry/manage/keys.ts";
import type { RegistryHttpClient } from "./http-client.ts";

const BASE_PATH = "/operator/pregen";

/**
 * The operations that require control of the deployment, for a registry in a Worker, whose database cannot be opened
 * directly. Each method throws as `sendRequest` does.
 */
export class WorkerRegistryAdmin {
  readonly #client: RegistryHttpClient;

  /** @param client Has the Worker's operator token, which is not a registry credential. */
  constructor(client: RegistryHttpClient) {
    this.#client = client;
  }

  /** Initializes the registry with `init` from `createRegistryInit`, and returns the registry operator's first token. */
  async initializeRegistry(init: RegistryInit): Promise<string> {
    return (await this.#client.sendRequest("POST", BASE_PATH, { body: init })).token as string;
  }

  /** Returns a new operator `credential_id` and `token`. With `revoke_others`, all other operator tokens are revoked. */
  issueOperatorToken(options: { readonly revoke_others: boolean }): Promise<JsonObject> {
    return this.#client.sendRequest("POST", `${BASE_PATH}/token`, { body: options });
  }

  /** Returns the registry's public keys and directory, for `createKeyRecovery`. */
  async getKeyState(): Promise<KeyState> {
    return (await this.#client.sendRequest("GET", `${BASE_PATH}/keys`)) as unknown as KeyState;
  }

  /** Installs the keys and directory in `recovery`. */
  async recoverKeys(recovery: KeyRecovery): Promise<void> {
    await this.#client.sendRequest("PUT", `${BASE_PATH}/keys`, { body: recovery });
  }
}
