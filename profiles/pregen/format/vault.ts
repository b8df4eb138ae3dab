import { hkdf } from "@noble/hashes/hkdf.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { LRUCache } from "lru-cache";
import type { Jwk } from "../../../src/core/crypto/keys.ts";
import { backend } from "../../../src/core/crypto/primitives.ts";
import { generateKey, importSigner, type Signer } from "../../../src/core/crypto/signature.ts";
import { encodeUtf8, fromBase64Url, fromHex, joinBytes, toBase64Url, toHex } from "../../../src/util/bytes.ts";
import { BeforehandError } from "../../../src/util/errors.ts";
import { type SigningKey, toSigningKey } from "./keys.ts";

/** An Ed25519 key pair as the database stores it. */
export interface EncryptedKey {
  readonly publicKeyHex: string;
  /** The private key, encrypted with AES-256-GCM with the public key as associated data. The member name is stored. */
  readonly sealed: string;
}

/** Creates a signer from `privateKey`. A runtime may supply a faster Ed25519 implementation than the default. */
export type SignerImport = (privateKey: Jwk) => Promise<Signer>;

const MASTER_KEY_BYTES = 32;
const IV_BYTES = 12;

interface MasterKey {
  readonly encryptionKey: Promise<CryptoKey>;
  readonly macKey: Uint8Array;
}

/** All operations that use the master key, which is never stored in the database. */
export class Vault {
  /** Identifies the current master key without revealing it. */
  readonly masterKeyId: string;
  readonly masterKeyCount: number;
  readonly #masterKeys: readonly MasterKey[];
  readonly #current: MasterKey;
  readonly #importSigner: SignerImport;
  /** Keyed by ciphertext, so that a node stops using a key that was re-encrypted under a master key that it lacks. */
  readonly #signers = new LRUCache<string, SigningKey>({ max: 256 });

  /**
   * @param masterKeysHex The current master key, then any previous ones, separated by whitespace. Previous keys only
   * decrypt.
   * @throws BeforehandError `usage` if a key is not 64 hex digits.
   */
  constructor(masterKeysHex: string, signerImport: SignerImport = importSigner) {
    this.#masterKeys = masterKeysHex.trim().split(/\s+/).map(parseMasterKey);
    this.#current = this.#masterKeys[0] as MasterKey;
    this.#importSigner = signerImport;
    this.masterKeyCount = this.#masterKeys.length;
    this.masterKeyId = this.computeMac("master key id").slice(0, 16);
  }

  /** Generates an Ed25519 key pair, and returns it with the private key encrypted under the current master key. */
  async generateEncryptedKey(): Promise<EncryptedKey> {
    const { x, d } = (await generateKey()) as Required<Jwk>;
    const publicKey = fromBase64Url(x);
    return { publicKeyHex: toHex(publicKey), sealed: await this.#encrypt(publicKey, fromBase64Url(d)) };
  }

  /**
   * Returns the signer for `key`.
   * @throws BeforehandError `unavailable` if no master key decrypts it.
   */
  async getSigner(key: EncryptedKey): Promise<SigningKey> {
    const cached = this.#signers.get(key.sealed);
    if (cached?.hex === key.publicKeyHex) return cached;
    const secret = await this.#decrypt(key);
    if (!secret) {
      throw new BeforehandError(
        "unavailable",
        `the master key does not decrypt the private key of ${key.publicKeyHex}, which was stored under another master key`,
      );
    }
    const jwk: Jwk = { kty: "OKP", crv: "Ed25519", x: toBase64Url(fromHex(key.publicKeyHex)), d: toBase64Url(secret) };
    const signer = toSigningKey(await this.#importSigner(jwk));
    this.#signers.set(key.sealed, signer);
    return signer;
  }

  /** Returns whether any master key decrypts `key`. */
  async canDecrypt(key: EncryptedKey): Promise<boolean> {
    return (await this.#decrypt(key)) !== undefined;
  }

  /** Returns the ciphertext of `key` under the current master key, or unchanged if no master key decrypts it. */
  async reencrypt(key: EncryptedKey): Promise<string> {
    const secret = await this.#decrypt(key);
    return secret ? this.#encrypt(fromHex(key.publicKeyHex), secret) : key.sealed;
  }

  /** Returns the HMAC of `text`, which cannot be computed from the database alone. */
  computeMac(text: string): string {
    return backend.hmacSha256Hex(this.#current.macKey, text);
  }

  async #encrypt(publicKey: Uint8Array, secret: Uint8Array): Promise<string> {
    const iv = crypto.getRandomValues(new Uint8Array(IV_BYTES));
    const key = await this.#current.encryptionKey;
    const ciphertext = await crypto.subtle.encrypt(createCipherParams(iv, publicKey), key, secret as BufferSource);
    return toBase64Url(joinBytes([iv, new Uint8Array(ciphertext)]));
  }

  async #decrypt({ publicKeyHex, sealed }: EncryptedKey): Promise<Uint8Array | undefined> {
    const bytes = fromBase64Url(sealed);
    const params = createCipherParams(bytes.subarray(0, IV_BYTES), fromHex(publicKeyHex));
    for (const { encryptionKey } of this.#masterKeys) {
      const key = await encryptionKey;
      const secret = await crypto.subtle.decrypt(params, key, bytes.slice(IV_BYTES)).catch(() => undefined);
      if (secret) return new Uint8Array(secret);
    }
    return undefined;
  }
}

/** Returns a random 256-bit master key in hex. */
export function generateMasterKey(): string {
  return toHex(crypto.getRandomValues(new Uint8Array(MASTER_KEY_BYTES)));
}

/** The HKDF labels are part of the stored format. */
function parseMasterKey(hex: string): MasterKey {
  if (!/^[0-9a-f]{64}$/i.test(hex)) {
    throw new BeforehandError("usage", `the registry's master key must be ${2 * MASTER_KEY_BYTES} hex digits`);
  }
  const deriveKey = (purpose: string): Uint8Array<ArrayBuffer> =>
    new Uint8Array(hkdf(sha256, fromHex(hex), undefined, encodeUtf8(`beforehand pregen ${purpose}`), 32));
  return {
    encryptionKey: crypto.subtle.importKey("raw", deriveKey("sealing"), "AES-GCM", false, ["encrypt", "decrypt"]),
    macKey: deriveKey("stamps"),
  };
}

function createCipherParams(iv: Uint8Array, publicKey: Uint8Array): AesGcmParams {
  return { name: "AES-GCM", iv: iv as BufferSource, additionalData: publicKey as BufferSource };
}
