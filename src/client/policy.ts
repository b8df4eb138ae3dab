import type { Signer } from "../core/crypto/signature.ts";
import { type Action, getTopic, provePossession, signChange } from "../core/scitt/policy/change.ts";
import { checkRootKey, type PolicyState } from "../core/scitt/policy/state.ts";
import { getIssuerName, type Issuer, type Statement } from "../core/scitt/statement.ts";
import type { Connection } from "./connection.ts";

export interface ChangeOptions {
  /** How long the signed change remains valid for registration. Default: one hour. */
  readonly validForMs?: number | undefined;
}

const HOUR_MS = 3_600_000;

/**
 * Signs `action` with the `root` key, as the successor of the latest change on its topic at `connection`.
 * @param options The validity period.
 * @returns The policy statement, not yet registered.
 * @throws BeforehandError `usage` if `root` is not the current root key, or another code if a request fails.
 * @example await connection.register(await signNextChange(connection, { action: "add-key", iss, key }, rootKey));
 */
export async function signNextChange(
  connection: Connection,
  action: Action,
  root: Signer,
  options: ChangeOptions = {},
): Promise<Statement> {
  const { policyState } = await connection.getPolicyChain({ topic: getTopic(action) });
  return signChangeAfter(policyState, action, root, await computeExpiry(connection, options));
}

/** Signs `action` with `root`, as the next change after `policyState`. `expires` is in epoch seconds. */
export async function signChangeAfter(
  policyState: PolicyState,
  action: Action,
  root: Signer,
  expires: number,
): Promise<Statement> {
  checkRootKey(policyState, root.publicKey);
  return signChange({ ...action, previous: policyState.getPreviousDigest(action), expires }, { signer: root });
}

/**
 * Signs the handover from the current `root` key to `successor`, which the service must have approved.
 * @param options The validity period.
 * @returns The policy statement, not yet registered.
 * @throws BeforehandError `usage` if `root` is not the current root key, or another code if a request fails.
 * @example await connection.register(await signHandover(connection, rootKey, successorKey));
 */
export async function signHandover(
  connection: Connection,
  root: Signer,
  successor: Signer,
  options: ChangeOptions = {},
): Promise<Statement> {
  const { policyState } = await connection.getPolicyChain();
  const unproven = { action: "rotate-root-key", key: successor.publicKey, proof: new Uint8Array(0) } as const;
  const proof = await provePossession({ ...unproven, previous: policyState.getPreviousDigest(unproven) }, successor);
  return signChangeAfter(policyState, { ...unproven, proof }, root, await computeExpiry(connection, options));
}

/**
 * Signs the rotation of an enrolled `issuer` from its current key to `newKey`.
 * @param options The validity period.
 * @returns The policy statement, not yet registered.
 * @throws BeforehandError if a request through `connection` fails.
 * @example await connection.register(await signRotation(connection, { signer: oldKey, iss }, newKey));
 */
export async function signRotation(
  connection: Connection,
  issuer: Issuer,
  newKey: Signer,
  options: ChangeOptions = {},
): Promise<Statement> {
  const iss = getIssuerName(issuer);
  const { policyState } = await connection.getPolicyChain({ iss });
  const unproven = { action: "rotate-key", iss, key: newKey.publicKey, proof: new Uint8Array(0) } as const;
  const previous = policyState.getPreviousDigest(unproven);
  const proof = await provePossession({ ...unproven, previous }, newKey);
  return signChange({ ...unproven, proof, previous, expires: await computeExpiry(connection, options) }, issuer);
}

/** Returns a change's expiry in epoch seconds, computed from the service's clock, which enforces it. */
export async function computeExpiry({ client }: Connection, { validForMs = HOUR_MS }: ChangeOptions): Promise<number> {
  return Math.ceil(((await client.getHealth()).time.getTime() + validForMs) / 1000);
}
