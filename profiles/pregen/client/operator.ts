import { BeforehandError } from "../../../src/util/errors.ts";
import { escapeControlCharacters } from "../../../src/util/text.ts";
import { addDirectoryKey, DIRECTORY_PATH, POLICY_PATH } from "../format/directory.ts";
import type { SigningKey } from "../format/keys.ts";
import { acceptDirectory } from "../verify/directory.ts";
import type { RegistryHttpClient } from "./http-client.ts";

// The operator's operations that take more than one request. `client` has an operator's token.

export interface KeyRotationResult {
  readonly operatorKeyId: string;
  readonly operatorPublicKeyHex: string;
  /** The sequence of the directory that lists the key. */
  readonly sequence: number;
}

/**
 * Announces a new operator key, lists it in a directory signed by `steward`, and activates it. After an
 * interruption, another call resumes with the same key.
 * @returns The activated key.
 * @throws BeforehandError if `steward` did not sign the current directory, or as `sendRequest` does.
 */
export async function rotateOperatorKey(client: RegistryHttpClient, steward: SigningKey): Promise<KeyRotationResult> {
  const previous = await acceptDirectory(await client.sendRequest("GET", DIRECTORY_PATH), {
    stewardKeys: [steward.hex],
  });
  const { prefix } = await client.sendRequest("GET", POLICY_PATH);
  const key = await client.sendRequest("POST", "/v1/admin/keys");
  const operatorKeyId = key.key_id as string;
  const directory = await addDirectoryKey(previous, prefix as string, operatorKeyId, steward);
  await client.sendRequest("PUT", "/v1/admin/directory", { body: directory });
  await client.sendRequest("POST", `/v1/admin/keys/${operatorKeyId}/activate`);
  return { operatorKeyId, operatorPublicKeyHex: key.public_key_hex as string, sequence: directory.sequence };
}

/**
 * Makes the registry verify its own audit chain, one batch per request. `verifyAuditChain` is the independent check.
 * @returns The number of verified events.
 * @throws BeforehandError `bad-proof` if the registry reports an invalid event, or as `sendRequest` does.
 */
export async function requestChainCheck(client: RegistryHttpClient): Promise<number> {
  let eventCount = 0;
  for (let from: unknown = 0; from !== null;) {
    const batch = await client.sendRequest("GET", `/v1/audit/verify-chain?from=${from}`);
    if (!batch.valid) throw new BeforehandError("bad-proof", escapeControlCharacters(`${batch.problem}`));
    eventCount += batch.checked as number;
    from = batch.next;
  }
  return eventCount;
}
