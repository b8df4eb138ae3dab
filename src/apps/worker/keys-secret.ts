import * as v from "valibot";
import type { Jwk } from "../../core/crypto/keys.ts";
import { jwkSchema } from "../../core/crypto/keys.ts";
import { importSigner } from "../../core/crypto/signature.ts";
import { isSameKey } from "../../core/scitt/service-key.ts";
import type { LogKeys } from "../../service/log/keyring.ts";
import { encodeUtf8, fromBase64Url, toBase64Url } from "../../util/bytes.ts";
import { BeforehandError } from "../../util/errors.ts";
import { parseJson } from "../../util/schemas.ts";

export const KEYS_SECRET = "BEFOREHAND_SERVICE_KEYS";
/** Cloudflare's limit for one secret. */
const MAX_SECRET_BYTES = 5 * 1024;

// Each schema has its own message, since the default one quotes the value.
const base64UrlSchema = v.pipe(v.string("expected text"), v.regex(/^[\w-]+$/, "expected base64url"));
const secretSchema = v.object(
  {
    keys: v.array(jwkSchema, "expected a list"),
    genesis: v.optional(base64UrlSchema),
    rootSuccessor: v.optional(v.string("expected text")),
  },
  "expected the output of `beforehand policy export-keys`",
);

export function encodeKeysSecret(
  keys: readonly Jwk[],
  genesis: Uint8Array | undefined,
  rootSuccessor: string | undefined,
): string {
  const secret = JSON.stringify({ keys, genesis: genesis && toBase64Url(genesis), rootSuccessor });
  if (secret.length <= MAX_SECRET_BYTES) return secret;
  throw new BeforehandError(
    "usage",
    `the secret has ${secret.length} bytes, but the limit is ${MAX_SECRET_BYTES} bytes; move retired keys out of the key directory`,
  );
}

export async function readKeysSecret(secret: string): Promise<LogKeys> {
  const { keys, genesis, rootSuccessor } = parseJson(encodeUtf8(secret), secretSchema, KEYS_SECRET, "usage");
  const signers = await Promise.all(keys.map((key) => importSigner(key)));
  return {
    genesis: genesis === undefined ? undefined : fromBase64Url(genesis),
    find: async (key) => signers.find(({ publicKey }) => isSameKey(publicKey, key)),
    getRootSuccessor: async () => rootSuccessor,
  };
}
