import { computeThumbprintHex } from "../../core/cose/key.ts";
import type { PublicKey } from "../../core/crypto/keys.ts";
import { sha256Hex } from "../../core/crypto/primitives.ts";
import type { Signer } from "../../core/crypto/signature.ts";
import { createPolicyRejection, readChange, signChange } from "../../core/scitt/policy/change.ts";
import type { PolicyState } from "../../core/scitt/policy/state.ts";
import {
  findActiveKey,
  formatServiceName,
  isSameKey,
  KEY_PURPOSES,
  type KeyPurpose,
} from "../../core/scitt/service-key.ts";
import type { ServiceSigner } from "../../core/scitt/service-message.ts";
import { parseStatement, type Statement } from "../../core/scitt/statement.ts";
import { BeforehandError } from "../../util/errors.ts";
import type { Profile } from "./profile.ts";

/** A service's private keys. The root key is needed only to create a log, and only if `genesis` is absent. */
export interface LogKeys extends Partial<Record<KeyPurpose | "root", Signer | undefined>> {
  /** Entry 0, signed elsewhere. */
  readonly genesis?: Uint8Array | undefined;
  /** Returns the signer for a public key in the policy, such as the target of a rotation. */
  find?(key: PublicKey): Promise<Signer | undefined>;
  /** Returns the hex thumbprint of the one key that the operator has approved as the next root key. */
  getRootSuccessor?(): Promise<string | undefined>;
}

export const MISSING_KEY_REMEDY = "restore the key, or replace it using the root key";

/** Returns entry 0 of a new log. The default policy admits `profiles` from any did:key issuer. */
export async function createGenesis(keys: LogKeys, profiles: readonly Profile[]): Promise<Statement> {
  if (keys.genesis) return parseStatement(keys.genesis);
  const requireSigner = (name: KeyPurpose | "root"): Signer => {
    if (keys[name]) return keys[name];
    throw new BeforehandError("usage", `a new log requires a ${name} key`);
  };
  const admits = { profiles: profiles.map(({ name }) => name), contentTypes: [], didKey: true };
  const serviceKeys = KEY_PURPOSES.map((purpose) => ({ purpose, key: requireSigner(purpose).publicKey }));
  return signChange({ action: "begin", admits, keys: serviceKeys }, { signer: requireSigner("root") });
}

/** Resolves the service keys of a policy to signers. */
export class Keyring {
  readonly #keys: LogKeys;
  readonly #signers: Signer[];
  readonly #assertCanSign: () => void;

  /** @param assertCanSign Throws while signing is disabled. */
  constructor(keys: LogKeys, assertCanSign: () => void = () => undefined) {
    this.#keys = keys;
    this.#assertCanSign = assertCanSign;
    this.#signers = KEY_PURPOSES.flatMap((purpose) => keys[purpose] ?? []);
  }

  async findSigner(key: PublicKey): Promise<Signer | undefined> {
    const cachedSigner = this.#signers.find(({ publicKey }) => isSameKey(publicKey, key));
    const signer = cachedSigner ?? (await this.#keys.find?.(key));
    if (signer && !cachedSigner) this.#signers.push(signer);
    return signer;
  }

  async getSigner(purpose: KeyPurpose, { serviceKeys, fingerprint }: PolicyState): Promise<ServiceSigner> {
    this.#assertCanSign();
    const key = findActiveKey(serviceKeys, purpose)?.key as PublicKey;
    const signer = await this.findSigner(key);
    if (signer) return { name: formatServiceName(fingerprint), signer };
    throw new BeforehandError(
      "unavailable",
      `the service lacks the ${purpose} key that this log's policy names, ${computeThumbprintHex(key)}; ${MISSING_KEY_REMEDY}`,
      { reason: { kind: "missing-service-key" } },
    );
  }

  /** Throws unless every active service key is available. */
  async checkKeys(policy: PolicyState): Promise<void> {
    for (const purpose of KEY_PURPOSES) await this.getSigner(purpose, policy);
  }

  /**
   * Returns the error for a rotation that the operator has not prepared on the server. A missing service key could
   * never sign, and an attacker with the root key could otherwise transfer the log to their own key.
   */
  async findRotationError(statement: Statement, policy: PolicyState): Promise<BeforehandError | undefined> {
    const change = readChange(statement);
    if (change.action !== "rotate-service-key" && change.action !== "rotate-root-key") return undefined;
    // A registered change is either a duplicate or stale; the sequencer decides which.
    if (policy.keyChain.includes(sha256Hex(statement.payload))) return undefined;
    const signerError = policy.findSignerError(change, statement.iss);
    if (signerError) return signerError;

    if (change.action === "rotate-service-key") {
      if (await this.findSigner(change.key)) return undefined;
      return createPolicyRejection(
        `the service does not have the private ${change.purpose} key ${computeThumbprintHex(change.key)}; add it to the service's keys first`,
      );
    }
    const successor = computeThumbprintHex(change.key);
    if (successor === (await this.#keys.getRootSuccessor?.())) return undefined;
    return createPolicyRejection(
      `the service has not approved the root key ${successor}; write that thumbprint to the file root-successor in its key directory first`,
    );
  }
}
