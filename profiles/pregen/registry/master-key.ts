import { toBeforehandError } from "../../../src/util/errors.ts";
import type { Vault } from "../format/vault.ts";
import { computeLicenseMac, hasValidSignatures } from "./decide/license-integrity.ts";
import type { Job } from "./state/jobs.ts";
import { getConfig, type OperatorKey, SINGLETON_ID } from "./state/records.ts";

export const MASTER_KEY_ROTATION = "master_key_rotation";

/**
 * Encrypts every stored key under the vault's current master key, and recomputes every license's MAC. The operator key
 * is first: a node without the new master key then cannot sign, and so cannot store anything under the old one.
 */
export function createMasterKeyRotation(vault: Vault): Job {
  const reencryptKey = async (key: OperatorKey): Promise<OperatorKey> => ({
    ...key,
    sealed: await vault.reencrypt(key),
  });
  return {
    name: MASTER_KEY_ROTATION,
    version: vault.masterKeyId,
    async begin(tx) {
      const config = await getConfig(tx);
      const current_key = await reencryptKey(config.current_key);
      tx.put("config", SINGLETON_ID, {
        ...config,
        current_key,
        other_keys: await Promise.all(config.other_keys.map(reencryptKey)),
      });
      return {};
    },
    steps: [
      {
        kind: "subject",
        async update(tx, subject, id) {
          const { public_key_hex: publicKeyHex, sealed_key: encryptedKey } = subject;
          if (encryptedKey)
            tx.put("subject", id, {
              ...subject,
              sealed_key: await vault.reencrypt({ publicKeyHex, sealed: encryptedKey }),
            });
        },
      },
      {
        kind: "license",
        // The old MAC proves nothing if the old master key was stolen, so the signatures are verified again.
        async update(tx, license, id) {
          const isValid = await hasValidSignatures(license.signed, await getConfig(tx)).catch(
            (error) => !toBeforehandError(error),
          );
          if (isValid) tx.put("license", id, { ...license, stamp: computeLicenseMac(vault, license.signed) });
        },
      },
    ],
  };
}
