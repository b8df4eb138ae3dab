import * as v from "valibot";
import { computeThumbprintHex } from "../../core/cose/key.ts";
import type { PublicKey } from "../../core/crypto/keys.ts";
import { sha256Hex } from "../../core/crypto/primitives.ts";
import type { Signer } from "../../core/crypto/signature.ts";
import { type Action, signChange } from "../../core/scitt/policy/change.ts";
import { KEY_PURPOSES, type KeyPurpose, type ServiceKey } from "../../core/scitt/service-key.ts";
import type { Statement } from "../../core/scitt/statement.ts";
import { encodeKeyAsJwk, serviceKeySchema } from "../../core/scitt/trust.ts";
import { BeforehandError } from "../../util/errors.ts";
import { hexDigestSchema, parseJson, uintSchema } from "../../util/schemas.ts";
import type { Log } from "./log.ts";

// Replaces service keys without their private keys. The changes are ordinary policy statements and pass through the
// sequencer. No old key is needed, because a new receipt key signs the commit that registers it.

/** The log state that the root key needs to sign key changes. Reading it requires no service key. */
export interface KeyState {
  readonly fingerprint: string;
  /** The did:key of the active root key. */
  readonly root: string;
  readonly serviceKeys: readonly ServiceKey[];
  /** The digest that the next change on the `keys` topic must name. */
  readonly previous: string;
  /** The earliest time of the next commit, in Unix seconds. */
  readonly time: number;
}

export interface KeyReplacement {
  readonly newKeys: Partial<Record<KeyPurpose, PublicKey>>;
  /** Keys to mark compromised. Each is retired already, or is replaced by one of `newKeys`. */
  readonly stolenKeys: readonly PublicKey[];
}

const VALIDITY_SECONDS = 3600;

const keyStateSchema = v.object({
  fingerprint: hexDigestSchema,
  root: v.string(),
  serviceKeys: v.array(serviceKeySchema),
  previous: hexDigestSchema,
  time: uintSchema,
});

export async function readKeyState(log: Log): Promise<KeyState> {
  const { fingerprint, root, serviceKeys, keyChain } = await log.reader.getPolicy();
  const timeMs = Math.max(await log.clock(), (await log.reader.getHead()).time);
  return { fingerprint, root, serviceKeys, previous: keyChain.at(-1) as string, time: Math.ceil(timeMs / 1000) };
}

export function convertKeyStateToJson({ fingerprint, root, serviceKeys, previous, time }: KeyState): object {
  return { fingerprint, root, serviceKeys: serviceKeys.map(encodeKeyAsJwk), previous, time };
}

export function parseKeyState(bytes: Uint8Array): KeyState {
  return parseJson(bytes, keyStateSchema, "the service's key state", "malformed");
}

/**
 * Signs the changes as one chain, which must be registered in order within an hour. The receipt key's rotation is
 * first, so that every prefix of the chain can be committed.
 */
export async function signKeyReplacement(
  state: KeyState,
  { newKeys, stolenKeys }: KeyReplacement,
  root: Signer,
): Promise<Statement[]> {
  const actions: Action[] = [];
  for (const purpose of KEY_PURPOSES) {
    const key = newKeys[purpose];
    if (key) actions.push({ action: "rotate-service-key", purpose, key });
  }
  for (const key of stolenKeys)
    actions.push({ action: "compromise-service-key", thumbprint: computeThumbprintHex(key) });

  const statements: Statement[] = [];
  let { previous } = state;
  for (const action of actions) {
    const statement = await signChange(
      { ...action, previous, expires: state.time + VALIDITY_SECONDS },
      { signer: root },
    );
    statements.push(statement);
    previous = sha256Hex(statement.payload);
  }
  return statements;
}

/** Registers the changes in one commit and returns their indexes. Throws the first rejection. A retry is safe. */
export async function commitKeyChanges(log: Log, statements: readonly Uint8Array[]): Promise<number[]> {
  return (await log.registerAll(statements)).map((outcome) => {
    if (outcome instanceof BeforehandError) throw outcome;
    return outcome.index;
  });
}
