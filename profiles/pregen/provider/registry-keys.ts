import { BeforehandError } from "../../../src/util/errors.ts";
import { quote } from "../../../src/util/text.ts";
import type { RegistryHttpClient } from "../client/http-client.ts";
import { getNamespace } from "../format/code.ts";
import type { KeySet } from "../format/keys.ts";
import { parseVerifyingKey } from "../format/keys.ts";
import { findRegistry } from "../verify/directory.ts";
import { type OperatorTrust, parseKeySet } from "../verify/operators.ts";

export type ProviderTrust = Pick<OperatorTrust, "operatorKeys" | "directory">;

/** The keys that are trusted to sign the responses of one registry URL (V-1). */
export class RegistryKeys {
  readonly #client: RegistryHttpClient;
  readonly #trust: OperatorTrust;
  #keySet: KeySet | undefined;

  constructor(client: RegistryHttpClient, { operatorKeys = [], directory }: ProviderTrust) {
    if (operatorKeys.length === 0 && !directory) {
      throw new BeforehandError(
        "usage",
        "operatorKeys or directory is required: a key from the registry itself proves nothing",
      );
    }
    const registries = directory?.registries.filter(({ api }) => new URL(api).href.replace(/\/+$/, "") === client.url);
    if (registries?.length === 0) throw new BeforehandError("usage", `the directory has no registry at ${client.url}`);
    this.#client = client;
    this.#trust = { operatorKeys: operatorKeys.map((hex) => parseVerifyingKey(hex).hex), directory, registries };
  }

  /** Throws for another registry's subject, so that it is never sent to this one (V-11). */
  requireOwnSubject(subject: string): void {
    const { directory, registries } = this.#trust;
    if (!directory || getNamespace(subject) === undefined) return;
    const owner = findRegistry(directory, subject);
    if (owner && registries?.includes(owner)) return;
    const ownerName = owner ? `the registry at ${owner.api}` : "no listed registry";
    throw new BeforehandError("usage", `${quote(subject)} belongs to ${ownerName}`);
  }

  /**
   * Returns the trust for verifying `keyIdSchema`. Fetches the key set only to resolve a fingerprint that the directory
   * lists.
   */
  async resolveTrust(keyId: unknown): Promise<OperatorTrust> {
    const { operatorKeys, registries } = this.#trust;
    const isListed = registries?.some(({ key_fingerprints }) => key_fingerprints.some((id) => id === keyId));
    if (isListed && !operatorKeys?.length && !this.#keySet?.keys.some(({ key_id }) => key_id === keyId)) {
      this.#keySet = await parseKeySet(await this.#client.sendRequest("GET", "/keys", { isIdempotent: true }));
    }
    return { ...this.#trust, keySet: this.#keySet };
  }
}
