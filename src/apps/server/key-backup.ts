// A backup's copy of the keys directory, as an age file (age-encryption.org/v1). The server keeps only the public key
// of the recovery secret, so backups run unattended and neither the server nor a backup discloses the secret.

import { readdir } from "node:fs/promises";
import { dirname, join, sep } from "node:path";
import { base64 } from "@scure/base";
import { Decrypter, Encrypter, generateHybridIdentity, identityToRecipient } from "age-encryption";
import * as v from "valibot";
import type { PolicyState } from "../../core/scitt/policy/state.ts";
import { KEY_PURPOSES, type KeyPurpose } from "../../core/scitt/service-key.ts";
import {
  createFile,
  createPrivateDirectory,
  PRIVATE_FILE_MODE,
  readFile,
  readFileIfPresent,
  replaceFile,
  wrapReadErrors,
} from "../../platform/files.ts";
import { Keyring } from "../../service/log/keyring.ts";
import { encodeUtf8, equalBytes } from "../../util/bytes.ts";
import { BeforehandError, getErrorMessage, toBeforehandError } from "../../util/errors.ts";
import { parseJson } from "../../util/schemas.ts";
import { loadServiceKeys } from "./service-keys.ts";

/** The name of the encrypted key archive in a backup directory. */
export const KEY_ARCHIVE_FILE = "keys.age";
/** The file in the keys directory that stores the age recipient to which backups encrypt. */
const RECIPIENT_FILE = "recovery.pub";
const MAX_FILE_BYTES = 16 * 1024 * 1024;

/** Matches a key file or entry 0, at most one directory deep. The head file is excluded: a copy would be stale. */
const KEY_FILE_NAME = /^(pregen\/)?[^./\\][^/\\]*\.(jwk|key|cose)$/;
const RECOVERY_SECRET = /AGE-SECRET-KEY-[A-Z\d-]+/i;

/** File contents by their path under the keys directory, with `/` as the separator. */
export type KeyFiles = ReadonlyMap<string, Uint8Array>;

const archiveSchema = v.object({
  version: v.literal(1, "expected the number 1; a later version needs a newer Beforehand"),
  files: v.record(
    v.union([v.pipe(v.string(), v.regex(KEY_FILE_NAME)), v.literal(RECIPIENT_FILE)]),
    v.pipe(v.string(), v.base64(), v.transform(base64.decode)),
  ),
});

export interface RecoveryKey {
  readonly recipient: string;
  /** Present only if the key was just generated. It is stored nowhere. */
  readonly secret?: string | undefined;
}

/** Returns the recovery key that `keysDirectory` names, or a new one if it names none or `shouldRenew` is set. */
export async function getRecoveryKey(keysDirectory: string, shouldRenew: boolean): Promise<RecoveryKey> {
  const recipientBytes = shouldRenew
    ? undefined
    : await readFileIfPresent(join(keysDirectory, RECIPIENT_FILE), MAX_FILE_BYTES);
  if (recipientBytes) return { recipient: new TextDecoder().decode(recipientBytes).trim() };
  const secret = await generateHybridIdentity();
  return { recipient: await identityToRecipient(secret), secret };
}

/** Makes later backups use `key`. Call it only after the operator has been shown its secret. */
export function saveRecoveryKey(keysDirectory: string, { recipient }: RecoveryKey): Promise<void> {
  return replaceFile(join(keysDirectory, RECIPIENT_FILE), encodeUtf8(`${recipient}\n`));
}

/** Returns the content of a `keys.age` file. Throws `usage` if the recipient is not an age public key. */
export async function encryptKeys(keysDirectory: string, { recipient }: RecoveryKey): Promise<Uint8Array> {
  const files: Record<string, string> = { [RECIPIENT_FILE]: base64.encode(encodeUtf8(`${recipient}\n`)) };
  for (const path of await wrapReadErrors(keysDirectory, () => readdir(keysDirectory, { recursive: true }))) {
    const name = path.replaceAll(sep, "/");
    if (KEY_FILE_NAME.test(name))
      files[name] = base64.encode(await readFile(join(keysDirectory, path), MAX_FILE_BYTES));
  }
  const encrypter = new Encrypter();
  await wrapReadErrors(join(keysDirectory, RECIPIENT_FILE), async () => encrypter.addRecipient(recipient));
  return encrypter.encrypt(JSON.stringify({ version: 1, files }));
}

/**
 * Decrypts the keys in a backup. `secret` may be surrounded by other text, such as the output that showed it.
 * @throws BeforehandError `usage` if the backup has no keys, or the secret is not the one that they were encrypted to.
 */
export async function decryptKeys(backupDirectory: string, secret: string): Promise<KeyFiles> {
  const path = join(backupDirectory, KEY_ARCHIVE_FILE);
  const ciphertext = await readFileIfPresent(path, MAX_FILE_BYTES);
  if (!ciphertext) throw new BeforehandError("usage", `${backupDirectory} has no ${KEY_ARCHIVE_FILE} to decrypt`);
  const decrypter = new Decrypter();
  try {
    decrypter.addIdentity(RECOVERY_SECRET.exec(secret)?.[0].toUpperCase() ?? "");
  } catch {
    // The library's message may quote the secret.
    throw new BeforehandError(
      "usage",
      "the recovery secret is mistyped: expected AGE-SECRET-KEY-… with a valid checksum",
    );
  }
  const plaintext = await decrypter.decrypt(ciphertext).catch((cause: unknown) => {
    throw new BeforehandError("usage", `the recovery secret does not decrypt ${path}: ${getErrorMessage(cause)}`, {
      cause,
    });
  });
  return new Map(Object.entries(parseJson(plaintext, archiveSchema, path, "usage").files));
}

/** Throws `usage` if `keysDirectory` has a different key under one of the names in `files`. */
export async function checkNoKeyConflict(keysDirectory: string, files: KeyFiles): Promise<void> {
  for (const [name, bytes] of files) {
    const path = join(keysDirectory, name);
    const existingBytes = name === RECIPIENT_FILE ? undefined : await readFileIfPresent(path, MAX_FILE_BYTES);
    if (existingBytes && !equalBytes(existingBytes, bytes)) {
      throw new BeforehandError(
        "usage",
        `${path} differs from the backup's copy; restore into an empty keys directory`,
      );
    }
  }
}

/** Writes each of `files` that `keysDirectory` lacks. It never overwrites one. */
export async function writeKeyFiles(keysDirectory: string, files: KeyFiles): Promise<void> {
  await createPrivateDirectory(keysDirectory);
  for (const [name, bytes] of files) {
    const path = join(keysDirectory, name);
    await createPrivateDirectory(dirname(path));
    await createFile(path, bytes, PRIVATE_FILE_MODE);
  }
}

/** Returns the purposes whose current key under `policy` is not in `keysDirectory`. */
export async function listMissingKeys(keysDirectory: string, policy: PolicyState): Promise<KeyPurpose[]> {
  const keyring = new Keyring(await loadServiceKeys(keysDirectory, true));
  const signers = await Promise.all(
    KEY_PURPOSES.map((purpose) => keyring.getSigner(purpose, policy).catch(toBeforehandError)),
  );
  return KEY_PURPOSES.filter((_, i) => signers[i] instanceof BeforehandError);
}
