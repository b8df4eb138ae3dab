import type { Algorithm } from "./algorithms.ts";
import { type Backend, memoizeByKey, throwIfEd448Unsupported } from "./backend.ts";
import { encodeJwk } from "./keys.ts";

type NodeCrypto = typeof import("node:crypto");

export function createNodeBackend(crypto: NodeCrypto): Backend {
  const ecdsa = { dsaEncoding: "ieee-p1363" } as const; // COSE writes r || s, never DER.
  const pss = { padding: crypto.constants.RSA_PKCS1_PSS_PADDING, saltLength: crypto.constants.RSA_PSS_SALTLEN_DIGEST };
  const getSignatureOptions = ({ keyType }: Algorithm): typeof pss | typeof ecdsa => (keyType === "RSA" ? pss : ecdsa);
  const importPublicKey = memoizeByKey((key) => {
    try {
      return crypto.createPublicKey({ format: "jwk", key: encodeJwk(key) });
    } catch (error) {
      throwIfEd448Unsupported(key.type, error);
      return undefined; // It is not on its curve.
    }
  });
  return {
    // Converting through a string allocates from Buffer's pool, which takes a third of the time.
    sha256: (data) => Buffer.from(crypto.hash("sha256", data, "binary"), "binary"),
    sha256Hex: (data) => crypto.hash("sha256", data),
    hmacSha256Hex: (key, text) => crypto.createHmac("sha256", key).update(text).digest("hex"),

    async verify(algorithm, key, data, signature) {
      const keyObject = importPublicKey(key);
      if (!keyObject) return false;
      const input = [algorithm.hash, data, { key: keyObject, ...getSignatureOptions(algorithm) }, signature] as const;
      if (!(await hasConcurrentCalls())) return crypto.verify(...input);
      return new Promise((resolve, reject) =>
        crypto.verify(...input, (error, isValid) => (error ? reject(error) : resolve(isValid))),
      );
    },

    async importSigner(algorithm, privateKey) {
      const key = crypto.createPrivateKey({ format: "jwk", key: privateKey });
      return async (data) => crypto.sign(algorithm.hash, data, { key, ...getSignatureOptions(algorithm) });
    },

    decompressP256: async (point) => crypto.ECDH.convertKey(point, "prime256v1") as Uint8Array,
  };
}

let pendingCount = 0;
let isConcurrent = false;

/**
 * Whether other verifications started in the same microtask. Those run in Node's thread pool, on every core; a
 * single one is faster on the calling thread.
 */
async function hasConcurrentCalls(): Promise<boolean> {
  isConcurrent = ++pendingCount > 1;
  await undefined;
  pendingCount--;
  return isConcurrent;
}
